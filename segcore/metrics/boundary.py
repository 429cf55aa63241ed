"""Boundary precision and recall by one-to-one pixel matching, as in the Berkeley benchmark."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numba import njit

from segcore.core.label_maps import LabelMap, sample_label_map
from segcore.metrics.assignment import find_maximum_matching, solve_assignment
from segcore.metrics.outline import extract_boundary_pixels
from segcore.preprocessing.resampling import find_nearest_valid

TOLERANCE = 0.0075  # maximum matching distance, as a fraction of the image diagonal
# In pixels. Matching time grows faster than the pixel count, as the tolerance grows with the image.
MAX_DIAGONAL = 1200
COST_PER_PIXEL = 100
UNMATCHED_COST = 200  # in tolerances; high enough that the match count outweighs distances


def count_boundary_matches(
    base: LabelMap, lookups: np.ndarray, ground_truths: Iterable[LabelMap]
) -> np.ndarray:
    """Count the matched boundary pixels of each segmentation `lookup[base]`.

    Maps with a diagonal above `MAX_DIAGONAL` are subsampled at every n-th row and column.

    Args:
        base: (height, width) labels, with nodata as 0.
        lookups: (segmentations, base labels + 1) label of each base region.
        ground_truths: Each annotator's (height, width) labels, with void as 0.

    Returns:
        (segmentations, 4) counts of matched true, all true, matched predicted and all predicted
        pixels. True pixels are summed over the annotators. A predicted pixel is matched if it
        matches any annotator.
    """
    step = math.ceil(math.hypot(*base.shape) / MAX_DIAGONAL)
    maps = np.stack([_subsample_labels(step, labels) for labels in (base, *ground_truths)])
    radius = TOLERANCE * math.hypot(*maps[0].shape)
    filled_maps = list(_iter_void_filled_maps(maps[0], maps[1:], radius))
    counts = np.zeros((len(lookups), 4), np.int64)
    for index, lookup in enumerate(lookups):
        is_repeated = index > 0 and np.array_equal(lookup, lookups[index - 1])
        counts[index] = (
            counts[index - 1] if is_repeated else _count_matches(filled_maps, lookup, radius)
        )
    return counts


def is_resolved(ground_truth: LabelMap, region_count: int) -> bool:
    """Test whether an image's regions are wide enough for boundary scores to be meaningful.

    In a very large image of small regions, any dense set of lines would match within the tolerance,
    and matching would need gigabytes.

    Args:
        ground_truth: (height, width) labels.
        region_count: The number of predicted regions.

    Returns:
        Whether the image is small, or the mean region diameter exceeds twice the tolerance.
    """
    spacing = math.sqrt(
        math.prod(ground_truth.shape) / max(region_count, int(ground_truth.max()), 1)
    )
    diagonal = math.hypot(*ground_truth.shape)
    return diagonal < 2 * MAX_DIAGONAL or spacing > 2 * TOLERANCE * diagonal


def _subsample_labels(step: int, labels: LabelMap) -> np.ndarray:
    if step == 1:
        return labels[:, :]
    return sample_label_map(labels, *(np.arange(0, size, step) for size in labels.shape))


def _iter_void_filled_maps(
    base: np.ndarray, ground_truths: np.ndarray, radius: float
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Yield the base map under each void mask, with the boundaries of the annotators that have it.

    Many datasets draw a band of void along every boundary. To score those boundaries, void pixels
    within the tolerance take both maps' labels from the nearest labelled pixel.
    """
    ground_truths = ground_truths * (base != 0)
    voids = (ground_truths == 0) & (base != 0)
    has_void = voids.any(axis=(1, 2))
    if not has_void.all():
        yield (
            base,
            [extract_boundary_pixels(ground_truth) for ground_truth in ground_truths[~has_void]],
        )
    for ground_truth, void in zip(ground_truths[has_void], voids[has_void], strict=True):
        if ground_truth.any():
            nearest, distance = find_nearest_valid(ground_truth != 0)
            is_scored = (ground_truth != 0) | void & (distance <= radius)
            yield (
                base.take(nearest) * is_scored,
                [extract_boundary_pixels(ground_truth.take(nearest) * is_scored)],
            )


def _count_matches(
    filled_maps: list[tuple[np.ndarray, list[np.ndarray]]], lookup: np.ndarray, radius: float
) -> tuple[int, int, int, int]:
    if not filled_maps:
        return 0, 0, 0, 0
    any_predicted, any_matched = np.zeros((2, *filled_maps[0][0].shape), bool)
    match_count = true_pixels = 0
    # The choice among maximum matchings affects precision only if there are several annotators.
    minimise_distance = sum(len(true_boundaries) for _, true_boundaries in filled_maps) > 1
    for base, true_boundaries in filled_maps:
        predicted = extract_boundary_pixels(lookup.take(base))
        any_predicted |= predicted
        for true in true_boundaries:
            matched = match_boundary_pixels(
                predicted, true, radius, minimise_distance=minimise_distance
            )
            any_matched.ravel()[matched] = True
            match_count += len(matched)
            true_pixels += int(np.count_nonzero(true))
    return match_count, true_pixels, int(any_matched.sum()), int(any_predicted.sum())


def match_boundary_pixels(
    predicted: np.ndarray, true: np.ndarray, radius: float, *, minimise_distance: bool
) -> np.ndarray:
    """Find a maximum one-to-one matching of predicted and true boundary pixels.

    Args:
        predicted: (height, width) bool.
        true: (height, width) bool.
        radius: The maximum distance of a matched pair, in pixels.
        minimise_distance: Whether to minimise the total distance too. Slow on dense boundaries.

    Returns:
        Flat indices of the matched predicted pixels.
    """
    padding = int(radius)
    dy, dx = np.mgrid[-padding : padding + 1, -padding : padding + 1]
    lengths = np.hypot(dy, dx)
    in_radius = lengths <= radius
    width = predicted.shape[1] + 2 * padding
    offsets, offset_costs = (
        (dy * width + dx)[in_radius],
        np.rint(COST_PER_PIXEL * lengths[in_radius]).astype(int),
    )

    predicted_pixels, true_pixels = (
        np.flatnonzero(np.pad(mask, padding)) for mask in (predicted, true)
    )
    # Unsuccessful searches are the slowest, so they start from the smaller set.
    sources, targets = sorted((predicted_pixels, true_pixels), key=len)
    target_index = np.full((predicted.shape[0] + 2 * padding) * width, -1, np.int32)
    target_index[targets] = np.arange(len(targets))
    starts = np.zeros(len(sources) + 1, np.int64)
    columns, costs = (
        np.empty(len(sources) * len(offsets), dtype) for dtype in (np.int32, np.int64)
    )
    _build_graph(sources, target_index, offsets, offset_costs, starts, columns, costs)
    penalty = round(UNMATCHED_COST * COST_PER_PIXEL * radius)
    graph = starts, columns[: starts[-1]]
    edges = (
        solve_assignment(*graph, costs[: starts[-1]], penalty)
        if minimise_distance
        else find_maximum_matching(*graph)
    )
    is_matched = edges >= 0
    matched = (
        sources[is_matched] if sources is predicted_pixels else targets[columns[edges[is_matched]]]
    )
    y, x = np.divmod(matched, width)
    return (y - padding) * predicted.shape[1] + x - padding


@njit(cache=True)
def _build_graph(
    sources: np.ndarray,
    target_index: np.ndarray,
    offsets: np.ndarray,
    offset_costs: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Fill the CSR graph `starts`, `columns`, `costs` with the targets near each source."""
    edge_count = 0
    for row in range(len(sources)):
        for offset_index in range(len(offsets)):
            columns[edge_count], costs[edge_count] = (
                target_index[sources[row] + offsets[offset_index]],
                offset_costs[offset_index],
            )
            edge_count += columns[edge_count] >= 0
        starts[row + 1] = edge_count
