"""Statistical region merging, by the loss of log likelihood per unit of border length removed."""

import numpy as np
from numba import njit

from segcore.methods.pmcfa.boundaries import compute_weighted_borders
from segcore.methods.pmcfa.channels import Channels
from segcore.methods.pmcfa.models import compute_channel_histograms, smooth_histograms
from segcore.regions.labels import build_merge_lookup

# The merge cost is (loss of log likelihood) / (weighted border length) × √(smaller area), with the
# area capped at this many blocks. Without the area factor, two similar textures would merge before
# a small defect within one of them does.
MAX_AREA_IN_BLOCKS = 7.0


def merge_to_count(
    labels: np.ndarray,
    channels: Channels,
    edge_indicator: np.ndarray,
    region_count: int,
    block_size: float,
) -> np.ndarray:
    """Merge the cheapest pair of neighbours until `region_count` remain or none are adjacent.

    Args:
        labels: (rows, columns) label map of cells.
        channels: The quantised features.
        edge_indicator: (rows, columns) result of `compute_edge_indicator`.
        region_count: The requested number of regions.
        block_size: The edge length of a block, in cells.

    Returns:
        (rows, columns) merged label map.
    """
    initial_count = int(labels.max())
    edges, lengths = compute_weighted_borders(labels, edge_indicator)
    if initial_count <= region_count or not len(edges):
        return labels
    models = smooth_histograms(compute_channel_histograms(labels, channels))
    merges = np.empty((initial_count - region_count, 2), np.int32)
    merge_count = _merge_greedily(
        models, channels.weights, edges, lengths, MAX_AREA_IN_BLOCKS * block_size**2, merges
    )
    return build_merge_lookup(initial_count, merges[:merge_count]).take(labels)


@njit(cache=True)
def _compute_pooled_nll(models: np.ndarray, weights: np.ndarray, first: int, second: int) -> float:
    """Return the negative log likelihood of two regions' cells under their pooled histogram."""
    total = 0.0
    for channel in range(len(weights)):
        area = count_log_sum = 0.0
        for bin_index in range(models.shape[2]):
            count = models[first, channel, bin_index] + models[second, channel, bin_index]
            area += count
            count_log_sum += count * np.log(count)
        total += weights[channel] * (area * np.log(area) - count_log_sum)
    return total


@njit(cache=True)
def _merge_greedily(
    models: np.ndarray,
    weights: np.ndarray,
    edges: np.ndarray,
    lengths: np.ndarray,
    max_area: float,
    merges: np.ndarray,
) -> int:
    """Fill `merges` with label pairs while any regions are adjacent, and return their number.

    `models`, `edges` and `lengths` are modified in place.
    """
    # A length of 0 marks a deleted edge, and a negative cost one that must be recomputed.
    costs, region_nll = np.empty(len(edges)), np.empty(len(models))
    edge_to_neighbour = np.empty(len(models), np.int64)
    for edge in range(len(edges)):
        costs[edge] = -1
    for region in range(1, len(models)):
        region_nll[region] = _compute_pooled_nll(models, weights, region, region) / 2
    for merge in range(len(merges)):
        best_edge = -1
        for edge in range(len(edges)):
            if lengths[edge] == 0:
                continue
            if costs[edge] < 0:
                first, second = edges[edge, 0], edges[edge, 1]
                pooled_nll = _compute_pooled_nll(models, weights, first, second)
                loss = pooled_nll - region_nll[first] - region_nll[second]
                area = min(models[first, 0].sum(), models[second, 0].sum(), max_area)
                costs[edge] = max(loss, 0) / lengths[edge] * np.sqrt(area)
            if best_edge < 0 or costs[edge] < costs[best_edge]:
                best_edge = edge
        if best_edge < 0:
            return merge
        kept, removed = edges[best_edge, 0], edges[best_edge, 1]
        merges[merge, 0], merges[merge, 1], lengths[best_edge] = kept, removed, 0
        region_nll[kept] = _compute_pooled_nll(models, weights, kept, removed)
        for channel in range(models.shape[1]):
            for bin_index in range(models.shape[2]):
                models[kept, channel, bin_index] += models[removed, channel, bin_index]
        for region in range(len(models)):
            edge_to_neighbour[region] = -1
        for edge in range(len(edges)):
            for endpoint in range(2):
                if lengths[edge] > 0 and (
                    edges[edge, endpoint] == kept or edges[edge, endpoint] == removed
                ):
                    neighbour = edges[edge, 1 - endpoint]
                    edges[edge, endpoint], costs[edge] = kept, -1
                    if edge_to_neighbour[neighbour] < 0:
                        edge_to_neighbour[neighbour] = edge
                    else:
                        lengths[edge_to_neighbour[neighbour]] += lengths[edge]
                        lengths[edge] = 0
    return len(merges)
