"""The scores of one image under one method, and the ratios that are derived from counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

REGION_SCORES = ("pri", "vi", "covering")
TEXTURE_SCORES = ("cs", "ca", "co")
OBJECT_SCORES = ("f1", "precision", "recall", "count_error")
BOUNDARY_SCORES = ("boundary_precision", "boundary_recall", "boundary_f")


@dataclass(frozen=True)
class Scores:
    """Scores of the selected labels and of each candidate. NaN if no pixel has ground truth."""

    pri: float
    vi: float
    covering: float
    cs: float
    ca: float
    co: float
    boundary_counts: np.ndarray | None  # pixels: matched true, true, matched predicted, predicted
    true_pixels: int  # summed over annotators: the image's weight in a dataset's covering
    best_covering: float  # each true region by its best match in any candidate
    levels: np.ndarray  # (candidates,)
    # One row per candidate of "pri", "vi", "covering", "reverse_covering" and the `*_counts`.
    sweep: dict[str, np.ndarray]
    # None in stored results that predate the object scores.
    object_counts: np.ndarray | None = None  # matched, true, predicted, absolute count error
    object_truth: bool | None = None  # whether the ground truth is of instances; None if empty

    @property
    def counts(self) -> dict[str, np.ndarray]:
        """The object and boundary counts of the selected labels, which a dataset sums."""
        return {
            name: getattr(self, name)
            for name in _SCORERS_BY_COUNT_NAME
            if getattr(self, name) is not None
        }

    def to_row(self) -> dict[str, float]:
        """Return the scores of the selected labels.

        Returns:
            Each score by its column name in per_image.csv.
        """
        row = {name: float(getattr(self, name)) for name in REGION_SCORES + TEXTURE_SCORES}
        row |= {
            name: float(value) for name, value in compute_scores_from_counts(self.counts).items()
        }
        return row if self.true_pixels else dict.fromkeys(row, np.nan)

    def compute_curves(self) -> dict[str, np.ndarray]:
        """Return the scores of every candidate.

        Returns:
            A (candidates,) array for each score.
        """
        curves = {
            name: curve for name, curve in self.sweep.items() if name not in _SCORERS_BY_COUNT_NAME
        }
        return curves | compute_scores_from_counts(self.sweep)


def pool_scores(planes: Sequence[Scores]) -> Scores:
    """Pool the scores of a stack's planes, in the way that a dataset pools its images.

    Args:
        planes: The scores of each plane. Planes without ground truth are ignored.

    Returns:
        Summed counts and averaged scores. Covering is weighted by labelled pixels.
    """
    scored = [plane for plane in planes if plane.true_pixels]
    if len(scored) < 2:
        return (scored or planes)[0]
    pixel_counts = [plane.true_pixels for plane in scored]

    def pool_values(name: str, values: list[Any]) -> Any:
        if name not in _SCORERS_BY_COUNT_NAME:
            return np.average(values, axis=0, weights=pixel_counts if "covering" in name else None)
        present = [counts for counts in values if counts is not None]
        return sum(present) if present else None

    field_names = (*REGION_SCORES, *TEXTURE_SCORES, *_SCORERS_BY_COUNT_NAME, "best_covering")
    sweep_names = dict.fromkeys(name for plane in scored for name in plane.sweep)
    votes = [plane.object_truth for plane in scored if plane.object_truth is not None]
    return Scores(
        **{
            name: pool_values(name, [getattr(plane, name) for plane in scored])
            for name in field_names
        },
        true_pixels=sum(pixel_counts),
        levels=scored[0].levels,
        sweep={
            name: pool_values(name, [plane.sweep.get(name) for plane in scored])
            for name in sweep_names
        },
        object_truth=2 * sum(votes) > len(votes) if votes else None,
    )


def compute_scores_from_counts(
    counts: dict[str, np.ndarray], prefix: str = ""
) -> dict[str, np.ndarray]:
    """Compute the object and boundary scores for which counts are present.

    Args:
        counts: May contain (..., 4) arrays under "object_counts" and "boundary_counts".
        prefix: A prefix of those two keys.

    Returns:
        A (...) array for each score.
    """
    return {
        score: value
        for name, compute_scores in _SCORERS_BY_COUNT_NAME.items()
        if prefix + name in counts
        for score, value in compute_scores(counts[prefix + name]).items()
    }


def compute_object_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Compute F1, precision, recall and the relative count error.

    Args:
        counts: (..., 4), ordered as `Scores.object_counts`.

    Returns:
        A (...) array for each of `OBJECT_SCORES`.
    """
    matched, true, predicted, count_error = np.moveaxis(counts, -1, 0)
    precision, recall = _compute_ratio(matched, predicted), _compute_ratio(matched, true)
    values = (
        compute_f_measure(precision, recall),
        precision,
        recall,
        count_error / np.maximum(true, 1),
    )
    return dict(zip(OBJECT_SCORES, values, strict=True))


def compute_boundary_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Compute boundary precision, recall and F-measure.

    Args:
        counts: (..., 4), ordered as `Scores.boundary_counts`.

    Returns:
        A (...) array for each of `BOUNDARY_SCORES`.
    """
    recall = _compute_ratio(counts[..., 0], counts[..., 1])
    precision = _compute_ratio(counts[..., 2], counts[..., 3])
    return dict(
        zip(BOUNDARY_SCORES, (precision, recall, compute_f_measure(precision, recall)), strict=True)
    )


def compute_f_measure(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    """Compute the harmonic mean of precision and recall.

    Args:
        precision: Values from 0 to 1.
        recall: Values of the same shape.

    Returns:
        The F-measure, which is 0 where both are 0.
    """
    return 2 * precision * recall / np.maximum(precision + recall, 1e-12)


def _compute_ratio(matched: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return `matched / total`, or 1 if `total` is 0: no predictions, or no true objects."""
    return np.where(total > 0, matched / np.maximum(total, 1), 1.0)


_SCORERS_BY_COUNT_NAME = {
    "object_counts": compute_object_scores,
    "boundary_counts": compute_boundary_scores,
}
