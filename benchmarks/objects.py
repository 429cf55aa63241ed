"""F1 and CPU time on instance segmentation data sets, with Otsu and a watershed as the baseline.

Each data set is a directory with `images/val` and `truth/val`. segcore runs with default settings.
The baseline is an oracle in two respects: each image's ground truth gives it the median object
diameter, and whether the objects are brighter or darker than the background.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from scipy import ndimage
from skimage import feature, filters, morphology, segmentation
from threadpoolctl import threadpool_limits
from unit import felzenszwalb_seconds

import segcore
from segcore.core.labels import create_label_layer
from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.io.images import read_raster
from segcore.metrics.objects import count_object_matches
from segcore.metrics.scores import compute_object_scores
from segcore.preprocessing.display import render_raster
from segcore.regions.labels import relabel_sequential
from segcore.regions.shape import compute_equivalent_diameters


def segment_with_otsu(pixels: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Threshold an image by Otsu's method, and split the mask by a watershed of its distances.

    Args:
        pixels: The (height, width, bands) image.
        objects: (height, width) ground truth labels, for the diameter and the polarity.

    Returns:
        (height, width) labels, with 0 for background.
    """
    diameter = np.median(compute_equivalent_diameters(np.bincount(objects.ravel())[1:]))
    grey = filters.gaussian(pixels.mean(axis=2), diameter / 20)
    mask = grey > filters.threshold_otsu(grey)
    if grey[objects > 0].mean() < grey.mean():
        mask = ~mask
    mask = morphology.remove_small_objects(
        ndimage.binary_fill_holes(mask), max_size=diameter**2 / 10
    )
    distance = filters.gaussian(ndimage.distance_transform_edt(mask), diameter / 12)
    peaks = feature.peak_local_max(distance, max(1, int(diameter / 3)), exclude_border=False)
    seeds = np.zeros(mask.shape, np.int32)
    seeds[*peaks.T] = np.arange(len(peaks)) + 1
    return relabel_sequential(segmentation.watershed(-distance, seeds, mask=mask))


def evaluate_dataset(directory: Path, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Score and time each method on one data set.

    Args:
        directory: The data set.
        options: The parsed command line.

    Returns:
        By method, the object scores and the CPU time in the unit F of `unit.py`.
    """
    counts, seconds, unit_seconds = defaultdict(int), defaultdict(float), 0.0
    void = 0 if directory.name in options.void else None
    for image_path in sorted((directory / "images/val").iterdir()):
        (ground_truth_file,) = (directory / "truth/val").glob(f"{image_path.stem}.*")
        raster, ground_truth = (
            read_raster(image_path),
            read_ground_truth(ground_truth_file, void=void),
        )
        unit_seconds += felzenszwalb_seconds(render_raster(raster))
        for method in options.methods:
            start = time.process_time()
            if method == "otsu":
                labels = segment_with_otsu(raster.pixels, ground_truth.extract_objects().labels)
            else:
                labels = segcore.segment(raster.pixels, method, model=options.model)
            seconds[method] += time.process_time() - start
            counts[method] += count_object_matches(
                create_label_layer(labels, has_background=not labels.all()).get_plane(0),
                ground_truth,
            )
    return {
        method: compute_object_scores(counts[method])
        | {"time in F": seconds[method] / unit_seconds}
        for method in counts
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--methods", nargs="+", default=["objects", "learned", "deep", "otsu"])
    parser.add_argument("--void", nargs="*", default=["aerial_fields", "sentinel_fields"])
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    threadpool_limits(1)
    for method in set(options.methods) - {"otsu"}:  # load models and compile before timing
        segcore.segment(np.eye(90), method, region_size=9, model=options.model)
    tables = {
        directory.name: pd.DataFrame(evaluate_dataset(directory, options)).T
        for directory in options.sets
    }
    print(pd.concat(tables).astype(float).to_string(float_format="%.3f"))


if __name__ == "__main__":
    main()
