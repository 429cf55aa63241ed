"""Synthetic micrographs of cells, particles and grains, with exact ground truth."""

import cv2
import numpy as np
from numpy.random import Generator

from segcore.training.synthetic.layouts import (
    Layout,
    generate_tessellation,
    scatter_objects,
)
from segcore.training.synthetic.micrograph_modalities import MODALITIES
from segcore.training.synthetic.micrograph_specimen import Specimen
from segcore.training.synthetic.noise_fields import (
    blur_image,
    generate_smooth_noise,
)


def generate_micrograph(rng: Generator, size: int = 256) -> tuple[np.ndarray, np.ndarray]:
    """Generate a micrograph of a random modality. About 5% contain no objects.

    Args:
        rng: The random generator.
        size: The height and width, in pixels.

    Returns:
        A (size, size) grey or (size, size, 3) RGB uint8 image, and (size, size) labels: 0 for the
        background, and from 1 for the objects.
    """
    modality = MODALITIES[rng.integers(len(MODALITIES))]
    diameter = rng.uniform(*modality.diameter_range)
    generate_outline = modality.outline_generators[rng.integers(len(modality.outline_generators))]
    if rng.random() < 0.05 and modality.may_be_empty:
        zeros = np.zeros((size, size), np.float32)
        layout = Layout(zeros.astype(np.int32), zeros, zeros)
    elif generate_outline is None:
        layout = generate_tessellation(rng, size, diameter)
    else:
        layout = scatter_objects(
            rng, size, diameter, generate_outline, occluding=modality.occluding
        )
    specimen = Specimen(rng, layout, diameter)
    pixels = _simulate_camera(specimen, _add_dust(specimen, modality.render(specimen)))
    return _add_field_stop(rng, pixels, layout.labels)


def _add_dust(specimen: Specimen, intensity: np.ndarray) -> np.ndarray:
    """Randomly add specks and hairs that are much smaller than the objects."""
    dust = np.zeros((specimen.size, specimen.size), np.uint8)
    for _ in range(int(specimen.sample_amplitude(30, 0.3))):
        steps = specimen.rng.normal(
            0, specimen.diameter / specimen.rng.choice([30, 20, 6], p=[0.5, 0.4, 0.1]), (4, 2)
        )
        points = (specimen.rng.uniform(0, specimen.size, 2) + steps.cumsum(axis=0)).astype(np.int32)
        thickness = (
            int(specimen.rng.integers(1, 2 + int(specimen.diameter) // 12))
            if np.ptp(steps) < 4
            else 1
        )
        cv2.polylines(dust, [points], False, int(specimen.rng.integers(60, 256)), thickness)
    tone = (
        np.median(intensity[specimen.inside > 0])
        if specimen.inside.any()
        else specimen.rng.random()
    )
    return np.atleast_3d(intensity) + (tone - np.atleast_3d(intensity)) * dust[..., None] / 255


def _add_field_stop(
    rng: Generator, pixels: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Randomly cover the periphery, like a well's wall, a scanner's edge or a figure's margin."""
    if rng.random() < 0.12:
        size, (rows, columns) = len(labels), np.indices(labels.shape)
        radius = size * rng.choice([rng.uniform(0.5, 1), 30])
        y, x = size / 2 + (radius - size * rng.uniform(0.3, 0.48)) * rng.permutation([0, 1])
        hidden = np.hypot(rows - y, columns - x) > radius
        pixels[hidden], labels = rng.choice([0, 255, int(rng.integers(256))]), labels * ~hidden
    return pixels, labels


def _simulate_camera(specimen: Specimen, intensity: np.ndarray) -> np.ndarray:
    """Apply blur, shading, noise and 8-bit quantisation, and randomly add a scale bar."""
    intensity = np.atleast_3d(blur_image(intensity, specimen.rng.uniform(0.5, 1.3)))
    intensity = (
        intensity
        * (
            1
            + specimen.sample_amplitude(0.15, 0.6)
            * generate_smooth_noise(specimen.rng, specimen.size, 200)
        )[..., None]
    )
    intensity += specimen.sample_amplitude(0.24) ** 2 * specimen.rng.standard_normal(
        intensity.shape, np.float32
    )
    pixels = (
        (255 * intensity / max(1, np.quantile(intensity[::3, ::3], 0.998)))
        .clip(0, 255)
        .astype(np.uint8)
    )
    if specimen.rng.random() < 0.12:
        x, y, length, thickness = specimen.rng.integers((5, 20, 25, 2), (170, 250, 80, 8)).tolist()
        colour = (int(specimen.rng.choice([0, 255])),) * 3
        cv2.rectangle(pixels, (x, y), (x + length, y + thickness), colour, cv2.FILLED)
        legend = f"{specimen.rng.choice([1, 5, 20, 100, 500])} {specimen.rng.choice(['um', 'nm'])}"
        cv2.putText(
            pixels,
            legend,
            (x, y - 4),
            cv2.FONT_HERSHEY_SIMPLEX,
            specimen.rng.uniform(0.3, 0.7),
            colour,
        )
    return pixels.squeeze()
