"""Images of several tiles or planes, compared with the same images in one."""

import numpy as np
import pytest
import tifffile
from skimage import data, measure

import segcore
from segcore.core.errors import DataError
from segcore.core.image import Image
from segcore.io.images import open_image
from segcore.io.sources import ImageSource
from segcore.methods.model_based.image_statistics import compute_image_statistics
from segcore.methods.model_based.settings import SURVEY_MODEL
from segcore.models.predictor import Predictor
from segcore.tiling import grid, sampling
from segcore.training.synthetic.nuclei import generate_nuclei

NUCLEI, GROUND_TRUTH = generate_nuclei(150, seed=1, size=720, diameter=24, touching=0.3)
METHODS = ["learned", "objects"]
ONE_TILE = 10**6


def compute_f1(labels, ground_truth):
    return segcore.evaluate(labels, ground_truth, boundaries=False)["f1"]


def is_refinement(fine, coarse):
    return len(np.unique(fine.astype(np.int64) << 32 | coarse)) == len(np.unique(fine))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("region_size", [17, 24, 34])
def test_tiled_result_matches_untiled_result(method, region_size):
    untiled, tiled = (
        segcore.segment(NUCLEI, method, region_size=region_size, tile_size=size)
        for size in (ONE_TILE, 64)
    )
    assert compute_f1(tiled, untiled) > 0.98
    assert np.array_equal(np.unique(tiled[tiled > 0]), np.arange(tiled.max()) + 1)
    assert measure.label(tiled, connectivity=1).max() == tiled.max()


def test_ring_across_all_tiles_is_one_region_and_nodata_is_zero():
    rows, columns = np.indices((700, 700))
    ground_truth = np.digitize(np.hypot(rows - 350, columns - 350), [200, 300]) + 1
    image = np.float32([0, 10, 90, 40])[ground_truth] + np.random.default_rng(0).normal(
        0, 2, ground_truth.shape
    )
    image[:20], ground_truth[:20] = np.nan, 0
    labels = segcore.segment(image, region_size=24, tile_size=320, regions=3)
    assert is_refinement(labels, ground_truth) and labels.max() == 3 and not labels[:20].any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("blank", [np.median(NUCLEI), np.nan])
def test_empty_tiles_skip_inference_and_an_isolated_object_is_found(method, blank, monkeypatch):
    image, calls, predict_maps = np.full((320, 2560), blank), [], Predictor.predict_maps
    image[:, :320] = NUCLEI[:320, :320]
    disc = np.hypot(*(np.indices((320, 320)) - 160)) < 12
    image[:, -320:] = np.where(disc, NUCLEI[GROUND_TRUTH > 1].mean(), np.median(NUCLEI))
    monkeypatch.setattr(
        Predictor, "predict_maps", lambda *arguments: calls.append(1) or predict_maps(*arguments)
    )
    labels = segcore.segment(image, method, region_size=24, tile_size=320)
    assert len(calls) <= 4  # of eight tiles
    assert (labels == labels[160, -160]).sum() == pytest.approx(disc.sum(), rel=0.2)
    assert len(np.unique(labels[:, 400:-400])) == 1


@pytest.mark.parametrize("settings", [{"working_megapixels": 0.02}, {"region_size": 14}])
def test_cuts_nest_exactly_at_source_resolution(settings):
    photo = data.coffee()[:300, :400]
    cuts = [segcore.segment(photo, regions=n, **settings) for n in (200, 40, 5)]
    assert [measure.label(cut, connectivity=1).max() for cut in cuts] == [200, 40, 5]
    assert is_refinement(cuts[0], cuts[1]) and is_refinement(cuts[1], cuts[2])


def test_preview_candidates_give_the_same_labels(monkeypatch):
    frame = NUCLEI[:300, :300]
    expected = segcore.segment(frame, region_size=24)
    monkeypatch.setattr(grid, "_MAX_CANDIDATE_PIXELS", 10_000)
    monkeypatch.setattr(grid, "_PREVIEW_PIXELS", 2_000)
    assert np.array_equal(segcore.segment(frame, region_size=24), expected)


def test_redundancy_selects_a_cut_of_the_hierarchy():
    photo = data.coffee()[::3, ::3]
    selected = segcore.segment(photo, select="redundancy")
    assert selected.max() > 1
    assert any(
        np.array_equal(selected, segcore.segment(photo, detail=n / 40)) for n in range(1, 40)
    )


def test_min_size_merges_small_regions_and_splits_none():
    photo = data.coffee()[::2, ::2]
    fine, large = (segcore.segment(photo, detail=0.8, min_size=size) for size in (None, 600))
    before, after = (np.bincount(labels.ravel())[1:] for labels in (fine, large))
    assert before.min() < 600 <= after.min() and len(after) >= np.sum(before >= 600)
    assert is_refinement(fine, large) and measure.label(large, connectivity=1).max() == large.max()
    assert is_refinement(large, segcore.segment(photo, detail=0.5, min_size=600))


@pytest.mark.parametrize("method", METHODS)
def test_planes_are_labelled_independently(method):
    windows = [np.s_[:200, :200], np.s_[200:400, :200], np.s_[:200, :200]]
    stack = np.stack([NUCLEI[window] for window in windows])
    labels = segcore.segment(stack, method, axes="TYX")
    assert labels.shape == stack.shape and np.array_equal(labels[0], labels[2])
    for plane, window in zip(labels, windows, strict=True):
        assert len(np.unique(plane[plane > 0])) == plane.max()
        assert compute_f1(plane, GROUND_TRUTH[window] - 1) > 0.8


def test_region_count_applies_per_plane():
    stack = np.stack([data.camera()[::4, ::4], data.coins()[:128, :128]])
    assert [plane.max() for plane in segcore.segment(stack, axes="ZYX", regions=7)] == [7, 7]


def test_single_focused_plane_determines_stack_range_and_diameter():
    stack = np.random.default_rng(0).normal(np.median(NUCLEI), 1, (60, 200, 200))
    stack[37] = NUCLEI[:200, :200]
    statistics = compute_image_statistics(open_image(ImageSource(stack, axes="ZYX")), SURVEY_MODEL)
    assert statistics.diameter == pytest.approx(24, rel=0.45)
    assert statistics.normalisation["curves"][0]["high"] > np.quantile(stack[37], 0.95)


@pytest.mark.parametrize(
    ("method", "settings"),
    [("objects", {}), ("learned", {}), ("felzenszwalb", {"working_megapixels": 0.03})],
)
def test_large_file_is_read_in_windows(method, settings, tmp_path, monkeypatch):
    frame, ground_truth = generate_nuclei(12, seed=2, size=1100, diameter=130)
    frame = np.float32(frame)
    frame[501:504] = np.nan
    tifffile.imwrite(tmp_path / "huge.tif", frame, tile=(128, 128))
    expected = segcore.segment(frame, method, **settings)
    for module in (grid, sampling):
        monkeypatch.setattr(module, "MAX_UNTILED_MEGAPIXELS", 0.1)
    monkeypatch.setattr(sampling, "OVERVIEW_PIXELS", 100_000)
    rasters, read = [], Image.read
    monkeypatch.setattr(Image, "read", lambda *a, **k: rasters.append(read(*a, **k)) or rasters[-1])
    monkeypatch.setattr("segcore.tiling.lazy_labels._STRIP_PIXELS", 2**17)
    labels = segcore.segment(tmp_path / "huge.tif", method, **settings)
    assert max(raster.pixels.size for raster in rasters) <= frame.size / 4
    assert not labels[501:504].any() and (method == "objects" or labels[:501].all())
    scores = [segcore.evaluate(each, ground_truth, boundaries=False) for each in (labels, expected)]
    assert scores[0]["covering"] > scores[1]["covering"] - 0.1


def test_single_plane_method_rejects_a_stack():
    with pytest.raises(DataError, match="takes one plane, and the image has 2"):
        segcore.segment(np.zeros((2, 9, 9)), "felzenszwalb", axes="ZYX")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tile_size": 10**5}, "a tile .* lower `tile_size`"),
        ({}, "the image .* raise `region_size`"),
    ],
)
def test_megapixel_limits_are_enforced(settings, message, monkeypatch):
    monkeypatch.setattr(
        f"segcore.methods.model_based.scale.MAX_{'TILE' if settings else 'WORKING'}_MEGAPIXELS", 1
    )
    with pytest.raises(DataError, match=message):
        segcore.segment(NUCLEI, region_size=8, **settings)
