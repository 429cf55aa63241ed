"""Agglomerative clustering of superpixels: one dendrogram, cut at each requested K."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist

from segcore.methods.gest.embeddings import Embeddings
from segcore.methods.gest.indices import compute_validity_curves
from segcore.methods.gest.rag import WeightedGraph
from segcore.regions.graph import RegionGraph, contract_graph, cut_hierarchy
from segcore.regions.merging import compute_cosine_distances, find_nearest_edges
from segcore.regions.statistics import sum_rows_by_label

# Linkage is quadratic in the number of leaves. A photo at the working resolution has fewer
# superpixels than this.
MAX_LEAVES = 1500
ROUNDING_TOLERANCE = 1e-3
# In Lab units. A colour feature with a lower standard deviation is noise, which standardisation
# must not amplify.
MIN_COLOUR_STD = 1.0


@dataclass(frozen=True)
class Clusters:
    """Nested clusterings of the superpixels, one for each K."""

    lookups: np.ndarray  # (cuts, N + 1) int32, from fine to coarse
    cluster_counts: np.ndarray  # (cuts,) the requested K; an image may have fewer superpixels
    curves: dict[str, np.ndarray]  # (cuts,) values of each selection criterion


def cluster_superpixels(
    graph: WeightedGraph,
    embeddings: Embeddings | None,
    *,
    use_colour: bool,
    cluster_counts: Sequence[int],
) -> Clusters:
    """Cluster standardised features by average linkage on the cosine distance.

    Args:
        graph: The weighted superpixel graph, which provides each colour's mean and standard
            deviation.
        embeddings: The node embeddings, or None to cluster by colour alone.
        use_colour: Append the colour features to `embeddings`.
        cluster_counts: The values of K at which to cut the dendrogram.

    Returns:
        The clusterings in order of decreasing K, with their validity indices.
    """
    k_values = np.array(sorted(cluster_counts, reverse=True))
    points = np.hstack([graph.colour_means, graph.colour_stds])
    if not (np.abs(points - points[:1]) > ROUNDING_TOLERANCE).any():
        # A constant image is one cluster, regardless of the random variation in its embeddings.
        single_cluster = np.arange(graph.node_count + 1, dtype=np.int32).clip(max=1)
        lookups = np.tile(single_cluster, (len(k_values), 1))
        curves = compute_validity_curves(points, lookups[:, 1:] - 1, k_values)
        return Clusters(lookups, k_values, curves)
    points = _standardise_features(points, MIN_COLOUR_STD)
    if embeddings is not None:
        vectors = _standardise_features(embeddings.vectors.astype(np.float64), ROUNDING_TOLERANCE)
        points = np.hstack([vectors, points]) if use_colour else vectors
    max_leaves = max(MAX_LEAVES, 2 * k_values[0])
    leaf_lookup, points = _reduce_to_leaves(points, graph.labels[graph.edges], max_leaves)
    merges = _build_dendrogram(points)
    cuts = np.stack([cut_hierarchy(len(points), merges, k) for k in k_values])
    curves = compute_validity_curves(points, cuts[:, 1:] - 1, k_values)
    return Clusters(cuts[:, leaf_lookup], k_values, curves)


def _standardise_features(features: np.ndarray, min_std: float) -> np.ndarray:
    return (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), min_std)


def _reduce_to_leaves(
    points: np.ndarray, edges: np.ndarray, max_leaves: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the most similar neighbours until at most `max_leaves` groups remain, if possible.

    Returns:
        The (N + 1,) lookup from superpixels to groups, and the (groups, features) centroids.
    """

    def select_closest_edges(graph: RegionGraph) -> np.ndarray:
        distances = compute_cosine_distances(graph.regions[:, 1:], graph.edges)
        nearest = find_nearest_edges(graph, distances)
        # These edges have no cycle, so each contraction removes one region.
        forest = np.unique(nearest[nearest >= 0])
        merge_count = min(max(graph.region_count - max_leaves, 0), len(forest) // 2 + 1)
        return forest[np.argsort(distances[forest], kind="stable")[:merge_count]]

    table = np.pad(np.column_stack([np.ones(len(points)), points]), [(1, 0), (0, 0)])
    lookup = contract_graph(RegionGraph(edges, table), select_closest_edges)
    sums = sum_rows_by_label(table, lookup)[1:]
    return lookup, sums[:, 1:] / sums[:, :1]


def _build_dendrogram(points: np.ndarray) -> np.ndarray:
    """Return the merges in order, each as the labels of one leaf from either cluster."""
    # The cosine distance is NaN for a zero vector.
    distances = np.nan_to_num(pdist(points, "cosine"), copy=False, nan=1.0)
    children = linkage(distances, "average")[:, :2].astype(int)
    representatives = list(range(1, len(points) + 1))
    for child in children[:, 0].tolist():
        representatives.append(representatives[child])
    return np.array(representatives, np.int32)[children]
