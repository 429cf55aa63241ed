"""Adapter for reader libraries that address frames by axis name."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from segcore.core.raster import Window
from segcore.io.readers.frames import DecodedFrame
from segcore.io.readers.stored_image import FrameReader, StoredImage

# Reads a window of the frame at the given index on each named axis.
type NamedFrameReader = Callable[[dict[str, int], Window], np.ndarray]


def build_stored_image(
    sizes: Mapping[str, int],
    read_frame: NamedFrameReader,
    read_mask: NamedFrameReader | None = None,
    **metadata: Any,
) -> StoredImage:
    """Wrap frame readers that take axis names as a `StoredImage` image.

    Args:
        sizes: Length of each axis, outermost first. `Y` and `X` are required. `S` is the
            number of samples per pixel; three samples are red, green and blue.
        read_frame: Returns a (height, width[, samples]) window. Axes of length 1 are omitted
            from the indices that it receives.
        read_mask: Returns a (height, width) bool window that is False for nodata.
        **metadata: Further fields of `StoredImage`.

    Returns:
        An image with a single pyramid level.
    """
    outer_sizes = {axis: size for axis, size in sizes.items() if axis not in "YXS" and size > 1}

    def adapt_reader(read: NamedFrameReader) -> FrameReader:
        return lambda position, level, window: read(
            dict(zip(outer_sizes, position, strict=True)), window
        )

    return StoredImage(
        level_shapes=[(sizes["Y"], sizes["X"])],
        read_frame=adapt_reader(read_frame),
        read_mask=adapt_reader(read_mask) if read_mask else None,
        sample_count=sizes.get("S", 1),
        outer_axes=list(outer_sizes.items()),
        interpret=partial(DecodedFrame, rgb=sizes.get("S") == 3),
        **metadata,
    )
