"""The input of every method: resized, in perceptual units, with nodata filled."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from segcore.core.bands import Band
from segcore.core.raster import Raster
from segcore.preprocessing.colour import grey_to_lightness, rgb_to_lab
from segcore.preprocessing.intensity import HEADROOM, Normalisation, estimate_normalisation
from segcore.preprocessing.resampling import (
    compute_downscale_factor,
    find_nearest_valid,
    resize_channels,
    scale_shape,
)

MAX_FILLED_HOLE_AREA = 32  # working pixels
_MAX_CACHED_VALUES = 5_000_000  # a working image with more values is not kept with its raster


@dataclass(frozen=True)
class WorkingImage:
    """Channels in Lab-like units, where 100 spans the image's range.

    RGB gives L, a and b; grey gives L; any other set of bands gives one channel each. Outliers,
    such as a scale bar, lie up to 32 units below 0 or above 100. Invalid pixels hold the nearest
    valid value, so filters find no edge there. Small nodata holes count as valid until
    `upsample_labels` restores them. An image without structure, such as pure sensor noise, is
    constant.
    """

    channels: np.ndarray  # (channels, height, width) float32, C-contiguous
    valid: np.ndarray  # (height, width) bool
    is_lab: bool  # whether the channels are L, a and b
    scale: float  # working pixels per source pixel, along one axis

    @property
    def shape(self) -> tuple[int, int]:
        return self.channels.shape[1], self.channels.shape[2]

    @property
    def outliers(self) -> np.ndarray:
        """(height, width) mask of pixels outside the range, which image statistics exclude."""
        return np.any(is_outlier(self.channels[: 1 if self.is_lab else None]), axis=0)


def is_outlier(lightness: np.ndarray) -> np.ndarray:
    """Mask the values outside the image's range.

    Args:
        lightness: Values of L, or of a non-RGB channel, of any shape.

    Returns:
        A bool array of the same shape.
    """
    return np.abs(lightness - 50) > 50.5


def prepare_image(
    raster: Raster,
    *,
    bands: Sequence[Band] | None = None,
    intensity_range: Sequence[float] | None = None,
    megapixels: float | None = None,
    scale: float | None = None,
) -> WorkingImage:
    """Resize and normalise an image.

    Args:
        raster: The source image.
        bands: Band numbers from 1 or names, or None for all.
        intensity_range: The values that map to 0 and 100, or None to estimate them.
        megapixels: The area to which a larger image is downsampled.
        scale: Working pixels per source pixel; overrides `megapixels`.

    Returns:
        The working image.
    """
    scale = scale or compute_downscale_factor(raster.shape, megapixels)
    return normalise_raster(raster, estimate_normalisation(raster, bands, intensity_range), scale)


def normalise_raster(
    raster: Raster, normalisation: Normalisation, scale: float = 1
) -> WorkingImage:
    """Resize an image and apply a given normalisation.

    Args:
        raster: The source image. A small result is cached in `raster.estimates`.
        normalisation: The bands and their intensity curves.
        scale: Working pixels per source pixel.

    Returns:
        The working image.
    """
    key, shape = (normalisation, scale), scale_shape(raster.shape, scale)
    if key in raster.estimates:
        return raster.estimates[key]
    level_channels, valid = resize_channels(
        compute_level_channels(raster, normalisation), raster.valid, shape
    )
    image = convert_to_lab_units(
        level_channels, valid, normalisation, 1.0 if shape == raster.shape else scale
    )
    if image.channels.size <= _MAX_CACHED_VALUES:
        raster.estimates[key] = image
    return image


def compute_level_channels(raster: Raster, normalisation: Normalisation) -> np.ndarray:
    """Compute the 8-bit channels on which resizing operates.

    Args:
        raster: The image or any window of it.
        normalisation: The bands and their intensity curves.

    Returns:
        (channels, height, width) uint8: each band's grey levels, followed by each band's excess
        (see `IntensityCurve.compute_excess`) if the image has outliers.
    """
    level_channels = normalisation.compute_grey_levels(raster)
    level_channels[list(normalisation.blank)] = 0
    return (
        np.concatenate([level_channels, normalisation.compute_excess(raster)])
        if normalisation.outliers
        else level_channels
    )


def convert_to_lab_units(
    level_channels: np.ndarray, valid: np.ndarray | None, normalisation: Normalisation, scale: float
) -> WorkingImage:
    """Fill nodata and convert grey levels to Lab-like units.

    Args:
        level_channels: The result of `compute_level_channels`, at the working resolution.
        valid: (height, width) bool, or None if all pixels are valid.
        normalisation: The normalisation that produced `level_channels`.
        scale: Working pixels per source pixel.

    Returns:
        The working image.
    """
    level_channels, valid = fill_nodata(level_channels, valid)
    grey_levels, excess = np.split(level_channels, [len(normalisation.bands)])
    channels = rgb_to_lab(grey_levels) if normalisation.rgb else grey_to_lightness(grey_levels)
    if normalisation.outliers:
        excess = excess.mean(0, np.float32, keepdims=True) if normalisation.rgb else excess
        channels[: len(excess)] += (excess - np.float32(HEADROOM)) * (100 / 255)
    return WorkingImage(channels, valid, normalisation.rgb, scale)


def fill_nodata(channels: np.ndarray, valid: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Give each nodata pixel the nearest valid value.

    Args:
        channels: (channels, height, width) values.
        valid: (height, width) bool, or None if all pixels are valid.

    Returns:
        The filled channels, and a (height, width) mask in which small holes count as valid.
    """
    if valid is None:
        return channels, np.ones(channels.shape[1:], bool)
    if not valid.any():
        return channels, valid
    filled = channels.reshape(len(channels), -1).take(find_nearest_valid(valid)[0], axis=1)
    return filled, _fill_small_holes(valid)


def _fill_small_holes(valid: np.ndarray) -> np.ndarray:
    """Mark small holes valid, since methods treat nodata, even one NaN, as an image border."""
    _, holes, statistics, _ = cv2.connectedComponentsWithStats(
        (~valid).view(np.uint8), connectivity=4
    )
    is_small = statistics[:, cv2.CC_STAT_AREA] <= min(MAX_FILLED_HOLE_AREA, valid.size // 500)
    return valid | is_small.take(np.asarray(holes, np.int32))
