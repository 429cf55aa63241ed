"""A run computes what changed, and nothing else."""

import os

import numpy as np
import pytest

from segcore import UsageError

METHODS = ["gest", "redundancy", "pmcfa", "learned", "felzenszwalb"]


def test_workflow_equals_python_at_any_core_and_shard_count(project):
    project.run_snakemake(methods=METHODS, cores=2)
    for method in METHODS:
        project.assert_labels_match_api(method)
    assert project.read_table("failures") == []
    assert len(project.read_table("per_image")) == 3 * len(METHODS)

    before, exports = project.get_write_times(), project.get_write_times("labels")
    project.run_jobs(methods=METHODS[:1], shard_size=2)
    assert project.count_new_artifacts(before) == {}
    assert project.get_write_times("labels") == exports


def test_changing_k_and_back_reuses_artifacts_from_any_working_directory(project):
    project.config["methods"] = ["gest"]
    elsewhere = project.directory / "elsewhere"
    project.run_jobs(gest={"k": 3})
    first, before = project.read_labels("a.png", "gest"), project.get_write_times()
    assert "Nothing to be done" in project.run_snakemake(gest={"k": 3}, cwd=elsewhere)

    planned = project.run_snakemake("--dry-run", gest={"k": 30}, cwd=elsewhere)
    assert "rule select_shard:" in planned
    assert "rule embeddings_shard:" not in planned
    project.run_snakemake(gest={"k": 30}, cwd=elsewhere)
    assert project.count_new_artifacts(before).keys() <= {"clusters", "merge", "select"}
    assert not np.array_equal(project.read_labels("a.png", "gest"), first)

    before = project.get_write_times()
    project.run_snakemake(gest={"k": 3})
    assert project.count_new_artifacts(before) == {}
    project.assert_labels_match_api("gest", k=3)


def test_reverting_settings_after_an_unfinished_run_restores_the_labels(project):
    project.run_jobs(learned={"regions": 3})
    project.run_jobs("export", learned={"regions": 6})
    with pytest.raises(UsageError, match="did not finish"):
        project.prune()
    project.run_jobs(learned={"regions": 3})
    project.assert_labels_match_api(regions=3)


def test_added_edited_renamed_and_removed_images(project):
    project.run_jobs()
    before, untouched = project.get_write_times(), project.get_write_times("labels/learned/day 1")
    project.add_image("new.png", 7)
    date = (project.images / "a.png").stat().st_mtime_ns - 10**12
    os.utime(project.add_image("a.png", 8), ns=(date, date))
    (project.images / "b.png").rename(project.images / "renamed.png")
    project.run_jobs()

    assert set(project.count_new_artifacts(before).values()) == {2}
    assert project.get_write_times("labels/learned/day 1") == untouched
    names = [row["image"] for row in project.read_table("per_image")]
    assert names == ["a.png", "day 1/c.png", "new.png", "renamed.png"]
    project.assert_labels_match_api()


def test_edited_code_reruns_its_stage_and_what_follows(project):
    project.use_copy_of_code()
    project.run_snakemake(methods=["gest"])
    before = project.get_write_times()
    project.append_code("methods/gest/clusters.py", "\nEDITED = True\n")
    project.run_snakemake(methods=["gest"])
    assert project.count_new_artifacts(before) == {"clusters": 3, "merge": 3, "select": 3}

    before = project.get_write_times()
    project.append_code("execution/jobs/index.py", "\nEDITED = True\n")
    project.run_snakemake(methods=["gest"], cwd=project.directory / "elsewhere")
    assert project.count_new_artifacts(before) == {}


def test_forcing_a_rule_recomputes_it_and_what_follows(project):
    project.run_jobs()
    before = project.get_write_times()
    project.run_snakemake("--forcerun", "stitch")
    assert project.count_new_artifacts(before) == {"stitch": 3, "select": 3}


def test_changed_ground_truth_recomputes_only_its_scores(project):
    project.add_ground_truth("a.png")
    project.add_ground_truth("b.png")
    project.run_jobs()
    before, rows = project.get_write_times(), project.read_table("per_image")
    assert [bool(row["pri"]) for row in rows] == [True, True, False]

    project.add_ground_truth("a.png", columns=10)
    project.run_jobs()
    assert project.count_new_artifacts(before) == {"evaluate": 1}
    assert project.read_table("per_image")[0]["pri"] != rows[0]["pri"]
    assert project.read_table("per_image")[1] == rows[1]


def test_a_size_limit_is_not_keyed_but_rejected_images_are_retried(project):
    project.add_image("a.png", 0, size=(40, 40))
    with pytest.raises(UsageError, match="failed; see"):
        project.run_jobs(max_megapixels=0.005)
    before = project.get_write_times()
    project.run_jobs(max_megapixels=500)
    assert set(project.count_new_artifacts(before).values()) == {2}
    assert before.items() <= project.get_write_times().items()
