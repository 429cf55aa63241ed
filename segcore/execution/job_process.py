"""The entry point of a job's process."""

import logging
import os
import sys
from pathlib import Path

from segcore.core.errors import UsageError
from segcore.execution.job import Job, log
from segcore.execution.plan import JobId, Plan
from segcore.execution.workers import configure_process
from segcore.store.files import wrap_write_errors
from segcore.store.layout import OutputLayout


def main(manifest: Path, threads: int, log_file: Path) -> None:
    """Run a job, and exit with a one-line message on a usage error.

    Args:
        manifest: The manifest to write, in OUTPUT/.segcore/jobs/RULE. It identifies the job.
        threads: The number of cores that the job may use.
        log_file: The job's log.
    """
    configure_process()
    console = logging.StreamHandler(sys.stdout)
    console.setLevel(logging.INFO)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log.setLevel(logging.DEBUG)
    log.addHandler(console)
    logging.raiseExceptions = False  # a full disk is reported once, by the write that needs it
    try:
        with wrap_write_errors(log_file):
            log.addHandler(logging.FileHandler(log_file, "w", "utf-8", errors="backslashreplace"))
        output_directory = manifest.parents[3]
        plan = Plan.load(OutputLayout(output_directory))
        if manifest.stem not in plan.jobs_by_name:
            raise UsageError("A newer run has taken over this output directory.")
        run_job(plan, plan.jobs_by_name[manifest.stem], threads)
    except UsageError as error:
        log.debug("Error: %s", error)
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def run_job(plan: Plan, job: JobId, threads: int) -> None:
    """Call a job's function in this process.

    Args:
        plan: The run's plan.
        job: The rule and shard.
        threads: The number of cores. On a cluster, the allocation takes precedence.
    """
    if plan.on_cluster:
        # On a node, Snakemake counts the cores of the machine, and not those of the allocation.
        threads = int(os.environ.get("SLURM_CPUS_PER_TASK", threads))
    plan.rules[job.rule].function(Job(plan, job, threads))
