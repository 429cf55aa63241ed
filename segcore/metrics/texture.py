"""Correct segmentation (CS), class accuracy (CA) and correct assignment (CO) of textures."""

from itertools import pairwise

import numpy as np

from segcore.metrics.assignment import solve_assignment
from segcore.metrics.scores import TEXTURE_SCORES
from segcore.regions.overlaps import OverlapTable

MIN_CORRECT_OVERLAP = 0.75  # fraction of both regions that a correct segment must overlap
# All non-overlapping pairs are candidates up to this count, which is 500 regions on each side.
MAX_DISJOINT_PAIRS = 250_000


def compute_texture_scores(table: OverlapTable) -> dict[str, float]:
    """Compute the scores of the texture segmentation literature.

    Args:
        table: The overlaps of the predicted regions with each annotator's regions.

    Returns:
        "cs", "ca" and "co" in percent, averaged over annotators. NaN if no pixel has ground truth.
    """
    rows = []
    for first, last in pairwise(table.column_offsets):
        starts = table.columns[first : last + 1]
        cells = slice(starts[0], starts[-1])
        if starts[-1] > starts[0]:
            sizes = np.diff(starts)
            true = np.repeat(np.arange(np.count_nonzero(sizes)), sizes[sizes > 0])
            predicted = np.unique(table.regions[cells], return_inverse=True)[1]
            rows.append(_score_annotator(predicted, true, table.pixels[cells]))
    return dict(zip(TEXTURE_SCORES, np.mean(rows or [[np.nan] * 3], axis=0).tolist(), strict=True))


def _score_annotator(
    predicted: np.ndarray, true: np.ndarray, intersections: np.ndarray
) -> list[float]:
    areas, true_areas = np.bincount(predicted, intersections), np.bincount(true, intersections)
    area, true_area = areas[predicted], true_areas[true]
    is_correct = intersections >= MIN_CORRECT_OVERLAP * np.maximum(area, true_area)
    if len(areas) < len(true_areas):
        matched = _match_cells(predicted, true, intersections, true_areas)
    else:
        matched = _match_cells(true, predicted, intersections, areas)
    accuracy = true_area * intersections / (area + true_area - intersections)
    return [
        100 * is_correct.sum() / len(true_areas),
        100 * accuracy[matched].sum() / intersections.sum(),
        100 * intersections[matched].sum() / intersections.sum(),
    ]


def _match_cells(
    smaller_side: np.ndarray, larger_side: np.ndarray, intersections: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """Return the overlap cells in the matching of least symmetric difference.

    Every region of the side with fewer regions is matched, so its areas add a constant. `areas` are
    those of the other side.
    """
    count = int(smaller_side.max()) + 1
    # A match without overlap costs only its area, so it goes to one of the smallest regions.
    smallest = np.argsort(areas, kind="stable")[:count]
    offsets = np.arange(0, count, -(-count * count // MAX_DISJOINT_PAIRS))
    disjoint_columns = smallest[(np.arange(count)[:, None] + offsets) % count].ravel()
    rows = np.concatenate([smaller_side, np.repeat(np.arange(count), len(offsets))])
    columns = np.concatenate([larger_side, disjoint_columns])
    costs = areas[columns].astype(np.int64) + intersections.max()
    costs[: len(intersections)] -= 2 * intersections
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(count + 1))
    matched_edges = order[
        solve_assignment(starts, columns[order], costs[order], int(costs.max()) * count + 1)
    ]
    return matched_edges[matched_edges < len(intersections)]
