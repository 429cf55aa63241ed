"""Conversion of clusters to regions: connected components, contrast merging and Algorithm 2."""

import numpy as np

from segcore.core.candidates import Candidates
from segcore.methods.gest.clusters import Clusters
from segcore.methods.gest.contrast import merge_low_contrast
from segcore.methods.gest.rag import WeightedGraph
from segcore.regions.graph import RegionGraph, split_disconnected_regions
from segcore.regions.labels import Superpixels
from segcore.regions.merging import compute_cosine_distances, find_nearest_edges
from segcore.regions.statistics import compute_mean_and_std


def build_candidates(
    superpixels: Superpixels,
    graph: WeightedGraph,
    clusters: Clusters,
    *,
    connected: bool,
    appearance: RegionGraph | None = None,
    min_contrast: float = 0,
    similarity: float | None = None,
    anchor: float = 0,
    min_area_fraction: float = 0,
) -> Candidates:
    """Turn each clustering into a candidate segmentation.

    Args:
        superpixels: The base map of the candidates.
        graph: The weighted superpixel graph.
        clusters: One clustering per K.
        connected: Split each cluster into its 4-connected components.
        appearance: The result of `build_appearance_graph`, or None to skip contrast merging.
        min_contrast: The threshold of `merge_low_contrast`.
        similarity: The threshold of `merge_similar_regions`, or None to skip that step.
        anchor: The constant feature of `merge_similar_regions`, in Lab units.
        min_area_fraction: The `min_size` of `merge_similar_regions`, as a fraction of the valid
            area.

    Returns:
        One candidate per K.
    """
    full_graph = graph.to_region_graph()
    base_graph = RegionGraph(full_graph.edges[graph.is_4_adjacent], full_graph.regions)
    min_size = min_area_fraction * graph.areas.sum()
    lookups = []
    for lookup in clusters.lookups:
        if connected:
            lookup = split_disconnected_regions(lookup, base_graph.edges)
        if appearance:
            lookup = merge_low_contrast(appearance.coarsen(lookup)[0], min_contrast).take(lookup)
        if similarity is not None:
            merged_graph = base_graph.coarsen(lookup)[0]
            lookup = merge_similar_regions(merged_graph, similarity, anchor, min_size).take(lookup)
        lookups.append(lookup)
    return Candidates(
        superpixels.labels, np.stack(lookups), clusters.cluster_counts, clusters.curves
    )


def merge_similar_regions(
    graph: RegionGraph, similarity: float, anchor: float, min_size: float
) -> np.ndarray:
    """Run the paper's Algorithm 2, on the cosine similarity of colour means and deviations.

    Each pass contracts every edge above `similarity`, then merges each small region with its most
    similar neighbour. Passes repeat until nothing changes.

    Args:
        graph: A graph whose `regions` are colour moments.
        similarity: The cosine similarity above which neighbours merge.
        anchor: A constant appended to each feature vector, in Lab units. Without it, the vectors of
            all uniform grey regions are parallel.
        min_size: The area in pixels up to which a region counts as small.

    Returns:
        (N + 1,) lookup.
    """

    def compute_distances() -> np.ndarray:
        anchors = np.full((len(graph.regions), 1), anchor)
        features = np.hstack([*compute_mean_and_std(graph.regions), anchors])
        return compute_cosine_distances(features, graph.edges).clip(min=0)

    lookup, previous_count = np.arange(graph.region_count + 1, dtype=np.int32), 0
    while previous_count != graph.region_count:
        previous_count = graph.region_count
        similar_edges = np.flatnonzero(compute_distances() < 1 - similarity)
        graph, similar_lookup, _ = graph.contract_edges(similar_edges)
        nearest = find_nearest_edges(graph, compute_distances())
        is_small = graph.regions[:, 0] <= min_size
        graph, small_lookup, _ = graph.contract_edges(nearest[is_small & (nearest >= 0)])
        lookup = small_lookup[similar_lookup[lookup]]
    return lookup
