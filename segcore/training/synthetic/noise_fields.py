"""Spatially correlated random fields, and smoothing."""

import cv2
import numpy as np


def generate_smooth_noise(rng: np.random.Generator, size: int, spacing: float) -> np.ndarray:
    """Generate value noise: Gaussian samples on a grid, interpolated bicubically.

    Args:
        rng: The random generator.
        size: The height and width, in pixels.
        spacing: The approximate grid spacing, in pixels.

    Returns:
        (size, size) float32.
    """
    knots = rng.standard_normal((int(size / spacing) + 2,) * 2, np.float32)
    return cv2.resize(knots, (size, size), interpolation=cv2.INTER_CUBIC)


def generate_fractal_noise(rng: np.random.Generator, size: int, spacing: float) -> np.ndarray:
    """Sum octaves of smooth noise, with spacings from `spacing` down to 1 or 2 pixels.

    Args:
        rng: The random generator.
        size: The height and width, in pixels.
        spacing: The grid spacing of the coarsest octave, in pixels.

    Returns:
        (size, size) float32, with a standard deviation of about 1.
    """
    spacings = spacing / 2.2 ** np.arange(max(1, np.log(spacing / 1.2) // np.log(2.2) + 1))
    amplitudes = (spacings / spacing) ** rng.uniform(-0.2, 1)
    total = sum(
        amplitude * generate_smooth_noise(rng, size, octave_spacing)
        for amplitude, octave_spacing in zip(amplitudes.tolist(), spacings, strict=True)
    )
    return np.asarray(total / np.linalg.norm(amplitudes), np.float32)


def warp_randomly(
    rng: np.random.Generator, image: np.ndarray, displacement: float, spacing: float
) -> np.ndarray:
    """Apply a smooth random displacement field, with nearest-neighbour sampling.

    Args:
        rng: The random generator.
        image: (size, size) float32 values or labels.
        displacement: The typical displacement, in pixels.
        spacing: The correlation length of the displacements, in pixels.

    Returns:
        The warped image.
    """
    rows, columns = np.indices(image.shape, np.float32)
    x, y = (
        coordinates + np.float32(displacement) * generate_smooth_noise(rng, len(image), spacing)
        for coordinates in (columns, rows)
    )
    return cv2.remap(image, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian filter.

    Args:
        image: (height, width) or (height, width, channels) values of any dtype.
        sigma: The standard deviation, in pixels.

    Returns:
        The float32 result.
    """
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma)
