"""The plan: everything that the main process decides, in the form that its jobs read."""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from segcore.execution.manifests import Manifest, read_manifest
from segcore.pipeline.pipelines import Pipeline
from segcore.pipeline.steps import AllImages, Editable, Scope, Source, Step
from segcore.store.export_settings import ExportSettings, compute_settings_id
from segcore.store.files import hash_json, write_atomically
from segcore.store.layout import INTERNAL_EXPORTS, OutputLayout, get_shard_index
from segcore.store.records import ExportId, MethodMetadata


class JobId(NamedTuple):
    """A rule and the index of its shard."""

    rule: str
    shard: int | None = None  # None for a job of the whole set


@dataclass
class Rule:
    """What a rule of `rules/` does in this run."""

    function: Callable[..., None]  # what its jobs call with the `Job`; see `defer_imports`
    input_rules: list[str]  # the rules that it depends on
    steps: list[Step] = field(default_factory=list)
    sharded: bool = True  # if not, one job covers the whole image set
    extra_key_inputs: list[Any] = field(default_factory=list)  # JSON data in the job names
    uses_gpu: bool = False  # if so, no other rule shares its cluster job

    @cached_property
    def tiled(self) -> bool:
        """Whether any of its steps runs for each tile."""
        return any(step.scope is Scope.TILE for step in self.steps)


@dataclass(frozen=True)
class PlanSettings:
    """The settings that jobs read, in a form that does not need pydantic. See config.yaml."""

    images: str | None  # None for the demo
    ground_truth: str | None
    limit: int | None
    shard_size: int
    gpu: str | None  # the GPU request of a cluster job that runs a network, such as "a100:1"
    fit_method: str
    fit_effort: float
    classifier_path: str | None  # `classes.model`
    values: dict[str, Any]  # every setting as JSON data, for run.json


class ImageMetadata(NamedTuple):
    """The result of the `metadata` settings."""

    columns: list[str]
    values: dict[str, list[str]]  # by image name: the text of each column
    group_by: list[str]


@dataclass
class Plan:
    """The pipelines, the shards to apply them to, and the jobs that do so."""

    layout: OutputLayout
    settings: PlanSettings
    pipelines: dict[str, Pipeline]
    signatures: dict[Step, str]  # every step once, parents first, with its part of a cache key
    step_ids: dict[Step, str]  # the same steps, with unique IDs
    stat_signatures: dict[str, str]  # of the files in settings, such as models
    reader_digests: dict[str, str]  # of the code and libraries that read each file format
    versions: dict[str, str]
    source_directories: dict[str, str]  # by source name
    notes: list[str]  # about files that the scan skipped
    protected_directories: set[str]  # those that contain inputs, relative to the output directory
    shard_count: int
    large_images: dict[str, float]  # megapixels of the images whose tiles span all shards
    run_id: str  # the time of this invocation, made unique
    metadata: ImageMetadata | None = None
    rules: dict[str, Rule] = field(default_factory=dict)  # in topological order
    job_names: dict[JobId, str] = field(default_factory=dict)
    job_keys: dict[JobId, str] = field(default_factory=dict)  # see planner/job_names.py
    export_settings: dict[ExportId, ExportSettings] = field(default_factory=dict)
    forced_rules: set[str] = field(default_factory=set)  # which must ignore the cache
    scheduled_rules: set[str] = field(default_factory=set)  # which this invocation runs
    on_cluster: bool = False
    resubmits: bool = False  # whether a failed job is resubmitted with more resources

    @cached_property
    def ancestors(self) -> dict[Step, set[Step]]:
        """Each step with the steps of the same image that it depends on."""
        return {step: set(step.iter_ancestors()) for step in self.step_ids}

    @cached_property
    def roots(self) -> dict[Step, list[Step]]:
        """The ancestors of each step whose content completes its key."""
        roots = [step for step in self.step_ids if isinstance(step, Source | Editable | AllImages)]
        roots.sort(key=self.signatures.__getitem__)
        return {
            step: [root for root in roots if root in ancestors]
            for step, ancestors in self.ancestors.items()
        }

    @cached_property
    def cached_steps(self) -> list[Step]:
        """The steps that have an artifact."""
        return [step for step in self.step_ids if step.stage]

    @cached_property
    def exports(self) -> dict[ExportId, Step]:
        """The step that writes each export."""
        return {
            (directory, method): step
            for method, pipeline in self.pipelines.items()
            for directory, step in pipeline.exports.items()
        }

    @cached_property
    def label_exports(self) -> list[ExportId]:
        """Each method's export of its labels, which the user may edit."""
        directories = ("labels", INTERNAL_EXPORTS["labels"])
        return [export for export in self.exports if export[0] in directories]

    @cached_property
    def export_settings_ids(self) -> dict[ExportId, str]:
        """The name of each export's stored settings. It covers all the code in its cache key."""
        return {
            export: compute_settings_id(
                export, hash_json([self.signatures[step], self.reader_digests])
            )
            for export, step in self.exports.items()
        }

    @cached_property
    def large_image_shards(self) -> set[int]:
        """The shards that large images belong to."""
        return {get_shard_index(image, self.shard_count) for image in self.large_images}

    @cached_property
    def jobs_by_name(self) -> dict[str, JobId]:
        """The inverse of `job_names`."""
        return {name: job for job, name in self.job_names.items()}

    def list_jobs(self, rule: str) -> list[JobId]:
        """Return the jobs of `rule`: one for each shard, or one for the whole set."""
        shards = range(self.shard_count) if self.rules[rule].sharded else [None]
        return [JobId(rule, shard) for shard in shards]

    def list_input_jobs(self, job: JobId) -> list[JobId]:
        """List the jobs that a job depends on directly.

        Args:
            job: The rule and shard.

        Returns:
            The input rules' jobs of the same shard. Other shards are included if `job` covers the
            whole set, or if a large image's tiles are distributed over the shards.
        """
        rule, jobs = self.rules[job.rule], []
        for input_name in rule.input_rules:
            input_rule = self.rules[input_name]
            if (
                job.shard is None
                or not input_rule.sharded
                or (input_rule.tiled and job.shard in self.large_image_shards)
            ):
                jobs += self.list_jobs(input_name)
            else:
                shards = {job.shard, *(self.large_image_shards if rule.tiled else ())}
                jobs += [JobId(input_name, shard) for shard in sorted(shards)]
        return jobs

    def list_upstream_rules(self, names: Iterable[str]) -> set[str]:
        """Return the rules `names`, and all that they depend on."""
        upstream = set(names)
        for name in reversed(self.rules):
            if name in upstream:
                upstream.update(self.rules[name].input_rules)
        return upstream

    def describe_methods(self) -> dict[str, MethodMetadata]:
        """Return what `open_run` needs to find each method's results, by method name."""
        return {name: self._describe_method(item) for name, item in self.pipelines.items()}

    def get_phase(self, name: str) -> int:
        """Group rules so that a shard's jobs of one phase can be submitted as one cluster job.

        Args:
            name: The rule name.

        Returns:
            The number of times that a shard has waited for other shards or a GPU before this rule.
        """
        rule, phase = self.rules[name], 0
        for input_name in rule.input_rules:
            input_rule = self.rules[input_name]
            spans_shards = self.large_image_shards and (rule.tiled or input_rule.tiled)
            is_barrier = not rule.sharded or spans_shards or input_rule.uses_gpu
            phase = max(phase, self.get_phase(input_name) + (1 if is_barrier else 0))
        return phase

    def get_manifest_path(self, job: JobId, suffix: str = ".json") -> Path:
        """Locate a job's manifest, or a related file.

        Args:
            job: The rule and shard.
            suffix: The file suffix. An empty one gives the directory of the job's own outputs.

        Returns:
            The path.
        """
        return self.layout.jobs / job.rule / (self.job_names[job] + suffix)

    def read_manifest(self, job: JobId) -> Manifest:
        """Return the manifest of the finished `job`."""
        return read_manifest(self.get_manifest_path(job))

    def save(self) -> None:
        """Pickle the plan into its output directory."""
        with (
            write_atomically(self.layout.plan) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            pickler = pickle.Pickler(file)
            # A job's conda environment may have a Python that pickles paths differently.
            pickler.dispatch_table = {
                type(temporary_path): lambda path: (_unpickle_path, (str(path),))
            }
            pickler.dump(self)

    @staticmethod
    def load(layout: OutputLayout) -> Plan:
        """Return the plan that `save` wrote to the output directory `layout`."""
        return pickle.loads(layout.plan.read_bytes())

    def _describe_method(self, pipeline: Pipeline) -> MethodMetadata:
        steps = pipeline.steps
        return MethodMetadata(
            image_settings=pipeline.segmentation.image.settings | pipeline.display_settings,
            labels_directory=next(name for name in pipeline.exports if name.endswith("labels")),
            step_ids_by_role={
                role: self.step_ids[step] for role, step in steps.items() if step.stage
            },
            step_ids_by_stage={
                stage: self.step_ids[step] for stage, step in pipeline.steps_by_stage.items()
            },
            export_directories=list(pipeline.exports),
            origin=pipeline.origin,
            spatial_axes=pipeline.segmentation.segmentation.settings.get("spatial_axes", "YX"),
        )


def _unpickle_path(text: str) -> Path:
    return Path(text)
