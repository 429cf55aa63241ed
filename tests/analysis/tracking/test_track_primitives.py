from itertools import product

import numpy as np
import pytest
from skimage.measure import regionprops

from segcore.analysis.tracking.assignment import CANDIDATE_COUNT, MEMBERSHIP, compute_marginals
from segcore.analysis.tracking.detections import count_overlaps, extract_detections


@pytest.mark.parametrize("spacing", [(0.5, 2.0), (3.0, 1.0, 1.5)])
def test_moments_match_scikit_image(spacing):
    frame = np.random.default_rng(0).choice([0, 3, 9], (6, 7, 8)[-len(spacing) :])
    detections = extract_detections(frame, np.array(spacing))
    for index, region in enumerate(regionprops(frame, spacing=spacing)):
        assert detections.labels[index] == region.label
        assert detections.sizes[index] == region.num_pixels
        np.testing.assert_allclose(detections.centroids[index], region.centroid)
        expected = np.cov(region.coords_scaled.T, bias=True) + np.diag(np.square(spacing)) / 12
        np.testing.assert_allclose(detections.covariances[index], expected, atol=1e-9)


def test_overlaps_match_shifted_masks():
    first, second = np.random.default_rng(0).integers(0, 3, (2, 5, 9, 9))
    shifts = np.array([[1, -2, 3], [0, 4, -5]])
    sources, targets = (extract_detections(frame, np.ones(3)) for frame in (first, second))
    counts = count_overlaps(sources.runs, shifts, targets, np.array([[-1, 0, 1]] * 2))
    padded = np.pad(second, 5, constant_values=3)
    for index, shift in enumerate(shifts):
        values = padded[tuple((np.argwhere(first == index + 1) + shift + 5).T)]
        assert counts[index].tolist() == np.bincount(values)[:3].tolist()


def test_marginals_match_enumeration_on_a_tree():
    scores = np.random.default_rng(0).normal(0, 2, (2, len(MEMBERSHIP)))
    # The two sources have one candidate in common.
    candidates = np.arange(CANDIDATE_COUNT) + np.array([[0], [CANDIDATE_COUNT - 1]])
    states = np.vstack([MEMBERSHIP, np.zeros(CANDIDATE_COUNT)])
    odds = np.exp(np.pad(scores, ((0, 0), (0, 1))))
    joint = np.outer(*odds)
    for first, second in product(range(len(states)), repeat=2):
        if states[first, -1] and states[second, 0]:
            joint[first, second] = 0
    expected = np.array([joint.sum(axis=1), joint.sum(axis=0)])[:, :-1] / joint.sum()
    np.testing.assert_allclose(compute_marginals(scores, candidates), expected)
