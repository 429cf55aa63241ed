"""Growing objects outwards along a band, such as cells from their nuclei.

Each foreground pixel goes to the object from which the cheapest path leads to it. A step costs its
length plus the change of log intensity, so borders follow both dark gaps and bright membranes. See
Jones, Carpenter and Golland, "Voronoi-based segmentation of cells on image manifolds" (2005).
"""

import math
from itertools import product

import cv2
import numpy as np
from numba import njit

from segcore.analysis.compartments.blocks import (
    MAX_DISTANCE,
    Block,
    build_compartment_layer,
    compute_median_diameter,
    convert_to_pixels,
    get_relative_spacing,
    map_blocks,
)
from segcore.analysis.compartments.smoothing import smooth_masked
from segcore.core.bands import Band
from segcore.core.image import Image
from segcore.core.label_maps import list_occupied_windows
from segcore.core.labels import LabelFrame, LabelLayer
from segcore.io.derived_bands import extract_band
from segcore.regions.run_length_maps import RunLengthMap

SMOOTHING_SIGMA = 1.0  # in pixels
# The default `max_distance`, in median object diameters, by the layer's spatial axes.
DEFAULT_DISTANCE_FACTORS = {"YX": 3.0, "ZYX": 1.5}
BACKGROUND_PERCENTILE = 5
FOREGROUND_FRACTION = 0.2  # of the contrast between the background and the objects' surroundings
MAX_SAMPLED_WINDOWS = 8
# Costs are integers. A step of one pixel costs `_LENGTH_COST`, and a change of intensity by a
# factor of e costs `_CONTRAST_COST`.
_LENGTH_COST, _CONTRAST_COST = 10, 300
_MAX_COST_TERM = 2047
_BUCKET_COUNT = 4096  # exceeds the cost of any step


def grow_objects(
    objects: LabelLayer,
    name: str,
    image: Image,
    band: Band,
    *,
    max_distance: float | str | None = None,
    threshold: float | None = None,
) -> LabelLayer:
    """Grow each object into the bright pixels around it.

    Args:
        objects: The measured objects.
        name: The compartment's name.
        image: The image that has `band`.
        band: The band number from 1, or its name.
        max_distance: The longest path from an object, in pixels or as a length with its unit.
            None derives it from the objects' median diameter.
        threshold: The value of `band` at or below which a pixel is background. None estimates it
            for each frame.

    Returns:
        One region for each object, which contains it.
    """
    band_image = extract_band(image, band, f"compartments.{name}.grow")
    spacing = get_relative_spacing(objects)

    def grow_frame(frame: LabelFrame) -> list[RunLengthMap]:
        factor = DEFAULT_DISTANCE_FACTORS[objects.spatial_axes]
        distance = min(factor * compute_median_diameter(frame), MAX_DISTANCE)
        if max_distance is not None:
            distance = convert_to_pixels(max_distance, objects, f"compartments.{name}.max_distance")
        background, estimate = _estimate_levels(frame, band_image)
        limit = estimate if threshold is None else threshold
        contrast = max(estimate - background, 1e-20)

        def grow_block(block: Block) -> np.ndarray:
            labels = block.read_labels(objects)
            if not labels.any():
                return labels
            values, valid = block.read_values(band_image)
            values = smooth_masked(values, valid, SMOOTHING_SIGMA, spacing)
            is_foreground = valid & (values > limit)
            levels = _CONTRAST_COST * np.log1p(np.maximum(values - background, 0) / contrast)
            return _propagate_labels(labels, levels, is_foreground, spacing, distance)

        return map_blocks(frame, distance + 3 * SMOOTHING_SIGMA, grow_block)

    return build_compartment_layer(objects, name, grow_frame)


def _estimate_levels(frame: LabelFrame, image: Image) -> tuple[float, float]:
    """Estimate a frame's background level and its foreground threshold, from sampled windows."""
    candidates = [
        Block([plane.index], window, np.s_[:, :, :])
        for plane in frame.iter_planes()
        for window in list_occupied_windows(plane.labels)
    ]
    stride = math.ceil(len(candidates) / MAX_SAMPLED_WINDOWS)
    samples, residuals, surroundings = [], [], []
    for block in candidates[stride // 2 :: stride]:
        values, valid = block.read_values(image)
        smoothed = smooth_masked(values, valid, SMOOTHING_SIGMA, np.ones(3))
        is_object = block.read_labels(frame.layer) > 0
        is_near = cv2.dilate(is_object[0].view(np.uint8), np.ones((7, 7), np.uint8)).view(bool)
        samples.append(smoothed[valid][::3])
        residuals.append((values - smoothed)[valid][::3])
        surroundings.append(smoothed[valid & is_near & ~is_object])
    sample, residual, surrounding = map(np.concatenate, (samples, residuals, surroundings))
    if not len(sample):
        return 0.0, math.inf
    background = float(np.percentile(sample, BACKGROUND_PERCENTILE))
    signal = float(np.median(surrounding) if len(surrounding) else np.percentile(sample, 95))
    # Smoothed white noise has about half the median absolute residual as its standard deviation,
    # so the threshold is at least five of those above the background's low percentile.
    noise_margin = 2.5 * float(np.median(np.abs(residual[sample <= np.median(sample)])))
    margin = max(FOREGROUND_FRACTION * (signal - background), noise_margin, 1e-5 * abs(background))
    return background, background + margin


def _propagate_labels(
    labels: np.ndarray,
    levels: np.ndarray,
    is_foreground: np.ndarray,
    spacing: np.ndarray,
    max_distance: float,
) -> np.ndarray:
    """Extend `labels` into the foreground, by steps to 8 neighbours in a plane and 2 along Z."""
    steps = [(0, y, x) for y, x in product((-1, 0, 1), repeat=2) if y or x]
    is_volume = len(labels) > 1
    steps += [(-1, 0, 0), (1, 0, 0)] * is_volume
    padding = [(int(is_volume),) * 2, (1, 1), (1, 1)]
    padded = np.pad(labels, padding)
    lengths = _LENGTH_COST * np.linalg.norm(steps * spacing, axis=1)
    _run_dijkstra(
        padded.ravel(),
        np.pad(np.minimum(levels, _MAX_COST_TERM).astype(np.int16), padding).ravel(),
        np.pad(is_foreground & (labels == 0), padding).ravel(),
        np.array(steps) @ np.array(padded.strides) // padded.itemsize,
        lengths.round().clip(1, _MAX_COST_TERM).astype(np.int64),
        int(_LENGTH_COST * max_distance),
    )
    return padded[int(is_volume) :][: len(labels), 1:-1, 1:-1]


@njit(cache=True, nogil=True)
def _run_dijkstra(
    labels: np.ndarray,
    levels: np.ndarray,
    is_open: np.ndarray,
    offsets: np.ndarray,
    step_lengths: np.ndarray,
    max_length: int,
) -> None:
    """Label the open pixels in place, with Dial's circular queue of doubly linked buckets."""
    size, unreached = len(labels), np.iinfo(np.int32).max
    costs, lengths = np.full(size, unreached, np.int32), np.zeros(size, np.int16)
    # Node `size + bucket` is the head of that bucket's circular list.
    following = np.arange(size + _BUCKET_COUNT, dtype=np.int32)
    preceding = following.copy()

    def move_to_bucket(pixel: int, cost: int) -> None:
        following[preceding[pixel]] = following[pixel]
        preceding[following[pixel]] = preceding[pixel]
        head = size + cost % _BUCKET_COUNT
        following[pixel], preceding[pixel] = head, preceding[head]
        following[preceding[head]] = pixel
        preceding[head], costs[pixel] = pixel, cost

    queued_count, cost = 0, 0
    for pixel in range(size):
        if labels[pixel]:
            move_to_bucket(pixel, 0)
            queued_count += 1
    while queued_count:
        head = size + cost % _BUCKET_COUNT
        pixel = following[head]
        if pixel == head:
            cost += 1
            continue
        following[head], preceding[following[pixel]] = following[pixel], head
        queued_count, is_open[pixel] = queued_count - 1, False
        for step in range(len(offsets)):
            neighbour, length = pixel + offsets[step], lengths[pixel] + step_lengths[step]
            if is_open[neighbour] and length <= max_length:
                total = cost + step_lengths[step] + abs(levels[neighbour] - levels[pixel])
                if total < costs[neighbour]:
                    queued_count += costs[neighbour] == unreached
                    labels[neighbour], lengths[neighbour] = labels[pixel], length
                    move_to_bucket(neighbour, total)
