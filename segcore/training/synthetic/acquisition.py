"""Optics, sensors and compression, and fields without any instance."""

import cv2
import numpy as np
from numpy.random import Generator

from segcore.training.synthetic.fields import blur, draw_amount, draw_log_uniform, draw_texture
from segcore.training.synthetic.noise_fields import generate_smooth_noise


def simulate_acquisition(
    rng: Generator, light: np.ndarray, labels: np.ndarray, *, is_emission: bool
) -> np.ndarray:
    """Apply blur, vignetting, noise, saturation and perhaps JPEG compression.

    Args:
        rng: The source of randomness.
        light: (S, S) or (S, S, 3) non-negative intensities in any unit.
        labels: (S, S) instances, whose brightness sets the noise level.
        is_emission: Whether the image is fluorescence, which may have very few photons.

    Returns:
        (S, S, 1 or 3) uint8.
    """
    light = np.atleast_3d(blur(light, rng.uniform(0.4, 1.1) + draw_amount(rng, 1, 0.15))).clip(0)
    light *= np.exp(
        draw_amount(rng, 0.5 if is_emission else 0.1, 0.5)
        * generate_smooth_noise(rng, len(light), 200)
    )[..., None]
    if is_emission and labels.any():
        level = (
            np.quantile(light[::2, ::2].max(axis=2)[labels[::2, ::2] > 0], 0.35) + 1e-4
            if labels[::2, ::2].any()
            else 1
        )
        if rng.random() < 0.25:
            photons = draw_log_uniform(rng, 0.8, 25)
            light = rng.poisson(
                (light / level + draw_amount(rng, 0.15)).clip(0, 1e4) * photons
            ).astype(np.float32)
        else:
            deviation = np.sqrt(level * (light + draw_amount(rng, 1) * level)) * draw_log_uniform(
                rng, 0.01, 0.2
            )
            light = light + deviation * rng.standard_normal(light.shape, np.float32) + 0.1 * level
    else:
        light += (
            light.std()
            * draw_log_uniform(rng, 0.02, 0.45)
            * rng.standard_normal((*labels.shape, 1), np.float32)
        )
    high = np.quantile(
        light[::2, ::2], 1 - draw_log_uniform(rng, 1e-4, 0.02) * (rng.random() < 0.4)
    )
    pixels = (light * (255 / max(high, 1e-6)) + 0.5).clip(0, 255).astype(np.uint8)
    return compress_jpeg(rng, pixels) if rng.random() < 0.25 else pixels


def compress_jpeg(rng: Generator, pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` after JPEG compression at a random quality.

    Args:
        rng: The source of randomness.
        pixels: (H, W, C) uint8.
    """
    encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 96))])[1]
    return np.atleast_3d(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)))


def generate_empty_field(rng: Generator, size: int) -> np.ndarray:
    """Generate bare glass or substrate, with shading, sensor noise and compression artefacts.

    Args:
        rng: The source of randomness.
        size: The image's edge length in pixels.

    Returns:
        (size, size, 1 or 3) uint8, which often spans only a few levels.
    """
    y, x = np.indices((size, size)) / size - rng.uniform(0.2, 0.8, (2, 1, 1))
    shading = draw_amount(rng, 0.3, 0.4) ** 2 * generate_smooth_noise(
        rng, size, size / 2
    ) - draw_amount(rng, 1, 0.4) ** 2 * (y**2 + x**2)
    shading += draw_amount(rng, 0.3, 0.3) ** 2 * draw_texture(
        rng, size, draw_log_uniform(rng, 2, 80)
    )
    channel_count = rng.choice([1, 3])
    level = rng.choice([rng.uniform(1, 20), rng.uniform(20, 245)]) * rng.lognormal(
        0, draw_amount(rng, 0.04), channel_count
    )
    noise = rng.normal(0, rng.lognormal(0.3, 0.8), (size, size, rng.choice([1, channel_count])))
    if rng.random() < 0.4:
        noise = np.atleast_3d(blur(noise, rng.uniform(0.4, 1.5)))
    if rng.random() < 0.15:  # readout banding
        noise = noise + rng.normal(0, draw_amount(rng, 1), (size, 1, 1))
    pixels = (level * (1 + shading[..., None]) + noise).round().clip(0, 255).astype(np.uint8)
    if rng.random() < 0.2:  # dark counts
        counts: np.ndarray = rng.poisson(draw_log_uniform(rng, 0.02, 3), noise.shape).astype(
            np.float32
        )
        counts = np.atleast_3d(blur(counts, draw_amount(rng, 0.9, 0.5))) * rng.uniform(1, 6)
        pixels = counts.clip(0, rng.choice([2, 6, 255])).astype(np.uint8)
    if rng.random() < 0.12:
        pixels = np.atleast_3d(cv2.medianBlur(pixels, 3))
    return compress_jpeg(rng, pixels) if rng.random() < 0.55 else pixels


def add_margin(rng: Generator, pixels: np.ndarray, labels: np.ndarray) -> None:
    """Overwrite part of an image in place with a flat margin or data bar, perhaps with a legend.

    Args:
        rng: The source of randomness.
        pixels: (S, S, C) uint8.
        labels: (S, S) labels, which become 0 under the margin.
    """
    size = len(labels)
    y, x = np.indices(labels.shape) / size - 0.5
    angle = rng.choice([np.pi / 2 * rng.integers(4), rng.uniform(0, 2 * np.pi)], p=[0.7, 0.3])
    hidden = x * np.cos(angle) + y * np.sin(angle) > rng.uniform(0.1, 0.42)
    pixels[hidden], labels[hidden] = rng.choice([0, 0, 255, rng.integers(256)]), 0
    legend = np.zeros(labels.shape, np.uint8)
    for row, column in rng.permutation(np.argwhere(hidden))[: rng.integers(4)].tolist():
        text = "".join(rng.choice(list("0012358 kVmnuxSEWDabo()="), rng.integers(1, 10)))
        cv2.putText(
            legend,
            text,
            (column, row),
            cv2.FONT_HERSHEY_SIMPLEX,
            rng.uniform(0.3, 1.2),
            [255],
            int(rng.integers(1, 3)),
        )
        cv2.line(legend, (column, row + 8), (column + 50, row + 8), [255], int(rng.integers(1, 7)))
    pixels[hidden & (legend > 127)] ^= 255
