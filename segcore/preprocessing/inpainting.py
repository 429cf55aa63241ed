"""Filling nodata so that an object which it cuts keeps a closed outline."""

import cv2
import numpy as np

from segcore.preprocessing.resampling import find_nearest_valid

FADE_DISTANCE = 4  # working pixels; a sharper edge gives false objects along the nodata
MEAN_KERNEL_SIZE = (65, 65)  # working pixels, within a tile's halo so that tiles agree


def fade_nodata(channels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Fade nodata pixels to the local mean of the valid ones.

    Repeating the nearest valid value extends a cut object into a stripe, which is not detected.

    Args:
        channels: (channels, height, width) float32, with the nearest valid value on nodata.
        valid: (height, width) bool.

    Returns:
        An array like `channels`, unchanged where `valid`.
    """
    if valid.all() or not valid.any():
        return channels
    nearest, distance = find_nearest_valid(valid)
    weights = valid.astype(np.float32)
    sums = np.stack([cv2.blur(channel * weights, MEAN_KERNEL_SIZE) for channel in channels])
    means = sums.reshape(len(sums), -1).take(nearest, axis=1)
    means /= cv2.blur(weights, MEAN_KERNEL_SIZE).take(nearest)
    return channels + np.minimum(distance / FADE_DISTANCE, 1) * (means - channels)
