"""Channels of an undecimated wavelet transform, whose region means describe texture.

There are no thresholds, so scaling the pixel values by any factor changes no class.
"""

from collections.abc import Iterator

import cv2
import numpy as np

LEVEL_COUNT = 5
HALO = 2**LEVEL_COUNT  # pixels; the support radius of all filters
_ORIENTED_LEVELS = (1, 2, 3)  # the levels at which sign and orientation are also measured
PATTERN_CHANNEL_COUNT = 7 * len(_ORIENTED_LEVELS)


def compute_smoothing_pyramid(channel: np.ndarray) -> np.ndarray:
    """Compute the à trous approximations, whose successive differences are the wavelet details.

    Args:
        channel: (height, width) values.

    Returns:
        (`LEVEL_COUNT` + 1, height, width) float32, starting with `channel` itself.
    """
    pyramid = np.empty((LEVEL_COUNT + 1, *channel.shape), np.float32)
    pyramid[0] = channel
    for level in range(LEVEL_COUNT):
        taps = np.zeros(2 * 2**level + 1, np.float32)
        taps[:: 2**level] = 0.25, 0.5, 0.25
        cv2.sepFilter2D(pyramid[level], -1, taps, taps, dst=pyramid[level + 1])
    return pyramid


def iter_pattern_channels(pyramid: np.ndarray) -> Iterator[np.ndarray]:
    """Compute the channels whose region means `compute_pattern_features` takes.

    Args:
        pyramid: The result of `compute_smoothing_pyramid`.

    Yields:
        `PATTERN_CHANNEL_COUNT` (height, width) arrays. Per level: the detail, its absolute value,
        the gradient magnitude, and that magnitude times the cosine and sine of two and of four
        times the gradient angle.
    """
    for level in _ORIENTED_LEVELS:
        detail, step = pyramid[level] - pyramid[level + 1], 2**level
        padded = cv2.copyMakeBorder(pyramid[level], step, step, step, step, cv2.BORDER_REFLECT_101)
        gradient_x = padded[step:-step, 2 * step :] - padded[step:-step, : -2 * step]
        gradient_y = padded[2 * step :, step:-step] - padded[: -2 * step, step:-step]
        magnitude = np.sqrt(gradient_x * gradient_x + gradient_y * gradient_y)
        inverse = 1 / (magnitude + np.float32(1e-18))
        # Twice the gradient's angle is the same on both sides of a stripe, and four times it on
        # all sides of a rectangle.
        cosine, sine = (
            (gradient_x * gradient_x - gradient_y * gradient_y) * inverse,
            2 * gradient_x * gradient_y * inverse,
        )
        yield from (detail, np.abs(detail), magnitude, cosine, sine)
        yield from ((cosine * cosine - sine * sine) * inverse, 2 * cosine * sine * inverse)


def compute_pattern_features(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute contrast-invariant pattern features.

    Args:
        means: (regions, `PATTERN_CHANNEL_COUNT`) region means of the pattern channels.

    Returns:
        The (regions, 3) polarity, from -1 (darker than the surroundings) to 1 (brighter), and the
        (regions, 6) anisotropy, from 0 to 1, of stripes and then of rectangles.
    """
    by_level = means.reshape(len(means), len(_ORIENTED_LEVELS), 7)
    detail, absolute_detail, magnitude, *harmonics = by_level.transpose(2, 0, 1)
    anisotropy = [
        divide_safely(np.hypot(*pair), magnitude) for pair in (harmonics[:2], harmonics[2:])
    ]
    return divide_safely(detail, absolute_detail), np.hstack(anisotropy)


def divide_safely(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with 0 / 0 = 0.

    Args:
        numerator: Values of any shape.
        denominator: Non-negative floats, broadcastable to `numerator`.

    Returns:
        The quotients.
    """
    return numerator / np.maximum(denominator, np.finfo(denominator.dtype).tiny)
