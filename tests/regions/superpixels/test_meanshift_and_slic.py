from functools import partial

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.labels import label_components
from segcore.regions.superpixels.meanshift import (
    CONVERGENCE_TOLERANCE,
    MAX_ITERATIONS,
    compute_mean_shift_superpixels,
    find_modes,
)
from segcore.regions.superpixels.slic import compute_slic_superpixels, move_to_lowest_gradient

run_mean_shift = partial(
    compute_mean_shift_superpixels, spatial_radius=7, range_radius=4.5, min_size=50
)
for_each_algorithm = pytest.mark.parametrize(
    "algorithm",
    [
        partial(run_mean_shift, stride=1),
        partial(run_mean_shift, stride=2),
        partial(compute_slic_superpixels, cell_size=16, compactness=10),
    ],
    ids=["meanshift", "strided", "slic"],
)


def make_working_image(channels, valid=None):
    valid = np.ones(channels.shape[1:], bool) if valid is None else valid
    return WorkingImage(np.ascontiguousarray(channels, np.float32), valid, False, 1.0)


def find_mode_by_brute_force(channels, y, x, radius, range_radius):
    points = np.concatenate([np.indices(channels.shape[1:]) / radius, channels / range_radius])
    centre, points = points[:, y, x], points.reshape(len(points), -1).T
    for _ in range(MAX_ITERATIONS):
        squared_differences = (points - centre) ** 2
        inside = (squared_differences[:, :2].sum(axis=1) <= 1) & (
            squared_differences[:, 2:].sum(axis=1) <= 1
        )
        centre, previous = points[inside].mean(axis=0), centre
        if ((centre - previous) ** 2).sum() < CONVERGENCE_TOLERANCE:
            break
    return centre[2:] * range_radius


@pytest.mark.parametrize(("bands", "radius"), [(1, 4), (3, 8), (5, 2)])
def test_modes_match_a_brute_force_search(bands, radius):
    channels = np.random.default_rng(0).normal(50, 3, (bands, 19, 22))
    modes = find_modes(make_working_image(channels), radius, 6, 2)
    errors = [
        np.abs(
            modes[:, row, column]
            - find_mode_by_brute_force(channels, 2 * row, 2 * column, radius, 6)
        ).max()
        for row, column in np.ndindex(modes.shape[1:])
    ]
    # Rounding error can include or exclude a pixel on the boundary of a window.
    assert np.mean(np.array(errors) < 1e-3) > 0.95


@for_each_algorithm
@pytest.mark.parametrize("bands", [1, 6])
def test_an_edge_in_the_last_band_is_kept(algorithm, bands):
    y, x = np.indices((70, 90))
    disc = np.hypot(y - 33, x - 41) < 22.5
    channels = np.random.default_rng(1).normal(30, 1, (bands, 70, 90))
    channels[-1] += 40 * disc
    labels = algorithm(make_working_image(channels)).labels
    assert not set(labels[disc]) & set(labels[~disc])


@for_each_algorithm
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (1, 400), (400, 1), (61, 47)])
@pytest.mark.parametrize("valid_fraction", [0, 0.7, 1])
def test_regions_are_connected_and_ignore_nodata(algorithm, shape, valid_fraction):
    rng = np.random.default_rng(2)
    channels, valid = rng.uniform(0, 20, (3, *shape)), rng.random(shape) < valid_fraction
    labels = algorithm(make_working_image(channels, valid)).labels
    assert np.array_equal(labels > 0, valid)
    assert label_components(labels).max() == labels.max() == len(np.unique(labels[valid]))
    assert np.array_equal(
        labels, algorithm(make_working_image(np.where(valid, channels, 9), valid)).labels
    )


def test_high_compactness_gives_a_square_grid():
    channels = np.random.default_rng(3).uniform(0, 100, (3, 16, 24)).repeat(3, 1).repeat(3, 2)
    grid = np.arange(1, 25).reshape(4, 6).repeat(12, 0).repeat(12, 1)
    compact, irregular = (
        compute_slic_superpixels(
            make_working_image(channels), cell_size=12, compactness=compactness
        ).labels
        for compactness in (1e4, 1)
    )
    assert compact.max() == 24
    assert adjusted_rand_score(grid.ravel(), compact.ravel()) > 0.7  # seeds move by a pixel
    assert adjusted_rand_score(grid.ravel(), irregular.ravel()) < 0.5


@pytest.mark.parametrize(("nodata_pixel", "expected"), [(None, [2, 4, 4]), ((1, 4), [3, 4, 6])])
def test_a_seed_moves_to_the_lowest_gradient_nearby_and_takes_its_colour(nodata_pixel, expected):
    y, x = np.indices((7, 7), np.float32)
    features, valid = np.stack([y, x, 2 * (y - 2) ** 2 + 4 * (x - 5) ** 2]), np.ones((7, 7), bool)
    if nodata_pixel:
        valid[nodata_pixel] = False
    assert move_to_lowest_gradient(features, valid, np.float32([[3, 3, 50]])).tolist() == [expected]


def test_a_seed_does_not_move_in_a_constant_image():
    features = np.concatenate([np.indices((7, 7)), np.ones((1, 7, 7))]).astype(np.float32)
    assert move_to_lowest_gradient(features, features[2] > 0, np.float32([[3, 4, 1]])).tolist() == [
        [3, 4, 1]
    ]
