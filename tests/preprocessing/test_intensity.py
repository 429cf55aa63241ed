import cv2
import numpy as np
import pytest
from skimage import data

import segcore
from segcore.core.raster import Raster
from segcore.io.images import read_raster
from segcore.preprocessing import intensity
from segcore.preprocessing.display import render_raster
from segcore.preprocessing.intensity import estimate_normalisation
from segcore.preprocessing.working_image import prepare_image
from segcore.regions.upsampling.labels import upsample_labels

RNG = np.random.default_rng
SHAPE = (300, 300)
ROWS, COLUMNS = np.indices(SHAPE)
NOISE = RNG(0).normal(size=SHAPE)


def draw_nuclei(*centres, radius=9):
    discs = [np.hypot(ROWS - y, COLUMNS - x) < radius for y, x in centres]
    return cv2.GaussianBlur(np.any(discs, axis=0) * 1.0, (0, 0), 1.5)


SPARSE_NUCLEI = draw_nuclei((60, 200), (150, 120), (100, 260))
FIELDS = (ROWS // 100 * 4 + COLUMNS // 75) * 5 % 12
IMAGES = {
    "photo": data.astronaut()[:300, 100:400] * 1.0,
    "texture": data.gravel()[:300, :300] * 1.0,
    "fields": 290 + FIELDS + 0.3 * NOISE,
    "noisy fields": 290 + FIELDS + 2 * NOISE,
    "flat fields": 290.0 + FIELDS,
    "few nuclei": 100 + 200 * SPARSE_NUCLEI + 4 * NOISE,
}
BLOB = np.cos(np.minimum(np.hypot(ROWS - 220, COLUMNS - 220) / 37, 1) * np.pi / 2).round(9) ** 2
OPACITIES = {
    "bar": (abs(ROWS - 280) < 4) & (abs(COLUMNS - 230) < 40),
    "fill": ROWS + COLUMNS < 94,
    "debris": (BLOB > 0) * (1 + NOISE / 20),
    "cloud": BLOB,
    "reflectors": (ROWS % 31 < 3) & (COLUMNS % 29 < 3),
    "salt": RNG(1).random(SHAPE) < 0.03,
}


def add_outlier(pixels, opacity, gain):
    pixels = np.atleast_3d(pixels)
    return pixels + opacity[..., None] * (pixels.mean() + gain * np.ptp(pixels) - pixels)


def compute_lightness(array, **settings):
    return prepare_image(read_raster(array), **settings).channels[0]


@pytest.mark.parametrize("image_name", IMAGES)
@pytest.mark.parametrize("outlier_type", OPACITIES)
@pytest.mark.parametrize("gain", [5, 1e30, -300])
def test_outlier_does_not_change_other_pixels(image_name, outlier_type, gain):
    clean, uncovered = read_raster(IMAGES[image_name]), OPACITIES[outlier_type] == 0
    changed = read_raster(add_outlier(IMAGES[image_name], OPACITIES[outlier_type], gain))
    before, after = prepare_image(clean).channels, prepare_image(changed).channels
    # Specks cover some noise extremes and connect others, which shifts the range slightly.
    assert np.abs(after - before)[:, uncovered].mean() < (
        6 if outlier_type in ("salt", "reflectors") else 2
    )
    assert np.abs(after[0] - 50).max() < 82
    assert (
        np.abs(
            render_raster(changed)[uncovered] - render_raster(clean)[uncovered].astype(int)
        ).mean()
        < 15
    )


def test_outlier_exceeds_the_brightest_region():
    pixels = np.where(COLUMNS < 150, 100, 200)
    pixels[50:56, 200:206] = 4000
    image = prepare_image(read_raster(pixels))
    assert image.channels[0, 0, [0, -1]] == pytest.approx([0, 100])
    assert image.channels[0, 52, 202] > 125
    assert np.array_equal(image.outliers, pixels == 4000)


def test_large_low_contrast_data_bar_is_excluded_from_the_range():
    grains = (100 + 4 * FIELDS + 2 * NOISE).astype(np.uint8)
    bar = np.zeros((60, 300), np.uint8)
    cv2.putText(bar, "5.0 kV x2000", (9, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, 160, 2, cv2.LINE_AA)
    assert (
        np.abs(compute_lightness(np.vstack([grains, bar]))[:300] - compute_lightness(grains)).mean()
        < 0.1
    )


@pytest.mark.parametrize(
    "background",
    [
        4 * NOISE,
        0 * NOISE,
        RNG(0).poisson(0.05, SHAPE),
        NOISE + 30 * np.exp(-((ROWS - 150) ** 2 + (COLUMNS - 150) ** 2) / 150**2),
        NOISE + 100 * cv2.GaussianBlur(SPARSE_NUCLEI, (0, 0), 15),
        NOISE + 20 * draw_nuclei((250, 40), (200, 200), radius=2),
    ],
    ids=["noise", "flat", "photons", "shading", "glow", "dust"],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_sparse_nuclei_are_included_in_the_range(background, sign):
    lightness = compute_lightness(sign * (500 * SPARSE_NUCLEI + background))
    assert (
        np.percentile(lightness[SPARSE_NUCLEI == 0], 99)
        - np.percentile(lightness[SPARSE_NUCLEI == 0], 1)
        < 10
    )
    assert 80 < sign * (lightness[SPARSE_NUCLEI > 0.99].mean() - np.median(lightness)) <= 100


@pytest.mark.parametrize("count", [1, 200])
def test_small_objects_missed_by_subsampling_are_included_in_the_range(monkeypatch, count):
    monkeypatch.setattr(intensity, "SAMPLE_PIXELS", 3000)
    pixels = 100 + NOISE + (count > 1) * COLUMNS / 30
    for y, x in RNG(0).integers(297, size=(count, 2)):
        pixels[y : y + 3, x : x + 3] = 900
    lightness = compute_lightness(pixels)
    assert lightness[pixels == 900].min() > 99
    assert np.median(lightness) < 2


@pytest.mark.parametrize("looks", [1, 4, 16])
def test_speckle_is_normalised_logarithmically(looks):
    power = 1.5**FIELDS * RNG(0).gamma(looks, size=SHAPE) * (1 + 1e4 * OPACITIES["reflectors"])
    assert np.abs(compute_lightness(power) - compute_lightness(10 * np.log10(power))).max() < 1


def test_normalisation_is_cached_and_applies_to_any_window():
    raster = read_raster(add_outlier(IMAGES["photo"], OPACITIES["cloud"], 9))
    normalisation = estimate_normalisation(raster)
    assert estimate_normalisation(raster) is normalisation
    assert estimate_normalisation(raster, [2]) != normalisation
    window = Raster(raster.pixels[200:, 150:], None, rgb=True)
    assert np.array_equal(
        normalisation.compute_grey_levels(window),
        normalisation.compute_grey_levels(raster)[:, 200:, 150:],
    )
    assert np.array_equal(
        normalisation.compute_excess(window), normalisation.compute_excess(raster)[:, 200:, 150:]
    )


def test_upsampled_borders_align_with_edges_despite_an_outlier():
    disc = np.hypot(ROWS - 120, COLUMNS - 140) < 70
    raster = read_raster(add_outlier(100 + 20 * disc + NOISE, OPACITIES["bar"], 1e4))
    labels = upsample_labels(disc[5::10, 5::10].astype(np.int32) + 1, raster)
    assert np.count_nonzero((labels == 2) != disc) < 100


@pytest.mark.parametrize(
    ("name", "reference", "settings"),
    [
        ("nuclei_bar.tif", "nuclei_plain.tif", {"region_size": 22}),
        ("nuclei_dim_bar.png", "nuclei_plain.tif", {"region_size": 22}),
        ("nuclei_debris.tif", "nuclei_plain.tif", {"region_size": 22}),
        ("discs_spots.tif", "discs_plain.tif", {}),
        ("radar_linear.tif", "radar_db.tif", {}),
        ("fill_9999.tif", "fill_zero.tif", {}),
        ("camera_nan.tif", "camera_plain.tif", {}),
    ],
)
def test_sample_files_match_the_region_count_of_their_references(
    test_data, name, reference, settings
):
    directory = test_data / "cases/intensity"
    region_count, expected = (
        segcore.segment(directory / file_name, **settings).max() for file_name in (name, reference)
    )
    assert expected >= 7
    assert region_count == pytest.approx(expected, rel=0.15)


@pytest.mark.filterwarnings("error")
def test_any_array_gets_finite_channels():
    rng = RNG(0)
    for _ in range(400):
        shape = (*rng.choice([1, 2, 5, 9, 40], 2), rng.choice([1, 3, 5]))
        values = rng.choice([0, 1, 2, 1e3, -1e30, 1e308], shape, p=rng.dirichlet(np.full(6, 0.2)))
        values += rng.choice([0, 1]) * rng.random(shape)
        values[rng.random(shape[:2]) < rng.choice([0, 0.3, 0.9])] = np.nan
        raster = read_raster(values)
        assert np.isfinite(prepare_image(raster).channels).all()
        assert render_raster(raster).shape == (*shape[:2], 3)
