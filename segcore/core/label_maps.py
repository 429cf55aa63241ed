"""2D label maps that may exceed memory, and are therefore read by windows."""

from itertools import product
from typing import Any, Protocol

import numpy as np

from segcore.core.parallel import parallel_map
from segcore.core.raster import Window, compute_nearest_indices, get_window_shape

WINDOW_SIZE = 1024  # edge length in pixels; a thread needs a few tens of megabytes for one window


class LabelMap(Protocol):
    """A (height, width) map of integer labels. A NumPy array is one.

    A lazy implementation may add `is_empty(window)`, if that is cheaper than reading the window.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width) in pixels."""

    def __getitem__(self, window: Window, /) -> np.ndarray: ...

    def max(self) -> Any:
        """Return the highest label."""


def list_windows(shape: tuple[int, ...]) -> list[Window]:
    """Partition a plane into windows of at most `WINDOW_SIZE` pixels a side.

    Args:
        shape: (height, width) in pixels.

    Returns:
        The windows in row-major order.
    """
    spans = (
        [slice(start, min(start + WINDOW_SIZE, size)) for start in range(0, size, WINDOW_SIZE)]
        for size in shape
    )
    return [(rows, columns) for rows, columns in product(*spans)]


def is_empty(labels: LabelMap, window: Window) -> bool:
    """Return whether a window is known to be all 0, without reading it.

    Args:
        labels: A (height, width) label map.
        window: Row and column slices.
    """
    return hasattr(labels, "is_empty") and labels.is_empty(window)


def list_occupied_windows(labels: LabelMap, margin: int = 0) -> list[Window]:
    """List the windows that may contain a region.

    Args:
        labels: A (height, width) label map.
        margin: Also list the windows within this many pixels of a region.

    Returns:
        At least one window, in row-major order.
    """
    windows = list_windows(labels.shape)
    occupied = [
        window
        for window in windows
        if not is_empty(labels, _expand_window(window, margin, labels.shape))
    ]
    return occupied or windows[:1]


def read_with_halo(labels: LabelMap, window: Window, halo: int) -> np.ndarray:
    """Read a window and the pixels around it.

    Args:
        labels: A (height, width) label map.
        window: Row and column slices.
        halo: The number of extra pixels on each side.

    Returns:
        An int32 array, larger than the window by 2 × `halo` on each axis. It is 0 outside the map.
    """
    result = np.zeros([size + 2 * halo for size in get_window_shape(window)], np.int32)
    rows, columns = _expand_window(window, halo, labels.shape)
    top, left = rows.start - window[0].start + halo, columns.start - window[1].start + halo
    height, width = get_window_shape((rows, columns))
    result[top : top + height, left : left + width] = labels[rows, columns]
    return result


def resize_label_map(labels: LabelMap, shape: tuple[int, int]) -> np.ndarray:
    """Resize a label map by nearest-neighbour sampling at pixel centres.

    Args:
        labels: A (height, width) label map.
        shape: (height, width) of the returned array.
    """
    if labels.shape == shape:
        return labels[:, :]
    return sample_label_map(labels, *map(compute_nearest_indices, labels.shape, shape))


def sample_label_map(labels: LabelMap, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Read the labels on a grid.

    Args:
        labels: A (height, width) label map.
        rows: Row indices in ascending order.
        columns: Column indices in ascending order.

    Returns:
        (len(rows), len(columns)) int32 labels.
    """
    result = np.zeros((len(rows), len(columns)), np.int32)

    def sample_window(window: Window) -> None:
        row_span, column_span = (
            slice(*np.searchsorted(indices, [span.start, span.stop]))
            for indices, span in zip((rows, columns), window, strict=True)
        )
        sampled = labels[window].take(rows[row_span] - window[0].start, axis=0)
        result[row_span, column_span] = sampled.take(columns[column_span] - window[1].start, axis=1)

    list(parallel_map(sample_window, list_occupied_windows(labels)))
    return result


def compute_adjacency(labels: LabelMap) -> tuple[np.ndarray, np.ndarray]:
    """Find the pairs of labels that share a pixel edge. Label 0 is included.

    Args:
        labels: A (height, width) label map.

    Returns:
        (pairs, 2) labels with the lower first, and (pairs,) border lengths in pixel edges.
    """

    def count_window_pairs(window: Window) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = window
        height, width = get_window_shape(window)
        extended = labels[rows.start : rows.stop + 1, columns.start : columns.stop + 1]
        horizontal = extended[:height, :-1], extended[:height, 1:]
        vertical = extended[:-1, :width], extended[1:, :width]
        return count_differing_pairs(horizontal, vertical)

    keys, counts = zip(*parallel_map(count_window_pairs, list_windows(labels.shape)), strict=True)
    lower, higher, lengths = sum_by_pair(np.concatenate(keys), np.concatenate(counts))
    return np.column_stack([lower, higher]), lengths


def count_differing_pairs(
    *neighbours: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Count the unordered pairs of different labels at equal indices.

    Args:
        *neighbours: Pairs of label arrays. The two arrays of a pair have the same shape.

    Returns:
        The distinct `encode_pairs(lower, higher)` keys, and the count of each.
    """
    keys = []
    for first, second in neighbours:
        differs = first != second
        first, second = first[differs], second[differs]
        keys.append(encode_pairs(np.minimum(first, second), np.maximum(first, second)))
    return np.unique(np.concatenate(keys), return_counts=True)


def encode_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pack pairs of labels into int64 keys, which sort by `first` and then by `second`.

    Args:
        first: Non-negative 32-bit labels.
        second: Likewise, of the same shape.
    """
    return first.astype(np.int64) << 32 | second


def sum_by_pair(keys: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum the counts of equal pairs.

    Args:
        keys: (n,) keys from `encode_pairs`.
        counts: (n,) integer counts.

    Returns:
        The first label, second label and total count of each distinct key, in sorted order.
    """
    keys, inverse = np.unique(keys, return_inverse=True)
    return keys >> 32, keys & 0xFFFFFFFF, np.bincount(inverse, counts).astype(np.int64)


def _expand_window(window: Window, margin: int, shape: tuple[int, ...]) -> Window:
    """Add `margin` pixels to each side of `window`, clipped to `shape`."""
    rows, columns = (
        slice(max(span.start - margin, 0), min(span.stop + margin, size))
        for span, size in zip(window, shape, strict=True)
    )
    return rows, columns
