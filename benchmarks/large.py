"""Satellite scenes and whole-slide images: time, memory, and tile seam artifacts.

The images are mosaics of real ones, written to `--work` (which needs 2 GB) and kept there.
"""

import argparse
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import rasterio
import tifffile
from PIL import Image
from rasterio.transform import from_origin
from unit import felzenszwalb_seconds
from usage import Usage, measure_command

import segcore
from segcore.config.pipelines import build_segmentation_steps, split_settings
from segcore.pipeline.steps import IMAGE, compute_step

SCENE_SIZE, SLIDE_SHAPE = 10_980, (30_000, 40_000)
METHODS = ("learned", "deep", "objects")
OTB_SCENE_SIZE = 1000
PATCH_SIZE = 512  # the edge length of the histology images, and of the slide's TIFF tiles


def flip_and_rotate(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.rot90(image[:: rng.choice([-1, 1])], rng.integers(4))


def create_mosaic(images: list[np.ndarray], size: int) -> np.ndarray:
    """Fill `size` × `size` pixels with random, flipped and rotated crops of `images`."""
    rng, crop_size = np.random.default_rng(0), min(min(image.shape[:2]) for image in images)
    count = -(-size // crop_size)
    crops = [images[n][:crop_size, :crop_size] for n in rng.integers(len(images), size=count**2)]
    crops = [flip_and_rotate(crop, rng) for crop in crops]
    return np.vstack([np.hstack(crops[n : n + count]) for n in range(0, count**2, count)])[
        :size, :size
    ]


def read_rgb_images(directory: Path) -> list[np.ndarray]:
    return [np.asarray(Image.open(path).convert("RGB")) for path in sorted(directory.iterdir())]


def read_sentinel_bands(data: Path) -> np.ndarray:
    """Return a real scene's three bands from `data`, plus a synthetic near-infrared band."""
    bands = tifffile.imread(next((data / "unseen/sentinel_fields/images").rglob("*.tif")))
    fourth = (2000 + 4 * bands[..., 1].astype(int) - 3 * bands[..., 0]).clip(1, 10_000)
    return np.dstack([bands, fourth]).astype(np.uint16)


def write_scene(path: Path, data: Path, size: int) -> None:
    georeference = {"crs": "EPSG:32632", "transform": from_origin(500_000, 6_200_000, 10, 10)}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate"}
    dimensions = {"width": size, "height": size, "count": 4, "dtype": "uint16"}
    with rasterio.open(
        path, "w", "GTiff", predictor=2, zlevel=1, **dimensions, **georeference, **layout
    ) as file:
        file.write(np.moveaxis(create_mosaic([read_sentinel_bands(data)], size), 2, 0))


def write_slide(path: Path, data: Path, shape: tuple[int, int]) -> float:
    """Write a JPEG pyramid of `shape` with two tissue sections, if `path` does not exist.

    Returns:
        The tissue area in megapixels.
    """
    tissue, rng = read_rgb_images(data / "objects/histology/images/val"), np.random.default_rng(0)
    background = cv2.GaussianBlur(
        rng.normal(240, 3, (PATCH_SIZE, PATCH_SIZE, 3)), (0, 0), 1
    ).astype(np.uint8)
    patches = [
        background,
        *(flip_and_rotate(image[:PATCH_SIZE, :PATCH_SIZE], rng) for image in tissue * 8),
    ]
    y, x = np.meshgrid(
        *((np.arange(0, s, PATCH_SIZE) + PATCH_SIZE / 2) / s for s in shape), indexing="ij"
    )
    is_tissue = np.hypot((y - 0.5) / 0.32, (np.abs(x - 0.5) - 0.24) / 0.166) < 1
    patch_indices = rng.integers(1, len(patches), is_tissue.shape) * is_tissue

    def iter_tiles(downsampling: int) -> Iterator[np.ndarray]:
        resized = [
            cv2.resize(patch, (PATCH_SIZE // downsampling,) * 2, interpolation=cv2.INTER_AREA)
            for patch in patches
        ]
        padded = np.pad(patch_indices, [(0, -size % downsampling) for size in patch_indices.shape])
        for top, left in itertools.product(
            *(range(0, size, downsampling) for size in patch_indices.shape)
        ):
            rows = padded[top : top + downsampling, left : left + downsampling]
            yield np.vstack([np.hstack([resized[n] for n in row]) for row in rows])

    options = {
        "tile": (PATCH_SIZE, PATCH_SIZE),
        "dtype": "u1",
        "photometric": "rgb",
        "compression": "jpeg",
    }
    if not path.exists():
        with tifffile.TiffWriter(path, bigtiff=True, ome=True) as file:
            file.write(iter_tiles(1), shape=(*shape, 3), subifds=2, **options)
            for downsampling in (4, 16):
                level_shape = (*(-(-size // downsampling) for size in shape), 3)
                file.write(iter_tiles(downsampling), shape=level_shape, subfiletype=1, **options)
    return is_tissue.sum() * PATCH_SIZE**2 / 1e6


def measure_time_unit(data: Path) -> float:
    """Return F in CPU seconds per megapixel, on 20 BSDS500 photos from `data`."""
    photos = [np.asarray(Image.open(p)) for p in sorted(data.glob("bsds500/images/val/*.jpg"))[:20]]
    return sum(map(felzenszwalb_seconds, photos)) / sum(
        photo[..., 0].size / 1e6 for photo in photos
    )


def benchmark_run(
    path: Path, megapixels: float, unit_seconds: float, cores: int, *options: str
) -> Usage:
    """Run the command on `path`, and print its usage relative to `megapixels` and F."""
    output = path.with_suffix(".out")
    shutil.rmtree(output, ignore_errors=True)
    command = ["-m", "segcore", "run", path, "--output", output, "--cores", cores, *options]
    usage = measure_command(command, path.parent)
    row = segcore.open_run(output).per_image.iloc[0]
    seconds_per_megapixel = usage.cpu_seconds / megapixels
    print(
        f"{path.name} on {cores}: {usage.wall_seconds:.1f} s, {usage.cpu_seconds:.1f} CPU s, "
        f"{seconds_per_megapixel:.2f} per megapixel "
        f"or {seconds_per_megapixel / unit_seconds:.2f} F, "
        f"{usage.peak_megabytes:.0f} MB; {row.regions:,} regions at scale {row.working_scale}",
        flush=True,
    )
    return usage


def time_otb(path: Path) -> float:
    """Return the CPU seconds of OTB's segmentation with polygons, at defaults except `-ranger`."""
    command = ["otbcli_LargeScaleMeanShift", "-in", path, "-ranger", 100, "-mode.vector.out"]
    script = f"import subprocess; subprocess.run({[*map(str, command), 'otb.shp']}, check=True)"
    for old in path.parent.glob("otb.*"):
        old.unlink()
    return measure_command(["-c", script], path.parent).cpu_seconds


def benchmark_scenes(
    data: Path, work_directory: Path, unit_seconds: float, cores: list[int]
) -> None:
    options = ["--method", "learned", "--config", "exports=[labels,overlays,measurements,polygons]"]
    for size in (OTB_SCENE_SIZE, round(SCENE_SIZE / 10**0.5), SCENE_SIZE):
        path = work_directory / f"scene{size}.tif"
        if not path.exists():
            write_scene(path, data, size)
        if size == OTB_SCENE_SIZE:
            print(f"OTB: {time_otb(path) / (size**2 / 1e6):.1f} CPU s per megapixel", flush=True)
            continue
        for count in cores:
            benchmark_run(path, size**2 / 1e6, unit_seconds, count, *options)


def benchmark_slides(
    data: Path, work_directory: Path, unit_seconds: float, cores: list[int]
) -> None:
    for area_fraction in (0.1, 1):
        height, width = (round(size * area_fraction**0.5) for size in SLIDE_SHAPE)
        path = work_directory / f"slide{width}.ome.tif"
        tissue = write_slide(path, data, (height, width))
        print(f"{tissue:.0f} megapixels of tissue in {height * width / 1e6:.0f}")
        for count in cores:
            benchmark_run(path, tissue, unit_seconds, count, "--method", "objects")


def compute_seam_ratio(labels: np.ndarray, tile_edges: np.ndarray) -> float:
    """Return the boundary density of `labels` at `tile_edges`, relative to nearby lines."""
    boundary_counts = (labels[:, 1:] != labels[:, :-1]).sum(axis=0) + (
        labels[1:] != labels[:-1]
    ).sum(axis=1)
    return (
        boundary_counts[tile_edges - 1].mean()
        / boundary_counts[tile_edges[:, None] + [-8, -6, -4, 2, 4, 6]].mean()
    )


def benchmark_seams(data: Path, size: int = 1800) -> None:
    # Cropped, so that the seams of the mosaic are not those of the tiles.
    tissue = [p[:450, :450] for p in read_rgb_images(data / "objects/histology/images/val")]
    images = {"histology": tissue, "sentinel": [read_sentinel_bands(data)]}
    for (name, sources), method in itertools.product(images.items(), METHODS):
        image = create_mosaic(sources, size)
        steps = build_segmentation_steps(*split_settings(method, {"tile_size": 512}, method))
        cache = {IMAGE: image}
        tiled = np.asarray(compute_step(steps.labels, cache)[0])
        tiles = cache[steps.tiled.grid].tiles
        tile_edges = np.unique([tile.interior[0].start for tile in tiles])[1:]
        untiled = segcore.segment(image, method, tile_size=size)
        print(
            f"{name}, {method}, {len(tiles)} tiles: "
            f"F1 {segcore.evaluate(tiled, untiled, boundaries=False)['f1']:.3f}; seam ratio "
            f"{compute_seam_ratio(tiled, tile_edges):.2f}, "
            f"untiled {compute_seam_ratio(untiled, tile_edges):.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that SEGCORE_TEST_DATA names")
    parser.add_argument("benchmarks", nargs="+", choices=["scenes", "slides", "seams"])
    parser.add_argument("--work", type=Path, default=Path("large"))
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()

    options.work.mkdir(exist_ok=True)
    unit_seconds = measure_time_unit(options.data)
    print(f"F is {unit_seconds:.2f} CPU s per megapixel", flush=True)
    for name in options.benchmarks:
        if name == "seams":
            benchmark_seams(options.data)
        else:
            benchmark = benchmark_scenes if name == "scenes" else benchmark_slides
            benchmark(options.data, options.work.resolve(), unit_seconds, options.cores)


if __name__ == "__main__":
    main()
