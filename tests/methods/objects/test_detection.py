"""No object in an empty image, and none lost to its brightness."""

import cv2
import numpy as np
import pytest

import segcore
from segcore.io.images import open_image
from segcore.methods.model_based.image_statistics import compute_image_statistics
from segcore.training.synthetic.acquisition import generate_empty_field
from segcore.training.synthetic.nuclei import generate_nuclei


def count_matches(labels, ground_truth):
    """Count the true objects that a label overlaps at an intersection over union above 0.5."""
    overlaps = np.zeros((labels.max() + 1, ground_truth.max() + 1))
    np.add.at(overlaps, (labels, ground_truth), 1)
    unions = overlaps.sum(axis=0) + overlaps.sum(axis=1, keepdims=True) - overlaps
    return np.count_nonzero((2 * overlaps > unions)[1:, 1:])


@pytest.mark.parametrize("name", ["glass.jpg", "empty_real.png", "empty_vignette.tif"])
def test_empty_case_has_no_objects(test_data, name):
    assert not segcore.segment(test_data / "cases/detection" / name, "objects").any()


@pytest.mark.parametrize(
    ("name", "min_matches", "max_count"),
    [
        ("few_photons.tif", 38, 47),
        ("tissue_on_glass.jpg", 22, 40),
        ("chromocentres.tif", 23, 28),
        ("dim_and_bright.tif", 30, 40),
        ("fading.tif", 26, 40),
        ("rings.tif", 23, 27),
    ],
)
def test_difficult_case_is_detected_in_every_plane(test_data, name, min_matches, max_count):
    path = test_data / "cases/detection" / name
    ground_truth = cv2.imread(path.with_name(f"{path.stem}_truth.png"), cv2.IMREAD_UNCHANGED)
    labels = segcore.segment(path, "objects", planes="each")
    for plane in labels.reshape(-1, *ground_truth.shape):
        assert count_matches(plane, ground_truth) >= min_matches
        assert len(np.unique(plane)) - 1 <= max_count


def test_generated_empty_fields_have_no_objects():
    rng = np.random.default_rng(2**40)
    fields = [generate_empty_field(rng, 128) for _ in range(12)]
    assert sum(segcore.segment(field.squeeze(), "objects").max() for field in fields) == 0


@pytest.mark.parametrize("case", ["few_photons", "dim_half"])
def test_nuclei_are_detected_at_low_signal(case):
    _, ground_truth = generate_nuclei(24, seed=3, size=256, diameter=22)
    ground_truth = ground_truth - 1
    brightness = {"few_photons": 2, "dim_half": np.where(ground_truth % 2, 5000, 150)}[case]
    signal = cv2.GaussianBlur(brightness * (ground_truth > 0).astype(float), (0, 0), 0.7)
    image = np.random.default_rng(0).poisson(signal + 0.1).astype(np.uint16)
    assert count_matches(segcore.segment(image, "objects"), ground_truth) >= 21


def test_region_size_with_a_unit_equals_the_same_size_in_pixels():
    image, _ = generate_nuclei(8, seed=3, size=128, diameter=20)
    labels = segcore.segment(image, "objects", region_size="8 um", pixel_size="250 nm")
    assert np.array_equal(labels, segcore.segment(image, "objects", region_size=32))
    with pytest.raises(segcore.DataError, match="no pixel size"):
        segcore.segment(image, "objects", region_size="8 um")
    with pytest.raises(segcore.DataError, match=r"0\.008 pixels"):
        segcore.segment(image, "objects", region_size="8 um", pixel_size="1 mm")
    with pytest.raises(segcore.UsageError, match="12 um"):
        segcore.segment(image, "objects", region_size="8 furlongs")


def test_band_order_does_not_change_the_labels():
    image, ground_truth = generate_nuclei(8, seed=3, size=128, diameter=20)
    rng = np.random.default_rng(0)
    signals = [image / image.max(), *((ground_truth % n == 0) * 1.0 for n in (2, 3, 5))]
    bands = np.dstack(signals) + rng.normal(0, 0.02, (128, 128, 4))
    labels = segcore.segment(bands, "objects")
    assert labels.any()
    assert np.array_equal(labels, segcore.segment(bands[..., [2, 0, 3, 1]], "objects"))


def test_a_fixed_intensity_range_gets_no_gamma():
    pixels = np.zeros((64, 64), np.uint16)
    pixels[8:40, 8:40] = 50
    image = open_image(pixels)
    statistics = compute_image_statistics(
        image, None, allow_whole_image=False, intensity_range=(0, 1000)
    )
    assert statistics.flow_normalisation == statistics.normalisation
