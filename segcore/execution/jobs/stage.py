"""The default job: computing one stage's missing artifacts, for a shard or the whole set."""

from collections import defaultdict
from collections.abc import Iterable

from segcore.core.errors import DataError, UsageError
from segcore.execution.job import Job, Task
from segcore.execution.step_cache import StepCache
from segcore.models.devices import MAX_BATCH_SIZE
from segcore.pipeline.steps import Scope, Step, requires_gpu


def run_stage_job(job: Job) -> None:
    """Compute the steps of `job` that have no artifact."""
    if job.id.shard is None:
        compute_set_steps(job)
    else:
        queue_size = MAX_BATCH_SIZE if any(map(requires_gpu, job.steps)) else 0
        job.map_tasks(compute_steps, list_uncached_tasks(job), gpu_queue_size=queue_size)
    job.write_manifest()


def list_tasks(job: Job, steps: list[Step]) -> dict[Task, list[Step]]:
    """List the images and tiles that belong to a job.

    Args:
        job: A job of one shard.
        steps: The candidate steps.

    Returns:
        The computable steps of each task.
    """
    tasks: dict[Task, list[Step]] = defaultdict(list)
    for image in job.images:
        cache = StepCache(job, image)
        for step in filter(cache.is_computable, steps):
            tiles = (
                cache.run_and_record_failure(cache.list_tile_indices, step)
                if step.scope is Scope.TILE
                else [None]
            )
            for tile in tiles or ():
                if job.owns_task(image, tile):
                    tasks[image, tile].append(step)
        job.record_failures(cache.failures)
    return tasks


def list_uncached_tasks(job: Job) -> dict[Task, list[Step]]:
    """Return the steps of `job` that lack an artifact, by task. The others count as reused."""
    tasks = {}
    for task, steps in list_tasks(job, job.steps).items():
        if missing := StepCache(job, *task).list_missing(steps):
            tasks[task] = missing
        job.reused_count += len(steps) - len(missing)
    return tasks


def compute_steps(cache: StepCache, steps: Iterable[Step]) -> None:
    """Compute `steps` in `cache`, recording errors as failures of its image."""
    for step in steps:
        cache.run_and_record_failure(cache.compute_result, step)


def compute_set_steps(job: Job) -> StepCache:
    """Compute the missing steps of an unsharded job.

    Args:
        job: A job of the whole image set.

    Returns:
        The cache that holds the results.

    Raises:
        UsageError: If a step fails. The message names the images that failed earlier.
    """
    cache = StepCache(job)
    missing = cache.list_missing(job.steps)
    try:
        for step in missing:
            cache.compute_result(step)
    except DataError as error:
        reasons = {
            f"\n  {image}: {reason}"
            for image, steps in job.failed_steps.items()
            for reason in steps.values()
        }
        raise UsageError(f"{job.rule}: {error}" + "".join(sorted(reasons)[:10])) from None
    job.counts += cache.counts
    job.reused_count += len(job.steps) - len(missing)
    return cache
