"""Class models from representative blocks, by k-centroids with the Bhattacharyya distance."""

import numpy as np

from segcore.methods.pmcfa.blocks import Blocks
from segcore.regions.statistics import sum_rows_by_label

MAX_ITERATIONS = 4
# A model uses this fraction of its class's blocks, those nearest the centroid. The others tend to
# straddle a region border.
CENTRAL_FRACTION = 0.7


def fit_class_histograms(
    blocks: Blocks, assignments: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Cluster the blocks by k-centroids, and average the central blocks of each class.

    Args:
        blocks: The blocks and their histograms.
        assignments: (blocks,) initial class of each block, from 0.
        weights: (channels,) weight of each channel in the distance.

    Returns:
        (classes, channels, bins) normalised histograms. Empty classes are dropped.
    """
    histograms, sqrt_histograms = blocks.histograms, np.sqrt(blocks.histograms, dtype=np.float32)
    for _ in range(MAX_ITERATIONS):
        centroids = np.sqrt(_compute_centroids(histograms, assignments), dtype=np.float32)
        distances = compute_bhattacharyya_distances(centroids, sqrt_histograms, weights)
        assignments, previous = distances.argmin(axis=0), assignments
        if np.array_equal(assignments, previous):
            break
    order = np.lexsort((distances.min(axis=0), assignments))
    sizes = np.bincount(assignments)
    ranks = np.arange(len(order)) - (sizes.cumsum() - sizes)[assignments[order]]
    central = order[ranks < CENTRAL_FRACTION * sizes[assignments[order]]]
    return _compute_centroids(histograms[central], assignments[central])


def compute_bhattacharyya_distances(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Compute pairwise Bhattacharyya distances, as a weighted sum over channels.

    Args:
        first: (m, channels, bins) square roots of normalised histograms.
        second: (n, channels, bins) square roots of normalised histograms.
        weights: (channels,) weight of each channel.

    Returns:
        (m, n) distances.
    """
    coefficients = first.transpose(1, 0, 2) @ second.transpose(1, 2, 0)
    return -np.einsum("cij,c->ij", np.log(coefficients + 1e-6), weights)


def _compute_centroids(histograms: np.ndarray, assignments: np.ndarray) -> np.ndarray:
    flat_histograms = histograms.reshape(len(histograms), -1)
    sums = sum_rows_by_label(flat_histograms, assignments).reshape(-1, *histograms.shape[1:])
    sizes = np.bincount(assignments)
    return sums[sizes > 0] / sizes[sizes > 0, None, None]
