"""Scores of a dataset, pooled as in the Berkeley benchmark.

An accumulator is a dict of sums, so those of images or shards add key by key. Scores named
`oracle_…` choose among the candidates by ground truth: one level for the dataset (optimal dataset
scale, ODS), or one for each image (optimal image scale, OIS).
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from segcore.metrics.scores import (
    REGION_SCORES,
    TEXTURE_SCORES,
    Scores,
    compute_boundary_scores,
    compute_f_measure,
    compute_scores_from_counts,
)

type Accumulator = dict[str, np.ndarray]
# The table rows of some images, by table name, and under "tallies" an accumulator for each method.
type PartialScores = dict[str, Any]


def build_image_scores(image: str, method: str, scores: Scores, **columns: Any) -> PartialScores:
    """Convert one result's scores to its contribution to the tables.

    Args:
        image: The image's name.
        method: The method's name.
        scores: The result's scores.
        **columns: Further values for its row.

    Returns:
        One row of "scores" and one accumulator.
    """
    row = {"image": image, "method": method} | scores.to_row() | columns
    return {"scores": [row], "tallies": {method: create_accumulator(scores)}}


def combine_partial_scores(parts: Iterable[PartialScores]) -> PartialScores:
    """Merge partial scores, so that a shard passes on sums instead of artifacts.

    Args:
        parts: Partial scores of disjoint images.

    Returns:
        Their concatenated rows and summed accumulators, in JSON types.
    """
    rows: PartialScores = {}
    totals: dict[str, Accumulator] = {}
    for part in parts:
        for name in part.keys() - {"tallies"}:
            rows.setdefault(name, []).extend(part[name])
        for method, sums in part.get("tallies", {}).items():
            totals[method] = sum_accumulators([totals.get(method, {}), sums])
    serialised = {name: {k: v.tolist() for k, v in total.items()} for name, total in totals.items()}
    return rows | {"tallies": serialised}


def create_accumulator(scores: Scores) -> Accumulator:
    """Convert one image's scores to the terms of the dataset's sums.

    Args:
        scores: The image's scores.

    Returns:
        The terms by name, or an empty dict if no pixel has ground truth.
    """
    if not scores.true_pixels:
        return {}
    sweep, weight = scores.sweep, scores.true_pixels
    sums = {name: getattr(scores, name) for name in REGION_SCORES + TEXTURE_SCORES} | {
        "images": 1,
        "true_pixels": weight,
        "covering": weight * scores.covering,
        "levels": scores.levels,
        "sweep_pri": sweep["pri"],
        "sweep_vi": sweep["vi"],
        "sweep_covering": weight * sweep["covering"],
        "ois_pri": sweep["pri"].max(),
        "ois_vi": sweep["vi"].min(),
        "ois_covering": weight * sweep["covering"].max(),
        "vi_at_ois_pri": sweep["vi"][sweep["pri"].argmax()],
        "best_covering": weight * scores.best_covering,
        "object_truths": scores.object_truth is True,
        "scene_truths": scores.object_truth is False,
    }
    sums |= scores.counts
    curves = scores.compute_curves()
    for name, score in (("object_counts", "f1"), ("boundary_counts", "boundary_f")):
        if name in sweep:
            sums[f"sweep_{name}"] = sweep[name]
            sums[f"ois_{name}"] = sweep[name][curves[score].argmax()]
    return {name: np.asarray(value, float) for name, value in sums.items()}


def sum_accumulators(accumulators: Iterable[Accumulator]) -> Accumulator:
    """Add accumulators key by key.

    Args:
        accumulators: Those of images or shards. Values may be nested lists, as read from JSON.

    Returns:
        Their sum.
    """
    total: Accumulator = {}
    for part in filter(None, accumulators):
        arrays = {name: np.asarray(value) for name, value in part.items()}
        if total:
            total, arrays = _pad_sweep(total, arrays), _pad_sweep(arrays, total)
        total |= {name: total.get(name, 0) + value for name, value in arrays.items()}
    return total


def _pad_sweep(part: Accumulator, other: Accumulator) -> Accumulator:
    """Repeat the last candidate up to `other`'s count, which can differ in imported results."""
    count = len(other["levels"])
    if len(part["levels"]) >= count:
        return part
    rows = np.minimum(np.arange(count), len(part["levels"]) - 1)
    sweeps = {name: value[rows] for name, value in part.items() if name.startswith("sweep_")}
    return part | sweeps | {"levels": other["levels"] / other["images"] * part["images"]}


def compute_level_curves(total: Accumulator) -> dict[str, np.ndarray]:
    """Compute the dataset's scores at each candidate level.

    Args:
        total: The dataset's accumulator.

    Returns:
        A (levels,) array for "level" and for each score. Empty if no image was scored.
    """
    if not total:
        return {}
    curves = {
        "level": (total["levels"] / total["images"]).round(6),
        "pri": total["sweep_pri"] / total["images"],
        "vi": total["sweep_vi"] / total["images"],
        "covering": total["sweep_covering"] / total["true_pixels"],
    }
    return curves | compute_scores_from_counts(total, "sweep_")


def summarise_scores(total: Accumulator) -> dict[str, float]:
    """Compute the dataset's scores for the selected labels, and the oracle scores.

    Args:
        total: The dataset's accumulator.

    Returns:
        Each score by its column name in scores.csv. Empty if no image was scored.
    """
    if not total:
        return {}
    images, pixels = total["images"], total["true_pixels"]
    row = {name: total[name] / images for name in REGION_SCORES + TEXTURE_SCORES}
    row["covering"] = total["covering"] / pixels
    row |= compute_scores_from_counts(total)
    row["object_truth"] = total["object_truths"] / max(
        total["object_truths"] + total["scene_truths"], 1
    )

    curves, oracle = compute_level_curves(total), {}
    for name in REGION_SCORES:
        best = curves[name].argmin() if name == "vi" else curves[name].argmax()
        oracle[f"ods_{name}"] = curves[name][best]
        oracle[f"ods_{name}_level"] = curves["level"][best]
        oracle[f"ois_{name}"] = total[f"ois_{name}"] / (pixels if name == "covering" else images)
    oracle["vi_at_ois_pri"] = total["vi_at_ois_pri"] / images
    oracle["best_covering"] = total["best_covering"] / pixels
    best = curves["f1"].argmax()
    oracle |= {"ods_f1": curves["f1"][best], "ods_f1_level": curves["level"][best]}
    oracle["ois_f1"] = compute_scores_from_counts(total, "ois_")["f1"]
    if "boundary_f" in curves:
        ois = compute_boundary_scores(total["ois_boundary_counts"])
        oracle |= {f"ods_{name}": value for name, value in find_best_boundary_f(curves).items()}
        oracle |= {f"ois_{name}": value for name, value in ois.items()}
        oracle["boundary_ap"] = _compute_average_precision(
            curves["boundary_recall"], curves["boundary_precision"]
        )
    row |= {f"oracle_{name}": value for name, value in oracle.items()}
    return {name: float(value) for name, value in row.items()}


def choose_ranking_score(rows: Iterable[Mapping[str, Any]]) -> str | None:
    """Choose the score by which methods are ranked.

    Args:
        rows: Rows of scores.csv, with values as text or numbers.

    Returns:
        "f1" if most ground truth is of instances, where an empty map would have a high covering;
        otherwise "covering", or None without ground truth.
    """
    instance_fractions = [float(row.get("object_truth") or 0) for row in rows if _is_scored(row)]
    if not instance_fractions:
        return None
    return "f1" if np.mean(instance_fractions) > 0.5 else "covering"


def _is_scored(row: Mapping[str, Any]) -> bool:
    covering = row.get("covering", "")
    return covering != "" and not np.isnan(float(covering))


def find_best_boundary_f(curves: dict[str, np.ndarray]) -> dict[str, float]:
    """Find the maximum boundary F-measure, interpolating in 99 steps between adjacent levels.

    Args:
        curves: (levels,) arrays of "level", "boundary_precision" and "boundary_recall".

    Returns:
        The precision, recall, F-measure and level at the maximum.
    """
    count = len(curves["level"])
    precision, recall, level = (
        np.interp(np.linspace(0, count - 1, 99 * count - 98), np.arange(count), curves[name])
        for name in ("boundary_precision", "boundary_recall", "level")
    )
    f_measure = compute_f_measure(precision, recall)
    best = f_measure.argmax()
    return {
        "boundary_precision": precision[best],
        "boundary_recall": recall[best],
        "boundary_f": f_measure[best],
        "boundary_f_level": level[best],
    }


def _compute_average_precision(recall: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Return the area under the precision-recall curve, sampled at recall steps of 0.01."""
    recall, first_indices = np.unique(recall, return_index=True)
    return (
        np.interp(np.arange(101) / 100, recall, precision[first_indices], left=0, right=0).sum()
        / 100
    )
