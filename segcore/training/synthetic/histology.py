"""Stained tissue sections whose instances are nuclei: glands, stroma and lymphocytes."""

import cv2
import numpy as np
from numpy.random import Generator

from segcore.training.synthetic.cell_layouts import generate_irregular_cells
from segcore.training.synthetic.fields import (
    blur,
    draw_amount,
    draw_fibers,
    draw_gains,
    draw_noise,
    draw_spots,
)
from segcore.training.synthetic.noise_fields import generate_smooth_noise, warp_randomly
from segcore.training.synthetic.specimen import Specimen

# Optical density in red, green and blue of haematoxylin, eosin and DAB.
_STAINS = np.array([[0.65, 0.8, 0.3], [0.12, 0.9, 0.3], [0.3, 0.57, 0.8]])


def generate_tissue_section(
    rng: Generator, size: int, diameter: float
) -> tuple[np.ndarray, np.ndarray]:
    """Generate an H&E or immunohistochemistry image.

    Args:
        rng: The source of randomness.
        size: The image's edge length in pixels.
        diameter: The approximate equivalent diameter of a nucleus in pixels.

    Returns:
        (size, size, 3) RGB transmittance, and (size, size) labels of the nuclei.
    """
    field = generate_smooth_noise(rng, size, diameter * rng.uniform(4, 12)) + rng.normal(-0.1, 0.7)
    glands = blur(field, 2) > 0
    basal_distance = cv2.distanceTransform(glands.view(np.uint8), cv2.DIST_L2, 5).clip(0, size)
    lumen = basal_distance > diameter * rng.uniform(2, 7)
    stroma_angle = rng.uniform(0, np.pi)
    labels, paleness = _draw_nuclei(rng, field, basal_distance, lumen, stroma_angle, diameter)
    nuclei = Specimen(rng, labels, diameter)

    paleness = paleness[labels]
    chromatin = nuclei.draw_gains(0.25) * (
        1 - paleness * (1 - nuclei.draw_membranes(0.07).clip(0, 1))
    )
    chromatin += rng.uniform(0.05, 0.25) * nuclei.draw_noise(0.17)
    chromatin += (
        draw_amount(rng, 1.2)
        * paleness
        * draw_spots(rng, size, 5 * (size / diameter) ** 2, diameter / 14)
    )
    chromatin = blur(chromatin.clip(0) * nuclei.foreground, 0.5) * rng.uniform(0.55, 1.25) ** 2

    cells = Specimen(rng, generate_irregular_cells(rng, size, 1.6 * diameter), 1.6 * diameter)
    cytoplasm = (
        1
        + rng.uniform(0.05, 0.3) * nuclei.draw_noise(0.5)
        + rng.uniform(-0.5, 0.6) * cells.draw_membranes(0.04)
    )
    vacuoles = (draw_gains(rng, cells.labels, 1) > rng.uniform(1, 8)) * (cells.depth > 0.2)
    cytoplasm *= 1 - draw_amount(rng, 0.9) * blur(vacuoles, 1)
    fibers = draw_fibers(rng, size, np.array([stroma_angle]), np.zeros_like(labels))
    stroma = 1 + rng.uniform(0.05, 0.4) * fibers + rng.uniform(0.1, 0.45) * nuclei.draw_noise(0.8)
    clefts = draw_noise(rng, size, 1.5 * diameter) + 0.6 * fibers > rng.uniform(0.5, 2.5)
    retraction = draw_amount(rng, 1, 0.3) * (2 * blur(labels > 0, diameter / 9)).clip(0, 1)
    visible = (1 - rng.uniform(0.3, 0.9) * nuclei.foreground) * (1 - retraction)
    cytoplasm = cytoplasm.clip(0) * blur(glands & ~lumen, 1) * visible * rng.uniform(0.2, 0.8)
    stroma = stroma.clip(0) * blur(~glands & ~clefts, 0.9) * visible * rng.uniform(0.15, 0.8)
    erythrocytes = draw_spots(rng, size, draw_amount(rng, 40, 0.3), diameter / 6) > 0.4

    blue, pink, brown = (_STAINS + draw_amount(rng, 0.25)) * rng.lognormal(0, 0.15, (3, 3))
    stains = [blue, pink + rng.uniform(0.1, 1.1) * blue, pink + draw_amount(rng, 0.5) * blue, pink]
    positive = np.zeros_like(chromatin)
    if rng.random() < 0.2:
        stains[1:] = [rng.choice([1.3 * brown, 0.4 * blue]), 0.3 * blue, 0 * pink]
        positive = chromatin * (draw_gains(rng, labels, 1) > rng.uniform(0.5, 8))
    amounts = [
        chromatin - positive,
        cytoplasm,
        stroma,
        blur(erythrocytes & (labels == 0) & ~glands, 0.7),
        positive,
    ]
    density = sum(
        a[..., None] * np.float32(s) for a, s in zip(amounts, [*stains, 1.5 * brown], strict=True)
    )
    return np.exp(-density), labels


def _draw_nuclei(
    rng: Generator,
    field: np.ndarray,
    basal_distance: np.ndarray,
    lumen: np.ndarray,
    stroma_angle: float,
    diameter: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return labels, and how vesicular each nucleus is, from 0 to 1."""
    size = len(field)
    labels, paleness = np.zeros((size, size), np.float32), [0.0]
    dy, dx = np.gradient(field)
    layer, columnar, vesicular = (
        rng.uniform(1.2, 6) * diameter,
        rng.uniform(1, 2.6),
        rng.uniform(0, 0.8),
    )
    stroma_rate, lymphocyte_fraction = rng.uniform(0.15, 0.7) ** 2, rng.random()
    overlap, scale = rng.uniform(0.02, 0.25), rng.uniform(1, 1.3)
    for y, x in rng.integers(
        size, size=(int(rng.uniform(0.7, 4) * (size / diameter) ** 2), 2)
    ).tolist():
        if lumen[y, x] or labels[y, x] or basal_distance[y, x] > layer:
            continue
        if basal_distance[y, x] > 0:
            radius, aspect = scale / 2, columnar * rng.lognormal(0, 0.2)
            angle, pale = np.arctan2(dy[y, x], dx[y, x]), vesicular * rng.uniform(0.5, 1.1)
        elif rng.random() > stroma_rate:
            continue
        elif rng.random() < lymphocyte_fraction:
            radius, aspect, angle, pale = (
                0.38,
                rng.lognormal(0.1, 0.12),
                rng.uniform(0, np.pi),
                -0.3,
            )
        else:
            radius, aspect, angle, pale = (
                0.42,
                rng.uniform(1.5, 5),
                stroma_angle,
                rng.uniform(0, 0.55),
            )
        radius *= diameter * rng.lognormal(0, 0.18)
        extent = int(radius * max(aspect, 1 / aspect) ** 0.5) + 2
        window = labels[max(y - extent, 0) : y + extent, max(x - extent, 0) : x + extent]
        mask = np.zeros(window.shape, np.uint8)
        axes = (2 * radius * aspect**0.5, 2 * radius / aspect**0.5)
        cv2.ellipse(
            mask,
            ((min(x, extent), min(y, extent)), axes, np.degrees(angle + rng.normal(0, 0.25))),
            1,
            -1,
        )
        if np.count_nonzero(window * mask) <= overlap * np.count_nonzero(mask):
            window[mask > 0] = len(paleness)
            paleness.append(pale)
    labels = warp_randomly(rng, labels, rng.uniform(0.02, 0.07) * diameter, 0.6 * diameter)
    return labels.astype(np.int32), np.array(paleness, np.float32)
