"""A user's files are preserved, and stale exports are set aside."""

import errno
import os
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import segcore
from segcore import UsageError
from segcore.execution.jobs import index
from segcore.execution.jobs.summary import format_summary
from segcore.execution.planner import planning
from segcore.io import images
from segcore.store import artifacts
from segcore.store.layout import OutputLayout
from segcore.store.runs import StoredRun


@pytest.fixture
def project(project):
    project.config |= {"methods": ["felzenszwalb"], "exports": ["labels", "measurements"]}
    return project


def list_exported_images(project, export_format="labels", method="felzenszwalb"):
    paths = project.list_files(f"{export_format}/{method}/**/*")
    return [path.split("/", 2)[2].rpartition(".")[0] for path in paths]


@pytest.mark.parametrize("change", ["setting", "image", "rename", "corrupt", "dropped export"])
def test_an_edited_export_is_set_aside_and_survives_pruning(project, change):
    project.run_jobs()
    (project.output / "labels/felzenszwalb/a.png.tif").write_text("corrected")
    if change == "setting":
        project.config["felzenszwalb"] = {"scale": 30}
    elif change == "image":
        project.add_image("a.png", 9)
    elif change == "rename":
        (project.images / "a.png").rename(project.images / "z.png")
    elif change == "corrupt":
        (project.images / "a.png").write_text("")
    else:
        project.config["exports"] = ["measurements"]
    project.run_jobs("tables")
    layout = OutputLayout(project.output)
    output_text = "\n".join(format_summary(layout, StoredRun(project.output).metadata.run_id))
    assert "Moved 1 edited export to set-aside/" in output_text

    project.prune()
    [preserved] = project.list_files("set-aside/**/*.*")
    assert preserved.endswith("/labels/felzenszwalb/a.png.tif")
    assert (project.output / preserved).read_text() == "corrected"


def test_every_edit_of_an_export_or_table_is_preserved(project):
    for scale in (100, 200, 300):
        project.run_jobs(felzenszwalb={"scale": scale})
        for name in ("labels/felzenszwalb/a.png.tif", "scores.csv"):
            (project.output / name).write_text(str(scale))
    preserved = [
        (project.output / path).read_text() for path in project.list_files("set-aside/**/*.*")
    ]
    assert sorted(preserved) == ["100", "100", "200", "200"]


def test_a_run_that_would_overwrite_its_ground_truth_is_rejected(project):
    project.run_jobs()
    labels = project.output / "labels/felzenszwalb"
    (project.directory / "links").mkdir()
    (project.directory / "links/a.tif").symlink_to(labels / "a.png.tif")
    for config in (
        {"ground_truth": str(labels)},
        {"ground_truth": "links"},
        {"variants": {"old": {"from": str(labels)}}},
    ):
        with pytest.raises(UsageError, match="would write over"):
            project.run_jobs(**config)
    project.run_jobs("index", ground_truth=str(labels))  # as `fit` would, which exports nothing
    other = {"methods": ["other"], "variants": {"other": {"method": "felzenszwalb"}}}
    project.run_jobs(ground_truth=str(labels), **other)
    assert float(project.read_table("scores")[0]["covering"]) == 1


def test_export_directories_hold_only_current_or_other_methods_results(project):
    other = {"methods": ["other"], "variants": {"other": {"method": "felzenszwalb"}}}
    project.run_jobs(**other)
    project.run_jobs()
    project.add_image("a.png", 9)
    (project.images / "b.png").rename(project.images / "z.png")
    project.run_jobs(exports=["labels"], shard_size=2)
    assert list_exported_images(project) == ["a.png", "day 1/c.png", "z.png"]
    assert not (project.output / "measurements/felzenszwalb").exists()
    assert list_exported_images(project, "measurements", "other") == ["day 1/c.png"]

    project.run_jobs(exports=["labels"], limit=1)
    assert len(list_exported_images(project)) == 3
    project.run_jobs(exports=["labels"], limit=1, felzenszwalb={"scale": 30})
    assert list_exported_images(project) == ["a.png"]

    project.run_jobs()
    project.prune()
    assert not (project.output / "set-aside").exists()


@pytest.mark.parametrize(("module", "function"), [(index, "hash_files"), (images, "open_file")])
def test_a_transient_read_error_removes_no_export(project, monkeypatch, module, function):
    def raise_io_error(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    project.run_jobs()
    before = project.get_write_times("labels")
    (project.images / "a.png").touch()
    with monkeypatch.context() as patch:
        patch.setattr(module, function, raise_io_error)
        patch.setattr("segcore.execution.jobs.tables.write_report", lambda run, path: path.touch())
        with pytest.raises(UsageError, match="failed; see"):
            project.run_jobs(exports=["labels", "overlays"])
    assert project.get_write_times("labels") == before
    project.run_jobs(exports=["labels", "overlays"])
    assert len(list_exported_images(project, "overlays")) == 3


def test_a_rejected_run_preserves_the_last_one(project):
    project.run_jobs()
    before = project.list_files("*.*")
    (project.directory / "bad.npz").write_text("no model")
    project.run_snakemake(methods=["learned"], learned={"model": "bad.npz"}, fails=True)
    assert project.list_files("*.*") == before
    assert segcore.open_run(project.output).result("a.png", "felzenszwalb").candidates


def test_user_directories_are_scanned_when_the_output_is_the_images_directory(project):
    names = ["a.png", "b.png", "cache/x.png", "day 1/c.png", "graph/y/z.png", "labels/w.png"]
    for seed, name in enumerate(names):
        project.add_image(name, seed)
    project.output, project.config["output"] = project.images, str(project.images)
    project.run_jobs(exports=["labels", "overlays"])
    assert [row["image"] for row in project.read_table("per_image")] == names
    assert project.run_jobs(exports=["labels", "overlays"]) == []


def test_ground_truth_that_scores_nothing_is_an_error(project):
    truth = project.add_ground_truth("b.png")
    for config in ({"limit": 1}, {"ground_truth": "photos"}):
        with pytest.raises(UsageError, match="nothing would be scored"):
            project.build_plan(**config)
    Image.fromarray(np.zeros((90, 120), np.uint8)).save(truth)
    with pytest.raises(UsageError, match="Nothing was scored"):
        project.run_jobs(evaluation={"void": 0})


def test_an_invalid_filename_fails_only_its_image(project):
    unusual = [os.fsdecode(b"caf\xe9.png"), "line\rend.png", "line\nend.png"]
    invalid = ["x" * 250 + ".png", "a.png.tif/d.png"]
    for name in unusual + invalid:
        (project.images / name).parent.mkdir(exist_ok=True)
        shutil.copy(project.images / "b.png", project.images / name)
    for _ in range(2):
        with pytest.raises(UsageError, match="failed; see"):
            project.run_jobs()
    run = segcore.open_run(project.output)
    assert set(run.failures["image"]) == set(invalid)
    assert (
        set(unusual)
        < set(run.per_image["image"])
        == {r["image"] for r in project.read_table("per_image")}
    )
    for name in unusual:
        assert np.array_equal(
            run.result(name, "felzenszwalb").labels, project.read_labels("b.png", "felzenszwalb")
        )
    project.prune()


def test_a_run_opens_after_functions_and_classes_are_renamed(project, monkeypatch):
    project.add_ground_truth("a.png")
    project.run_jobs()
    project.run_jobs(exports=["overlays"], working_megapixels=0.005)
    expected = segcore.segment(project.images / "a.png", "felzenszwalb", working_megapixels=0.005)
    (project.output / ".segcore/plan.pickle").unlink()
    for path in project.output.glob("cache/*/*/*.h5"):
        artifact = artifacts.read_artifact(path)
        origin = {"type": "renamed:Renamed", "function": "renamed:renamed"}
        artifacts.write_artifact(path, project.output, artifacts.Artifact(artifact.fields, origin))
    for function in (
        "methods.felzenszwalb.baseline.segment_image",
        "tiling.whole_image.build_full_size_labels",
    ):
        monkeypatch.delattr(f"segcore.{function}")

    result = segcore.open_run(project.output).result("a.png", "felzenszwalb")
    assert np.array_equal(result.labels, expected)
    assert result.segmentation.region_count == result.candidates[result.selection.index].max()
    assert result.scores.pri == pytest.approx(
        float(project.read_table("per_image")[0]["pri"]), abs=1e-5
    )


def test_a_results_labels_are_the_exported_file(project):
    project.run_jobs()
    corrected = np.arange(90 * 120, dtype=np.uint16).reshape(90, 120) // 999
    tifffile.imwrite(project.output / "labels/felzenszwalb/a.png.tif", corrected)
    shutil.rmtree(project.images)
    shutil.rmtree(project.output / "cache")
    result = segcore.open_run(project.output).result("a.png", "felzenszwalb")
    assert np.array_equal(result.labels, corrected)
    with pytest.raises(segcore.DataError, match="no candidates"):
        print(result.candidates)


def test_new_code_replaces_only_unedited_exports(project, monkeypatch):
    project.run_jobs("export")
    project.run_jobs(seed=1)  # which this method does not use
    edited = project.output / "labels/felzenszwalb/a.png.tif"
    edited.write_text("corrected")
    before = project.get_write_times("labels")
    compute_signature = planning.compute_signature
    monkeypatch.setattr(
        planning,
        "compute_signature",
        lambda *args, **kwargs: compute_signature(*args, **kwargs) + "2",
    )
    project.run_jobs("export", seed=1)
    assert before.items() & project.get_write_times("labels").items() == {(edited, before[edited])}
    assert not project.list_files("set-aside/**/*.*")
