"""Leica LIF reader. Each series, and each tile of an unmerged mosaic, is an image."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from liffile import LifFile

from segcore.core.errors import DataError
from segcore.core.raster import Window
from segcore.core.units import parse_pixel_size, to_micrometres
from segcore.io.readers.named_axes import build_stored_image
from segcore.io.readers.stored_image import StoredImage, name_scenes


@contextmanager
def open_lif(path: Path) -> Iterator[dict[str, StoredImage]]:
    """Open a LIF file. Raw FLIM photon streams and series with fewer than two axes are skipped.

    Args:
        path: The file.

    Yields:
        Its images by name.
    """
    with LifFile(path) as file:
        images, names = [], []
        for series in file.images:
            if series.is_flim or not (row_axis := _find_row_axis(series.dims)):
                continue
            tile_count = series.sizes.get("M", 1)
            for tile in range(tile_count):
                images.append(_open_series(series, row_axis, {"M": tile} if tile_count > 1 else {}))
                names.append(f"{series.path} {tile + 1}" if tile_count > 1 else series.path)
        if len(file.images) and not images:
            raise DataError("the LIF file holds only raw FLIM data or one-dimensional scans")
        yield name_scenes(images, names)


def _find_row_axis(axes: tuple[str, ...]) -> str | None:
    """Return the slow scan axis: Y for xy scans, Z for xz and xzy scans, and T for xt scans."""
    candidates = [axis for axis in reversed(axes) if axis in "YZ"]
    if "T" in axes:
        candidates.append("T")
    return candidates[0] if candidates and "X" in axes else None


def _open_series(series: Any, row_axis: str, tile_index: dict[str, int]) -> StoredImage:
    # Swapping the row axis with Y exposes an xzy scan as a Z stack of xz sections.
    axis_mapping = {row_axis: "Y", "Y": row_axis}
    sizes = {
        axis_mapping.get(axis, axis): size for axis, size in series.sizes.items() if axis != "M"
    }
    steps = {axis_mapping.get(axis, axis): _get_step(series, axis) for axis in "TZYX"}

    def read_frame(indices: dict[str, int], window: Window) -> np.ndarray:
        indices = {
            axis_mapping.get(axis, axis): index for axis, index in indices.items()
        } | tile_index
        frame_axes = series.frames.frame_sizes
        if row_axis in frame_axes:
            return series.frame(**indices)[window]
        # Bands are interleaved line by line, so each of liffile's frames holds one row.
        key = tuple(window[1] if axis == "X" else indices.pop(axis, ...) for axis in frame_axes)
        rows = range(window[0].start, window[0].stop)
        return np.stack([series.frame(**indices, **{row_axis: row})[key] for row in rows])

    return build_stored_image(
        sizes,
        read_frame,
        pixel_size=None if row_axis == "T" else parse_pixel_size(steps["Y"], steps["X"], "m"),
        plane_steps={"Z": to_micrometres(steps["Z"], "m"), "T": steps["T"]},
        band_names=_get_band_names(series),
    )


def _get_step(series: Any, axis: str) -> float | None:
    """Return the mean sample spacing along `axis`, in metres or seconds."""
    coordinates = series.coords.get(axis, ())
    if len(coordinates) < 2:
        return None
    return float(abs(coordinates[-1] - coordinates[0]) / (len(coordinates) - 1))


def _get_band_names(series: Any) -> list[str | None]:
    """Return a spectral scan's wavelengths, or else each channel's dye or lookup table name."""
    for axis in ("λ", "Λ"):
        if axis in series.coords:
            return [f"{metres * 1e9:.4g}nm" for metres in series.coords[axis]]
    channels = series.xml_element.findall("Data/Image/ImageDescription/Channels/*")
    names = []
    for channel in sorted(channels, key=lambda element: int(element.get("BytesInc"))):
        dye = channel.findtext(".//ChannelProperty[Key='DyeName']/Value", "").removeprefix("Leica/")
        names.append(dye or channel.get("LUTName") if "C" in series.dims else dye)
    return names
