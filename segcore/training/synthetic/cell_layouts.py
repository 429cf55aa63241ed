"""Label images of spread cells, packed rods and tessellations."""

import cv2
import numpy as np
from numba import njit
from numpy.random import Generator
from scipy.spatial import KDTree
from skimage.measure import label

from segcore.regions.shape import compute_border_distance
from segcore.training.synthetic.fields import blur, draw_amount, draw_log_uniform
from segcore.training.synthetic.noise_fields import generate_smooth_noise, warp_randomly


def generate_spread_cells(rng: Generator, size: int, diameter: float) -> np.ndarray:
    """Generate adherent cells: polygonal, spindle-shaped or branching, from sparse to confluent.

    Args:
        rng: The source of randomness.
        size: The image's edge length in pixels.
        diameter: The approximate equivalent diameter of a cell in pixels.

    Returns:
        (size, size) int32 labels, with 0 for background.
    """
    labels, priority = np.zeros((size, size), np.int32), np.full((size, size), -np.inf, np.float32)
    elongation, process_count = rng.exponential(0.9), rng.choice([0, 0, 1.5, 2, 2, 3, 5])
    reach, spread, alignment = (
        rng.uniform(0.7, 1.7),
        rng.uniform(0.08, 0.35),
        draw_amount(rng, 1, 0.6),
    )
    spacing, webbing = diameter * rng.uniform(0.5, 0.9), diameter * rng.uniform(0.02, 0.1)
    coverage = min(rng.uniform(0.3, 1.5) ** 2, 2)
    directions = rng.uniform(0, np.pi) + 0.8 * generate_smooth_noise(rng, size, 6 * diameter)
    density = generate_smooth_noise(rng, size, 5 * diameter) * draw_amount(rng, 3, 0.6)
    centers = _sample_centers(rng, density, spacing, coverage * (size / diameter) ** 2)
    for index, (row, column) in enumerate(centers.astype(int).tolist(), 1):
        radius = 0.5 * diameter * rng.lognormal(0, spread) * (0.85 if process_count else 1.1)
        stretch = (1 + elongation * rng.uniform(0.2, 1.5)) ** 0.5
        angle = directions[row, column] + rng.normal(0, 0.1 + 2 * (1 - alignment) ** 2)
        extent = int(radius * stretch * (1.4 + 1.3 * reach * (process_count > 0)))
        top, left = max(row - extent, 0), max(column - extent, 0)
        window = (slice(top, row + extent + 1), slice(left, column + extent + 1))
        center = complex(column - left, row - top)
        mask = np.zeros(labels[window].shape, np.uint8)
        turn = np.linspace(0, 2 * np.pi, 9, endpoint=False) + rng.normal(0, 0.2, 9)
        body = (stretch * np.cos(turn) + 1j * np.sin(turn) / stretch) * rng.lognormal(0, 0.15, 9)
        polygons = [radius * body]
        for process in range(round(process_count * rng.uniform(0.6, 1.4))):
            heading = np.pi * process + rng.normal(0, 0.25 if process < 2 else 2)
            length = radius * stretch * (1 + reach * rng.uniform(0.1, 1.4))
            steps = np.exp(1j * (heading + rng.normal(0, 0.18, 6).cumsum()))
            spine = (steps.cumsum() - steps[0]) * length / 5
            half_width = radius / stretch * np.linspace(0.9, 0, 6) ** rng.uniform(0.7, 2.2)
            offset = 1j * steps * (half_width + 0.8 + radius * rng.uniform(0, 0.12))
            polygons.append(np.concatenate([spine + offset, (spine - offset)[::-1]]))
        for polygon in polygons:
            points = 16 * (center + polygon * np.exp(1j * angle))
            cv2.fillPoly(
                mask, [np.column_stack([points.real, points.imag]).astype(np.int32)], 1, shift=4
            )
        mask |= cv2.GaussianBlur(mask.astype(np.float32), (0, 0), webbing) > 0.42
        height = cv2.distanceTransform(mask, cv2.DIST_L2, 3).clip(0, size) / np.float32(
            radius / stretch
        )
        wins = (mask > 0) & (height > priority[window])
        labels[window][wins], priority[window][wins] = index, height[wins]
    return _keep_largest_components(_warp_labels(rng, labels, diameter, 0.06))


def generate_packed_rods(rng: Generator, size: int, diameter: float, aspect: float) -> np.ndarray:
    """Generate colonies of capsules that touch without overlapping.

    Args:
        rng: The source of randomness.
        size: The image's edge length in pixels.
        diameter: The approximate equivalent diameter of a capsule in pixels.
        aspect: Its mean ratio of length to width; 1 gives discs.

    Returns:
        (size, size) int32 labels, with 0 for background.
    """
    radius = max(2.2, diameter / 2 * (np.pi / (np.pi + 4 * (aspect - 1))) ** 0.5)
    area = radius**2 * (np.pi + 4 * (aspect - 1))
    colonies = generate_smooth_noise(rng, size, rng.uniform(3, 9) * diameter)
    sites = np.argwhere(colonies >= np.quantile(colonies[::4, ::4], rng.uniform(0.1, 0.9)))
    count = max(2, round(len(sites) / area * rng.choice([0.25, 0.6, 0.9, 1, 1])))
    rows, columns = sites[rng.integers(len(sites), size=count)].T
    directions = rng.uniform(0, np.pi) + generate_smooth_noise(
        rng, size, rng.uniform(2, 5) * diameter
    )
    angles = directions[rows, columns] + rng.normal(0, rng.choice([0.05, 0.2, 1]), count)
    half_lengths = radius * (aspect - 1) * rng.lognormal(0, rng.uniform(0.15, 0.4), count)
    radii = radius * rng.lognormal(0, rng.uniform(0, 0.35) / aspect, count)
    centers = columns + 1j * rows + rng.normal(0, 0.1, count)
    axes = np.exp(1j * angles.astype(float))
    _relax_capsules(centers, axes, half_lengths, radii * rng.uniform(0.85, 1.05))
    labels = _draw_capsules(centers, axes, half_lengths, radii * rng.uniform(1, 1.15), size)
    bent = warp_randomly(
        rng, labels.astype(np.float32), draw_amount(rng, 0.13) * diameter, 1.8 * diameter
    )
    return _keep_largest_components(bent.astype(np.int32))


def generate_irregular_cells(rng: Generator, size: int, diameter: float) -> np.ndarray:
    """Generate cells of very unequal sizes that fill the image, as in neuropil or plant tissue.

    Args:
        rng: The source of randomness.
        size: The image's edge length in pixels.
        diameter: The approximate equivalent diameter of a cell in pixels.

    Returns:
        (size, size) int32 labels, with 0 for intercellular space.
    """
    centers = _sample_centers(
        rng, np.zeros((size, size)), 0.45 * diameter, 1.5 * (size / diameter) ** 2
    )
    weights = rng.lognormal(0, rng.uniform(0.1, 0.5), len(centers))
    axes = np.exp(1j * (rng.uniform(0, np.pi) + rng.normal(0, rng.choice([0.2, 3]), len(centers))))
    half_lengths = diameter * rng.exponential(draw_amount(rng, 0.5) + 1e-3, len(centers))
    points = centers[:, 1] + 1j * centers[:, 0]
    labels = _draw_capsules(points, axes, half_lengths, 1.3 * diameter * weights, size)
    labels = _keep_largest_components(_warp_labels(rng, labels, diameter, 0.1))
    if rng.random() < 0.5:
        interior = blur(np.minimum(compute_border_distance(labels), 2), diameter / 10)
        labels *= interior > np.quantile(interior[::3, ::3], draw_log_uniform(rng, 0.02, 0.2))
    return _keep_largest_components(labels)


def _sample_centers(
    rng: Generator, log_density: np.ndarray, spacing: float, count: float
) -> np.ndarray:
    """Return up to `count` (row, column) points that are at least `spacing` pixels apart."""
    count = max(2, round(count))
    points = rng.uniform(0, len(log_density), (6 * count, 2))
    keys = log_density[tuple(points.astype(int).T)] + rng.gumbel(size=len(points))
    points = points[np.argsort(-keys)]
    keep = np.ones(len(points), bool)
    for index, neighbors in enumerate(KDTree(points).query_ball_point(points, spacing)):
        if keep[index]:
            keep[neighbors], keep[index] = False, True
    return points[keep][:count]


def _warp_labels(rng: Generator, labels: np.ndarray, diameter: float, amount: float) -> np.ndarray:
    result = warp_randomly(
        rng, labels.astype(np.float32), draw_amount(rng, amount) * diameter, 0.7 * diameter
    )
    return warp_randomly(rng, result, draw_amount(rng, 0.02) * diameter, 0.2 * diameter).astype(
        np.int32
    )


def _keep_largest_components(labels: np.ndarray) -> np.ndarray:
    """Remove all but the largest connected component of each label."""
    components = label(labels, connectivity=1).astype(np.int32)
    areas = np.bincount(components.ravel())
    owners = np.zeros(len(areas), np.int32)
    owners[components] = labels
    largest = np.zeros(labels.max() + 1, areas.dtype)
    np.maximum.at(largest, owners, areas)
    return components * ((areas == largest[owners]) & (areas >= 8))[components]


@njit(cache=True, fastmath=True)
def _relax_capsules(
    centers: np.ndarray, axes: np.ndarray, half_lengths: np.ndarray, radii: np.ndarray
) -> None:
    """Push overlapping capsules apart, in place. Points and unit axes are complex numbers."""
    for _ in range(40):
        for i in range(len(centers)):
            for j in range(i):
                offset, limit = centers[j] - centers[i], radii[i] + radii[j]
                if (
                    offset.real**2 + offset.imag**2
                    > (half_lengths[i] + half_lengths[j] + limit) ** 2
                ):
                    continue
                s = t = 0.0
                for _ in range(4):  # alternating projections onto the two segments
                    s = min(
                        max(((offset + t * axes[j]) * axes[i].conjugate()).real, -half_lengths[i]),
                        half_lengths[i],
                    )
                    t = min(
                        max(((s * axes[i] - offset) * axes[j].conjugate()).real, -half_lengths[j]),
                        half_lengths[j],
                    )
                gap = offset + t * axes[j] - s * axes[i]
                if abs(gap) < limit:
                    direction = gap if abs(gap) > 0.5 else offset
                    push = 0.35 * (limit - abs(gap)) * direction / (abs(direction) + 1e-9)
                    for k, arm, force in ((i, s, -push), (j, t, push)):
                        centers[k] += force
                        torque = arm * (force * axes[k].conjugate()).imag
                        axes[k] *= np.exp(1.5j * torque / (half_lengths[k] + radii[k]) ** 2)


@njit(cache=True, fastmath=True)
def _draw_capsules(
    centers: np.ndarray, axes: np.ndarray, half_lengths: np.ndarray, radii: np.ndarray, size: int
) -> np.ndarray:
    """Give each pixel the capsule whose axis is nearest, relative to its radius."""
    labels, nearest = np.zeros((size, size), np.int32), np.ones((size, size))
    for i, center in enumerate(centers):
        extent = half_lengths[i] + radii[i] + 1
        for y in range(max(int(center.imag - extent), 0), min(int(center.imag + extent), size)):
            for x in range(max(int(center.real - extent), 0), min(int(center.real + extent), size)):
                local = (complex(x, y) - center) * axes[i].conjugate()
                distance = (max(abs(local.real) - half_lengths[i], 0) ** 2 + local.imag**2) / radii[
                    i
                ] ** 2
                if distance < nearest[y, x]:
                    labels[y, x], nearest[y, x] = i + 1, distance
    return labels
