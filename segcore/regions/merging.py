"""Merging of similar neighbours and of small regions on a region adjacency graph."""

import numpy as np
from numba import njit

from segcore.regions.adjacency import find_borders
from segcore.regions.graph import RegionGraph, contract_graph
from segcore.regions.statistics import compute_moments


@njit(cache=True)
def compute_mean_distances(moment_table: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Compute the Euclidean distance between the channel means of adjacent regions.

    Args:
        moment_table: (N + 1, 1 + 2 * channels) result of `compute_moments`.
        edges: (edges, 2) label pairs.

    Returns:
        (edges,) distances, in the units of the channels.
    """
    distances = np.empty(len(edges))
    for edge in range(len(edges)):
        first, second = edges[edge, 0], edges[edge, 1]
        squared_distance = 0.0
        for column in range(1, 1 + moment_table.shape[1] // 2):
            first_mean = moment_table[first, column] / moment_table[first, 0]
            second_mean = moment_table[second, column] / moment_table[second, 0]
            squared_distance += (first_mean - second_mean) ** 2
        distances[edge] = np.sqrt(squared_distance)
    return distances


def compute_cosine_distances(features: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Compute the cosine distance between the feature vectors of adjacent regions.

    Args:
        features: (N + 1, features) vector of each region.
        edges: (edges, 2) label pairs.

    Returns:
        (edges,) values of 1 - cosine similarity.
    """
    unit_vectors = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-9)
    return 1 - np.einsum("ij,ij->i", unit_vectors[edges[:, 0]], unit_vectors[edges[:, 1]])


def find_nearest_edges(graph: RegionGraph, distances: np.ndarray) -> np.ndarray:
    """Find each region's incident edge of minimum distance. Ties go to the lowest index.

    Args:
        graph: The region adjacency graph.
        distances: (edges,) distance of each edge.

    Returns:
        (N + 1,) edge indices, with -1 for a region without neighbours.
    """
    nearest = np.full(len(graph.regions), -1, np.int32)
    _fill_nearest_edges(graph.edges, distances, nearest)
    return nearest


def merge_regions(
    graph: RegionGraph, *, threshold: float = -np.inf, min_size: float = 0
) -> np.ndarray:
    """Merge regions until no neighbours are within `threshold` and none is below `min_size`.

    In each round, a region merges with its nearest neighbour if their distance is at most
    `threshold` or its area is below `min_size`. Distances are then recomputed. A region without
    neighbours is kept at any size.

    Args:
        graph: A graph whose `regions` are the result of `compute_moments`.
        threshold: The maximum distance between channel means at which neighbours merge.
        min_size: The minimum region area in pixels.

    Returns:
        (N + 1,) lookup.
    """

    def select_edges(graph: RegionGraph) -> np.ndarray:
        distances = compute_mean_distances(graph.regions, graph.edges)
        nearest = find_nearest_edges(graph, distances)
        should_merge = (distances[nearest] <= threshold) | (graph.regions[:, 0] < min_size)
        return nearest[should_merge & (nearest >= 0)]

    return contract_graph(graph, select_edges)


def merge_labels(
    labels: np.ndarray, channels: np.ndarray, *, threshold: float = -np.inf, min_size: float = 0
) -> np.ndarray:
    """Apply `merge_regions` to a label map. Connected regions stay connected.

    Args:
        labels: (height, width) label map.
        channels: (channels, height, width) values whose region means are compared.
        threshold: The maximum distance between channel means at which neighbours merge.
        min_size: The minimum region area in pixels.

    Returns:
        (height, width) merged label map.
    """
    graph = RegionGraph(
        find_borders(labels).edges, compute_moments(labels, channels, int(labels.max()))
    )
    return merge_regions(graph, threshold=threshold, min_size=min_size).take(labels)


@njit(cache=True)
def _fill_nearest_edges(edges: np.ndarray, distances: np.ndarray, nearest: np.ndarray) -> None:
    for edge in range(len(edges)):
        for endpoint in range(2):
            region = edges[edge, endpoint]
            if nearest[region] < 0 or distances[edge] < distances[nearest[region]]:
                nearest[region] = edge
