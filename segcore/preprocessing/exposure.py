"""Gamma correction of underexposed photos, whose boundaries people perceive regardless."""

import cv2
import numpy as np

from segcore.preprocessing.working_image import is_outlier

_TARGET_LIGHTNESS = 45  # the mean L of a typical photo
_GAMMAS = np.linspace(1, 0.35, 14)  # discrete, so small changes to an image rarely alter it
_BLACK_OFFSET = 0.3  # in L units; keeps the curve's slope finite at black
_SAMPLE_PIXELS = 2000


def estimate_gamma(lightness: np.ndarray, valid: np.ndarray) -> float:
    """Find the gamma closest to 1 that raises the mean lightness to `_TARGET_LIGHTNESS`.

    Args:
        lightness: (height, width) L values.
        valid: (height, width) bool, False on nodata.

    Returns:
        A gamma from 0.35 to 1; 1 means no correction.
    """
    stride = max(1, round((lightness.size / _SAMPLE_PIXELS) ** 0.5))
    sample = lightness[::stride, ::stride][valid[::stride, ::stride]]
    sample = sample[~is_outlier(sample)].clip(0)
    if not sample.any():
        return 1
    sufficient_gammas = (
        gamma
        for gamma in _GAMMAS
        if _evaluate_gamma_curve(sample, gamma)[0].mean() >= _TARGET_LIGHTNESS
    )
    return float(next(sufficient_gammas, _GAMMAS[-1]))


def apply_gamma(lab: np.ndarray, gamma: float) -> np.ndarray:
    """Approximate, in Lab space, a gamma correction of red, green and blue.

    Args:
        lab: (3, height, width) float32 L, a and b.
        gamma: The exponent; values below 1 brighten.

    Returns:
        An array like `lab`; `lab` itself if `gamma` is 1.
    """
    if gamma == 1:
        return lab
    clipped = lab[0].clip(0, 100)
    lightness, slope = _evaluate_gamma_curve(clipped, gamma)
    return np.stack([lightness + (lab[0] - clipped), lab[1] * slope, lab[2] * slope])


def _evaluate_gamma_curve(lightness: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the corrected lightness, from 0 to 100, and the curve's slope at each value."""
    gamma, shifted = float(gamma), lightness + _BLACK_OFFSET
    gain = 100 / ((100 + _BLACK_OFFSET) ** gamma - _BLACK_OFFSET**gamma)
    scaled_power = cv2.pow(shifted, gamma).reshape(lightness.shape) * gain
    return scaled_power - gain * _BLACK_OFFSET**gamma, gamma * scaled_power / shifted
