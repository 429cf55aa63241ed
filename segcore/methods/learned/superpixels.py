"""Superpixels that follow the network's boundaries."""

import cv2
import numpy as np
from numba import njit

from segcore.regions.adjacency import find_borders
from segcore.regions.graph import RegionGraph
from segcore.regions.labels import build_merge_lookup, label_components
from segcore.regions.rounds import merge_in_rounds
from segcore.regions.statistics import compute_sums
from segcore.regions.superpixels.watershed import label_watershed_basins

_TYPICAL_AREA = 400  # working pixels, in whole-image mode; less in textured areas
_SUPERPIXELS_PER_OBJECT = 3  # per squared diameter
_GRADIENT_WEIGHT = 0.3  # relative to the network's; more makes noisy borders jagged
_ROUND_THRESHOLDS = np.array([0.3, 0.65, 1.3, 2.6, 5])  # on the merge cost


def compute_superpixels(
    lab: np.ndarray,
    valid: np.ndarray,
    gradient: np.ndarray,
    boundary: np.ndarray,
    object_diameter: float | None,
    min_count: int,
) -> np.ndarray:
    """Run a watershed, then merge its basins across weak borders.

    Args:
        lab: (3, height, width) channels in Lab units.
        valid: (height, width) validity mask.
        gradient: (height, width) gradient magnitude, which localises the borders.
        boundary: (height, width) boundary probability, which ranks them.
        object_diameter: In working pixels, or None for whole-image mode.
        min_count: The minimum number of superpixels, if there are that many pixels. Each further
            connected component of `valid` raises it by one.

    Returns:
        (height, width) int32 labels, with 0 for nodata.
    """
    elevation = cv2.scaleAdd(cv2.log(gradient + 1), _GRADIENT_WEIGHT, cv2.log(boundary + 0.03))
    labels = label_watershed_basins(elevation, lab, valid, edge_weight=0.04 * _GRADIENT_WEIGHT)
    if labels.max() < min_count:
        labels = _split_by_grid(labels, cell_size=max(1, int(np.sqrt(valid.sum() / min_count))))
    graph = _build_graph(labels, lab, boundary)
    if not valid.all():
        min_count += int(build_merge_lookup(graph.region_count, graph.edges).max()) - 1
    area = object_diameter**2 / _SUPERPIXELS_PER_OBJECT if object_diameter else _TYPICAL_AREA
    thresholds = _ROUND_THRESHOLDS * (area / _TYPICAL_AREA) ** 0.75
    return merge_in_rounds(graph, _compute_merge_costs, thresholds, min_count).take(labels)


def _build_graph(labels: np.ndarray, lab: np.ndarray, boundary: np.ndarray) -> RegionGraph:
    borders = find_borders(labels)
    colours = compute_sums(labels, lab, labels.max())
    strengths = np.column_stack([borders.lengths, borders.sum_along(boundary)])
    return RegionGraph(borders.edges, colours.astype("f4"), strengths.astype("f4"))


def _compute_merge_costs(graph: RegionGraph) -> np.ndarray:
    """Return costs that are low for small regions, weak borders and similar colours."""
    contrast, inverse_area_sums = _compute_contrasts(graph.edges, graph.regions)
    strength = graph.borders[:, 1] / graph.borders[:, 0] + 0.005 * contrast + 0.003
    root = np.sqrt(inverse_area_sums)
    return strength / (root * np.sqrt(root))  # the divisor is inverse_area_sums ** 0.75


@njit(cache=True, error_model="numpy")
def _compute_contrasts(edges: np.ndarray, regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each edge's L1 distance between mean colours, and its regions' sum of 1 / area."""
    colours, inverse_areas = (
        np.empty((len(regions), 3), np.float32),
        np.empty(len(regions), np.float32),
    )
    for region in range(len(regions)):
        inverse_areas[region] = 1 / regions[region, 0]
        for channel in range(3):
            colours[region, channel] = regions[region, 1 + channel] * inverse_areas[region]
    contrasts, inverse_area_sums = (
        np.zeros(len(edges), np.float32),
        np.empty(len(edges), np.float32),
    )
    for edge in range(len(edges)):
        first, second = edges[edge, 0], edges[edge, 1]
        for channel in range(3):
            contrasts[edge] += abs(colours[first, channel] - colours[second, channel])
        inverse_area_sums[edge] = inverse_areas[first] + inverse_areas[second]
    return contrasts, inverse_area_sums


def _split_by_grid(labels: np.ndarray, cell_size: int) -> np.ndarray:
    """Split each region by a checkerboard whose squares have the edge length `cell_size`."""
    rows, columns = (np.arange(size, dtype=np.int32) // cell_size % 2 for size in labels.shape)
    return label_components((2 * labels + (rows[:, None] ^ columns)) * (labels > 0))
