"""What the jobs do, without Snakemake."""

import base64
import errno
import io
import json
import os
import shutil
import tempfile
import weakref
from dataclasses import replace
from functools import wraps
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import segcore
from segcore.core import candidates
from segcore.core.image import Image
from segcore.execution import job_process
from segcore.execution.jobs.summary import format_summary
from segcore.execution.output_directory import prepare_output_directory
from segcore.methods.learned import encoder
from segcore.methods.learned.encoder_features import EncoderFeatures
from segcore.methods.model_based.settings import WEIGHTS_DIRECTORY
from segcore.models import devices
from segcore.models.model_file import read_model, write_model
from segcore.store import artifacts
from segcore.store.files import hash_file
from segcore.store.layout import OutputLayout
from segcore.tiling import lazy_labels as tiled
from segcore.training import steps


def patch_fitting(monkeypatch, stub):
    """Steps refer to functions by name, so the stub takes the original's."""
    monkeypatch.setattr(steps, "run_fitting", wraps(steps.run_fitting)(stub))


def test_scores_count_only_images_with_ground_truth(project):
    project.add_ground_truth("a.png")
    with pytest.raises(segcore.UsageError, match="failed; see"):
        project.run_jobs(variants={"theirs": {"from": "truth"}})
    assert [(row["scored"], row["fitted_on"]) for row in project.read_table("scores")] == [
        ("1", "0")
    ] * 2


def test_the_summary_ranks_by_f1_with_instance_ground_truth(project):
    objects = np.zeros((90, 120), np.uint8)
    objects[10:20, 10:20], objects[40:50, 60:70], objects[70:80, 30:40] = 1, 2, 3
    PIL.Image.fromarray(objects).save(project.add_ground_truth("a.png"))
    variants = {"theirs": {"from": "truth"}}
    project.run_jobs(methods=["felzenszwalb", "theirs"], variants=variants, limit=1)
    rows = [line for line in format_summary(OutputLayout(project.output), None) if "F1" in line]
    assert [row.split()[0] for row in rows] == ["theirs", "felzenszwalb"]
    assert "F1 1.000" in rows[0]


def test_ambiguous_ground_truth_fails_only_its_image(project):
    for name in ("a.png", "a.tif", "b.png"):
        project.add_ground_truth(name)
    with pytest.raises(segcore.UsageError, match="failed; see"):
        project.run_jobs(methods=["redundancy"])
    [failure] = project.read_table("failures")
    assert "a.png and a.tif each match this image" in failure["reason"]
    assert [row["image"] for row in project.read_table("delta_k")] == ["b.png"]


def test_the_demo_needs_no_images(project):
    project.run_jobs(images=None, methods=["felzenszwalb"], limit=2)
    assert project.list_files("demo/truth/*")
    assert len(project.read_table("per_image")) == 2
    assert project.run_jobs(images=None, methods=["felzenszwalb"], limit=2) == []


def test_the_gallery_shows_a_variants_own_bands(project):
    project.run_jobs(methods=["red"], variants={"red": {"method": "learned", "bands": [1]}})
    page = (project.output / "report.html").read_text(encoding="utf-8")
    data = json.loads(page.partition('type="application/json">')[2].partition("</script>")[0])
    jpeg = base64.b64decode(data["blobs"][data["cards"][0]["views"][0]["jpeg_blob_id"]])
    assert not np.ptp(PIL.Image.open(io.BytesIO(jpeg)), axis=2).any()


def test_fit_replaces_its_own_model_and_not_the_users(project, monkeypatch):
    patch_fitting(monkeypatch, lambda examples, start, **_: read_model(start))
    project.add_ground_truth("a.png")
    model = project.output / "models/learned.npz"
    model.parent.mkdir(parents=True)
    model.write_text("mine")
    with pytest.raises(segcore.UsageError, match="no record of writing"):
        project.run_jobs("fit")
    assert model.read_text() == "mine"

    model.unlink()
    project.run_jobs("fit")
    project.run_jobs("fit", seed=1)
    assert read_model(model).method == "learned"


def test_fit_keeps_the_model_that_it_starts_from(project, monkeypatch):
    def fit_stub(start, checkpoints, **_):
        (checkpoints / "begun").touch()
        return replace(read_model(start), cut=read_model(start).cut + 1)

    patch_fitting(monkeypatch, fit_stub)
    project.add_ground_truth("a.png")
    project.run_jobs("fit")
    model = project.output / "models/learned.npz"
    first = model.read_bytes()
    project.run_jobs("fit", learned={"model": str(model)})
    assert not project.list_files(".segcore/checkpoints/*/*")
    project.run_jobs(methods=["felzenszwalb"])
    project.prune()
    [preserved] = project.list_files("set-aside/*/models/learned.npz")
    assert (project.output / preserved).read_bytes() == first != model.read_bytes()


def test_fit_rejects_an_image_that_changes_after_opening(project, monkeypatch):
    read = Image.read

    def modify_and_read(*arguments, **keywords):
        project.add_image("a.png", 9)
        return read(*arguments, **keywords)

    patch_fitting(monkeypatch, lambda examples, **_: [image.read() for _, image, _ in examples])
    monkeypatch.setattr(Image, "read", modify_and_read)
    project.add_ground_truth("a.png")
    with pytest.raises(segcore.UsageError, match=r"a\.png has changed since the run began"):
        project.run_jobs("fit")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_gpu_inference_runs_in_the_job_process_and_is_reported(project, monkeypatch, device):
    monkeypatch.setattr(encoder, "is_downloaded", lambda name: True)
    monkeypatch.setattr(encoder, "load_encoder", lambda names, device: {})
    monkeypatch.setattr(
        encoder, "encode_tile", lambda **_: EncoderFeatures(np.array([os.getpid()]))
    )
    monkeypatch.setattr(devices, "resolve_device", lambda requested: device)
    monkeypatch.setattr(devices, "describe_device", str)
    [*_, features] = project.run_jobs("features", methods=["deep"])
    found = [
        artifacts.read_artifact(path).fields for path in project.get_write_times("cache/features")
    ]
    in_job = [os.getpid() in next(iter(fields.values())) for fields in found]
    assert in_job == [device == "cuda"] * 3
    manifest = project.build_plan(methods=["deep"])[0].read_manifest(features)
    assert manifest.notes == [f"The encoder ran on {device}."]


def test_fit_reruns_only_for_changed_examples_and_preserves_the_last_run(project, monkeypatch):
    fitted = []

    def fit_stub(examples, start, **_):
        fitted.append([example[0] for example in examples])
        return read_model(start)

    patch_fitting(monkeypatch, fit_stub)
    project.config["methods"] = ["felzenszwalb"]
    unscored = dict(project.config)
    project.run_jobs()
    project.add_ground_truth("b.png")
    project.run_jobs("fit", methods=["gest"])
    assert fitted == [[hash_file(project.images / "b.png")]]
    assert segcore.open_run(project.output).result("a.png", "felzenszwalb").candidates
    before = project.get_write_times()
    project.prune()
    assert project.get_write_times("cache/baseline").items() <= before.items()
    assert project.run_jobs(**unscored, ground_truth=None) == []

    project.add_image("without truth.png", 8)
    project.run_jobs("fit")
    assert len(fitted) == 1
    project.add_ground_truth("b.png", columns=10)
    project.run_jobs("fit")
    assert len(fitted) == 2

    project.add_image("b.png", 1, size=(40, 40))
    with pytest.raises(segcore.UsageError, match=r"cannot use b\.png: the image is 40×40"):
        project.run_jobs("fit")


def test_fit_reports_a_full_temporary_directory(project, monkeypatch):
    def raise_disk_full(**_):
        raise OSError(errno.ENOSPC, "No space left")

    patch_fitting(monkeypatch, raise_disk_full)
    project.add_ground_truth("a.png")
    with pytest.raises(segcore.UsageError, match=f"write {tempfile.gettempdir()}: No space"):
        project.run_jobs("fit")


def test_a_cluster_job_uses_the_allocated_core_count(project, monkeypatch):
    plan, members = project.build_plan()
    plan.on_cluster = True
    prepare_output_directory(plan, members, plan.rules)
    thread_counts = []
    monkeypatch.setattr(
        "segcore.execution.jobs.index.run_index_job", lambda job: thread_counts.append(job.threads)
    )
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    job_process.run_job(plan, plan.list_jobs("index")[0], threads=64)
    assert thread_counts == [3]


def test_a_dead_worker_fails_only_its_own_steps(project, monkeypatch):
    project.run_jobs()
    exports = project.get_write_times("labels")
    project.add_image("new.png", 7)
    monkeypatch.setattr(candidates, "select_nearest_level", lambda **_: os._exit(1))
    with pytest.raises(segcore.UsageError, match="failed; see"):
        project.run_jobs(variants={"fine": {"method": "learned", "detail": 0.9}})
    assert project.get_write_times("labels") == exports


@pytest.mark.parametrize("rule", ["export", "evaluate"])
def test_labels_are_computed_once_and_then_released(project, monkeypatch, rule):
    variants = {"v": {"method": "learned", "grid": {"region_size": [20, 30, "auto"]}}}
    # Three hierarchies: the cuts of one are held together, to find their regions' parents.
    project.config |= {"limit": 1, "methods": ["v"], "variants": variants}
    project.add_ground_truth("a.png")
    project.run_jobs("select")
    references, count_file, tiled_labels = [], project.directory / "count", tiled.build_tiled_labels

    def count_live_labels(**arguments):
        with count_file.open("a") as file:
            print(sum(labels() is not None for labels in references), file=file)
        references.append(weakref.ref((labels := tiled_labels(**arguments))[0]))
        return labels

    monkeypatch.setattr(tiled, "build_tiled_labels", count_live_labels)
    project.run_jobs(rule)
    assert count_file.read_text().split() == ["0"] * 3


def test_prune_keeps_exports_used_as_ground_truth(project):
    project.run_jobs()
    reviewed = project.list_files("labels/learned/**/*")
    project.run_jobs(methods=["felzenszwalb"], ground_truth=str(project.output / "labels/learned"))
    project.prune()
    assert project.list_files("labels/learned/**/*") == reviewed


def test_the_summary_ignores_an_edited_table(project):
    (project.images / "bad.png").write_text("not an image")
    with pytest.raises(segcore.UsageError, match="failed; see"):
        project.run_jobs()
    (project.output / "failures.csv").write_text("image;stage;reason\n")
    with pytest.raises(segcore.UsageError, match="failed; see"):
        project.run_jobs()


def test_a_dangling_directory_link_is_a_failure(project):
    (project.images / "day 2").symlink_to(project.directory / "unmounted")
    with pytest.raises(segcore.UsageError, match="failed; see"):
        project.run_jobs()
    assert [row["image"] for row in project.read_table("failures")] == ["day 2"]


def test_a_model_that_changes_during_a_run_is_not_cached_as_the_old_one(project):
    model = shutil.copy(WEIGHTS_DIRECTORY / "learned.npz", project.directory)
    plan, members = project.build_plan(learned={"model": model, "region_size": None})
    prepare_output_directory(plan, members, set(plan.rules))
    write_model(Path(model), replace(read_model(Path(model)), cut=1))
    with pytest.raises(segcore.UsageError, match="changed since the run began"):
        for job in (
            plan.list_jobs("index") + plan.list_jobs("survey") + plan.list_jobs("agglomerate")
        ):
            job_process.run_job(plan, job, threads=1)
    assert not project.list_files("cache/agglomerate/**/*")
