"""Measure the resource usage of a command, including its child processes."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

SNAKEFILE = Path(__file__).parents[1] / "Snakefile"
# A child's peak RSS starts at its parent's, so a small intermediate process starts the command.
LAUNCHER_SCRIPT = (
    "import os, resource, sys;"
    "status = os.spawnv(os.P_WAIT, sys.executable, [sys.executable, *sys.argv[1:]]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


@dataclass
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float  # of the largest process


def measure_command(arguments: list, directory: Path, environment: dict | None = None) -> Usage:
    """Run Python in a subprocess, and exit with its output if it fails.

    Args:
        arguments: The interpreter's arguments.
        directory: The working directory, in which output.log is written.
        environment: The environment variables, or None to inherit them.
    """
    log_path = directory / "output.log"
    command = [sys.executable, "-c", LAUNCHER_SCRIPT, *map(str, arguments)]
    wall_start, cpu_start = time.monotonic(), _get_child_cpu_seconds()
    with log_path.open("w") as log:
        process = subprocess.run(command, cwd=directory, env=environment, stdout=log, stderr=log)
    wall_seconds, output = time.monotonic() - wall_start, log_path.read_text()
    if process.returncode:
        sys.exit(output)
    return Usage(wall_seconds, _get_child_cpu_seconds() - cpu_start, int(output.split()[-1]) / 1024)


def build_snakemake_arguments(cores: int, *config: str) -> list:
    """Return the interpreter arguments that run the workflow.

    Args:
        cores: The value of `--cores`.
        *config: Settings as "key=value".
    """
    return ["-m", "snakemake", "--snakefile", SNAKEFILE, "--cores", cores, "--config", *config]


def measure_disk_usage(directory: Path) -> tuple[int, int]:
    """Return the file count and the total size in bytes.

    Args:
        directory: Searched recursively.
    """
    sizes = [path.stat().st_size for path in directory.rglob("*") if path.is_file()]
    return len(sizes), sum(sizes)


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
