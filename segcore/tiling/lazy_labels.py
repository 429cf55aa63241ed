"""Label maps at source resolution that are decoded window by window."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from segcore.core.candidates import Selection
from segcore.core.image import Image
from segcore.core.raster import Window
from segcore.tiling.candidates import TiledCandidates
from segcore.tiling.fragments import TileFragments
from segcore.tiling.grid import Tile, TileGrid

_TILE_CACHE_SIZE = 32
_STRIP_PIXELS = 2**24  # decoded at a time


@dataclass(frozen=True)
class _TiledResult:
    image: Image
    grid: TileGrid
    candidates: TiledCandidates
    get_fragments: Callable[[int], TileFragments]  # by tile index

    @cached_property
    def candidate_lookups(self) -> np.ndarray:
        return np.stack(
            [self.candidates.get_candidate_lookup(index) for index in range(len(self.candidates))]
        )


class LazyLabels(ABC):
    """A read-only (height, width) int32 array that supports slicing, from several threads at once.

    Args:
        image: The image, whose nodata pixels get label 0.
        plane: The plane index.
        reduction: The source pixels per output pixel.
        max_label: The highest label.
    """

    dtype, ndim = np.dtype(np.int32), 2

    def __init__(self, image: Image, plane: int, reduction: int, max_label: int) -> None:
        self.shape, self._image, self._plane = image.shape, image, plane
        self._reduction, self._max_label = reduction, max_label

    def max(self) -> int:
        """Return the highest label, like `ndarray.max`."""
        return self._max_label

    def is_empty(self, window: Window) -> bool:
        """Return True only if `window`, in source pixels, is known to be all 0 without decoding."""
        return False

    def __getitem__(self, window: Window) -> np.ndarray:
        labels = self._decode_output(*self._get_output_indices(window))
        if self._reduction > 1 and labels.any():
            valid = self._image.read(window, plane=self._plane).valid
            return labels if valid is None else labels * valid
        return labels

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        labels = np.empty(self.shape, dtype or self.dtype)
        row_count = max(1, _STRIP_PIXELS // self.shape[1])
        for top in range(0, self.shape[0], row_count):
            labels[top : top + row_count] = self[top : top + row_count, :]
        return labels

    def _get_output_indices(self, window: Window) -> list[np.ndarray]:
        spans = zip(window, self.shape, strict=True)
        return [np.arange(*span.indices(size)) // self._reduction for span, size in spans]

    @abstractmethod
    def _decode_output(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the labels at the intersections of these output rows and columns."""


class UpsampledLabels(LazyLabels):
    """The labels of a pyramid level, upsampled by repeating each pixel `reduction` times."""

    def __init__(self, image: Image, reduction: int, labels: np.ndarray) -> None:
        super().__init__(image, 0, reduction, int(labels.max()))
        self._labels = labels

    def _decode_output(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._labels[np.ix_(rows, columns)]


class TiledLabels(LazyLabels):
    """One plane of a tiled segmentation. `lookup` has the label of each fragment, from 0."""

    def __init__(self, result: _TiledResult, plane: int, lookup: np.ndarray) -> None:
        super().__init__(result.image, plane, result.grid.reduction, int(lookup.max()))
        self._result, self.lookup = result, lookup

    def get_all_cuts(self) -> tuple[TiledLabels, np.ndarray]:
        """Return the plane's fragment map, and a (candidates, fragments + 1) lookup over it."""
        first, last = self._result.candidates.plane_offsets[self._plane : self._plane + 2]
        base = TiledLabels(self._result, self._plane, np.arange(last - first + 1, dtype=np.int32))
        return base, np.stack(
            [
                renumber_from_one(lookup[first + 1 : last + 1])
                for lookup in self._result.candidate_lookups
            ]
        )

    def is_empty(self, window: Window) -> bool:
        """Return whether no tile that intersects `window`, in source pixels, has a label."""
        rows, columns = self._get_output_indices(window)
        intersecting = self._result.grid.find_intersecting_tiles(rows, columns, self._plane)
        return not any(self._get_tile_lookup(tile_index).any() for tile_index, _ in intersecting)

    def _decode_output(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        labels = np.zeros((len(rows), len(columns)), np.int32)
        for tile_index, window in self._result.grid.find_intersecting_tiles(
            rows, columns, self._plane
        ):
            if (lookup := self._get_tile_lookup(tile_index)).any():
                top, left = (span.start for span in self._result.grid.tiles[tile_index].interior)
                local_indices = rows[window[0]] - top, columns[window[1]] - left
                labels[window] = self._result.get_fragments(tile_index).decode_window(
                    lookup, *local_indices
                )
        return labels

    def _get_tile_lookup(self, tile_index: int) -> np.ndarray:
        candidates = self._result.candidates
        first, last = (
            candidates.tile_offsets[tile_index : tile_index + 2]
            - candidates.plane_offsets[self._plane]
        )
        return np.concatenate([self.lookup[:1], self.lookup[first + 1 : last + 1]])


def build_tiled_labels(
    image: Image,
    grid: TileGrid,
    tiles: Sequence[tuple[Tile, TileFragments]],
    candidates: TiledCandidates,
    selection: Selection,
) -> list[np.ndarray | LazyLabels]:
    """Return each plane's labels at source resolution, numbered from 1 in each plane.

    Args:
        image: The image.
        grid: Its tile grid.
        tiles: Each tile and its fragments. An item is accessed only when it is decoded.
        candidates: The stitched candidates.
        selection: The selected segmentation.
    """
    lookup = candidates.get_fragment_lookup(selection)
    if grid.plane_count == 1 and candidates.base.shape == image.shape:
        return [lookup.take(candidates.base)]
    result = _TiledResult(
        image, grid, candidates, lru_cache(_TILE_CACHE_SIZE)(lambda index: tiles[index][1])
    )
    return [
        TiledLabels(result, plane, renumber_from_one(lookup[first + 1 : last + 1]))
        for plane, (first, last) in enumerate(pairwise(candidates.plane_offsets))
    ]


def renumber_from_one(labels: np.ndarray) -> np.ndarray:
    """Convert one plane's slice of a fragment lookup to a lookup whose labels start at 1.

    Args:
        labels: (fragments,) consecutive labels, with 0 for background.

    Returns:
        (fragments + 1,) int32 lookup, with 0 at index 0.
    """
    offset = labels.min(initial=np.iinfo(labels.dtype).max, where=labels > 0) - 1
    return np.append(0, (labels - offset).clip(0)).astype(np.int32)
