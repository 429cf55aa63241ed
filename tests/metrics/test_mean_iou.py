import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import jaccard_score

from segcore.metrics.classes import compute_mean_iou


def score_classes(classes, ground_truth, *, marked, objects=False):
    """Each row is an image."""
    images = np.indices(np.shape(ground_truth))[0]
    columns = {"image": images, "class": classes, "truth": ground_truth}
    confusion = pd.DataFrame(
        {name: np.ravel(values).astype(str) for name, values in columns.items()}
    )
    return compute_mean_iou(confusion.assign(pixels=1, marked=marked, objects=objects))


def test_mean_iou_matches_scikit_learn_on_labelled_pixels():
    classes, ground_truth = np.random.default_rng(0).integers([[[1]], [[0]]], 5, (2, 3, 200))
    pooled, per_image = score_classes(classes, ground_truth, marked=True)
    is_labelled = ground_truth > 0
    assert pooled == pytest.approx(
        jaccard_score(ground_truth[is_labelled], classes[is_labelled], average="macro")
    )
    first = jaccard_score(
        ground_truth[0, is_labelled[0]], classes[0, is_labelled[0]], average="macro"
    )
    assert per_image["0"] == pytest.approx(first)


def test_only_unsupervised_classes_are_matched_once_per_dataset():
    ground_truth, classes = [[1, 1, 2, 2]] * 3, [[2, 2, 1, 1], [2, 2, 1, 1], [1, 1, 2, 2]]
    assert score_classes(classes, ground_truth, marked=True)[0] == pytest.approx(0.2)
    pooled, per_image = score_classes(classes, ground_truth, marked=False)
    assert (pooled, per_image.tolist()) == (0.5, [1, 1, 0])


def test_background_is_a_class_if_a_cluster_is_unmatched():
    assert score_classes([[1, 1, 2, 2]], [[0, 0, 0, 255]], marked=False)[0] == pytest.approx(7 / 12)


def test_missed_and_false_objects_count_and_the_background_does_not():
    assert (
        score_classes([[0, 0, 1, 1, 0]], [[0, 0, 0, 1, 1]], marked=True, objects=True)[0] == 1 / 3
    )
