import io

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import distance_transform_edt
from skimage import color, data

from segcore.core.errors import DataError
from segcore.io.images import read_raster
from segcore.preprocessing.working_image import prepare_image

PHOTO = data.astronaut()[::4, ::4] // 2 + 20
RNG = np.random.default_rng


def prepare_array(array, **settings):
    return prepare_image(read_raster(array), **settings)


def is_constant(array):
    return not np.ptp(prepare_array(array).channels, axis=(1, 2)).any()


def test_colour_is_cie_lab():
    image = prepare_array(PHOTO, intensity_range=(0, 255))
    assert image.is_lab
    assert image.channels.dtype == np.float32
    np.testing.assert_allclose(np.moveaxis(image.channels, 0, 2), color.rgb2lab(PHOTO), atol=0.1)


@pytest.mark.parametrize("photo", [PHOTO, PHOTO[..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda a: a.astype(np.uint16) * 257,
        lambda a: a.astype(np.uint16) * 16 + 30_000,
        lambda a: a.astype(">u2"),
        lambda a: (a.astype(np.int16) - 128).astype(np.int8),
        lambda a: a.astype(np.int64) + 2**40,
        lambda a: a.astype(np.float16),
        lambda a: (a / 255).astype(np.float32),
        lambda a: a * 1e-12 - 5e-11,
    ],
)
def test_result_is_independent_of_dtype_and_units(photo, encode):
    for megapixels in (None, 0.005):
        expected = prepare_array(photo, megapixels=megapixels).channels
        assert np.array_equal(
            prepare_array(encode(photo), megapixels=megapixels).channels, expected
        )


def test_grey_stored_as_rgb_is_grey():
    grey = PHOTO[..., 0]
    image = prepare_array(np.dstack([grey] * 3))
    assert not image.is_lab
    assert np.array_equal(image.channels, prepare_array(grey).channels)


@pytest.mark.parametrize(("spot_size", "min_ratio"), [(1, 0.99), (3, 0.75)])
@pytest.mark.parametrize("megapixels", [None, 0.008])
def test_hot_pixels_keep_the_contrast(spot_size, min_ratio, megapixels):
    clean = data.camera()[::2, ::2].astype(np.uint16) * 16
    hot = clean.copy()
    for y, x in [(9, 9), (105, 41), (201, 169)]:
        hot[y : y + spot_size, x : x + spot_size] = 65_535
    stds = [prepare_array(pixels, megapixels=megapixels).channels.std() for pixels in (hot, clean)]
    assert stds[0] > min_ratio * stds[1]


@pytest.mark.parametrize("shape", [np.s_[50:54, 60:64], np.s_[100, 20:90]], ids=["spot", "line"])
def test_sparse_bright_objects_are_not_flattened(shape):
    pixels = RNG(0).normal(500, 5, (300, 300))
    pixels[shape] += 2000
    lightness = prepare_array(pixels).channels[0]
    assert lightness[shape].min() > 95
    assert np.median(lightness) < 2


def compress_jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels.round().astype(np.uint8)).save(file, "JPEG", quality=90)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize(
    "pixels",
    [
        RNG(0).normal(1000, 10, (200, 300)).astype(np.uint16),
        RNG(0).normal(1000, 10, (200, 300)) + 60_000 * (RNG(1).random((200, 300)) < 2e-4),
        RNG(0).normal(100, 2, (64, 64, 3)).astype(np.uint8),
        RNG(0).normal(0, 1, (1, 4000)),
        RNG(0).poisson(0.2, (200, 300)),
        compress_jpeg(RNG(0).normal(120, 4, (200, 300))),
    ],
)
def test_sensor_noise_is_constant(pixels):
    assert is_constant(pixels)


ROWS, COLUMNS = np.indices((200, 300))


@pytest.mark.parametrize(
    "signal",
    [
        0.7 * (np.hypot(ROWS - 70, COLUMNS - 90) < 25),
        8.0 * (np.hypot(ROWS - 70, COLUMNS - 90) < 2),
        2.0 * ((ROWS + COLUMNS) % 2),
        2.0 * (ROWS // 3 % 2),
        RNG(1).normal(0, 1, ROWS.shape) * (COLUMNS > 150),
        4 * cv2.GaussianBlur(RNG(1).normal(0, 1, ROWS.shape), (0, 0), 0.7),
    ],
    ids=["faint disc", "dot", "checkerboard", "stripes", "noisier half", "grain"],
)
def test_structure_in_noise_is_preserved(signal):
    assert not is_constant(RNG(0).normal(100, 1, ROWS.shape) + signal)


def test_bands_are_normalised_independently():
    bands = RNG(0).normal(5000, 50, (40, 60, 6))
    bands[..., 5] = 0.01 * (COLUMNS[:40, :60] >= 30)
    channels = prepare_array(bands).channels
    assert channels[5, 0, 30] - channels[5, 0, 29] == pytest.approx(100)
    assert not np.ptp(channels[:5], axis=(1, 2)).any()
    assert np.array_equal(prepare_array(bands, bands=[6, 1]).channels, channels[[5, 0]])
    with pytest.raises(DataError, match="band 7, but the image has 6"):
        prepare_array(bands, bands=[7])


def test_intensity_range_maps_all_images_identically():
    dim, bright = (np.array([[100, maximum]]) for maximum in (200, 4000))
    first, second = (
        prepare_array(a, intensity_range=(0, 1000)).channels[0, 0] for a in (dim, bright)
    )
    assert first[0] == second[0]
    assert first[1] < 25
    assert second[1] == pytest.approx(100)


@pytest.mark.parametrize("scale", [1, 0.37, 2])
def test_nodata_has_no_influence(scale):
    nodata = np.dstack([np.hypot(*np.indices(PHOTO.shape[:2]) - 50) < 30] * 3)
    first, *others = (
        prepare_array(np.ma.array(np.where(nodata, fill_value, PHOTO), mask=nodata), scale=scale)
        for fill_value in (0.0, 1e30, np.nan, -np.inf)
    )
    assert all(np.array_equal(first.channels, other.channels) for other in others)
    assert (~first.valid).mean() == pytest.approx(nodata.mean(), abs=0.03)


def test_nodata_holds_the_nearest_value():
    pixels = PHOTO[..., 0].astype(float)
    pixels[:, 40:70] = np.nan
    image = prepare_array(pixels)
    rows, columns = distance_transform_edt(~image.valid, return_indices=True)[1]
    assert np.array_equal(image.channels, image.channels[:, rows, columns])


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (5, 5, 3), (1, 4000), (4000, 1, 3), (3, 4, 7)])
@pytest.mark.parametrize("scale", [None, 0.3, 2.5])
@pytest.mark.parametrize("nodata", [0, 0.5, 1])
def test_degenerate_shapes_give_finite_contiguous_channels(shape, scale, nodata):
    array = np.ma.array(RNG(0).random(shape), mask=RNG(1).random(shape) < nodata)
    image = prepare_array(array, scale=scale)
    assert np.isfinite(image.channels).all()
    assert image.channels.flags.c_contiguous
    assert image.valid.shape == image.shape


def test_megapixels_and_scale_set_the_working_shape():
    pixels = np.zeros((1000, 2000), np.uint8)
    reduced = prepare_array(pixels, megapixels=0.02)
    assert (reduced.shape, reduced.scale) == ((100, 200), pytest.approx(0.1))
    assert prepare_array(pixels, megapixels=3).scale == 1
    assert prepare_array(pixels[:10, :20], scale=3).shape == (30, 60)
