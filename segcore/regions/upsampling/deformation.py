"""Topology-preserving resizing of label maps, with borders aligned to image edges.

Classifying each pixel independently gives a target map with isolated fragments and broken
connections. The result therefore starts as the nearest-neighbour resized map, and is deformed
towards the target one simple point at a time. A simple point is a pixel whose removal leaves its
region connected.
"""

import math

import numpy as np
from numba import njit

from segcore.core.raster import Raster
from segcore.preprocessing.intensity import Normalisation
from segcore.preprocessing.resampling import resize_nearest
from segcore.regions.labels import label_run_components, mask_largest_per_group, relabel_sequential
from segcore.regions.run_lengths import RunLengths
from segcore.regions.upsampling.edge_snapping import snap_to_edges

# Working pixels. A smaller fragment joins a neighbour; a larger one stays bridged to its region.
MIN_FRAGMENT_AREA = 6
ANY_NEIGHBOUR = -1  # the target label of a small fragment: any adjacent region


def resize_labels(labels: np.ndarray, raster: Raster, normalisation: Normalisation) -> np.ndarray:
    """Upsample or downsample labels to the source image.

    Args:
        labels: (height, width) int32 labels at any resolution.
        raster: The source image.
        normalisation: Maps `raster` to the levels in which edges are located.

    Returns:
        Labels of `raster.shape`, 0 on nodata.
    """
    runs = RunLengths(labels)
    component_of_run, _, region_of_component = _find_fragments(runs)
    components = runs.decode(component_of_run)  # a disconnected region has several components
    if components.size < math.prod(raster.shape):
        result = upsample_components(components, raster, normalisation)
        if raster.valid is None:
            return result if np.array_equal(components, labels) else region_of_component[result]
    else:
        result = _zero_nodata(resize_nearest(components, raster.shape), raster)
        _restore_lost_components(result, components, raster.valid)
        merge_small_fragments(result, np.inf)
    return _assign_region_labels(result, region_of_component)


def upsample_components(
    components: np.ndarray, raster: Raster, normalisation: Normalisation
) -> np.ndarray:
    """Upsample connected components, aligning their borders with image edges.

    Args:
        components: (height, width) int32 labels, each 4-connected.
        raster: The source image, larger than `components`.
        normalisation: Maps `raster` to the levels in which edges are located.

    Returns:
        Labels of `raster.shape`, 0 on nodata.
    """
    result = _zero_nodata(resize_nearest(components, raster.shape), raster)
    pixels_per_cell = result.size / components.size
    target = snap_to_edges(components, result, normalisation.compute_grey_levels(raster))
    _clean_target(
        target,
        result,
        RunLengths(components).areas * pixels_per_cell,
        MIN_FRAGMENT_AREA * pixels_per_cell,
    )
    _move_borders(result, target, np.flatnonzero(result != target), RunLengths(result).areas)
    return result


def merge_small_fragments(labels: np.ndarray, min_area: float) -> None:
    """Merge small fragments into a neighbour in place, keeping each label's largest fragment.

    Args:
        labels: (height, width) int32 labels.
        min_area: Fragments of fewer pixels are merged.
    """
    target = labels.copy()
    _clean_target(target, labels, np.zeros(labels.max() + 1), min_area)
    _move_borders(labels, target, np.flatnonzero(labels != target), RunLengths(labels).areas)


def _zero_nodata(labels: np.ndarray, raster: Raster) -> np.ndarray:
    return labels if raster.valid is None else labels * raster.valid


def _find_fragments(runs: RunLengths) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the connected fragment of each run, and the area and label of each fragment."""
    fragment_of_run = label_run_components(runs)
    areas = np.bincount(fragment_of_run, runs.lengths)
    fragment_labels = np.zeros(len(areas), np.int32)
    fragment_labels[fragment_of_run] = runs.labels
    return fragment_of_run, areas, fragment_labels


def _clean_target(
    target: np.ndarray, initial: np.ndarray, expected_areas: np.ndarray, min_area: float
) -> None:
    """Set small fragments of `target` to `ANY_NEIGHBOUR`, in place.

    Components left with under a third of their expected area are reset to `initial`.
    """
    runs = RunLengths(target)
    fragment_of_run, areas, fragment_labels = _find_fragments(runs)
    kept = mask_largest_per_group(areas, fragment_labels) | (areas >= min_area)
    if not kept.all():
        np.copyto(target, ANY_NEIGHBOUR, where=runs.decode(~kept[fragment_of_run]))
    shrunk = np.bincount(fragment_labels, areas * kept, len(expected_areas)) < expected_areas / 3
    if shrunk[1:].any():
        np.copyto(target, initial, where=shrunk[initial])


def _restore_lost_components(
    result: np.ndarray, components: np.ndarray, valid: np.ndarray | None
) -> None:
    """Give one pixel of `result` to each component that downsampling dropped, in place."""
    present, first_indices = np.unique(components, return_index=True)
    lost = ~np.isin(present, result) & (present > 0)
    axes = zip(
        np.unravel_index(first_indices[lost], components.shape),
        result.shape,
        components.shape,
        strict=True,
    )
    rows, columns = (
        (2 * index + 1) * new_size // (2 * old_size) for index, new_size, old_size in axes
    )
    result[rows, columns] = present[lost] * (1 if valid is None else valid[rows, columns])


def _assign_region_labels(components: np.ndarray, region_of_component: np.ndarray) -> np.ndarray:
    """Give each component's largest fragment its region's label, and other fragments new labels."""
    runs = RunLengths(components)
    fragment_of_run, areas, fragment_labels = _find_fragments(runs)
    new_labels = region_of_component.max() + 1 + np.arange(len(areas))
    region_labels = np.where(
        mask_largest_per_group(areas, fragment_labels),
        region_of_component[fragment_labels],
        new_labels,
    )
    return runs.decode(relabel_sequential(region_labels)[fragment_of_run])


@njit(cache=True)
def _has_label(labels: np.ndarray, y: int, x: int, label: int) -> bool:
    return 0 <= y < labels.shape[0] and 0 <= x < labels.shape[1] and labels[y, x] == label


@njit(cache=True)
def _is_bridge(labels: np.ndarray, y: int, x: int) -> bool:
    """Test whether removing the pixel locally disconnects its same-label 4-neighbours."""
    label, group_count, dy, dx = labels[y, x], 0, 0, 1
    for _ in range(4):
        if _has_label(labels, y + dy, x + dx, label):
            corner = _has_label(labels, y + dy + dx, x + dx - dy, label)
            group_count += not (corner and _has_label(labels, y + dx, x - dy, label))
        dy, dx = dx, -dy
    return group_count > 1


@njit(cache=True)
def _relabel_pixel(
    labels: np.ndarray, target: np.ndarray, areas: np.ndarray, y: int, x: int
) -> bool:
    """Assign a simple point its target label if a 4-neighbour has it; return whether it did."""
    height, width = labels.shape
    current_label, dy, dx = labels[y, x], 0, 1
    for _ in range(4):
        dy, dx = dx, -dy
        if not (0 <= y + dy < height and 0 <= x + dx < width):
            continue
        neighbour_label = labels[y + dy, x + dx]
        if neighbour_label == 0 or target[y + dy, x + dx] != neighbour_label:
            continue
        if target[y, x] != neighbour_label and target[y, x] != ANY_NEIGHBOUR:
            continue
        if neighbour_label == current_label or (
            areas[current_label] > 1 and not _is_bridge(labels, y, x)
        ):
            areas[current_label] -= 1
            areas[neighbour_label] += 1
            labels[y, x] = target[y, x] = neighbour_label
            return True
    return False


@njit(cache=True)
def _move_borders(
    labels: np.ndarray, target: np.ndarray, pending: np.ndarray, areas: np.ndarray
) -> None:
    # Sweep in alternating directions, dropping relabelled pixels, until none changes.
    width, pending_count, previous_count = labels.shape[1], len(pending), -1
    while pending_count != previous_count:
        previous_count, pending_count = pending_count, 0
        for index in range(previous_count):
            pixel = pending[index]
            if not _relabel_pixel(labels, target, areas, pixel // width, pixel % width):
                pending[pending_count] = pixel
                pending_count += 1
        for index in range(pending_count // 2):
            pending[index], pending[pending_count - 1 - index] = (
                pending[pending_count - 1 - index],
                pending[index],
            )
