import numpy as np
import pytest

from segcore.regions.adjacency import find_borders
from segcore.regions.labels import label_components
from segcore.regions.merging import merge_labels


def merge_row(values, labels, **criteria):
    return merge_labels(np.array([labels]), np.array([[values]]), **criteria)[0].tolist()


def test_distances_are_recomputed_after_a_merge():
    # The middle regions are 3 apart initially; the merged pairs' means are 4 apart.
    assert merge_row([0, 1, 4, 5], [1, 2, 3, 4], threshold=3.5) == [1, 1, 2, 2]
    assert merge_row([0, 1, 4, 5], [1, 2, 3, 4], threshold=4) == [1, 1, 1, 1]


def test_a_small_region_joins_its_most_similar_neighbour_only():
    assert merge_row([0, 0, 7, 9, 9], [1, 1, 2, 3, 3], min_size=2) == [1, 1, 2, 2, 2]


def test_regions_without_neighbours_are_kept():
    assert merge_row([5, 5, 5], [1, 0, 2], threshold=9, min_size=9) == [1, 0, 2]


@pytest.mark.parametrize("seed", range(3))
def test_merged_regions_satisfy_threshold_and_min_size(seed):
    channels = np.random.default_rng(seed).uniform(0, 10, (2, 30, 30))
    labels = merge_labels(np.arange(1, 901).reshape(30, 30), channels, threshold=2, min_size=6)
    means = [channels[:, labels == label].mean(axis=1) for label in range(1, labels.max() + 1)]
    assert labels.max() > 5
    assert np.array_equal(labels, label_components(labels))
    assert np.bincount(labels.ravel())[1:].min() >= 6
    assert all(
        np.linalg.norm(means[a - 1] - means[b - 1]) > 2 for a, b in find_borders(labels).edges
    )
