import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import zarr

import segcore
from segcore.core.errors import DataError, UsageError
from segcore.store import journal
from segcore.store.layout import OutputLayout

LABEL_FILE = "labels/learned/a.png.tif"


def build_correction(dtype=np.int32):
    """Three vertical stripes of 900, 2,700 and 7,200 pixels, with gaps in their numbers."""
    return np.tile(np.repeat([200, 5, 17], [10, 30, 80]), (90, 1)).astype(dtype)


def get_areas(project, image="a.png"):
    rows = (row for row in project.read_table("regions") if row["method"] != "objects")
    return {int(row["label"]): int(row["area_px"]) for row in rows if row["image"] == image}


EXPECTED_AREAS = {5: 2700, 17: 7200, 200: 900}


def test_edited_labels_are_measured_but_never_scored(project):
    project.add_ground_truth("a.png")
    project.config |= {"exports": ["labels", "overlays", "polygons"], "classes": {"count": 2}}
    project.run_jobs()
    original_areas, other_areas = get_areas(project), get_areas(project, "b.png")
    (original_scores,) = project.read_table("scores")
    overlay = (project.output / "overlays/learned/a.png.jpg").read_bytes()

    tifffile.imwrite(project.output / LABEL_FILE, build_correction())
    saved = (project.output / LABEL_FILE).read_bytes()
    project.run_jobs()
    assert (get_areas(project), get_areas(project, "b.png")) == (EXPECTED_AREAS, other_areas)
    per_image = segcore.open_run(project.output).per_image
    assert (per_image["edited"].tolist(), per_image["regions"][0]) == ([True, False, False], 3)
    features = json.loads((project.output / "polygons/learned/a.png.geojson").read_text())
    assert {item["properties"]["label"] for item in features["features"]} == {5, 17, 200}
    assert (project.output / "overlays/learned/a.png.jpg").read_bytes() != overlay
    (scores,) = project.read_table("scores")
    assert scores | {"regions": 0, "seconds": 0} == original_scores | {"regions": 0, "seconds": 0}
    assert project.run_jobs() == []
    project.run_jobs("verify")
    assert (project.output / LABEL_FILE).read_bytes() == saved

    (project.output / LABEL_FILE).unlink()
    project.run_jobs()
    assert get_areas(project) == original_areas
    assert not segcore.open_run(project.output).per_image["edited"].any()


@pytest.mark.parametrize(
    ("dtype", "options"),
    [(np.int64, {}), (np.uint8, {"imagej": True}), (">f4", {"imagej": True, "byteorder": ">"})],
)
def test_labels_are_accepted_as_other_programs_save_them(project, dtype, options):
    project.config |= {"limit": 1, "pixel_size": "2 um"}
    project.run_jobs()
    tifffile.imwrite(project.output / LABEL_FILE, build_correction(dtype), **options)
    project.run_jobs()
    assert get_areas(project) == EXPECTED_AREAS
    assert float(project.read_table("regions")[0]["area_um2"]) == 4 * 2700


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (build_correction().T, "120×90 pixels, but its label file is 90×120"),
        (np.stack([build_correction()] * 2), "that of its label file is 2"),
        (build_correction(np.float32) / 2, "whole numbers"),
        (-build_correction(), "must not be negative"),
    ],
)
def test_unusable_edit_is_reported_and_kept(project, labels, message):
    project.config["limit"] = 1
    project.run_jobs()
    areas = get_areas(project)
    tifffile.imwrite(project.output / LABEL_FILE, labels)
    with pytest.raises(UsageError, match="1 of 1 image failed"):
        project.run_jobs()
    (failure,) = project.read_table("failures")
    assert message in failure["reason"]
    assert LABEL_FILE in failure["reason"]
    assert np.array_equal(project.read_labels("a.png"), labels)
    assert get_areas(project) == areas


def test_saved_correction_counts_until_the_settings_change(project):
    project.config |= {"methods": ["learned", "objects"], "compartments": {"ring": {"expand": 2}}}
    project.run_jobs()
    run = segcore.open_run(project.output)
    result = run.result("a.png", "learned")
    with pytest.raises(DataError, match=r"shape \(120, 90\)"):
        result.save_labels(build_correction().T)
    assert (result.is_edited, run.list_edited_images("learned")) == (False, [])
    result.save_labels(build_correction() * (build_correction() != 5))
    assert (result.is_edited, run.list_edited_images("learned")) == (True, ["a.png"])
    project.run_jobs()
    assert get_areas(project) == {17: 7200, 200: 900}
    ring = tifffile.imread(project.output / "compartments/ring/learned/a.png.tif")
    assert set(np.unique(ring)) == {0, 17, 200}

    project.run_jobs(learned={"regions": 4})
    assert list(get_areas(project)) == [1, 2, 3, 4]
    (path,) = project.output.glob(f"set-aside/*/{LABEL_FILE}")
    assert set(np.unique(tifffile.imread(path))) == {0, 17, 200}


def test_correction_outlasts_analyses_calibration_and_exports(project):
    project.config |= {"limit": 1, "learned": {"regions": 4}}
    project.run_jobs()
    tifffile.imwrite(project.output / LABEL_FILE, build_correction())
    project.run_jobs(exports=["zarr"])
    assert get_areas(project) == EXPECTED_AREAS
    (path,) = project.output.glob("zarr/learned/*")
    assert np.array_equal(zarr.open_group(path, mode="r")["0"][:], build_correction())
    assert project.run_jobs(exports=["zarr"]) == []
    for settings, expected_labels in [
        ({}, [5, 17, 200]),
        ({"filter": "area_px > 1000"}, [5, 17]),
        ({"filter": "ratio > 3", "columns": {"ratio": "area_px / 1000"}}, [17]),
        ({"pixel_size": "2 um", "classes": {"count": 2}}, [5, 17, 200]),
    ]:
        project.run_jobs(**settings)
        assert get_areas(project) == {label: EXPECTED_AREAS[label] for label in expected_labels}
        assert np.array_equal(project.read_labels("a.png"), build_correction())
        assert project.run_jobs(**settings) == []


def test_tables_match_a_restored_label_file_after_the_filter_changed(project):
    project.config |= {"limit": 1, "learned": {"regions": 4}}
    project.run_jobs(filter="label < 3")
    original = (project.output / LABEL_FILE).read_bytes()
    tifffile.imwrite(project.output / LABEL_FILE, build_correction())
    project.run_jobs()
    assert get_areas(project) == EXPECTED_AREAS
    (project.output / LABEL_FILE).write_bytes(original)
    project.run_jobs()
    assert list(get_areas(project)) == [1, 2]


def test_edit_can_be_deleted_while_another_method_runs(project):
    project.config["limit"] = 1
    project.run_jobs()
    areas = get_areas(project)
    tifffile.imwrite(project.output / LABEL_FILE, build_correction())
    project.run_jobs()
    project.run_jobs(methods=["felzenszwalb"])
    (project.output / LABEL_FILE).unlink()
    project.run_jobs()
    assert get_areas(project) == areas


@pytest.fixture
def stack_project(project):
    """A Z stack of three planes, whose imported labels are one box."""
    labels = np.zeros((3, 20, 30), np.uint16)
    labels[:, 2:6, 2:7] = 1
    for name in ("stacks", "theirs"):
        (project.directory / name).mkdir()
        tifffile.imwrite(
            project.directory / name / "s.tif", labels, imagej=True, metadata={"axes": "ZYX"}
        )
    project.config |= {"images": str(project.directory / "stacks"), "methods": ["theirs"]}
    project.config["variants"] = {"theirs": {"from": str(project.directory / "theirs")}}
    project.run_jobs()
    labels[1:, 10:12, 10:15] = 9
    project.correction, project.label_file = labels, project.output / "labels/theirs/s.tif.tif"
    return project


def test_planes_saved_as_colour_samples_are_accepted(stack_project):
    project = stack_project
    tifffile.imwrite(project.label_file, project.correction, photometric="rgb", planarconfig=2)
    project.run_jobs()
    run = segcore.open_run(project.output)
    assert run.regions[["label", "volume_px"]].to_numpy().tolist() == [[1, 60], [9, 20]]
    result = run.result("s.tif", "theirs")
    assert np.array_equal(result.labels_in(np.s_[:, :], plane=2), project.correction[2])
    assert next(result.segmentation.iter_frames()).regions["volume_px"].tolist() == [60, 20]

    tifffile.imwrite(project.label_file, project.correction[0])
    with pytest.raises(UsageError, match="1 of 1 image failed"):
        project.run_jobs()


def test_correction_of_an_earlier_release_is_not_measured_as_a_volume(stack_project):
    project = stack_project
    tifffile.imwrite(project.label_file, project.correction, photometric="minisblack")
    (path,) = OutputLayout(project.output).list_journals()
    record = journal.read_records(path)["s.tif"].exports["labels", "theirs"]
    earlier_record = replace(record, cache_key="earlier", settings_id=None, stat_signature=None)
    journal.append_record(path, "s.tif", ("labels", "theirs"), earlier_record)
    project.run_jobs()
    assert not segcore.open_run(project.output).per_image["edited"].any()
    (moved,) = project.output.glob("set-aside/*/labels/theirs/s.tif.tif")
    assert np.array_equal(tifffile.imread(moved), project.correction)


def test_edited_measurements_are_kept_but_never_reach_regions_csv(project):
    project.run_jobs()
    areas, path = get_areas(project), project.output / "measurements/learned/a.png.csv"
    path.write_text("label,area_px\n1,1\n\n")
    project.add_image("d.png", 4)
    project.run_jobs()
    assert get_areas(project) == areas
    assert path.read_text() == "label,area_px\n1,1\n\n"
    tifffile.imwrite(project.output / LABEL_FILE, build_correction())
    project.run_jobs()
    (moved,) = project.output.glob("set-aside/*/measurements/learned/a.png.csv")
    assert moved.read_text() == "label,area_px\n1,1\n\n"
