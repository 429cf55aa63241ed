"""Operations on label maps: int32 arrays with consecutive labels 1..N, and 0 for nodata.

A per-region table has N + 1 rows, so that labels index it directly; row 0 is nodata. A lookup is
such a table of new labels, and `lookup[labels]` is the merged label map.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from segcore.regions.run_lengths import RunLengths


@dataclass(frozen=True)
class Superpixels:
    """A (height, width) label map in which every region is 4-connected."""

    labels: np.ndarray


def label_components(labels: np.ndarray) -> np.ndarray:
    """Label the 4-connected components of equal, non-zero value.

    Args:
        labels: (height, width) integer map, in which 0 is background.

    Returns:
        (height, width) int32 label map, numbered in raster order.
    """
    runs = RunLengths(labels)
    return runs.decode(label_run_components(runs))


def label_run_components(runs: RunLengths) -> np.ndarray:
    """Label the 4-connected components of a run-length encoded map.

    Args:
        runs: The encoded map.

    Returns:
        (runs,) int32 component of each run, numbered as in `label_components`.
    """
    return _label_runs(runs.starts, runs.lengths, runs.labels.astype(np.int32), runs.shape[1])


def build_merge_lookup(region_count: int, edges: np.ndarray) -> np.ndarray:
    """Build the lookup that merges the two endpoints of every edge, by union-find.

    Args:
        region_count: The number of regions, which have labels 1..`region_count`.
        edges: (edges, 2) label pairs.

    Returns:
        (region_count + 1,) int32 lookup. New labels are ordered by their lowest old label.
    """
    return _build_merge_lookup(
        int(region_count), np.ascontiguousarray(edges, np.int32).reshape(-1, 2)
    )


def find_spanning_edges(
    region_count: int, edges: np.ndarray, areas: np.ndarray | None = None, min_size: int = 1
) -> np.ndarray:
    """Find the edges of a spanning forest, as in Kruskal's algorithm.

    Args:
        region_count: The number of regions, which have labels 1..`region_count`.
        edges: (edges, 2) label pairs, in the order in which they are considered.
        areas: (region_count + 1,) areas in pixels. If given, an edge is accepted only while the
            component at one of its endpoints is smaller than `min_size`.
        min_size: The area threshold in pixels.

    Returns:
        (edges,) bool mask of the accepted edges, each of which joins two separate components.
    """
    areas = np.zeros(region_count + 1, np.int64) if areas is None else areas.astype(np.int64)
    return _find_spanning_edges(
        np.ascontiguousarray(edges, np.int32).reshape(-1, 2), areas, int(min_size)
    )


def relabel_sequential(labels: np.ndarray) -> np.ndarray:
    """Make the labels consecutive, preserving their order and label 0.

    Args:
        labels: A label map or lookup of non-negative integers.

    Returns:
        int32 array of the same shape.
    """
    is_used = np.bincount(labels.ravel(), minlength=1) > 0
    is_used[0] = False
    return np.cumsum(is_used, dtype=np.int32)[labels]


def find_representative_pixels(labels: np.ndarray) -> np.ndarray:
    """Find one pixel of each label.

    Args:
        labels: A label map with maximum N.

    Returns:
        (N + 1,) flat pixel indices, with 0 for an unused label.
    """
    return _find_last_pixels(np.ascontiguousarray(labels, np.int32).ravel(), int(labels.max()))


def mask_largest_per_group(areas: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Find the largest component of each group. Ties go to the lowest index.

    Args:
        areas: (components,) areas in pixels.
        groups: (components,) group of each component, such as the region that contains it.

    Returns:
        (components,) bool mask.
    """
    order = np.argsort(-areas, kind="stable")
    largest = np.zeros(len(areas), bool)
    largest[order[np.unique(groups[order], return_index=True)[1]]] = True
    return largest


@njit(cache=True)
def _find_last_pixels(labels: np.ndarray, max_label: int) -> np.ndarray:
    pixel_indices = np.zeros(max_label + 1, np.int32)
    for pixel in range(len(labels)):
        pixel_indices[labels[pixel]] = pixel
    return pixel_indices


@njit(cache=True)
def _find_root(parent: np.ndarray, node: int) -> int:
    """Return the union-find root of `node`, with path halving."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@njit(cache=True)
def _union_sets(parent: np.ndarray, first: int, second: int) -> None:
    """Merge two union-find sets. The lower root becomes the root of both."""
    first, second = _find_root(parent, first), _find_root(parent, second)
    parent[max(first, second)] = min(first, second)


@njit(cache=True)
def _label_sets(parent: np.ndarray, node_count: int) -> None:
    """Replace each entry of `parent`, in place, with the consecutive label of its set."""
    # A parent has a lower index than its children, so it already holds its final label.
    set_count = 0
    for node in range(1, node_count + 1):
        if parent[node] == node:
            set_count += 1
            parent[node] = set_count
        else:
            parent[node] = parent[parent[node]]


@njit(cache=True)
def _build_merge_lookup(region_count: int, edges: np.ndarray) -> np.ndarray:
    parent = np.empty(region_count + 1, np.int32)
    for node in range(region_count + 1):
        parent[node] = node
    for edge in range(len(edges)):
        _union_sets(parent, edges[edge, 0], edges[edge, 1])
    _label_sets(parent, region_count)
    return parent


@njit(cache=True)
def _find_spanning_edges(edges: np.ndarray, areas: np.ndarray, min_size: int) -> np.ndarray:
    parent, accepted = np.arange(len(areas)).astype(np.int32), np.zeros(len(edges), np.bool_)
    for edge in range(len(edges)):
        first, second = _find_root(parent, edges[edge, 0]), _find_root(parent, edges[edge, 1])
        if first != second and min(areas[first], areas[second]) < min_size:
            _union_sets(parent, first, second)
            areas[first] = areas[second] = areas[first] + areas[second]
            accepted[edge] = True
    return accepted


@njit(cache=True)
def _label_runs(
    starts: np.ndarray, lengths: np.ndarray, labels: np.ndarray, width: int
) -> np.ndarray:
    """Label runs by joining each to the overlapping runs of equal label in the row above."""
    components, parent = np.empty(len(starts), np.int32), np.empty(len(starts) + 1, np.int32)
    parent[0] = component_count = first_above = 0
    for run in range(len(starts)):
        start = starts[run] - width  # flat index of the pixel above the run's first pixel
        while starts[first_above] + lengths[first_above] <= start:
            first_above += 1
        run_above, components[run] = first_above, 0
        while labels[run] and starts[run_above] < start + lengths[run]:
            if labels[run_above] == labels[run]:
                if components[run]:
                    _union_sets(parent, components[run], components[run_above])
                components[run] = components[run_above]
            run_above += 1
        if labels[run] and not components[run]:
            component_count += 1
            components[run] = parent[component_count] = component_count
    _label_sets(parent, component_count)
    for run in range(len(starts)):
        components[run] = parent[components[run]]
    return components
