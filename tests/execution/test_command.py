"""The `segcore` command, run as a subprocess."""

import os
import shutil

import numpy as np
import pytest

import segcore

SPECIAL_NAMES = ["=1+1.png", "<b>é, {x} 'q\".png", "a.PNG", "linked.png"]


def test_run_handles_special_names_and_output_inside_the_images_directory(project):
    for seed, name in enumerate(SPECIAL_NAMES[:3]):
        project.add_image(name, 10 + seed)
    (project.images / "linked.png").symlink_to("b.png")
    for name in ("Thumbs.db", ".DS_Store", "._a.png", "clip.MOV"):
        (project.images / name).write_text("not an image")
    project.output = project.images / "results"
    home = project.directory / "home"
    options = {"cwd": project.images, "env": os.environ | {"HOME": str(home)}}

    output_text = project.run_cli("run", ".", **options)
    assert "7 images, 1 method" in output_text
    assert "1 .mov" in output_text
    assert "jobid" not in output_text
    assert "jobid" in (project.output / "logs/snakemake.log").read_text()
    assert not home.exists()
    assert not (project.images / ".snakemake").exists()
    assert "./=1+1.png" in [row["image"] for row in project.read_table("per_image")]
    project.assert_labels_match_api()

    before = project.get_write_times()
    assert "7 images, 1 method" in project.run_cli("run", ".", **options)
    assert project.get_write_times() == before

    run = segcore.open_run(project.output)
    assert set(SPECIAL_NAMES) < set(run.per_image["image"])
    result = run.result("=1+1.png", "learned")
    assert np.array_equal(result.labels, project.read_labels("=1+1.png"))
    assert result.candidates[0].max() > result.candidates[-1].max()
    assert all(path.is_file() for path in result.artifacts.values())
    project.add_image("b.png", 99)
    changed = run.result("b.png", "learned")
    assert np.array_equal(changed.labels, project.read_labels("b.png"))
    with pytest.raises(segcore.DataError, match="has changed"):
        print(changed.picture)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["photos", "--method", "lerned"], "Did you mean 'learned'?"),
        (["photos", "--config", "gest={k: 0}"], "gest.k cannot be '0'"),
        (["photos", "--truth", "photos/day 1"], "matches an image"),
        (["photos", "--configfile", "photos/a.png"], "Cannot read photos/a.png"),
        (["photos", "--froceall"], "does not accept: --froceall"),
    ],
)
def test_invalid_arguments_give_a_one_line_error(project, arguments, message):
    output_text = project.run_cli("run", *arguments, fails=True)
    assert message in output_text
    assert len(output_text.splitlines()) == 1


def test_snakemake_rejects_a_duplicate_key(project):
    (project.directory / "mine.yaml").write_text("learned: {regions: 3}\nlearned: {detail: 1}\n")
    assert "`learned` twice" in project.run_process(
        [*project.build_command(), "mine.yaml"], fails=True
    )


def test_user_files_and_other_runs_are_never_overwritten(project):
    user_files = [project.output / "scores.csv", project.output / "labels/learned/a.png.tif"]
    assert "rule export_shard:" in project.run_cli("run", "photos", "-o", "out", "--dry-run")
    assert not project.output.exists()
    user_files[1].parent.mkdir(parents=True)
    for path in user_files:
        path.write_text("mine")
    for path in user_files:
        output_text = project.run_cli("run", "photos", "-o", "out", fails=True)
        assert f"{path} was not written by segcore" in output_text
        assert path.read_text() == "mine"
        path.unlink()

    shutil.copytree(project.images, project.directory / "others")
    assert "Choose another output" in project.run_cli("run", "others", "-o", "out", fails=True)


def test_prune_removes_only_unused_generated_files(project):
    project.run_jobs(methods=["learned", "felzenszwalb"])
    edited = project.output / "measurements/felzenszwalb/a.png.csv"
    user_files = [
        edited,
        project.output / "labels/learned/notes.txt",
        project.output / "cache/mine.h5",
    ]
    for path in user_files:
        path.write_text("mine")
    project.run_jobs()
    (project.images / "b.png").unlink()

    before = project.get_write_times("")
    assert "labels/learned/b.png.tif" in project.run_cli("prune", "out", "--dry-run")
    assert project.get_write_times("") == before

    project.run_cli("prune", "out")
    assert all(path.read_text() == "mine" for path in user_files)
    assert not list(project.output.rglob("b.png.*"))
    assert not (project.output / "labels/felzenszwalb").exists()
    used = segcore.open_run(project.output).result("a.png", "learned").artifacts
    assert len(project.list_files("cache/*/*/*.h5")) == 2 * len(set(used.values()))
    before = project.get_write_times()
    project.run_jobs()
    assert project.count_new_artifacts(before) == {}


def test_fitted_model_is_used_and_its_images_are_marked(project):
    for name in ("a.png", "b.png"):
        project.add_ground_truth(name)
    project.run_cli("fit", "photos", "truth", "-o", "out", "--config", "fit={effort: 0.01}")
    project.add_image("unseen.png", 9)
    project.add_ground_truth("unseen.png")
    model = project.output / "models/learned.npz"
    project.run_jobs(learned={"model": "out/models/learned.npz"})
    project.assert_labels_match_api(model=model)
    fitted_on = {row["image"]: row["fitted_on"] for row in project.read_table("per_image")}
    assert fitted_on == {"a.png": "True", "b.png": "True", "day 1/c.png": "", "unseen.png": "False"}


def test_evaluate_agrees_with_berkeleys_benchmark(project, test_data):
    bench = test_data / "bsds-bench"
    project.run_cli("evaluate", bench / "segs", bench / "groundTruth", "--output", "out")
    _, ods, ois, _ = np.loadtxt(bench / "expected/eval_cover.txt")
    scores = project.read_table("scores")[0]
    assert float(scores["oracle_ods_covering"]) == pytest.approx(ods, abs=5e-6)
    assert float(scores["oracle_ois_covering"]) == pytest.approx(ois, abs=5e-6)
