"""What all blocks of a volume share: its fading with depth, and its anisotropy."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

from segcore.core.image import Image
from segcore.core.raster import Raster
from segcore.methods.model_based.image_statistics import ImageStatistics, compute_image_statistics
from segcore.preprocessing.intensity import Normalisation
from segcore.tiling.sampling import ImageSample

_PEAK_PERCENTILE = 99.9
_MAX_PEAK = 3  # in multiples of the image's range, so that bright debris dims nothing further
_MAX_GAIN = 5  # relative to the brightest plane
_FULL_NOISE_FRACTION = 0.3  # of the variance within an object, at which denoising is strongest
_SAMPLE_DEPTH, _SAMPLE_SIZE = 64, 256  # of the subvolume from which anisotropy is estimated
_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48])  # voxels
_ANISOTROPY_RANGE = (0.5, 20)


@dataclass(frozen=True)
class VolumeStatistics(ImageStatistics):
    """The statistics of an image whose Z axis is segmented as a volume."""

    peaks: np.ndarray  # (planes,) a high percentile of each plane; 0 to 1 spans the image's range
    variogram: np.ndarray  # (2, lags) mean squared differences along Z and in XY; NaN if too short

    def compute_gains(self, plane_indices: np.ndarray, z_diameter: float) -> np.ndarray:
        """Compute the factors that compensate for the fading of one volume with depth.

        A plane is compared with the brightest one within an object's reach, so that the
        out-of-focus light above and below an object stays dim.

        Args:
            plane_indices: (depth,) indices of the volume's planes.
            z_diameter: The typical object's extent, in planes.

        Returns:
            (depth,) factors that bring those peaks to the top of the range.
        """
        size = 2 * math.ceil(1.5 * z_diameter) + 1
        peaks = self.peaks[plane_indices].clip(max(self.peaks.max(), 1) / _MAX_GAIN)
        return 1 / ndimage.uniform_filter1d(ndimage.maximum_filter1d(peaks, size), size)

    def estimate_noise(self, diameter: float) -> float:
        """Estimate the need for denoising, from 0 to 1.

        Args:
            diameter: The typical object's diameter in pixels.
        """
        in_plane = np.nan_to_num(np.fmax.accumulate(self.variogram[1]))
        nugget = 2 * in_plane[0] - in_plane[1]  # extrapolated to a lag of 0
        fraction = nugget / max(np.interp(diameter / 2, _LAGS, in_plane), 1e-12)
        return float(np.clip(fraction / _FULL_NOISE_FRACTION, 0, 1))

    def estimate_depth_variation(self, diameter: float) -> float:
        """Compare the signal's change along Z with its change over an object's radius in XY.

        Args:
            diameter: The typical object's diameter in pixels.

        Returns:
            The ratio of the mean squared differences above the noise, at the best lag along Z.
            It is near 0 if objects extend through all planes, and near 1 otherwise.
        """
        along_z, in_plane = np.nan_to_num(np.fmax.accumulate(self.variogram, axis=1))
        change = np.interp(diameter / 2, _LAGS, in_plane) - in_plane[0]
        return float((along_z[-1] - in_plane[0]) / change) if change > 0 else 1

    def estimate_anisotropy(self, diameter: float) -> float:
        """Estimate the Z spacing in pixels, assuming that objects are as deep as they are wide.

        Args:
            diameter: The typical object's diameter in pixels.

        Returns:
            The ratio of the lags in XY and along Z at which the signal changes equally.
        """
        along_z, in_plane = (np.fmax.accumulate(row) for row in self.variogram)
        if not np.isfinite(self.variogram[:, 0]).all() or in_plane[-1] <= in_plane[0]:
            return 1
        lag = np.clip(diameter / 3, 2, _LAGS[-1])
        # The noise contributes equally at every lag, so the curve starts from its level.
        noise = min(in_plane[0], along_z[0])
        difference = np.interp(lag, _LAGS, in_plane)
        if difference >= along_z[-1]:  # the stack is too short to reach it, so `lag` is reduced
            lag = np.interp(along_z[-1], in_plane, _LAGS)
            z_lag = _LAGS[np.nanargmax(self.variogram[0])]
            return float(np.clip(lag / z_lag, 1, _ANISOTROPY_RANGE[1]))
        z_lag = np.interp(difference, [noise, *along_z], [0, *_LAGS])
        return float(np.clip(lag / max(z_lag, 1e-3), *_ANISOTROPY_RANGE))


def compute_volume_statistics(image: Image, **arguments: Any) -> ImageStatistics:
    """Compute an image's statistics, and those of its volumes if it has a Z axis.

    Args:
        image: The image.
        **arguments: The other arguments of `compute_image_statistics`.

    Returns:
        A `VolumeStatistics`, or plain statistics if there is no Z axis.
    """
    if "Z" not in image.axes.names:
        return compute_image_statistics(image, **arguments)
    # The flow network would measure a haze of out-of-focus light as one large object.
    arguments["objects_model"] = None
    statistics = compute_image_statistics(image, **arguments)
    normalisation, sample = Normalisation.from_fields(statistics.normalisation), ImageSample(image)
    peaks, centres = np.zeros(image.plane_count), []
    for plane in range(image.plane_count):
        smooth = cv2.blur(_compute_brightness(sample.read_overview(plane), normalisation), (3, 3))
        peaks[plane] = np.percentile(smooth, _PEAK_PERCENTILE)
        centres.append(np.unravel_index(smooth.argmax(), smooth.shape))
    brightest = int(peaks.argmax())
    frames = image.axes.group_planes("Z")
    frame, z = np.argwhere(frames == brightest)[0]
    rows, columns = (
        _centre_span(int(centre) * sample.reduction, _SAMPLE_SIZE, size)
        for centre, size in zip(centres[brightest], image.shape, strict=True)
    )
    planes = frames[frame, _centre_span(z, _SAMPLE_DEPTH, frames.shape[1])].tolist()
    rasters = (image.read((rows, columns), plane=plane) for plane in planes)
    subvolume = np.stack([_compute_brightness(raster, normalisation) for raster in rasters])
    return VolumeStatistics(
        **vars(statistics), peaks=peaks, variogram=_compute_variogram(subvolume)
    )


def _compute_brightness(raster: Raster, normalisation: Normalisation) -> np.ndarray:
    """Return the (height, width) maximum over the bands, where 0 to 1 spans each band's range."""
    brightness = np.zeros(raster.shape, np.float32)
    bands = zip(normalisation.bands, normalisation.curves, normalisation.blank, strict=True)
    for band, curve, is_blank in bands:
        if not is_blank:
            levels = curve.scale_linearly(raster.pixels[..., band].astype(float))
            np.fmax(brightness, np.minimum(levels / 255, _MAX_PEAK), out=brightness)
    return brightness if raster.valid is None else brightness * raster.valid


def _centre_span(centre: int, length: int, size: int) -> slice:
    start = max(0, min(int(centre) - length // 2, size - length))
    return slice(start, start + length)


def _compute_variogram(volume: np.ndarray) -> np.ndarray:
    """Return (2, lags) mean squared differences of a (depth, height, width) array."""
    result = np.full((2, len(_LAGS)), np.nan)
    along_z, along_y = (np.ascontiguousarray(volume[..., ::4].swapaxes(0, a)) for a in (0, 1))
    for row, values in zip(result, (along_z, along_y), strict=True):
        for index, lag in enumerate(_LAGS[len(values) >= 2 * _LAGS]):
            row[index] = np.square(values[lag:] - values[:-lag]).mean()
    return result
