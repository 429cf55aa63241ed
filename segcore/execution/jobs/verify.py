"""The `check` and `verify` jobs: reading every file of a run, and repairing the corrupt ones."""

from collections import Counter
from collections.abc import Iterable

from segcore.core.errors import UsageError
from segcore.execution.job import Job, log
from segcore.execution.jobs import export, stage
from segcore.execution.plan import JobId
from segcore.execution.step_cache import StepCache
from segcore.pipeline.steps import Step
from segcore.store import journal
from segcore.store.layout import SUMMARY_FILES
from segcore.store.ownership import publish_file


def run_check_job(job: Job) -> None:
    """Check and repair the artifacts and exports of the shard of `job`."""

    def count_readable(cache: StepCache, steps: Iterable[Step]) -> int:
        results = (cache.run_and_record_failure(cache.get_result, step) for step in steps)
        return sum(result is not None for result in results)

    tasks = stage.list_tasks(job, job.plan.cached_steps)
    artifact_count = sum(job.map_tasks(count_readable, tasks).values())
    with journal.edit_journal(job.journal_path) as records:
        export.update_exports(job, records, verify=True)
    export_count = job.plan.read_manifest(JobId("export", job.id.shard)).file_count
    job.write_manifest(file_count=artifact_count + export_count)


def run_verify_job(job: Job) -> None:
    """Repair the tables and the report, and log the totals of the checks before `job`."""
    plan = job.plan
    checks = [plan.read_manifest(job_id) for job_id in plan.list_jobs("check")]
    directory = plan.get_manifest_path(JobId("tables"), "")
    published = plan.read_manifest(JobId("tables")).registered_outputs
    originals = [directory / name for name in SUMMARY_FILES if name in published]
    file_count = len(originals) + sum(check.file_count for check in checks)
    counts = sum((Counter(check.counts) for check in checks), Counter[str]())
    repaired_count = counts.total() - counts["edited"]  # an edited export also counts as written
    for path in originals:
        repaired_count += publish_file(plan.layout, path, plan.layout.root, plan.run_id)
    log.info(
        "Checked %d files; %d were missing or damaged and were made again.",
        file_count,
        repaired_count,
    )
    if failures := [failure for check in checks for failure in check.failures]:
        raise UsageError(f"{failures[0].image} could not be repaired: {failures[0].reason}")
    job.write_manifest()
