"""Invariants that hold for every method that partitions the whole image."""

from importlib.util import find_spec

import numpy as np
import pytest
from skimage import data, measure

import segcore
from segcore.config.schema import METHODS

PHOTO = data.astronaut()[::4, ::4]


@pytest.fixture(params=[name for name, method in METHODS.items() if not method.has_background])
def segment(request):
    if request.param == "deep" and not find_spec("transformers"):
        pytest.skip("needs the deep extra")

    def segment_and_validate(pixels, **settings):
        labels = segcore.segment(pixels, request.param, **settings)
        assert labels.shape == pixels.shape[:2]
        assert np.array_equal(np.unique(labels[labels > 0]), np.arange(labels.max()) + 1)
        assert measure.label(labels, connectivity=1).max() == labels.max()
        return labels

    return segment_and_validate


def create_disc(size=192):
    rows, columns = np.indices((size, size)) - size / 2
    return np.hypot(rows, columns) < size / 3.5


def compute_best_iou(labels, mask):
    region = labels == np.bincount(labels[mask]).argmax()
    return (region & mask).sum() / (region | mask).sum()


def test_dtype_and_scale_do_not_change_labels(segment):
    expected, uint16_pixels = segment(PHOTO), PHOTO.astype(np.uint16)
    for pixels in (
        uint16_pixels * 257,
        uint16_pixels * 16,
        PHOTO.astype(np.int64),
        PHOTO / 255,
        PHOTO / 1,
    ):
        assert np.array_equal(segment(pixels), expected)


def test_constant_and_noise_images_are_one_region(segment):
    noise = np.random.default_rng(0).normal(100, 3, (120, 120)).astype(np.uint16)
    for pixels in (np.zeros((1, 1)), np.zeros((60, 70, 3), np.uint8), np.full((1, 4000), 7), noise):
        assert (segment(pixels) == 1).all()


def test_tiny_and_thin_images_are_fully_labelled(segment):
    for pixels in (PHOTO[:5, :5], PHOTO.reshape(1, -1, 3)[:, :4000]):
        assert segment(pixels).all()


def test_nodata_is_zero_and_has_no_influence(segment):
    nodata = np.zeros(PHOTO.shape, bool)
    nodata[:, 60:70] = True
    labels = segment(np.ma.masked_array(PHOTO, nodata))
    assert np.array_equal(labels == 0, nodata[..., 0])
    assert np.array_equal(segment(np.ma.masked_array(np.where(nodata, 9, PHOTO), nodata)), labels)
    assert not segment(np.full((40, 40), np.nan)).any()


def test_boundary_in_only_the_sixth_band_is_detected(segment):
    bands = np.random.default_rng(0).normal(1000, 20, (192, 192, 7))
    bands[..., 5] += 400 * create_disc()
    assert compute_best_iou(segment(bands), create_disc()) > 0.85


def test_disc_is_detected_despite_hot_pixels(segment):
    frame = np.random.default_rng(0).normal(300, 8, (192, 192)) + 200 * create_disc()
    frame[5::60, 7::60] = 65535
    assert compute_best_iou(segment(frame.astype(np.uint16)), create_disc()) > 0.85


def test_downsampled_result_is_upsampled_along_image_edges(segment):
    pixels = np.where(create_disc(768)[..., None], (200, 60, 40), (30, 80, 160)).astype(np.uint8)
    assert compute_best_iou(segment(pixels, working_megapixels=0.04), create_disc(768)) > 0.97


def create_fields():
    """Return a thermal image of eight fields that differ by a few kelvin."""
    rows, columns = np.indices((192, 192))
    ground_truth = rows // 96 * 4 + (columns + rows // 12 - 8).clip(0, 191) // 48
    levels = np.array([3, 7, 0, 5, 6, 1, 4, 2])
    return 290 + levels[ground_truth] + np.random.default_rng(0).normal(0, 0.15, ground_truth.shape)


def list_best_ious(before, after, mask):
    """Return the best IoU in `after` of each region of `before` with over 500 pixels in `mask`."""
    regions = [(before == n)[mask] for n in range(1, before.max() + 1)]
    return [compute_best_iou(after[mask], region) for region in regions if region.sum() > 500]


@pytest.mark.parametrize(
    ("window", "value"),
    [(np.s_[180:186, 130:180], 65535), (np.s_[:42, :42], -9999), (np.s_[60:90, 60:90], 330)],
    ids=["bar", "fill", "debris"],
)
def test_outlier_patch_does_not_change_other_regions(segment, window, value, request):
    if request.node.callspec.id == "pmcfa-debris":
        request.applymarker(pytest.mark.xfail(reason="a halo along the edges becomes a region"))
    pixels = create_fields()
    before = segment(pixels)
    pixels[window] = value
    assert min(list_best_ious(before, segment(pixels), pixels != value)) > 0.8


def test_scattered_nan_merges_no_regions(segment):
    pixels = create_fields()
    before, nodata = segment(pixels), np.random.default_rng(0).random(pixels.shape) < 0.03
    after = segment(np.where(nodata, np.nan, pixels))
    assert np.array_equal(after == 0, nodata)
    assert min(list_best_ious(before, after, ~nodata)) > 0.8
