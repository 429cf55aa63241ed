"""Steps of a tile, of an image and of the set."""

import shutil
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segcore
from segcore.execution.planner import sharding
from segcore.methods.felzenszwalb.settings import FelzenszwalbSettings
from segcore.pipeline.stages import STAGES

TOY_PATH = Path(__file__).with_name("toy_steps.py")
INSTALL_TOY_METHOD = """
from segcore import toy_steps
from segcore.pipeline.stages import STAGES
STAGES["threshold"] = toy_steps.THRESHOLD_STAGE
FelzenszwalbSettings.build_steps = toy_steps.build_steps
"""
THRESHOLD_RULE = """
use rule demo as threshold with:
    input: engine.get_inputs("threshold")
    output: manifest=engine.get_manifest_path("threshold")
    log: engine.get_log_path("threshold")
"""


@pytest.fixture
def project(project):
    project.config |= {"methods": ["felzenszwalb"], "exports": ["labels"], "shard_size": 2}
    return project


@pytest.fixture
def toy_method(monkeypatch):
    spec = spec_from_file_location("segcore.toy_steps", TOY_PATH)
    toy_steps = module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, toy_steps)
    spec.loader.exec_module(toy_steps)
    monkeypatch.setitem(STAGES, "threshold", toy_steps.THRESHOLD_STAGE)
    monkeypatch.setattr(FelzenszwalbSettings, "build_steps", toy_steps.build_steps)


def assert_thresholded_at_the_mean_of(project, names):
    grey = {name: np.asarray(Image.open(project.images / name)).mean(axis=2) for name in names}
    threshold = np.mean([values.mean() for values in grey.values()])
    for name, values in grey.items():
        assert np.array_equal(project.read_labels(name, "felzenszwalb"), (values > threshold) + 1)


def test_tile_artifacts_match_the_api_and_are_cached_individually(project, toy_method):
    project.config["felzenszwalb"] = {"sigma": 0}
    project.run_jobs()
    assert project.count_new_artifacts({})["agglomerate"] == 3 * 5
    assert_thresholded_at_the_mean_of(project, ["a.png"])
    project.assert_labels_match_api("felzenszwalb", sigma=0)
    plan, _ = project.build_plan()
    assert {plan.get_phase(name) for name in ("index", "agglomerate", "export")} == {0}

    for relative_path in (
        ".segcore/jobs",
        "cache/stitch",
        project.list_files("cache/agglomerate/*/*")[0],
    ):
        path = project.output / relative_path
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = project.get_write_times()
    project.run_jobs()
    assert project.count_new_artifacts(before) == {"agglomerate": 1, "stitch": 3}
    before = project.get_write_times()
    project.prune()
    assert project.get_write_times() == before


def test_tiles_of_a_large_image_are_distributed_over_all_shards(project, toy_method, monkeypatch):
    monkeypatch.setattr(sharding, "_IMAGES_PER_MEGAPIXEL", 1000)
    project.config |= {"images": str(project.images / "a.png"), "felzenszwalb": {"sigma": 0}}
    project.config |= {"tile_size": 64, "shard_size": 1}
    assert project.build_plan()[0].shard_count == 1  # on one machine, its workers share the tiles
    project.run_jobs(jobs=4)
    plan, _ = project.build_plan(jobs=4)
    computed = [plan.read_manifest(job).computed_count for job in plan.list_jobs("agglomerate")]
    assert sorted(computed) == [1, 1, 1, 2]
    assert plan.get_phase("survey") < plan.get_phase("agglomerate") < plan.get_phase("stitch")
    assert_thresholded_at_the_mean_of(project, ["a.png"])


def test_set_step_reruns_only_when_its_inputs_change(project, toy_method):
    names = ["a.png", "b.png", "day 1/c.png"]
    project.run_jobs()
    assert_thresholded_at_the_mean_of(project, names)

    before = project.get_write_times()
    (project.images / "a.png").touch()
    Image.new("RGB", (30, 30)).save(project.images / "black.png")
    with pytest.raises(segcore.UsageError, match="failed; see"):
        project.run_jobs(shard_size=1, exports=["labels", "overlays"])
    assert project.count_new_artifacts(before) == {"survey": 1}
    assert [row["reason"] for row in project.read_table("failures")] == ["a tile is black"]

    before = project.get_write_times()
    Image.new("RGB", (30, 30), "white").save(project.images / "black.png")
    project.run_jobs()
    computed = project.count_new_artifacts(before)
    assert (computed["stitch"], computed["threshold"], computed["merge"]) == (1, 1, 4)
    assert_thresholded_at_the_mean_of(project, [*names, "black.png"])
    project.prune()
    assert len(project.list_files("cache/threshold/*/*")) == 1

    for relative_path in ("cache/threshold", "cache/merge", "labels"):
        shutil.rmtree(project.output / relative_path)
    project.run_jobs()
    assert_thresholded_at_the_mean_of(project, [*names, "black.png"])


def test_all_scopes_run_under_snakemake(project):
    project.use_copy_of_code()
    shutil.copy(TOY_PATH, project.checkout / "segcore")
    project.append_code("methods/felzenszwalb/settings.py", INSTALL_TOY_METHOD)
    project.append_code("execution/planner/sharding.py", "_IMAGES_PER_MEGAPIXEL = 1000\n")
    project.append_code("../rules/methods.smk", THRESHOLD_RULE)
    project.run_snakemake("--jobs", "2", cores=2, limit=2, shard_size=1, tile_size=64)
    assert_thresholded_at_the_mean_of(project, ["a.png", "b.png"])
