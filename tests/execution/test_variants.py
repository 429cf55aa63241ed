"""Variants, imported labels, and Snakemake's own features."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segcore
from segcore.config.schema import METHODS


def test_variants_share_stages_and_repeats_have_a_standard_deviation(project):
    names = ["a.png", "b.png", "day 1/c.png"]
    for name in names:
        project.add_ground_truth(name)
    shutil.copytree(project.directory / "truth", project.directory / "perfect")
    variants = {
        "sweep": {"method": "gest", "grid": {"k": [2, 5, 9]}},
        "again": {"method": "gest", "k": 5, "seeds": [0, 1]},
        "theirs": {"from": "perfect"},
    }
    project.run_jobs(
        methods=list(variants), variants=variants, exports=["labels", "polygons", "graph"]
    )

    computed = project.count_new_artifacts({})
    assert (computed["superpixels"], computed["rag"], computed["embeddings"]) == (3, 3, 6)
    project.assert_labels_match_api("sweep-k=9", "gest", k=9)
    project.assert_labels_match_api("again-seed=1", "gest", k=5, seed=1)
    scores = {row["method"]: float(row["pri"]) for row in project.read_table("scores")}
    assert scores["theirs"] == 1
    seeds = [scores["again-seed=0"], scores["again-seed=1"]]
    [repeat] = project.read_table("repeats")
    assert float(repeat["pri"]) == pytest.approx(np.mean(seeds), abs=1e-5)
    assert float(repeat["pri_sd"]) == pytest.approx(np.std(seeds, ddof=1), abs=1e-5)

    truth = np.asarray(Image.open(project.directory / "truth/a.png"))
    expected = segcore.evaluate(project.read_labels("a.png", "sweep-k=2"), [truth])
    row = project.read_table("per_image")[0]
    assert {key: float(row[key]) for key in expected} == pytest.approx(expected, rel=1e-5)
    output_text = project.run_cli("evaluate", "out/labels/sweep-k=2", "truth")
    assert float(output_text.split()[3]) == pytest.approx(scores["sweep-k=2"], abs=1e-5)


def test_lint_is_clean_and_a_dry_run_writes_nothing(project):
    assert "Congratulations" in project.run_snakemake("--lint")
    planned = project.run_snakemake("--dry-run", methods=list(METHODS))
    for rule in ("superpixels", "rag", "embeddings", "clusters", "voting", "pmcfa", "features"):
        assert f"rule {rule}_shard:" in planned
    assert not project.output.exists()


def test_typed_settings_directory_and_snakemakes_report(project):
    command = project.build_command("--directory", str(project.directory))[:-2]
    command += ["--config", "images=photos", "output=out", "methods=learned", "limit=2"]
    command += ["learned={regions: 4}", "working_megapixels=null", "exports=labels"]
    project.run_process(command, cwd=project.directory / "elsewhere")
    assert [row["regions"] for row in project.read_table("per_image")] == ["4", "4"]
    project.run_process([*command, "--report", str(project.directory / "snakemake.html")])
    assert "per_image.csv" in (project.directory / "snakemake.html").read_text()


def test_use_as_a_module_from_two_working_directories(project):
    snakefile, copy = project.directory / "Snakefile", project.directory / "copy.csv"
    for regions in (3, 6):
        snakefile.write_text(f"""
module segcore:
    snakefile: {str(project.checkout / "Snakefile")!r}
    config: {project.config | {"learned": {"regions": regions}}!r}

use rule * from segcore exclude all as segcore_*

rule copy:
    input: rules.segcore_tables.output.per_image
    output: "{copy}{regions}"
    default_target: True
    shell: "cp {{input}} {{output}}"
""")
        command = [*project.build_command()[:5], "--snakefile", str(snakefile)]
        project.run_process(command, cwd=project.directory / str(regions))
        assert f"a.png,learned,{regions}," in Path(f"{copy}{regions}").read_text()
        project.assert_labels_match_api(regions=regions)

    before = project.get_write_times()
    project.run_process([*command, "--forcerun", "segcore_stitch"])
    assert project.count_new_artifacts(before) == {"stitch": 3, "select": 3}


def test_deep_through_the_workflow(project):
    pytest.importorskip("transformers")
    project.run_jobs(methods=["deep"], limit=1)
    expected = segcore.segment(project.images / "a.png", method="deep")
    assert np.array_equal(project.read_labels("a.png", "deep"), expected)
