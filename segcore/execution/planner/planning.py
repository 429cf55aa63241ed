"""Building the plan, from the settings to the name of every job. Nothing here writes a file."""

import os
import platform
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from segcore import __version__
from segcore.config.pipelines import build_pipelines
from segcore.config.schema import Settings
from segcore.core.errors import UsageError
from segcore.execution.manifests import ShardMembers
from segcore.execution.plan import Plan, PlanSettings
from segcore.execution.planner.export_settings import build_export_settings
from segcore.execution.planner.inputs import Inputs, find_inputs
from segcore.execution.planner.job_names import assign_job_names
from segcore.execution.planner.metadata import collect_metadata
from segcore.execution.planner.rule_graph import build_rules
from segcore.execution.planner.sharding import find_large_images, partition_images
from segcore.pipeline.cache_keys import compute_signature, hash_readers, list_library_versions
from segcore.pipeline.pipelines import Pipeline
from segcore.pipeline.steps import IMAGE, Device, Scope, Step
from segcore.store.files import get_stat_signature, hash_json
from segcore.store.layout import INTERNAL_EXPORTS, SUMMARY_FILES, OutputLayout
from segcore.store.ownership import check_owner
from segcore.store.protection import find_protected_directories
from segcore.training.steps import build_fit_step

_NO_INPUTS = Inputs({}, {}, {}, [], set())


def resolve_output_layout(settings: Settings, base: Path) -> OutputLayout:
    """Choose the output directory. The demo has its own default.

    Args:
        settings: The run's settings.
        base: The directory that relative paths start from.

    Returns:
        Its layout.
    """
    is_demo = settings.images is None and settings.output == (base / "results").resolve()
    root = base / "results-demo" if is_demo else settings.output
    if set("{}") & set(str(root)):
        raise UsageError(f"output: Snakemake cannot write to {root}. Choose a path without braces.")
    return OutputLayout(root)


def build_plan(
    settings: Settings, base: Path, jobs: int = 1, *, scan: bool = True
) -> tuple[Plan, list[ShardMembers]]:
    """Scan the inputs and plan the jobs.

    Args:
        settings: The run's settings.
        base: The directory that relative paths start from.
        jobs: The number of jobs that a cluster may run concurrently.
        scan: If False, the plan has its rules but no images, whose directory need not exist.

    Returns:
        The plan, and the members of each shard.
    """
    layout = resolve_output_layout(settings, base)
    check_owner(layout, str(settings.images or "the demo"))
    _check_metadata_table_path(settings.metadata.table, layout)
    has_ground_truth = bool(settings.ground_truth or not settings.images)  # the demo has its own
    unique_steps: dict[str, Step] = {}  # by step ID
    pipelines = _build_shared_pipelines(
        settings, base, unique_steps, has_ground_truth=has_ground_truth
    )
    steps = list(unique_steps.values())
    fit_steps = (
        [_share_step(build_fit_step(settings), unique_steps, settings)] if has_ground_truth else []
    )

    inputs, large_images = find_inputs(settings, pipelines, layout) if scan else _NO_INPUTS, {}
    if jobs > 1 and scan and settings.images and any(step.scope is Scope.TILE for step in steps):
        large_images = find_large_images(
            inputs.members, Path(inputs.source_directories[IMAGE.name]), settings
        )
    metadata, metadata_notes = (
        collect_metadata(settings.metadata, inputs.members, is_complete=not settings.limit)
        if scan
        else (None, [])
    )
    shards = partition_images(inputs.members, settings.shard_size, large_images, jobs)
    model_files = {path for step in unique_steps.values() for path in step.files}
    input_directories = inputs.real_directories | {str(path.parent) for path in model_files}
    plan = Plan(
        layout=layout,
        settings=_build_plan_settings(settings),
        pipelines=pipelines,
        signatures={step: compute_signature(step) for step in unique_steps.values()},
        step_ids={step: name for name, step in unique_steps.items()},
        stat_signatures={str(path): get_stat_signature(path) for path in model_files},
        reader_digests=hash_readers(),
        versions=_list_versions(steps),
        source_directories=inputs.source_directories,
        notes=inputs.notes + metadata_notes,
        metadata=metadata,
        protected_directories=find_protected_directories(layout, pipelines, input_directories),
        shard_count=len(shards),
        large_images=large_images,
        run_id=f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.urandom(3).hex()}",
    )
    plan.export_settings = build_export_settings(settings, plan)
    plan.rules = build_rules(
        plan, fit_steps, hash_json(inputs.stat_signatures if settings.limit else None)
    )
    assign_job_names(plan, shards)
    return plan, shards


def _build_plan_settings(settings: Settings) -> PlanSettings:
    values = settings.model_dump(mode="json")
    return PlanSettings(
        images=values["images"],
        ground_truth=values["ground_truth"],
        limit=settings.limit,
        shard_size=settings.shard_size,
        gpu=settings.gpu or ("1" if settings.device == "cuda" else None),
        fit_method=settings.fit.method,
        fit_effort=settings.fit.effort,
        classifier_path=values["classes"]["model"],
        values=values,
    )


def _check_metadata_table_path(path: Path | None, layout: OutputLayout) -> None:
    """Reject a plate map that the run would replace, since the next run would read the output."""
    if path and path.resolve() in {layout.root.resolve() / name for name in SUMMARY_FILES}:
        raise UsageError(f"metadata.table: {path} is the path of an output file. Rename it.")


def _build_shared_pipelines(
    settings: Settings, base: Path, unique_steps: dict[str, Step], *, has_ground_truth: bool
) -> dict[str, Pipeline]:
    """Build the pipelines, with the exports that every run needs and with equal steps shared."""
    exports = [*settings.exports, *INTERNAL_EXPORTS]
    pipelines = build_pipelines(settings.model_copy(update={"exports": exports}), base)
    share_step = partial(_share_step, unique_steps=unique_steps, settings=settings)
    return {
        name: replace(
            pipeline,
            exports=_assign_export_directories(pipeline.exports, settings.exports),
            evaluation=pipeline.evaluation if has_ground_truth else None,
        ).map_steps(share_step)
        for name, pipeline in pipelines.items()
    }


def _assign_export_directories(
    exports: Mapping[str, Step], requested: Collection[str]
) -> dict[str, Step]:
    """Move the exports that the user did not request to the cache."""
    directories = {name: path for name, path in INTERNAL_EXPORTS.items() if name not in requested}
    steps = {directories.get(name, name): step for name, step in exports.items()}
    # regions.csv is copied from these files, so an edit of the user's own cannot reach it.
    return steps | {INTERNAL_EXPORTS["measurements"]: exports["measurements"]}


def _share_step(step: Step, unique_steps: dict[str, Step], settings: Settings) -> Step:
    """Return the one instance that represents all equal steps, adding it to `unique_steps`."""
    step_id = compute_signature(step, include_unkeyed=True)
    if step_id not in unique_steps:
        changes: dict[str, Step | Device] = {}
        for name, value in step.arguments.items():
            if isinstance(value, Step):
                changes[name] = _share_step(value, unique_steps, settings)
            elif isinstance(value, Device) and settings.gpu:
                changes[name] = replace(value, has_cluster_gpu=True)
        step = step.replace_arguments(**changes)
        step_id = compute_signature(step, include_unkeyed=True)
    return unique_steps.setdefault(step_id, step)


def _list_versions(steps: list[Step]) -> dict[str, str]:
    versions = {"python": platform.python_version(), "segcore": __version__}
    return versions | {"snakemake": version("snakemake")} | list_library_versions(steps)
