"""The fraction of an image's regions that survive a bright or dark occluder.

A region is eligible if less than 10% of it is occluded. It survives if a new region matches it with
an IoU above 0.5 outside the occluder. Two controls measure a method's baseline instability: an
occluder of the image's median value, and noise with a standard deviation of 0.25 grey levels.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import segcore
from segcore.io.images import read_raster

CROP_SIZE = 320
AREA_FRACTIONS = (0.005, 0.02, 0.05)  # of the pixels
GAINS = (0.5, 3, 1000, -0.5, -1000)  # offsets from the maximum or minimum, in intensity ranges


def generate_occluders(
    shape: tuple[int, ...], rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and opacity map of each occluder; `shape` is (height, width)."""
    rows, columns = np.indices(shape)
    fractions = dict(
        zip(("bar", "fill", "cloud", "spots"), rng.choice(AREA_FRACTIONS, 4), strict=True)
    )
    height = (fractions["bar"] * rows.size / 8) ** 0.5
    yield "bar", (abs(rows - 0.9 * shape[0]) < height / 2) & (columns < 8 * height)
    yield "fill", rows + columns < (2 * fractions["fill"] * rows.size) ** 0.5
    centre = rng.uniform(0.2, 0.8, 2) * shape
    smooth_noise = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), 6)
    depth = 8 * smooth_noise / smooth_noise.std() - np.hypot(rows - centre[0], columns - centre[1])
    depth -= np.quantile(depth, 1 - fractions["cloud"])
    yield "cloud", (2 * depth / depth.max()).clip(0, 1)
    yield "spots", (rng.random(shape) < fractions["spots"] / 10)[rows // 3, columns // 3]


def generate_corruptions(
    pixels: np.ndarray, seed: int
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield a name, a corrupted copy of `pixels` (height, width, bands), and its occlusion mask."""
    rng, value_range = np.random.default_rng(seed), np.ptp(pixels)
    for name, opacity in generate_occluders(pixels.shape[:2], rng):
        gain = rng.choice(GAINS)
        value = (pixels.max() if gain > 0 else pixels.min()) + gain * value_range
        yield name, pixels + opacity[..., None] * (value - pixels), opacity > 0
        if name == "bar":
            median = np.median(pixels, axis=(0, 1))
            yield "(median)", np.where(opacity[..., None], median, pixels), opacity
    is_missing = rng.random(pixels.shape[:2]) < 0.01
    yield "NaN", np.where(is_missing[..., None], np.nan, pixels), is_missing
    noise = rng.normal(0, value_range / 255 / 4, (*pixels.shape[:2], 1))
    yield "(noise)", pixels + noise, np.zeros_like(is_missing)


def count_surviving_regions(
    before: np.ndarray, after: np.ndarray, is_occluded: np.ndarray
) -> tuple[int, int]:
    """Count the surviving and the eligible regions of `before`; all shapes are (height, width)."""
    contingency = np.zeros((before.max() + 1, after.max() + 1))
    np.add.at(contingency, (before[~is_occluded], after[~is_occluded]), 1)
    areas = contingency.sum(axis=1)
    iou = contingency / np.maximum(areas[:, None] + contingency.sum(axis=0) - contingency, 1)
    is_eligible = areas > 0.9 * np.bincount(before.ravel())
    return int((iou.max(axis=1) > 0.5)[is_eligible].sum()), int(is_eligible.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help="of images")
    parser.add_argument("--methods", nargs="+", default=["learned"])
    parser.add_argument("--images-per-directory", type=int, default=2)
    options = parser.parse_args()

    paths = [
        path
        for directory in options.directories
        for path in sorted(directory.iterdir())[: options.images_per_directory]
    ]
    images = [read_raster(path).pixels[:CROP_SIZE, :CROP_SIZE].astype(float) for path in paths]
    for method in options.methods:
        counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for seed, pixels in enumerate(images):
            before = segcore.segment(pixels, method)
            for name, corrupted, is_occluded in generate_corruptions(pixels, seed):
                counts[name] += count_surviving_regions(
                    before, segcore.segment(corrupted, method), is_occluded
                )
        print(
            f"{method:13}",
            *(f"{name} {survived / total:.0%}" for name, (survived, total) in counts.items()),
            sep="  ",
        )


if __name__ == "__main__":
    main()
