"""The `tables` job: joining the shards' rows into tables, and writing run.json and the report."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from heapq import nsmallest
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from segcore.config.schema import has_detail
from segcore.core.errors import UsageError, format_names
from segcore.execution.job import Job
from segcore.execution.jobs.failures import select_failures
from segcore.execution.manifests import read_members
from segcore.execution.metadata_tables import add_metadata_tables
from segcore.execution.plan import Plan
from segcore.metrics.dataset import choose_ranking_score
from segcore.metrics.tables import build_score_tables
from segcore.pipeline.steps import IMAGE
from segcore.report.page import write_report
from segcore.results import Run
from segcore.store.files import write_atomically
from segcore.store.layout import INTERNAL_EXPORTS, REQUIRED_TABLES, TABLES, get_export_suffix
from segcore.store.ownership import remove_unused_tables
from segcore.store.records import RunMetadata, SourceRecord
from segcore.store.region_table import MeasurementFiles, collect_columns, write_regions
from segcore.store.runs import write_run
from segcore.store.tables import write_table

_MAX_OPENED_IMAGES = 16  # to look for adjacent ones
_SKIPPED_STACKS_NOTE = (
    "gest, redundancy and pmcfa take one plane, and skipped the stacks. "
    "Set `planes` to max or mean to give them a projection along Z."
)


def run_tables_job(job: Job) -> None:
    """Write the tables, run.json and the report from the manifests that `job` depends on."""
    plan, directory = job.plan, job.plan.get_manifest_path(job.id, "")
    input_rules = plan.rules[job.rule].input_rules
    result_counts = {rule: Counter[str]() for rule in plan.rules if rule in input_rules}
    notes = list(plan.notes)
    tables = build_score_tables(
        _iter_table_data(job, result_counts, notes),
        {name: pipeline.repeat_of for name, pipeline in plan.pipelines.items()},
        [name for name, pipeline in plan.pipelines.items() if has_detail(pipeline.origin)],
    )
    tables["groups"], per_image = pd.DataFrame(columns=["method"]), tables["per_image"]
    files, image_metadata = _list_measurement_files(plan, per_image), pd.DataFrame()
    if plan.metadata:
        tables, image_metadata = add_metadata_tables(
            tables, plan.metadata, list(plan.pipelines), files
        )
    for name, table in tables.items():
        write_table(directory / f"{name}.csv", table, image_metadata.columns)
    unreadable = write_regions(directory / "regions.csv", files, image_metadata)
    if "centroid_map_x" in collect_columns(files[:1]) and not plan.settings.values["mosaic"]:
        notes += _describe_adjacent_images(plan)
    notes += _describe_stacks(per_image)
    if unreadable:
        notes.append(f"regions.csv omits files with an invalid header: {format_names(unreadable)}.")

    image_count = result_counts.pop("index")["reused"]  # `index` counts every image as reused
    published = [
        name for name in (*TABLES, "regions") if name in REQUIRED_TABLES or len(tables[name])
    ]
    metadata = RunMetadata(
        settings=plan.settings.values,
        versions=plan.versions,
        source_directories=plan.source_directories,
        methods=plan.describe_methods(),
        index_shards=[plan.job_names[job_id] for job_id in plan.list_jobs("export")],
        manifest_path=str(plan.get_manifest_path(job.id).relative_to(plan.layout.root)),
        run_id=plan.run_id,
        notes=list(dict.fromkeys(notes)),
        image_count=image_count,
        downsampled_count=per_image.loc[per_image["working_scale"] < 1, "image"].nunique(),
        result_counts={rule: dict(counts) for rule, counts in result_counts.items()},
        set_aside_counts={status: job.counts[status] for status in ("stale", "edited")},
        metadata_columns=list(image_metadata.columns),
        ranking_score=choose_ranking_score(tables["scores"].to_dict("records")),
    )
    remove_unused_tables(plan.layout, published, plan.run_id)
    write_run(plan.layout, metadata)
    for name in published:
        job.publish_file(directory / f"{name}.csv", plan.layout.root)
    with write_atomically(directory / "report.html") as temporary_path:
        write_report(Run(plan.layout.root, tables | {"per_image": per_image}), temporary_path)
    job.publish_file(directory / "report.html", plan.layout.root)
    job.write_manifest()


def _describe_stacks(per_image: pd.DataFrame) -> Iterator[str]:
    """Yield the notes on how planes were counted, and on the spacing that volumes lack."""
    if "frames" in per_image:
        yield (
            "The count of a stack or movie is its mean per plane or time point; "
            "per_image.csv also has the lowest and the highest."
        )
    if "assumed_anisotropy" in per_image:
        rows = per_image.dropna(subset="assumed_anisotropy")
        bounds = dict.fromkeys(rows["assumed_anisotropy"].agg(["min", "max"]))
        yield (
            f"Volumes without a voxel size: {rows['image'].nunique():,}. They were segmented with "
            f"an estimated Z spacing of {' to '.join(map('{:g}'.format, bounds))} pixels, and are "
            "measured as cubic voxels. Set `pixel_size` and `z_step` for real units."
        )


def _iter_table_data(
    job: Job, result_counts: dict[str, Counter[str]], notes: list[str]
) -> Iterator[dict[str, Any]]:
    """Yield each input job's rows, and add its counts to `result_counts` and its notes to `notes`.

    Only one manifest is in memory at a time.
    """
    for job_id in job.plan.list_input_jobs(job.id):
        manifest, counts = job.plan.read_manifest(job_id), result_counts[job_id.rule]
        is_current = manifest.run_id == job.plan.run_id
        counts["computed" if is_current else "reused"] += manifest.computed_count
        counts["reused"] += manifest.reused_count
        if is_current:
            job.counts.update(manifest.counts)
        notes += manifest.notes
        failures = [asdict(failure) for failure in select_failures(job.plan, manifest)]
        if len(failures) < len(manifest.failures):
            notes.append(_SKIPPED_STACKS_NOTE)
        yield manifest.table_data | {"failures": failures}


def _list_measurement_files(plan: Plan, per_image: pd.DataFrame) -> MeasurementFiles:
    # Paths are joined as strings, which is much faster than pathlib for 100,000 images.
    affixes = {
        method: (f"{plan.layout.root}/{directory}/{method}/", get_export_suffix(directory))
        for directory, method in plan.exports
        if directory == INTERNAL_EXPORTS["measurements"]
    }
    rows = zip(per_image["image"].tolist(), per_image["method"].tolist(), strict=True)
    files = []
    for image, method in rows:
        prefix, suffix = affixes[method]
        files.append((image, method, prefix + image + suffix))
    return files


def _describe_adjacent_images(plan: Plan) -> list[str]:
    """Return a note if some of the first images adjoin, since their seams split regions."""
    from segcore.io.discovery.adjacency import iter_adjacent_sets

    shards = (
        read_members(plan.get_manifest_path(job, ".members")) for job in plan.list_jobs("index")
    )
    members = nsmallest(
        _MAX_OPENED_IMAGES, (item for shard in shards for item in shard.items()), key=itemgetter(0)
    )
    records = {
        name: SourceRecord(files.matches[IMAGE.name][0], "", files.parts) for name, files in members
    }
    with suppress(UsageError):  # several dates of one area
        for first, second, *_ in iter_adjacent_sets(
            Path(plan.source_directories[IMAGE.name]), records
        ):
            return [
                f"Files such as {first} and {second} adjoin, but were segmented separately, so "
                "regions end at their seams. To join them, add this setting: mosaic: true"
            ]
    return []
