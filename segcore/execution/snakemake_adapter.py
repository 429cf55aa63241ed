"""The interface between the rules and the plan."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from snakemake.jobs import GroupJob
from snakemake_interface_executor_plugins.settings import DeploymentMethod
from snakemake_interface_logger_plugins.common import LogEvent

from segcore.config.files import read_config
from segcore.config.layers import drop_unchosen_defaults
from segcore.config.parsing import parse_settings
from segcore.config.schema import Settings
from segcore.core.errors import UsageError
from segcore.execution.manifests import ShardMembers
from segcore.execution.output_directory import prepare_output_directory
from segcore.execution.plan import JobId, Plan
from segcore.execution.planner.file_targets import build_target_pattern, find_target_job
from segcore.execution.planner.inputs import list_source_paths
from segcore.execution.planner.job_names import assign_job_names
from segcore.execution.planner.planning import build_plan, resolve_output_layout
from segcore.execution.planner.rule_graph import STAGE_TARGETS
from segcore.execution.snakemake_resources import JobResources
from segcore.execution.upstream_files import list_upstream_files
from segcore.pipeline.code_digests import LIBRARY_ROOT
from segcore.store.files import delete_path, read_json
from segcore.store.ownership import lock_output_directory

# A wheel carries the workflow inside the package; a checkout has it beside.
_BUNDLED = LIBRARY_ROOT / "segcore/bundled"
WORKFLOW = _BUNDLED if _BUNDLED.is_dir() else LIBRARY_ROOT
# `segcore run` keeps Snakemake's working directory inside the output, and names the user's here.
BASE_VARIABLE = "SEGCORE_WORKING_FOLDER"
_TARGET_STAGES = {target: stage for stage, target in STAGE_TARGETS.items()}
_TRIGGERS = ("before-scan", "after-scan")  # Snakemake runs a job only once
_TRIGGER_TIME = 0.001  # seconds since the epoch; Snakemake takes 0 for a missing file

_log_group_error = GroupJob.log_error


def _log_cause(group: GroupJob, msg: str | None = None, **details: Any) -> None:
    logging.getLogger("snakemake.logging").error(msg or "A cluster job failed.")
    _log_group_error(group, msg, **details)


# Two bugs hide why Slurm rejected a group of jobs, and tests/execution/test_slurm.py shows both.
# Snakemake drops the message. The plugin fails on `job.rule.name`, and the run hangs.
GroupJob.log_error = _log_cause
GroupJob.rule = property(lambda group: group)


def add_log_listener(callback: Callable[[Any], None]) -> None:
    """Call `callback` with each Snakemake log record, as logger plugins receive it."""
    handler = logging.Handler()
    handler.emit = callback  # type: ignore[assignment]
    logging.getLogger("snakemake").addHandler(handler)


@contextmanager
def exit_on_usage_error() -> Iterator[None]:
    """Exit with the message alone, where Snakemake would add a traceback."""
    try:
        yield
    except UsageError as error:
        sys.exit(f"Error: {error}")


def _resolve_config(config: dict[str, Any], workflow: Any) -> dict[str, Any]:
    """Return `config` without the defaults that config.yaml, or a copy of it, merely lists.

    Reading the files again also rejects duplicate keys and unbounded aliases.
    """
    if config is not workflow.config:  # a module's; the files are the enclosing workflow's
        return drop_unchosen_defaults(config, [config], {})
    paths = map(Path, workflow.config_settings.configfiles)
    files = [read_json(path) if path.suffix == ".json" else read_config(path) for path in paths]
    return drop_unchosen_defaults(config, [config, *files], workflow.config_settings.config)


class SnakemakeAdapter:
    """The inputs, outputs and resources of each rule.

    Only the main process scans directories. A cluster job parses the Snakefile again, and loads
    the saved plan. Snakemake calls the input functions with a job's `wildcards`: `job` is the
    name of a sharded job, and `segcore_file` the path of a requested file.

    Args:
        config: Snakemake's `config`.
        workflow: Snakemake's `workflow`.
        checkpoints: Snakemake's `checkpoints`.
    """

    snakefile = WORKFLOW / "Snakefile"

    def __init__(self, config: dict[str, Any], workflow: Any, checkpoints: Any) -> None:
        self._workflow, self._checkpoints = workflow, checkpoints
        self._base = Path(os.environ.get(BASE_VARIABLE, ".")).resolve()
        self._output_setting = os.path.normpath(str(config.get("output")))
        self._members: list[ShardMembers] = []
        self._scan_error: UsageError | None = None  # which an upstream rule may yet resolve
        self._file_rules: set[str] = set()  # the rules that write the requested files
        self._pending_rules: set[str] | None = None  # those that wait for the checkpoint
        self._lock: IO[str] | None = None
        self._has_read_options = self._has_started = self._has_rescanned = False
        self.resources = JobResources(workflow, lambda: self.plan, lambda: self._target_names)
        with exit_on_usage_error():
            if workflow.is_main_process:
                config = _resolve_config(config, workflow)
            self._settings = parse_settings(Settings, config, base=self._base)
            layout = resolve_output_layout(self._settings, self._base)
            if workflow.is_main_process:
                self._build_plan()
                add_log_listener(self._prepare_on_start)
            elif layout.plan.exists():
                self.plan = Plan.load(layout)
            else:  # a job of the enclosing workflow, before any of segcore's
                self.plan, _ = build_plan(self._settings, self._base, scan=False)

    def get_inputs(self, rule: str) -> Callable[[Any], list[str]]:
        """Return the input function of `rule`, which lists the manifests that a job depends on."""

        def list_manifests(wildcards: Any) -> list[str]:
            if rule in _TARGET_STAGES and rule not in self.plan.rules:
                stages = ", ".join(name for name in self.plan.rules if name in STAGE_TARGETS)
                sys.exit(
                    f"Error: this run has no stage {_TARGET_STAGES[rule]}. "
                    f"Its settings use {stages}."
                )
            scan_outputs = self._require_plan(rule)
            job = self.plan.jobs_by_name[wildcards.job] if wildcards else JobId(rule)
            input_jobs = self.plan.list_input_jobs(job) if rule in self.plan.rules else []
            manifests = [str(self.plan.get_manifest_path(input_job)) for input_job in input_jobs]
            return manifests if wildcards else manifests + scan_outputs

        return list_manifests

    def list_upstream_files(self, wildcards: Any) -> list[str]:
        """Return the inputs of the run that the user's own rules generate, for any `wildcards`."""
        return self._upstream_files

    @cached_property
    def scan_marker(self) -> Path:
        """The output of the checkpoint. It is new if the inputs differ from those last indexed."""
        plan = self.plan
        is_indexed = all(plan.get_manifest_path(job).exists() for job in plan.list_jobs("index"))
        previous = max(plan.layout.scans.glob("*"), default=None)
        return previous if previous and is_indexed else plan.layout.scans / plan.run_id

    @property
    def file_pattern(self) -> str:
        """A regular expression for the paths of the tables, the exports and the report."""
        root = self.plan.layout.root
        paths = {str(root), os.path.relpath(root), self._output_setting}
        return build_target_pattern(
            self.plan, (path for path in paths if Path(path).resolve() == root)
        )

    def list_file_inputs(self, wildcards: Any) -> list[str]:
        """Return the output of `check_file` for the file in `wildcards`. It names the job."""
        name = self._get_file_name(wildcards)
        rule = find_target_job(self.plan, name).rule
        self._file_rules.add(rule)
        scan_outputs = self._require_plan(rule)
        job = find_target_job(self.plan, name, self._members or None)
        directory = self.plan.get_manifest_path(job, ".files") / self.plan.job_keys[job]
        return [f"{directory / name}.checked", *scan_outputs]

    def list_file_triggers(self, wildcards: Any) -> list[Path]:
        """Return an output of `outdated` if the job of the file in `wildcards` has yet to run.

        Snakemake does not build a missing input for a file that exists.
        """
        job = find_target_job(self.plan, self._get_file_name(wildcards))
        if self.plan.get_manifest_path(job).exists():
            return []
        return [self.trigger_directory / _TRIGGERS[self._has_rescanned]]

    @cached_property
    def trigger_directory(self) -> Path:
        """A temporary directory with the outputs of the rule `outdated`."""
        self._temporary_directory = TemporaryDirectory(prefix="segcore-")
        directory = Path(self._temporary_directory.name)
        for name in _TRIGGERS:
            (directory / name).touch()
            os.utime(directory / name, (_TRIGGER_TIME, _TRIGGER_TIME))
        return directory

    def get_manifest_path(self, rule: str) -> str:
        """Return the declared output of `rule`. Undeclared artifacts survive a failure."""
        name = self.plan.job_names.get(JobId(rule), "unused" if rule in _TARGET_STAGES else "{job}")
        return str(self.plan.layout.jobs / rule / f"{name}.json")

    def get_table_path(self, name: str) -> str:
        """Return the path of the file `name` among the outputs of the `tables` job."""
        return str(self.plan.get_manifest_path(JobId("tables"), "") / name)

    def get_log_path(self, rule: str) -> str:
        """Return the log path of `rule`, with a wildcard if it is sharded."""
        name = f"{rule}/{{job}}" if "{job}" in self.get_manifest_path(rule) else rule
        return str(self.plan.layout.logs / f"{name}.log")

    def describe_steps(self, rule: str) -> list[dict[str, Any]]:
        """Return each function that `rule` calls with its settings, for Snakemake to display."""
        steps = self.plan.rules[rule].steps if rule in self.plan.rules else []
        return [{str(step.function): step.settings} for step in steps]

    @property
    def script(self) -> list[str]:
        """The job's command. `script:` would import Snakemake, which is slow."""
        in_conda = DeploymentMethod.CONDA in self._workflow.deployment_settings.deployment_method
        python = "python" if in_conda else sys.executable
        # Huge pages save a tile's network a fifth of its time. glibc reads this as it starts.
        environment = ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"]
        return [*environment, python, str(WORKFLOW / "scripts/job.py"), str(LIBRARY_ROOT)]

    @property
    def gpu(self) -> dict[str, str]:
        """The resource that asks for GPUs. The plugin's `gres` takes no hyphen, and Slurm does."""
        if not (gpu := self.plan.settings.gpu):
            return {}
        return {"slurm_extra": f"--gpus-per-node={gpu}"} if "-" in gpu else {"gres": f"gpu:{gpu}"}

    def uses_gpu(self, stage: str) -> bool:
        """Return whether the run has the rule of `stage`, and its jobs ask for a GPU."""
        return stage in self.plan.rules and self.plan.rules[stage].uses_gpu

    def _read_options(self) -> None:
        """Apply the options that name rules, once all rules are defined."""
        self._has_read_options = True
        self.resources.check_options()
        self.plan.forced_rules = self._list_forced_rules()
        if self.plan.forced_rules:
            assign_job_names(self.plan, self._members, dict(self.plan.job_names))

    @cached_property
    def _target_names(self) -> dict[str, str]:
        """The name of each stage's target, which an enclosing workflow may have changed."""
        names = {path: rule.name for rule in self._workflow.rules for path in rule.output}
        paths = {stage: self.get_manifest_path(rule) for stage, rule in STAGE_TARGETS.items()}
        return {stage: names[path] for stage, path in paths.items() if path in names}

    def _get_file_name(self, wildcards: Any) -> Path:
        """Return a requested file's path below the output directory, which may hold links."""
        path, root = Path(wildcards.segcore_file), self.plan.layout.root
        return path.relative_to(next(item for item in path.parents if item.resolve() == root))

    def _build_plan(self) -> None:
        jobs = self._workflow.resource_settings.nodes or 1
        try:
            self.plan, self._members = build_plan(self._settings, self._base, jobs)
            self._scan_error = None
        except UsageError as error:
            self.plan, self._members = build_plan(self._settings, self._base, scan=False)
            self._scan_error = error

    @cached_property
    def _upstream_files(self) -> list[str]:
        sources = list_source_paths(self._settings, self.plan.pipelines)
        return list_upstream_files(self._workflow.rules, sources, self.plan.layout.state)

    def _require_plan(self, rule: str) -> list[str]:
        """Defer the input function of `rule` until the plan is final. Return the scan's output."""
        if not self._workflow.is_main_process:
            return []
        if not self._has_read_options:
            self._read_options()
        if self._has_started and not self._lock:  # the user's checkpoint has added the job
            self._start(self.plan.list_upstream_rules({rule}), waits=bool(self._upstream_files))
        outputs = list(self._checkpoints.scan.get().output) if self._upstream_files else []
        with exit_on_usage_error():
            if self._pending_rules is not None and not self._has_rescanned:
                self._rescan(self._pending_rules)
            if self._scan_error:
                raise self._scan_error
        return outputs

    def _rescan(self, rules: set[str]) -> None:
        previous, self._has_rescanned = self.plan, True
        self._build_plan()
        if self._scan_error:
            return
        self.plan.forced_rules = previous.forced_rules
        assign_job_names(self.plan, self._members, previous.job_names)
        self._prepare_output_directory(self.plan.list_upstream_rules(rules))
        for path in set(self.plan.layout.scans.iterdir()) - {self.scan_marker}:
            delete_path(path)

    def _prepare_on_start(self, record: Any) -> None:
        """Replaces `onstart`, which Snakemake ignores in a module."""
        if getattr(record, "event", None) != LogEvent.RUN_INFO or self._workflow.dryrun:
            return
        self._has_started, rules = True, self._select_plan_rules(record.stats)
        waits = str(self.scan_marker) in self._list_outputs(record.stats)
        scheduled = (rule for rule in self._workflow.rules if rule.name in record.stats)
        if waits and any("segcore_file" in rule.wildcard_names for rule in scheduled):
            rules |= self._file_rules
        if rules or waits:
            self._start(rules, waits=waits)

    def _start(self, rules: set[str], *, waits: bool) -> None:
        """Lock the output directory. If the run `waits` for the scan, prepare it after that."""
        with exit_on_usage_error():
            self._lock = lock_output_directory(self.plan.layout)
            if waits:
                self._pending_rules = rules
                self.plan.save()  # for the upstream jobs on a cluster, which parse the rules
            elif self._scan_error:
                raise self._scan_error
            else:
                self._prepare_output_directory(rules)

    def _prepare_output_directory(self, rules: set[str]) -> None:
        plan, workflow = self.plan, self._workflow
        plan.on_cluster = workflow.non_local_exec
        plan.resubmits = plan.on_cluster and bool(workflow.execution_settings.retries)
        prepare_output_directory(plan, self._members, rules)

    def _select_plan_rules(self, names: Any) -> set[str]:
        """Return the plan's rules among `names`, which an enclosing workflow may have changed."""
        outputs = self._list_outputs(names)
        return {rule for rule in self.plan.rules if self.get_manifest_path(rule) in outputs}

    def _list_outputs(self, names: Any) -> set[str]:
        return {path for rule in self._workflow.rules if rule.name in names for path in rule.output}

    def _list_forced_rules(self) -> set[str]:
        """The rules that `--forceall` or `--forcerun` names, and all that build on them."""
        forced, dag_settings = set[str](), self._workflow.dag_settings
        named = self._select_plan_rules(dag_settings.forcerun)
        named |= {_TARGET_STAGES[name] for name in named & _TARGET_STAGES.keys()}
        for name, rule in self.plan.rules.items():
            if dag_settings.forceall or name in named or forced.intersection(rule.input_rules):
                forced.add(name)
        return forced
