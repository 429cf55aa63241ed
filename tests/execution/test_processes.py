"""Worker processes and job processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import segcore
from segcore.config.schema import Settings
from segcore.execution.planner.planning import build_plan
from segcore.execution.workers import WorkerExit, map_in_processes


def test_dead_workers_are_replaced():
    def square(number):
        return os._exit(3) if number % 3 == 0 else number**2

    assert dict(map_in_processes(square, range(5), 2)) == {
        0: WorkerExit(3),
        1: 1,
        2: 4,
        3: WorkerExit(3),
        4: 16,
    }


def test_a_job_of_a_superseded_run_exits_with_a_message(tmp_path):
    plan, _ = build_plan(Settings(output=tmp_path, methods=["learned"]), tmp_path)
    plan.save()
    checkout, manifest = Path(__file__).parents[2], plan.layout.jobs / "merge/0-gone.json"
    command = [
        sys.executable,
        checkout / "scripts/job.py",
        checkout,
        manifest,
        "1",
        tmp_path / "log",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "Error: A newer run has taken over this output directory.\n"


def test_import_works_without_a_writable_cache_directory(tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs a private mount")
    code = "import numba, segcore.metrics.assignment"
    script = 'mount --bind -o ro "$1" "$1" && exec "$2" -c "$3"'
    command = [
        *private,
        "sh",
        "-c",
        script,
        "-",
        Path(segcore.__file__).parent,
        sys.executable,
        code,
    ]
    variables = {k: v for k, v in os.environ.items() if "CACHE" not in k}
    subprocess.run(command, env=variables | {"HOME": "/dev/null"}, check=True)
