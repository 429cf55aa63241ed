"""Gaussian gradient magnitude of multichannel images."""

import cv2
import numpy as np


def compute_gradient_magnitude(
    channels: np.ndarray, sigma: float, kernel_size: int = 0
) -> np.ndarray:
    """Compute the Euclidean norm of the Sobel gradient over all Gaussian-blurred channels.

    Args:
        channels: (channels, height, width) float32 values.
        sigma: The standard deviation of the Gaussian, in pixels.
        kernel_size: The odd edge length of the Gaussian kernel in pixels; 0 derives it from
            `sigma`.

    Returns:
        (height, width) float32 magnitudes, in channel units per pixel.
    """
    squared_sum = np.zeros(channels.shape[1:], np.float32)
    for channel in channels:
        blurred = cv2.GaussianBlur(channel, (kernel_size, kernel_size), sigma)
        for dx in (0, 1):
            cv2.accumulateSquare(cv2.Sobel(blurred, -1, dx, 1 - dx, scale=1 / 8), squared_sum)
    return np.sqrt(squared_sum, out=squared_sum)
