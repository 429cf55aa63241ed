"""The `finish` job: printing the summary of a run."""

import csv
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from segcore.core.errors import UsageError
from segcore.execution.job import Job, log
from segcore.store.csv_text import unescape_formula
from segcore.store.layout import SET_ASIDE, OutputLayout
from segcore.store.runs import StoredRun

MAX_LISTED_FAILURES = 10
# The printed name of each column of scores.csv.
REGION_SCORES = {"pri": "PRI", "vi": "VI", "covering": "covering", "boundary_f": "boundary F"}
OBJECT_SCORES = {
    "f1": "F1",
    "precision": "precision",
    "recall": "recall",
    "count_error": "count error",
}

type Row = dict[str, str]


def run_summary_job(job: Job) -> None:
    """Print the summary, and fail `job` if an image failed or no pixel could be scored."""
    layout = job.plan.layout
    log.info("%s", "\n".join(format_summary(layout, job.plan.run_id)))
    run = StoredRun(layout.root)
    if failed_count := len({row["image"] for row in _read_rows(run, "failures.csv")}):
        raise UsageError(
            f"{failed_count:,} of {_pluralize(run.metadata.image_count, 'image')} failed; "
            f"see {layout.root / 'failures.csv'}. Fix or remove them and rerun."
        )
    if job.plan.settings.ground_truth and not run.metadata.ranking_score:
        raise UsageError("Nothing was scored: every pixel of the ground truth is void or nodata.")
    job.write_manifest()


def format_summary(layout: OutputLayout, run_id: str | None) -> Iterator[str]:
    """Summarize the last run: its work, scores and failures.

    Args:
        layout: The output directory.
        run_id: The current invocation. The results of any other count as reused.

    Yields:
        Lines of text.
    """
    run = StoredRun(layout.root)
    metadata, is_current = run.metadata, run.metadata.run_id == run_id
    if metadata.last_stage:
        yield f"The results up to {metadata.last_stage} are in {layout.root}."
        return
    scores, failures = _read_rows(run, "scores.csv"), _read_rows(run, "failures.csv")
    yield f"{_pluralize(metadata.image_count, 'image')}, {_pluralize(len(scores), 'method')}"
    yield f"  {'stage':<12}{'computed':>9}{'reused':>9}"
    for rule, counts in metadata.result_counts.items():
        computed = counts.get("computed", 0) if is_current else 0
        yield f"  {rule:<12}{computed:>9}{sum(counts.values()) - computed:>9}"
    yield from _format_scores(scores, metadata.ranking_score or "")
    for method, rows in groupby(_read_rows(run, "class_accuracy.csv"), itemgetter("method")):
        items = (f"{_get_class_name(row)} {_format_accuracy(row['accuracy'])}" for row in rows)
        yield f"Cross-validated accuracy of {method} on the annotations: {', '.join(items)}."
    if metadata.downsampled_count:
        yield (
            f"{_pluralize(metadata.downsampled_count, 'image')} downsampled for segmentation "
            "(see region_size and working_megapixels). Labels and measurements are at full "
            "resolution."
        )
    for status, count in metadata.set_aside_counts.items():
        if is_current and count:
            yield f"Moved {_pluralize(count, status + ' export')} to {SET_ASIDE}/{run_id}."
    yield from metadata.notes
    yield f"Results are in {layout.root}; start with report.html."
    if failures:
        failed_count = len({row["image"] for row in failures})
        yield f"{_pluralize(failed_count, 'image')} failed; failures.csv lists each:"
        for row in failures[:MAX_LISTED_FAILURES]:
            yield f"  {row['image']} ({row['stage']}): {row['reason']}"


def _format_scores(scores: list[Row], ranking_score: str) -> Iterator[str]:
    """Yield one line for each method that has results, the best first."""
    columns = OBJECT_SCORES if ranking_score == "f1" else REGION_SCORES
    if any(row.get("mean_iou") for row in scores):  # region scores do not suit a fine cut
        columns = {"mean_iou": "mean IoU"} | (columns if ranking_score == "f1" else {})
    width = max(len(row["method"]) for row in scores)
    for row in sorted(scores, key=lambda row: -float(row.get(ranking_score) or 0)):
        if not row["regions"]:
            continue
        items = [
            f"{float(row['regions']):,.1f}".removesuffix(".0") + " regions",
            f"{float(row['seconds']):.2f} s an image",
        ]
        items += [
            f"{title} {float(row[key]):.3f}" for key, title in columns.items() if row.get(key)
        ]
        if int(row.get("fitted_on") or 0):
            items.append(f"fitted on {row['fitted_on']} of these images")
        yield f"  {row['method']:<{width}}  {', '.join(items)}"


def _get_class_name(row: Row) -> str:
    """Return the unescaped class name, or the class number if it has no name."""
    return unescape_formula(row["class_name"]) or row["class"]


def _read_rows(run: StoredRun, file_name: str) -> list[Row]:
    """Read the `tables` job's original, since the user may have edited the published copy."""
    path = run.layout.root / Path(run.metadata.manifest_path).with_suffix("") / file_name
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        return list(csv.DictReader(file))


def _format_accuracy(fraction: str) -> str:
    return f"({float(fraction):.0%})" if fraction else "(not checked)"


def _pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
