"""Convex hulls of regions. A region's hull is the hull of its hulls in each window.

A hull side is an array of (label, row, column) vertices, from top to bottom. The right side has its
columns negated, so that the code for the left side serves both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

type HullSides = tuple[np.ndarray, np.ndarray]  # left and right


class ConvexHulls(NamedTuple):
    """The hulls of all regions of a plane.

    Attributes:
        sides: The left and right sides of the hulls of the pixel centres.
        rasterised_sides: The same for scikit-image's `image_convex`: the pixels within the hull of
            a region's pixel edge midpoints.
        areas: (regions,) counts of those pixels, which are scikit-image's `area_convex`.
    """

    sides: tuple[np.ndarray, ...]
    rasterised_sides: tuple[np.ndarray, ...]
    areas: np.ndarray


def compute_hull_sides(runs: np.ndarray, origin: tuple[int, int]) -> HullSides:
    """Compute the hulls of the regions in one window.

    Args:
        runs: The window's (runs, 4) result of `extract_sorted_runs`.
        origin: The row and column of the window's first pixel in the plane.

    Returns:
        The left and right sides, each of shape (vertices, 3), in the plane's coordinates.
    """
    shifted = runs + np.array([0, origin[0], origin[1], origin[1]], np.int32)
    left = shifted.take([0, 1, 2], axis=1)
    right = shifted.take([0, 1, 3], axis=1) * np.array([1, 1, -1], np.int32)
    return _find_hull_vertices(left), _find_hull_vertices(right)


def merge_window_hulls(window_hulls: Sequence[HullSides], region_count: int) -> ConvexHulls:
    """Join the hulls of each region's parts, and rasterise the result.

    Args:
        window_hulls: The result of `compute_hull_sides` for each window.
        region_count: The highest label.
    """
    doubled_areas, sides, rasterised_sides = np.zeros(region_count + 1, np.int64), [], []
    no_vertices = np.empty((0, 3), np.int32)
    for side_index in range(2):
        points = np.concatenate([no_vertices, *(hull[side_index] for hull in window_hulls)])
        if len(window_hulls) > 1:
            order = np.argsort(points[:, 0].astype(np.int64) << 32 | points[:, 1], kind="stable")
            points = _find_hull_vertices(points.take(order, axis=0))
        sides.append(points)
        rasterised_sides.append(_find_hull_vertices(_rasterise_side(points, doubled_areas)))
    return ConvexHulls(tuple(sides), tuple(rasterised_sides), doubled_areas[1:] // 2)


@njit(cache=True, nogil=True)
def _find_hull_vertices(points: np.ndarray) -> np.ndarray:
    """Run Andrew's monotone chain on points that are sorted by label and row."""
    hull, count, label_start = np.empty_like(points), 0, 0
    for index in range(len(points)):
        label, y, x = points[index, 0], points[index, 1], points[index, 2]
        if count and hull[count - 1, 0] != label:
            label_start = count
        if count > label_start and hull[count - 1, 1] == y:
            count -= 1
            x = min(x, hull[count, 2])
        while count > label_start + 1:
            y0, x0 = np.int64(hull[count - 2, 1]), np.int64(hull[count - 2, 2])
            if (hull[count - 1, 2] - x0) * (y - y0) < (x - x0) * (hull[count - 1, 1] - y0):
                break
            count -= 1
        hull[count, 0], hull[count, 1], hull[count, 2] = label, y, x
        count += 1
    return hull[:count].copy()


@njit(cache=True, nogil=True)
def _rasterise_side(vertices: np.ndarray, doubled_areas: np.ndarray) -> np.ndarray:
    """Return the label, row and first column of each row of each hull.

    1 − 2 × that column is added to `doubled_areas`. Both sides sum to twice the row's length.
    """
    row_count = 0
    for index in range(len(vertices)):
        is_same_label = index and vertices[index - 1, 0] == vertices[index, 0]
        row_count += vertices[index, 1] - vertices[index - 1, 1] if is_same_label else 1
    points, last = np.empty((row_count, 3), np.int32), -1  # `last` indexes the previous vertex
    for index in range(len(vertices)):
        label, y, x = vertices[index, 0], vertices[index, 1], np.int64(vertices[index, 2])
        y0, x0, dy = y - 1, x, np.int64(1)
        is_same_label = index and vertices[index - 1, 0] == label
        if is_same_label:
            y0, x0 = vertices[index - 1, 1], np.int64(vertices[index - 1, 2])
            dy = np.int64(y - y0)
        points[last + dy, 0], points[last + dy, 1], points[last + dy, 2] = label, y, x
        if is_same_label:
            # An edge covers its rows except that of its left end. The half-pixel offsets shift it
            # left by max(dy, |dx|) / (2 × dy).
            dx = x - x0
            for row in range(int(dx >= 0), dy + int(dx >= 0)):
                points[last + row, 0], points[last + row, 1] = label, y0 + row
                points[last + row, 2] = x0 - (max(dy, abs(dx)) - 2 * dx * row) // (2 * dy)
        last += int(dy)
    for index in range(row_count):
        doubled_areas[points[index, 0]] += 1 - 2 * np.int64(points[index, 2])
    return points
