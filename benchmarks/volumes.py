"""3D F1 and CPU time of `objects` on annotated volumes, with no setting but the spacing.

python benchmarks/volumes.py DATA/volumes [NAME ...] [--side-views FILE.png]

Each set is a directory with images/ and truth/. The spacing ratio is that of the ImageJ metadata.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import tifffile
from skimage.color import label2rgb
from skimage.segmentation import felzenszwalb

import segcore


def measure_felzenszwalb(volume: np.ndarray) -> float:
    """Return F, in CPU seconds for all of `volume`, from four of its planes."""
    start = time.process_time()
    for z in np.linspace(0, len(volume) - 1, 6).astype(int)[1:-1]:
        felzenszwalb(volume[z] / volume.max(), scale=400, sigma=0.8, min_size=1000)
    return (time.process_time() - start) * len(volume) / 4


def render_side_view(*arrays: np.ndarray) -> np.ndarray:
    """Return an XZ section of a volume, its labels and its ground truth, one above the other."""
    row = (arrays[-1] > 0).sum(axis=(0, 2)).argmax()
    grey, *labels = (array[:, row] for array in arrays)
    panels = [np.dstack([grey / grey.max()] * 3), *map(label2rgb, labels)]
    return np.vstack([cv2.resize(255 * panel, (260, 220), interpolation=0) for panel in panels])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", help="file stems; all by default")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--first-row", type=float, default=0, help="a fraction of the rows to skip")
    parser.add_argument("--side-views", type=Path)
    options, views = parser.parse_args(), []
    segcore.segment(np.random.default_rng(0).random((8, 40, 40)), "objects", axes="ZYX")  # warm-up
    for path in sorted(options.directory.glob("*/images/*.tif")):
        if options.names and path.stem not in options.names:
            continue
        with tifffile.TiffFile(path) as tiff:
            anisotropy = tiff.imagej_metadata["spacing"] * tiff.pages.first.resolution[0]
            rows = np.s_[:, round(options.first_row * tiff.pages.first.shape[0]) :]
            volume = tiff.asarray()[rows]
        ground_truth = tifffile.imread(path.parents[1] / "truth" / path.name)[rows]
        settings = {"pixel_size": "1 um", "z_step": f"{anisotropy} um", "model": options.model}
        start = time.process_time()
        labels = segcore.segment(volume, "objects", axes="ZYX", **settings)
        seconds = time.process_time() - start
        scores = segcore.evaluate(labels, ground_truth, axes="ZYX", boundaries=False)
        print(
            f"{path.parents[1].name}/{path.stem}: {labels.max()} objects,",
            *(f"{name} {scores[name]:.2f}," for name in ("f1", "precision", "recall")),
            f"{seconds / volume.size * 1e6:.1f} s a megavoxel,",
            f"{seconds / measure_felzenszwalb(volume):.1f} F",
            flush=True,
        )
        views.append(render_side_view(volume, labels, ground_truth))
    if options.side_views:
        cv2.imwrite(options.side_views, np.hstack(views).astype(np.uint8))


if __name__ == "__main__":
    main()
