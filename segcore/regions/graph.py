"""Region adjacency graphs with additive statistics, and their contraction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numba import njit

from segcore.regions.adjacency import deduplicate_edges
from segcore.regions.labels import build_merge_lookup
from segcore.regions.statistics import sum_rows_by_label


@dataclass(frozen=True)
class RegionGraph:
    """A region adjacency graph with one row of sums for each region and each border.

    Column 0 holds the area in `regions`, and the border length in `borders`.
    """

    edges: np.ndarray  # (edges, 2)
    regions: np.ndarray  # (regions + 1, columns)
    borders: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # (edges, columns)

    @property
    def region_count(self) -> int:
        """The number of regions, excluding nodata."""
        return len(self.regions) - 1

    def sum_incident_edges(self, values: np.ndarray) -> np.ndarray:
        """Sum per-edge values over the edges incident to each region.

        Args:
            values: (edges, columns) values.

        Returns:
            (regions + 1, columns) sums.
        """
        return _sum_at_endpoints(self.edges, values, len(self.regions))

    def coarsen(self, lookup: np.ndarray) -> tuple[RegionGraph, np.ndarray]:
        """Merge regions according to a lookup, summing their statistics.

        Args:
            lookup: (regions + 1,) new label of each region.

        Returns:
            The coarser graph, and the (edges,) new index of each edge, which is -1 for an edge
            inside a merged region.
        """
        edges, edge_lookup = deduplicate_edges(lookup.take(self.edges))
        graph = RegionGraph(
            edges,
            sum_rows_by_label(self.regions, lookup),
            sum_rows_by_label(self.borders, edge_lookup),
        )
        return graph, edge_lookup

    def contract_edges(
        self, edge_indices: np.ndarray
    ) -> tuple[RegionGraph, np.ndarray, np.ndarray]:
        """Merge the two endpoints of each given edge.

        Args:
            edge_indices: Indices into `edges`.

        Returns:
            The coarser graph, the (regions + 1,) new label of each region, and the (edges,) new
            index of each edge, as in `coarsen`.
        """
        lookup = build_merge_lookup(self.region_count, self.edges.take(edge_indices, axis=0))
        graph, edge_lookup = self.coarsen(lookup)
        return graph, lookup, edge_lookup


def contract_graph(
    graph: RegionGraph, select_edges: Callable[[RegionGraph], np.ndarray]
) -> np.ndarray:
    """Contract edges in rounds, until none is selected or none remains.

    Args:
        graph: The initial graph.
        select_edges: Returns the indices of the edges to contract in the current graph.

    Returns:
        (regions + 1,) lookup from the initial labels to the final labels.
    """
    lookup = np.arange(graph.region_count + 1, dtype=np.int32)
    while len(graph.edges) and len(edge_indices := select_edges(graph)):
        graph, round_lookup, _ = graph.contract_edges(edge_indices)
        lookup = round_lookup.take(lookup)
    return lookup


def split_disconnected_regions(lookup: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Split each merged region into its connected components in the base graph.

    Args:
        lookup: (N + 1,) merged label of each base region.
        edges: (edges, 2) adjacency graph of the base regions.

    Returns:
        (N + 1,) lookup in which every region is connected.
    """
    return build_merge_lookup(len(lookup) - 1, edges[lookup[edges[:, 0]] == lookup[edges[:, 1]]])


def cut_hierarchy(leaf_count: int, merges: np.ndarray, region_count: int) -> np.ndarray:
    """Cut a merge hierarchy at a given number of regions.

    Args:
        leaf_count: The number of regions before any merge.
        merges: (merges, 2) pairs of leaf labels, in merge order.
        region_count: The requested number of regions. More remain if `merges` ends first.

    Returns:
        (leaf_count + 1,) lookup.
    """
    return build_merge_lookup(leaf_count, merges[: max(leaf_count - region_count, 0)])


@njit(cache=True, nogil=True)
def _sum_at_endpoints(edges: np.ndarray, values: np.ndarray, node_count: int) -> np.ndarray:
    sums = np.zeros((node_count, values.shape[1]), values.dtype)
    for edge in range(len(edges)):
        for region in (edges[edge, 0], edges[edge, 1]):
            for column in range(values.shape[1]):
                sums[region, column] += values[edge, column]
    return sums
