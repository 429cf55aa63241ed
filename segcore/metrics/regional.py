"""Probabilistic Rand index, variation of information and covering, as Berkeley defines them."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from segcore.regions.overlaps import OverlapTable


@dataclass(frozen=True)
class RegionalSweep:
    """Scores of several segmentations of one image. NaN if no pixel has ground truth."""

    pri: np.ndarray
    vi: np.ndarray
    covering: np.ndarray
    reverse_covering: np.ndarray  # of the predicted regions by all annotators' regions
    best_covering: float  # each true region by its best match in any of the segmentations
    true_pixels: int  # summed over annotators: the image's weight in a dataset's covering


def compute_regional_scores(table: OverlapTable, lookups: np.ndarray) -> RegionalSweep:
    """Score several mergings of one base map against the ground truth.

    Args:
        table: The overlaps of the base regions with each annotator's regions.
        lookups: (segmentations, base labels + 1) label of each base region.

    Returns:
        The scores of each segmentation, with VI in bits.
    """
    true_areas = table.true_areas
    best_iou_overall = np.zeros(len(true_areas))
    scores = np.full((len(lookups), 4), np.nan)
    true_pixel_count = int(true_areas.sum())
    for index, lookup in enumerate(lookups if true_pixel_count else []):
        cells = table.merge_regions(lookup)
        scratch = np.zeros((3, int(lookup.max()) + 1))
        scores[index] = _score_segmentation(
            cells.regions,
            cells.pixels,
            cells.columns,
            cells.column_offsets,
            true_areas,
            best_iou_overall,
            scratch,
        )
    pri, vi, covering, reverse = scores.T.copy()
    best_covering = (
        float((best_iou_overall * true_areas).sum() / true_pixel_count)
        if true_pixel_count
        else np.nan
    )
    return RegionalSweep(pri, vi, covering, reverse, best_covering, true_pixel_count)


@njit(cache=True)
def _score_segmentation(
    regions: np.ndarray,
    pixels: np.ndarray,
    column_starts: np.ndarray,
    annotator_starts: np.ndarray,
    true_areas: np.ndarray,
    best_iou_overall: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, float, float, float]:
    """Return PRI, VI, covering and reverse covering, and update each `best_iou_overall`."""
    areas, summed_areas, best_iou_of_region = scratch[0], scratch[1], scratch[2]
    pri = vi = covered = reverse = all_pixels = annotator_count = 0.0
    for annotator in range(len(annotator_starts) - 1):
        pixel_count = discordant_pairs = information = 0.0
        for cell in range(
            column_starts[annotator_starts[annotator]],
            column_starts[annotator_starts[annotator + 1]],
        ):
            areas[regions[cell]] += pixels[cell]
        for column in range(annotator_starts[annotator], annotator_starts[annotator + 1]):
            true_area, best_iou = np.float64(true_areas[column]), 0.0
            for cell in range(column_starts[column], column_starts[column + 1]):
                region, intersection = regions[cell], np.float64(pixels[cell])
                symmetric_difference = areas[region] + true_area - 2 * intersection
                discordant_pairs += intersection * symmetric_difference
                information += intersection * np.log2(
                    areas[region] * true_area / (intersection * intersection)
                )
                iou = intersection / (symmetric_difference + intersection)
                best_iou = max(best_iou, iou)
                best_iou_of_region[region] = max(best_iou_of_region[region], iou)
            pixel_count += true_area
            covered += true_area * best_iou
            best_iou_overall[column] = max(best_iou_overall[column], best_iou)
        for region in range(len(areas)):
            summed_areas[region] += areas[region]
            areas[region] = 0
        if pixel_count:
            pri += 1 - discordant_pairs / max(pixel_count * (pixel_count - 1), 1.0)
            vi += information / pixel_count
            all_pixels += pixel_count
            annotator_count += 1
    for region in range(len(areas)):
        reverse += summed_areas[region] * best_iou_of_region[region]
    return pri / annotator_count, vi / annotator_count, covered / all_pixels, reverse / all_pixels
