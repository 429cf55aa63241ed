"""The flow network's input: three intensity channels from an image with any number of bands."""

import math
from dataclasses import replace

import cv2
import numpy as np

from segcore.core.raster import Raster, Shape
from segcore.preprocessing.inpainting import fade_nodata
from segcore.preprocessing.intensity import HEADROOM, IntensityCurve, Normalisation
from segcore.preprocessing.resampling import resize_channels
from segcore.preprocessing.working_image import compute_level_channels, fill_nodata

_INTENSITY_RANGE = (-0.1, 1.2)  # as in training; 0 to 1 spans the image's range
_MAX_SAMPLE_VALUES = 2**17  # over all bands
_MAX_RANGE_FACTOR = 4  # by which the range of an image with few distinct values is widened
_MAX_DARK_BACKGROUND, _MIN_SIGNAL = 0.05, 0.005  # fractions of the range
_MIN_LINEAR_SIGNAL = 0.25  # of the range; a gamma brightens a lower median signal towards it
_MIN_GAMMA = 0.5
_JPEG_BLOCK_SIZE = 8  # pixels
_MIN_BLOCKINESS = 1.3  # the mean step across block edges, relative to that inside the blocks
_MAX_JPEG_CONTRAST = 5  # 8-bit levels between a 5 × 5 mean and that of its surroundings
_BRIGHTNESS_ORDER = (1, 0, 2)  # green, red and blue take the groups from the brightest down


def estimate_intensity_mapping(
    raster: Raster, normalisation: Normalisation, *, is_fixed: bool = False
) -> tuple[Normalisation, np.ndarray]:
    """Adapt an image's normalisation to the flow network, and assign its bands to three channels.

    Args:
        raster: The image, or a sample of it.
        normalisation: Its general normalisation.
        is_fixed: Whether `intensity_range` fixes the normalisation, so that it is not adapted.

    Returns:
        The adapted normalisation, and (3, bands) float32 weights.
    """
    if not is_fixed and _is_empty_jpeg(raster, normalisation.bands):
        normalisation = replace(normalisation, blank=(True,) * len(normalisation.bands))
    value_count = math.prod(raster.shape) * max(8, len(normalisation.bands))
    sample = raster.subsample_pixels(math.ceil(math.sqrt(value_count / _MAX_SAMPLE_VALUES)))
    valid = np.ones(sample.shape, bool) if sample.valid is None else sample.valid
    if not valid.any():
        sample, valid = raster, raster.valid if raster.valid is not None else valid
    bands = sample.extract_bands(normalisation.bands)[:, valid].astype(float).clip(-1e100, 1e100)
    if not bands.size:
        return normalisation, np.zeros((3, len(bands)), np.float32)
    pairs = zip(normalisation.curves, bands, strict=True)
    values = np.array([curve.scale_linearly(band) / 255 for curve, band in pairs])
    if normalisation.rgb:  # a shared curve preserves hues
        curves = [_adapt_curve(normalisation.curves[0], values.max(axis=0))] * 3
        band_weights = np.eye(3, dtype=np.float32)
    else:
        curves = list(map(_adapt_curve, normalisation.curves, values))
        band_weights = _assign_bands(values.clip(0, 1), normalisation.blank)
    return normalisation if is_fixed else replace(normalisation, curves=tuple(curves)), band_weights


def convert_to_intensities(
    level_channels: np.ndarray,
    valid: np.ndarray | None,
    normalisation: Normalisation,
    band_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill nodata, and mix grey levels into three channels.

    Args:
        level_channels: The result of `compute_level_channels`, at any resolution.
        valid: (height, width) bool, or None if all pixels are valid.
        normalisation: The one from `estimate_intensity_mapping`, which produced `level_channels`.
        band_weights: The weights from `estimate_intensity_mapping`.

    Returns:
        (3, height, width) float32 intensities, and the mask from `fill_nodata`.
    """
    level_channels, valid = fill_nodata(level_channels, valid)
    band_count = len(normalisation.bands)
    intensities = np.zeros((3, *valid.shape), np.float32)
    for channel, band in np.argwhere(band_weights):
        grey_levels = level_channels[band].astype(np.float32)
        if normalisation.outliers:
            grey_levels += level_channels[band_count + band] - np.float32(HEADROOM)
        intensities[channel] += grey_levels * np.float32(band_weights[channel, band] / 255)
    return intensities.clip(*_INTENSITY_RANGE, out=intensities), valid


def convert_raster_to_intensities(
    raster: Raster, normalisation: Normalisation, band_weights: np.ndarray, shape: Shape
) -> np.ndarray:
    """Compute the flow network's input from source pixels, with nodata faded out.

    Args:
        raster: The image or a window of it.
        normalisation: The normalisation from `estimate_intensity_mapping`.
        band_weights: Its weights.
        shape: The (height, width) to resize to.

    Returns:
        (3, height, width) float32 intensities.
    """
    level_channels, valid = resize_channels(
        compute_level_channels(raster, normalisation), raster.valid, shape
    )
    return fade_nodata(*convert_to_intensities(level_channels, valid, normalisation, band_weights))


def _is_empty_jpeg(raster: Raster, bands: tuple[int, ...]) -> bool:
    """Whether JPEG's blocks are the only structure. Stretched, they would pass for objects."""
    if (
        raster.pixels.dtype != np.uint8
        or min(raster.shape) < 4 * _JPEG_BLOCK_SIZE
        or len(bands) > 3
    ):
        return False
    # Crop so that the differences between neighbouring pixels fill whole blocks.
    height, width = (size - (size - 1) % _JPEG_BLOCK_SIZE for size in raster.shape)
    pixels = raster.pixels[:height, :width, bands[len(bands) // 2]]
    ratios = []
    for channel in (pixels, pixels.T):
        row_step = channel.size // 2**16 | 1  # odd, so that the rows cover all phases of a block
        steps = np.abs(np.diff(channel[::row_step].astype(np.int16)))
        by_phase = steps.reshape(-1, _JPEG_BLOCK_SIZE).mean(axis=0)
        ratios.append(by_phase.max() / (np.median(by_phase) + 1e-9))
    if min(ratios) < _MIN_BLOCKINESS or pixels.max() <= 1:  # a mask may have aligned edges
        return False
    for band in bands:
        channel = raster.pixels[..., band].astype(np.float32)
        detail = cv2.blur(channel, (5, 5)) - cv2.blur(channel, (25, 25))
        if np.abs(detail[12:-12, 12:-12]).max() > _MAX_JPEG_CONTRAST:
            return False
    return True


def _adapt_curve(curve: IntensityCurve, values: np.ndarray) -> IntensityCurve:
    """Adapt `curve` to a sample of `values`, in which 0 to 1 is its range."""
    values = values.clip(0, _MAX_RANGE_FACTOR)
    # With few photons the range may span one to three counts, which would saturate every object.
    distinct = np.unique(values)
    if curve.outliers and distinct[-1] > 1 and 3 < len(distinct) <= 3 * _MAX_RANGE_FACTOR + 1:
        return replace(curve, high=curve.low + (curve.high - curve.low) * float(distinct[-1]))
    # Objects on a nearly black background may be a hundred times dimmer than the brightest. The
    # gamma also widens outlines, so it applies only if much of the signal is dim.
    low, background = np.quantile(values, [0.16, 0.5])
    noise_std = background - low  # a Gaussian's 16th percentile is one std below its median
    signal = values[values > background + max(4 * noise_std, _MIN_SIGNAL)]
    if background > _MAX_DARK_BACKGROUND or not signal.size:
        return curve
    median = min(float(np.median(signal)), _MIN_LINEAR_SIGNAL)
    gamma = max(math.log(_MIN_LINEAR_SIGNAL) / math.log(median), _MIN_GAMMA)
    return replace(curve, gamma=round(gamma, 1))


def _assign_bands(values: np.ndarray, blank: tuple[bool, ...]) -> np.ndarray:
    """Return weights that keep different stains apart, from (bands, samples) `values`.

    One band is repeated as grey. Several are ordered by their means, so their order in the file is
    irrelevant. Of more than three, the most correlated ones are averaged.
    """
    weights = np.zeros((3, len(values)), np.float32)
    bands = np.flatnonzero(np.logical_not(blank))
    if len(bands) <= 1:
        weights[:, bands] = 1
        return weights
    bands = bands[np.argsort(-values[bands].mean(axis=1), kind="stable")]
    groups = _group_bands(values[bands]) if len(bands) > 3 else np.arange(len(bands))
    for channel, group in zip(_BRIGHTNESS_ORDER, np.unique(groups), strict=False):
        weights[channel, bands[groups == group]] = 1 / np.count_nonzero(groups == group)
    return weights


def _group_bands(samples: np.ndarray) -> np.ndarray:
    """Label each row of (bands, values) with the nearest of three farthest-point seed rows."""
    deviations = samples - samples.mean(axis=1, keepdims=True)
    deviations /= np.linalg.norm(deviations, axis=1, keepdims=True) + 1e-9
    seeds = [0]
    for _ in range(2):
        seeds.append(int((deviations @ deviations[seeds].T).max(axis=1).argmin()))
    return (deviations @ deviations[sorted(seeds)].T).argmax(axis=1)
