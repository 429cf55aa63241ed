"""The planes of a volume's labels, decoded window by window from the fragments of its blocks."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from segcore.core.candidates import Selection
from segcore.core.image import Image
from segcore.core.raster import Window
from segcore.tiling.blocks import BlockGrid
from segcore.tiling.candidates import TiledCandidates
from segcore.tiling.fragments import TileFragments
from segcore.tiling.grid import Tile
from segcore.tiling.lazy_labels import LazyLabels, renumber_from_one

# A plane crosses many blocks. Only the runs of a slab of this many voxels are held, so that
# memory is bounded and a block is not read again for each of its planes.
_SLAB_VOXELS = 2**27


@dataclass(frozen=True)
class _Volumes:
    image: Image
    grid: BlockGrid
    candidates: TiledCandidates
    slab_depth: int
    read_slab: Callable[[int, int], TileFragments]  # by block index, and slab index in the block

    @cached_property
    def get_candidate_lookups(self) -> Callable[[int], np.ndarray]:
        """Maps a frame index to its (candidates, fragments + 1) lookups."""
        candidates = self.candidates
        lookups = [candidates.get_candidate_lookup(index) for index in range(len(candidates))]
        return lru_cache(1)(
            lambda frame: np.stack([_select_frame(candidates, item, frame) for item in lookups])
        )


class VolumePlaneLabels(LazyLabels):
    """One plane of a volume. `lookup` has the label of each of the frame's fragments, from 0."""

    def __init__(
        self, volumes: _Volumes, frame: int, z: int, lookup: np.ndarray, max_label: int
    ) -> None:
        plane = int(volumes.grid.frame_plane_indices[frame, z])
        super().__init__(volumes.image, plane, 1, max_label)
        self._volumes, self._frame, self._z, self.lookup = volumes, frame, z, lookup

    def get_all_cuts(self) -> tuple[VolumePlaneLabels, np.ndarray]:
        """Return the plane's fragment map, and the frame's (candidates, fragments + 1) lookups."""
        identity = np.arange(len(self.lookup), dtype=np.int32)
        base = VolumePlaneLabels(self._volumes, self._frame, self._z, identity, len(identity) - 1)
        return base, self._volumes.get_candidate_lookups(self._frame)

    def is_empty(self, window: Window) -> bool:
        """Return whether no block that intersects `window` has a label."""
        return not any(self._iter_labelled_blocks(*self._get_output_indices(window)))

    def _decode_output(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        labels = np.zeros((len(rows), len(columns)), np.int32)
        for index, lookup, window in self._iter_labelled_blocks(rows, columns):
            interior: Sequence[slice] = self._volumes.grid.tiles[index].interior
            slab, z = divmod(self._z - interior[0].start, self._volumes.slab_depth)
            first_row = z * (interior[1].stop - interior[1].start) - interior[1].start
            labels[window] = self._volumes.read_slab(index, slab).decode_window(
                lookup, rows[window[0]] + first_row, columns[window[1]] - interior[2].start
            )
        return labels

    def _iter_labelled_blocks(
        self, rows: np.ndarray, columns: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, Window]]:
        """Yield each block's index, its lookup, and its slices of `rows` and `columns`."""
        grid, candidates = self._volumes.grid, self._volumes.candidates
        spans = []
        for indices, edges in zip((rows, columns), grid.edges[1:], strict=True):
            bounds = np.searchsorted(indices, edges)
            spans.append([(i, slice(*bounds[i : i + 2])) for i in np.flatnonzero(np.diff(bounds))])
        depth, height, width = grid.grid_shape
        layer = self._frame * depth + bisect_right(grid.edges[0], self._z) - 1
        frame_offset = candidates.plane_offsets[self._frame]
        for (row, row_slice), (column, column_slice) in product(*spans):
            index = int((layer * height + row) * width + column)
            first, last = candidates.tile_offsets[index : index + 2] - frame_offset
            lookup = np.concatenate([self.lookup[:1], self.lookup[first + 1 : last + 1]])
            if lookup.any():
                yield index, lookup, (row_slice, column_slice)


def build_volume_labels(
    image: Image,
    grid: BlockGrid,
    blocks: Sequence[tuple[Tile, TileFragments]],
    candidates: TiledCandidates,
    selection: Selection,
) -> list[LazyLabels]:
    """Return each plane's labels at source resolution, numbered from 1 in each volume.

    Args:
        image: The image.
        grid: Its blocks.
        blocks: Each block and its fragments. An item is accessed only when it is decoded.
        candidates: The stitched candidates.
        selection: The selected segmentation.
    """
    slab_depth = max(1, _SLAB_VOXELS // math.prod(image.shape))

    @lru_cache(math.prod(grid.grid_shape[1:]))
    def read_slab(index: int, slab: int) -> TileFragments:
        block, fragments = blocks[index]
        row_count = slab_depth * (block.interior[1].stop - block.interior[1].start)
        return fragments.crop_rows(slab * row_count, (slab + 1) * row_count)

    volumes = _Volumes(image, grid, candidates, slab_depth, read_slab)
    fragment_lookup, planes = candidates.get_fragment_lookup(selection), {}
    for frame, plane_indices in enumerate(grid.frame_plane_indices.tolist()):
        lookup = _select_frame(candidates, fragment_lookup, frame)
        region_count = int(lookup.max())
        for z, plane in enumerate(plane_indices):
            planes[plane] = VolumePlaneLabels(volumes, frame, z, lookup, region_count)
    return [planes[plane] for plane in range(image.plane_count)]


def _select_frame(candidates: TiledCandidates, lookup: np.ndarray, frame: int) -> np.ndarray:
    first, last = candidates.plane_offsets[frame : frame + 2]
    return renumber_from_one(lookup[first + 1 : last + 1])
