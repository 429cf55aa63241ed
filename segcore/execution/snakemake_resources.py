"""The threads, memory, time and groups that the rules request from Snakemake."""

import math
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from snakemake.resources import Resources

from segcore.execution.plan import Plan

_ESTIMATED_RESOURCES = {"mem_mb", "runtime"}


class JobResources:
    """The resources of each job.

    Snakemake calls the methods with the job's `wildcards`, whose `job` is the name of a sharded
    job. Their `context` includes `threads`, and `attempt`, which counts from 1.

    Snakemake applies `--set-resources rag:...` to the target `rag`. This class passes those values
    on to `rag_shard`, which does the work.

    Args:
        workflow: Snakemake's `workflow`.
        get_plan: Returns the current plan.
        get_target_names: Returns the rule name of each stage's target, once all rules are defined.
    """

    def __init__(
        self,
        workflow: Any,
        get_plan: Callable[[], Plan],
        get_target_names: Callable[[], Mapping[str, str]],
    ) -> None:
        self._workflow, self._settings = workflow, workflow.resource_settings
        self._get_plan, self._get_target_names = get_plan, get_target_names
        self._forwarded: set[tuple[str, str]] = set()  # rule and resource names

    def get_group(self, wildcards: Any) -> str:
        """Return the group of the job in `wildcards`. A shard's group forms one cluster job."""
        plan = self._get_plan()
        name = plan.jobs_by_name[wildcards.job].rule
        return "gpu" if plan.rules[name].uses_gpu else f"shard{plan.get_phase(name) or ''}"

    def get_core_count(self, wildcards: Any) -> int:
        """Return the cores of this machine or of one cluster job, for any `wildcards`."""
        return self._settings.cores or 1

    def get_thread_count(self, wildcards: Any) -> int:
        """Return the workers of the job in `wildcards`, such that the shards use all cores."""
        workflow = self._workflow
        is_local = workflow.is_main_process and workflow.executor_plugin and workflow.local_exec
        job_count = self._get_plan().shard_count if is_local else 1
        return math.ceil(self.get_core_count(wildcards) / job_count)

    def estimate_memory(self, wildcards: Any, **context: Any) -> int:
        """Return the megabytes for `wildcards` and `context`: a 24-megapixel photo per worker."""
        estimate = context["attempt"] * (1000 + 1500 * context["threads"])
        return self._get_override("mem_mb", wildcards, **context) or estimate

    def estimate_torch_memory(self, wildcards: Any, **context: Any) -> int:
        """Return the megabytes for `wildcards` and `context`, if the job loads PyTorch."""
        estimate = self.estimate_memory(wildcards, **context) + context["attempt"] * 3000
        return self._get_override("mem_mb", wildcards, **context) or estimate

    def estimate_runtime(self, wildcards: Any, **context: Any) -> int:
        """Return the minutes for `wildcards` and `context`, from the images and megapixels."""
        plan = self._get_plan()
        sizes = plan.large_images.values()
        # Tiles are shared among the shards, but one job exports an image, which is a third of it.
        megapixels = max(sum(sizes) / plan.shard_count, max(sizes, default=0) / 3)
        seconds = (0.5 * plan.settings.shard_size + 2 * megapixels) * len(plan.pipelines)
        estimate = context["attempt"] * (2 + math.ceil(seconds / context["threads"] / 60))
        return self._get_override("runtime", wildcards, **context) or estimate

    def estimate_fit_runtime(self, wildcards: Any, attempt: int) -> int:
        """Return the minutes of the given `attempt` at `fit`, which has no `wildcards`."""
        return attempt * 60 * math.ceil(self._get_plan().settings.fit_effort)

    def forward_overrides(self, stage: str) -> dict[str, Callable[..., Any]]:
        """Return the resources that `--set-resources` adds under the name of `stage`."""
        forwarded = {
            (name, resource)
            for name, resource in self._list_added_resources()
            if name.endswith(stage)  # an enclosing workflow may add a prefix
        }
        self._forwarded |= forwarded
        return {resource: partial(self._get_override, resource) for _, resource in forwarded}

    def check_options(self) -> None:
        """Exit if an option names a stage's target, on which it would have no effect."""
        names = {name for name, _ in self._list_added_resources() - self._forwarded}
        names.update(self._workflow.dag_settings.omit_from, self._settings.overwrite_threads)
        if name := min(names.intersection(self._get_target_names().values()), default=None):
            sys.exit(f"Error: {name} only collects results. Name {name}_shard, which makes them.")

    def _list_added_resources(self) -> set[tuple[str, str]]:
        return {
            (name, resource)
            for name, resources in self._settings.overwrite_resources.items()
            for resource in set(resources.keys()) - _ESTIMATED_RESOURCES
        }

    def _get_override(self, resource: str, wildcards: Any, **context: Any) -> Any:
        """Return the value that `--set-resources` gives under the name of the job's stage."""
        job = self._get_plan().jobs_by_name.get(wildcards.get("job", ""))
        name = self._get_target_names().get(job.rule) if job else None
        overrides = Resources.from_mapping(self._settings.overwrite_resources.get(name, {}))
        override = dict(overrides.items()).get(resource)
        return override.evaluate(wildcards, **context).value if override else None
