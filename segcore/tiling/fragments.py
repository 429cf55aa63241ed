"""The result of one tile: the fragments in its interior, and the heights of their borders.

A fragment is the part of a superpixel or instance that lies in one tile's interior. A height is
a logit, and a cut merges the fragments whose border is lower than its threshold. The rows of a 3D
block are those of its planes, one plane after another.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from segcore.regions.run_lengths import RunLengths
from segcore.tiling.grid import Tile

ALWAYS_MERGE, NEVER_MERGE = -np.inf, np.inf


@dataclass(frozen=True, kw_only=True)
class TileFragments:
    """Fragments 1..N at output resolution, run-length encoded along the rows of the interior."""

    width: int  # of the interior
    labels: np.ndarray  # (runs,) int32
    lengths: np.ndarray  # (runs,) int32
    # The seams are the edges that face another tile, in the order of `get_seam_lengths`. Each of
    # their pixels has its fragment, this tile's label for the pixel across the seam, and the
    # height of the border between the two.
    seam_labels: np.ndarray  # (seam pixels, 2) int32
    seam_heights: np.ndarray  # (seam pixels,) float32

    @classmethod
    def create_uniform(cls, tile: Tile, label: int, **fields: Any) -> Self:
        """Create the result of an empty tile.

        Args:
            tile: The tile.
            label: 1 for one fragment that covers the interior, or 0 for none.
            fields: The additional fields of the subclass.
        """
        *outer_sizes, width = (span.stop - span.start for span in tile.interior)
        height = math.prod(outer_sizes)
        seam_length = sum(get_seam_lengths(tile).values())
        return cls(
            width=width,
            labels=np.full(height, label, np.int32),
            lengths=np.full(height, width, np.int32),
            seam_labels=np.full((seam_length, 2), label, np.int32),
            seam_heights=np.full(seam_length, ALWAYS_MERGE, np.float32),
            **fields,
        )

    @property
    def fragment_count(self) -> int:
        return int(self.labels.max())

    def crop_rows(self, start: int, stop: int) -> TileFragments:
        """Return a copy of some rows for decoding, without the seams.

        Args:
            start: The first row.
            stop: The row after the last one. It may lie past the end.
        """
        run_stops = np.cumsum(self.lengths, dtype=np.int64)
        runs = slice(*np.searchsorted(run_stops, [start * self.width, stop * self.width], "right"))
        return TileFragments(
            width=self.width,
            labels=self.labels[runs].copy(),
            lengths=self.lengths[runs].copy(),
            seam_labels=np.empty((0, 2), np.int32),
            seam_heights=np.empty(0, np.float32),
        )

    def decode_window(
        self, lookup: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Decode the pixels at the intersections of some rows and columns.

        Args:
            lookup: (fragment_count + 1,) value of each fragment.
            rows: Ascending row indices in the interior.
            columns: Ascending column indices in the interior.

        Returns:
            (len(rows), len(columns)) values from `lookup`.
        """
        if not len(rows):
            return np.empty((0, len(columns)), lookup.dtype)
        run_stops = np.cumsum(self.lengths, dtype=np.int64)
        # No run crosses the end of a row, so a range of rows is a range of runs.
        pixel_range = np.add(rows[[0, -1]], (0, 1)) * self.width
        runs = slice(*np.searchsorted(run_stops, pixel_range, "right"))
        decoded = lookup.take(self.labels[runs]).repeat(self.lengths[runs]).reshape(-1, self.width)
        return decoded[_convert_to_slice(rows - rows[0])][:, _convert_to_slice(columns)]


@dataclass(frozen=True, kw_only=True)
class RegionFragments(TileFragments):
    """Fragments of superpixels, with their hierarchy."""

    edges: np.ndarray  # (edges, 2) a spanning forest of the fragments
    heights: np.ndarray  # (edges,) float32
    embedding: np.ndarray | None = None  # (fragment_count + 1, features), if requested


@dataclass(frozen=True, kw_only=True)
class InstanceFragments(TileFragments):
    """Fragments of instances, which merge only across seams."""

    confidence: np.ndarray  # (fragment_count + 1,) logits


def get_seam_lengths(tile: Tile) -> dict[tuple[int, int], int]:
    """Return the length, in output pixels, of each edge of `tile` that faces another tile.

    The keys are the axis that crosses the edge and the direction to that tile, -1 or 1.
    """
    lengths, sizes = {}, [span.stop - span.start for span in tile.interior]
    for axis, across in enumerate(tile.interior):
        if across.start > 0:
            lengths[axis, -1] = math.prod(sizes) // sizes[axis]
        if across.stop < tile.output.image_shape[axis]:
            lengths[axis, 1] = math.prod(sizes) // sizes[axis]
    return lengths


def extract_instance_fragments(
    tile: Tile, labels: np.ndarray, confidence: np.ndarray
) -> InstanceFragments:
    """Crop a tile's instances to its interior.

    Args:
        tile: The tile.
        labels: int32 labels of the shape `tile.output.shape`, with 0 for background.
        confidence: The logit of each label, from 0.
    """
    interior = labels[tile.local_interior]
    runs = RunLengths(interior.reshape(-1, interior.shape[-1]))
    present = np.union1d([0], runs.labels)
    seam_labels = _collect_seam_labels(tile, labels, interior)
    is_continued = seam_labels[:, 0] == seam_labels[:, 1]
    seam_labels[:, 0] = np.searchsorted(present, seam_labels[:, 0])
    return InstanceFragments(
        width=runs.shape[1],
        labels=np.searchsorted(present, runs.labels).astype(np.int32),
        lengths=runs.lengths.astype(np.int32),
        seam_labels=seam_labels,
        seam_heights=np.where(is_continued, ALWAYS_MERGE, NEVER_MERGE).astype(np.float32),
        confidence=confidence[present],
    )


def extract_region_fragments(
    tile: Tile,
    labels: np.ndarray,
    compute_heights: Callable[[np.ndarray], np.ndarray],
    embedding: np.ndarray | None = None,
) -> RegionFragments:
    """Crop a tile's superpixels and their hierarchy to its interior.

    Only fragments that touch at output resolution are linked, so every cut has connected regions.

    Args:
        tile: The tile.
        labels: int32 superpixels of the shape `tile.output.shape`, with 0 for nodata.
        compute_heights: Maps (pairs, 2) superpixel labels to the (pairs,) heights of their merges.
        embedding: An optional row for each superpixel label, from 0.
    """
    # Imported here, so that decoding cached labels loads no Numba.
    from segcore.regions.adjacency import find_borders
    from segcore.regions.labels import find_spanning_edges, label_run_components

    runs = RunLengths(labels[tile.local_interior])
    run_fragments = label_run_components(runs)
    superpixel_of = np.zeros(run_fragments.max() + 1, np.int32)
    superpixel_of[run_fragments] = runs.labels
    fragment_map = runs.decode(run_fragments)
    borders = find_borders(fragment_map)
    seam_labels = _collect_seam_labels(tile, labels, fragment_map)

    seam_pairs = np.column_stack([superpixel_of[seam_labels[:, 0]], seam_labels[:, 1]])
    all_heights = compute_heights(np.concatenate([superpixel_of[borders.edges], seam_pairs]))
    heights, seam_heights = np.split(all_heights.astype(np.float32), [len(borders.edges)])
    # Among borders of equal height the forest keeps the longest, along which `min_size` merges.
    order = np.lexsort([-borders.lengths, heights])
    order = order[find_spanning_edges(len(superpixel_of) - 1, borders.edges[order])]
    return RegionFragments(
        width=runs.shape[1],
        labels=run_fragments,
        lengths=runs.lengths.astype(np.int32),
        seam_labels=seam_labels,
        seam_heights=seam_heights,
        edges=borders.edges[order],
        heights=heights[order],
        embedding=None if embedding is None else embedding[superpixel_of],
    )


def _collect_seam_labels(tile: Tile, labels: np.ndarray, interior: np.ndarray) -> np.ndarray:
    """Pair each seam pixel's value in `interior` with the value in `labels` across the seam."""
    pairs = [np.empty((0, 2), np.int32)]
    for axis, direction in get_seam_lengths(tile):
        window: list[slice | int] = list(tile.local_interior)
        across = tile.local_interior[axis]
        window[axis] = across.start - 1 if direction < 0 else across.stop
        inner = np.moveaxis(interior, axis, 0)[0 if direction < 0 else -1]
        pairs.append(np.column_stack([inner.ravel(), labels[*window].ravel()]))
    return np.concatenate(pairs)


def _convert_to_slice(indices: np.ndarray) -> slice | np.ndarray:
    """Return the equivalent slice if `indices` are consecutive, which avoids a copy."""
    is_consecutive = len(indices) and bool((np.diff(indices) == 1).all())
    return slice(indices[0], indices[-1] + 1) if is_consecutive else indices
