"""Texture mosaics with exact ground truth."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from skimage import data

from segcore.core.errors import UsageError
from segcore.regions.labels import label_components
from segcore.training.synthetic.noise_fields import generate_smooth_noise

type TextureGenerator = Callable[[np.random.Generator, int], np.ndarray]


def generate_mosaic(
    region_count: int, *, seed: int, size: int = 512, colour: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Generate a mosaic of connected regions, each with a different texture.

    Textures have a random angle and contrast. Mean lightness differs between regions by about as
    much as it varies within them, and the illumination is uneven.

    Args:
        region_count: The number of regions, from 1 to 15.
        seed: The random seed.
        size: The height and width in pixels, at least 64.
        colour: Whether to tint the regions, which makes them easier to separate.

    Returns:
        A (size, size, 3) RGB or (size, size) grey uint8 image, and int32 labels 1..`region_count`.

    Raises:
        UsageError: `region_count` or `size` is out of range.
    """
    if not 1 <= region_count <= len(_TEXTURES) or size < 64:
        raise UsageError(f"a mosaic has 1 to {len(_TEXTURES)} regions and a size of 64 or more")
    rng = np.random.default_rng(seed)
    ground_truth = _generate_layout(rng, region_count, size)
    lab = np.zeros((size, size, 3), np.float32)
    for label, texture_index in enumerate(rng.permutation(len(_TEXTURES))[:region_count], start=1):
        inside = ground_truth == label
        pattern = _standardise_values(_TEXTURES[texture_index](rng, size)[inside])
        mean = rng.uniform((46, -9, -9), (60, 9, 12))
        contrast = rng.uniform((6, -3, -3), (13, 3, 3))
        lab[inside] = mean + pattern[:, None] * contrast
    lab[..., 0] += 1.5 * _generate_noise(rng, size, size / 4)
    lab += rng.normal(0, 1, lab.shape)
    lab[..., 1:] *= colour
    rgb = np.rint(255 * cv2.cvtColor(lab, cv2.COLOR_Lab2RGB).clip(0, 1)).astype(np.uint8)
    return (rgb if colour else rgb[..., 1].copy()), ground_truth


def _generate_layout(rng: np.random.Generator, region_count: int, size: int) -> np.ndarray:
    """Return the smoothly warped Voronoi cells of well-separated sites."""
    while True:
        sites = rng.uniform(0, size, (1, 2))
        while len(sites) < region_count:
            candidates = rng.uniform(0.05 * size, 0.95 * size, (6, 2))
            clearance = np.linalg.norm(candidates[:, None] - sites, axis=2).min(axis=1)
            sites = np.vstack([sites, candidates[clearance.argmax()]])
        y, x = (
            axis
            + size
            * (
                _generate_noise(rng, size, size / 8) / 35
                + _generate_noise(rng, size, size / 40) / 250
            )
            for axis in np.indices((size, size), np.float32)
        )
        ground_truth = label_components(
            np.argmin([np.hypot(y - v, x - u) for v, u in sites], axis=0) + 1
        )
        areas = np.bincount(ground_truth.ravel())[1:]
        if len(areas) == region_count and areas.min() > areas.mean() / 3:
            return ground_truth


def _standardise_values(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def _generate_noise(rng: np.random.Generator, size: int, spacing: float) -> np.ndarray:
    return _standardise_values(generate_smooth_noise(rng, size, spacing))


def _rotate_randomly(rng: np.random.Generator, texture: np.ndarray, size: int) -> np.ndarray:
    rotation = cv2.getRotationMatrix2D((size / 2, size / 2), rng.uniform(0, 180), 1)
    return cv2.warpAffine(
        texture, rotation, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )


def _generate_waves(rng: np.random.Generator, size: int, period: float, angle: float) -> np.ndarray:
    y, x = np.indices((size, size), np.float32)
    phase = 2 * np.pi / period * (x * np.cos(angle) + y * np.sin(angle))
    return np.sin(phase + 0.8 * _generate_noise(rng, size, 4 * period))


def _generate_stripes(rng: np.random.Generator, size: int, period: float) -> np.ndarray:
    return _generate_waves(rng, size, period, rng.uniform(0, np.pi)) + 0.3 * _generate_noise(
        rng, size, 2
    )


def _generate_weave(rng: np.random.Generator, size: int, period: float) -> np.ndarray:
    angle = rng.uniform(0, np.pi)
    warp, weft = (
        _generate_waves(rng, size, period, angle + rotation) for rotation in (0, np.pi / 2)
    )
    return np.maximum(warp, weft) + 0.2 * _generate_noise(rng, size, 2)


def _generate_clouds(rng: np.random.Generator, size: int, spacing: float) -> np.ndarray:
    return _generate_noise(rng, size, spacing) + 0.5 * _generate_noise(rng, size, 2 * spacing)


def _generate_fibres(rng: np.random.Generator, size: int, spacing: float) -> np.ndarray:
    streaks = cv2.GaussianBlur(_generate_noise(rng, 2 * size, spacing), (0, 1), 5 * spacing)
    return _rotate_randomly(rng, streaks, size)


def _generate_spots(rng: np.random.Generator, size: int, spacing: float) -> np.ndarray:
    spots = np.tanh(4 * (_generate_noise(rng, size, spacing) - 1))
    return rng.choice((-1, 1)) * spots + 0.2 * _generate_noise(rng, size, 1.5)


def _generate_veins(rng: np.random.Generator, size: int, spacing: float) -> np.ndarray:
    return np.tanh(2 * np.abs(_generate_noise(rng, size, spacing))) + 0.1 * _generate_noise(
        rng, size, 1.5
    )


def _load_photo_texture(rng: np.random.Generator, size: int, name: str, zoom: float) -> np.ndarray:
    texture = getattr(data, name)().astype(np.float32)
    texture -= cv2.blur(texture, (65, 65))
    return _rotate_randomly(
        rng, cv2.resize(texture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA), size
    )


_TEXTURES: list[TextureGenerator] = [
    *(partial(_generate_stripes, period=period) for period in (5, 11)),
    *(partial(_generate_weave, period=period) for period in (6, 13)),
    *(partial(_generate_clouds, spacing=spacing) for spacing in (1.3, 4)),
    *(partial(_generate_fibres, spacing=spacing) for spacing in (1.5, 3.5)),
    *(partial(_generate_spots, spacing=spacing) for spacing in (2.5, 6)),
    *(partial(_generate_veins, spacing=spacing) for spacing in (5, 10)),
    partial(_load_photo_texture, name="brick", zoom=0.5),
    partial(_load_photo_texture, name="grass", zoom=1),
    partial(_load_photo_texture, name="gravel", zoom=0.8),
]
