"""Synthetic images for whole-image mode, so that a model generalises beyond photos."""

import cv2
import numpy as np

from segcore.regions.labels import label_components
from segcore.regions.statistics import compute_mean_and_std, compute_moments
from segcore.training.synthetic.mosaics import generate_mosaic


def generate_scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Generate an image of textures, overlapping shapes or Voronoi cells.

    Args:
        rng: The random generator.

    Returns:
        A square uint8 image, RGB or grey, and its connected regions labelled 1..N.
    """
    generators = 3 * [generate_textures] + 2 * [_generate_shapes] + [_generate_voronoi_cells]
    pixels, ground_truth = generators[rng.integers(len(generators))](rng)
    return pixels, label_components(ground_truth)


def generate_textures(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Generate a mosaic of 2 to 7 textures.

    Args:
        rng: The random generator.

    Returns:
        A 384×384 uint8 image, RGB or grey, and its regions labelled 1..N.
    """
    region_count, seed = int(rng.integers(2, 8)), int(rng.integers(2**31))
    pixels, ground_truth = generate_mosaic(
        region_count, seed=seed, size=384, colour=rng.random() < 0.3
    )
    if pixels.ndim == 2 and rng.random() < 0.6:  # equalise the means, so only texture differs
        means = compute_mean_and_std(compute_moments(ground_truth, pixels[None], region_count))[0][
            :, 0
        ]
        pixels = (pixels - means[ground_truth] + 128).clip(0, 255).astype(np.uint8)
    return pixels, ground_truth


def _generate_shapes(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Generate overlapping ellipses, rectangles and triangles."""
    size = int(rng.integers(96, 384))
    ground_truth = np.ones((size, size), np.uint8)
    for label in range(2, rng.integers(3, 10)):
        centre, dimensions = rng.uniform(0, size, 2), rng.uniform(0.12, 0.8, 2) * size
        box = (tuple(centre), tuple(dimensions), float(rng.choice([0, rng.uniform(0, 180)])))
        if rng.random() < 0.4:
            cv2.ellipse(ground_truth, box, label, cv2.FILLED)
        else:
            corners = cv2.boxPoints(box)[: rng.choice([3, 4, 4])]
            cv2.fillConvexPoly(ground_truth, corners.astype(np.int32), label)
    return _render_regions(rng, ground_truth), ground_truth


def _generate_voronoi_cells(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Generate Voronoi cells that tile the image."""
    size = 256
    sites = np.ones((size, size), np.uint8)
    sites[tuple(rng.integers(0, size, (2, rng.integers(4, 70))))] = 0
    _, ground_truth = cv2.distanceTransformWithLabels(sites, cv2.DIST_L2, 5)
    return _render_regions(rng, ground_truth), ground_truth


def _render_regions(rng: np.random.Generator, ground_truth: np.ndarray) -> np.ndarray:
    """Fill each region with one colour or grey level, with optional blur and noise."""
    label_count = int(ground_truth.max()) + 1
    colours = rng.uniform(40, 215, (label_count, 3)).astype(np.float32)
    if rng.random() < 0.4:
        colours = rng.permutation(np.linspace(40, 215, label_count, dtype=np.float32))
    sigma = float(rng.choice([0.1, rng.uniform(0.5, 2.5)]))
    pixels = cv2.GaussianBlur(colours[ground_truth], (0, 0), sigma)
    pixels += rng.choice([0, 0, 3, 8, 16, 30, 50]) * rng.standard_normal(pixels.shape, np.float32)
    return pixels.clip(0, 255).astype(np.uint8)
