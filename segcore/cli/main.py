"""The command's arguments. Each sub-command's code loads only when it runs, so help is instant."""

import argparse
import sys
from importlib import import_module
from typing import Any

from segcore import __version__
from segcore.core.errors import DataError, UsageError
from segcore.execution.workers import configure_process

RUN_EXAMPLES = """\
examples:
  segcore run photos
  segcore run cells --output out --config "learned={region_size: 25}"
  segcore run photos --truth masks --method learned gest felzenszwalb
  segcore run photos --slurm --account A --partition P --jobs 50

Other arguments pass to Snakemake, such as --forceall.
"""


def main(arguments: list[str] | None = None) -> None:
    """Run the `segcore` command, and exit with its status.

    Args:
        arguments: The command line without the program name; by default `sys.argv[1:]`.
    """
    parser = _build_parser()
    options, unknown_arguments = parser.parse_known_args(arguments)
    if unknown_arguments and options.module != "launch":
        parser.error(f"unrecognized arguments: {' '.join(unknown_arguments)}")
    options.snakemake = unknown_arguments
    configure_process()
    try:
        sys.exit(import_module(f"segcore.cli.{options.module}").run_command(options))
    except (UsageError, DataError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="segcore",
        description="Split images into meaningful regions without labelling any.",
        epilog="Start with `segcore run photos`. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"segcore {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)

    def add_command(
        name: str, module: str, description: str, epilog: str = ""
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            name,
            help=description,
            description=description,
            epilog=epilog,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.set_defaults(module=module)
        return subparser

    run = add_command("run", "launch", "segment a directory of images", RUN_EXAMPLES)
    run.add_argument("images", help="a directory, searched recursively, or one file")
    run.add_argument("--truth", "--ground-truth", help="a directory of ground truth, for scores")
    run.add_argument(
        "--method",
        nargs="+",
        action="extend",
        help="learned (default), objects, deep, gest, redundancy, pmcfa, felzenszwalb or a variant",
    )
    run.add_argument(
        "--verify", action="store_true", help="check every file, and repair corrupt ones"
    )
    _add_workflow_options(run)

    fit = add_command("fit", "launch", "fit a model to your own images and their ground truth")
    fit.add_argument("images", help="a directory of images")
    fit.add_argument("truth", help="a directory of ground truth")
    fit.add_argument("--method", help="learned (the default), objects or deep")
    fit.add_argument(
        "--from-scratch", action="store_true", help="do not start from the shipped model"
    )
    _add_workflow_options(fit)

    evaluate = add_command("evaluate", "evaluate", "score any tool's results against ground truth")
    evaluate.add_argument("labels", help="a directory of label images, or segs or ucm2 .mat files")
    evaluate.add_argument("truth", help="a directory of ground truth")
    evaluate.add_argument("--output", help="a new directory for the scores as CSV files")
    evaluate.add_argument("--level", type=float, help="the segs position or ucm2 threshold to use")
    evaluate.add_argument("--void", type=int, help="a ground truth label to ignore")
    evaluate.add_argument(
        "--classes", action="store_true", help="split ground truth labels into connected components"
    )
    evaluate.add_argument(
        "--boundaries",
        type=str.lower,
        choices=["none", "selected", "sweep"],
        default="selected",
        help="which segmentations get boundary scores (default: selected)",
    )
    evaluate.add_argument("--cores", type=int, help="default: all")

    prune = add_command("prune", "prune", "delete results that the last run's settings do not use")
    prune.add_argument("output", nargs="?", default="results", help="default: results")
    prune.add_argument("-n", "--dry-run", action="store_true", help="only list the files")
    return parser


def _add_workflow_options(parser: argparse.ArgumentParser) -> None:
    repeatable: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("-o", "--output", help="the directory for results (default: results)")
    parser.add_argument("-c", "--cores", help="default: all; on a cluster, the cores of each job")
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_argument("--configfile", metavar="FILE", help="settings, as YAML", **repeatable)
    parser.add_argument("-C", "--config", metavar="KEY=VALUE", help="settings", **repeatable)
    parser.add_argument("-d", "--directory", default=".", help="where relative paths start")
    parser.add_argument("-n", "--dry-run", action="store_true", help="show what would run")
    cluster = parser.add_argument_group("on a cluster")
    cluster.add_argument("--slurm", action="store_true", help="submit the work as Slurm jobs")
    cluster.add_argument("--account", help="the Slurm account")
    cluster.add_argument("--partition", help="the Slurm partition")
