import numpy as np
import pytest
from skimage import color, data

import segcore
from segcore.preprocessing.exposure import apply_gamma, estimate_gamma

PHOTO = data.coffee()[::2, ::2]
DARK = np.rint(255 * (PHOTO / 255) ** 2.2).astype(np.uint8)
ALL_VALID = np.ones(PHOTO.shape[:2], bool)


def convert_to_lab(rgb):
    return color.rgb2lab(rgb).transpose(2, 0, 1).astype(np.float32)


def test_gamma_is_one_for_well_exposed_black_and_nodata_images():
    assert estimate_gamma(convert_to_lab(PHOTO)[0] + 5, ALL_VALID) == 1
    assert estimate_gamma(np.zeros(PHOTO.shape[:2], np.float32), ALL_VALID) == 1
    assert estimate_gamma(convert_to_lab(DARK)[0], ~ALL_VALID) == 1


def test_gamma_raises_mean_lightness_to_45():
    dark = convert_to_lab(DARK)
    bright = apply_gamma(dark, estimate_gamma(dark[0], ALL_VALID))
    assert bright[0].mean() == pytest.approx(46, abs=1.5)
    assert np.corrcoef(bright[0].ravel(), convert_to_lab(PHOTO)[0].ravel())[0, 1] > 0.98


def test_black_white_and_outliers_keep_their_lightness():
    lab = np.float32([[[-20, 0, 100, 125]], [[0] * 4], [[0] * 4]])
    assert apply_gamma(lab, 0.5) == pytest.approx(lab, abs=1e-3)


def test_a_darkened_photo_keeps_its_regions():
    labels, expected = segcore.segment(DARK), segcore.segment(PHOTO)
    assert segcore.evaluate(labels, [expected], boundaries=False)["pri"] > 0.85
