"""Training targets and losses, on cases small enough to compute by hand."""

import numpy as np
import pytest
from scipy.special import expit

torch = pytest.importorskip("torch")

from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.training.augmentation import AugmentedCrop, sample_crop
from segcore.training.boundary_network import (
    _warp_teacher_maps,
    compute_affinity_loss,
    compute_affinity_targets,
    compute_boundary_targets,
)
from segcore.training.datasets import BACKGROUND, VOID, Example
from segcore.training.object_network import compute_object_targets
from segcore.training.pair_scorer import compute_separation
from segcore.training.targets import build_training_labels, measure_true_diameter
from segcore.training.validation import choose_region_size

# Two cells separated by a 3-pixel membrane, above a wide unannotated strip.
CELLS = np.zeros((60, 43), int)
CELLS[:30, :20], CELLS[:30, 23:] = 1, 2
ALL_VALID = np.ones(CELLS.shape, bool)


def test_thin_void_is_filled_and_wide_void_is_kept():
    (labels,) = build_training_labels(read_ground_truth(CELLS, void=0), ALL_VALID, "learned")
    assert labels[10, 20] == labels[10, 0] != labels[10, 22] == labels[10, -1]
    assert labels[:30].all()
    assert (labels[30:] == VOID).all()


def test_thin_void_is_background_in_object_mode():
    (labels,) = build_training_labels(
        read_ground_truth(CELLS, void=0), ALL_VALID, "learned", object_mode=True
    )
    assert (labels[:30, 20:23] == BACKGROUND).all()
    assert (labels[30:] == VOID).all()


def test_objects_end_at_void_if_the_ground_truth_has_no_background():
    (labels,) = build_training_labels(read_ground_truth(CELLS, void=0), ALL_VALID, "objects")
    assert (labels[:30, 20:23] == BACKGROUND).all()
    assert labels[29:34, 5].tolist() == [2, BACKGROUND, BACKGROUND, VOID, VOID]


def test_object_boundary_at_void_has_zero_weight():
    annotated = CELLS.copy()
    annotated[20:] = 9
    ground_truths = build_training_labels(
        read_ground_truth(annotated, void=9), ALL_VALID, "objects"
    )
    _, pixel_weights = compute_object_targets(
        AugmentedCrop(np.zeros((3, 60, 43)), ground_truths, np.eye(2, 3))
    )
    assert pixel_weights[:18].all()
    assert not pixel_weights[18:].any()


def test_object_targets_of_a_square_match_hand_computed_values():
    ground_truths = np.pad(
        np.full((1, 7, 7), 2), [(0, 0), (4, 4), (4, 4)], constant_values=BACKGROUND
    )
    (inside, depth, outline, log_diameter), _ = compute_object_targets(
        AugmentedCrop(np.zeros((3, 15, 15)), ground_truths, np.eye(2, 3))
    )
    assert inside.sum() == 49
    assert depth[7, 3:8] == pytest.approx(np.array([0, 0.5, 1.5, 2.5, 3.5]) / 3.5)
    assert outline[7].nonzero()[0].tolist() == [3, 4, 10, 11]
    assert 24 * np.exp(log_diameter[7, 7]) == pytest.approx(2 * np.sqrt(49 / np.pi))


@pytest.mark.parametrize("zoom", [0.3, 0.8, 2])
def test_crop_transforms_image_and_ground_truth_identically(tmp_path, zoom):
    disc = np.hypot(*(np.indices((200, 160)) - [[[90]], [[70]]])) < 15 / zoom
    example = Example(tmp_path, diameter=20)
    example.store_image(np.float32([20 + 60 * disc, 0 * disc, 0 * disc]), 1 + disc[None])
    crops = [
        sample_crop(example, np.random.default_rng(seed), zoom=zoom, shape=(320, 320))
        for seed in range(9)
    ]
    agreement = [
        np.corrcoef(crop.lab[0].ravel(), crop.ground_truths[0].ravel())[0, 1] for crop in crops
    ]
    assert np.median(np.abs(agreement)) > 0.9


def test_diameter_is_none_for_large_regions_and_measured_for_small_ones():
    halves = read_ground_truth(1 + (np.indices((80, 80))[0] > 40))
    tiles = read_ground_truth(np.kron(1 + np.arange(64).reshape(8, 8), np.ones((10, 10), int)))
    assert measure_true_diameter(halves, "learned") is None
    assert measure_true_diameter(tiles, "learned") == pytest.approx(2 * np.sqrt(100 / np.pi))


def test_region_size_stays_auto_unless_a_fixed_diameter_is_more_accurate():
    assert choose_region_size([20, 40, 80], [22, 38, 85]) == "auto"
    assert choose_region_size([30, 31, 29], [90, None, 10]) == pytest.approx(30)
    assert choose_region_size([None, None], [12, None]) is None


def test_the_affinity_loss_is_the_cross_entropy_over_pairs():
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(12, 3)).astype("f4"), rng.integers(1, 4, (1, 12))
    probabilities = expit(3 - 3 * np.log1p(np.square(points[:, None] - points).sum(axis=2)))
    expected = -np.log(np.where(labels == labels.T, probabilities, 1 - probabilities)).mean()
    arrays = (
        torch.from_numpy(array[None]) for array in (points, *compute_affinity_targets(labels))
    )
    assert compute_affinity_loss(*arrays).item() == pytest.approx(expected, rel=1e-4)


def test_boundary_targets_average_over_the_valid_annotators():
    split, whole = np.repeat([[1, 2]], 6, axis=1).repeat(4, axis=0), np.ones((4, 12), int)
    split[:, 11] = whole[:, 11] = 0
    targets, valid = compute_boundary_targets(np.stack([split, whole]))
    assert targets[0, 0].tolist() == [0, 0, 0.5, 0, 0, 0]
    assert valid[0].tolist() == [True] * 5 + [False]


def test_separation_is_the_fraction_of_annotators_who_split_the_pair():
    annotator_matrix = np.repeat(np.eye(2), 2, axis=0)
    first = np.array([[5.0, 0, 5, 0]] * 4)
    second = np.array([[9.0, 0, 9, 0], [0, 9, 9, 0], [0, 9, 0, 9], [0, 0, 0, 0]])
    assert np.allclose(
        compute_separation(first, second, annotator_matrix), [0, 0.5, 1, np.nan], equal_nan=True
    )


def test_crops_of_a_sparsely_annotated_image_contain_annotations(tmp_path):
    ground_truth = np.full((1, 1500, 1500), VOID)
    ground_truth[0, 100:160, 1300:1360] = 2
    example = Example(tmp_path, diameter=24)
    example.store_image(np.zeros((3, 1500, 1500), np.float32), ground_truth)
    crops = (
        sample_crop(example, np.random.default_rng(seed), zoom=1, shape=(128, 128))
        for seed in range(20)
    )
    assert all(crop.valid.any() for crop in crops)


def test_teacher_maps_are_warped_with_the_crop(tmp_path):
    ground_truths = 1 + (np.hypot(*(np.indices((256, 256)) - 120)) < 70)[None]
    example = Example(tmp_path, diameter=None)
    example.store_image(np.zeros((3, 256, 256), np.float32), ground_truths)
    example.write_array("teacher_maps", compute_boundary_targets(ground_truths)[0][::2])
    for seed in range(6):
        crop = sample_crop(example, np.random.default_rng(seed), zoom=1, shape=(192, 192))
        warped, expected = (
            _warp_teacher_maps(example, crop)[0],
            compute_boundary_targets(crop.ground_truths)[0][0],
        )
        assert np.corrcoef(warped.ravel(), expected.ravel())[0, 1] > 0.75
