import numpy as np
import pytest
from pydantic import ValidationError

from segcore.core.errors import DataError
from segcore.methods.redundancy.agreement import compute_agreement
from segcore.methods.redundancy.settings import RedundancySettings
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import IMAGE, compute_step
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.labels import label_components


def run_redundancy(channels, valid=None, **settings):
    valid = np.ones(channels.shape[1:], bool) if valid is None else valid
    method = RedundancySettings(**settings)
    step = method.build_candidates_step(IMAGE, ImageSettings())
    results = {IMAGE: WorkingImage(channels.astype(np.float32), valid, False, 1.0)}
    selection = compute_step(method.build_selection_step(IMAGE, step), results)
    return results[IMAGE], results[step], selection


def make_stripes(*values):
    return np.array([[values]]).repeat(32, 1).repeat(32, 2)


def test_first_step_merges_only_adjacent_regions():
    _, candidates, _ = run_redundancy(make_stripes(20, 23, 80, 21), delta1=(0, 4), thresholds=3)
    assert candidates.levels.tolist() == [0, 2, 4]
    assert candidates.region_counts.tolist() == [4, 4, 3]


@pytest.mark.parametrize(("connected", "counts"), [(False, [4, 3, 2]), (True, [4, 4, 3])])
def test_second_step_merges_non_adjacent_regions(connected, counts):
    settings = {"delta1": (0, 1), "delta2": (0, 3), "thresholds": 3, "connected": connected}
    _, candidates, _ = run_redundancy(make_stripes(20, 23, 80, 21), **settings)
    assert candidates.region_counts.tolist() == counts


@pytest.mark.parametrize(("backoff", "count"), [(0.25, 3), (0.75, 2)])
def test_second_step_starts_below_the_range_of_the_first(backoff, count):
    settings = {"delta1": (4, 4), "delta2": (0, 0), "thresholds": 1, "backoff": backoff}
    assert run_redundancy(make_stripes(20, 22, 25.5), **settings)[1].region_counts.tolist() == [
        count
    ]


def test_the_true_regions_are_the_least_redundant():
    ground_truth = make_stripes(1, 2, 3)
    channels = 25 * ground_truth + np.random.default_rng(0).normal(0, 3, ground_truth.shape)
    _, candidates, selection = run_redundancy(channels, delta1=(0, 36))
    assert candidates.region_counts[0] > 3 > candidates.region_counts[-1]
    assert np.array_equal(candidates[selection.index], ground_truth[0])


@pytest.mark.parametrize("delta2", [None, (0, 9)])
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (1, 4000), (60, 50)])
@pytest.mark.parametrize("valid_fraction", [0, 0.6, 1])
def test_degenerate_shapes_and_masks_give_connected_regions(delta2, shape, valid_fraction):
    rng = np.random.default_rng(1)
    valid = rng.random(shape) < valid_fraction
    image, candidates, selection = run_redundancy(
        rng.uniform(0, 100, (4, *shape)), valid, delta2=delta2
    )
    for labels in map(candidates.__getitem__, range(len(candidates))):
        assert np.array_equal(labels > 0, valid)
        assert label_components(labels).max() == labels.max() == len(np.unique(labels[valid]))
    assert compute_agreement(
        image, candidates, selection, np.ones((1, *shape), int)
    ).delta_k.shape == (1,)


def test_an_outlier_bar_does_not_bias_selection_to_the_coarsest_candidate():
    ground_truth = make_stripes(*[1, 2, 3] * 8)
    channels = 25 * ground_truth + np.random.default_rng(0).normal(0, 15, ground_truth.shape).clip(
        -20, 20
    )
    channels[..., -32:] = 130
    _, candidates, selection = run_redundancy(
        channels, delta1=(15, 60), thresholds=2, compactness=1000
    )
    assert candidates.region_counts.tolist() == [24, 2]
    assert selection.index == 0


def test_a_constant_image_is_one_region():
    assert run_redundancy(np.full((3, 64, 64), 41.3), delta1=(0, 0))[2].lookup.max() == 1


def test_a_reversed_range_and_an_oversized_image_are_rejected():
    with pytest.raises(ValidationError, match="low at most high"):
        RedundancySettings(delta1=(3, 1))
    with pytest.raises(DataError, match=r"2\.56 megapixels.*working_megapixels"):
        run_redundancy(np.zeros((1, 1700, 1700)), delta2=(0, 3))
