"""Combining adjacent georeferenced files on one pixel grid into one image."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from segcore.core.errors import prefix_errors
from segcore.core.image import Image
from segcore.core.raster import Raster, Window, get_window_shape
from segcore.io.sources import ImageSource, MosaicMember

_MAX_OPEN_MEMBERS = 32


def open_mosaic(
    members: Sequence[MosaicMember], open_member: Callable[[ImageSource], Image]
) -> Image:
    """Assemble a mosaic, whose members are opened when they are read.

    Args:
        members: The files and their positions. Where they overlap, the first with data is used.
        open_member: Opens one of them.

    Returns:
        An image with the first member's metadata, in which uncovered pixels are nodata.
    """
    boxes = np.array([member.box for member in members])
    open_cached = lru_cache(_MAX_OPEN_MEMBERS)(open_member)
    first = open_cached(members[0].source)
    assert first.georeference, "only georeferenced files are joined"

    def read_level(plane: int, level: int, window: Window) -> Raster:
        origin, shape = np.array([span.start for span in window]), get_window_shape(window)
        pixels, valid = np.zeros((*shape, first.band_count), first.dtype), np.zeros(shape, bool)
        starts, stops = np.maximum(boxes[:, :2], origin), np.minimum(boxes[:, 2:], origin + shape)
        for index in np.flatnonzero((starts < stops).all(axis=1)).tolist():
            span, source = np.array([starts[index], stops[index]]), members[index].source
            target = _create_window(span - origin)
            with prefix_errors(source.data.name):
                member_window = _create_window(span - boxes[index, :2])
                raster = open_cached(source).read_level(plane, 0, member_window)
            np.copyto(pixels[target], raster.pixels, where=~valid[target][..., None])
            valid[target] |= True if raster.valid is None else raster.valid
        return Raster(pixels, None if valid.all() else valid, first.rgb)

    height, width = boxes[:, 2:].max(axis=0).tolist()
    top, left, _, _ = members[0].box
    return replace(
        first,
        level_shapes=[(height, width)],
        read_level=read_level,
        block=first.block or first.shape,
        declares_nodata=lambda: True,
        georeference=first.georeference.offset_to_window(-top, -left, 1),
    )


def _create_window(span: np.ndarray) -> Window:
    (top, left), (bottom, right) = span.tolist()
    return slice(top, bottom), slice(left, right)
