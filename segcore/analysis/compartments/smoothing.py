"""Gaussian smoothing of a block."""

import math

import cv2
import numpy as np

_TRUNCATION = 3  # the kernel's radius, in standard deviations


def smooth_block(values: np.ndarray, sigma: float, spacing: np.ndarray) -> np.ndarray:
    """Convolve with a Gaussian that is isotropic in space. Values outside the block count as 0.

    Args:
        values: (planes, height, width) float32.
        sigma: The standard deviation, in pixels.
        spacing: (3,) spacing along Z, Y and X, in pixels.

    Returns:
        A new array like `values`.
    """
    z_kernel, y_kernel, x_kernel = (
        cv2.getGaussianKernel(2 * math.ceil(_TRUNCATION * each) + 1, each, cv2.CV_32F)
        for each in sigma / spacing
    )
    result = np.empty_like(values)
    for plane, output in zip(values, result, strict=True):
        cv2.sepFilter2D(plane, -1, x_kernel, y_kernel, output, borderType=cv2.BORDER_CONSTANT)
    if len(values) == 1:
        return result
    flat = result.reshape(len(values), -1)
    return cv2.filter2D(flat, -1, z_kernel, borderType=cv2.BORDER_CONSTANT).reshape(values.shape)


def smooth_masked(
    values: np.ndarray, mask: np.ndarray, sigma: float, spacing: np.ndarray
) -> np.ndarray:
    """Smooth by normalised convolution, so that pixels outside a mask have no effect.

    Args:
        values: (planes, height, width) float32.
        mask: A bool array of that shape.
        sigma: As in `smooth_block`, like `spacing`.
    """
    weights = smooth_block(mask.astype(np.float32), sigma, spacing)
    return smooth_block(values * mask, sigma, spacing) / np.maximum(weights, np.float32(1e-6))
