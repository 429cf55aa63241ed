"""Render report.html: a single self-contained file that opens offline."""

from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from segcore.config.schema import METHODS
from segcore.report import diagnostics, formatting, ranking
from segcore.report.blobs import BlobStore
from segcore.report.candidate_options import CandidateOptions
from segcore.report.gallery import build_gallery
from segcore.report.image_table import build_image_table
from segcore.report.method_results import MethodResults, list_image_names, split_by_method
from segcore.report.outliers import Z_SCORE_THRESHOLD, Outliers
from segcore.report.redaction import iter_paths, redact_paths
from segcore.report.region_statistics import summarize_method
from segcore.report.sweeps import DeltaKHistogram, Sweep, build_delta_k_histograms, build_sweeps
from segcore.results import Run
from segcore.store.files import write_atomically
from segcore.store.records import RunMetadata
from segcore.store.runs import StoredRun

MAX_METHODS = 10
METHOD_COLOUR_COUNT = 8  # page.css defines the classes .colour-0 to .colour-7
# A page cannot test whether a file exists, but it can try to load an image. The page links to
# the run's files only if this one loads, which means that it is in the output directory.
SENTINEL_PATH = ".segcore/here.svg"


@dataclass(frozen=True)
class Evaluation:
    """The content of the sections that need ground truth."""

    score_name: str  # the score that ranks the methods
    score_names: list[str]  # all displayed scores, starting with `score_name`
    oracle_score_names: list[str]  # those that have oracle (ODS and OIS) values
    scored_image_count: int
    best_scores: dict[str, float]
    comparison: ranking.PairedComparison | None
    repeats: list[dict[str, Any]]  # the rows of repeats.csv
    directory_scores: list[ranking.DirectoryScores]
    sweeps: list[Sweep]
    delta_k_histograms: list[DeltaKHistogram]


def write_report(run: Run, path: Path) -> None:
    """Write the report, and the sentinel file in the run's output directory.

    Args:
        run: A finished run.
        path: The HTML file to write.
    """
    metadata = StoredRun(run.output).metadata
    private_paths = list(iter_paths([run.settings, metadata.source_directories, str(run.output)]))
    template = _create_environment(private_paths).get_template("page.html")
    html = template.render(_build_context(run, metadata))
    path.write_text(html, encoding="utf-8", errors="replace")
    with write_atomically(run.output / SENTINEL_PATH) as sentinel:
        sentinel.write_text('<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>')


def _create_environment(private_paths: list[str]) -> Environment:
    environment = Environment(
        loader=PackageLoader("segcore.report"),
        autoescape=True,
        lstrip_blocks=True,
        optimized=False,  # the page is rendered once
    )
    environment.filters |= {
        "fixed": formatting.format_fixed,
        "significant": formatting.format_significant,
        "percent": formatting.format_percent,
        "duration": formatting.format_duration,
        "count_of": formatting.format_count,
        "setting": formatting.format_setting,
        "redact_paths": partial(redact_paths, known_paths=private_paths),
    }
    environment.tests["finite"] = formatting.is_finite_number
    environment.policies["json.dumps_kwargs"] = {
        "separators": (",", ":"),
        "allow_nan": False,
        "default": asdict,
    }
    return environment


def _build_context(run: Run, metadata: RunMetadata) -> dict[str, Any]:
    """Return the template variables. Those under `script_data` are embedded as JSON."""
    score_name = ranking.choose_score(run.scores)
    ranked = ranking.rank_methods(run.scores, score_name)
    score_names = [name for name in ranking.DISPLAYED_SCORES[score_name] if name in ranked]
    image_names = list_image_names(run)
    results = split_by_method(run, metadata, image_names)
    methods = [results[name] for name in ranked["method"] if name in results]
    displayed = methods[:MAX_METHODS]
    options = {
        method.name: CandidateOptions(method, run.settings["variants"]) for method in methods
    }
    blobs = BlobStore()
    outliers, cards = None, []
    if displayed:
        outliers = Outliers(displayed[0])
        cards = build_gallery(run, displayed, options, score_names[:3], outliers, blobs)
    image_table = build_image_table(image_names, methods, score_name, outliers, run.failures, blobs)
    evaluation = (
        _build_evaluation(run, ranked, score_names, displayed, options) if score_name else None
    )
    return {
        "title": Path(run.settings["images"] or "Demo").name,
        "date": datetime.now().astimezone(),
        "segmented_count": run.per_image["image"].nunique(),
        "ranking": ranked.to_dict("records"),
        "evaluation": evaluation,
        "colour_classes": {
            name: f"colour-{index % METHOD_COLOUR_COUNT}" for index, name in enumerate(run.methods)
        },
        "methods": [summarize_method(method, len(displayed)) for method in displayed],
        "outliers": outliers,
        "cards": cards,
        "failures": diagnostics.list_failures(run.failures),
        "failure_count": len(run.failures),
        "failed_image_count": run.failures["image"].nunique(),
        "downsampled": diagnostics.find_downsampled_images(methods),
        "notes": metadata.notes,
        "settings": _select_used_settings(run.settings, metadata),
        "versions": run.versions,
        "SCORES": ranking.SCORES,
        "Z_SCORE_THRESHOLD": Z_SCORE_THRESHOLD,
        "script_data": {
            "sentinel_path": SENTINEL_PATH,
            "cards": cards,
            "methods": {
                method.name: {
                    "noun": method.noun,
                    "legend": method.legend,
                    "options": options[method.name].registered_options,
                }
                for method in displayed
            },
            "score_labels": {name: ranking.SCORES[name].label for name in score_names},
            "image_table": image_table,
            "blobs": blobs.encode_base64(),
        },
    }


def _build_evaluation(
    run: Run,
    ranked: pd.DataFrame,
    score_names: list[str],
    methods: list[MethodResults],
    options: dict[str, CandidateOptions],
) -> Evaluation:
    score_name = score_names[0]
    return Evaluation(
        score_name=score_name,
        score_names=score_names,
        oracle_score_names=[name for name in score_names if f"oracle_ods_{name}" in ranked],
        scored_image_count=methods[0].rows[score_name].count(),
        best_scores=ranking.find_best_scores(ranked, score_names),
        comparison=ranking.compare_top_methods(ranked, score_name, methods),
        repeats=run.repeats.to_dict("records"),
        directory_scores=ranking.average_by_directory(methods, score_name),
        sweeps=build_sweeps(run.levels, ranked, score_name, options),
        delta_k_histograms=build_delta_k_histograms(run.delta_k),
    )


def _select_used_settings(settings: dict[str, Any], metadata: RunMetadata) -> dict[str, Any]:
    """Drop the `fit` section, and the sections of methods that did not run."""
    used_methods = {method.origin.get("method") for method in metadata.methods.values()}
    unused_sections = {*METHODS, "fit"} - used_methods
    return {key: value for key, value in settings.items() if key not in unused_sections}
