"""Image pyramids of compressed TIFF tiles, built window by window."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from imagecodecs import deflate_encode

from segcore.core import label_maps
from segcore.core.parallel import parallel_map
from segcore.core.raster import Window

TILE_SIZE = 256

type WindowReader = Callable[[Window], np.ndarray]


@dataclass(frozen=True)
class PyramidLevel:
    """One level of a pyramid, with its (height, width) in pixels."""

    shape: tuple[int, int]
    tiles: np.ndarray  # (tile rows, tile columns) of Deflate-compressed `bytes`


def build_pyramid(read_window: WindowReader, shape: tuple[int, int]) -> list[PyramidLevel]:
    """Compress a plane and its overviews, each of which has every second pixel of the previous.

    Args:
        read_window: Returns a window of the plane. Bool values are packed as bits.
        shape: The plane's (height, width).

    Returns:
        The levels from full resolution down to a single tile.
    """
    shapes = [shape]
    while max(shapes[-1]) > TILE_SIZE:
        shapes.append((-(-shapes[-1][0] // 2), -(-shapes[-1][1] // 2)))
    # A window covers whole tiles of the first `depth` levels. Coarser levels fit in memory.
    depth = (label_maps.WINDOW_SIZE // TILE_SIZE).bit_length()
    levels = [
        PyramidLevel(level_shape, np.empty([-(-size // TILE_SIZE) for size in level_shape], object))
        for level_shape in shapes[:depth]
    ]

    def encode_window(window: Window) -> np.ndarray:
        values = read_window(window)
        for level_index, level in enumerate(levels):
            top, left = ((span.start >> level_index) // TILE_SIZE for span in window)
            for y, x in product(*(range(0, size, TILE_SIZE) for size in values.shape)):
                tile = values[y : y + TILE_SIZE, x : x + TILE_SIZE]
                level.tiles[top + y // TILE_SIZE, left + x // TILE_SIZE] = _encode_tile(tile)
            values = values[::2, ::2].copy()
        return values

    reduced = list(parallel_map(encode_window, label_maps.list_windows(shape)))
    if len(shapes) <= depth:
        return levels
    windows_per_row = -(-shape[1] // label_maps.WINDOW_SIZE)
    coarse_plane = np.block(
        [
            reduced[first : first + windows_per_row]
            for first in range(0, len(reduced), windows_per_row)
        ]
    )
    return levels + build_pyramid(coarse_plane.__getitem__, shapes[depth])


def _encode_tile(values: np.ndarray) -> bytes:
    first = int(values[0, 0])
    return (
        _compress_constant_tile(first, values.dtype)
        if first <= 1 and (values == first).all()
        else _compress_tile(values)
    )


@cache
def _compress_constant_tile(value: int, dtype: np.dtype) -> bytes:
    """Compress a constant tile once. Most tiles of a slide or a mask are constant."""
    return _compress_tile(np.full((TILE_SIZE, TILE_SIZE), value, dtype))


def _compress_tile(values: np.ndarray) -> bytes:
    tile = np.zeros((TILE_SIZE, TILE_SIZE), values.dtype)
    tile[: values.shape[0], : values.shape[1]] = values
    content = np.packbits(tile) if tile.dtype == bool else tile
    return bytes(deflate_encode(content.tobytes(), level=1))
