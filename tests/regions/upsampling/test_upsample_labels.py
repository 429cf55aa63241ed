import subprocess
import sys

import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt, gaussian_filter
from skimage.measure import label

import segcore
from segcore.core.raster import Raster
from segcore.preprocessing.resampling import resize_nearest
from segcore.preprocessing.working_image import prepare_image
from segcore.regions.upsampling.labels import upsample_labels

ROWS, COLUMNS = np.indices((400, 600))
DISC = np.hypot(ROWS - 190, COLUMNS - 310) < 133


def create_raster(pixels, valid=None):
    return Raster(np.atleast_3d(pixels), valid, rgb=False)


def label_components(labels):
    return label(labels, connectivity=1).astype(np.int32)


def generate_blobs(rng, shape, smoothness):
    """Return irregular regions, including one-pixel-wide connections and single pixels."""
    return label_components(
        gaussian_filter(rng.random((4, *shape)), (0, smoothness, smoothness)).argmax(0) + 1
    )


def test_borders_align_with_full_resolution_edges():
    noisy = 100 * DISC + np.random.default_rng(0).normal(0, 8, DISC.shape)
    small = resize_nearest(DISC + np.int32(1), (43, 64))
    errors = upsample_labels(small, create_raster(noisy)) != DISC + 1
    assert errors.sum() < 0.05 * (resize_nearest(small, DISC.shape) != DISC + 1).sum()


def test_borders_follow_the_edge_within_intensity_range():
    image = np.where(COLUMNS < 40, 60_000, 100 * DISC).astype(np.uint16)
    settings = {"working_megapixels": 0.005, "intensity_range": (0, 200)}
    labels = segcore.segment(image, **settings)
    assert np.array_equal(labels, segcore.segment(image.clip(0, 200), **settings))


def test_a_border_without_an_edge_has_no_staircase():
    half_plane = ROWS + COLUMNS > 500
    small = resize_nearest(half_plane + np.int32(1), (40, 60))
    crossing = (upsample_labels(small, create_raster(np.zeros(half_plane.shape))) == 1).sum(axis=1)[
        30:-30
    ]
    assert np.abs(np.diff(crossing)).max() <= 2


@pytest.mark.parametrize("seed", range(12))
def test_regions_keep_their_labels_and_stay_connected(seed):
    rng = np.random.default_rng(seed)
    small = generate_blobs(rng, (20, 30), smoothness=seed % 3)
    shape = round(20 * (factor := rng.uniform(1.05, 9))), round(30 * factor)
    large = upsample_labels(small, create_raster(gaussian_filter(rng.random((*shape, 2)), 1)))
    assert large.shape == shape
    assert np.array_equal(np.unique(large), np.unique(small))
    assert label_components(large).max() == small.max()
    assert (large == resize_nearest(small, shape)).mean() > 0.4


def test_disconnected_region_keeps_one_label():
    small = np.array([[1, 1, 2, 2, 1, 1]] * 4, np.int32)
    large = upsample_labels(small, create_raster(np.zeros((20, 30))))
    assert np.array_equal(large, resize_nearest(small, (20, 30)))


@pytest.mark.parametrize("scale", [0.13, 0.5, 0.9, 1.7, 3])
def test_nodata_is_exact_and_regions_are_connected(scale):
    rng = np.random.default_rng(0)
    valid = gaussian_filter(rng.random((90, 120)), 3) > 0.49
    raster = create_raster(gaussian_filter(rng.random(valid.shape), 1), valid)
    image = prepare_image(raster, scale=scale)
    result = upsample_labels(
        label_components(generate_blobs(rng, image.shape, 4 * scale) * image.valid), raster
    )
    assert np.array_equal(result > 0, valid)
    assert label_components(result).max() == result.max() == len(np.unique(result)) - 1


def test_thin_nodata_line_splits_a_region():
    raster = create_raster(np.zeros(DISC.shape), COLUMNS != 301)
    result = upsample_labels(np.ones((40, 60), np.int32), raster)
    assert [result[0, x] for x in (300, 301, 302)] == [1, 0, 2]


def test_nodata_that_disconnects_nothing_adds_no_region():
    valid = (distance_transform_edt(DISC) == 0) & (
        np.random.default_rng(0).random(DISC.shape) > 0.01
    )
    valid &= label_components(valid) == 1
    raster = create_raster(np.zeros(DISC.shape), valid)
    small = (
        resize_nearest(1 + (ROWS + COLUMNS > 430), (40, 60))
        * prepare_image(raster, scale=0.1).valid
    )
    assert upsample_labels(small.astype(np.int32), raster).max() == 2


def test_downsampling_keeps_every_region():
    large = resize_nearest(DISC + np.int32(1), (120, 180))
    large[0, 0] = 3
    result = upsample_labels(large, create_raster(np.zeros((40, 60))))
    assert result.max() == label_components(result).max() == 3
    assert (result == 2).mean() == pytest.approx(DISC.mean(), abs=0.01)


def test_all_nodata_and_single_row_images_are_upsampled():
    empty = create_raster(np.zeros((30, 30)), np.zeros((30, 30), bool))
    assert not upsample_labels(np.zeros((7, 7), np.int32), empty).any()
    step = np.arange(4000)[None] >= 2003
    result = upsample_labels(
        resize_nearest(step + np.int32(1), (1, 400)), create_raster(step * 1.0)
    )
    assert np.array_equal(result, step + 1)


def test_labels_at_source_resolution_import_no_slow_library(tmp_path):
    script = """
import pathlib, sys, numpy
from segcore.io.writers import labels, overlays
from segcore.core.labels import create_label_layer
from segcore.regions.upsampling.labels import upsample_labels
from segcore.io.images import read_raster
raster, regions = read_raster(numpy.eye(4)), numpy.ones((4, 4), "int32")
assert upsample_labels(regions, raster) is regions
for write in labels.write_labels, overlays.write_overlay:
    write(pathlib.Path("file"), create_label_layer(regions, raster))
assert not {"numba", "pandas", "rasterio", "scipy", "skimage"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
