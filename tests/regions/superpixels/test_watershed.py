import cv2
import numpy as np
from skimage.segmentation import watershed

from segcore.regions.labels import label_components
from segcore.regions.superpixels.watershed import label_watershed_basins


def test_basins_of_a_smooth_surface_match_scikit_image():
    elevation = cv2.GaussianBlur(np.random.default_rng(0).random((60, 80), np.float32), (0, 0), 3)
    labels = label_watershed_basins(
        elevation, elevation[None], np.ones(elevation.shape, bool), edge_weight=0
    )
    expected = watershed(elevation, connectivity=1)
    # A minimum of one pixel does not form a basin.
    assert 0.8 * expected.max() < labels.max() <= expected.max()
    matching_pixel_count = sum(
        np.bincount(expected[labels == n]).max() for n in range(1, labels.max() + 1)
    )
    assert matching_pixel_count > 0.93 * labels.size


def test_edge_weight_moves_the_border_from_the_ridge_to_the_image_edge():
    elevation = np.tile(np.float32([0, 1, 2, 3, 4, 2, 1, 0]), (3, 1))
    image = np.tile(np.float32([0, 0, 0, 9, 9, 9, 9, 9]), (1, 3, 1))
    valid = np.ones(elevation.shape, bool)
    unweighted = label_watershed_basins(elevation, image, valid, edge_weight=0)
    weighted = label_watershed_basins(elevation, image, valid, edge_weight=1)
    assert unweighted[1, 3] == unweighted[1, 2]
    assert weighted[1, 0] == weighted[1, 2] != weighted[1, 3]


def test_basins_are_connected_and_exclude_nodata():
    rng = np.random.default_rng(1)
    elevation, valid = rng.random((30, 40), np.float32), rng.random((30, 40)) > 0.3
    labels = label_watershed_basins(elevation, elevation[None], valid, edge_weight=0.5)
    assert np.array_equal(labels > 0, valid)
    assert label_components(labels).max() == labels.max() == len(np.unique(labels)) - 1
