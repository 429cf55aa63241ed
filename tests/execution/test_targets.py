"""Stages and files as Snakemake targets, and the user's own rules before and after segcore's."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import segcore
from segcore.core.errors import DataError, UsageError
from segcore.execution.planner.file_targets import build_target_pattern, find_target_job


@pytest.fixture
def project(project):
    project.config["methods"] = ["felzenszwalb"]
    return project


def test_a_partial_run_opens_with_what_is_computed(project):
    project.config |= {"methods": ["redundancy"], "shard_size": 2}
    project.run_jobs("superpixels_target")
    run = segcore.open_run(project.output)
    assert run.images == ["a.png", "b.png", "day 1/c.png"]
    assert list(run.result("day 1/c.png", "redundancy").artifacts) == ["superpixels"]
    with pytest.raises(UsageError, match="ended at superpixels"):
        _ = run.per_image
    with pytest.raises(UsageError, match="did not finish"):
        project.prune()


def test_a_partial_run_hides_the_results_of_other_settings(project):
    project.run_jobs()
    project.run_jobs("baseline_target")
    assert len(segcore.open_run(project.output).per_image) == 3

    project.config["felzenszwalb"] = {"scale": 900}
    project.run_jobs("select_target")
    result = segcore.open_run(project.output).result("a.png", "felzenszwalb")
    expected = segcore.segment(project.images / "a.png", method="felzenszwalb", scale=900)
    assert result.candidates[0].max() == expected.max()
    with pytest.raises(DataError, match="ended at select"):
        _ = result.labels

    project.run_jobs("export_target")
    assert (
        segcore.open_run(project.output).result("a.png", "felzenszwalb").labels == expected
    ).all()
    project.run_jobs()
    assert segcore.open_run(project.output).per_image["regions"][0] == expected.max()


def test_a_stage_target_reports_failed_images(project):
    (project.images / "b.png").write_bytes(b"not an image")
    with pytest.raises(UsageError, match=r"1 of the images failed.*\n  b.png \(read\)"):
        project.run_jobs("baseline_target")
    assert "baseline" in segcore.open_run(project.output).result("a.png", "felzenszwalb").artifacts


UPSTREAM_AND_DOWNSTREAM = """
module segcore:
    snakefile: {snakefile!r}
    config: {config!r}

use rule * from segcore exclude all as segcore_*

rule copy_all:
    input: "copies/regions.csv", "copies/labels/felzenszwalb/day 1/c.png.tif"
    default_target: True

rule copy:
    input: "out/{{name}}"
    output: "copies/{{name}}"
    shell: "cp {{input:q}} {{output:q}}"

rule generate:
    input: "photos"
    output: directory("generated")
    shell: "cp -r {{input}} {{output}}"
"""


def write_snakefile(project, **config):
    """Write a workflow around the module, and return its command."""
    config = project.config | {"images": "generated", "output": "out"} | config
    text = UPSTREAM_AND_DOWNSTREAM.format(
        snakefile=str(project.checkout / "Snakefile"), config=config
    )
    (project.directory / "Snakefile").write_text(text)
    return project.build_command()[:5]


def test_own_rules_run_before_and_after_the_module(project):
    project.run_process(write_snakefile(project))
    copies = project.directory / "copies"
    assert "day 1/c.png" in (copies / "regions.csv").read_text()
    assert "Nothing to be done" in project.run_process(write_snakefile(project))

    # The requested files exist, but are those of other images and settings.
    shutil.rmtree(copies)
    project.add_image("d.png", 7)
    project.run_process(write_snakefile(project, felzenszwalb={"scale": 900}))
    assert "d.png" in (copies / "regions.csv").read_text()
    expected = segcore.segment(project.images / "day 1/c.png", method="felzenszwalb", scale=900)
    assert (tifffile.imread(copies / "labels/felzenszwalb/day 1/c.png.tif") == expected).all()


def test_a_file_target_never_loses_an_edit(project):
    project.run_jobs()
    path, target = (
        project.output / "labels/felzenszwalb/a.png.tif",
        "out/labels/felzenszwalb/{}.png.tif",
    )
    tifffile.imwrite(path, np.ones_like(tifffile.imread(path)))
    edited = path.read_bytes()
    project.run_snakemake(target.format("a"), "out/regions.csv", "--delete-all-output")
    assert path.read_bytes() == edited

    (project.images / "b.png").write_bytes(b"not an image")
    arguments = [target.format("a"), target.format("b"), "--keep-going"]
    assert "b.png.tif was not written" in project.run_snakemake(*arguments, fails=True)
    assert path.read_bytes() == edited
    assert not path.with_name("b.png.tif").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("labels/felzenszwalb/d.png.tif", "d.png"),
        ("polygons/felzenszwalb/a.png.geojson", "exports"),
    ],
)
def test_a_file_that_the_run_cannot_write_is_rejected(project, name, message):
    plan, shards = project.build_plan()
    pattern = build_target_pattern(plan, ["out"])
    assert re.fullmatch(pattern, f"out/{name}")
    assert not re.fullmatch(pattern, "out/labels/mine/a.png.tif")
    with pytest.raises(UsageError, match=message):
        find_target_job(plan, Path(name), shards)
