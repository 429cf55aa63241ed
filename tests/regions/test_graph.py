import numpy as np
import pytest

from segcore.regions.graph import (
    RegionGraph,
    contract_graph,
    cut_hierarchy,
    split_disconnected_regions,
)
from segcore.regions.rounds import select_compatible_edges

PATH_GRAPH = RegionGraph(np.array([[1, 2], [2, 3], [3, 4]]), np.ones((5, 1)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_edge_contraction_sums_statistics_and_preserves_dtype(dtype):
    triangle = np.array([[1, 2], [1, 3], [2, 3]])
    graph = RegionGraph(triangle, dtype([[0], [1], [2], [4]]), dtype([[10], [20], [40]]))
    merged, lookup, edge_lookup = graph.contract_edges(np.array([0]))
    assert (lookup.tolist(), edge_lookup.tolist()) == ([0, 1, 1, 2], [-1, 0, 0])
    assert merged.edges.tolist() == [[1, 2]]
    assert (merged.regions.tolist(), merged.borders.tolist()) == ([[0], [3], [4]], [[60]])
    assert merged.regions.dtype == merged.borders.dtype == dtype


def test_disconnected_regions_are_split_into_components():
    assert split_disconnected_regions(np.array([0, 1, 2, 1, 1]), PATH_GRAPH.edges).tolist() == [
        0,
        1,
        2,
        3,
        3,
    ]


@pytest.mark.parametrize(("area", "expected"), [(3, [0, 1, 1, 1, 2]), (9, [0, 1, 1, 1, 1])])
def test_contraction_stops_when_no_edge_is_selected_or_remains(area, expected):
    def select_first_edge(graph):
        return np.flatnonzero([graph.regions[1, 0] < area])

    assert contract_graph(PATH_GRAPH, select_first_edge).tolist() == expected


def test_a_cut_is_clamped_to_the_range_of_the_hierarchy():
    assert [
        cut_hierarchy(4, PATH_GRAPH.edges[:2], region_count).max() for region_count in (9, 3, 1)
    ] == [
        4,
        3,
        2,
    ]


def test_disjoint_edges_below_the_threshold_are_selected_in_cost_order():
    costs = np.random.default_rng(0).normal(0, 3, 200).round(1)
    graph = RegionGraph(np.arange(1, 401).reshape(-1, 2), np.ones((401, 1)))
    selected = select_compatible_edges(graph, costs + 0.0, threshold=2)
    assert selected.tolist() == [n for n in np.argsort(costs, kind="stable") if costs[n] < 2]
