"""Join the fragments of all tiles into the candidates of the whole image.

Memory grows with the number of fragments, and not with the number of pixels.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from segcore.core.candidates import PROBABILITY_LEVELS
from segcore.core.raster import compute_nearest_indices
from segcore.regions.labels import (
    build_merge_lookup,
    find_spanning_edges,
    mask_largest_per_group,
    relabel_sequential,
)
from segcore.regions.run_lengths import RunLengths
from segcore.tiling.blocks import BlockGrid
from segcore.tiling.candidates import TiledCandidates
from segcore.tiling.fragments import (
    ALWAYS_MERGE,
    NEVER_MERGE,
    InstanceFragments,
    RegionFragments,
    TileFragments,
    get_seam_lengths,
)
from segcore.tiling.grid import Tile, TileGrid
from segcore.tiling.instance_set import InstanceSet
from segcore.tiling.region_hierarchy import RegionHierarchy


def stitch_regions(
    grid: TileGrid, tiles: Iterable[tuple[Tile, RegionFragments]]
) -> RegionHierarchy:
    """Join the hierarchies of all tiles by the heights of the borders along their seams.

    Args:
        grid: The tile grid.
        tiles: Each tile and its fragments, in the order of `grid.tiles`. It is iterated once.
    """
    stitcher = _Stitcher(grid)
    for tile, fragments in tiles:
        stitcher.add_edges(fragments.edges + stitcher.fragment_count, fragments.heights)
        stitcher.add_tile(tile, fragments)
    merges, heights = stitcher.compute_spanning_forest()
    return stitcher.build_candidates(RegionHierarchy, merges=merges, heights=heights)


def stitch_instances(
    grid: TileGrid | BlockGrid, tiles: Iterable[tuple[Tile, InstanceFragments]]
) -> InstanceSet:
    """Join the instances that cross seams. Each gets its fragments' area-weighted confidence.

    Args:
        grid: The tile grid.
        tiles: Each tile and its fragments, in the order of `grid.tiles`. It is iterated once.
    """
    stitcher, logits = _Stitcher(grid), [np.zeros(1)]
    for tile, fragments in tiles:
        stitcher.add_tile(tile, fragments)
        logits.append(fragments.confidence[1:])
    merges, heights = stitcher.compute_spanning_forest()
    instance_labels = build_merge_lookup(stitcher.fragment_count, merges[heights == ALWAYS_MERGE])
    areas = np.concatenate(stitcher.areas)
    logit_sums = np.bincount(instance_labels, areas * np.concatenate(logits))
    mean_logits = logit_sums / np.maximum(np.bincount(instance_labels, areas), 1)
    return stitcher.build_candidates(
        InstanceSet,
        merges=merges,
        instance_labels=instance_labels,
        anisotropy=grid.anisotropy if isinstance(grid, BlockGrid) else None,
        confidence=mean_logits[instance_labels].astype(np.float32),
    )


class _SeamSide(NamedTuple):
    """One tile's side of a seam. Each array has a value for each pixel along the seam."""

    fragments: np.ndarray  # numbered over the whole image
    outer_labels: np.ndarray  # this tile's label for the pixel across the seam
    heights: np.ndarray


class _Stitcher:
    """Accumulates the tiles' fragment areas, the edges across their seams, and the base map."""

    def __init__(self, grid: TileGrid | BlockGrid) -> None:
        self.areas: list[np.ndarray] = [np.zeros(1)]
        self._grid = grid
        self._base = np.zeros(grid.preview_shape, np.int32)
        self._tile_offsets = [0]
        self._edges: list[np.ndarray] = [np.empty((0, 2), np.int32)]
        self._heights: list[np.ndarray] = [np.empty(0, np.float32)]
        # Keyed by the index of the tile on the other side, and the axis that crosses the seam.
        self._unmatched_sides: dict[tuple[int, int], _SeamSide] = {}

    @property
    def fragment_count(self) -> int:
        return self._tile_offsets[-1]

    def add_edges(self, edges: np.ndarray, heights: np.ndarray) -> None:
        self._edges.append(edges)
        self._heights.append(heights)

    def add_tile(self, tile: Tile, fragments: TileFragments) -> None:
        tile_index, offset = len(self._tile_offsets) - 1, self.fragment_count
        self._tile_offsets.append(offset + fragments.fragment_count)
        pixel_counts = np.bincount(fragments.labels, fragments.lengths)[1:]
        self.areas.append(pixel_counts * self._grid.reduction**2)
        for axis, direction, side in _iter_seam_sides(tile, fragments, offset):
            if direction > 0:
                neighbour_index = tile_index + math.prod(self._grid.grid_shape[axis + 1 :])
                self._unmatched_sides[neighbour_index, axis] = side
            else:
                self.add_edges(*_match_seam(self._unmatched_sides.pop((tile_index, axis)), side))
        interior: tuple[slice, ...] = tile.interior  # a volume's block has a leading Z slice
        if tile.plane == 0 and not any(span.start for span in interior[:-2]):
            _sample_into_base(self._base, tile, fragments, offset)

    def compute_spanning_forest(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges of the minimum spanning forest and their heights, in ascending order."""
        edges, heights = np.concatenate(self._edges), np.concatenate(self._heights)
        order = np.argsort(heights, kind="stable")
        order = order[find_spanning_edges(self.fragment_count, edges[order])]
        return edges[order], heights[order]

    def build_candidates[T: TiledCandidates](self, result_type: type[T], **fields: Any) -> T:
        grid, base = self._grid, self._base
        base_fragments = np.arange(self.fragment_count + 1, dtype=np.int32)
        if grid.plane_count > 1 or grid.preview_shape != grid.output_shape:
            runs = RunLengths(base)
            base_fragments = np.union1d(base_fragments[:1], runs.labels)
            base = runs.decode(relabel_sequential(runs.labels))
        candidates = result_type(
            base=base,
            lookups=np.empty((len(PROBABILITY_LEVELS), len(base_fragments)), np.int32),
            levels=PROBABILITY_LEVELS,
            areas=np.concatenate(self.areas).astype(np.int64),
            tile_offsets=np.array(self._tile_offsets, np.int32),
            plane_count=grid.plane_count,
            base_fragments=base_fragments,
            scale=max(grid.working_shape[-2:]) / max(grid.shape[-2:]),
            **fields,
        )
        for index, level in enumerate(PROBABILITY_LEVELS):
            candidates.lookups[index] = candidates.restrict_to_base(candidates.cut_at_level(level))
        return candidates


def _iter_seam_sides(
    tile: Tile, fragments: TileFragments, offset: int
) -> Iterator[tuple[int, int, _SeamSide]]:
    """Yield each seam's axis, direction and pixels, with `offset` added to the fragment labels."""
    start = 0
    for (axis, direction), length in get_seam_lengths(tile).items():
        pixels = slice(start, start + length)
        inner, outer = fragments.seam_labels[pixels].T
        side = _SeamSide((inner + offset) * (inner > 0), outer, fragments.seam_heights[pixels])
        yield axis, direction, side
        start += length


def _match_seam(first: _SeamSide, second: _SeamSide) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges across a seam, each with the lower of the two tiles' heights.

    Where a border crosses the seam, the tiles may locate it one pixel apart, and that pixel would
    merge the regions on both sides. A pixel therefore counts only if each tile's label across the
    seam is the one that it assigns to most of the other tile's fragment.
    """
    is_labelled = (first.fragments > 0) & (second.fragments > 0)
    edges = np.column_stack([first.fragments, second.fragments])[is_labelled]
    heights = np.minimum(first.heights, second.heights)[is_labelled]
    for side, opposite_fragments in ((first, edges[:, 1]), (second, edges[:, 0])):
        keys = _pack_pairs(opposite_fragments, side.outer_labels[is_labelled])
        unique_keys, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_majority = mask_largest_per_group(counts, unique_keys >> 32)[inverse]
        heights[~is_majority] = NEVER_MERGE
    order = np.argsort(heights, kind="stable")
    lowest = order[np.unique(_pack_pairs(*edges[order].T), return_index=True)[1]]
    return edges[lowest], heights[lowest]


def _pack_pairs(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high.astype(np.int64) << 32 | low


def _sample_into_base(base: np.ndarray, tile: Tile, fragments: TileFragments, offset: int) -> None:
    """Resample a tile's interior, or a block's first plane, into `base` by nearest neighbour."""
    tile_indices, base_window = [], []
    for axis, span in enumerate(tile.interior[-2:], start=-2):
        indices = compute_nearest_indices(tile.output.image_shape[axis], base.shape[axis])
        base_span = slice(*np.searchsorted(indices, [span.start, span.stop]))
        base_window.append(base_span)
        tile_indices.append(indices[base_span] - span.start)
    lookup = np.append(0, offset + np.arange(1, fragments.fragment_count + 1)).astype(np.int32)
    base[*base_window] = fragments.decode_window(lookup, *tile_indices)
