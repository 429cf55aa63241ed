"""Rendering of images as 8-bit RGB for display, with or without region borders."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from segcore.core.bands import Band
from segcore.core.image import Image
from segcore.core.raster import Raster
from segcore.preprocessing.intensity import IntensityCurve, Normalisation, estimate_normalisation
from segcore.preprocessing.resampling import resize_channel, resize_channels, scale_shape

BORDER_COLOUR = (255, 235, 0)
BORDER_SHADOW_LEVELS = 70.0  # grey levels subtracted beside a border line
# Border lines widen by 1 px per this many pixels of image size, to stay visible when zoomed out.
IMAGE_SIZE_PER_LINE_WIDTH = 800
REGION_RADIUS_PER_LINE_WIDTH = 6  # limits the line width, so small regions stay visible
NODATA_GREYS = (150, 180)
MIN_LEVEL_RANGE = 64  # 8-bit images whose range spans fewer levels are contrast-stretched
EXPOSURE_SAMPLE_PIXELS = 10_000


def render_plane(image: Image, plane: int, max_size: int, **display: Any) -> np.ndarray:
    """Read one plane of an image and render it for display.

    Args:
        image: The source image.
        plane: The plane index, from 0.
        max_size: The maximum height and width of the result, in pixels.
        **display: Keyword arguments of `render_raster`.

    Returns:
        (height, width, 3) uint8 RGB.
    """
    return render_raster(read_plane(image, plane, max_size), max_size=max_size, **display)


def read_plane(image: Image, plane: int, max_size: int) -> Raster:
    """Read one plane, at reduced resolution if the file supports windowed reading.

    Args:
        image: The source image.
        plane: The plane index, from 0.
        max_size: The size at which the plane will be displayed, in pixels.

    Returns:
        The plane, downsampled by the largest integer factor that suffices for `max_size`.
    """
    reduction = max(1, max(image.shape) // max(1, max_size - 1)) if image.supports_windows else 1
    return image.read(None, reduction, plane)


def render_raster(
    raster: Raster,
    *,
    bands: Sequence[Band] | None = None,
    intensity_range: Sequence[float] | None = None,
    max_size: int | None = None,
    whole: Raster | None = None,
) -> np.ndarray:
    """Render the first three selected bands as RGB.

    A well-exposed 8-bit image keeps its values; any other is contrast-stretched. Two bands are
    rendered as magenta and green, and nodata as a checkerboard.

    Args:
        raster: The pixels to render.
        bands: Band numbers from 1 or names, or None for all.
        intensity_range: The values rendered as black and white, or None to estimate them.
        max_size: The maximum height and width of the result, in pixels.
        whole: If `raster` is a window, the full image, which determines the normalisation.

    Returns:
        (height, width, 3) uint8 RGB.
    """
    whole = whole or raster
    scale = min(1, max_size / max(raster.shape)) if max_size else 1
    if not (bands or intensity_range) and raster.valid is None and _is_well_exposed_rgb(whole):
        return resize_channel(raster.pixels, scale_shape(raster.shape, scale))
    normalisation = estimate_normalisation(whole, bands, intensity_range)
    if len(normalisation.bands) > 3:
        normalisation = estimate_normalisation(
            whole, [band + 1 for band in normalisation.bands[:3]], intensity_range
        )
    if not intensity_range and _is_well_exposed(whole, normalisation):
        normalisation = replace(
            normalisation, curves=(IntensityCurve(0, 255),) * len(normalisation.bands)
        )
    grey_levels = normalisation.compute_grey_levels(raster)
    grey_levels, valid = resize_channels(
        grey_levels, raster.valid, scale_shape(raster.shape, scale)
    )
    image = cv2.merge([grey_levels[channel % len(grey_levels)] for channel in range(3)])
    if valid is not None:
        checkerboard = cv2.cvtColor(_create_checkerboard(*valid.shape), cv2.COLOR_GRAY2RGB)
        cv2.copyTo(checkerboard, (~valid).view(np.uint8), image)
    return image


def _is_well_exposed_rgb(raster: Raster) -> bool:
    """Detect the common 8-bit RGB case on a subsample, which is cheaper than normalising."""
    if raster.pixels.dtype != np.uint8 or raster.pixels.shape[2] != 3 or not raster.rgb:
        return False
    sample = raster.subsample_pixels(
        math.ceil(math.sqrt(math.prod(raster.shape) / EXPOSURE_SAMPLE_PIXELS))
    )
    return _is_well_exposed(sample, estimate_normalisation(sample))


def _is_well_exposed(raster: Raster, normalisation: Normalisation) -> bool:
    is_8bit_rgb_or_grey = raster.pixels.dtype == np.uint8 and (
        normalisation.rgb or len(normalisation.bands) == 1
    )
    curve = normalisation.curves[0]
    # A constant image has no range to stretch.
    return (
        is_8bit_rgb_or_grey
        and curve.high > 127
        and not 0 < curve.high - curve.low < MIN_LEVEL_RANGE
    )


def draw_borders(image: np.ndarray, labels: np.ndarray) -> None:
    """Draw region borders in place, as bright lines with a dark outline for contrast.

    Args:
        image: (height, width, 3) C-contiguous uint8 RGB.
        labels: (height, width) integer labels.
    """
    border_mask = _find_borders(labels)
    # area / border length approximates half a region's width
    region_radius = np.count_nonzero(labels) / (int(np.count_nonzero(border_mask)) or 1)
    width = max(
        1,
        round(
            min(
                labels.size**0.5 / IMAGE_SIZE_PER_LINE_WIDTH,
                region_radius / REGION_RADIUS_PER_LINE_WIDTH,
            )
        ),
    )
    if region_radius > REGION_RADIUS_PER_LINE_WIDTH or labels.size < IMAGE_SIZE_PER_LINE_WIDTH**2:
        shadow = _dilate_line(border_mask, width + 2 * max(1, width // 3))
        cv2.subtract(image, np.full(4, BORDER_SHADOW_LEVELS), dst=image, mask=shadow)
    image.reshape(-1, 3)[np.flatnonzero(_dilate_line(border_mask, width).view(bool))] = (
        BORDER_COLOUR
    )


def draw_outlines(image: np.ndarray, labels: np.ndarray, colour: tuple[int, int, int]) -> None:
    """Draw region borders in place, as lines one pixel wide that hide little of small regions.

    Args:
        image: (height, width, 3) uint8 RGB.
        labels: (height, width) integer labels.
        colour: The lines' RGB colour.
    """
    image[_find_borders(labels)] = colour


def _find_borders(labels: np.ndarray) -> np.ndarray:
    border_mask = np.zeros(labels.shape, bool)
    np.not_equal(labels[1:], labels[:-1], out=border_mask[1:])
    border_mask[:, 1:] |= labels[:, 1:] != labels[:, :-1]
    return border_mask


def _dilate_line(border_mask: np.ndarray, width: int) -> np.ndarray:
    anchor = ((width - 1) // 2, (width - 1) // 2)  # the mask marks the pixel after each border
    return cv2.dilate(border_mask.view(np.uint8), np.ones((width, width), np.uint8), anchor=anchor)


def _create_checkerboard(height: int, width: int) -> np.ndarray:
    square_size = max(4, max(height, width) // 64)
    rows, columns = (np.arange(length) // square_size % 2 == 1 for length in (height, width))
    dark, light = np.array(NODATA_GREYS, np.uint8)
    return np.where(rows[:, None] ^ columns, dark, light)
