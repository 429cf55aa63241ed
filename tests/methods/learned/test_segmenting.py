import cv2
import numpy as np
import pytest
from skimage import data

import segcore
from segcore.config.pipelines import build_segmentation_steps
from segcore.io.images import open_image
from segcore.methods.learned.boundary_maps import predict_boundary_maps
from segcore.methods.learned.encoder_features import EncoderFeatures
from segcore.methods.learned.settings import LearnedSettings
from segcore.methods.learned.superpixel_features import compute_superpixel_features
from segcore.methods.model_based.image_statistics import compute_image_statistics
from segcore.methods.model_based.settings import SURVEY_MODEL
from segcore.models.model_file import read_model
from segcore.models.predictor import Predictor
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import IMAGE, compute_step
from segcore.regions.labels import label_components
from segcore.regions.statistics import compute_histograms
from segcore.training.synthetic.mosaics import generate_mosaic
from segcore.training.synthetic.nuclei import generate_nuclei

ROWS, COLUMNS = np.indices((150, 200))
DISC = np.hypot(ROWS - 70, COLUMNS - 90) < 40
PHOTO = data.coffee()[::2, ::2]


def compute_covering(labels, ground_truth):
    return segcore.evaluate(labels, [ground_truth], boundaries=False)["covering"]


def test_flat_shapes_are_segmented_exactly():
    ground_truth = np.where(DISC, 4, 2 * (ROWS > 75) + (COLUMNS > 101))
    colours = np.uint8([[200, 30, 30], [30, 200, 30], [30, 30, 200], [220, 220, 40], [250] * 3])
    assert compute_covering(segcore.segment(colours[ground_truth]), ground_truth) == 1


def test_noisy_disc_gives_two_regions():
    image = 90 + 70 * DISC + np.random.default_rng(0).normal(0, 20, DISC.shape)
    labels = segcore.segment(image)
    assert labels.max() == 2
    assert compute_covering(labels, DISC) > 0.99


def test_noisy_disc_border_is_not_longer_than_the_true_border():
    image = 90 + 70 * DISC + np.random.default_rng(0).normal(0, 30, DISC.shape)
    labels = segcore.segment(image, regions=2)
    length, true_length = (
        sum((np.diff(m, axis=a) != 0).sum() for a in (0, 1)) for m in (labels, DISC)
    )
    assert length < 1.06 * true_length


def test_textures_are_separated():
    image, ground_truth = generate_mosaic(4, seed=3, size=320, colour=False)
    assert compute_covering(segcore.segment(image), ground_truth) > 0.85


def test_boundary_in_any_of_eight_bands_is_detected():
    bands = np.random.default_rng(0).normal(1000, 20, (*DISC.shape, 8))
    ground_truth = np.zeros(DISC.shape, int)
    for band in range(8):
        spot = np.hypot(ROWS - 40 - 70 * (band // 4), COLUMNS - 28 - 48 * (band % 4)) < 18
        bands[spot, band] += 200
        ground_truth[spot] = band + 1
    assert compute_covering(segcore.segment(bands), ground_truth) > 0.97


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (1, 4000), (200, 300), (90, 60, 3), (40, 40, 6)])
def test_constant_image_is_one_region(shape):
    assert (segcore.segment(np.full(shape, 7, np.uint8)) == 1).all()


@pytest.mark.parametrize("bands", [1, 3, 5])
def test_nodata_is_zero_and_separates_components(bands):
    image = np.random.default_rng(0).uniform(1, 2, (40, 60, bands))
    image[:, 20:24] = np.nan
    labels = segcore.segment(image, regions=1)
    assert np.array_equal(labels[0], np.repeat([1, 0, 2], [20, 4, 36]))
    assert (labels == labels[0]).all()
    assert not segcore.segment(np.full_like(image, np.nan)).any()


@pytest.mark.parametrize(
    ("pad", "touches_image_edge", "expected_length"),
    [(0, True, 700), (10, True, 700), (0, False, 0)],
)
def test_frame_contact_counts_nodata_but_not_tile_edges(pad, touches_image_edge, expected_length):
    lab = np.pad(np.float32([100 * DISC, 0 * DISC, 0 * DISC]), [(0, 0), (pad, pad), (pad, pad)])
    valid, model = np.pad(np.ones_like(DISC), pad), read_model(LearnedSettings().model_file)
    features = compute_superpixel_features(
        predict_boundary_maps(lab, valid, EncoderFeatures(), model),
        None,
        256,
        touches_image_edge=touches_image_edge,
    )
    assert features.means["frame"][1:, 0] @ features.areas[1:] == pytest.approx(
        expected_length, abs=1
    )


def test_many_components_do_not_exhaust_min_superpixels():
    image = 1.0 + DISC
    image[:, 140::2] = image[::2, 140:] = np.nan
    assert compute_covering(segcore.segment(image)[:, :140], DISC[:, :140]) == 1


@pytest.mark.parametrize("regions", [1, 2, 17, 256, 3000])
def test_regions_setting_gives_that_many_connected_regions(regions):
    labels = segcore.segment(PHOTO, regions=regions)
    assert labels.max() == label_components(labels).max() == regions


def test_region_count_is_limited_by_pixel_count():
    flat = np.zeros((5, 5), np.uint8)
    assert [segcore.segment(flat, regions=n).max() for n in (10, 25, 99)] == [10, 25, 25]


def test_detail_selects_from_one_nested_hierarchy():
    steps, results = LearnedSettings().build_steps(ImageSettings()), {IMAGE: PHOTO}
    image, step = steps.working_image, steps.candidates
    candidates = compute_step(step, results)
    for finer, coarser in zip(candidates.lookups, candidates.lookups[1:], strict=False):
        assert len(set(zip(finer, coarser, strict=True))) == finer.max() + 1
    cuts = [
        compute_step(LearnedSettings(detail=d).build_selection_step(image, step), results)
        for d in (0.2, 0.5, 0.8)
    ]
    assert cuts[0].lookup.max() < cuts[1].lookup.max() < cuts[2].lookup.max()


def test_cut_settings_do_not_change_candidate_steps():
    def list_step_settings(method):
        return [
            step.settings
            for step in build_segmentation_steps(
                ImageSettings(), method
            ).candidates.iter_ancestors()
        ]

    assert (
        list_step_settings(LearnedSettings())
        == list_step_settings(LearnedSettings(regions=200))
        == list_step_settings(LearnedSettings(detail=0.9))
    )


@pytest.mark.parametrize(
    ("width", "options"),
    [(25, {}), (25, {"dark": True, "noise": 0.4}), (25, {"touching": 0.3}), (12, {}), (60, {})],
)
@pytest.mark.parametrize("is_diameter_given", [True, False])
def test_nuclei_are_detected(width, options, is_diameter_given):
    frame, ground_truth = generate_nuclei(40, seed=5, size=20 * width, diameter=width, **options)
    labels = segcore.segment(frame, region_size=width if is_diameter_given else "auto")
    intersections = compute_histograms(labels, ground_truth, labels.max(), ground_truth.max() + 1)[
        1:, 1:
    ]
    iou = intersections / (
        intersections.sum(axis=0) + intersections.sum(axis=1, keepdims=True) - intersections
    )
    assert (iou.max(axis=0)[1:] > 0.5).mean() >= 0.9
    assert labels.max() < 55


def test_large_photo_gets_whole_image_mode_and_large_plate_keeps_its_nuclei():
    photo = cv2.resize(data.coffee(), None, fx=5, fy=5, interpolation=cv2.INTER_CUBIC)
    assert compute_image_statistics(open_image(photo), SURVEY_MODEL).diameter is None
    frame, ground_truth = generate_nuclei(150, seed=3, size=1500, diameter=30)
    assert segcore.evaluate(segcore.segment(frame), ground_truth - 1, boundaries=False)["f1"] > 0.9


def test_photo_skips_fine_pyramid_levels_only_if_whole_image_mode_is_allowed(monkeypatch):
    photo, widths, predict_maps = open_image(data.astronaut()), [], Predictor.predict_maps
    monkeypatch.setattr(
        Predictor,
        "predict_maps",
        lambda predictor, x: widths.append(x.shape[2]) or predict_maps(predictor, x),
    )
    assert compute_image_statistics(photo, SURVEY_MODEL).diameter is None and max(widths) == 128
    assert (
        compute_image_statistics(photo, SURVEY_MODEL, allow_whole_image=False).diameter
        and max(widths) == 512
    )


def test_covering_on_photos_exceeds_felzenszwalb(test_data):
    directory = test_data / "bsds500"
    learned, baseline = [], []
    for path in sorted((directory / "images/train").glob("*.jpg"))[:8]:
        ground_truth = directory / "groundTruth/train" / f"{path.stem}.mat"
        for method, scores in (("learned", learned), ("felzenszwalb", baseline)):
            labels = segcore.segment(path, method)
            scores.append(segcore.evaluate(labels, ground_truth, boundaries=False)["covering"])
    assert np.mean(learned) > np.mean(baseline) + 0.07
