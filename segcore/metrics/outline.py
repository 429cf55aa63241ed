"""Boundary pixels of a label map, extracted and thinned as in the Berkeley benchmark."""

import numpy as np
from numba import njit


def extract_boundary_pixels(labels: np.ndarray) -> np.ndarray:
    """Mark the pixels whose 2×2 block to the lower right spans two regions, and thin the result.

    Args:
        labels: (height, width) labels. Label 0 forms no boundary.

    Returns:
        (height, width) bool boundaries, one pixel wide.
    """
    mask = np.zeros((labels.shape[0] + 2, labels.shape[1] + 2), np.bool_)
    _mark_boundaries(np.ascontiguousarray(labels, np.int32), mask)
    flat = mask.ravel()
    _thin_boundaries(flat, np.flatnonzero(flat), mask.shape[1], _THINNING_TABLE)
    return mask[1:-1, 1:-1]


def _build_thinning_table() -> np.ndarray:
    """Return Guo and Hall's deletion rule as (2 subiterations, 256 neighbourhoods) bool."""
    neighbours = (np.arange(256) >> np.arange(8)[:, None] & 1).astype(
        bool
    )  # anticlockwise from east
    sides, corners, next_sides = (
        neighbours[::2],
        neighbours[1::2],
        np.roll(neighbours[::2], -1, axis=0),
    )
    is_simple = (~sides & (corners | next_sides)).sum(axis=0) == 1
    neighbour_count = np.minimum((sides | corners).sum(axis=0), (corners | next_sides).sum(axis=0))
    is_protected = [
        (x[1] | x[2] | ~x[7]) & x[0] for x in (neighbours, np.roll(neighbours, 4, axis=0))
    ]
    return is_simple & (neighbour_count >= 2) & (neighbour_count <= 3) & ~np.array(is_protected)


_THINNING_TABLE = _build_thinning_table()


@njit(cache=True)
def _mark_boundaries(labels: np.ndarray, mask: np.ndarray) -> None:
    height, width = labels.shape
    for y in range(height):
        row, below, mask_row = labels[y], labels[min(y + 1, height - 1)], mask[y + 1]
        for x in range(width):
            right = np.uint64(min(x + 1, width - 1))
            a, b, c, d = row[x], row[right], below[x], below[right]
            mask_row[x + 1] = (a != 0) & (
                (b != a) & (b != 0) | (c != a) & (c != 0) | (d != a) & (d != 0)
            )


@njit(cache=True)
def _thin_boundaries(
    mask: np.ndarray, pixels: np.ndarray, width: int, is_removable: np.ndarray
) -> None:
    offsets = (1, 1 - width, -width, -1 - width, -1, width - 1, width, width + 1)
    to_delete = np.empty_like(pixels)
    subiteration = unchanged_count = 0
    while unchanged_count < 2:
        count = 0
        for pixel in pixels:
            if mask[pixel]:
                code = 0
                for bit in range(8):
                    code |= mask[pixel + offsets[bit]] << bit
                to_delete[count] = pixel
                count += is_removable[subiteration, code]
        for index in range(count):
            mask[to_delete[index]] = False
        subiteration, unchanged_count = 1 - subiteration, 0 if count else unchanged_count + 1
