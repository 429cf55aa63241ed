"""Runs and `prune` preserve inputs, open GeoPackages and saved classifiers."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from segcore import UsageError

OTHER_METHOD = {"methods": ["other"], "variants": {"other": {"method": "felzenszwalb"}}}


@pytest.fixture
def project(project):
    project.config |= {"methods": ["felzenszwalb"], "exports": ["labels"]}
    return project


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def query_database(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("setting", ["mask", "linked mask", "ground_truth", "from"])
def test_exports_used_as_inputs_survive_a_run_and_prune(project, setting):
    project.run_jobs(**OTHER_METHOD)
    labels = project.output / "labels/other"
    expected = read_files(labels)
    shutil.copytree(
        labels, project.directory / "links", copy_function=lambda a, b: Path(b).symlink_to(a)
    )
    project.add_image("a.png", 9)  # makes the other method's exports stale
    config = {
        "linked mask": {"mask": "links"},
        "from": {"variants": {"old": {"from": str(labels)}}},
    }.get(setting, {setting: str(labels)})
    project.run_jobs(**config)
    project.prune()
    assert read_files(labels) == expected

    project.output = shutil.copytree(project.output, project.directory / "copy")
    project.prune()
    assert read_files(project.output / "labels/other") == expected


@pytest.mark.parametrize("mask", ["labels/felzenszwalb", "labels/felzenszwalb/a.png.tif"])
def test_a_run_that_would_overwrite_its_mask_is_rejected(project, mask):
    project.run_jobs()
    expected = read_files(project.output / "labels")
    with pytest.raises(UsageError, match="would write over"):
        project.run_jobs(mask=f"out/{mask}")
    assert read_files(project.output / "labels") == expected


def test_prune_in_a_copy_ignores_the_original_images(project):
    project.run_jobs()
    project.output = shutil.copytree(project.output, project.directory / "copy")
    expected = project.list_files("[!.]*/**/*")
    (project.images / "a.png").unlink()
    project.prune()
    assert project.list_files("[!.]*/**/*") == expected
    shutil.rmtree(project.images)  # as after a move
    project.prune()
    assert project.list_files("[!.]*/**/*") == expected


@pytest.mark.parametrize("change", [{"felzenszwalb": {"scale": 30}}, {"exports": ["labels"]}])
def test_an_open_geopackage_is_set_aside_with_its_uncheckpointed_edits(project, change):
    project.config["exports"] = ["geopackage"]
    project.run_jobs()
    path = project.output / "geopackage/felzenszwalb/a.png.gpkg"
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("CREATE TABLE notes AS SELECT 'before' AS note")
        project.run_jobs(**change)
        connection.execute("INSERT INTO notes VALUES ('after')")
        assert not project.list_files("geopackage/**/*.gpkg-*")
        project.prune()
    [preserved] = project.output.glob("set-aside/**/*.gpkg")
    assert query_database(preserved, "SELECT note FROM notes") == [("before",), ("after",)]
    if "exports" not in change:
        assert query_database(path, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_new_export_inherits_no_sidecars(project, is_deleted):
    project.config["exports"] = ["labels", "geopackage"]
    project.run_jobs()
    exports = {
        "labels/felzenszwalb/a.png.tif": [".ovr", ".aux.xml"],
        "geopackage/felzenszwalb/a.png.gpkg": ["-journal"],
    }
    sidecars = [name + suffix for name, suffixes in exports.items() for suffix in suffixes]
    for name in sidecars:
        (project.output / name).write_text("describes the previous export")
    for name in exports if is_deleted else ():
        (project.output / name).unlink()
    project.run_jobs(felzenszwalb={"scale": 30})
    project.prune()
    for name in sidecars:
        assert not (project.output / name).exists()
        assert len(project.list_files(f"set-aside/*/{name}")) == 1
    assert len(project.list_files("set-aside/**/*.gpkg")) == (not is_deleted)


def test_a_rerun_preserves_the_previous_classifier(project):
    project.run_jobs(classes={"count": 2})
    expected = (project.output / "models/classes-felzenszwalb.npz").read_bytes()
    project.run_jobs(classes={"count": 2}, **OTHER_METHOD | {"methods": ["felzenszwalb", "other"]})
    assert not project.list_files("set-aside/*/models/*")
    project.run_jobs(classes={"count": 3})
    project.prune()
    [preserved] = project.output.glob("set-aside/*/models/*")
    assert preserved.read_bytes() == expected
