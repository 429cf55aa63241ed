"""GeST's region adjacency graph, weighted by colour similarity."""

from dataclasses import dataclass

import numpy as np

from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.adjacency import find_borders
from segcore.regions.graph import RegionGraph
from segcore.regions.labels import Superpixels
from segcore.regions.merging import compute_mean_distances
from segcore.regions.statistics import compute_moments
from segcore.regions.superpixel_graph import SuperpixelGraph
from segcore.regions.superpixels.limits import check_superpixel_count

# Weights underflow to zero across strong edges, and a walk needs a positive weight out of every
# node.
MIN_WEIGHT = 1e-30


@dataclass(frozen=True)
class WeightedGraph(SuperpixelGraph):
    """The superpixels' 8-adjacency graph, with similarity weights."""

    weights: np.ndarray  # (edges,) float32
    is_4_adjacent: np.ndarray  # (edges,) bool; false for nodes that are only diagonal neighbours


def build_weighted_graph(
    image: WorkingImage, superpixels: Superpixels, *, sigma: float
) -> WeightedGraph:
    """Build the RAG with weights exp(-d² / 2σ²), where d is the distance between mean colours.

    Args:
        image: The working image.
        superpixels: Its superpixels.
        sigma: The σ of the Gaussian kernel, in Lab units.

    Returns:
        The 8-adjacency graph, with weights of at least `MIN_WEIGHT`.

    Raises:
        DataError: If there are more than `MAX_SUPERPIXELS` superpixels.
    """
    labels = superpixels.labels
    superpixel_count = int(labels.max())
    check_superpixel_count(superpixel_count, "gest")
    moment_table = compute_moments(labels, image.channels, superpixel_count)
    adjacency = find_borders(labels, diagonal=True)
    weights = np.exp(-0.5 * (compute_mean_distances(moment_table, adjacency.edges) / sigma) ** 2)
    rows, columns = np.divmod(adjacency.pixels, labels.shape[1])
    is_axis_aligned = (rows[:, 0] == rows[:, 1]) | (columns[:, 0] == columns[:, 1])
    is_4_adjacent = np.bincount(adjacency.edge_of_pair, is_axis_aligned, len(weights)) > 0
    weights = np.maximum(weights, MIN_WEIGHT).astype(np.float32)
    return WeightedGraph.from_region_graph(
        RegionGraph(adjacency.edges, moment_table), weights=weights, is_4_adjacent=is_4_adjacent
    )
