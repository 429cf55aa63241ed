"""Synthetic aerial images of farmland, with exact ground truth."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator

from segcore.regions.labels import label_components
from segcore.regions.shape import compute_border_distance
from segcore.training.synthetic.noise_fields import (
    generate_fractal_noise,
    generate_smooth_noise,
    warp_randomly,
)

# The red, green and blue of dense, young and ripe crops, and of dark and pale soil.
_LAND_COVER_COLOURS = np.array(
    [[45, 75, 50], [85, 125, 65], [170, 155, 95], [105, 85, 70], [190, 170, 145]]
)
_FOREST_COLOUR = np.array([30, 52, 38])


def generate_farmland(rng: Generator, size: int = 256) -> tuple[np.ndarray, np.ndarray]:
    """Generate an aerial image of fields, hedges, forests, villages and roads.

    Args:
        rng: The random generator.
        size: The height and width, in pixels.

    Returns:
        A (size, size, 3) uint8 RGB image, and (size, size) labels: 1..N for the fields, 0 for
        forests, villages and roads.
    """
    diameter = rng.uniform(18, 36)
    parcels = _generate_parcels(rng, size, diameter)
    label_count = parcels.max() + 1
    probabilities = rng.dirichlet(np.full(len(_LAND_COVER_COLOURS), 1.5))
    colours = _LAND_COVER_COLOURS[
        rng.choice(len(_LAND_COVER_COLOURS), label_count, p=probabilities)
    ] * rng.lognormal(0, 0.13, (label_count, 1))
    colours += rng.normal(0, rng.uniform(3, 10), (label_count, 3))
    image = colours[parcels] * _generate_crop_texture(rng, parcels, diameter)[..., None]
    image += (
        rng.uniform(0, 7) * generate_fractal_noise(rng, size, diameter)[..., None] * (1, 0.4, 0.6)
    )

    borders = np.exp(-((compute_border_distance(parcels) / rng.uniform(0.6, 1.6)) ** 2))
    hedges = borders * (
        rng.uniform(0.1, 0.8) + 0.3 * generate_smooth_noise(rng, size, diameter)
    ).clip(0, 1)
    image += hedges[..., None] * (
        rng.choice([_FOREST_COLOUR, _FOREST_COLOUR, _LAND_COVER_COLOURS[1], _LAND_COVER_COLOURS[4]])
        - image
    )

    land_use = rng.random(label_count)[parcels]
    forest = (land_use < rng.uniform(0, 0.1)) | (
        generate_fractal_noise(rng, size, 3 * diameter) > rng.uniform(1.2, 3)
    )
    village = (land_use > rng.uniform(0.93, 1)) | (
        generate_smooth_noise(rng, size, diameter / 2.5) > rng.uniform(1.9, 3)
    )
    image[forest] = (
        _FOREST_COLOUR * np.exp(0.22 * generate_fractal_noise(rng, size, 4))[..., None]
    )[forest]
    roofs = np.exp(0.4 * generate_smooth_noise(rng, size, 2))[..., None] * rng.normal(
        100, 12, (size, size, 3)
    )
    image[village] = roofs[village]
    districts = cv2.resize(
        rng.random((3, 3), np.float32), (size, size), interpolation=cv2.INTER_CUBIC
    )
    district = np.bincount(parcels.ravel(), districts.ravel() - 0.5)[parcels] > 0
    road = compute_border_distance(district) < rng.uniform(0, 2)
    image[road] = rng.uniform(110, 200)

    image = cv2.GaussianBlur(image.astype(np.float32), (0, 0), rng.uniform(0.5, 1.6))
    image += rng.uniform(0, 3) * rng.standard_normal(image.shape, np.float32)
    return image.clip(0, 255).astype(np.uint8), label_components(
        parcels * ~(forest | village | road)
    )


def _generate_parcels(rng: Generator, size: int, diameter: float) -> np.ndarray:
    parcels = np.ones((size, size), np.float32)
    bounds = size * (
        0.5 + 0.5j + 0.75 * np.exp(1j * rng.uniform(0, 2)) * (1 + 1j) * 1j ** np.arange(4)
    )
    for label, corners in enumerate(
        _subdivide_quadrilateral(rng, bounds, diameter**2, rng.uniform(0, 0.12)), start=2
    ):
        points = np.rint(16 * np.column_stack([corners.real, corners.imag])).astype(np.int32)
        cv2.fillPoly(parcels, [points], label, shift=4)
    warped = warp_randomly(rng, parcels, rng.uniform(0, 0.25) * diameter, 2.5 * diameter)
    return label_components(warped.astype(np.int32))


def _subdivide_quadrilateral(
    rng: Generator, corners: np.ndarray, area: float, skew: float
) -> Iterator[np.ndarray]:
    """Split recursively down to about `area`, usually across the longer axis.

    Corners are complex numbers x + iy.
    """
    edge_lengths = np.abs(corners - np.roll(corners, -1))
    length, width = (edge_lengths[0] + edge_lengths[2]) / 2, (edge_lengths[1] + edge_lengths[3]) / 2
    if length * width < area * rng.lognormal(0.1, 0.7):
        yield corners
        return
    a, b, c, d = corners if length * rng.lognormal(0, 0.7) > width else np.roll(corners, 1)
    first, second = np.clip(rng.uniform(0.3, 0.7) + rng.normal(0, skew, 2), 0.15, 0.85)
    start, end = a + first * (b - a), d + second * (c - d)
    for half in ([a, start, end, d], [start, b, c, end]):
        yield from _subdivide_quadrilateral(rng, np.array(half), area, skew)


def _generate_crop_texture(rng: Generator, parcels: np.ndarray, diameter: float) -> np.ndarray:
    """Return a brightness factor near 1, with each field's growth variation and furrows."""
    size, label_count = len(parcels), parcels.max() + 1
    variation = rng.exponential(rng.uniform(0.01, 0.07), label_count)[
        parcels
    ] * generate_fractal_noise(rng, size, 0.7 * diameter)
    angles = rng.uniform(0, np.pi) + np.pi / 2 * rng.integers(2, size=label_count)
    wave_vectors = (np.exp(1j * angles) * 2 * np.pi / rng.uniform(2.5, 8, label_count))[parcels]
    rows, columns = np.indices(parcels.shape)
    furrows = np.sin(rows * wave_vectors.imag + columns * wave_vectors.real)
    return np.exp(
        variation + rng.exponential(rng.uniform(0.001, 0.03), label_count)[parcels] * furrows
    )
