import numpy as np
import pytest
from skimage import data, measure

import segcore
from segcore.io.images import open_image
from segcore.methods.model_based.image_statistics import compute_image_statistics
from segcore.methods.model_based.settings import OBJECTS_MODEL
from segcore.methods.objects.assembly import fill_holes
from segcore.methods.objects.fragments import ObjectFragments
from segcore.training.synthetic.nuclei import generate_nuclei

COINS = data.coins()  # 24 of them, 35 to 65 pixels wide


def segment_objects(image, **settings):
    return segcore.segment(image, "objects", **settings)


def estimate_diameter(image):
    return compute_image_statistics(
        open_image(image), None, objects_model=OBJECTS_MODEL, allow_whole_image=False
    ).diameter


def compute_f1(labels, ground_truth):
    return segcore.evaluate(labels, ground_truth, boundaries=False)["f1"]


@pytest.mark.parametrize("image", [COINS, 255 - COINS], ids=["bright", "dark"])
def test_all_coins_are_detected_on_background(image):
    labels = segment_objects(image)
    assert np.count_nonzero(np.bincount(labels.ravel())[1:] > 900) == 24
    assert labels.max() == measure.label(labels).max() <= 25  # a corner may be a false positive
    assert 0.3 < (labels > 0).mean() < 0.37


@pytest.mark.parametrize(("width", "count"), [(8, 60), (25, 40), (90, 12), (300, 4)])
def test_diameter_is_estimated_and_touching_objects_are_separated(width, count):
    size = int(width * (2 + 2.2 * count**0.5))
    frame, ground_truth = generate_nuclei(count, seed=5, size=size, diameter=width, touching=0.4)
    assert estimate_diameter(frame) == pytest.approx(width, rel=0.55)
    assert compute_f1(segment_objects(frame), ground_truth - 1) > 0.93


def test_diameter_of_sparse_small_objects_is_estimated():
    frame, _ = generate_nuclei(5, seed=1, size=2100, diameter=14, noise=0.05)
    assert estimate_diameter(frame) == pytest.approx(14, rel=0.4)


@pytest.mark.parametrize("shading", [0, 30, 300])
@pytest.mark.parametrize("seed", [0, 1])
def test_empty_well_has_no_objects(shading, seed):
    rows, columns = np.indices((300, 400)) / 200
    illumination = 1000 - shading * ((rows - 0.7) ** 2 + (columns - 1.1) ** 2)
    assert not segment_objects(np.random.default_rng(seed).poisson(illumination)).any()


def test_objects_in_one_of_six_bands_are_detected():
    frame, ground_truth = generate_nuclei(20, seed=2, size=256, diameter=24)
    bands = np.random.default_rng(0).normal(500, 10, (256, 256, 6))
    bands[..., 4] = frame
    assert compute_f1(segment_objects(bands), ground_truth - 1) > 0.93


def test_higher_detail_only_adds_objects():
    gravel = data.gravel()[:200, :200]
    strict, default, lenient = (
        segment_objects(gravel, detail=detail) for detail in (0.2, 0.5, 0.9)
    )
    assert 0 < strict.max() < default.max() < lenient.max()
    assert segcore.evaluate(default, lenient, boundaries=False)["precision"] == 1


def test_min_size_drops_exactly_the_smaller_objects():
    areas = np.bincount(segment_objects(COINS).ravel())[1:]
    kept = np.bincount(segment_objects(COINS, min_size=1500).ravel())[1:]
    assert kept.tolist() == areas[areas >= 1500].tolist() != areas.tolist()


def test_scattered_nodata_is_excluded_and_splits_no_object():
    image = COINS.astype(float)
    image[np.random.default_rng(0).random(image.shape) < 0.02] = np.nan
    labels = segment_objects(image)
    assert not labels[np.isnan(image)].any()
    assert segcore.evaluate(labels, segment_objects(COINS), boundaries=False)["recall"] == 1
    assert labels.max() <= 25  # a corner may be a false positive


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (1, 4000), (90, 60, 3), (40, 40, 6)])
def test_constant_and_nodata_images_have_no_objects(shape):
    assert not segment_objects(np.full(shape, 7, np.uint8)).any()
    assert not segment_objects(np.full(shape, np.nan)).any()


def test_fragment_moments_match_regionprops():
    rows, columns = np.indices((40, 60))
    depth = np.maximum(*(1 - np.hypot(rows - 20, (columns - x) / 1.5) / 10 for x in (18, 42)))
    maps = np.float32([depth > 0, depth.clip(0), 0 * depth, 0 * depth])
    fragments = ObjectFragments.from_maps(maps, np.ones((40, 60), bool))
    assert fragments.graph.edges.tolist() == [[1, 2]]
    for row, region in zip(
        fragments.graph.regions[1:], measure.regionprops(fragments.labels), strict=True
    ):
        y, x, _, xx, _ = row[9:14] / row[0]
        assert (row[0], y, x) == pytest.approx((region.area, *region.centroid))
        assert xx - x * x == pytest.approx(region.inertia_tensor[0, 0] + 1 / 12)


@pytest.mark.parametrize(("name", "min_f1"), [("nuclei", 0.8), ("particles", 0.8)])
def test_median_f1_on_training_images_exceeds_threshold(test_data, name, min_f1):
    directory = test_data / "objects" / name
    images = sorted((directory / "images/train").iterdir())[:8]
    scores = [
        compute_f1(segment_objects(path), directory / "truth/train" / f"{path.stem}.png")
        for path in images
    ]
    assert np.median(scores) > min_f1


def test_hole_is_filled_only_if_one_object_encloses_it():
    rows = ["1111022330", "1001020030", "1111022330", "0004040000", "0004440000"]
    labels = np.int32([list(map(int, row)) for row in rows])
    expected = labels.copy()
    expected[1, 1:3] = 1
    assert np.array_equal(fill_holes(labels), expected)
