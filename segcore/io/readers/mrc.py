"""MRC reader, following MRC2014 and IMOD's header extensions."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np

from segcore.core.errors import DataError
from segcore.core.raster import Window
from segcore.core.units import parse_pixel_size, to_micrometres
from segcore.io.readers.stored_image import StoredImage, wrap_array

IMOD_STAMP, IMOD_STAMP_OFFSET = 1146047817, 152  # followed by flags; bit 0 means signed bytes
UNSUPPORTED_MODES = {3: "complex 16-bit integers", 16: "RGB", 101: "packed 4-bit integers"}


@contextmanager
def open_mrc(path: Path) -> Iterator[dict[str, StoredImage]]:
    """Open an MRC file. Sections, rows and columns keep the file's order.

    Args:
        path: The file.

    Yields:
        The image under the empty name.
    """
    # Many microscopes write non-conforming headers, for which `permissive` only warns.
    with warnings.catch_warnings(action="ignore"):
        file = mrcfile.mmap(path, permissive=True)
        voxel_size = file.voxel_size.item()
    with file:
        header = file.header
        if (mode := int(header.mode)) in UNSUPPORTED_MODES:
            raise DataError(
                f"MRC mode {mode} ({UNSUPPORTED_MODES[mode]}) is not supported; export it as TIFF"
            )
        if file.data is None:
            raise DataError("the MRC file is damaged or truncated")
        column_step, row_step, section_step = _order_voxel_size(header, voxel_size)
        axes = ("QZYX" if header.ispg else "QYX")[-file.data.ndim :]
        stored = wrap_array(  # a step of exactly 1 Å means uncalibrated
            [file.data],
            axes,
            pixel_size=None if column_step == 1 else parse_pixel_size(row_step, column_step, "å"),
            plane_steps={"Z": None if section_step == 1 else to_micrometres(section_step, "å")},
        )
        dtype = np.uint8 if mode == 0 and _has_unsigned_bytes(header) else file.data.dtype
        layout = {"dtype": dtype, "offset": file.data.offset, "shape": file.data.shape}

    def read_frame(position: tuple[int, ...], level: int, window: Window) -> np.ndarray:
        # Mapped per read, or every plane read so far would count as resident memory.
        mapped = wrap_array([np.memmap(path, mode="r", **layout)], axes)
        return mapped.read_frame(position, level, window).copy()

    yield {"": replace(stored, read_frame=read_frame, thread_safe=True)}


def _order_voxel_size(header: Any, voxel_size: tuple[float, float, float]) -> list[float]:
    """Reorder the (x, y, z) voxel size to (column, row, section), at float32 precision."""
    axis_order = [int(header.mapc), int(header.mapr), int(header.maps)]
    if sorted(axis_order) != [1, 2, 3]:
        axis_order = [1, 2, 3]
    return [float(f"{voxel_size[axis - 1]:.7g}") for axis in axis_order]


def _has_unsigned_bytes(header: Any) -> bool:
    """Whether mode 0 is unsigned, as IMOD and writers older than MRC2014 may store it."""
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, IMOD_STAMP_OFFSET)
    if stamp == IMOD_STAMP:
        return not flags & 1
    return bool(header.dmin >= 0 and header.dmax > 127)
