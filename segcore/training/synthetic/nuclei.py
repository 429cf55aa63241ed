"""Synthetic images of stained nuclei, with exact ground truth."""

import cv2
import numpy as np

from segcore.core.errors import UsageError
from segcore.regions.labels import relabel_sequential
from segcore.training.synthetic.noise_fields import generate_smooth_noise

_MAX_ATTEMPTS = 200  # per nucleus, to find a free position


def generate_nuclei(
    count: int = 500,
    *,
    seed: int,
    size: int = 2048,
    diameter: float = 25,
    noise: float = 0.15,
    touching: float = 0,
    dark: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Generate textured, defocused ellipses on an uneven background.

    Args:
        count: The number of nuclei.
        seed: The random seed.
        size: The height and width, in pixels.
        diameter: The typical diameter of a nucleus, in pixels.
        noise: The standard deviation of sensor noise, relative to the nuclei's mean contrast.
        touching: The fraction of nuclei placed in contact with another.
        dark: Whether to draw dark nuclei on a bright background.

    Returns:
        A (size, size) uint16 image, and labels: 1 for the background, and from 2 for the nuclei.

    Raises:
        UsageError: The nuclei do not fit in the image.
    """
    rng = np.random.default_rng(seed)
    ground_truth = np.ones((size, size), np.int32)
    nearest = np.ones((size, size), np.float32)  # squared distance, in radii of that nucleus
    brightness = np.zeros((size, size), np.float32)
    falloff = rng.uniform(0, 0.7)  # of brightness, from the centre of a nucleus to its border
    for label, centre in enumerate(_sample_centres(rng, count, size, diameter, touching), start=2):
        window = tuple(
            slice(max(0, int(coordinate - diameter)), min(size, int(coordinate + diameter)))
            for coordinate in centre
        )
        rows, columns = np.ogrid[window]
        offsets = (rows - centre[0] + 1j * (columns - centre[1])) / (diameter / 2)
        offsets *= np.exp(1j * rng.uniform(0, np.pi)) / rng.uniform(0.87, 1.13)
        elongation = rng.uniform(1, 1.2)
        distance = (offsets.real / elongation) ** 2 + (offsets.imag * elongation) ** 2
        inside = distance < nearest[window]
        ground_truth[window][inside], nearest[window][inside] = label, distance[inside]
        profile = 1 - falloff * distance[inside]
        brightness[window][inside] = rng.uniform(0.7, 1.3) * profile / (1 - falloff / 2)
    brightness *= 1 + 0.08 * generate_smooth_noise(rng, size, diameter / 6)
    image = cv2.GaussianBlur(brightness, (0, 0), diameter / 25) + 0.06 * generate_smooth_noise(
        rng, size, 16 * diameter
    )
    image += noise * rng.standard_normal((size, size), np.float32)
    image = 30_000 + (-8_000 if dark else 8_000) * image
    return image.clip(0, 65_535).astype(np.uint16), relabel_sequential(ground_truth)


def _sample_centres(
    rng: np.random.Generator, count: int, size: int, diameter: float, touching: float
) -> np.ndarray:
    centres = np.empty((count, 2))
    for index in range(count):
        touches = index > 0 and rng.random() < touching
        for _ in range(_MAX_ATTEMPTS):
            centre = rng.uniform(0, size, 2)
            if touches:
                angle = rng.uniform(0, 2 * np.pi)
                offset = 0.9 * diameter * np.array([np.cos(angle), np.sin(angle)])
                centre = centres[rng.integers(index)] + offset
            clearance = np.linalg.norm(centres[:index] - centre, axis=1).min(initial=np.inf)
            in_bounds = diameter / 4 < centre.min() and centre.max() < size - diameter / 4
            if in_bounds and clearance > diameter * (0.85 if touches else 1.3):
                break
        else:
            raise UsageError(
                f"{count} nuclei of diameter {diameter} do not fit in {size}×{size} pixels"
            )
        centres[index] = centre
    return centres
