"""Synthetic object outlines and their arrangement: scattered, stacked, clustered or tessellated."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from segcore.regions.labels import label_components
from segcore.regions.shape import compute_border_distance, compute_normalised_distance
from segcore.training.synthetic.noise_fields import generate_smooth_noise, warp_randomly

# Maps a random generator and a shape parameter from 0 to 1, which all objects of an image share,
# to the vertices of a closed outline as complex numbers x + iy, at an arbitrary scale.
type OutlineGenerator = Callable[[Generator, float], np.ndarray]

_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_MAX_ATTEMPTS = 900


@dataclass(frozen=True)
class Layout:
    """The arrangement of objects in an image, as (size, size) arrays."""

    labels: np.ndarray  # 0 for the background
    depth: np.ndarray  # from 0 at an object's border to 1 at its centre, ignoring occlusion
    overlap_count: np.ndarray  # the number of objects that cover each pixel


def generate_circle(rng: Generator, shape_parameter: float) -> np.ndarray:
    """Generate the outline of a circle.

    Args:
        rng: The random generator.
        shape_parameter: From 0 to 1. Adds roughness.

    Returns:
        The vertices, as for `OutlineGenerator`.
    """
    return np.exp(1j * _ANGLES) * _generate_radial_noise(rng, 0.02 * shape_parameter)


def generate_ellipse(rng: Generator, shape_parameter: float) -> np.ndarray:
    """Generate the outline of an ellipse.

    Args:
        rng: The random generator.
        shape_parameter: From 0 to 1. Adds elongation and roughness.

    Returns:
        The vertices, as for `OutlineGenerator`.
    """
    aspect_ratio = 1 + rng.exponential(0.15 + 0.6 * shape_parameter**2)
    return (aspect_ratio * np.cos(_ANGLES) + 1j * np.sin(_ANGLES)) * _generate_radial_noise(
        rng, 0.03 + 0.1 * shape_parameter
    )


def generate_spindle(rng: Generator, shape_parameter: float) -> np.ndarray:
    """Generate the outline of a long, bent ellipse.

    Args:
        rng: The random generator.
        shape_parameter: From 0 to 1. Adds elongation.

    Returns:
        The vertices, as for `OutlineGenerator`.
    """
    aspect_ratio = 1.3 + rng.exponential(0.6 + 1.6 * shape_parameter)
    bend = rng.normal(0, 0.4) * np.cos(_ANGLES) ** 2
    return (
        aspect_ratio * np.cos(_ANGLES) + 1j * (np.sin(_ANGLES) + bend)
    ) * _generate_radial_noise(rng, 0.05)


def generate_polygon(rng: Generator, shape_parameter: float) -> np.ndarray:
    """Generate the outline of a crystal.

    Args:
        rng: The random generator.
        shape_parameter: From 0 to 1. Selects 3 to 7 corners.

    Returns:
        The vertices, as for `OutlineGenerator`.
    """
    corner_count = 3 + int(5 * shape_parameter)
    angles = (
        2
        * np.pi
        * (np.arange(corner_count) + 0.5 + rng.normal(0, shape_parameter * 5 % 1 / 4, corner_count))
        / corner_count
    )
    corners = np.cos(angles) * (1 + rng.exponential(shape_parameter * 7 % 1)) + 1j * np.sin(angles)
    return np.interp(
        _ANGLES, _ANGLES[-1] * np.arange(corner_count) / corner_count, corners, period=_ANGLES[-1]
    )


def generate_rod(rng: Generator, shape_parameter: float) -> np.ndarray:
    """Generate the outline of a bent capsule.

    Args:
        rng: The random generator.
        shape_parameter: From 0 to 1. Adds length.

    Returns:
        The vertices, as for `OutlineGenerator`.
    """
    half_length = (0.8 + 5 * shape_parameter**2) * rng.uniform(0.5, 1.4)
    cap, side = (
        np.exp(1j * np.linspace(-np.pi / 2, np.pi / 2, 12)),
        np.linspace(half_length, -half_length, 20),
    )
    points = np.concatenate([cap + half_length, side + 1j, -cap - half_length, -side - 1j])
    return points + 1j * rng.normal(0, 0.12) * points.real**2 / half_length


def generate_star(rng: Generator, shape_parameter: float) -> np.ndarray:
    """Generate the outline of an adherent cell with two or more arms.

    Args:
        rng: The random generator.
        shape_parameter: From 0 to 1. Adds arms.

    Returns:
        The vertices, as for `OutlineGenerator`.
    """
    arms = np.append([0, np.pi], rng.uniform(0, 2 * np.pi, rng.poisson(3 * shape_parameter)))[
        :, None
    ]
    angular_distances = np.abs(
        np.angle(np.exp(1j * (_ANGLES - arms - rng.normal(0, 0.25, arms.shape))))
    )
    extensions = rng.uniform(0.4, 2.4, arms.shape) * np.exp(
        -angular_distances / rng.uniform(0.15, 0.5, arms.shape)
    )
    return np.exp(1j * _ANGLES) * (1 + extensions.max(axis=0)) * _generate_radial_noise(rng, 0.1)


def scatter_objects(
    rng: Generator,
    size: int,
    diameter: float,
    generate_outline: OutlineGenerator,
    *,
    occluding: bool,
) -> Layout:
    """Place objects at random positions, or next to each other in clusters.

    Args:
        rng: The random generator.
        size: The height and width, in pixels.
        diameter: The typical object diameter, in pixels.
        generate_outline: Generates each object's shape.
        occluding: Whether later objects cover earlier ones. Otherwise they divide their overlap.

    Returns:
        The layout.
    """
    labels = np.zeros((size, size), np.int32)
    depths, overlap_count = np.zeros((2, size, size), np.float32)
    is_rod = generate_outline is generate_rod
    shape_parameter = rng.random()
    size_sigma = rng.uniform(0.05, 0.2 if is_rod else 0.5)
    touch_probability = rng.choice([0, 0.4, 0.8, 0.97])
    aligned = rng.random() < 0.3 + 0.4 * is_rod
    max_overlap = rng.uniform(0.05, 0.4 if occluding else 0.22)
    remaining_area = rng.uniform(0.14, 0.9) ** 2 * size**2
    placed: list[tuple[complex, float, np.ndarray]] = []  # centre, angle, outline
    for _ in range(_MAX_ATTEMPTS):
        centre, angle = complex(*rng.uniform(0, size, 2)), rng.uniform(0, 2 * np.pi)
        neighbour = (
            placed[rng.integers(len(placed))]
            if placed and rng.random() < touch_probability
            else None
        )
        if neighbour and aligned:
            angle = neighbour[1] + rng.normal(0, 0.2)
        points = generate_outline(rng, shape_parameter)
        # Rods differ in length, and hardly in thickness.
        outline_diameter = (
            2.2 + 3 * shape_parameter
            if is_rod
            else np.sqrt(_compute_polygon_area(points) * 4 / np.pi)
        )
        points = (
            points * np.exp(1j * angle) * diameter * rng.lognormal(0, size_sigma) / outline_diameter
        )
        if neighbour:
            contact = rng.choice(neighbour[2])
            facing = points[np.abs(np.angle(-points * contact.conjugate())).argmin()]
            centre = neighbour[0] + (contact - facing) * rng.uniform(0.98 - max_overlap, 1.06)
        window, inside = _rasterise_polygon(points + centre, size)
        area = np.count_nonzero(inside)
        if area < 8 or np.count_nonzero(labels[window] * inside) > max_overlap * area:
            continue
        object_depth = cv2.distanceTransform(inside, cv2.DIST_L2, 5).clip(0, size)
        object_depth /= object_depth.max()
        visible = object_depth > (0 if occluding else depths[window])
        placed.append((centre, angle, points))
        labels[window][visible], depths[window][visible] = len(placed), object_depth[visible]
        overlap_count[window] += inside
        remaining_area -= area
        if remaining_area < 0:
            break
    return Layout(
        labels, depths if occluding else compute_normalised_distance(labels), overlap_count
    )


def generate_tessellation(rng: Generator, size: int, diameter: float) -> Layout:
    """Tile the image, or patches of it, with warped Voronoi cells, optionally rounded.

    Args:
        rng: The random generator.
        size: The height and width, in pixels.
        diameter: The typical cell diameter, in pixels.

    Returns:
        The layout.
    """
    aspect_ratio = 1 + rng.exponential(0.4)
    height, pitch = int(size * aspect_ratio), 0.9 * diameter * aspect_ratio**0.5
    sites = np.ones((height, size), np.uint8)
    jitter, radius_scale = rng.uniform(0.12, 0.5), rng.uniform(0, 0.3)
    for row, column in np.ndindex(int(height / pitch) + 2, int(size / pitch) + 2):
        x, y = (pitch * rng.normal((column + row % 2 / 2, row), jitter)).astype(int).tolist()
        cv2.circle(
            sites, (x, y), int(pitch * min(rng.exponential(radius_scale + 1e-3), 0.5)), 0, -1
        )
    cells: np.ndarray = cv2.distanceTransformWithLabels(sites, cv2.DIST_L2, 5)[1].astype(np.float32)
    cells = cv2.resize(cells, (size, size), interpolation=cv2.INTER_NEAREST)
    labels = warp_randomly(
        rng, cells, rng.uniform(0, 0.2) * diameter, rng.uniform(0.7, 2) * diameter
    )
    labels = warp_randomly(rng, labels, rng.uniform(0, 1) * diameter, 6 * diameter).astype(np.int32)
    if rng.random() < 0.45:
        coverage = np.bincount(
            labels.ravel(),
            generate_smooth_noise(rng, size, 4 * diameter).ravel() + rng.normal(0.2, 0.4),
        )
        labels *= coverage[labels] > 0
    if rng.random() < 0.35:
        interior = cv2.GaussianBlur(
            np.minimum(compute_border_distance(labels), 2), (0, 0), diameter / 9
        )
        labels *= interior > np.quantile(interior, rng.uniform(0.04, 0.2))
    labels = label_components(labels)
    return Layout(labels, compute_normalised_distance(labels), (labels > 0).astype(np.float32))


def _generate_radial_noise(rng: Generator, amplitude: float) -> np.ndarray:
    orders = np.arange(2, 9)[:, None]
    waves = np.cos(orders * _ANGLES + rng.uniform(0, 2 * np.pi, orders.shape))
    return np.exp(amplitude * (rng.standard_normal(orders.shape) * waves * 2 / orders).sum(axis=0))


def _compute_polygon_area(points: np.ndarray) -> float:
    return abs((points.conjugate() * np.roll(points, -1)).imag.sum()) / 2


def _rasterise_polygon(points: np.ndarray, size: int) -> tuple[tuple[slice, slice], np.ndarray]:
    """Return the polygon's bounding window within the image, and its mask in that window."""
    corners = np.column_stack([points.real, points.imag])
    left, top = np.clip(corners.min(axis=0) - 1, 0, size - 1).astype(int)
    right, bottom = np.clip(corners.max(axis=0) + 3, 1, size).astype(int)
    inside = np.zeros((bottom - top, right - left), np.uint8)
    cv2.fillPoly(inside, [np.rint(16 * (corners - (left, top))).astype(np.int32)], 1, shift=4)
    return np.s_[top:bottom, left:right], inside
