"""Aerial views of settlements whose instances are roofs."""

import cv2
import numpy as np
from numpy.random import Generator

from segcore.training.synthetic.fields import blur, draw_amount, draw_noise, draw_spots

_ROOF_COLORS = np.array(
    [
        [0.7, 0.42, 0.35],
        [0.55, 0.35, 0.3],
        [0.5, 0.5, 0.52],
        [0.3, 0.3, 0.33],
        [0.85, 0.85, 0.83],
        [0.35, 0.45, 0.6],
    ]
)
_GRASS, _SOIL, _TREE = np.array(
    [[0.27, 0.36, 0.23], [0.52, 0.46, 0.38], [0.13, 0.21, 0.14]], np.float32
)
_SQUARE = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])


def generate_settlement(
    rng: Generator, size: int, diameter: float
) -> tuple[np.ndarray, np.ndarray]:
    """Generate houses with pitched or flat roofs among streets, yards, cars and trees.

    Args:
        rng: The source of randomness.
        size: The image's edge length in pixels.
        diameter: The approximate equivalent diameter of a roof in pixels.

    Returns:
        (size, size, 3) RGB reflectance, and (size, size) labels of the roofs.
    """
    dryness = (0.4 * draw_noise(rng, size, 2 * diameter) + rng.uniform(-0.2, 1)).clip(0, 1)
    image = np.ascontiguousarray(_GRASS + dryness[..., None] * (_SOIL - _GRASS))
    labels, roofs = np.zeros((size, size), np.int32), np.zeros_like(image)
    rotation, sun = np.exp(2j * np.pi * rng.random(2))
    pitch, occupancy, disorder = (
        diameter * rng.uniform(1.15, 2.2),
        rng.uniform(0.3, 1),
        draw_amount(rng, 0.3, 0.4),
    )
    origin, street_period = complex(*rng.uniform(0.3, 0.7, 2)) * size, rng.integers(3, 6)
    asphalt, palette = rng.uniform(0.25, 0.6), rng.dirichlet(np.full(len(_ROOF_COLORS), 0.4))
    count = int(size / pitch) + 1
    for row, column in np.ndindex(2 * count, 2 * count):
        center = origin + rotation * pitch * complex(column - count, row - count)
        if max(abs(center.real - size / 2), abs(center.imag - size / 2)) > size / 2 + pitch:
            continue
        if row % street_period == 0:
            _fill_polygon(
                image, center + rotation * _scale_square(0.52 * pitch, 0.25 * pitch), [asphalt] * 3
            )
        for _ in range(rng.poisson(2)):  # cars, paths, fences and terraces
            extent = diameter * rng.permutation([(0.1, 0.045), (0.6, 0.02), (0.4, 0.08)])[0]
            offset = pitch * complex(*rng.uniform(-0.5, 0.5, 2))
            _fill_polygon(
                image,
                center + offset + rotation * 1j ** rng.integers(2) * _scale_square(*extent),
                rng.uniform(0.2, 0.75) * rng.lognormal(0, 0.08, 3),
            )
        if row % street_period and rng.random() < occupancy:
            center += pitch * complex(*rng.normal(0, 0.04 + disorder / 3, 2))
            axis = rotation * 1j ** rng.integers(2) * np.exp(1j * rng.normal(0, disorder))
            color = _ROOF_COLORS[rng.choice(len(palette), p=palette)] * rng.lognormal(0, 0.13)
            _draw_house(
                rng,
                roofs,
                labels,
                center,
                axis,
                0.42 * diameter * rng.lognormal(0, 0.2),
                color,
                sun,
            )

    shadow, length = np.zeros((size, size), bool), draw_amount(rng, 0.35) * diameter
    trees = draw_spots(rng, size, draw_amount(rng, 5) * (size / diameter) ** 2, diameter / 6)
    trees = (trees + 0.08 * draw_noise(rng, size, diameter / 5) > 0.45) & (labels == 0)
    for step in np.linspace(0, length, 5) * sun:
        shadow |= np.roll((labels > 0) | trees, (round(step.imag), round(step.real)), (0, 1))
    image *= 1 - rng.uniform(0.4, 0.8) * blur(shadow, 0.7)[..., None]
    image[trees] = (_TREE * np.exp(0.3 * draw_noise(rng, size, diameter / 5))[..., None])[trees]
    roofs *= (
        1
        + rng.normal(0, 0.5)
        * draw_spots(rng, size, 6 * (size / diameter) ** 2, diameter / 30)[..., None]
    )
    image = np.where(labels[..., None] > 0, roofs, image)
    return image * np.exp(draw_amount(rng, 0.1) * draw_noise(rng, size, 5))[..., None], labels


def _draw_house(
    rng: Generator,
    roofs: np.ndarray,
    labels: np.ndarray,
    center: complex,
    axis: complex,
    radius: float,
    color: np.ndarray,
    sun: complex,
) -> None:
    """Draw one to three wings under one new label, each facet shaded by its direction."""
    index, slope = int(labels.max()) + 1, draw_amount(rng, 0.45, 0.8)
    for wing in range(rng.choice([1, 1, 2, 3])):
        aspect, scale = rng.uniform(1, 1.45), radius * (0.6 if wing else 1)
        half_length, half_width = scale * aspect, scale / aspect
        direction = axis * 1j**wing
        middle = center + (wing > 0) * radius * complex(*rng.uniform(-0.7, 0.7, 2))
        corners = middle + direction * _scale_square(half_length, half_width)
        ridge = middle + direction * (half_length - half_width * rng.integers(2)) * _SQUARE.real
        _fill_polygon(labels, corners, index)
        _fill_polygon(roofs, corners, color)
        for side in range(4):
            facet = np.array([corners[side - 1], corners[side], ridge[side], ridge[side - 1]])
            normal = direction * 1j ** (side + 2)
            _fill_polygon(roofs, facet, color * (1 - slope * (normal * sun.conjugate()).real))


def _scale_square(half_length: float, half_width: float) -> np.ndarray:
    return half_length * _SQUARE.real + 1j * half_width * _SQUARE.imag


def _fill_polygon(
    canvas: np.ndarray, points: np.ndarray, value: np.ndarray | list[float] | int
) -> None:
    vertices = (16 * np.column_stack([points.real, points.imag])).astype(np.int32)
    cv2.fillPoly(canvas, [vertices], np.atleast_1d(value).tolist(), shift=4)
