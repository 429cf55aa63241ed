"""Nikon ND2 reader. Each stage position is an image."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from segcore.core.raster import Window
from segcore.core.units import parse_pixel_size
from segcore.io.readers import require_instruments_extra
from segcore.io.readers.named_axes import build_stored_image
from segcore.io.readers.stored_image import StoredImage, name_scenes


@contextmanager
def open_nd2(path: Path) -> Iterator[dict[str, StoredImage]]:
    """Open an ND2 file.

    Args:
        path: The file.

    Yields:
        The image of each stage position, by name.
    """
    with require_instruments_extra("ND2"):
        import nd2

    with nd2.ND2File(path) as file:
        sizes = dict(file.sizes)
        loop_sizes = {axis: size for axis, size in sizes.items() if axis not in "CYXS"}

        def read_frame(position: int, indices: dict[str, int], window: Window) -> np.ndarray:
            indices, frame_index = indices | {"P": position}, 0
            for axis, size in loop_sizes.items():
                frame_index = frame_index * size + indices.get(axis, 0)
            frame = file.read_frame(frame_index)
            channels = frame.reshape(sizes.get("C", 1), sizes["Y"], sizes["X"], -1)
            # Samples are stored as BGR. Copied, because `frame` is a view of the open file.
            return channels[indices.get("C", 0)][window][..., ::-1].copy()

        x, y, z = file.voxel_size()
        channels = [] if file.is_legacy else file.metadata.channels or []
        calibrated = channels[0].volume.axesCalibrated if channels else (x != 1, y != 1, z != 1)
        images = [
            build_stored_image(
                {axis: size for axis, size in sizes.items() if axis != "P"},
                partial(read_frame, position),
                pixel_size=parse_pixel_size(y, x, "um") if calibrated[0] else None,
                plane_steps={"Z": z if calibrated[2] else None},
                band_names=[channel.channel.name for channel in channels],
            )
            for position in range(sizes.get("P", 1))
        ]
        position_loops = (loop for loop in file.experiment if loop.type == "XYPosLoop")
        names = [point.name for loop in position_loops for point in loop.parameters.points]
        yield name_scenes(images, names)
