"""The results of one tile, one image or the image set: read from the cache, or computed."""

import logging
import pkgutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from segcore.core.errors import DataError, ReadError, StackError, UsageError, describe_error
from segcore.core.lazy_sequence import LazySequence
from segcore.execution.jit_monitor import get_cpu_seconds
from segcore.execution.manifests import Failure
from segcore.io.sources import build_source_from_record
from segcore.pipeline.steps import (
    GROUND_TRUTH,
    IMAGE,
    AllImages,
    AllTiles,
    EachTile,
    Editable,
    Scope,
    Source,
    Step,
)
from segcore.store.files import get_stat_signature, hash_json

if TYPE_CHECKING:
    from segcore.execution.job import Job

log = logging.getLogger(__name__)


class StepCache:
    """The step results of one task.

    Args:
        job: The running job.
        image: The image name, or empty for steps of the whole set.
        tile: The tile index, for steps that run on each tile.
    """

    def __init__(self, job: Job, image: str = "", tile: int | None = None) -> None:
        self.job, self.plan, self.image, self.tile = job, job.plan, image, tile
        self.sources = job.images.get(image, {})  # by source name
        self.failed_steps = set(job.failed_steps.get(image, ()))
        self.failures: list[Failure] = []
        self.counts: Counter[str] = Counter()  # computed results, by stage
        self.seconds: dict[Step, dict[str, float]] = {}  # of each step and all its ancestors
        self._values: dict[Step, Any] = {}
        self._current_step: Step | None = None  # the step that an error is attributed to

    def has_sources(self, step: Step) -> bool:
        """Return whether the image has every source that `step` depends on."""
        roots = self.plan.roots[step]
        return all(root.name in self.sources for root in roots if isinstance(root, Source))

    def is_computable(self, step: Step) -> bool:
        """Return whether `step` has its sources, and none of its ancestors has failed."""
        return self.has_sources(step) and self.failed_steps.isdisjoint(self.plan.ancestors[step])

    def compute_key(self, step: Step) -> str:
        """Return a digest of all that the result of `step` depends on. All tiles share it."""
        digests = [self.plan.signatures[step]]
        for root in self._list_roots(step):
            if isinstance(root, Editable):
                digests += self.plan.step_ids[root], self.sources[root.name].digest
            elif isinstance(root, Source):
                source = self.sources[root.name]
                digests.append(source.digest)
                digests += [self.plan.reader_digests[name] for name in source.formats or ()]
            else:
                digests.append(self.job.get_set_digest(root).digest)
        return hash_json(digests)

    def get_artifact_path(self, step: Step) -> Path:
        """Return the artifact of `step`. Without a tile index, the first tile represents all."""
        tile = (self.tile or 0) if step.scope is Scope.TILE else None
        return self.plan.layout.get_artifact_path(str(step.stage), self.compute_key(step), tile)

    def is_missing(self, step: Step) -> bool:
        """Return whether `step` must be computed, without checking its artifact's content."""
        return (
            not step.stage
            or step.stage in self.plan.forced_rules
            or not self.get_artifact_path(step).exists()
        )

    def list_missing(self, steps: Iterable[Step]) -> list[Step]:
        """Return those of `steps` that must be computed, with one step for each cache key."""
        missing = {self.compute_key(step): step for step in steps if self.is_missing(step)}
        return list(missing.values())

    def get_result(self, step: Step) -> Any:
        """Return the result of `step`. A missing or corrupt artifact is recomputed."""
        if step is IMAGE:
            return build_source_from_record(
                Path(self.plan.source_directories[IMAGE.name]), self.sources[IMAGE.name]
            )
        if isinstance(step, Source):
            return Path(
                self.plan.source_directories[step.name],
                self.sources[step.name].primary_file,
            )
        if isinstance(step, Editable) and step not in self._values:
            if source := self.sources.get(step.name):
                return self.compute_result(step, source=self.plan.layout.root / source.primary_file)
            self._values[step] = self.get_result(step.template)
            self.seconds[step] = self.seconds[step.template]
        if isinstance(step, EachTile):
            return self.get_result(step.grid).tiles[self.tile]
        if isinstance(step, AllTiles):
            return self._get_tile_results(step)
        if isinstance(step, AllImages):
            return self.job.iter_set_results(step)
        if step not in self._values and not (step.stage and self._read_artifact(step)):
            self.compute_result(step)
        return self._values[step]

    def compute_result(self, step: Step, **extra: Any) -> Any:
        """Compute a step and write its artifact, whether or not that exists.

        Args:
            step: The step.
            **extra: Arguments that only the job knows, such as an export's `path`.

        Returns:
            The result.
        """
        arguments = {name: self.get_result(parent) for name, parent in step.parents.items()}
        calling_step, self._current_step = self._current_step, step
        step.load_function()  # imports are not timed
        start = get_cpu_seconds()
        try:
            value = step.call(arguments | extra)
        finally:  # a file that changes during a read would be reported as corrupt
            self.check_files(step)
        self._values[step] = value
        self._record_seconds(step, get_cpu_seconds() - start)
        if step.stage:
            self._write_artifact(step)
        self._current_step = calling_step
        return value

    def run_and_record_failure[Outcome](
        self, action: Callable[[Step], Outcome], step: Step
    ) -> Outcome | None:
        """Run an action, converting any error but a `UsageError` to a failure of this image.

        Args:
            action: Called with `step`.
            step: The step.

        Returns:
            The result of `action`, or None if it failed or `step` is not computable.
        """
        if not self.is_computable(step):
            return None
        self._current_step = step
        try:
            return action(step)
        except UsageError:
            raise
        except Exception as error:
            log.debug("%s", self.image, exc_info=True)
            self._record_failure(self._current_step, error)
            return None

    def iter_with_eviction(self, steps: Iterable[Step]) -> Iterator[Step]:
        """Iterate over steps, and release every result after its last use.

        Labels and working images are large, and a study may have dozens of pipelines.

        Args:
            steps: The steps that the caller will compute.

        Yields:
            Each distinct step, one pipeline after another.
        """
        requested = set(steps)
        ordered = [step for step in self.plan.step_ids if step in requested]
        last_use = {ancestor: step for step in ordered for ancestor in self.plan.ancestors[step]}
        for step in ordered:
            yield step
            self._values = {
                cached: value
                for cached, value in self._values.items()
                if last_use.get(cached) is not step
            }

    def list_tile_indices(self, step: Step) -> range:
        """Return the indices of the tiles that the per-tile `step` runs on."""
        return range(len(self.get_result(step.tile.grid).tiles))

    def _list_roots(self, step: Step) -> list[Step]:
        """Return the roots of `step`, except the label files that are not edited."""
        roots = self.plan.roots[step]
        return [
            root for root in roots if not isinstance(root, Editable) or root.name in self.sources
        ]

    def _record_failure(self, step: Step, error: Exception) -> None:
        depends_on_image_only = self._list_roots(step) == [IMAGE]
        if isinstance(error, ReadError) and depends_on_image_only:
            # The step that opens the file, so that no other method tries it again.
            step = next(item for item in step.iter_ancestors() if IMAGE in item.parents.values())
        has_cached_ancestor = any(ancestor.stage for ancestor in self.plan.ancestors[step])
        is_reading = depends_on_image_only and not has_cached_ancestor
        stage = "read" if is_reading else step.stage or self.job.rule
        reason, is_permanent = describe_error(error), isinstance(error, DataError)
        if is_permanent and GROUND_TRUTH in self.plan.roots[step]:
            reason = f"its ground truth, {self.sources[GROUND_TRUTH.name].primary_file}: {reason}"
        self.failed_steps.add(step)
        step_ids = (self.plan.step_ids[step],)
        is_stack_error = isinstance(error, StackError)
        self.failures.append(
            Failure(self.image, stage, reason, step_ids, is_permanent, is_stack_error)
        )

    def _record_seconds(self, step: Step, seconds: float) -> None:
        """Each ancestor counts once, and steps of the whole set do not count."""
        timing_key = self.plan.signatures[step] + (
            f".{self.tile}" if step.scope is Scope.TILE else ""
        )
        self.seconds[step] = {timing_key: round(max(seconds, 0), 5)}
        for parent in step.parents.values():
            if parent.scope < Scope.SET:
                self.seconds[step] |= self.seconds.get(parent, {})

    def check_files(self, step: Step) -> None:
        """Raise if an input of `step` differs from the content in its cache key."""
        for root in self._list_roots(step):
            if isinstance(root, Editable):
                self.sources[root.name].check_unchanged(self.plan.layout.root)
            elif isinstance(root, Source):
                self.sources[root.name].check_unchanged(
                    Path(self.plan.source_directories[root.name])
                )
        for path in step.files:
            if get_stat_signature(path) != self.plan.stat_signatures[str(path)]:
                raise UsageError(f"{path} has changed since the run began. Run again.")

    def _get_tile_results(self, step: AllTiles) -> LazySequence:
        per_tile, self.seconds[step] = step.per_tile, {}

        def get_tile_result(tile_index: int) -> tuple[Any, Any]:
            cache = StepCache(self.job, self.image, tile_index)
            cache._values, cache.counts = dict(self._values), self.counts
            result = cache.get_result(per_tile.tile), cache.get_result(per_tile)
            self.seconds[step] |= cache.seconds[per_tile]
            return result

        return LazySequence(len(self.list_tile_indices(per_tile)), get_tile_result)

    def _read_artifact(self, step: Step) -> bool:
        from segcore.store import artifacts  # a job with nothing to do never loads HDF5

        if artifact := artifacts.read_artifact(self.get_artifact_path(step)):
            # The key covers the code, so the type still has the name that it was stored under.
            self._values[step] = pkgutil.resolve_name(artifact.origin["type"])(**artifact.fields)
            self.seconds[step] = artifact.origin["seconds"]
        return artifact is not None

    def _write_artifact(self, step: Step) -> None:
        from segcore.store import artifacts

        value = self._values[step]
        origin = {
            "type": f"{type(value).__module__}:{type(value).__name__}",
            "function": str(step.function),
            "settings": step.settings,
            "parents": {name: self.compute_key(parent) for name, parent in step.parents.items()},
            "seconds": self.seconds[step],
        }
        artifact = artifacts.Artifact(vars(value), origin)
        artifacts.write_artifact(self.get_artifact_path(step), self.plan.layout.cache, artifact)
        self.counts[str(step.stage)] += 1
