"""The score tables of a run or of `segcore evaluate`, assembled from partial scores."""

from collections.abc import Collection, Iterable, Mapping

import pandas as pd

from segcore.metrics.classes import compute_mean_iou
from segcore.metrics.dataset import (
    Accumulator,
    PartialScores,
    compute_level_curves,
    sum_accumulators,
    summarise_scores,
)

KEY = ["image", "method"]
_ROW_TABLES = (
    "rows",
    "scores",
    "deltas",
    "failures",
    "classes",
    "class_accuracy",
    "confusions",
    "frames",
    "tracks",
)


def build_score_tables(
    parts: Iterable[PartialScores],
    methods: Mapping[str, str | None],
    detail_methods: Collection[str] = (),
) -> dict[str, pd.DataFrame]:
    """Build the tables of a set of images.

    Args:
        parts: From `build_image_scores`. A part may also hold "failures", and "rows" giving each
            image and method its `regions`. Only images with such a row are listed.
        methods: For each method, the variant that it repeats with another seed, if any.
        detail_methods: The methods whose levels are reported as `detail`, which is 1 - level.

    Returns:
        Each table by its name.
    """
    pd.set_option("mode.string_storage", "python")  # Arrow rejects a name that is not UTF-8
    frames: dict[str, list[pd.DataFrame]] = {name: [] for name in _ROW_TABLES}
    totals: dict[str, Accumulator] = {name: {} for name in methods}
    for part in parts:
        for name in filter(part.get, frames):
            frames[name].append(pd.DataFrame(part[name]))
        for name, accumulator in part.get("tallies", {}).items():
            totals[name] = sum_accumulators([totals[name], accumulator])
    for total in filter(None, (totals[name] for name in detail_methods)):
        total["levels"] = total["images"] - total["levels"]  # an accumulator holds sums over images

    per_image = _concatenate_rows(frames["rows"], [*KEY, "regions", "working_scale", "seconds"])
    if frames["scores"]:
        per_image = per_image.merge(_concatenate_rows(frames["scores"], KEY), "left", KEY)
    scores, columns = _summarise_methods(per_image, totals), ["image", "stage", "reason"]
    if frames["confusions"]:
        per_image, scores = _add_mean_iou(per_image, scores, pd.concat(frames["confusions"]))
    return {
        "per_image": per_image,
        "scores": scores,
        "failures": _concatenate_rows([part[columns] for part in frames["failures"]], columns),
        "repeats": _summarise_seeds(scores, pd.Series(list(methods.values()), name="method")),
        "levels": _build_level_table(totals),
        "delta_k": _concatenate_rows(frames["deltas"], [*KEY, "truth", "delta_k"]),
        "classes": _concatenate_rows(
            frames["classes"], [*KEY, "class", "regions", "area_px", "share"]
        ),
        "frames": _concatenate_rows(frames["frames"], [*KEY, "count"]),
        "tracks": _concatenate_rows(frames["tracks"], [*KEY, "track_id"]),
        "class_accuracy": next(
            iter(frames["class_accuracy"]), pd.DataFrame(columns=["method", "class", "accuracy"])
        ),
    }


def _concatenate_rows(parts: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """Concatenate rows in image order, or return an empty table with `columns`."""
    if not parts:
        return pd.DataFrame(columns=columns)
    return pd.concat(parts).drop_duplicates().sort_values("image", kind="stable")


def _add_mean_iou(
    per_image: pd.DataFrame, scores: pd.DataFrame, confusion: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    iou_by_method = {
        name: compute_mean_iou(method_rows)
        for name, method_rows in confusion.reset_index().groupby("method")
    }
    iou_by_key = {
        (image, name): iou for name, (_, row) in iou_by_method.items() for image, iou in row.items()
    }
    keys = zip(per_image["image"], per_image["method"], strict=True)
    return (
        per_image.assign(mean_iou=[iou_by_key.get(key) for key in keys]),
        scores.assign(
            mean_iou=scores["method"].map({name: iou[0] for name, iou in iou_by_method.items()})
        ),
    )


def _summarise_methods(per_image: pd.DataFrame, totals: dict[str, Accumulator]) -> pd.DataFrame:
    rows = []
    for name, total in totals.items():
        method_rows = per_image[per_image["method"] == name]
        row = {"method": name, "images": len(method_rows)}
        row |= {
            column: method_rows[column].mean()
            for column in ("regions", "seconds")
            if column in method_rows
        }
        if "fitted_on" in method_rows:
            is_training_image = method_rows["fitted_on"].dropna().astype(bool)
            row |= {"scored": len(is_training_image), "fitted_on": is_training_image.sum()}
        rows.append(row | summarise_scores(total))
    return pd.DataFrame(rows)


def _summarise_seeds(scores: pd.DataFrame, variant_names: pd.Series) -> pd.DataFrame:
    """Return the mean and standard deviation of each score over a variant's seeds."""
    if variant_names.isna().all():
        return pd.DataFrame(columns=["method", "seeds"])
    counts = ["method", "images", "scored", "fitted_on", "object_truth"]
    score_columns = scores.drop(columns=counts, errors="ignore")
    groups = score_columns.groupby(variant_names, sort=False)
    columns = {"seeds": groups.size()}
    for column in score_columns:
        columns |= {column: groups[column].mean(), f"{column}_sd": groups[column].std()}
    return pd.DataFrame(columns).reset_index()


def _build_level_table(totals: dict[str, Accumulator]) -> pd.DataFrame:
    curves = [
        pd.DataFrame({"method": name} | compute_level_curves(total))
        for name, total in totals.items()
        if total
    ]
    return pd.concat(curves) if curves else pd.DataFrame(columns=["method", "level"])
