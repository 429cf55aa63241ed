from dataclasses import replace

import numpy as np
import pytest
import pywt
from skimage.measure import regionprops

from layers import create_measured_layer
from segcore.analysis.classification import region_means
from segcore.analysis.classification.features import compute_region_features
from segcore.analysis.classification.region_means import compute_region_means
from segcore.analysis.classification.texture import HALO, LEVEL_COUNT, compute_smoothing_pyramid
from segcore.core import label_maps
from segcore.core.raster import Raster


def test_means_and_shapes_agree_with_regionprops(object_image_factory):
    example = object_image_factory(0, np.array([[100, 5, 14], [50, 8, 8]]))
    means = compute_region_means(example.segmentation.get_plane(0).frame, [0], rgb=True)
    regions = regionprops(example.labels, example.pixels[..., 0])
    assert np.array_equal(means.areas, [region.area for region in regions])
    assert np.allclose(means.bands[:, 0], [region.intensity_mean for region in regions])
    assert np.allclose(means.deviations[:, 0], [r.intensity_std for r in regions], rtol=1e-3)
    variances = np.linalg.eigvalsh(means.covariances)[:, ::-1] - 1 / 12
    assert np.allclose(variances, [region.inertia_tensor_eigvals for region in regions])


def test_pyramid_matches_the_stationary_wavelet_transform():
    channel = np.zeros((128, 128), np.float32)
    channel[2 * HALO, 2 * HALO] = 1
    taps = [0, 0.25, 0.5, 0.25]
    reference = pywt.swt2(channel, pywt.Wavelet(filter_bank=[taps] * 4), LEVEL_COUNT)[::-1]
    for actual, (expected, _) in zip(
        compute_smoothing_pyramid(channel)[1:], reference, strict=True
    ):
        assert np.allclose(np.sort(actual, axis=None), np.sort(expected, axis=None), atol=1e-7)


def test_features_are_independent_of_the_window_size(patch_image_factory, monkeypatch):
    example = patch_image_factory(0)
    expected = compute_region_features(example.segmentation)
    monkeypatch.setattr(label_maps, "WINDOW_SIZE", 100)
    monkeypatch.setattr(region_means, "_STRIP_VALUES", 1)
    assert np.allclose(
        compute_region_features(example.segmentation).table, expected.table, atol=1e-4
    )


def test_features_are_independent_of_nodata_values(patch_image_factory):
    example = patch_image_factory(0)
    valid = np.ones(example.labels.shape, bool)
    valid[:6, :40] = False
    tables = []
    for fill in (np.nan, -9999):
        pixels = np.where(valid[..., None], example.pixels, np.float32(fill))
        masked = replace(example, pixels=pixels, labels=example.labels * valid, valid=valid)
        tables.append(compute_region_features(masked.segmentation).table)
    assert np.isfinite(tables[0]).all()
    assert np.array_equal(*tables)


def test_a_files_scale_and_offset_are_applied(patch_image_factory):
    example = patch_image_factory(0)
    real = Raster(example.pixels.astype(np.float32), None, False)
    stored = Raster(
        2 * example.pixels.astype(np.uint16) + 20,
        None,
        False,
        scales=(0.5,) * 3,
        offsets=(-10,) * 3,
    )
    first, second = (
        compute_region_features(create_measured_layer(raster, example.labels))
        for raster in (real, stored)
    )
    assert first.image_type == second.image_type
    assert np.allclose(first.table, second.table)


def test_grey_stored_as_rgb_has_the_same_features(patch_image_factory):
    example = patch_image_factory(0)
    grey, rgb = (
        compute_region_features(replace(example, pixels=example.pixels[..., bands]).segmentation)
        for bands in ([0], [0, 0, 0])
    )
    assert grey.image_type == rgb.image_type
    assert np.allclose(grey.table, rgb.table, atol=1e-4)


@pytest.mark.parametrize("objects", [False, True])
@pytest.mark.parametrize("label", [0, 1])
def test_a_blank_image_has_finite_features(label, objects):
    raster = Raster(np.zeros((5, 1, 100), np.uint16), None, False)
    table = compute_region_features(
        create_measured_layer(raster, np.full((5, 1), label, np.int32), objects)
    ).table
    assert len(table) == label
    assert np.isfinite(table).all()
