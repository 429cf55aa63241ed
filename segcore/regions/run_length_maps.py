"""Windowed construction of label maps. Large ones are run-length encoded, at a tenth the size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from segcore.core import label_maps
from segcore.core.label_maps import LabelMap
from segcore.core.parallel import parallel_map
from segcore.core.raster import Window, get_full_window
from segcore.regions.run_lengths import RunLengths

MAX_DENSE_PIXELS = 2**25

type EncodedWindow = tuple[Window, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class RunLengthMap:
    """A read-only label map, run-length encoded per window.

    Attributes:
        shape: (height, width) in pixels.
        encoded_windows: In row-major order: each window, the flat start index of each run followed
            by the window's pixel count, and the label of each run.
        window_size: The edge length of the windows, in pixels.
    """

    shape: tuple[int, ...]
    encoded_windows: list[EncodedWindow]
    window_size: int = field(default_factory=lambda: label_maps.WINDOW_SIZE)

    def __getitem__(self, window: Window, /) -> np.ndarray:
        (top, bottom, _), (left, right, _) = map(slice.indices, window, self.shape)
        result = np.empty((bottom - top, right - left), np.int32)
        window_size, windows_per_row = self.window_size, -(-self.shape[1] // self.window_size)
        candidate_windows = self.encoded_windows[
            top // window_size * windows_per_row : -(-bottom // window_size) * windows_per_row
        ]
        for (rows, columns), starts, labels in candidate_windows:
            y0, y1 = max(top, rows.start), min(bottom, rows.stop)
            x0, x1 = max(left, columns.start), min(right, columns.stop)
            if y0 < y1 and x0 < x1:
                width = columns.stop - columns.start
                first, last = np.searchsorted(starts, (np.array([y0, y1]) - rows.start) * width)
                decoded = labels[first:last].repeat(np.diff(starts[first : last + 1]))
                requested = decoded.reshape(-1, width)[:, x0 - columns.start : x1 - columns.start]
                result[y0 - top : y1 - top, x0 - left : x1 - left] = requested
        return result

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[:, :]

    def max(self) -> int:
        return max(int(labels.max()) for *_, labels in self.encoded_windows)


def build_label_map(
    read_window: Callable[[Window], np.ndarray], shape: tuple[int, ...]
) -> LabelMap:
    """Assemble a label map from its windows.

    Args:
        read_window: Returns the labels of a window. It may be called from several threads.
        shape: (height, width) in pixels.

    Returns:
        An array up to `MAX_DENSE_PIXELS`, otherwise a `RunLengthMap`.
    """
    if math.prod(shape) <= MAX_DENSE_PIXELS:
        return read_window(get_full_window((shape[0], shape[1])))

    encoded_windows = parallel_map(
        lambda window: encode_window(window, read_window(window)), label_maps.list_windows(shape)
    )
    return RunLengthMap(shape, list(encoded_windows))


def encode_window(window: Window, labels: np.ndarray) -> EncodedWindow:
    """Encode one item of `RunLengthMap.encoded_windows`.

    Args:
        window: Row and column slices.
        labels: The window's (height, width) labels.
    """
    runs = RunLengths(labels)
    starts = np.append(runs.starts, math.prod(runs.shape))
    return window, starts.astype(np.int32), runs.labels.astype(np.int32)


def apply_lookup(labels: LabelMap, lookup: np.ndarray) -> LabelMap:
    """Relabel a map.

    Args:
        labels: (height, width) labels.
        lookup: (max label + 1,) new label of each label.

    Returns:
        The equivalent of `lookup[labels]`.
    """
    if isinstance(labels, RunLengthMap):
        lookup = lookup.astype(np.int32)
        return replace(
            labels,
            encoded_windows=[
                (window, starts, lookup.take(run_labels))
                for window, starts, run_labels in labels.encoded_windows
            ],
        )
    return build_label_map(lambda window: lookup.take(labels[window]), labels.shape)


def concatenate_window_labels(
    read_window: Callable[[Window], tuple[np.ndarray, np.ndarray]], shape: tuple[int, ...]
) -> tuple[LabelMap, np.ndarray]:
    """Assemble a label map from independently labelled windows, making the labels unique.

    Args:
        read_window: Returns a window's labels 1..N, and an (N,) array with one value per label.
        shape: (height, width) in pixels.

    Returns:
        The label map, and the values indexed by its labels, with 0 for label 0.
    """
    values: dict[tuple[int, int], np.ndarray] = {}

    def read_and_store_values(window: Window) -> np.ndarray:
        labels, values[window[0].start, window[1].start] = read_window(window)
        return labels

    labels = build_label_map(read_and_store_values, shape)
    window_values = [values[corner] for corner in sorted(values)]
    if isinstance(labels, RunLengthMap):
        for (*_, run_labels), label_offset in zip(
            labels.encoded_windows, np.cumsum([0, *map(len, window_values)]), strict=False
        ):
            run_labels[run_labels > 0] += label_offset
    return labels, np.concatenate([np.zeros(1, window_values[0].dtype), *window_values])


def label_map_components(
    labels: LabelMap, *, diagonal: bool = False
) -> tuple[LabelMap, np.ndarray]:
    """Label the connected components of equal, non-zero label.

    Args:
        labels: (height, width) labels.
        diagonal: Use 8-connectivity instead of 4; `labels` must then have one non-zero label.

    Returns:
        The component map, and the (components + 1,) source label of each component.
    """
    import cv2

    from segcore.regions.labels import build_merge_lookup, label_run_components

    def label_window(window: Window) -> tuple[np.ndarray, np.ndarray]:
        window_labels = labels[window]
        if diagonal:
            count, window_components = cv2.connectedComponents(
                (window_labels > 0).view(np.uint8), connectivity=8
            )
            return window_components, np.full(count - 1, window_labels.max())
        runs = RunLengths(window_labels)
        component_of_run = label_run_components(runs)
        source_labels = np.zeros(component_of_run.max() + 1, np.int32)
        source_labels[component_of_run] = runs.labels
        return runs.decode(component_of_run), source_labels[1:]

    components, source_labels = concatenate_window_labels(label_window, labels.shape)
    if not isinstance(components, RunLengthMap):
        return components, source_labels
    window_size = label_maps.WINDOW_SIZE
    height, width = labels.shape
    pairs = [np.empty((2, 0), np.int32)]
    seams = [components[y - 1 : y + 1, :] for y in range(window_size, height, window_size)]
    for first, second in seams + [
        components[:, x - 1 : x + 1].T for x in range(window_size, width, window_size)
    ]:
        pairs.append(np.stack([first, second]))
        if diagonal:
            pairs += np.stack([first[1:], second[:-1]]), np.stack([first[:-1], second[1:]])
    edges = np.concatenate(pairs, axis=1)
    same_label = (source_labels[edges[0]] == source_labels[edges[1]]) & (edges[0] > 0)
    lookup = build_merge_lookup(len(source_labels) - 1, edges[:, same_label].T)
    merged_source_labels = np.zeros(lookup.max() + 1, source_labels.dtype)
    merged_source_labels[lookup] = source_labels
    return apply_lookup(components, lookup), merged_source_labels


def compute_label_areas(labels: LabelMap) -> np.ndarray:
    """Count the pixels of each label.

    Args:
        labels: (height, width) labels.

    Returns:
        (max label + 1,) int64 pixel counts, including label 0.
    """
    areas = np.zeros(int(labels.max()) + 1, np.int64)
    for runs in parallel_map(
        lambda window: RunLengths(labels[window]), label_maps.list_windows(labels.shape)
    ):
        np.add.at(areas, runs.labels, runs.lengths)
    return areas
