"""Conversion between 8-bit sRGB and CIE Lab (D65) with lookup tables.

OpenCV's sRGB to Lab conversion takes 40 ms per process to build its tables, and its error is up
to 0.3 Lab units.
"""

from functools import cache

import cv2
import numpy as np

from segcore.core.raster import list_row_strips

_UINT16_MAX = 2**16 - 1
_RGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_RGB_TO_RELATIVE_XYZ = _RGB_TO_XYZ / _RGB_TO_XYZ.sum(axis=1, keepdims=True)


def grey_to_lightness(channels: np.ndarray) -> np.ndarray:
    """Convert grey levels to CIE lightness.

    Args:
        channels: (channels, height, width) uint8.

    Returns:
        Float32 L values from 0 to 100, of the same shape.
    """
    table = (
        (116 * _compute_lab_response(_build_linear_table()) - 16).clip(0, 100).astype(np.float32)
    )
    return np.stack([cv2.LUT(channel, table) for channel in channels])


def rgb_to_lab(channels: np.ndarray) -> np.ndarray:
    """Convert sRGB to CIE Lab.

    Args:
        channels: (3, height, width) uint8 red, green and blue.

    Returns:
        (3, height, width) float32 L, a and b.
    """
    to_linear = np.rint(_build_linear_table() * _UINT16_MAX).astype(np.uint16)
    lab = np.empty(channels.shape, np.float32)
    for rows in list_row_strips(channels.shape[1:]):
        linear = cv2.LUT(cv2.merge(list(channels[:, rows])), to_linear)
        xyz = cv2.split(cv2.transform(linear, _RGB_TO_RELATIVE_XYZ))
        x, y, z = (_build_response_table().take(channel, mode="wrap") for channel in xyz)
        np.maximum(116 * y - 16, 0, out=lab[0, rows])
        np.multiply(x - y, 500, out=lab[1, rows])
        np.multiply(y - z, 200, out=lab[2, rows])
    return lab


def lab_to_rgb(lab: np.ndarray) -> np.ndarray:
    """Convert CIE Lab to sRGB with OpenCV, which is accurate enough in this direction.

    Args:
        lab: (3, height, width) float32 L, a and b.

    Returns:
        (height, width, 3) float32 values from 0 to 1.
    """
    return cv2.cvtColor(cv2.merge(list(lab)), cv2.COLOR_Lab2RGB)


@cache
def _build_linear_table() -> np.ndarray:
    """Return the linear intensity, from 0 to 1, of each 8-bit sRGB level."""
    encoded = np.arange(256) / 255
    return np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)


def _compute_lab_response(luminance: np.ndarray) -> np.ndarray:
    """Apply the nonlinear function f(t) of the CIE Lab definition."""
    return np.where(
        luminance > (6 / 29) ** 3, np.cbrt(luminance), luminance * (29 / 6) ** 2 / 3 + 4 / 29
    )


@cache
def _build_response_table() -> np.ndarray:
    return _compute_lab_response(np.arange(_UINT16_MAX + 1) / _UINT16_MAX).astype(np.float32)
