"""`segcore evaluate`: scoring another tool's results with segcore's metrics."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from segcore.core.errors import DataError, UsageError, describe_error
from segcore.execution.workers import map_in_processes
from segcore.io.discovery.pairing import pair_files
from segcore.io.discovery.scanning import get_stem, get_suffix, scan_directory
from segcore.io.formats import (
    GROUND_TRUTH_SUFFIXES,
    IMAGE_SUFFIXES,
    LABEL_SUFFIXES,
    SCENE_SEPARATOR,
)
from segcore.metrics.dataset import PartialScores, build_image_scores, combine_partial_scores
from segcore.metrics.image import score_files
from segcore.metrics.tables import build_score_tables
from segcore.store.layout import STATE_DIRECTORY
from segcore.store.tables import write_table

TABLES = ("per_image", "scores", "levels")


def run_command(options: Namespace) -> int:
    """Score label files against ground truth, and print the scores.

    Args:
        options: The parsed command line.

    Returns:
        The exit status, which is 1 if any file failed.
    """
    results = scan_directory(Path(options.labels).expanduser(), LABEL_SUFFIXES, "LABELS")
    ground_truth = scan_directory(Path(options.truth).expanduser(), GROUND_TRUTH_SUFFIXES, "TRUTH")
    paths = [Path(options.output, f"{name}.csv").expanduser() for name in TABLES if options.output]
    if existing := [path for path in paths if path.exists()]:
        raise UsageError(f"{existing[0]} exists. Choose another output directory, or delete it.")
    if results.root.name == "labels" and (results.root.parent / STATE_DIRECTORY).is_dir():
        example = results.root / next(iter(results.stat_signatures)).partition("/")[0]
        raise UsageError(f"Name one method's directory, such as {example}.")
    images = {name: _get_image_name(name) for name in results.stat_signatures}
    if all(Path(path).expanduser().is_file() for path in (options.labels, options.truth)):
        matches = {image: list(ground_truth.stat_signatures) for image in images.values()}
    else:
        matches = pair_files(images.values(), ground_truth, "TRUTH")

    settings = {name: getattr(options, name) for name in ("level", "void", "classes", "boundaries")}

    def score_result(name: str) -> PartialScores | str:
        ground_truth_name, *other_matches = matches[images[name]]
        if other_matches:
            return f"{ground_truth_name} and {other_matches[0]} each match it; keep one"
        try:
            regions, scores = score_files(
                results.root / name, ground_truth.root / ground_truth_name, **settings
            )
        except (DataError, OSError) as error:
            return describe_error(error)
        row = {"image": name, "method": "", "regions": regions}
        return build_image_scores(name, "", scores) | {"rows": [row]}

    names = [name for name, image in images.items() if image in matches]
    outcomes = dict(
        map_in_processes(score_result, names, max(1, options.cores or os.cpu_count() or 1))
    )
    scored = {
        name: partial_scores for name in names if isinstance(partial_scores := outcomes[name], dict)
    }
    tables = build_score_tables([combine_partial_scores(scored.values())], {"": None})
    for path in paths:
        write_table(path, tables[path.stem].drop(columns="method"))
    for key, value in tables["scores"].iloc[0].drop(["method", "regions"]).items():
        print(f"{key:<28}{value:.6g}")
    if len(names) < len(images):
        print(f"{len(images) - len(names)} results have no ground truth and were left out.")
    if unmatched := ground_truth.stat_signatures.keys() - {
        ground_truth_name for file_names in matches.values() for ground_truth_name in file_names
    }:
        print(
            f"{len(unmatched)} ground truth files, such as {min(unmatched)}, have no result. "
            "The scores leave them out."
        )
    for name in (name for name in names if name not in scored):
        print(f"segcore: {name} failed: {outcomes[name]}", file=sys.stderr)
    if scored and "covering" not in tables["scores"]:
        raise UsageError("Nothing was scored: every pixel is void in its ground truth, or nodata.")
    return int(len(scored) < len(names))


def _get_image_name(result: str) -> str:
    """`cat.jpg.tif` holds the labels of `cat.jpg`, and `a.czi#2.tif` those of `a.czi#2`."""
    image = get_stem(result)
    return image if get_suffix(image).partition(SCENE_SEPARATOR)[0] in IMAGE_SUFFIXES else result
