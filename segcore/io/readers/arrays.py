"""Reading an in-memory array as an image, by named axes or by an unambiguous shape."""

from dataclasses import replace
from typing import Any

import numpy as np

from segcore.core.errors import DataError
from segcore.io.readers.data_arrays import get_dimension_axes, is_data_array, read_metadata
from segcore.io.readers.frames import DecodedFrame
from segcore.io.readers.stored_image import StoredImage, wrap_array

MAX_TRAILING_BANDS = 16  # a last axis of at most this length is always the band axis
AXES = "TZCYX"
_AXES_HINT = 'name its axes, as with axes="YXC", "CYX" or "ZYX"'


def open_array(array: Any, axes: str | None = None) -> StoredImage:
    """Open an array as grey, grey with alpha, RGB, RGBA or any number of bands.

    Args:
        array: A NumPy array, a masked array or an `xarray.DataArray` of real numbers.
        axes: One letter of "TZCYX" for each dimension, or None to infer them.

    Returns:
        The image, with a DataArray's nodata value, spacing, CRS and band names.
    """
    values = np.asanyarray(array)
    if values.dtype.kind not in "buif":
        raise DataError(f"an image is a path or an array of real numbers, not of {values.dtype}")
    axes = resolve_axes(array, axes)
    metadata = read_metadata(array, axes) if is_data_array(array) else {}
    stored = wrap_array([np.asarray(values)], axes, **metadata)
    is_masked = np.ma.getmask(values)
    if np.ndim(is_masked):
        read_masked = wrap_array([is_masked], axes).read_frame
        stored = replace(
            stored, read_mask=lambda *args: np.asarray(~read_masked(*args).any(axis=2))
        )
    # Only a trailing channel axis can be colour; leading channels are microscope channels.
    return replace(stored, interpret=_interpret_colours) if axes.endswith("C") else stored


def resolve_axes(array: Any, axes: str | None) -> str:
    """Return an array's axes: those given, those of its dimension names, or those of its shape.

    Args:
        array: A NumPy array or an `xarray.DataArray`.
        axes: The caller's axes in any letter case, where S stands for C; or None.

    Returns:
        One upper-case letter of "TZCYX" for each dimension.

    Raises:
        DataError: `axes` does not fit the array, or is None and the layout is ambiguous.
    """
    shape = np.shape(array)
    if axes:
        return _validate_axes(axes, shape)
    named_axes = get_dimension_axes(array) if is_data_array(array) else [None] * len(shape)
    if len(set(named_axes) - {None}) == len(shape) and {"Y", "X"} <= set(named_axes):
        return "".join(filter(None, named_axes))
    if any(axis not in (None, default) for axis, default in zip(named_axes, "YXC", strict=False)):
        raise DataError(f"the dimensions {array.dims} do not identify the axes; {_AXES_HINT}")
    return _infer_axes(shape)


def _interpret_colours(samples: np.ndarray) -> DecodedFrame:
    band_count = samples.shape[2]
    is_rgb = band_count == 3 or (band_count == 4 and samples.dtype == np.uint8)
    alpha_band = -1 if band_count in (2, 4) else None
    return DecodedFrame(samples, is_rgb, alpha_band=alpha_band, is_rgb_without_alpha=True)


def _validate_axes(axes: str, shape: tuple[int, ...]) -> str:
    letters = axes.upper().replace("S", "C")
    if not {"Y", "X"} <= set(letters) <= set(AXES) or len(set(letters)) != len(letters):
        raise DataError(f"`axes` names Y, X and any of T, Z and C, each once, and not {axes!r}")
    if len(letters) != len(shape):
        raise DataError(f"`axes` names {len(letters)} axes, but the array has the shape {shape}")
    return letters


def _infer_axes(shape: tuple[int, ...]) -> str:
    if len(shape) not in (2, 3) or 0 in shape:
        hint = f"; {_AXES_HINT}" if len(shape) > 3 else ""
        raise DataError(
            f"an image has the shape (height, width) or (height, width, bands), not {shape}{hint}"
        )
    if len(shape) == 3 and not _has_bands_last(*shape):
        raise DataError(
            f"the shape {shape} is ambiguous: it may have bands last or bands first, "
            f"or be a volume; {_AXES_HINT}"
        )
    return "YXC"[: len(shape)]


def _has_bands_last(first: int, middle: int, last: int) -> bool:
    """Whether the last axis is short, or is the only one to differ from a square."""
    return last <= max(MAX_TRAILING_BANDS, min(first, middle) // 2) or first == middle != last
