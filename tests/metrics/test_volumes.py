import numpy as np
import pytest
from sklearn.metrics import rand_score

import segcore


@pytest.fixture
def ground_truth():
    labels = np.zeros((8, 10, 12), np.int32)
    labels[:4, 1:5, 1:5], labels[5:, 1:5, 1:5], labels[1:7, 6:9, 6:11] = 7, 3, 900
    return labels


def get_object_scores(labels, ground_truth, axes="ZYX"):
    scores = segcore.evaluate(labels, ground_truth, axes=axes)
    return scores["precision"], scores["recall"]


def test_objects_are_matched_in_3d(ground_truth):
    labels = ground_truth.copy()
    labels[4:7, 6:9, 6:11] = 5  # two halves, neither with an IoU above 0.5
    assert get_object_scores(labels, ground_truth) == (2 / 4, 2 / 3)
    assert get_object_scores(labels, ground_truth, axes=None) == (1, 1)
    expected = rand_score(labels.ravel(), ground_truth.ravel())
    assert segcore.evaluate(labels, ground_truth, axes="ZYX")["pri"] == pytest.approx(expected)


def test_binary_masks_are_split_into_3d_components(ground_truth):
    labels = ground_truth * (ground_truth != 3)
    assert get_object_scores(labels, (ground_truth > 0) * 255) == (1, 2 / 3)
    assert get_object_scores((labels > 0) * 1, ground_truth) == (1, 2 / 3)
    assert get_object_scores(ground_truth * (ground_truth == 7), ground_truth) == (1, 1 / 3)


def test_planes_that_are_labelled_separately_are_scored_separately(ground_truth):
    by_plane = (ground_truth + np.arange(8)[:, None, None]) * (ground_truth > 0)
    labels = ground_truth * (ground_truth != 3)
    assert get_object_scores(labels, by_plane) == (1, 10 / 13)


def test_each_time_point_is_its_own_volume(ground_truth):
    movie = np.stack([ground_truth, ground_truth[::-1]])
    labels = movie.copy()
    labels[1][labels[1] == 3] = 0
    assert get_object_scores(labels, movie, "TZYX") == (1, 5 / 6)
