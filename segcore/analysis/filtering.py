"""Removing the regions that fail a condition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from segcore.analysis.expression_columns import evaluate_condition
from segcore.core.label_maps import LabelMap, is_empty, list_occupied_windows
from segcore.core.labels import LabelFrame, LabelLayer, Table
from segcore.core.lazy_sequence import LazySequence
from segcore.core.raster import Window


@dataclass(frozen=True)
class _RelabelledMap:
    """The label map `lookup[source]`, computed by windows."""

    source: LabelMap
    lookup: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def __getitem__(self, window: Window, /) -> np.ndarray:
        return self.lookup.take(self.source[window])

    def max(self) -> int:
        return max(int(self[window].max()) for window in list_occupied_windows(self))

    def is_empty(self, window: Window) -> bool:
        return is_empty(self.source, window)


def evaluate_filter(layer: LabelLayer, condition: str) -> list[np.ndarray]:
    """Return, for each frame, the (regions,) mask of the regions to keep.

    Args:
        layer: A measured layer.
        condition: An expression of its columns.
    """
    return [evaluate_condition(condition, frame.regions, "filter") for frame in layer.iter_frames()]


def filter_regions(layer: LabelLayer, masks: Sequence[np.ndarray]) -> LabelLayer:
    """Turn regions into background. The others keep their numbers in files and tables.

    Args:
        layer: A layer, measured or not.
        masks: For each frame, the (regions,) mask of the regions to keep.
    """
    lookups = [np.append(0, mask.cumsum() * mask).astype(np.int32) for mask in masks]

    @lru_cache(1)
    def get_label_map(plane_index: int) -> LabelMap:
        plane = layer.get_plane(plane_index)
        return _RelabelledMap(plane.labels, lookups[plane.frame.index])

    def get_table(index: int) -> Table:
        columns = LabelFrame(layer, index).regions.items()
        return {name: column[masks[index]] for name, column in columns}

    return replace(
        layer,
        label_maps=LazySequence(layer.axes.plane_count, get_label_map),
        has_background=True,
        region_counts=[int(mask.sum()) for mask in masks],
        label_values=[frame.label_values[masks[frame.index]] for frame in layer.iter_frames()],
        tables=None if layer.tables is None else LazySequence(layer.frame_count, get_table),
    )
