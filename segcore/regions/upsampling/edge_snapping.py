"""Assignment of each full-resolution pixel to one of the nearby regions.

A cell is the block of pixels under one working pixel. Near a border, each region has a local
mean colour and a spatial support: its Gaussian-weighted fraction of the neighbourhood. A pixel
goes to the most likely region. Colour decides at image edges; elsewhere the support does, which
avoids staircase artefacts.
"""

import math

import cv2
import numpy as np
from numba import njit

from segcore.core.raster import compute_nearest_indices
from segcore.preprocessing.resampling import resize_channels

SEARCH_RADIUS = 2  # cells
MAX_SMALL_CELL_AREA = 4.5  # pixels; up to this a radius of 1 suffices, at a third of the cost
SPATIAL_SIGMA = 0.8  # cells
BORDER_WEIGHT = 0.1  # the weight of border cells, which are mixed, in a region's mean colour
COLOUR_WEIGHT = 0.15  # relative to the support; more makes borders ragged in texture
MIN_VARIANCE = 16.0  # in squared 8-bit levels


def snap_to_edges(
    labels: np.ndarray, nearest_labels: np.ndarray, channels: np.ndarray
) -> np.ndarray:
    """Classify the pixels near region borders independently of each other.

    Args:
        labels: (height, width) int32 labels at the working resolution.
        nearest_labels: `labels` upsampled by nearest-neighbour sampling, 0 on nodata.
        channels: (bands, *nearest_labels.shape) uint8 normalised levels; blurred in place.

    Returns:
        The most likely label of each pixel, like `nearest_labels`.
    """
    radius = SEARCH_RADIUS if nearest_labels.size > MAX_SMALL_CELL_AREA * labels.size else 1
    valid = None if nearest_labels.all() else nearest_labels > 0
    colours = resize_channels(channels, valid, labels.shape)[0]
    blur_size = int(math.sqrt(nearest_labels.size / labels.size) / 3) | 1
    for channel in channels:
        cv2.blur(channel, (blur_size, blur_size), dst=channel)
    float_labels = labels.astype(np.float64)
    on_border = cv2.morphologyEx(float_labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    near_border = cv2.morphologyEx(
        float_labels, cv2.MORPH_GRADIENT, np.ones((2 * radius + 1,) * 2, np.uint8)
    )
    weights = np.where(on_border > 0, BORDER_WEIGHT, 1.0)
    rows, columns = map(_compute_axis_weights, labels.shape, nearest_labels.shape, (radius, radius))
    result = nearest_labels.copy()
    cells = np.ascontiguousarray(np.argwhere((near_border > 0) & (labels > 0)))
    _assign_pixels(
        cells,
        _pad_edges(labels, radius),
        _pad_edges(colours, radius),
        _pad_edges(weights, radius),
        (0,) * (2 * radius + 1),
        channels,
        *rows,
        *columns,
        result,
    )
    return result


def _pad_edges(values: np.ndarray, radius: int) -> np.ndarray:
    return np.pad(values, [(0, 0)] * (values.ndim - 2) + [(radius, radius)] * 2, "edge")


def _compute_axis_weights(
    cell_count: int, pixel_count: int, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's first pixel, and each pixel's weights for the cells within `radius`."""
    cell = compute_nearest_indices(cell_count, pixel_count)
    offset = (np.arange(pixel_count) + 0.5) * cell_count / pixel_count - 0.5 - cell
    distance = offset[:, None] - np.arange(-radius, radius + 1)
    return np.searchsorted(cell, np.arange(cell_count + 1)), np.exp(
        -0.5 * (distance / SPATIAL_SIGMA) ** 2
    )


@njit(cache=True)
def _compute_local_colours(
    labels: np.ndarray,
    colours: np.ndarray,
    weights: np.ndarray,
    window_size_tuple: tuple,
    row: int,
    column: int,
    regions: np.ndarray,
    means: np.ndarray,
) -> int:
    """Fill `regions` and `means` for the window around a cell, and return the region count."""
    region_count, band_count = 0, len(colours)
    for y in range(row, row + len(window_size_tuple)):
        for x in range(column, column + len(window_size_tuple)):
            if labels[y, x] == 0:
                continue
            region = 0
            while region < region_count and regions[region] != labels[y, x]:
                region += 1
            if region == region_count:
                regions[region] = labels[y, x]
                region_count += 1
                for band in range(band_count + 1):
                    means[region, band] = 0
            means[region, band_count] += weights[y, x]
            for band in range(band_count):
                means[region, band] += weights[y, x] * colours[band, y, x]
    for region in range(region_count):
        for band in range(band_count):
            means[region, band] /= means[region, band_count]
    return region_count


@njit(cache=True, inline="always")
def _compute_squared_error(
    channels: np.ndarray, y: int, x: int, means: np.ndarray, region: int
) -> float:
    total = 0.0
    for band in range(len(channels)):
        total += (channels[band, np.uint64(y), np.uint64(x)] - means[region, band]) ** 2
    return total


@njit(cache=True)
def _assign_pixels(
    cells: np.ndarray,
    labels: np.ndarray,
    colours: np.ndarray,
    weights: np.ndarray,
    window_size_tuple: tuple,  # only its length is used, as a compile-time constant
    channels: np.ndarray,
    row_starts: np.ndarray,
    row_weights: np.ndarray,
    column_starts: np.ndarray,
    column_weights: np.ndarray,
    result: np.ndarray,
) -> None:
    regions = np.empty(len(window_size_tuple) ** 2, np.int32)
    means = np.empty((len(window_size_tuple) ** 2, len(channels) + 1))
    column_supports = np.empty((len(window_size_tuple) ** 2, len(window_size_tuple)))
    for cell in range(len(cells)):
        row, column = cells[cell, 0], cells[cell, 1]
        region_count = _compute_local_colours(
            labels, colours, weights, window_size_tuple, row, column, regions, means
        )

        # The residual to the closest colour measures texture and noise, and lowers the colour
        # weight.
        residual, sample_count = 0.0, 0
        for y in range(row_starts[row], row_starts[row + 1], 2):
            for x in range(column_starts[column], column_starts[column + 1], 2):
                if result[y, x] != 0:
                    min_error = math.inf
                    for region in range(region_count):
                        min_error = min(
                            min_error, _compute_squared_error(channels, y, x, means, region)
                        )
                    residual += min_error
                    sample_count += 1
        weight = COLOUR_WEIGHT / (MIN_VARIANCE + residual / max(sample_count, 1))

        for y in range(row_starts[row], row_starts[row + 1]):
            for region in range(region_count):
                for dx in range(len(window_size_tuple)):
                    support = 0.0
                    for dy in range(len(window_size_tuple)):
                        support += row_weights[y, dy] * (
                            labels[row + dy, column + dx] == regions[region]
                        )
                    column_supports[region, dx] = support
            for x in range(column_starts[column], column_starts[column + 1]):
                unsigned_x = np.uint64(x)
                if result[y, unsigned_x] == 0:
                    continue
                best_region, best_support, best_cost = 0, 0.0, math.inf
                for region in range(region_count):
                    support = 0.0
                    for dx in range(len(window_size_tuple)):
                        support += column_supports[region, dx] * column_weights[unsigned_x, dx]
                    cost = weight * _compute_squared_error(channels, y, x, means, region)
                    # The logarithm is slow, and needed only where support and colour disagree.
                    is_better = support > best_support
                    if is_better != (cost < best_cost):
                        is_better = math.log(support / best_support) > cost - best_cost
                    if is_better:
                        best_region, best_support, best_cost = region, support, cost
                result[y, unsigned_x] = regions[best_region]
