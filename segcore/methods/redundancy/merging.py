"""The paper's two merging steps: neighbours within Δ1, then any two regions within Δ2."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from segcore.core.candidates import Candidates
from segcore.methods.redundancy.selection import select_least_redundant
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.adjacency import find_borders
from segcore.regions.graph import RegionGraph, split_disconnected_regions
from segcore.regions.labels import Superpixels
from segcore.regions.merging import compute_mean_distances, merge_regions
from segcore.regions.statistics import compute_mean_and_std, compute_moments, sum_rows_by_label
from segcore.regions.superpixel_graph import SuperpixelGraph
from segcore.regions.superpixels.limits import check_superpixel_count

# Added to each threshold, so that 0 merges equal colours whose means differ by rounding error.
ROUNDING_TOLERANCE = 1e-6


def build_colour_graph(image: WorkingImage, superpixels: Superpixels) -> SuperpixelGraph:
    """Build the 4-adjacency graph of the superpixels, with their colour moments.

    Args:
        image: The working image.
        superpixels: Its superpixels.
    """
    labels = superpixels.labels
    moments = compute_moments(labels, image.channels, int(labels.max()))
    return SuperpixelGraph.from_region_graph(RegionGraph(find_borders(labels).edges, moments))


def merge_adjacent_regions(
    superpixels: Superpixels,
    graph: SuperpixelGraph,
    *,
    delta1: Sequence[float],
    min_area_fraction: float,
) -> Candidates:
    """Run the first step: merge adjacent superpixels whose mean colours are within Δ1.

    Args:
        superpixels: The base map of the candidates.
        graph: The result of `build_colour_graph`.
        delta1: Increasing values of Δ1, in Lab units.
        min_area_fraction: Regions below this fraction of the valid area then merge with their most
            similar neighbour.

    Returns:
        One candidate per Δ1.
    """
    base_graph = graph.to_region_graph()
    distances = compute_mean_distances(base_graph.regions, base_graph.edges)
    min_size = min_area_fraction * graph.areas.sum()
    lookups = []
    for threshold in np.add(delta1, ROUNDING_TOLERANCE):
        merged_graph, lookup, _ = base_graph.contract_edges(np.flatnonzero(distances <= threshold))
        lookups.append(merge_regions(merged_graph, min_size=min_size).take(lookup))
    return Candidates(superpixels.labels, np.stack(lookups), np.array(delta1))


def merge_regions_globally(
    image: WorkingImage,
    superpixels: Superpixels,
    graph: SuperpixelGraph,
    *,
    delta1: Sequence[float],
    min_area_fraction: float,
    delta2: Sequence[float],
    backoff: float,
    connected: bool,
    levels: int,
) -> Candidates:
    """Run the second step: merge any regions, adjacent or not, whose mean colours are within Δ2.

    Args:
        image: The working image.
        superpixels: The base map of the candidates.
        graph: The result of `build_colour_graph`.
        delta1: The values of Δ1 among which the least redundant is found, in Lab units.
        min_area_fraction: As in `merge_adjacent_regions`.
        delta2: Increasing values of Δ2, in Lab units.
        backoff: The step starts from the first step's result at this fraction of the best Δ1.
        connected: Split the merged regions into their 4-connected components.
        levels: The number of quantisation levels of the redundancy measure.

    Returns:
        One candidate per Δ2.

    Raises:
        DataError: If there are more than `MAX_SUPERPIXELS` superpixels.
    """
    check_superpixel_count(graph.node_count, "redundancy with delta2")
    first_step = merge_adjacent_regions(
        superpixels, graph, delta1=delta1, min_area_fraction=min_area_fraction
    )
    best_delta1 = delta1[select_least_redundant(image, first_step, levels=levels).index]
    (initial_lookup,) = merge_adjacent_regions(
        superpixels, graph, delta1=[backoff * best_delta1], min_area_fraction=min_area_fraction
    ).lookups
    lookups = np.tile(initial_lookup, (len(delta2), 1))
    if initial_lookup.max() > 1:
        base_graph = graph.to_region_graph()
        means, _ = compute_mean_and_std(sum_rows_by_label(base_graph.regions, initial_lookup))
        dendrogram = linkage(means[1:], "single")
        for lookup, threshold in zip(lookups, delta2, strict=True):
            groups = fcluster(dendrogram, threshold + ROUNDING_TOLERANCE, "distance")
            lookup[1:] = groups[initial_lookup[1:] - 1]
            if connected:
                lookup[:] = split_disconnected_regions(lookup, base_graph.edges)
    return Candidates(superpixels.labels, lookups, np.array(delta2))
