import networkx as nx
import numpy as np
import pytest
from scipy import ndimage
from skimage import graph, measure

from segcore.core.candidates import Candidates, select_lowest
from segcore.regions.adjacency import deduplicate_edges, find_borders
from segcore.regions.labels import build_merge_lookup, label_components, relabel_sequential
from segcore.regions.run_lengths import RunLengths, rank_values
from segcore.regions.statistics import (
    compute_histograms,
    compute_mean_and_std,
    compute_moments,
    sum_rows_by_label,
)


@pytest.fixture(params=[(1, 1), (1, 9), (9, 1), (13, 17)])
def values(request):
    return np.random.default_rng(1).integers(0, 4, request.param)


def test_connected_components_match_scikit_image(values):
    assert np.array_equal(label_components(values), measure.label(values, connectivity=1))


@pytest.mark.parametrize("diagonal", [False, True])
def test_borders_match_scikit_image(values, diagonal):
    labels = label_components(values)
    expected = graph.RAG(labels, connectivity=1 + diagonal).edges
    actual = find_borders(labels, diagonal=diagonal)
    assert actual.edges.tolist() == sorted(sorted(edge) for edge in expected if 0 not in edge)
    assert np.array_equal(np.sort(labels.ravel()[actual.pixels]), actual.edges[actual.edge_of_pair])


def test_border_lengths_count_pixel_pairs():
    assert find_borders(np.array([[1, 1, 2], [3, 3, 2]])).lengths.tolist() == [1, 2, 1]


def test_deduplication_drops_repeated_edges_and_self_loops():
    edges, edge_of_pair = deduplicate_edges(np.array([[2, 1], [3, 3], [1, 2], [1, 3]]))
    assert edges.tolist() == [[1, 2], [1, 3]]
    assert edge_of_pair.tolist() == [0, -1, 0, 1]


def test_merge_lookup_matches_networkx_components():
    edges = np.random.default_rng(0).integers(1, 40, (25, 2))
    reference_graph = nx.empty_graph(range(1, 40))
    reference_graph.add_edges_from(edges.tolist())
    lookup = build_merge_lookup(39, edges)
    groups = [set(np.flatnonzero(lookup == label)) for label in range(1, lookup.max() + 1)]
    assert groups == sorted(nx.connected_components(reference_graph), key=min)


def test_relabelling_preserves_nodata_and_order():
    assert relabel_sequential(np.array([7, 0, 3, 7])).tolist() == [2, 0, 1, 2]


def test_moments_are_additive_under_merging():
    rng = np.random.default_rng(0)
    labels, channel = rng.integers(0, 5, (20, 20)), rng.random((20, 20))
    lookup = np.array([0, 1, 2, 1, 2])
    mean, std = compute_mean_and_std(
        sum_rows_by_label(compute_moments(labels, channel[None], 4), lookup)
    )
    assert np.allclose(mean[1:, 0], ndimage.mean(channel, lookup[labels], [1, 2]))
    assert np.allclose(std[1:, 0], [channel[lookup[labels] == label].std() for label in (1, 2)])


def test_histograms_count_bin_indices_per_label():
    assert compute_histograms(np.array([1, 1, 2]), np.array([0, 1, 1]), 2, 2).tolist() == [
        [0, 0],
        [1, 1],
        [0, 1],
    ]


def test_selection_ignores_nan_and_breaks_ties_towards_the_coarser_candidate():
    candidates = Candidates(np.ones((1, 1), int), np.tile([0, 1], (4, 1)), np.arange(4))
    assert select_lowest(candidates, np.array([2, 1, 1, np.nan])).index == 2


@pytest.mark.parametrize("seed", range(5))
def test_run_length_encoding_round_trips(seed):
    first, second = np.random.default_rng(seed).integers(0, 2, (2, 7, 9))
    runs = RunLengths(first.T, second.T)
    assert np.array_equal(runs.decode(runs.labels), first.T)
    assert np.array_equal(runs.decode(runs.sample_starts(second.T)), second.T)
    assert np.array_equal(runs.areas, np.bincount(first.ravel()))


def test_ranking_gives_consecutive_labels_and_zero_for_ignored_pixels():
    values = np.array([[7.0, 7.0, -2.0], [-2.0, 900.0, 7.0]])
    assert rank_values(values).tolist() == [[2, 2, 1], [1, 3, 2]]
    ignored = np.array([[False, True, True], [True, False, False]])
    assert rank_values(values, ignored).tolist() == [[1, 0, 0], [0, 2, 1]]
