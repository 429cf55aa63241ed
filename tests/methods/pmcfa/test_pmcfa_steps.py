from itertools import combinations

import numpy as np
import pytest
from scipy.stats import entropy, wasserstein_distance

from segcore.methods.pmcfa.blocks import Blocks, compute_mallows_distances
from segcore.methods.pmcfa.channels import BIN_COUNT, Channels
from segcore.methods.pmcfa.classes import compute_bhattacharyya_distances, fit_class_histograms
from segcore.methods.pmcfa.merging import merge_to_count
from segcore.methods.pmcfa.models import (
    compute_bin_costs,
    compute_cell_costs,
    compute_channel_histograms,
    smooth_histograms,
)
from segcore.methods.pmcfa.voting import compute_barriers, elect_representatives
from segcore.regions.labels import label_components, relabel_sequential


def make_random_channels(rng, shape, channel_count=3):
    bin_indices, weights = (
        rng.integers(0, BIN_COUNT, (channel_count, *shape), np.uint8),
        np.float32([1, 0.5, 2]),
    )
    valid, outlier_patches = np.ones(shape, bool), np.zeros(np.multiply(shape, 2), bool)
    return Channels(
        bin_indices,
        np.resize(weights, channel_count),
        np.zeros((1, *shape)),
        valid,
        outlier_patches,
    )


def test_mallows_is_the_wasserstein_distance():
    rng = np.random.default_rng(0)
    samples, bin_widths = (
        rng.binomial(BIN_COUNT - 1, rng.random((4, 3, 1)), (4, 3, 50)),
        rng.random(3),
    )
    histograms = (samples[..., None] == np.arange(BIN_COUNT)).mean(axis=2)
    expected = [[bin_widths @ [*map(wasserstein_distance, a, b)] for b in samples] for a in samples]
    assert compute_mallows_distances(histograms, histograms, bin_widths) == pytest.approx(
        np.array(expected)
    )


def test_bhattacharyya_distance_matches_its_closed_form():
    sqrt_histograms = np.sqrt([[[1, 0]], [[0.5, 0.5]]])
    expected = np.log(2) * (1 - np.eye(2))
    assert compute_bhattacharyya_distances(
        sqrt_histograms, sqrt_histograms, np.array([2.0])
    ) == pytest.approx(expected, abs=1e-5)


def test_tree_barriers_omit_the_heaviest_edge_of_a_cycle():
    ring = np.array([(0, 1), (1, 2), (2, 3), (0, 3)])
    distances = np.ones((4, 4))
    distances[0, 3] = 1.1
    assert compute_barriers(distances, ring, "grid")[0, 3] == pytest.approx(1.1)
    assert compute_barriers(distances, ring, "tree")[0, 3] == pytest.approx(3**0.25)


def test_each_representative_maximises_the_coverage_gain():
    votes = np.random.default_rng(1).random((30, 30)) ** 8
    coverage = np.zeros((30, 1))
    for winner in elect_representatives(votes):
        assert winner == np.maximum(votes, coverage).sum(axis=0).argmax()
        coverage = np.maximum(coverage, votes[:, [winner]])
    assert coverage[:, 0] == pytest.approx(votes.max(axis=1), abs=1e-6)


def test_class_models_exclude_blocks_that_straddle_a_border():
    histograms = np.array([[[1, 0]]] * 4 + [[[0.7, 0.3]]] + [[[0, 1]]] * 5)
    blocks = Blocks(8, histograms, np.ones(1), np.empty((0, 2)))
    classes = fit_class_histograms(blocks, np.repeat([0, 2], 5), np.ones(1))
    assert classes.tolist() == [[[1, 0]], [[0, 1]]]


def test_histograms_count_each_channel_separately():
    rng = np.random.default_rng(3)
    channels, labels = make_random_channels(rng, (5, 7)), rng.integers(0, 3, (5, 7))
    expected = [
        (channels.bin_indices[:, labels == k, None] == range(BIN_COUNT)).sum(axis=1)
        for k in range(3)
    ]
    assert np.array_equal(compute_channel_histograms(labels, channels), expected)


@pytest.mark.parametrize("channel_count", [1, 8, 15])
def test_cell_costs_sum_over_channels(channel_count):
    rng = np.random.default_rng(2)
    channels, counts = (
        make_random_channels(rng, (5, 7), channel_count),
        rng.integers(0, 9, (11, channel_count, BIN_COUNT)),
    )
    table = compute_bin_costs(counts, channels.weights)
    expected = sum(
        table[:, index, bin_indices] for index, bin_indices in enumerate(channels.bin_indices)
    )
    assert compute_cell_costs(channels, counts) == pytest.approx(np.dstack(expected), rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_merging_matches_a_brute_force_search_for_the_cheapest_pair(seed):
    rng = np.random.default_rng(seed)
    channels = make_random_channels(rng, (12, 12))
    initial_labels = labels = label_components(rng.integers(1, 5, (4, 4)).repeat(3, 0).repeat(3, 1))

    def compute_merge_cost(pair):
        a, b = (labels == region for region in pair)
        border = sum(np.sum(p[1:] & q[:-1] | q[1:] & p[:-1]) for p, q in ((a, b), (a.T, b.T)))
        models = smooth_histograms(compute_channel_histograms(labels, channels))[list(pair)]
        pooled_nll, *separate_nll = (
            m[0].sum() * entropy(m, axis=1) for m in (models.sum(axis=0), *models)
        )
        loss = (pooled_nll - sum(separate_nll)) @ channels.weights * min(a.sum(), b.sum()) ** 0.5
        return loss / border if border else np.inf

    while labels.max() > 2:
        kept, removed = min(combinations(range(1, labels.max() + 1), 2), key=compute_merge_cost)
        labels = relabel_sequential(np.where(labels == removed, kept, labels))
        merged = merge_to_count(
            initial_labels, channels, np.ones((12, 12)), labels.max(), block_size=12
        )
        assert np.array_equal(merged, labels)
