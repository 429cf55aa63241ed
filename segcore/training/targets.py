"""Conversion of ground truth to the label maps that the networks are trained on."""

import cv2
import numpy as np

from segcore.core.label_maps import resize_label_map
from segcore.io.annotations.ground_truth import GroundTruth
from segcore.metrics.objects import is_instance_ground_truth
from segcore.preprocessing.resampling import find_nearest_valid, resize_nearest
from segcore.regions.run_length_maps import compute_label_areas
from segcore.regions.shape import compute_typical_diameter
from segcore.training.datasets import BACKGROUND, VOID

_MIN_OBJECTS_PER_IMAGE = 40  # regions are objects if this many would fit in the image
_MIN_VOID_WIDTH = 9  # working pixels; thinner void is an outline between regions
_VOID_DILATION_SIZE = 5


def measure_true_diameter(ground_truth: GroundTruth, method: str) -> float | None:
    """Measure the typical diameter of the annotated objects.

    Args:
        ground_truth: One plane's ground truth.
        method: The method being trained; "objects" treats any regions as objects.

    Returns:
        The diameter in source pixels, or None if there are no objects or the ground truth
        partitions a whole image into large regions.
    """
    objects = ground_truth.extract_objects()
    if not objects.max_label:
        return None
    diameter = compute_typical_diameter(compute_label_areas(objects.labels)[1:])
    is_small = (
        len(ground_truth.maps) == 1
        and _MIN_OBJECTS_PER_IMAGE * diameter**2 < ground_truth.maps.size
    )
    return (
        diameter
        if method == "objects" or is_small or is_instance_ground_truth(ground_truth)
        else None
    )


def build_training_labels(
    ground_truth: GroundTruth, valid: np.ndarray, method: str, *, object_mode: bool = False
) -> np.ndarray:
    """Resize ground truth and convert it to the labels of an `Example`.

    Args:
        ground_truth: One plane's ground truth.
        valid: (height, width) bool at the output resolution, False on nodata.
        method: The method being trained.
        object_mode: Whether thin void between regions is background.

    Returns:
        (annotators, height, width) labels: `VOID`, `BACKGROUND`, and regions from 2.
    """
    if method != "objects":
        maps = resize_nearest(ground_truth.instances.maps, valid.shape)
        as_background = object_mode and not ground_truth.extract_objects().has_background
        return (
            np.stack([_fill_thin_void(regions + (regions > 0), as_background) for regions in maps])
            * valid
        )
    objects = ground_truth.extract_objects()
    labels = resize_label_map(objects.labels, valid.shape) + 1
    if objects.valid is not None:
        void = resize_label_map(objects.valid, valid.shape) == 0
        if objects.has_background:  # void may cover part of an object
            labels[_dilate_mask(_select_wide_void(void), _VOID_DILATION_SIZE) | void] = VOID
        else:  # objects end at void, whatever lies beyond
            labels[~_dilate_mask(labels > BACKGROUND, _VOID_DILATION_SIZE)] = VOID
    return labels[None] * valid


def _fill_thin_void(regions: np.ndarray, as_background: bool) -> np.ndarray:
    """Fill thin void. Membranes and outlines are often void, which would mask every border."""
    void = regions == VOID
    if void.all() or not void.any():
        return regions
    filled = (
        np.maximum(regions, BACKGROUND)
        if as_background
        else regions.take(find_nearest_valid(~void)[0])
    )
    return np.where(_select_wide_void(void), VOID, filled)


def _select_wide_void(void: np.ndarray) -> np.ndarray:
    kernel = np.ones((_MIN_VOID_WIDTH, _MIN_VOID_WIDTH), np.uint8)
    return cv2.morphologyEx(void.view(np.uint8), cv2.MORPH_OPEN, kernel) > 0


def _dilate_mask(mask: np.ndarray, kernel_size: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)) > 0
