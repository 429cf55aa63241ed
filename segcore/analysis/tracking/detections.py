"""The objects of one label frame: moments and run-length masks."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numba import njit
from scipy.spatial import KDTree

from segcore.core.errors import DataError


@dataclass(frozen=True)
class Detections:
    """The n objects of a frame with d axes. Lengths are in the unit of `spacing`.

    Attributes:
        labels: (n,) label values, ascending.
        sizes: (n,) pixel counts.
        centroids: (n, d) centroids.
        covariances: (n, d, d) second central moments.
        runs: (run_count, 5) object index, z, y, first x and length of each run along X.
        index_image: (Z, Y, X) object index of each pixel, -1 for background. Z is 1 in 2D.
        spacing: (d,) pixel spacing.
        tree: The spatial index of `centroids`.
    """

    labels: np.ndarray
    sizes: np.ndarray
    centroids: np.ndarray
    covariances: np.ndarray
    runs: np.ndarray
    index_image: np.ndarray
    spacing: np.ndarray
    tree: KDTree


def extract_detections(frame: np.ndarray, spacing: np.ndarray) -> Detections:
    """Measure the objects of a label frame.

    Args:
        frame: (Y, X) or (Z, Y, X) non-negative integer labels; 0 is background.
        spacing: (d,) pixel spacing along each axis of `frame`.

    Returns:
        The objects, in ascending label order.

    Raises:
        DataError: If `frame` has a non-integer dtype or a negative label.
    """
    if frame.dtype.kind not in "iu":
        raise DataError(f"Tracking needs integer labels, but their dtype is {frame.dtype}.")
    shape = (1, *frame.shape)[-3:]
    pixels = frame.ravel()
    is_start = np.ones(pixels.size, bool)
    np.not_equal(pixels[1:], pixels[:-1], out=is_start[1:])
    is_start[:: shape[2]] = True
    starts = np.flatnonzero(is_start)
    lengths, values = np.diff(starts, append=pixels.size), pixels[starts]
    if values.min() < 0:
        raise DataError(f"Labels must not be negative, but the minimum is {values.min()}.")
    is_object = values > 0
    labels, owners = np.unique(values[is_object], return_inverse=True)
    run_indices = np.full(len(starts), -1, np.int32)
    run_indices[is_object] = owners
    index_image = np.repeat(run_indices, lengths).reshape(shape)
    lengths = lengths[is_object]
    runs = np.column_stack([owners, *np.unravel_index(starts[is_object], shape), lengths])

    count, ndim = len(labels), frame.ndim
    sizes = np.bincount(owners, lengths, count).astype(float)
    centres = runs[:, 4 - ndim : 4].astype(float)
    centres[:, -1] += (lengths - 1) / 2
    centroids = np.column_stack([np.bincount(owners, lengths * c, count) for c in centres.T])
    centroids = centroids / sizes[:, None]
    centres -= centroids[owners]
    covariances = np.empty((count, ndim, ndim))
    for row, column in product(range(ndim), repeat=2):
        moments = centres[:, row] * centres[:, column]
        if row == column:  # the variance of a uniform interval of length L is L² / 12
            moments += (lengths**2 if row == ndim - 1 else 1) / 12
        covariances[:, row, column] = np.bincount(owners, lengths * moments, count) / sizes
    covariances *= np.outer(spacing, spacing)
    centroids *= spacing
    tree = KDTree(centroids)
    return Detections(labels, sizes, centroids, covariances, runs, index_image, spacing, tree)


def find_nearest(tree: KDTree, queries: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Find the `count` nearest points of each query.

    Args:
        tree: The m points.
        queries: (n, d) coordinates.
        count: The number of neighbours.

    Returns:
        (n, count) distances and indices. If m < `count`, the padding has an infinite distance
        and index 0.
    """
    distances, indices = tree.query(queries, range(1, count + 1))
    return distances, np.where(np.isfinite(distances), indices, 0)


def count_overlaps(
    runs: np.ndarray, shifts: np.ndarray, detections: Detections, candidates: np.ndarray
) -> np.ndarray:
    """Count the pixels that translated masks have in common with their candidates.

    Args:
        runs: The masks of n objects, as in `Detections.runs`.
        shifts: (n, d) translation of each mask, in the unit of the spacing.
        detections: The frame that contains the candidates.
        candidates: (n, k) indices into `detections`; -1 is the background.

    Returns:
        (n, k) pixel counts. A candidate that is repeated in a row is counted at its first column.
    """
    offsets = np.zeros((len(shifts), 3), np.int64)
    offsets[:, 3 - shifts.shape[1] :] = np.rint(shifts / detections.spacing)
    return _count_overlaps(runs, offsets, detections.index_image, np.ascontiguousarray(candidates))


@njit(cache=True, nogil=True)
def _count_overlaps(
    runs: np.ndarray, offsets: np.ndarray, index_image: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    counts = np.zeros(candidates.shape)
    depth, height, width = index_image.shape
    for run in range(len(runs)):
        owner = runs[run, 0]
        z, y = runs[run, 1] + offsets[owner, 0], runs[run, 2] + offsets[owner, 1]
        if not (0 <= z < depth and 0 <= y < height):
            continue
        x = runs[run, 3] + offsets[owner, 2]
        stop = min(x + runs[run, 4], width)
        x = max(x, 0)
        while x < stop:
            start, index = x, index_image[z, y, x]
            while x < stop and index_image[z, y, x] == index:
                x += 1
            for column in range(candidates.shape[1]):
                if candidates[owner, column] == index:
                    counts[owner, column] += x - start
                    break
    return counts
