"""The geometry of an image's tiles.

There are three resolutions. *Source* pixels are the file's. The networks run at *working*
resolution. Pixels are read and borders are located at *output* resolution, which equals the
source's unless the image is very large and its regions are large enough for a pyramid level.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import cast

import numpy as np

from segcore.core.raster import Shape, Window, get_window_shape
from segcore.preprocessing.resampling import scale_shape

MAX_UNTILED_MEGAPIXELS = 52  # the largest image that is read whole; it covers phone cameras
# Candidates of more than _MAX_CANDIDATE_PIXELS are stored as previews of _PREVIEW_PIXELS.
_MAX_CANDIDATE_PIXELS, _PREVIEW_PIXELS = 16_000_000, 300_000


@dataclass(frozen=True)
class PlacedWindow:
    """A window, with the shape of the image that contains it."""

    image_shape: Shape
    window: Window

    @property
    def shape(self) -> Shape:
        return get_window_shape(self.window)

    @property
    def touches_image_edge(self) -> np.ndarray:
        """Whether each edge lies on the image's edge, as [[top, bottom], [left, right]]."""
        bounds = [(span.start, span.stop) for span in self.window]
        return np.equal(bounds, [(0, size) for size in self.image_shape])


@dataclass(frozen=True)
class Tile:
    """A window including its halo, at two resolutions, and the interior that it labels."""

    plane: int
    working: PlacedWindow
    output: PlacedWindow
    interior: Window  # at output resolution

    @property
    def local_interior(self) -> Window:
        """The interior, relative to the output window."""
        return get_relative_window(self.interior, self.output.window)


@dataclass(frozen=True)
class TileGrid:
    """The tiles of an image. `tile_size`, `halo`, `stride` and the diameter are in working pixels.

    `tile_size` is the edge length of an interior. It and `halo` are multiples of the network's
    `stride`, so that the network gives a pixel the same prediction in every tile.
    """

    shape: Shape  # in source pixels
    working_shape: Shape
    tile_size: int
    halo: int
    stride: int = 32
    plane_count: int = 1
    object_diameter: float | None = None  # None for whole-image mode

    @property
    def is_object_mode(self) -> bool:
        return self.object_diameter is not None

    @property
    def source_diameter(self) -> float | None:
        """`object_diameter` in source pixels."""
        scale = max(self.working_shape) / max(self.shape)
        return self.object_diameter and self.object_diameter / scale

    @property
    def reduction(self) -> int:
        """The source pixels per output pixel, along one axis."""
        return compute_reduction(self.shape, self.working_shape)

    @cached_property
    def output_shape(self) -> Shape:
        return -(-self.shape[0] // self.reduction), -(-self.shape[1] // self.reduction)

    @property
    def preview_shape(self) -> Shape:
        """The candidates' shape: the smaller of the working and output shapes, or a preview."""
        shape = min(self.working_shape, self.output_shape, key=math.prod)
        if math.prod(shape) <= _MAX_CANDIDATE_PIXELS:
            return shape
        return scale_shape(shape, math.sqrt(_PREVIEW_PIXELS / math.prod(shape)))

    @property
    def grid_shape(self) -> Shape:
        """The number of rows and columns of tiles in a plane."""
        return len(self._list_working_edges(0)) - 1, len(self._list_working_edges(1)) - 1

    @cached_property
    def tiles(self) -> list[Tile]:
        """All tiles, plane after plane, in row-major order."""
        tiles = []
        rows, columns = (list(pairwise(self._list_working_edges(axis))) for axis in (0, 1))
        for plane, row, column in product(range(self.plane_count), rows, columns):
            interior = [row, column]
            padded = [
                (max(start - self.halo, 0), min(stop + self.halo, size))
                for (start, stop), size in zip(interior, self.working_shape, strict=True)
            ]
            working = PlacedWindow(self.working_shape, (slice(*padded[0]), slice(*padded[1])))
            output = PlacedWindow(self.output_shape, self._convert_spans(padded))
            tiles.append(Tile(plane, working, output, self._convert_spans(interior)))
        return tiles

    def find_intersecting_tiles(
        self, rows: np.ndarray, columns: np.ndarray, plane: int
    ) -> list[tuple[int, Window]]:
        """Find the tiles whose interiors contain some output pixels.

        Args:
            rows: Ascending row indices, at output resolution.
            columns: Ascending column indices, at output resolution.
            plane: The plane index.

        Returns:
            Each such tile's index in `tiles`, and the slices of `rows` and `columns` inside it.
        """
        spans = []
        for axis, indices in enumerate((rows, columns)):
            bounds = np.searchsorted(indices, self._output_edges[axis])
            spans.append([(i, slice(*bounds[i : i + 2])) for i in np.flatnonzero(np.diff(bounds))])
        height, width = self.grid_shape
        return [
            (int((plane * height + row) * width + column), (row_slice, column_slice))
            for (row, row_slice), (column, column_slice) in product(*spans)
        ]

    @cached_property
    def _output_edges(self) -> list[list[int]]:
        return [
            [self._convert_edge(edge, axis) for edge in self._list_working_edges(axis)]
            for axis in (0, 1)
        ]

    def _list_working_edges(self, axis: int) -> list[int]:
        # A remainder that the last halo covers gets no tile of its own.
        length = self.working_shape[axis]
        return [*range(0, max(length - self.halo, 1), self.tile_size), length]

    def _convert_edge(self, edge: int, axis: int) -> int:
        """Return the first output pixel whose centre lies past `edge`, a working coordinate."""
        working_size, output_size = self.working_shape[axis], self.output_shape[axis]
        return (2 * edge * output_size + working_size - 1) // (2 * working_size)

    def _convert_spans(self, spans: list[tuple[int, int]]) -> Window:
        rows, columns = (
            slice(self._convert_edge(start, axis), self._convert_edge(stop, axis))
            for axis, (start, stop) in enumerate(spans)
        )
        return rows, columns


def compute_reduction(shape: Shape, working_shape: Shape) -> int:
    """Return the source pixels per output pixel: a power of two, like a pyramid level's.

    It is no larger than needed to read the image whole, and leaves at least two output pixels per
    working pixel.

    Args:
        shape: (height, width) in source pixels.
        working_shape: (height, width) in working pixels.
    """
    required_level = math.ceil(math.log(math.prod(shape) / (MAX_UNTILED_MEGAPIXELS * 1e6), 4))
    max_level = math.floor(math.log(math.prod(shape) / math.prod(working_shape), 4) + 0.01) - 1
    return 2 ** max(0, min(required_level, max_level))


def scale_window(window: Window, factor: int) -> Window:
    """Return `window` with its coordinates multiplied by `factor`."""
    rows, columns = (slice(span.start * factor, span.stop * factor) for span in window)
    return rows, columns


def get_relative_window(window: Window, outer: Window) -> Window:
    """Return `window` relative to the top-left corner of `outer`."""
    spans = (
        slice(span.start - origin.start, span.stop - origin.start)
        for span, origin in zip(window, outer, strict=True)
    )
    return cast("Window", tuple(spans))  # a block's windows have three slices
