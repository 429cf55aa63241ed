import weakref

import numpy as np
import pandas as pd
import pytest

from segcore.analysis.tracking.linking import link_frames, track_objects
from segcore.core.errors import DataError, UsageError

CENTRES = np.array([[20, 22], [24, 70], [58, 44], [66, 96], [98, 24], [102, 72]])


def draw_balls(centres, radii=7, shape=(128, 128), spacing=1):
    """Label the balls from 1 in the order of `centres`; a radius of 0 omits one."""
    frame = np.zeros(shape, np.uint16)
    grid = np.moveaxis(np.indices(shape), 0, -1) * spacing
    for index, radius in enumerate(np.broadcast_to(radii, len(centres))):
        frame[((grid - centres[index]) ** 2).sum(axis=-1) < radius**2] = index + 1
    return frame


def draw_division(ndim=2):
    """The third ball divides between frames 1 and 2, into labels 3 and 7."""
    options, centres = {}, CENTRES
    if ndim == 3:
        options = {"shape": (12, 128, 128), "spacing": (3, 1, 1)}
        centres = np.column_stack([[15, 18, 18, 21, 15, 18], CENTRES])
    divided = np.vstack([centres, centres[2]])
    divided[[2, 6], -1] += [-7, 7]
    radii = np.full(7, 8.0)
    radii[[2, 6]] *= 0.5 ** (1 / ndim)
    before = [draw_balls(centres + t, 8, **options) for t in (0, 1)]
    return np.stack(before + [draw_balls(divided + t, radii, **options) for t in (2, 3)])


def test_tracks_follow_objects_whose_labels_change():
    frames = [draw_balls(np.roll(CENTRES, t, axis=0) + 2 * t) for t in range(5)]
    table = track_objects(np.stack(frames))
    assert list(table) == ["t", "label", "track_id", "parent_track_id"]
    assert table["track_id"].tolist() == [(i - t) % 6 + 1 for t in range(5) for i in range(6)]
    assert not table["parent_track_id"].any()


@pytest.mark.parametrize("spacing", [(1, 1), (3, 1, 1)])
def test_division_starts_two_daughter_tracks(spacing):
    table = track_objects(draw_division(len(spacing)), spacing=spacing)
    last_frame = table[table["t"] == 3]
    assert last_frame["track_id"].tolist() == [1, 2, 7, 4, 5, 6, 8]
    assert last_frame["parent_track_id"].tolist() == [0, 0, 3, 0, 0, 0, 3]


@pytest.mark.parametrize(("radius", "offset"), [(5.7, 6), (5.7, 10), (8, 9)])
def test_division_of_a_single_object(radius, offset):
    daughters = draw_balls([[60, 60 - offset], [60, 60 + offset]], radius)
    table = track_objects([draw_balls([[60, 60]], 8)] * 2 + [daughters])
    assert table["parent_track_id"].tolist() == [0, 0, 1, 1]


def test_divisions_false_gives_no_parent():
    assert not track_objects(draw_division(), divisions=False)["parent_track_id"].any()


@pytest.mark.parametrize(
    ("gap", "max_gap", "track_count"), [(1, 2, 6), (2, 2, 6), (3, 2, 7), (1, 0, 7), (4, 4, 6)]
)
def test_gap_is_closed_up_to_max_gap(gap, max_gap, track_count):
    frames = np.stack([draw_balls(CENTRES + 2 * t) for t in range(gap + 4)])
    missed = frames[2 : 2 + gap]
    missed[missed == 3] = 0
    table = track_objects(frames, max_gap=max_gap)
    assert table["track_id"].nunique() == track_count
    assert not table["parent_track_id"].any()


def test_empty_frames_are_bridged():
    frames = np.stack([draw_balls(CENTRES + t) for t in range(6)])
    frames[[0, 3, 5]] = 0
    table = track_objects(frames)
    assert table["t"].unique().tolist() == [1, 2, 4]
    assert table["track_id"].equals(table["label"])


@pytest.mark.parametrize("seed", range(3))
def test_drift_larger_than_the_object_separation(seed):
    rng = np.random.default_rng(seed)
    centres = 70 + 26 * np.indices((6, 6)).reshape(2, -1).T + rng.uniform(-7, 7, (36, 2))
    drifts = rng.uniform(-55, 55, (5, 2))
    frames = [draw_balls(centres + d + rng.normal(0, 0.7, (36, 2)), 5, (270, 270)) for d in drifts]
    table = track_objects(frames)
    assert table["track_id"].equals(table["label"])


@pytest.mark.parametrize("step", [0, 3, 12])
@pytest.mark.parametrize("count", [1, 2])
def test_few_objects(count, step):
    frames = [draw_balls([[30, 20 + step * t], [90, 100 - step * t]][:count]) for t in range(6)]
    table = track_objects(frames)
    assert table["track_id"].equals(table["label"])


def test_distant_arrival_does_not_continue_an_ended_track():
    centres = np.vstack([CENTRES, [110, 115]])
    frames = [draw_balls(centres + t % 2, [7 * (t < 3), *[7] * 5, 7 * (t >= 3)]) for t in range(5)]
    table = track_objects(frames)
    assert table["track_id"].equals(table["label"])
    assert not table["parent_track_id"].any()


@pytest.mark.parametrize(("max_distance", "track_count"), [(1.9, 18), (2.1, 6)])
def test_max_distance_is_in_the_unit_of_spacing(max_distance, track_count):
    frames = [draw_balls(CENTRES + np.array([0, 4 * t])) for t in range(3)]
    table = track_objects(frames, spacing=(0.5, 0.5), max_distance=max_distance)
    assert table["track_id"].nunique() == track_count


@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_result_is_independent_of_the_length_unit(scale):
    frames = draw_division()
    pd.testing.assert_frame_equal(link_frames(frames, spacing=(scale, scale)), link_frames(frames))


def test_large_label_values_are_preserved():
    frames = draw_division()
    table = track_objects(frames.astype(np.int64) * 2**40)
    assert table.assign(label=table["label"] // 2**40).equals(track_objects(frames))


def test_earlier_frames_are_released():
    references = []

    def generate_frames():
        for t in range(8):
            assert sum(reference() is not None for reference in references) <= 2
            frame = draw_balls(CENTRES + t)
            references.append(weakref.ref(frame))
            yield frame

    assert len(track_objects(generate_frames())) == 48


def test_movie_without_objects_gives_an_empty_table():
    assert track_objects(np.zeros((3, 8, 8), int)).shape == (0, 4)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.ones((8, 8), int), "TYX or TZYX"),
        (np.ones((2, 8, 8)), "float64"),
        (-np.ones((2, 8, 8), int), "negative"),
        ([np.ones((8, 8), int), np.ones((8, 9), int)], "Frame 1 has shape"),
        ([], "at least one frame"),
    ],
)
def test_invalid_labels_are_rejected(frames, message):
    with pytest.raises(DataError, match=message):
        track_objects(frames)


@pytest.mark.parametrize(
    "options",
    [{"spacing": (1,)}, {"spacing": (0, 1)}, {"max_gap": -1}, {"max_distance": "far"}],
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        track_objects(np.ones((2, 8, 8), int), **options)
