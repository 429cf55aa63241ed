"""Region merging in order of increasing contrast. docs/gest.md gives the formula."""

import numpy as np
from numba import njit

from segcore.methods.gest.appearance import TEXTURE_COLUMNS
from segcore.regions.graph import RegionGraph, contract_graph
from segcore.regions.merging import find_nearest_edges

# A region this many times larger than a neighbour barely changes by absorbing it, so it may absorb
# any number of such neighbours in one round.
AREA_RATIO = 100


def merge_low_contrast(graph: RegionGraph, min_contrast: float) -> np.ndarray:
    """Merge regions until every remaining border has a contrast of at least `min_contrast`.

    Each round merges the mutual nearest neighbours under the contrast measure.

    Args:
        graph: The result of `build_appearance_graph`, or a coarsening of it.
        min_contrast: The contrast below which neighbours merge.

    Returns:
        (N + 1,) lookup.
    """

    def select_edges(graph: RegionGraph) -> np.ndarray:
        contrasts = compute_contrast(graph)
        nearest = find_nearest_edges(graph, contrasts)
        is_nearest = nearest[graph.edges] == np.arange(len(contrasts))[:, None]
        areas = graph.regions[graph.edges, 0]
        is_mutual = (is_nearest | (areas > AREA_RATIO * areas[:, ::-1])).all(axis=1)
        return np.flatnonzero(is_mutual & (contrasts < min_contrast))

    return contract_graph(graph, select_edges)


def compute_contrast(graph: RegionGraph) -> np.ndarray:
    """Compute the contrast across each border.

    Args:
        graph: The result of `build_appearance_graph`, or a coarsening of it.

    Returns:
        (edges,) dimensionless values.
    """
    return _compute_contrast(graph.regions, graph.borders, graph.edges, TEXTURE_COLUMNS)


@njit(cache=True, error_model="numpy")
def _compute_contrast(
    regions: np.ndarray, borders: np.ndarray, edges: np.ndarray, texture_columns: int
) -> np.ndarray:
    sqrt_regions, total_area = np.sqrt(np.abs(regions)), regions[1:, 0].sum()
    colour_bins, texture_bins = slice(4, -texture_columns), slice(-texture_columns, None)
    contrasts = np.empty(len(edges))
    for edge, (i, j) in enumerate(edges):
        area_i, area_j = regions[i, 0], regions[j, 0]
        length, side_distance, texture_gradient, sharpness, relative_gradient = borders[edge]
        overlap = _compute_dot_product(sqrt_regions[i, colour_bins], sqrt_regions[j, colour_bins])
        colour_distance = 1.05 - overlap / np.sqrt(area_i * area_j)
        for channel in range(1, 4):
            mean_difference = regions[i, channel] / area_i - regions[j, channel] / area_j
            colour_distance += mean_difference**2 / 20_000
        overlap = _compute_dot_product(sqrt_regions[i, texture_bins], sqrt_regions[j, texture_bins])
        texture_distance = 1.025 - overlap / np.sqrt(area_i * area_j)
        border_strength = side_distance * texture_gradient * sharpness / length**3
        contact = length / np.sqrt(min(area_i, area_j))
        texture_term = np.sqrt(texture_distance / contact * area_i * area_j)
        region_term = np.sqrt(colour_distance * border_strength * texture_term / total_area)
        size_term = np.sqrt(np.sqrt(area_i * area_j / (area_i + area_j) / total_area))
        edge_term = (relative_gradient / length) ** 4 * size_term
        contrasts[edge] = 240 * region_term + 0.36 * edge_term
    return contrasts


@njit(cache=True, fastmath={"reassoc", "contract"})
def _compute_dot_product(first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return float(total)
