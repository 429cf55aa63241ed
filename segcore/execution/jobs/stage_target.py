"""The job of a stage target, such as `snakemake rag`: recording a partial run for `open_run`."""

from dataclasses import replace

from segcore.core.errors import UsageError
from segcore.execution.job import Job, log
from segcore.execution.jobs.failures import select_failures
from segcore.execution.jobs.summary import MAX_LISTED_FAILURES
from segcore.execution.manifests import Failure
from segcore.execution.plan import JobId, Plan
from segcore.pipeline.steps import Source
from segcore.store.records import IndexEntry, RunMetadata
from segcore.store.runs import write_index_shard, write_partial_run


def run_stage_target_job(job: Job) -> None:
    """Index the results up to the stage that `job` depends on, and fail if an image failed."""
    plan = job.plan
    (stage,) = plan.rules[job.rule].input_rules
    if "tables" not in plan.scheduled_rules:  # which records the run and its failures itself
        if not plan.get_manifest_path(JobId("tables")).exists():
            _record_partial_run(plan, stage)
        _raise_failures(plan, stage)
        log.info("%s is up to date. segcore.open_run reads it from %s.", stage, plan.layout.root)
    job.write_manifest()


def _record_partial_run(plan: Plan, stage: str) -> None:
    # The key of a step that follows a step of the set is known only after that has run.
    upstream = plan.list_upstream_rules({stage})
    steps = [
        step
        for step in plan.cached_steps
        if step.stage in upstream or all(isinstance(root, Source) for root in plan.roots[step])
    ]
    index_shards = []
    for job_id in plan.list_jobs(stage):
        index = {
            cache.image: IndexEntry(
                cache.sources,
                {
                    plan.step_ids[step]: "/".join(cache.get_artifact_path(step).parts[-4:])
                    for step in filter(cache.has_sources, steps)
                },
            )
            for cache in Job(plan, job_id, threads=1).iter_caches()
        }
        index_shards.append(f"{stage}-{plan.job_names[job_id]}")
        write_index_shard(plan.layout, index_shards[-1], index)
    methods = plan.describe_methods()
    if not all(plan.get_manifest_path(job_id).exists() for job_id in plan.list_jobs("export")):
        methods = {name: replace(item, export_directories=[]) for name, item in methods.items()}
    metadata = RunMetadata(
        settings=plan.settings.values,
        versions=plan.versions,
        source_directories=plan.source_directories,
        methods=methods,
        index_shards=index_shards,
        manifest_path=str(plan.get_manifest_path(JobId("tables")).relative_to(plan.layout.root)),
        run_id=plan.run_id,
        last_stage=stage,
    )
    write_partial_run(plan.layout, metadata)


def _raise_failures(plan: Plan, stage: str) -> None:
    failures: dict[str, Failure] = {}
    for rule in plan.list_upstream_rules({stage}):
        for manifest in map(plan.read_manifest, plan.list_jobs(rule)):
            failures |= {item.image: item for item in select_failures(plan, manifest)}
    if failures:
        lines = [f"  {item.image} ({item.stage}): {item.reason}" for item in failures.values()]
        raise UsageError(
            f"{len(failures):,} of the images failed, and the others are done. "
            "Fix or remove them and rerun.\n" + "\n".join(sorted(lines)[:MAX_LISTED_FAILURES])
        )
