"""Internal cluster validity indices, which need no ground truth. Clusters are numbered from 0."""

import numpy as np
from scipy.spatial.distance import cdist

from segcore.regions.statistics import sum_rows_by_label


def compute_validity_curves(
    points: np.ndarray, cuts: np.ndarray, cluster_counts: np.ndarray
) -> dict[str, np.ndarray]:
    """Compute the criteria for choosing among nested clusterings.

    Args:
        points: (points, features) feature vectors.
        cuts: (cuts, points) cluster assignments, from fine to coarse.
        cluster_counts: (cuts,) K requested for each cut.

    Returns:
        A (cuts,) curve for each criterion. Lower is better, so silhouette and Caliński-Harabasz are
        negated; undefined values are NaN. `mean_index` is the mean of the three indices, each
        rescaled to 0..1 over the cuts. `mean_k` is the distance from the mean of the three Ks that
        they select.
    """
    names = "silhouette", "calinski_harabasz", "davies_bouldin", "mean_index", "mean_k"
    if cluster_counts[0] >= len(points):
        # There are no more superpixels than the largest K, so they need no clustering. The indices
        # would always merge some of them.
        return dict.fromkeys(names, np.where(cluster_counts >= len(points), 0, np.nan))
    indices = np.full((3, len(cuts)), np.nan)
    defined_cuts = [index for index, cut in enumerate(cuts) if cut.any()]
    mean_index, mean_k = np.full((2, len(cuts)), np.nan)
    if defined_cuts:
        finest = cuts[defined_cuts[0]]
        distance_sums = sum_rows_by_label(cdist(points, points), finest)
        representatives = np.unique(finest, return_index=True)[1]
        for index in defined_cuts:
            cut_distance_sums = sum_rows_by_label(distance_sums, cuts[index, representatives])
            indices[0, index] = -compute_silhouette(cut_distance_sums, cuts[index])
            calinski_harabasz, davies_bouldin = compute_centroid_indices(points, cuts[index])
            indices[1:, index] = -calinski_harabasz, davies_bouldin
        excess = indices - np.nanmin(indices, axis=1, keepdims=True)
        mean_index = _divide_or_zero(excess, np.nanmax(excess, axis=1, keepdims=True)).mean(axis=0)
        mean_k = np.abs(cluster_counts - cluster_counts[np.nanargmin(indices, axis=1)].mean())
    return dict(zip(names, [*indices, mean_index, mean_k], strict=True))


def compute_silhouette(distance_sums: np.ndarray, assignments: np.ndarray) -> float:
    """Compute the mean silhouette coefficient.

    Args:
        distance_sums: (clusters, points) sum of the distances from each cluster's members to each
            point.
        assignments: (points,) cluster of each point.

    Returns:
        A value in -1..1. A point that is alone in its cluster contributes 0.
    """
    sizes = np.bincount(assignments)
    own_cluster = assignments, np.arange(len(assignments))
    other_member_counts = sizes[assignments] - 1
    within = _divide_or_zero(distance_sums[own_cluster], other_member_counts)
    mean_distances = distance_sums / sizes[:, None]
    mean_distances[own_cluster] = np.inf
    between = mean_distances.min(axis=0)
    coefficients = _divide_or_zero(between - within, np.maximum(between, within))
    return float(np.mean(coefficients * (other_member_counts > 0)))


def compute_centroid_indices(points: np.ndarray, assignments: np.ndarray) -> tuple[float, float]:
    """Compute the two validity indices that are based on cluster centroids.

    Args:
        points: (points, features) feature vectors.
        assignments: (points,) cluster of each point, with at least two clusters.

    Returns:
        The Caliński-Harabasz index and the Davies-Bouldin index.
    """
    sizes = np.bincount(assignments)
    centroids = sum_rows_by_label(points, assignments) / sizes[:, None]
    squared_distances = np.square(points - centroids[assignments]).sum(axis=1)
    between = (sizes * np.square(centroids - points.mean(axis=0)).sum(axis=1)).sum()
    variance_ratio = _divide_or_zero(
        between / (len(sizes) - 1), squared_distances.sum() / (len(points) - len(sizes))
    )
    scatter = np.bincount(assignments, np.sqrt(squared_distances)) / sizes
    similarities = _divide_or_zero(scatter + scatter[:, None], cdist(centroids, centroids))
    return float(variance_ratio), float(similarities.max(axis=1).mean())


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide elementwise, with 0 where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
