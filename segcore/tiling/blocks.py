"""The geometry of a volume's tiles, which are 3D blocks.

A block is a `Tile` whose windows have three slices, for Z, Y and X, and whose `plane` is the index
of its frame. Its output resolution is the source's, so blocks are stitched like any other tiles.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np

from segcore.core.raster import Shape
from segcore.tiling.grid import PlacedWindow, Tile


@dataclass(frozen=True)
class BlockGrid:
    """The blocks of an image's volumes. Each tuple has a value for Z, Y and X, in source voxels.

    Attributes:
        shape: The size of one volume.
        frame_plane_indices: (frames, depth) indices of each volume's planes in the image.
        block_shape: The maximum size of a block's interior.
        halo: The context that is added to each side of an interior.
        diameters: The extent of a typical object.
        scale: The working voxels per source voxel, at most 1.
        preview_shape: (height, width) of the candidates, which show the first plane.
    """

    shape: tuple[int, ...]
    frame_plane_indices: np.ndarray
    block_shape: tuple[int, ...]
    halo: tuple[int, ...]
    diameters: tuple[float, ...]
    scale: tuple[float, ...]
    preview_shape: Shape
    reduction: int = 1

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def working_shape(self) -> tuple[int, ...]:
        return self._scale_sizes(self.shape)

    @property
    def anisotropy(self) -> float:
        """The distance between planes, in pixels."""
        return self.diameters[2] / self.diameters[0]

    @property
    def plane_count(self) -> int:
        """The number of frames. Like the planes of a `TileGrid`, each has its own labels."""
        return len(self.frame_plane_indices)

    @cached_property
    def edges(self) -> list[list[int]]:
        """The evenly spaced bounds of the interiors along each axis."""
        counts = (math.ceil(a / b) for a, b in zip(self.shape, self.block_shape, strict=True))
        return [
            [size * index // count for index in range(count + 1)]
            for size, count in zip(self.shape, counts, strict=True)
        ]

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """The number of blocks along each axis of a volume."""
        return tuple(len(edges) - 1 for edges in self.edges)

    @cached_property
    def tiles(self) -> list[Tile]:
        """All blocks, frame after frame, in C order."""
        tiles = []
        for frame, spans in product(range(self.plane_count), product(*map(pairwise, self.edges))):
            interior: Any = tuple(slice(*span) for span in spans)
            padded: Any = tuple(
                slice(max(start - halo, 0), min(stop + halo, size))
                for (start, stop), halo, size in zip(spans, self.halo, self.shape, strict=True)
            )
            shape: Any = self.shape
            window = PlacedWindow(shape, padded)
            tiles.append(Tile(frame, window, window, interior))
        return tiles

    def get_working_shape(self, block: Tile) -> tuple[int, ...]:
        """Return the size of a block with its halo, in working voxels.

        Args:
            block: One of `tiles`.
        """
        return self._scale_sizes(tuple(span.stop - span.start for span in block.output.window))

    def _scale_sizes(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(max(1, round(a * b)) for a, b in zip(sizes, self.scale, strict=True))
