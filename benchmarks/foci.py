"""F1 and CPU time of spot detection, on spots that are added to real nuclei.

    python benchmarks/foci.py DATA/objects/nuclei [--split val] [--snr 4] [--limit 40]

The images are the set's fluorescent ones, and the nuclei are its ground truth. A spot is a Gaussian
that is 2 to 10 pixels wide at half maximum, and at most a quarter as wide as its nucleus. Its
height is `--snr` times the standard deviation of the nucleus's interior. That deviation is mostly
chromatin in the case "texture", and mostly white noise, which is added first, in the case "noise".
A detection is correct within 2 pixels or half the spot's width. `plain` counts the detections
before spots are added.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.io import imread
from skimage.measure import regionprops
from skimage.segmentation import felzenszwalb

from segcore.analysis.compartments.spots import find_spots

MIN_NUCLEUS_DIAMETER = 16  # in pixels
NOISE_TO_TEXTURE = 3  # the ratio of their standard deviations, in the case "noise"


def iter_images(directory: Path, split: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the float32 pixels and int32 labels of each fluorescent image with large nuclei."""
    for path in sorted((directory / "images" / split).iterdir()):
        pixels = np.atleast_3d(imread(path))[..., 0].astype(np.float32)
        labels = imread(next((directory / "truth" / split).glob(f"{path.stem}.*"))).astype(np.int32)
        diameter = np.sqrt(4 / np.pi * np.median(np.bincount(labels.ravel())[1:]))
        if diameter >= MIN_NUCLEUS_DIAMETER and pixels[labels > 0].mean() > 2 * np.median(pixels):
            yield pixels, labels


def add_spots(
    pixels: np.ndarray, labels: np.ndarray, snr: float, noise: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the image with noise, that with spots too, and (spots, 3) rows, columns and widths."""
    plain, signal, spots = pixels.copy(), np.zeros_like(pixels), []
    for region in regionprops(labels):
        depth = distance_transform_edt(np.pad(region.image, 1))[1:-1, 1:-1]
        nucleus, interior = plain[region.slice], depth > min(3, depth.max() / 2)
        nucleus += region.image * rng.normal(0, noise * nucleus[interior].std(), depth.shape)
        height = snr * nucleus[interior].std()
        rows, columns = np.mgrid[region.slice]
        is_free = interior & (depth.max() >= 6)
        for _ in range(rng.integers(0, min(12, 2 + region.area // 250))):
            if not is_free.any():
                break
            width = rng.uniform(2, min(10, region.equivalent_diameter_area / 4))
            index = rng.choice(np.flatnonzero(is_free))
            y, x = np.array([rows.flat[index], columns.flat[index]]) + rng.uniform(-0.5, 0.5, 2)
            distances = np.hypot(rows - y, columns - x)
            signal[region.slice] += height * 0.5 ** ((2 * distances / width) ** 2)
            is_free &= distances > width + min(10, region.equivalent_diameter_area / 4)
            spots.append((y, x, width))
    return plain, plain + signal, np.reshape(spots, (-1, 3))


def detect_peaks(pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the (spots, 2) rows and columns of the detections."""
    return find_spots(pixels[None], labels[None], np.ones(3))[0][:, 1:]


def score_case(images: list, snr: float, noise: float) -> Counter:
    """Count the nuclei, spots, detections and matches of one case, and sum its CPU seconds."""
    rng, totals = np.random.default_rng(0), Counter()
    for pixels, labels in images:
        plain, spotted, spots = add_spots(pixels, labels, snr, noise, rng)
        totals["plain"] += len(detect_peaks(plain, labels))
        start = time.process_time()
        peaks = detect_peaks(spotted, labels)
        totals["seconds"] += time.process_time() - start
        is_near = cdist(spots[:, :2], peaks) <= np.maximum(2, spots[:, 2:] / 2)
        matches = int(is_near[linear_sum_assignment(is_near, maximize=True)].sum())
        totals.update(nuclei=int(labels.max()), spots=len(spots), peaks=len(peaks), matches=matches)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--snr", type=float, default=4)
    parser.add_argument("--limit", type=int, default=40)
    options = parser.parse_args()
    images = list(islice(iter_images(options.directory, options.split), options.limit))
    start = time.process_time()
    for pixels, _ in images:
        felzenszwalb(np.dstack([pixels / pixels.max()] * 3), scale=400, sigma=0.8, min_size=1000)
    unit_seconds = time.process_time() - start
    for case, noise in (("texture", 0), ("noise", NOISE_TO_TEXTURE)):
        totals = score_case(images, options.snr, noise)
        matches, spots, peaks = totals["matches"], totals["spots"], totals["peaks"]
        print(
            f"{case}: F1 {2 * matches / (spots + peaks):.3f}, precision {matches / peaks:.3f}, "
            f"recall {matches / spots:.3f} of {spots} spots; plain {totals['plain']} in "
            f"{totals['nuclei']} nuclei; {totals['seconds'] / unit_seconds:.2f} F"
        )


if __name__ == "__main__":
    main()
