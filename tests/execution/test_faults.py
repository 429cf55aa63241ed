"""After any fault, the same command ends with the labels of an undisturbed run."""

import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from segcore.store import artifacts

# Appended to the module of the `select` stage. It affects images 50 or 51 pixels high.
INJECT_FAULTS = """
import os as _os
_original = select_lowest
def select_lowest(candidates, curve):
    if _os.environ.get("INJECT_FAULTS") and len(candidates.base) == 50:
        _os.kill(_os.getpid(), 9)
    if _os.environ.get("INJECT_FAULTS") and len(candidates.base) == 51:
        raise MemoryError
    return _original(candidates, curve)
"""


def start_workflow(project, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = project.build_command(**options)
    return subprocess.Popen(command, cwd=project.directory, start_new_session=True, **quiet)


def wait_until(condition, process):
    while not condition() and process.poll() is None:
        time.sleep(0.005)


def test_a_corrupt_image_is_a_failure_and_its_exports_are_removed(project):
    project.run_jobs()
    (project.images / "b.png").write_bytes((project.images / "b.png").read_bytes()[:300])
    for _ in range(2):
        assert "b.png (read)" in project.run_snakemake(fails=True)
    assert [(row["image"], row["stage"]) for row in project.read_table("failures")] == [
        ("b.png", "read")
    ]
    assert [row["image"] for row in project.read_table("per_image")] == ["a.png", "day 1/c.png"]
    assert not project.list_files("*/learned/b.png.*")
    assert (project.output / "report.html").exists()


def test_a_run_resumes_after_sigint_and_sigkill(project):
    for seed in range(3, 40):
        project.add_image(f"{seed}.png", seed)
    rng = random.Random(0)
    interruptions = [
        (signal.SIGINT, "cache/agglomerate"),
        (signal.SIGKILL, "cache/stitch"),
        (signal.SIGKILL, "labels"),
    ]
    for signal_number, directory in interruptions:
        process, count = start_workflow(project, cores=2), rng.randrange(1, 20)
        wait_until(lambda f=directory, n=count: len(project.get_write_times(f)) >= n, process)
        os.killpg(process.pid, signal_number)
        assert process.wait(timeout=120) != 0
        assert all(artifacts.read_artifact(path) for path in project.output.glob("cache/*/*/*.h5"))

    before = project.get_write_times()
    project.run_snakemake(cores=2)
    assert before.items() <= project.get_write_times().items()
    assert not list(project.output.rglob("*.part"))
    project.assert_labels_match_api()


def test_dead_workers_and_memory_errors_are_reported_and_retried(project):
    project.use_copy_of_code()
    project.append_code("core/candidates.py", INJECT_FAULTS)
    project.add_image("dies.png", 5, size=(50, 60))
    project.add_image("greedy.png", 6, size=(51, 60))
    project.run_snakemake(
        methods=["felzenszwalb"], env=os.environ | {"INJECT_FAULTS": "1"}, fails=True
    )
    reasons = {row["image"]: row["reason"] for row in project.read_table("failures")}
    assert reasons.keys() == {"dies.png", "greedy.png"}
    assert "SIGKILL" in reasons["dies.png"]
    assert "out of memory" in reasons["greedy.png"]
    assert len(project.read_table("per_image")) == 3

    before = project.get_write_times("")
    assert "rule select_shard:" in project.run_snakemake("--dry-run", methods=["felzenszwalb"])
    assert project.get_write_times("") == before

    project.run_snakemake(methods=["felzenszwalb"])
    project.assert_labels_match_api("felzenszwalb")


def test_write_errors_are_not_reported_as_image_failures(project):
    unshare_command = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare_command, "true"]).returncode:
        pytest.skip("needs a private mount")
    (project.output / "cache").mkdir(parents=True)
    for options, cause in [("size=4k", "No space left"), ("ro", "Read-only")]:
        mount = f'mount -t tmpfs -o {options} none out/cache && exec "$@"'
        output_text = project.run_process(
            [*unshare_command, "sh", "-c", mount, "-", *project.build_command()], fails=True
        )
        assert "Cannot write" in output_text
        assert cause in output_text
        assert "Traceback" not in output_text
    project.run_snakemake()
    assert project.read_table("failures") == []
    project.assert_labels_match_api()


def test_corrupt_artifacts_and_deleted_exports_are_recomputed(project):
    project.run_jobs()
    for path in project.get_write_times("cache/stitch"):
        path.write_bytes(path.read_bytes()[:1000])
    shutil.rmtree(project.output / "cache/agglomerate")
    (project.output / "labels/learned/a.png.tif").unlink()
    before = project.get_write_times()
    assert [job.rule for job in project.run_jobs()] == ["export", "tables", "finish"]
    assert project.count_new_artifacts(before) == {"agglomerate": 1, "stitch": 1}

    overlay = project.output / "overlays/learned/b.png.jpg"
    original = overlay.read_bytes()
    overlay.write_bytes(original[:100])
    (project.output / "per_image.csv").write_text("")
    assert "6 were missing or damaged" in project.run_snakemake("verify")
    assert overlay.read_bytes() == original
    assert len(project.list_files("set-aside/**/*.*")) == 2
    assert len(project.read_table("per_image")) == 3
    assert all(artifacts.read_artifact(path) for path in project.output.glob("cache/*/*/*.h5"))
    project.assert_labels_match_api()


def test_a_concurrent_run_on_one_output_is_rejected(project):
    first = start_workflow(project)
    wait_until((project.output / ".segcore/plan.pickle").exists, first)
    first.send_signal(signal.SIGSTOP)
    try:
        output_text = project.run_snakemake(cwd=project.directory / "elsewhere", fails=True)
    finally:
        first.send_signal(signal.SIGCONT)
    assert "Another run is using" in output_text
    assert first.wait(timeout=600) == 0
    project.assert_labels_match_api()
