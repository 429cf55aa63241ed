"""The `export` job: updating a shard's exported files, table rows and index."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from typing import Any

from segcore.execution.edits import write_label_signatures
from segcore.execution.image_exports import ImageExports
from segcore.execution.job import Job, Task
from segcore.execution.step_cache import StepCache
from segcore.pipeline.steps import Step
from segcore.store import journal
from segcore.store.records import ExportId, IndexEntry
from segcore.store.runs import write_index_shard


def run_export_job(job: Job) -> None:
    """Write the outdated exports of the shard of `job`, and set aside the stale ones."""
    plan, file_count = job.plan, 0
    rows: list[dict[str, Any]] = []  # of per_image.csv
    index: dict[str, IndexEntry] = {}  # by image name
    with journal.edit_journal(job.journal_path) as records:
        for image in sorted(records.keys() - job.images.keys()):
            ImageExports(StepCache(job, image), records[image]).set_aside_stale()
        update_exports(job, records, forced=job.rule in plan.forced_rules)
        records = journal.read_records(job.journal_path)  # with what the workers appended
        for cache in job.iter_caches():
            exports = ImageExports(cache, records[cache.image])
            index[cache.image] = _build_index_entry(cache)
            rows += exports.list_rows()
            file_count += exports.set_aside_stale()
        write_label_signatures(job, records)
    write_index_shard(plan.layout, plan.job_names[job.id], index)
    table_data = {"rows": rows, **_extract_stack_rows(rows)}
    class_rows = [
        {"image": row["image"], "method": row["method"]} | class_row
        for row in rows
        for class_row in row.pop("classes", ())
    ]
    job.reused_count = file_count - job.counts[job.rule]
    job.write_manifest(table_data=table_data | {"classes": class_rows}, file_count=file_count)


def update_exports(
    job: Job, records: journal.Records, *, forced: bool = False, verify: bool = False
) -> None:
    """Write the shard's outdated exports and table rows.

    Args:
        job: A job of one shard, which holds the journal's lock.
        records: The journal's records.
        forced: Whether to write the current ones too.
        verify: Whether to also replace files that differ from those written.
    """
    pending_rows: dict[tuple[str, Step], list[str]] = defaultdict(list)
    pending_exports: dict[tuple[str, Step], list[ExportId]] = defaultdict(list)
    for cache in job.iter_caches():
        exports = ImageExports(cache, records[cache.image])
        exports.keep_valid_edits()
        for method, pipeline in job.plan.pipelines.items():
            step = pipeline.summary_step
            if cache.is_computable(step) and (forced or not exports.is_row_current(method)):
                pending_rows[cache.image, step].append(method)
        for export, step in job.plan.exports.items():
            if exports.is_correction(export):
                continue
            if cache.is_computable(step) and (
                forced or exports.needs_writing(export, verify=verify)
            ):
                pending_exports[cache.image, step].append(export)

    def write_pending(cache: StepCache, steps: Iterable[Step]) -> None:
        exports = ImageExports(cache, records[cache.image])
        for step in steps:
            for method in pending_rows.get((cache.image, step), ()):
                cache.run_and_record_failure(partial(exports.write_row, method), step)
            for export in pending_exports.get((cache.image, step), ()):
                cache.run_and_record_failure(partial(exports.write_export, export), step)

    tasks: dict[Task, list[Step]] = defaultdict(list)
    for image, step in (*pending_rows, *pending_exports):
        tasks[image, None].append(step)
    if tasks:  # every worker measures regions, so import the module once, before forking
        import_module("segcore.analysis.measurement.region_table")
    job.map_tasks(write_pending, tasks)


def _extract_stack_rows(rows: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """Remove the columns that `add_stack_tables` attached to `rows`, and return them as rows."""
    tables = defaultdict(list)
    for row in rows:
        key = {"image": row["image"], "method": row["method"]}
        for name, columns in row.pop("stack_tables", {}).items():
            for values in zip(*columns.values(), strict=True):
                tables[name].append(key | dict(zip(columns, values, strict=True)))
    return tables


def _build_index_entry(cache: StepCache) -> IndexEntry:
    # The last four path components are cache/STAGE/PREFIX/FILE, relative to the output directory.
    artifact_paths = {
        cache.plan.step_ids[step]: "/".join(cache.get_artifact_path(step).parts[-4:])
        for step in cache.plan.cached_steps
        if cache.is_computable(step)
    }
    return IndexEntry(cache.sources, artifact_paths)
