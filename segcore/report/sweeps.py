"""Dataset-level charts: scores against the setting that selects a candidate, and ΔK."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from segcore.report.candidate_options import CandidateOptions
from segcore.report.charts import Axis, Histogram, Tick, compute_x_positions, format_line_path
from segcore.report.formatting import format_significant
from segcore.report.ranking import DISPLAYED_SCORES, SCORES

MAX_CHARTS = 12
X_TICK_COUNT = 5
DELTA_K_EDGES = np.linspace(-1.025, 1.025, 42)  # bins of width 0.05, with one centred on 0


@dataclass(frozen=True)
class SweepChart:
    """One score against the swept setting. Positions are in percent from the bottom left."""

    score_name: str
    y_axis: Axis
    svg_path: str
    run_y: float  # the position of the score that this run reached
    best_score: float
    best_setting: str  # the setting's value at `best_score`, formatted
    best_position: tuple[float, float]  # (x, y)


@dataclass(frozen=True)
class Sweep:
    """The dataset scores at every value of one setting."""

    method_names: list[str]  # variants that differ only in their selection share a sweep
    setting_name: str
    best_option: str  # the command-line option that maximises the ranking score
    x_ticks: list[Tick]
    charts: list[SweepChart]


@dataclass(frozen=True)
class DeltaKHistogram:
    """The distribution of ΔK over the pairs of image and ground truth, for one method."""

    method_name: str
    histogram: Histogram
    median: float


def build_sweeps(
    levels: pd.DataFrame,
    ranked: pd.DataFrame,
    score_name: str,
    options: dict[str, CandidateOptions],
) -> list[Sweep]:
    """Build up to `MAX_CHARTS` distinct sweeps, in rank order.

    Args:
        levels: The content of levels.csv.
        ranked: The result of `rank_methods`.
        score_name: The ranking score.
        options: The candidate options, by method name.
    """
    chart_scores = *DISPLAYED_SCORES[score_name][:3], "boundary_f"
    # All sweeps share their y axes, so that they are visually comparable.
    y_axes = {
        name: Axis.from_values(np.append(levels[name], ranked[name]))
        for name in chart_scores
        if name in levels
    }
    sweeps: dict[bytes, Sweep] = {}
    for run_scores in ranked.to_dict("records"):
        method_name = run_scores["method"]
        table = levels[levels["method"] == method_name].drop(columns="method").dropna(axis=1)
        if len(table) < 2 or score_name not in table:
            continue
        key = table.to_numpy().tobytes()
        if key not in sweeps:
            sweeps[key] = _build_sweep(table, run_scores, y_axes, score_name, options[method_name])
        sweeps[key].method_names.append(method_name)
    return list(sweeps.values())[:MAX_CHARTS]


def _build_sweep(
    table: pd.DataFrame,
    run_scores: dict[str, Any],
    y_axes: dict[str, Axis],
    score_name: str,
    options: CandidateOptions,
) -> Sweep:
    """Build a sweep from one method's rows of levels.csv and its row of scores.csv."""
    x_positions = compute_x_positions(len(table))
    levels, labels = [], []
    setting_name = "level"
    for table_level in table["level"].tolist():
        levels.append(options.get_candidate_level(table_level))
        overrides = options.get_overrides(levels[-1]) or {"level": table_level}
        setting_name, value = next(iter(overrides.items()))
        labels.append(format_significant(np.ravel(value)[0]))

    def build_chart(name: str) -> SweepChart:
        scores, y_axis = table[name].to_numpy(), y_axes[name]
        best_index = scores.argmin() if SCORES[name].lower_is_better else scores.argmax()
        return SweepChart(
            score_name=name,
            y_axis=y_axis,
            svg_path=format_line_path(scores, y_axis),
            run_y=y_axis.get_position(run_scores[name]),
            best_score=scores[best_index],
            best_setting=labels[best_index],
            best_position=(x_positions[best_index], y_axis.get_position(scores[best_index])),
        )

    tick_indices = np.unique(np.linspace(0, len(levels) - 1, X_TICK_COUNT).round().astype(int))
    return Sweep(
        method_names=[],
        setting_name=setting_name,
        best_option=options.format_option(levels[table[score_name].argmax()]),
        x_ticks=[(x_positions[index], labels[index]) for index in tick_indices],
        charts=[build_chart(name) for name in y_axes if name in table],
    )


def build_delta_k_histograms(delta_k: pd.DataFrame) -> list[DeltaKHistogram]:
    """Build a histogram for each of the first `MAX_CHARTS` methods.

    Args:
        delta_k: The content of delta_k.csv.
    """
    axis = Axis(DELTA_K_EDGES[0], DELTA_K_EDGES[-1])
    histograms = []
    for method_name, values in delta_k.dropna().groupby("method", sort=False)["delta_k"]:
        histogram = Histogram(DELTA_K_EDGES, np.histogram(values, DELTA_K_EDGES)[0], axis)
        histograms.append(DeltaKHistogram(method_name, histogram, values.median()))
    return histograms[:MAX_CHARTS]
