"""How time, memory and disk usage scale with the number of small synthetic images."""

import argparse
import secrets
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from usage import build_snakemake_arguments, measure_command, measure_disk_usage


def write_image(directory: Path, index: int, seed: int, size: int) -> Path:
    """Write image `index`, if missing: four noisy rectangles in `size` × `size` pixels."""
    path = directory / f"images/{index // 1000}/{index}.png"
    if path.exists():
        return path
    rng = np.random.default_rng(seed)
    row, column = rng.integers(size // 4, 3 * size // 4, 2)
    quadrants = (np.arange(size) > row)[:, None] * 2 + (np.arange(size) > column)
    pixels = rng.integers(20, 230, (4, 3))[quadrants] + rng.integers(0, 8, (size, size, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path, compress_level=1)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--cores", type=int, nargs="+", default=[2])
    parser.add_argument("--size", "--side", type=int, default=64, help="of each image, in pixels")
    parser.add_argument("--distinct", type=int, help="repeat this many, for a shorter first run")
    parser.add_argument("--directory", type=Path, help="keep the files here, to resume or repeat")
    options = parser.parse_args()

    print("images cores  first run s  peak MB  files   disk MB  no-op rerun s  one added s")
    for count in options.counts:
        with tempfile.TemporaryDirectory() as name:
            directory = (options.directory or Path(name)) / str(count)
            for index in range(count):
                write_image(directory, index, index % (options.distinct or count), options.size)
            for cores in options.cores:
                command = build_snakemake_arguments(
                    cores, "images=images", f"output=on{cores}", "methods=learned"
                )
                first_run, no_op_run = (
                    measure_command(command, directory),
                    measure_command(command, directory),
                )
                file_count, byte_count = measure_disk_usage(directory / f"on{cores}")
                added_path = write_image(directory, count, secrets.randbits(64), options.size)
                incremental_run = measure_command(command, directory)
                added_path.unlink()
                print(
                    f"{count:>6}{cores:>6}{first_run.wall_seconds:>13.1f}"
                    f"{first_run.peak_megabytes:>9.0f}{file_count:>7}"
                    f"{byte_count / 1e6:>10.1f}{no_op_run.wall_seconds:>15.1f}"
                    f"{incremental_run.wall_seconds:>13.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
