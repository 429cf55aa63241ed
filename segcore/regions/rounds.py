"""Region merging in rounds, under a schedule of cost thresholds that is the same for every image.

With a fixed schedule, each merge depends only on its neighbourhood: adjacent tiles agree, and a
local change to the image does not affect distant regions.
"""

from collections.abc import Callable, Iterable

import numpy as np
from numba import njit

from segcore.regions.graph import RegionGraph, contract_graph


def merge_in_rounds(
    graph: RegionGraph,
    compute_costs: Callable[[RegionGraph], np.ndarray],
    thresholds: Iterable[float],
    min_region_count: int = 0,
) -> np.ndarray:
    """Merge one round per threshold, then continue while any edge has a negative cost.

    Args:
        graph: The initial graph.
        compute_costs: Returns the (edges,) merge costs of the current graph.
        thresholds: Increasing cost thresholds. One that no cost is below is skipped.
        min_region_count: Merging stops early at this number of regions.

    Returns:
        (N + 1,) lookup.
    """
    thresholds = iter(thresholds)

    def select_edges(graph: RegionGraph) -> np.ndarray:
        costs = compute_costs(graph)
        threshold = next((threshold for threshold in thresholds if costs.min() < threshold), 0)
        return select_compatible_edges(graph, costs, threshold)[
            : max(graph.region_count - min_region_count, 0)
        ]

    return contract_graph(graph, select_edges)


def order_endpoints_by_area(
    graph: RegionGraph, edge_indices: np.ndarray | None = None
) -> np.ndarray:
    """Order the endpoints of each edge by region area.

    Args:
        graph: The region adjacency graph.
        edge_indices: The edges to include, or None for all.

    Returns:
        (2, edges) labels: the smaller regions in row 0, and the larger in row 1.
    """
    edges = graph.edges if edge_indices is None else graph.edges.take(edge_indices, axis=0)
    return _order_endpoints(edges, graph.regions)


def select_compatible_edges(graph: RegionGraph, costs: np.ndarray, threshold: float) -> np.ndarray:
    """Greedily select edges that can be contracted in the same round.

    A region may absorb several smaller ones, but no region both absorbs and is absorbed, because
    such a chain would merge regions that were never compared.

    Args:
        graph: The region adjacency graph.
        costs: (edges,) merge costs.
        threshold: Only edges with a cost below this are considered.

    Returns:
        Edge indices, in order of increasing cost.
    """
    # Packing each cost's bits and its index into one integer gives a stable order with any sort,
    # which is many times faster than a stable sort of floats.
    keys = _pack_sort_keys(costs.astype(np.float32, copy=False).view(np.int32), costs < threshold)
    keys.sort()
    order = keys & (2**32 - 1)
    return _select_compatible_edges(
        order, order_endpoints_by_area(graph, order), len(graph.regions)
    )


@njit(cache=True, nogil=True)
def _order_endpoints(edges: np.ndarray, regions: np.ndarray) -> np.ndarray:
    endpoints = np.empty((2, len(edges)), np.int32)
    for edge in range(len(edges)):
        swap = np.intp(regions[edges[edge, 0], 0] > regions[edges[edge, 1], 0])
        endpoints[0, edge], endpoints[1, edge] = edges[edge, swap], edges[edge, 1 - swap]
    return endpoints


@njit(cache=True, nogil=True)
def _pack_sort_keys(cost_bits: np.ndarray, is_included: np.ndarray) -> np.ndarray:
    """Return int64 keys: order-preserving float32 bits in the high half, edge index in the low."""
    keys, count = np.empty(len(cost_bits), np.int64), 0
    for edge in range(len(cost_bits)):
        bits = cost_bits[edge]
        keys[count] = (bits ^ (2**31 - 1) if bits < 0 else bits) << 32 | edge
        count += is_included[edge]
    return keys[:count]


@njit(cache=True, nogil=True)
def _select_compatible_edges(
    order: np.ndarray, endpoints: np.ndarray, node_count: int
) -> np.ndarray:
    is_absorbed, is_absorbing = np.zeros(node_count, np.bool_), np.zeros(node_count, np.bool_)
    accepted, count = np.empty_like(order), 0
    for rank in range(len(order)):
        smaller, larger = endpoints[0, rank], endpoints[1, rank]
        is_compatible = not (is_absorbed[smaller] | is_absorbing[smaller] | is_absorbed[larger])
        is_absorbed[smaller] |= is_compatible
        is_absorbing[larger] |= is_compatible
        accepted[count] = order[rank]
        count += is_compatible
    return accepted[:count]
