"""Feret diameters: the largest and smallest distance between parallel tangents of a region.

A region's outline passes through the midpoints of its pixels' edges. Its hull is therefore that of
the pixel centres, dilated by a diamond whose diagonals are one pixel long.
"""

import math

import numpy as np
from numba import njit

from segcore.analysis.measurement.convex_hulls import ConvexHulls


def compute_feret_diameters(
    hulls: ConvexHulls, tensors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute each region's maximum and minimum Feret diameter.

    The maximum is scikit-image's `feret_diameter_max`, which is that of the rasterised hull.

    Args:
        hulls: The regions' convex hulls.
        tensors: The metric as in `PixelMetric`, of shape (3, regions), (3, 1) or (3,).

    Returns:
        The (regions,) maxima and minima in the metric's unit. They are 0 for an absent label.
    """
    region_count = len(hulls.areas)
    metrics = np.broadcast_to(tensors.reshape(3, -1), (3, region_count)).T.copy()
    return (
        _compute_max_diameters(*_join_sides(hulls.rasterised_sides, region_count), metrics),
        _compute_min_widths(*_join_sides(hulls.sides, region_count), metrics),
    )


def _join_sides(sides: tuple[np.ndarray, ...], region_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (vertices, 2) rows and columns around each hull, and where each region's start."""
    left, right = sides
    vertices = np.concatenate([left, right[::-1] * np.array([1, 1, -1], np.int32)])
    vertices = vertices.take(np.argsort(vertices[:, 0], kind="stable"), axis=0)
    return vertices[:, 1:].copy(), np.searchsorted(vertices[:, 0], np.arange(1, region_count + 2))


# A hull of diameter d on a grid has O(d^⅔) vertices, so the quadratic loops below cost less than
# visiting its pixels.
@njit(cache=True, nogil=True)
def _compute_max_diameters(
    vertices: np.ndarray, offsets: np.ndarray, metrics: np.ndarray
) -> np.ndarray:
    diameters = np.zeros(len(metrics))
    for region in range(len(metrics)):
        g_xx, g_yy, g_xy = metrics[region, 0], metrics[region, 1], metrics[region, 2]
        max_squared = 0.0
        for first in range(offsets[region], offsets[region + 1]):
            for second in range(offsets[region], first):
                dy = vertices[first, 0] - vertices[second, 0]
                dx = vertices[first, 1] - vertices[second, 1]
                along_x, along_y = g_xx * dx + g_xy * dy, g_xy * dx + g_yy * dy
                # The diamonds add one pixel along X or along Y.
                extension = max(2 * abs(along_x) + g_xx, 2 * abs(along_y) + g_yy)
                max_squared = max(max_squared, dx * along_x + dy * along_y + extension)
        diameters[region] = math.sqrt(max_squared)
    return diameters


@njit(cache=True, nogil=True)
def _compute_min_widths(
    vertices: np.ndarray, offsets: np.ndarray, metrics: np.ndarray
) -> np.ndarray:
    """The minimum is across an edge of the hull, or across one of the diamond."""
    widths = np.zeros(len(metrics))
    for region in range(len(metrics)):
        start, count = offsets[region], offsets[region + 1] - offsets[region]
        g_xx, g_yy, g_xy = metrics[region, 0], metrics[region, 1], metrics[region, 2]
        min_width = math.inf if count else 0.0
        for edge in range(count + 2 if count else 0):
            dy, dx = 1, 1 if edge == count else -1
            if edge < count:
                end = start + (edge + 1) % count
                dy = vertices[end, 0] - vertices[start + edge, 0]
                dx = vertices[end, 1] - vertices[start + edge, 1]
            if dy or dx:
                low = high = dx * vertices[start, 0] - dy * vertices[start, 1]
                for index in range(start + 1, start + count):
                    cross_product = dx * vertices[index, 0] - dy * vertices[index, 1]
                    low, high = min(low, cross_product), max(high, cross_product)
                length = math.sqrt(g_xx * dx * dx + 2 * g_xy * dx * dy + g_yy * dy * dy)
                min_width = min(min_width, (high - low + max(abs(dy), abs(dx))) / length)
        widths[region] = min_width * math.sqrt(g_xx * g_yy - g_xy * g_xy)
    return widths
