import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from skimage.morphology import thin

from segcore.metrics.assignment import find_maximum_matching, solve_assignment
from segcore.metrics.boundary import count_boundary_matches, match_boundary_pixels
from segcore.metrics.outline import extract_boundary_pixels


def create_halves(boundary_column, size=200):
    return np.tile(1 + (np.arange(size) >= boundary_column), (size, 1))


def count_matches(labels, *ground_truths):
    return count_boundary_matches(
        labels, np.arange(labels.max() + 1)[None], np.array(ground_truths)
    )[0].tolist()


@pytest.mark.parametrize("seed", range(30))
def test_assignment_cost_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    height, width, penalty = rng.integers(1, 25), rng.integers(1, 25), rng.choice([8, 1000])
    costs, has_edge = rng.integers(0, 12, (height, width)), rng.random((height, width)) < 0.2
    rows, columns = np.nonzero(has_edge)
    edges = solve_assignment(
        np.searchsorted(rows, np.arange(height + 1)), columns, costs[has_edge], penalty
    )
    matched_edges = edges[edges >= 0]
    assert len(set(columns[matched_edges])) == len(matched_edges)
    assert np.array_equal(rows[matched_edges], np.flatnonzero(edges >= 0))
    dense = np.hstack([np.where(has_edge, costs, 10**6), np.full((height, height), penalty)])
    expected_cost = dense[linear_sum_assignment(dense)].sum()
    assert (
        costs[has_edge][matched_edges].sum() + penalty * (height - len(matched_edges))
        == expected_cost
    )


@pytest.mark.parametrize("seed", range(30))
def test_maximum_matching_size_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    has_edge = rng.random(rng.integers(1, 80, 2)) < rng.choice([0, 0.03, 0.06, 0.2])
    rows, columns = np.nonzero(has_edge)
    edges = find_maximum_matching(
        np.searchsorted(rows, np.arange(len(has_edge) + 1)), columns.astype(np.int32)
    )
    matched_edges = edges[edges >= 0]
    assert np.array_equal(rows[matched_edges], np.flatnonzero(edges >= 0))
    expected_count = has_edge[linear_sum_assignment(has_edge, maximize=True)].sum()
    assert len(set(columns[matched_edges])) == len(matched_edges) == expected_count


@pytest.mark.parametrize("seed", range(5))
def test_boundary_thinning_matches_scikit_image(seed):
    labels = np.random.default_rng(seed).integers(1, 4, (12, 9)).repeat(2, axis=0).repeat(3, axis=1)
    blocks = np.lib.stride_tricks.sliding_window_view(np.pad(labels, (0, 1), "edge"), (2, 2))
    assert np.array_equal(extract_boundary_pixels(labels), thin(np.ptp(blocks, axis=(2, 3)) > 0))


@pytest.mark.parametrize("minimise_distance", [False, True])
def test_match_count_takes_precedence_over_distance(minimise_distance):
    predicted, true = np.zeros((2, 1, 6), bool)
    predicted[0, [2, 4]] = true[0, [0, 2]] = True
    assert sorted(
        match_boundary_pixels(predicted, true, 2, minimise_distance=minimise_distance)
    ) == [2, 4]


def test_tolerance_is_proportional_to_the_diagonal():
    assert count_matches(create_halves(102), create_halves(100)) == [200, 200, 200, 200]
    assert count_matches(create_halves(103), create_halves(100)) == [0, 200, 0, 200]


def test_true_pixels_match_once_and_precision_uses_any_annotator():
    doubled = create_halves(99) + create_halves(101)
    assert count_matches(doubled, create_halves(100)) == [200, 200, 200, 400]
    assert count_matches(doubled, create_halves(98), create_halves(102)) == [400, 400, 400, 400]


def test_nodata_and_void_have_no_boundary_pixels():
    labels, ground_truth = create_halves(100), create_halves(100)
    labels[:50] = 0
    assert count_matches(labels, ground_truth) == [150, 150, 150, 150]
    ground_truth[150:] = 0
    expected = count_matches(labels, ground_truth)
    labels[150:] = np.random.default_rng(0).integers(1, 9, (50, 200))
    assert count_matches(labels, ground_truth) == expected == [102] * 4
    assert count_matches(labels, ground_truth * 0) == [0] * 4


def test_boundary_inside_a_void_band_is_scored():
    ground_truth = create_halves(100)
    ground_truth[:, 98:102] = 0
    assert count_matches(create_halves(99), ground_truth) == [200] * 4
    assert count_matches(create_halves(50), ground_truth) == [0, 200, 0, 200]


def test_large_maps_are_sampled_with_the_same_tolerance():
    assert count_matches(create_halves(1018, 2000), create_halves(1000, 2000)) == [667] * 4
    assert count_matches(create_halves(1025, 2000), create_halves(1000, 2000))[0] == 0
