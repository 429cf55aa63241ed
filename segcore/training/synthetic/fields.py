"""Random fields and filters that the renderers share. All images are square float32."""

import cv2
import numpy as np
from numpy.random import Generator

from segcore.training.synthetic.noise_fields import generate_fractal_noise, generate_smooth_noise


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return `image` as float32 after a Gaussian filter of `sigma` pixels."""
    image = image.astype(np.float32)
    if sigma < 5:
        return cv2.GaussianBlur(image, (0, 0), max(sigma, 0.1))
    reduced = cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return cv2.resize(blur(reduced, sigma / 4), image.shape[1::-1])


def draw_amount(rng: Generator, maximum: float, probability: float = 1) -> float:
    """Return a uniform value from 0 to `maximum`, or else 0.

    Args:
        rng: The source of randomness.
        maximum: The upper bound.
        probability: The probability of a nonzero value.
    """
    return rng.uniform(0, maximum) * (rng.random() < probability)


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a value whose logarithm is uniform.

    Args:
        rng: The source of randomness.
        low: The positive lower bound.
        high: The upper bound.
    """
    return float(low * (high / low) ** rng.random())


def draw_gains(rng: Generator, labels: np.ndarray, sigma: float) -> np.ndarray:
    """Return an image with one log-normal factor for each label.

    Args:
        rng: The source of randomness.
        labels: (size, size) integer labels.
        sigma: The standard deviation of a factor's logarithm.
    """
    return rng.lognormal(0, sigma, labels.max() + 1).astype(np.float32)[labels]


def draw_noise(rng: Generator, size: int, wavelength: float) -> np.ndarray:
    """Return (size, size) fractal noise with a standard deviation of about 1.

    Args:
        rng: The source of randomness.
        size: The edge length in pixels.
        wavelength: The approximate longest wavelength in pixels.
    """
    return generate_fractal_noise(rng, size, max(1.5, wavelength * rng.uniform(0.6, 1.6)))


def draw_spots(rng: Generator, size: int, count: float, sigma: float) -> np.ndarray:
    """Return a (size, size) image of Gaussian spots, with peaks up to 1.

    Args:
        rng: The source of randomness.
        size: The edge length in pixels.
        count: The expected number of spots.
        sigma: A spot's standard deviation in pixels.
    """
    impulses = np.zeros((size, size), np.float32)
    rows, columns = rng.integers(size, size=(2, rng.poisson(count)))
    impulses[rows, columns] = rng.uniform(0.3, 1, len(rows))
    sigma = max(sigma, 0.6)
    return blur(impulses, sigma) * np.float32(2 * np.pi * sigma**2)


def draw_fibers(rng: Generator, size: int, angles: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a (size, size) image of streaks, with a standard deviation of about 1.

    Args:
        rng: The source of randomness.
        size: The edge length in pixels.
        angles: The direction of the streaks in radians, indexed by label.
        labels: (size, size) integer labels.
    """
    y, x = np.indices((size, size), np.float32)
    cos, sin = (function(angles).astype(np.float32)[labels] for function in (np.cos, np.sin))
    bend = rng.uniform(0, 10) * generate_smooth_noise(rng, size, rng.uniform(25, 80))
    along = (x * cos + y * sin) / np.float32(rng.uniform(8, 40))
    across = (y * cos - x * sin + bend) / np.float32(rng.uniform(1.2, 3.5))
    knots = rng.standard_normal((128, 128), np.float32)
    return cv2.remap(
        knots,
        along + 7 * labels.astype(np.float32) % 128,
        across,
        cv2.INTER_CUBIC,
        borderMode=cv2.BORDER_WRAP,
    )


def draw_curves(rng: Generator, size: int, count: int, length: float, width: int) -> np.ndarray:
    """Return a (size, size) image of smooth random curves, from 0 to 1.

    Args:
        rng: The source of randomness.
        size: The edge length in pixels.
        count: The number of curves.
        length: A curve's approximate length in pixels.
        width: Its width in pixels.
    """
    canvas = np.zeros((size, size), np.uint8)
    for _ in range(count):
        headings = rng.uniform(0, 2 * np.pi) + rng.normal(0, rng.uniform(0, 0.35), 12).cumsum()
        steps = (
            np.column_stack([np.cos(headings), np.sin(headings)]) * length * rng.uniform(0.03, 0.12)
        )
        points = (16 * (rng.uniform(0, size, 2) + steps.cumsum(0))).astype(np.int32)
        cv2.polylines(canvas, [points], False, int(rng.integers(70, 256)), width, cv2.LINE_AA, 4)
    return canvas / np.float32(255)


def draw_texture(rng: Generator, size: int, wavelength: float) -> np.ndarray:
    """Return a random surface texture of deviation about 1: mottled, fibrous, woven or speckled.

    Args:
        rng: The source of randomness.
        size: The edge length in pixels.
        wavelength: The approximate longest wavelength of its noise, in pixels.
    """
    noise = draw_noise(rng, size, wavelength)
    match rng.integers(7):
        case 0:
            zeros = np.zeros((size, size), np.int32)
            return 0.4 * noise + draw_fibers(rng, size, rng.uniform(0, np.pi, 1), zeros)
        case 1:
            return 0.5 * noise + rng.choice([-4, 4]) * draw_spots(
                rng, size, size**2 / rng.uniform(25, 500), rng.uniform(0.5, 1)
            )
        case 2:
            return 0.5 * noise + rng.choice([-3, 3]) * draw_curves(
                rng, size, int(rng.integers(2, 40)), size / 2, 1
            )
        case 3:
            return 2 * np.abs(noise) - 1.3
        case 4:
            y, x = np.indices((size, size), np.float32)
            wave = np.exp(1j * rng.uniform(0, np.pi)) * 2 * np.pi / rng.uniform(2.5, 7)
            weave = np.sin(x * wave.real + y * wave.imag) + rng.integers(2) * np.sin(
                y * wave.real - x * wave.imag
            )
            return (0.5 * noise + weave).astype(np.float32)
    return noise


def compute_slope(rng: Generator, height: np.ndarray) -> np.ndarray:
    """Return the derivative of `height` along a random direction.

    Args:
        rng: The source of randomness.
        height: A (size, size) height map.
    """
    angle = rng.uniform(0, 2 * np.pi)
    dy, dx = np.gradient(height)
    return float(np.cos(angle)) * dx + float(np.sin(angle)) * dy
