import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import segcore
from segcore.config.parsing import parse_settings
from segcore.config.schema import Settings
from segcore.core.errors import UsageError


def build_label_movie():
    """Object 7 moves 3 px a frame and is missed in frame 2. Object 40 divides in frame 3."""
    movie = np.zeros((6, 80, 100), np.uint16)
    for t, frame in enumerate(movie):
        frame[10:20, 10 + 3 * t : 20 + 3 * t] = 7 * (t != 2)
        frame[60:70, 10:20], frame[10:20, 80:90] = 20 + t, 39 - t
        if t < 3:
            frame[44:56, 54:66] = 40
        else:
            frame[46:54, 50:59], frame[46:54, 61:70] = 41, 42
    return movie


@pytest.fixture
def movie_project(project):
    images, labels = project.directory / "movies", project.directory / "theirs"
    project.config |= {"images": str(images), "methods": ["theirs"], "tracking": True}
    project.config["variants"] = {"theirs": {"from": str(labels)}}

    def write_movie(movie, axes="TYX"):
        for directory in (images, labels):
            directory.mkdir(exist_ok=True)
        tifffile.imwrite(images / "m.tif", movie * 9, imagej=True, metadata={"axes": axes})
        tifffile.imwrite(labels / "m.tif", movie.astype(np.int32), photometric="minisblack")

    write_movie(build_label_movie())
    project.write_movie = write_movie
    return project


def test_imported_labels_are_tracked_in_real_units(movie_project):
    movie_project.run_jobs(pixel_size="0.5 um", frame_interval="5 minutes")
    run = segcore.open_run(movie_project.output)
    assert run.frames["count"].tolist() == [4, 4, 3, 5, 5, 5]
    assert run.frames["division_count"].tolist() == [0, 0, 0, 1, 0, 0]
    assert run.frames["time_min"].tolist() == [0, 5, 10, 15, 20, 25]
    regions = run.regions.set_index("label")
    (track_id,) = set(regions.loc[7, "track_id"])
    track = run.tracks.set_index("track_id").loc[track_id]
    columns = ["duration_min", "displacement_um", "speed_um_per_min", "missed_frame_count"]
    assert track[columns].tolist() == pytest.approx([25, 7.5, 0.3, 1])
    assert set(regions.loc[[41, 42], "parent_track_id"]) == set(regions.loc[40, "track_id"])
    by_track = tifffile.imread(movie_project.output / "tracks/theirs/m.tif.tif")
    assert np.array_equal(by_track == track_id, build_label_movie() == 7)
    expected = segcore.track_objects(build_label_movie())
    pd.testing.assert_frame_equal(run.result("m.tif", "theirs").tracks[list(expected)], expected)
    assert run.regions[list(expected)].to_numpy().tolist() == expected.to_numpy().tolist()


def test_volumes_are_tracked(movie_project):
    movie = np.zeros((6, 8, 80, 100), np.uint16)
    movie[:, 2:6] = build_label_movie()[:, None]
    movie_project.write_movie(movie, "TZYX")
    movie_project.run_jobs(pixel_size="0.5 um", z_step="1 um", exports=["ctc"])
    run = segcore.open_run(movie_project.output)
    assert run.frames["count"].tolist() == [4, 4, 3, 5, 5, 5]
    assert run.tracks["displacement_um"].max() == pytest.approx(7.5)
    mask = tifffile.imread(movie_project.output / "ctc/theirs/m.tif_RES/mask004.tif")
    assert np.array_equal(mask > 0, movie[4] > 0)


def test_untracked_stack_has_frame_counts(movie_project):
    movie_project.run_jobs(tracking=False, frame_interval="500 ms")
    rows = movie_project.read_table("frames")
    assert [(row["t"], row["time_s"], row["count"]) for row in rows[1:3]] == [
        ("1", "0.5", "4"),
        ("2", "1", "3"),
    ]
    assert not (movie_project.output / "tracks.csv").exists()


def test_directory_exports_are_protected_like_files(movie_project):
    project = movie_project
    project.config["exports"] = ["ctc", "geff"]
    project.run_jobs()
    assert project.run_jobs() == []
    geff = pytest.importorskip("geff")
    graph, _ = geff.read(project.output / "geff/theirs/m.tif.geff")
    assert (len(graph.nodes), len(graph.edges)) == (26, 22)
    (project.output / "ctc/theirs/m.tif_RES/notes.txt").write_text("checked")
    project.run_jobs(tracking={"divisions": False})
    assert len(project.list_files("set-aside/*/ctc/theirs/m.tif_RES/*")) == 8
    assert len(project.list_files("ctc/theirs/m.tif_RES/*")) == 7
    assert len(geff.read(project.output / "geff/theirs/m.tif.geff")[0].edges) < 22
    project.run_jobs(tracking=False, exports=["labels"])
    assert len(list(project.output.glob("set-aside/*/geff/theirs/m.tif.geff"))) == 1
    project.prune()
    assert {path.parts[-3] for path in project.output.glob("set-aside/*/*/*/*")} == {"ctc"}
    assert not list(project.output.rglob("*.part"))


def test_a_mask_inside_a_directory_export_survives_a_run_and_prune(movie_project):
    project = movie_project
    project.run_jobs(exports=["ctc"])
    mask = project.output / "ctc/theirs/m.tif_RES/mask000.tif"
    expected = mask.read_bytes()
    variants = {"masked": project.config["variants"]["theirs"]}
    project.run_jobs(methods=["masked"], variants=variants, mask=str(mask))
    project.prune()
    assert mask.read_bytes() == expected


def test_tracks_follow_edited_labels(movie_project):
    movie_project.run_jobs()
    movie = build_label_movie()
    movie[2, 10:20, 16:26] = 900
    segcore.open_run(movie_project.output).result("m.tif", "theirs").save_labels(movie)
    movie_project.run_jobs()
    run = segcore.open_run(movie_project.output)
    assert run.tracks["missed_frame_count"].sum() == 0
    assert run.regions.query("label in (7, 900)")["track_id"].nunique() == 1


@pytest.mark.parametrize(
    ("axes", "tracking", "message"),
    [("ZYX", True, "needs a time axis"), ("TYX", {"max_distance": "3 um"}, "no pixel size")],
)
def test_untrackable_image_fails_with_its_cause(movie_project, axes, tracking, message):
    movie_project.write_movie(build_label_movie(), axes)
    with pytest.raises(UsageError, match="1 of 1 image failed"):
        movie_project.run_jobs(tracking=tracking)
    assert message in movie_project.read_table("failures")[0]["reason"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"exports": ["ctc"]}, "needs `tracking: true`"),
        ({"tracking": {"max_gaps": 1}}, "Did you mean 'max_gap'"),
        ({"tracking": {"max_distance": "far"}}, "tracking.max_distance cannot be 'far'"),
        ({"frame_interval": 5}, "duration with its unit"),
    ],
)
def test_invalid_settings_are_rejected(config, message):
    with pytest.raises(UsageError, match=message):
        parse_settings(Settings, config)


def build_nuclei_movie(image, labels, frame_count=8, seed=0):
    """Move, divide and bleach real nuclei on a grid, with stage drift.

    Returns:
        The TYX movie, and rows of (t, y, x, track ID, parent track ID).
    """
    rng = np.random.default_rng(seed)
    background = np.median(image[labels == 0])
    sprites = []
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        is_inside = box and all(
            s.start > 0 and s.stop < n for s, n in zip(box, labels.shape, strict=True)
        )
        if is_inside and min(labels[box].shape) >= 12:
            sprites.append((image[box] - background) * (labels[box] == label))
    pitch = 3 * max(max(sprite.shape) for sprite in sprites)
    movie, rows = np.zeros((frame_count, 4 * pitch, 5 * pitch)), []
    for index, sprite in enumerate(sprites[:12]):
        track_id, division_t = index + 1, 2 + index // 4 if index % 4 == 0 else frame_count
        centre = (np.array(divmod(index, 4)) + 0.9) * pitch
        for t in range(frame_count):
            centre += rng.normal((1, 2), 1)
            placements = [(sprite, 0, track_id, 0)]
            if t >= division_t:
                daughter = ndimage.zoom(sprite, 0.75, order=1)
                offset = daughter.shape[1] / 2 + 2 + t - division_t
                placements = [(daughter, s * offset, 100 * track_id + s, track_id) for s in (-1, 1)]
            for pixels, shift, *ids in placements:
                y, x = centre[0], centre[1] + shift
                top, left = round(y - pixels.shape[0] / 2), round(x - pixels.shape[1] / 2)
                movie[t, top : top + pixels.shape[0], left : left + pixels.shape[1]] += pixels
                rows.append((t, y, x, *ids))
    movie = movie * np.linspace(1, 0.4, frame_count)[:, None, None] + background
    movie = rng.normal(movie, image[labels == 0].std()).clip(0).astype(np.uint16)
    return movie, pd.DataFrame(rows, columns=["t", "y", "x", "track_id", "parent_track_id"])


def test_real_nuclei_are_tracked_through_motion_division_and_bleaching(project, test_data):
    directory = test_data / "objects/nuclei"
    name = "0e5edb072788.png"
    image = np.asarray(Image.open(directory / "images/val" / name).convert("L"), float)
    movie, expected = build_nuclei_movie(
        image, np.asarray(Image.open(directory / "truth/val" / name))
    )
    path = project.directory / "movie.tif"
    tifffile.imwrite(path, movie, imagej=True, metadata={"axes": "TYX", "finterval": 30})
    project.run_jobs(images=str(path), methods=["objects"], tracking=True)
    run = segcore.open_run(project.output)
    assert run.frames["count"].tolist() == expected.groupby("t").size().tolist()
    assert run.tracks["duration_s"].max() == 210
    by_track = tifffile.imread(project.output / "tracks/objects/movie.tif.tif")
    actual_ids = by_track[tuple(expected[["t", "y", "x"]].round().astype(int).to_numpy().T)]
    pairs = set(zip(expected["track_id"], actual_ids.tolist(), strict=True))
    assert len(pairs) == len(run.tracks) == len(set(actual_ids)) == 18
    actual_parents = run.tracks.set_index("track_id").loc[actual_ids, "parent_track_id"]
    assert actual_parents.tolist() == expected["parent_track_id"].map(dict(pairs) | {0: 0}).tolist()
