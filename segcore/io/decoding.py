"""Building an `Image` from a `StoredImage`, by applying orientation, alpha, palette and nodata."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import product
from typing import Any

import numpy as np

from segcore.core.axes import Axis
from segcore.core.errors import DataError
from segcore.core.image import Image
from segcore.core.limits import check_size, resolve_size_limits
from segcore.core.raster import Raster, Shape, Window, count_megapixels, get_full_window
from segcore.io.readers.frames import FLIPPED, MIRRORED, TRANSPOSED, DecodedFrame, intersect_masks
from segcore.io.readers.stored_image import StoredImage

# An uncertain alpha band is tested on a pyramid level of at most this size, or else on patches.
_MAX_ALPHA_SAMPLE_MEGAPIXELS = 16
_PATCHES_PER_AXIS, _PATCH_SIZE = 8, 128
_MIN_WINDOWED_MEGAPIXELS = 1  # a smaller plane is decoded whole, even if its file has blocks

type _WindowReader = Callable[[int, int, Window], DecodedFrame]  # from plane, level and window


def build_image(
    stored: StoredImage, nodata: float | None, alpha: bool | str, max_megapixels: float | str
) -> Image:
    """Apply the reading settings to a reader's result.

    Args:
        stored: The image as its file lays it out.
        nodata: The stored value of missing pixels, or None for the file's.
        alpha: Whether the last of two or four bands is transparency, or "auto".
        max_megapixels: The size limit, or "auto".

    Returns:
        The image in display orientation.
    """
    max_read_megapixels, max_image_megapixels = resolve_size_limits(max_megapixels)
    check_header(stored, max_read_megapixels, max_image_megapixels)
    if nodata is not None:  # the setting replaces the file's per-band values too
        stored = replace(stored, read_nodata_mask=None)
    read_window: _WindowReader = stored.read_window
    megapixels = count_megapixels(*stored.shape, stored.band_count)
    if stored.block_shape is None or megapixels < _MIN_WINDOWED_MEGAPIXELS:
        read_window = _create_plane_caching_reader(stored)

    def orient_pair(pair: Any) -> Any:
        """Convert a (Y, X) pair, or None, between the stored and the display orientation."""
        return pair[::-1] if pair and stored.orientation in TRANSPOSED else pair

    def read_first_pixel() -> DecodedFrame:
        return read_window(0, 0, get_full_window((1, 1)))

    @cache
    def find_alpha_band() -> int | None:
        """Decide once, so that all windows and planes have the same bands."""
        frame = read_first_pixel()
        if alpha == "auto" and frame.alpha_band is not None and not frame.is_alpha_certain:
            frame = _read_alpha_sample(stored, read_window)
        return frame.find_alpha_band(alpha)

    def read_level(plane: int, level: int, window: Window) -> Raster:
        alpha_band, shape = find_alpha_band(), orient_pair(stored.level_shapes[level])
        stored_window = orient_pair(_flip_window(window, shape, stored.orientation))
        frame = read_window(plane, level, stored_window)
        return _convert_to_raster(frame.split_alpha(alpha_band), nodata)

    def declares_nodata() -> bool:
        sources = stored.read_mask, stored.read_nodata_mask, stored.nodata, nodata
        return any(source is not None for source in (*sources, find_alpha_band()))

    def select_band_values(values: Sequence[Any], default: Any) -> Any:
        """Drop the alpha band's value. Return None if the values are defaults or do not apply."""
        if len(values) != stored.band_count or all(value in (default, None) for value in values):
            return None
        selected = list(values)
        if (alpha_band := find_alpha_band()) is not None:
            del selected[alpha_band]
        return tuple(selected) if read_first_pixel().palette is None else None

    band_names = None
    if any(stored.band_names):
        names = [name or str(number) for number, name in enumerate(stored.band_names, start=1)]
        band_names = select_band_values(deduplicate_names(names), None)
    scales, offsets = select_band_values(stored.scales, 1), select_band_values(stored.offsets, 0)
    if scales and not offsets:
        offsets = (0.0,) * len(scales)
    if offsets and not scales:
        scales = (1.0,) * len(offsets)
    return Image(
        level_shapes=[orient_pair(shape) for shape in stored.level_shapes],
        read_level=read_level,
        block=orient_pair(stored.block_shape),
        stored_band_count=stored.band_count,
        max_megapixels=max_read_megapixels,
        declares_nodata=declares_nodata,
        stack_axes=tuple(
            Axis(name, size, stored.plane_steps.get(name) or None)
            for name, size in stored.plane_axes.items()
        ),
        georeference=stored.georeference,
        pixel_size=None if stored.georeference else orient_pair(stored.pixel_size),
        band_names=band_names,
        scales=scales,
        offsets=offsets,
    )


def check_header(
    stored: StoredImage, max_read_megapixels: float, max_image_megapixels: float
) -> None:
    """Raise `DataError` if an image is empty or too large, without decoding it.

    Args:
        stored: The image's header.
        max_read_megapixels: The limit on its smallest decodable unit.
        max_image_megapixels: The limit on all its planes together.
    """
    plane_count = math.prod(stored.plane_axes.values())
    check_size(*stored.shape, stored.band_count, plane_count, max_megapixels=max_image_megapixels)
    block_shape = stored.block_shape or stored.shape
    planes_per_read = plane_count if stored.decodes_all_planes else 1
    check_size(*block_shape, stored.band_count, planes_per_read, max_megapixels=max_read_megapixels)


def deduplicate_names(names: Sequence[str]) -> tuple[str, ...]:
    """Append the band's number, from 1, to each name that occurs more than once.

    Args:
        names: One name for each band.
    """
    counts = Counter(names)
    return tuple(
        f"{name}_{number}" if counts[name] > 1 else name
        for number, name in enumerate(names, start=1)
    )


def _create_plane_caching_reader(stored: StoredImage) -> _WindowReader:
    """Return a reader that decodes whole planes, caches the last one and crops windows from it."""
    lock = threading.Lock()

    @lru_cache(1)
    def read_plane(plane: int, level: int) -> DecodedFrame:
        return stored.read_window(plane, level, get_full_window(stored.level_shapes[level]))

    def read_window(plane: int, level: int, window: Window) -> DecodedFrame:
        with lock:
            frame = read_plane(plane, level)
        mask = None if frame.mask is None else frame.mask[window]
        return replace(frame, samples=frame.samples[window], mask=mask)

    return read_window


def _read_alpha_sample(stored: StoredImage, read_window: _WindowReader) -> DecodedFrame:
    """Read the finest level that is small enough, or a grid of patches of the coarsest."""
    for level, shape in enumerate(stored.level_shapes):
        megapixels = count_megapixels(*shape, stored.band_count)
        if stored.block_shape is None or megapixels <= _MAX_ALPHA_SAMPLE_MEGAPIXELS:
            return read_window(0, level, get_full_window(shape))
    spans = (
        [
            slice(start, min(start + _PATCH_SIZE, size))
            for start in np.linspace(0, max(size - _PATCH_SIZE, 0), _PATCHES_PER_AXIS, dtype=int)
        ]
        for size in shape
    )
    patches = [read_window(0, level, (rows, columns)) for rows, columns in product(*spans)]
    return replace(patches[0], samples=np.vstack([patch.samples for patch in patches]))


def _flip_window(window: Window, shape: Shape, orientation: int) -> Window:
    """Reflect a window of a plane of `shape` along the axes that the EXIF `orientation` flips."""
    flips = orientation in FLIPPED, orientation in MIRRORED
    rows, columns = (
        slice(size - span.stop, size - span.start) if is_flipped else span
        for span, size, is_flipped in zip(window, shape, flips, strict=True)
    )
    return rows, columns


def _convert_to_raster(frame: DecodedFrame, nodata: float | None) -> Raster:
    pixels, rgb = frame.samples, frame.rgb
    if pixels.dtype.kind == "c":
        raise DataError("the pixels are complex numbers; save their magnitude instead")
    valid = intersect_masks(frame.compute_valid_mask(nodata), frame.opaque)
    if frame.palette is not None:
        pixels, rgb = frame.palette.take(pixels[..., 0], axis=0, mode="clip"), True
    dtype = np.uint8 if pixels.dtype == bool else pixels.dtype.newbyteorder("=")
    return Raster(
        np.ascontiguousarray(frame.apply_orientation(pixels), dtype),
        None if valid is None or valid.all() else frame.apply_orientation(valid),
        rgb,
    )
