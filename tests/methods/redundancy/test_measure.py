import numpy as np
import pytest
from scipy.stats import entropy

from segcore.core.candidates import Candidates, Selection
from segcore.methods.redundancy.agreement import compute_agreement
from segcore.methods.redundancy.selection import select_least_redundant
from segcore.preprocessing.working_image import WorkingImage


@pytest.fixture
def image():
    rng = np.random.default_rng(0)
    blocks = rng.uniform(20, 60, (3, 4, 4)).repeat(6, 1).repeat(8, 2)
    channels = blocks + rng.normal(0, 2, blocks.shape) - np.array([0, 40, 40])[:, None, None]
    return WorkingImage(channels.astype(np.float32), rng.random((24, 32)) < 0.9, True, 1.0)


@pytest.fixture
def candidates(image):
    base = np.arange(1, 65, dtype=np.int32).reshape(8, 8).repeat(3, 0).repeat(4, 1) * image.valid
    rows, columns = np.indices((8, 8)).reshape(2, -1)
    block_sizes = np.array([1, 2, 4, 8])
    lookups = [[0, *(rows // size * (8 // size) + columns // size + 1)] for size in block_sizes]
    return Candidates(base, np.array(lookups, np.int32), block_sizes)


def convert_to_8_bit_lab(image):
    lightness, a, b = image.channels.astype(float)
    return np.stack([lightness * 2.55, a + 128, b + 128])


def fill_with_region_means(channels, labels):
    result = np.zeros_like(channels)
    for label in np.unique(labels):
        result[:, labels == label] = channels[:, labels == label].mean(axis=1, keepdims=True)
    return result


def compute_joint_entropy(mask, *images):
    levels = np.rint(images)[:, :, mask].transpose(1, 2, 0)
    return np.array([entropy(np.unique(c, axis=0, return_counts=True)[1], base=2) for c in levels])


def compute_normalised_vi(mask, u, v):
    return 2 - (
        compute_joint_entropy(mask, u) + compute_joint_entropy(mask, v)
    ) / compute_joint_entropy(mask, u, v)


@pytest.mark.parametrize("levels", [256, 52])
def test_redundancy_matches_a_per_pixel_computation(image, candidates, levels):
    u, mask = convert_to_8_bit_lab(image) * (levels - 1) / 255, image.valid
    expected = []
    for index in range(3):
        v = fill_with_region_means(u, candidates[index])
        redundancy = (
            compute_joint_entropy(mask, u, v) - compute_joint_entropy(mask, u)
        ) / compute_joint_entropy(mask, v)
        expected.append(np.average(redundancy, weights=compute_joint_entropy(mask, u)))
    selection = select_least_redundant(image, candidates, levels=levels)
    assert selection.curve == pytest.approx([*expected, 1])
    assert selection.index == np.argmin(expected)


def test_agreement_matches_a_per_pixel_computation(image, candidates):
    ground_truths = np.stack([candidates[1], candidates[2], 0 * candidates[0]])
    ground_truths[1, :5] = 0
    selection = Selection(candidates.lookups[1], 1, np.zeros(4))
    agreement = compute_agreement(
        image, candidates, selection, ground_truths.repeat(3, 1).repeat(3, 2)
    )
    u = convert_to_8_bit_lab(image)
    weights = compute_joint_entropy(image.valid, u)
    for index in range(4):
        v = fill_with_region_means(u, candidates[index])
        to_image = compute_normalised_vi(image.valid, u, v)
        to_truth = compute_normalised_vi(
            ground_truths[1] > 0, fill_with_region_means(u, ground_truths[1]), v
        )
        assert agreement.to_image[index] == pytest.approx(np.average(to_image, weights=weights))
        assert agreement.to_truths[1, index] == pytest.approx(np.average(to_truth, weights=weights))
    assert agreement.to_image[-1] == pytest.approx(1)
    assert agreement.to_truths[0, 1] == pytest.approx(0)
    assert agreement.delta_k == pytest.approx([0, (16 - 4) / 64, np.nan], nan_ok=True)
