import geff
import numpy as np
import pandas as pd
import pytest
import tifffile
from ctc_metrics import evaluate_sequence
from geff.validate.data import ValidationConfig

from segcore.analysis.tracking.linking import link_frames
from segcore.analysis.tracking.tables import summarise_frames, summarise_tracks
from segcore.core.tracks import relabel_frame
from segcore.io.writers.ctc import write_ctc
from segcore.io.writers.geff import write_geff

# Track 1 misses frame 1, and then divides into tracks 3 and 4.
LINKS = pd.DataFrame(
    [
        (0, 5, 1, 0, 0.0, 0.0),
        (0, 6, 2, 0, 9.0, 9.0),
        (1, 1, 2, 0, 9.0, 6.0),
        (2, 1, 1, 0, 3.0, 2.0),
        (2, 2, 2, 0, 9.0, 9.0),
        (3, 1, 3, 1, 2.0, 2.0),
        (3, 2, 4, 1, 4.0, 2.0),
    ],
    columns=["t", "label", "track_id", "parent_track_id", "y", "x"],
)


def draw_points(values):
    frames = np.zeros((4, 10, 10), np.uint16)
    frames[tuple(LINKS[["t", "y", "x"]].to_numpy(int).T)] = values
    return frames


def test_track_rows_are_in_real_units():
    options = {"spacing": (1, 2), "length_unit": "um", "frame_interval": 5, "time_unit": "min"}
    expected = {
        "track_id": [1, 2, 3, 4],
        "parent_track_id": [0, 0, 1, 1],
        "lineage_id": [1, 2, 1, 1],
        "daughter_count": [2, 0, 0, 0],
        "first_t": [0, 0, 3, 3],
        "last_t": [2, 2, 3, 3],
        "missed_frame_count": [1, 0, 0, 0],
        "duration_min": [10, 10, 0, 0],
        "displacement_um": [5.0, 0, 0, 0],
        "path_length_um": [5.0, 12, 0, 0],
        "speed_um_per_min": [0.5, 1.2, np.nan, np.nan],
    }
    pd.testing.assert_frame_equal(summarise_tracks(LINKS, **options), pd.DataFrame(expected))


def test_frame_rows_include_empty_frames():
    assert summarise_frames(LINKS, 5, frame_interval=2, time_unit="s").to_dict("list") == {
        "t": [0, 1, 2, 3, 4],
        "time_s": [0, 2, 4, 6, 8],
        "count": [2, 1, 2, 2, 0],
        "new_track_count": [2, 0, 0, 0, 0],
        "division_count": [0, 0, 0, 1, 0],
    }


def test_frames_are_relabelled_by_track():
    frames = draw_points(LINKS["label"])
    frames.flags.writeable = False
    relabelled = [relabel_frame(frame, LINKS, t) for t, frame in enumerate(frames)]
    np.testing.assert_array_equal(relabelled, draw_points(LINKS["track_id"]))


@pytest.mark.parametrize("depth", [None, 3])
def test_ctc_export_equals_a_handwritten_ground_truth(tmp_path, depth):
    frames, expected = draw_points(LINKS["label"]), draw_points([1, 2, 2, 3, 2, 4, 5])
    if depth:
        frames, expected = (np.stack([movie] * depth, axis=1) for movie in (frames, expected))
    reference = tmp_path / "GT" / "TRA"
    reference.mkdir(parents=True)
    (reference / "man_track.txt").write_text("1 0 0 0\n2 0 2 0\n3 2 2 1\n4 3 3 3\n5 3 3 3\n")
    for t, frame in enumerate(expected):
        tifffile.imwrite(reference / f"man_track{t:03d}.tif", frame, photometric="minisblack")
    write_ctc(tmp_path / "RES", LINKS, iter(frames))
    scores = evaluate_sequence(
        str(tmp_path / "RES"), str(reference.parent), ["Valid", "TRA", "LNK"], threads=1
    )
    assert (scores["Valid"], scores["TRA"], scores["LNK"]) == (1, 1, 1)


def test_ctc_masks_sort_by_time_beyond_1000_frames(tmp_path):
    write_ctc(tmp_path, LINKS, np.zeros((1001, 2, 2), np.uint8))
    names = sorted(path.name for path in tmp_path.glob("*.tif"))
    assert names == [f"mask{t:04d}.tif" for t in range(1001)]


def test_geff_library_reads_the_lineage_graph(tmp_path):
    path = tmp_path / "tracks.geff"
    write_geff(path, LINKS, spacing=(1, 2), length_unit="micrometer")
    graph, metadata = geff.read(path, data_validation=ValidationConfig(graph=True, tracklet=True))
    assert sorted(graph.edges) == [(0, 3), (1, 2), (2, 4), (3, 5), (3, 6)]
    assert dict(graph.nodes(data=True)) == LINKS.to_dict("index")
    assert [(axis.name, axis.scale, axis.scaled_unit) for axis in metadata.axes] == [
        ("t", 1, "frame"),
        ("y", 1, "micrometer"),
        ("x", 2, "micrometer"),
    ]


def test_outputs_of_a_movie_without_objects(tmp_path):
    frames = np.zeros((2, 3, 4, 4), np.uint8)
    links = link_frames(frames)
    assert summarise_tracks(links).empty
    assert summarise_frames(links, 2)["count"].tolist() == [0, 0]
    write_ctc(tmp_path / "ctc", links, frames)
    assert (tmp_path / "ctc" / "res_track.txt").read_text() == ""
    write_geff(tmp_path / "tracks.geff", links)
    assert len(geff.read(tmp_path / "tracks.geff")[0]) == 0
