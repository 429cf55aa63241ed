"""Intensity normalisation: from an image's dtype and units to 256 grey levels over its range.

Every encoding of an image gives the same grey levels, so later stages do not depend on it.
All image-wide parameters are in a `Normalisation`, which is estimated once and applies to any
window.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np

from segcore.core.bands import Band, resolve_bands
from segcore.core.raster import Raster, list_row_strips
from segcore.preprocessing.noise import compute_mean_difference, is_noise, is_speckled
from segcore.preprocessing.value_range import estimate_value_range

SAMPLE_PIXELS = 300_000
HEADROOM = 80  # grey levels beyond each end of the range, into which outliers are compressed
# A band's range is widened to this multiple of its noise level, at most to the widest band's range,
# so that noise is not amplified.
MIN_RANGE_TO_NOISE = 30


@dataclass(frozen=True)
class IntensityCurve:
    """The mapping of one band to grey levels: linear from `low` to `high`, then compressive."""

    low: float
    high: float
    outliers: bool = False  # whether objects lie outside the range; single pixels are clipped
    logarithmic: bool = False  # whether `low` and `high` refer to the logarithm of the values
    gamma: float = 1  # the exponent within the range; below 1 it gives dim values more levels

    def compute_grey_levels(self, values: np.ndarray) -> np.ndarray:
        """Map the range to 0..255, clipping values outside it.

        Args:
            values: (height, width) values in the file's units.

        Returns:
            (height, width) uint8 grey levels.
        """

        def scale_to_grey_levels(chunk: np.ndarray) -> np.ndarray:
            grey_levels = self.scale_linearly(chunk).clip(0, 255)
            return grey_levels if self.gamma == 1 else 255 * (grey_levels / 255) ** self.gamma

        return _map_to_uint8(values, scale_to_grey_levels)

    def compute_excess(self, values: np.ndarray) -> np.ndarray:
        """Compute the excess: the part of each value that `compute_grey_levels` clips, compressed.

        Args:
            values: (height, width) values in the file's units.

        Returns:
            (height, width) uint8 from 0 to 2 * `HEADROOM`; `HEADROOM` within the range.
        """

        def compress_excess(chunk: np.ndarray) -> np.ndarray:
            linear = self.scale_linearly(chunk).clip(-1e9, 1e9)
            excess = (linear - linear.clip(0, 255)) * self.outliers
            return HEADROOM + HEADROOM * excess / (HEADROOM + np.abs(excess))

        return _map_to_uint8(values, compress_excess)

    def scale_linearly(self, values: np.ndarray) -> np.ndarray:
        """Map the range to 0..255, without clipping, rounding or `gamma`.

        Args:
            values: Float values in the file's units.
        """
        values = _compute_logarithm(values) if self.logarithmic else values
        return (values - self.low) * (255 / (self.high - self.low or 1))


@dataclass(frozen=True)
class Normalisation:
    """The selected bands of an image and the intensity curve of each."""

    bands: tuple[int, ...]  # indices from 0
    curves: tuple[IntensityCurve, ...]
    rgb: bool
    blank: tuple[bool, ...]  # per band, whether it contains only sensor noise

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """Deserialise a normalisation.

        Args:
            fields: The result of `dataclasses.asdict`, optionally round-tripped through JSON.

        Returns:
            The equal normalisation.
        """
        curves = tuple(IntensityCurve(**curve) for curve in fields["curves"])
        return cls(tuple(fields["bands"]), curves, fields["rgb"], tuple(fields["blank"]))

    @property
    def outliers(self) -> bool:
        """Whether objects lie outside the range of any band."""
        return any(curve.outliers for curve in self.curves)

    def compute_grey_levels(self, window: Raster) -> np.ndarray:
        """Apply `IntensityCurve.compute_grey_levels` to each selected band.

        Args:
            window: The image or any window of it.

        Returns:
            (bands, height, width) uint8, 0 on nodata.
        """
        return self._map_bands(window, IntensityCurve.compute_grey_levels)

    def compute_excess(self, window: Raster) -> np.ndarray:
        """Apply `IntensityCurve.compute_excess` to each selected band.

        Args:
            window: The image or any window of it.

        Returns:
            (bands, height, width) uint8, 0 on nodata.
        """
        return self._map_bands(window, IntensityCurve.compute_excess)

    def _map_bands(
        self, window: Raster, mapping: Callable[[IntensityCurve, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        channels = window.extract_bands(self.bands)
        result = np.empty(channels.shape, np.uint8)
        for channel, curve, target in zip(channels, self.curves, result, strict=True):
            target[:] = mapping(curve, channel)
        if window.valid is not None:
            result *= window.valid
        return result


def estimate_normalisation(
    raster: Raster,
    bands: Sequence[Band] | None = None,
    intensity_range: Sequence[float] | None = None,
) -> Normalisation:
    """Estimate an image's normalisation, and cache it in `raster.estimates`.

    Args:
        raster: The image.
        bands: Band numbers from 1 or names, or None for all.
        intensity_range: The values that map to grey levels 0 and 255, or None to estimate them.

    Returns:
        The normalisation of the selected bands.
    """
    key = Normalisation, tuple(bands or ()), tuple(intensity_range or ())
    if key not in raster.estimates:
        band_indices, rgb = select_bands(raster, bands)
        stride = math.ceil(math.sqrt(math.prod(raster.shape) / SAMPLE_PIXELS))
        normalisation = _estimate_from_sample(
            raster.subsample_pixels(stride), band_indices, rgb, intensity_range
        )
        if stride > 1 and all(normalisation.blank):  # subsampling may have missed small objects
            normalisation = _estimate_from_sample(raster, band_indices, rgb, intensity_range)
        elif stride > 1 and any(normalisation.blank):
            blank = _detect_blank_bands(
                raster.extract_bands(band_indices), raster.valid, normalisation.curves, rgb
            )
            normalisation = replace(normalisation, blank=blank)
        raster.estimates[key] = normalisation
    return raster.estimates[key]


def select_bands(raster: Raster, bands: Sequence[Band] | None) -> tuple[tuple[int, ...], bool]:
    """Resolve the `bands` setting. Identical bands, such as grey stored as RGB, count as one.

    Args:
        raster: The image.
        bands: Band numbers from 1 or names, or None for all.

    Returns:
        The band indices from 0, and whether they are red, green and blue.

    Raises:
        DataError: The image lacks one of `bands`.
    """
    band_indices = tuple(number - 1 for number in resolve_bands(raster, bands))
    channels = [raster.pixels[..., band] for band in band_indices]
    if all(_are_equal(channels[0], channel, raster.valid) for channel in channels[1:]):
        return band_indices[:1], False
    if raster.rgb and band_indices[:3] == (0, 1, 2) and len(band_indices) > 3:
        extra_bands = (
            channel if raster.valid is None else channel[raster.valid] for channel in channels[3:]
        )
        # constant padding bands
        if all(extra_band.min() == extra_band.max() for extra_band in extra_bands):
            return select_bands(raster, (1, 2, 3))
    return band_indices, raster.rgb and band_indices == (0, 1, 2)


def _are_equal(first: np.ndarray, second: np.ndarray, valid: np.ndarray | None) -> bool:
    # Compare a subsample first, which already differs in almost every colour image.
    return not any(
        np.any(
            first[selection] != second[selection], where=True if valid is None else valid[selection]
        )
        for selection in (np.s_[::16, ::16], np.s_[:])
    )


def _estimate_from_sample(
    sample: Raster, bands: tuple[int, ...], rgb: bool, intensity_range: Sequence[float] | None
) -> Normalisation:
    valid = np.ones(sample.shape, bool) if sample.valid is None else sample.valid
    if not valid.any():
        return Normalisation(bands, (IntensityCurve(0, 1),) * len(bands), rgb, (True,) * len(bands))
    channels = sample.extract_bands(bands)
    if intensity_range:
        curves = [IntensityCurve(intensity_range[0], intensity_range[1])] * len(bands)
    elif rgb:  # a shared range preserves hues
        curves = [
            IntensityCurve(
                *estimate_value_range([_convert_to_signed(band, valid) for band in channels], valid)
            )
        ] * 3
    else:
        curves = _estimate_band_curves(channels, valid)
    return Normalisation(
        bands, tuple(curves), rgb, _detect_blank_bands(channels, sample.valid, curves, rgb)
    )


def _estimate_band_curves(channels: np.ndarray, valid: np.ndarray) -> list[IntensityCurve]:
    """Estimate a separate curve for each band, since their units may differ."""
    curves, noise_levels = [], []
    for channel in channels:
        values = _convert_to_float(channel, valid)
        if speckled := is_speckled(values, valid):
            values = _compute_logarithm(values)
        curve = IntensityCurve(*estimate_value_range([values], valid), logarithmic=speckled)
        curves.append(curve)
        noise_levels.append(compute_mean_difference(values.clip(curve.low, curve.high), valid))
    max_range = max(curve.high - curve.low for curve in curves)
    return [
        curve
        if curve.logarithmic or curve.high - curve.low == max_range
        else replace(
            curve,
            high=max(curve.high, curve.low + min(max_range, MIN_RANGE_TO_NOISE * noise_level)),
        )
        for curve, noise_level in zip(curves, noise_levels, strict=True)
    ]


def _detect_blank_bands(
    channels: np.ndarray, valid: np.ndarray | None, curves: Sequence[IntensityCurve], rgb: bool
) -> tuple[bool, ...]:
    noise_flags = (
        not curve.outliers and is_noise(curve.compute_grey_levels(channel), valid)
        for curve, channel in zip(curves, channels, strict=True)
    )
    return (all(noise_flags),) * 3 if rgb else tuple(noise_flags)


def _convert_to_signed(channel: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Like `_convert_to_float`, but use int16 for uint8 without nodata, to halve the memory."""
    return (
        channel.astype(np.int16)
        if channel.dtype == np.uint8 and valid.all()
        else _convert_to_float(channel, valid)
    )


def _convert_to_float(channel: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Convert to a float dtype that can represent differences of the values, with 0 on nodata."""
    values = channel if valid.all() else np.where(valid, channel, 0)
    if channel.dtype.kind != "f" and channel.dtype.itemsize <= 2:
        return values.astype(np.float32)
    return values.astype(np.float64).clip(-1e100, 1e100)


def _compute_logarithm(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, 1e-30))


def _map_to_uint8(values: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply `function` and round to uint8, through a lookup table for uint8 and uint16."""

    def apply_and_round(chunk: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # nodata pixels may be NaN or infinite
            # Add slightly more than 0.5, so that ties round equally despite encoding error.
            return (function(chunk.astype(np.float64)) + 0.501).astype(np.uint8)

    if values.dtype == np.uint8:
        return cv2.LUT(values, apply_and_round(np.arange(256)))
    result = np.empty(values.shape, np.uint8)
    table = apply_and_round(np.arange(2**16)) if values.dtype == np.uint16 else None
    for rows in list_row_strips(values.shape):
        result[rows] = apply_and_round(values[rows]) if table is None else table.take(values[rows])
    return result
