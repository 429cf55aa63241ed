"""`segcore run` and `segcore fit`: starting the Snakemake workflow."""

import logging
import os
import sys
from argparse import Namespace
from contextlib import redirect_stderr, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import snakemake.cli
import yaml
from snakemake.exceptions import CliException
from snakemake.resources import Resources
from snakemake.utils import update_config
from snakemake_interface_logger_plugins.common import LogEvent

from segcore.config.files import check_yaml, read_config
from segcore.config.layers import drop_unchosen_defaults
from segcore.config.parsing import parse_settings
from segcore.config.pipelines import build_pipelines
from segcore.config.schema import Settings
from segcore.core.errors import UsageError
from segcore.execution.jobs.summary import format_summary
from segcore.execution.planner.planning import resolve_output_layout
from segcore.execution.snakemake_adapter import BASE_VARIABLE, WORKFLOW, add_log_listener
from segcore.io.discovery.scanning import require_path
from segcore.store.files import hash_json, wrap_write_errors, write_json
from segcore.store.ownership import check_owner


def run_command(options: Namespace) -> int:
    """Validate the settings, and run the workflow.

    Args:
        options: The parsed command line. Its `snakemake` holds the arguments to pass through.

    Returns:
        The exit status.
    """
    base = Path(options.directory).expanduser().resolve()
    config = _merge_config(options)
    settings = parse_settings(Settings, config, base=base)
    layout = resolve_output_layout(settings, base)
    require_path(settings.images or base, "images")
    build_pipelines(settings, base)  # reports invalid settings before the output is created
    check_owner(layout, str(settings.images))
    os.environ[BASE_VARIABLE] = str(base)
    config["output"] = str(layout.root)
    if options.dry_run:
        with TemporaryDirectory() as directory:
            return 0 if _run_snakemake(options, Path(directory), config) else 1

    events, log_path = set[str](), layout.logs / "snakemake.log"
    add_log_listener(lambda record: _print_log_record(record, events, options.slurm))
    with wrap_write_errors(log_path):
        layout.state.mkdir(parents=True, exist_ok=True)
        log_path.parent.mkdir(exist_ok=True)
        file = log_path.open("a", buffering=1, errors="backslashreplace")
    with redirect_stderr(file):  # Snakemake's own output; the jobs still print to stdout
        succeeded = _run_snakemake(options, layout.root, config)
    fit_log = layout.logs / "fit.log"
    if options.command == "fit" and options.slurm and LogEvent.RUN_INFO in events:
        print(fit_log.read_text() if fit_log.exists() else "", end="")
    if not succeeded:
        print(
            f"The run is unfinished; the same command resumes it. See {log_path}.", file=sys.stderr
        )
    elif LogEvent.WORKFLOW_STARTED in events and LogEvent.RUN_INFO not in events:
        # Snakemake had no job to run, so no job has printed a summary.
        if options.command == "run":
            print(*format_summary(layout, None), sep="\n")
        else:
            print(f"{layout.get_model_path(settings.fit.method)} is up to date.")
    return 0 if succeeded else 1


def _print_log_record(record: Any, events: set[str], on_cluster: bool) -> None:
    """Print Snakemake's errors, and on a cluster its progress. Local jobs print their own."""
    event = getattr(record, "event", "")
    events.add(event)
    is_job_error = event in (LogEvent.JOB_ERROR, LogEvent.GROUP_ERROR)
    is_already_reported = is_job_error or (LogEvent.RUN_INFO in events and not on_cluster)
    if event == LogEvent.PROGRESS and on_cluster:
        print(f"{record.done} of {record.total} steps done", flush=True)
    elif event == LogEvent.JOB_ERROR and on_cluster and record.rule_msg:
        print(record.rule_msg, file=sys.__stderr__)
    elif record.levelno >= logging.ERROR and not is_already_reported:
        print(record.getMessage(), file=sys.__stderr__)


def _merge_config(options: Namespace) -> dict[str, Any]:
    """Merge config files, then --config, then the command's own options."""
    config: dict[str, Any] = {"methods": ["learned"]}
    files = [read_config(Path(name).expanduser()) for name in options.configfile]
    for key, _, value in (entry.partition("=") for entry in options.config):
        with suppress(yaml.YAMLError):  # Snakemake then takes the value as a string
            check_yaml(value, f"--config {key}")
    try:
        overrides = snakemake.cli.parse_config(options.config)
    except ValueError:
        raise UsageError('Write --config as KEY=VALUE, or "gest={k: 8}" for a group.') from None
    for layer in (*files, overrides):
        update_config(config, layer)
    config = drop_unchosen_defaults(config, files, overrides)
    option_values = {
        "images": options.images,
        "ground_truth": options.truth,
        "output": options.output,
        "seed": options.seed,
    }
    if options.command == "fit":
        fit = {"method": options.method, "from_scratch": options.from_scratch}
        option_values["fit"] = {key: value for key, value in fit.items() if value} or None
    elif options.method:
        option_values["methods"] = " ".join(options.method)
    update_config(config, {key: value for key, value in option_values.items() if value is not None})
    return config


def _run_snakemake(options: Namespace, directory: Path, config: dict[str, Any]) -> bool:
    """Run Snakemake in this process, working in `directory`, and return whether it succeeded."""
    config_file = directory / f".segcore/configs/{hash_json(config)}.json"
    write_json(config_file, config)
    # Targets come first, since several of Snakemake's options take any number of values.
    arguments: list[str | Path] = []
    if options.command == "fit":
        arguments.append("fit")
    elif options.verify:
        arguments.append("verify")
    arguments += options.snakemake
    arguments += ["--snakefile", WORKFLOW / "Snakefile", "--directory", directory]
    arguments += [*_get_profile_arguments(options), "--configfile", config_file]
    if options.dry_run:
        arguments.append("--dry-run")
    cores = options.cores
    if not options.slurm:
        if options.account or options.partition:
            raise UsageError("--account and --partition need --slurm.")
        cores = cores or os.environ.get("SLURM_CPUS_PER_TASK", "all")
    if cores:
        arguments += ["--cores", cores]
    try:
        parser, parsed = snakemake.cli.parse_args(list(map(str, arguments)))
    except CliException as error:
        raise UsageError(str(error)) from None
    except SystemExit:
        raise UsageError(f"Snakemake does not accept: {' '.join(options.snakemake)}") from None
    if parsed.executor in (None, "local"):
        parsed.max_jobs_per_timespan = None  # a rate limit for clusters, which delays the exit
    _add_slurm_resources(parsed, options)
    return snakemake.cli.args_to_api(parsed, parser)


def _get_profile_arguments(options: Namespace) -> list[str | Path]:
    """Return the arguments that apply segcore's profiles in addition to the user's."""
    user_options = {argument.partition("=")[0] for argument in options.snakemake}
    default_option = "--profile" if "--workflow-profile" in user_options else "--workflow-profile"
    arguments: list[str | Path] = [default_option, WORKFLOW / "profiles/default"]
    if options.slurm:
        arguments += ["--profile", WORKFLOW / "profiles/slurm"]
    # Any --profile makes Snakemake ignore the environment variable.
    site_profile = os.environ.get("SNAKEMAKE_PROFILE") or "none"
    if "--profile" in arguments and "--profile" not in user_options and site_profile != "none":
        arguments = ["--profile", site_profile, *arguments]
    return arguments


def _add_slurm_resources(parsed: Namespace, options: Namespace) -> None:
    """Merge after parsing: a second --default-resources would replace the user's or a profile's."""
    values = {"slurm_account": options.account, "slurm_partition": options.partition}
    if expressions := [f"{name}={value!r}" for name, value in values.items() if value]:
        defaults = parsed.default_resources or Resources.default("full")
        overrides = Resources.parse(expressions, allow_expressions=True)
        parsed.default_resources = Resources({**defaults, **overrides})
