import numpy as np
import pytest

import segcore
from segcore.tiling import volume_labels
from tests.helpers.volumes import DIAMETER, render_balls


def segment_volume(volume, anisotropy, **settings):
    settings = {"axes": "ZYX", "region_size": DIAMETER} | settings
    spacing = {"pixel_size": "1 um", "z_step": f"{anisotropy} um"}
    return segcore.segment(volume, "objects", **spacing, **settings)


def compute_f1(labels, ground_truth):
    return segcore.evaluate(labels, ground_truth, axes="ZYX", boundaries=False)["f1"]


@pytest.mark.parametrize("anisotropy", [1, 4])
def test_each_ball_is_one_object_although_the_signal_fades(anisotropy):
    volume, ground_truth = render_balls(anisotropy)
    fading = np.geomspace(1, 0.1, len(volume))[:, None, None]
    labels = segment_volume(100 + (volume - 100) * fading, anisotropy)
    assert (labels.max(), compute_f1(labels, ground_truth)) == (12, 1)


@pytest.mark.parametrize("has_spacing", [True, False])
@pytest.mark.parametrize(
    ("anisotropy", "planes"), [(1, [19, 20]), (2, [9, 10, 11]), (4, [4, 5] * 4)]
)
def test_a_stack_thinner_than_its_objects_has_one_label_for_each(anisotropy, planes, has_spacing):
    volume, ground_truth = (array[planes] for array in render_balls(anisotropy))
    if has_spacing:
        labels = segment_volume(volume, anisotropy)
    else:
        labels = segcore.segment(volume, "objects", axes="ZYX")
    assert (labels.max(), compute_f1(labels, ground_truth)) == (6, 1)


def test_blocks_are_stitched_equally_on_any_number_of_cores(monkeypatch):
    volume, ground_truth = render_balls(1, shape=(80, 64, 96))
    volume, ground_truth = (np.roll(array, 20, axis=0) for array in (volume, ground_truth))
    labels = segment_volume(volume, 1, tile_size=64)  # the seams cut through balls
    assert (labels.max(), compute_f1(labels, ground_truth)) == (12, 1)
    monkeypatch.setattr(volume_labels, "_SLAB_VOXELS", 7 * 64 * 96)
    assert np.array_equal(segment_volume(volume, 1, tile_size=64, cores=3), labels)


def test_time_points_are_separate_volumes_in_any_axis_order():
    volume = render_balls(4)[0]
    movie = np.stack([volume, np.full_like(volume, 110), volume[:, ::-1]], axis=1)
    labels = segment_volume(movie, 4, axes="ZTYX")
    assert [frame.max() for frame in labels.swapaxes(0, 1)] == [12, 0, 12]


def test_nodata_is_unlabelled():
    volume = render_balls(4)[0].astype(np.float32)
    volume[:, :, 64:] = np.nan
    labels = segment_volume(volume, 4)
    assert (labels.max(), labels[:, :, 64:].max()) == (8, 0)


def test_planes_each_numbers_every_plane_from_one():
    labels = segment_volume(render_balls(4)[0][4:11:6], 4, planes="each")
    assert [plane.max() for plane in labels] == [6, 6]


def test_a_missing_spacing_is_estimated_and_reported(caplog):
    volume, ground_truth = render_balls(4)
    prediction = segcore.Segmenter("objects").predict(volume, axes="ZYX")
    assert prediction.candidates.anisotropy == pytest.approx(4, rel=0.4)
    assert "Set `pixel_size` and `z_step`" in caplog.text
    assert compute_f1(prediction.select_labels(), ground_truth) == 1
