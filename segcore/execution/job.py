"""The context of a running job: the plan, upstream results, workers and the job's manifest."""

import logging
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from segcore.core import parallel
from segcore.core.errors import DataError, UsageError, describe_error
from segcore.execution.jit_monitor import register_compile_listener
from segcore.execution.manifests import Failure, Manifest, SetDigest, write_manifest
from segcore.execution.plan import JobId, Plan
from segcore.execution.step_cache import StepCache
from segcore.execution.workers import (
    WorkerExit,
    log_progress,
    map_in_processes,
    map_in_threads,
    trim_heap,
)
from segcore.pipeline.steps import IMAGE, Step
from segcore.store.files import hash_json, write_json
from segcore.store.layout import get_shard_index
from segcore.store.ownership import publish_file
from segcore.store.records import SourceRecord

type Task = tuple[str, int | None]  # an image name, and a tile index or None for the whole image

log = logging.getLogger("segcore")


class Job:
    """One rule's work on one shard or on the whole image set.

    Args:
        plan: The run's plan.
        id: The rule and shard.
        threads: The number of cores that the job may use.
    """

    def __init__(self, plan: Plan, id: JobId, threads: int) -> None:
        self.plan, self.id, self.threads = plan, id, threads
        self.rule, self.steps = id.rule, plan.rules[id.rule].steps
        self.journal_path = plan.layout.get_journal_path(id.shard or 0, plan.shard_count)
        self.images: dict[str, dict[str, SourceRecord]] = {}  # by image name and source name
        self.failed_steps: dict[str, dict[Step, str]] = {}  # the reasons, by image name and step
        self.failures: list[Failure] = []  # of this job only
        self.counts: Counter[str] = Counter()  # see `Manifest.counts`
        self.reused_count = 0
        self._registered_outputs: dict[str, str | None] = {}
        self._steps_by_id = {name: step for step, name in plan.step_ids.items()}
        self._set_digests: dict[str, SetDigest] = {}
        self._worker_died = False
        if self.steps or id.shard is not None:
            for manifest in map(plan.read_manifest, self._list_upstream_jobs()):
                self.images |= manifest.sources
                self._set_digests |= manifest.set_digests
                self._mark_failed_steps(manifest.failures)

    def owns_task(self, image: str, tile: int | None = None) -> bool:
        """Check whether a task belongs to this shard.

        Args:
            image: The image name.
            tile: The tile index. A large image's tiles are assigned round-robin, starting at the
                image's own shard.

        Returns:
            True if this job must run it.
        """
        offset = (tile or 0) if image in self.plan.large_images else 0
        shard_count = self.plan.shard_count
        return (get_shard_index(image, shard_count) + offset) % shard_count == self.id.shard

    def iter_caches(self) -> Iterator[StepCache]:
        """Yield a new step cache for each of the shard's images."""
        return (StepCache(self, image) for image in self.images if self.owns_task(image))

    def map_tasks[Outcome](
        self,
        function: Callable[[StepCache, Iterable[Step]], Outcome],
        steps_by_task: dict[Task, list[Step]],
        gpu_queue_size: int = 0,
    ) -> dict[Task, Outcome]:
        """Run tasks in parallel, and record their failures and counts.

        Args:
            function: Called with each task's cache and steps.
            steps_by_task: The steps of each task. A task with none is skipped.
            gpu_queue_size: If positive, the workers are threads instead of processes, and this
                many additional threads may wait for a GPU.

        Returns:
            The result of `function` for each task whose worker survived.
        """
        tasks = [task for task, steps in steps_by_task.items() if steps]
        if not tasks:
            return {}
        _preload_modules(
            {
                step
                for task in tasks
                for step in filter(StepCache(self, *task).is_missing, steps_by_task[task])
            }
        )

        def run_task(task: Task) -> tuple[Outcome, list[Failure], Counter[str]]:
            parallel.set_thread_count(self.threads // len(tasks))
            image, tile_index = task
            if tile_index:  # release the memory of the image's earlier tiles
                trim_heap()
            cache = StepCache(self, image, tile_index)
            outcome = function(cache, cache.iter_with_eviction(steps_by_task[task]))
            return outcome, cache.failures, cache.counts

        map_function = map_in_threads if gpu_queue_size else map_in_processes
        results = map_function(run_task, tasks, self.threads + gpu_queue_size)
        title = self.rule
        if self.plan.shard_count > 1:
            title += f" (shard {(self.id.shard or 0) + 1} of {self.plan.shard_count})"
        unit = " tiles" if any(tile for _, tile in tasks) else ""
        outcomes: dict[Task, Outcome] = {}
        for task, result in log_progress(results, title, len(tasks), unit, self.threads):
            if isinstance(result, WorkerExit):
                step_ids = tuple(self.plan.step_ids[step] for step in steps_by_task[task])
                failure = Failure(task[0], self.rule, str(result), step_ids, is_permanent=False)
                self.record_failures([failure])
                self._worker_died = True
            else:
                outcomes[task], failures, counts = result
                self.record_failures(failures)
                self.counts += counts
        return outcomes

    def get_set_digest(self, step: Step) -> SetDigest:
        """Return the digest of the images and results that the `AllImages` `step` gathers."""
        step_id = self.plan.step_ids[step]
        if step_id not in self._set_digests:
            keys = [
                [cache.sources[IMAGE.name].digest, *map(cache.compute_key, step.parents.values())]
                for cache in self._iter_set_caches(step)
            ]
            self._set_digests[step_id] = SetDigest(hash_json(keys), self.rule)
        return self._set_digests[step_id]

    def iter_set_results(self, step: Step) -> Iterator[tuple[Any, ...]]:
        """Compute the value of an `AllImages` step. A shard needs it only to repair an artifact.

        Args:
            step: The `AllImages` step.

        Yields:
            Each image's digest, followed by its results of the step's parents.
        """
        rule = self.get_set_digest(step).rule
        job = self if rule == self.rule else Job(self.plan, JobId(rule), self.threads)
        for cache in job._iter_set_caches(step):
            try:
                results = [cache.get_result(parent) for parent in step.parents.values()]
                yield cache.sources[IMAGE.name].digest, *results
                for parent in step.parents.values():  # the consumer may have read an image lazily
                    cache.check_files(parent)
            except (DataError, OSError) as error:
                reason = describe_error(error)
                raise UsageError(f"{rule} cannot use {cache.image}: {reason}") from None

    def record_failures(self, failures: list[Failure]) -> None:
        """Add `failures` to the log and the manifest, and skip the steps that depend on them."""
        for failure in failures:
            log.debug("%s failed in %s: %s", failure.image, failure.stage, failure.reason)
        self.failures += failures
        self._mark_failed_steps(failures)

    def register_output(self, path: Path, sha256: str | None = None) -> None:
        """Make a later run repeat this unsharded job if a file is missing or modified.

        Args:
            path: A file in the output directory.
            sha256: Its expected hash, or None if any content is acceptable.
        """
        self._registered_outputs[str(path.relative_to(self.plan.layout.root))] = sha256

    def publish_file(self, original: Path, directory: Path) -> None:
        """Copy a file for the user, whose edits then leave the original intact.

        Args:
            original: A file that this job wrote.
            directory: The destination, in the output directory.
        """
        publish_file(self.plan.layout, original, directory, self.plan.run_id)
        self.register_output(original)
        self.register_output(directory / original.name)

    def write_manifest(
        self,
        *,
        notes: Iterable[str] = (),
        sources: dict[str, dict[str, SourceRecord]] | None = None,
        table_data: dict[str, Any] | None = None,
        file_count: int = 0,
    ) -> None:
        """Write the manifest, which tells Snakemake that the job has finished.

        Args:
            notes: Sentences for the summary and the report.
            sources: The source records by image name, from the `index` job.
            table_data: Rows and sums for `build_score_tables`.
            file_count: The number of current exports, or of checked files.
        """
        resubmitted = self.plan.get_manifest_path(self.id, ".resubmitted")
        if self._worker_died and self.plan.resubmits and not resubmitted.exists():
            write_json(resubmitted, None)
            raise UsageError(
                "A worker died. The job fails once, to be resubmitted with more memory."
            )
        if not all(failure.is_permanent for failure in self.failures):
            write_json(self.plan.get_manifest_path(self.id, ".retry"), None)
        manifest = Manifest(
            run_id=self.plan.run_id,
            computed_count=self.counts[self.rule],
            reused_count=self.reused_count,
            counts=self.counts,
            failures=list(dict.fromkeys(self.failures)),  # an image's tiles may all fail alike
            set_digests=self._set_digests,
            registered_outputs=self._registered_outputs,
            notes=list(notes),
            sources=sources or {},
            table_data=table_data or {},
            file_count=file_count,
        )
        write_manifest(self.plan.get_manifest_path(self.id), manifest)
        log.debug("%s: finished, %d failed", self.rule, len(self.failures))

    def _list_upstream_jobs(self) -> list[JobId]:
        """List the transitive inputs. For a shard, the search stops at unsharded jobs."""
        visited: dict[JobId, None] = {}
        queue = deque(self.plan.list_input_jobs(self.id))
        while queue:
            job = queue.popleft()
            if job not in visited:
                visited[job] = None
                if job.shard is not None or self.id.shard is None:
                    queue.extend(self.plan.list_input_jobs(job))
        return list(visited)

    def _iter_set_caches(self, step: Step) -> Iterator[StepCache]:
        """Yield the images that an `AllImages` step selects, in name order."""
        digests = {
            cache.image: cache.sources[IMAGE.name].digest
            for cache in self._iter_usable_caches(step)
        }
        selected = sorted(digests, key=digests.__getitem__)[: step.settings["max_images"]]
        return (StepCache(self, image) for image in sorted(selected))

    def _iter_usable_caches(self, step: Step) -> Iterator[StepCache]:
        required = {item for parent in step.parents.values() for item in parent.iter_ancestors()}
        for image in sorted(self.images):
            cache, failed = StepCache(self, image), self.failed_steps.get(image, {})
            reasons = [failed[ancestor] for ancestor in required & failed.keys()]
            if reasons and not step.settings["skip_failed"]:
                raise UsageError(f"{self.rule} cannot use {image}: {reasons[0]}")
            if all(map(cache.is_computable, step.parents.values())):
                yield cache

    def _mark_failed_steps(self, failures: Iterable[Failure]) -> None:
        for failure in failures:
            reasons = self.failed_steps.setdefault(failure.image, {})
            for step_id in self._steps_by_id.keys() & failure.step_ids:
                reasons[self._steps_by_id[step_id]] = failure.reason


def _preload_modules(steps: Iterable[Step]) -> None:
    """Import the steps and their uncached ancestors before forking, and not in every worker."""
    import_module("segcore.store.artifacts")
    stack = list(steps)
    while stack:
        step = stack.pop()
        stack += [parent for parent in step.parents.values() if not parent.stage]
        if step.function:
            step.load_function()
    if "numba" in sys.modules:
        register_compile_listener()
