"""Preparing the output directory, once it is certain that jobs will run."""

import os
import re
from collections.abc import Collection

from segcore.core.errors import UsageError
from segcore.execution.manifests import ShardMembers, encode_members
from segcore.execution.plan import JobId, Plan
from segcore.execution.planner.export_settings import migrate_export_settings
from segcore.execution.planner.job_names import write_job_keys
from segcore.store import journal
from segcore.store.export_settings import write_export_settings
from segcore.store.files import (
    TEMPORARY_PATTERN,
    delete_path,
    wrap_write_errors,
    write_atomically,
    write_json,
)
from segcore.store.migrations import format1
from segcore.store.ownership import check_owner, list_run_methods
from segcore.store.protection import find_overwritten_directory, write_protected_directories

_SHARD_LOG_PATTERN = re.compile(r"\d+-[0-9a-f]{12}(\+[\w-]+)?\.log")


def prepare_output_directory(
    plan: Plan, shards: list[ShardMembers], rules: Collection[str]
) -> None:
    """Migrate the output directory, and write the files that the jobs read.

    Args:
        plan: The run's plan.
        shards: The members of each shard.
        rules: The names of the rules that will run.
    """
    layout, images = plan.layout, plan.settings.images or "the demo"
    check_owner(layout, images)
    overwritten = find_overwritten_directory(plan.pipelines, plan.protected_directories)
    if overwritten and "export" in rules:
        raise UsageError(
            f"This run would write over its own inputs in {layout.root / overwritten}. "
            "Copy them elsewhere and name the copy, or choose another output directory."
        )
    with write_atomically(layout.owner) as temporary_path:
        temporary_path.write_bytes(os.fsencode(images))
    if format1.has_run(layout):
        format1.upgrade_run(layout)
    migrate_export_settings(layout)
    for export, settings in plan.export_settings.items():
        write_export_settings(layout, plan.export_settings_ids[export], settings)
    write_json(layout.methods, sorted(list_run_methods(layout) | plan.pipelines.keys()))
    with wrap_write_errors(layout.root):
        journal.repartition_journals(layout, plan.shard_count)
    for path in [*layout.root.glob(TEMPORARY_PATTERN), *layout.root.glob(f"*/{TEMPORARY_PATTERN}")]:
        delete_path(path)
    write_protected_directories(layout, plan.protected_directories, append="export" not in rules)
    if "export" in rules or "fit" not in rules:  # a fit leaves the last run intact
        _delete_other_manifests(plan)
    for shard_index, members in enumerate(shards):
        path = plan.get_manifest_path(JobId("index", shard_index), ".members")
        if not path.exists():
            write_json(path, encode_members(members))
    write_job_keys(plan)
    plan.scheduled_rules = set(rules)
    plan.save()


def _delete_other_manifests(plan: Plan) -> None:
    """Other runs' exports are about to be replaced, which invalidates their manifests."""
    logs = (
        path for path in plan.layout.logs.glob("*/*") if _SHARD_LOG_PATTERN.fullmatch(path.name)
    )
    for path in [*plan.layout.jobs.glob("*/*"), *logs]:
        if path.stem not in plan.jobs_by_name:
            delete_path(path)
