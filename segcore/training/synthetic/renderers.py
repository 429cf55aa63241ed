"""Imaging modalities. Each maps a `Specimen` to (size, size) or (size, size, 3) intensities."""

import cv2
import numpy as np

from segcore.training.synthetic.fields import (
    blur,
    compute_slope,
    draw_amount,
    draw_curves,
    draw_gains,
    draw_log_uniform,
    draw_spots,
    draw_texture,
)
from segcore.training.synthetic.specimen import Specimen


def render_stained_cells(specimen: Specimen) -> np.ndarray:
    """Render whole cells in fluorescence, often with a nuclear channel, from `specimen`."""
    rng = specimen.rng
    cytoplasm = _render_cytoplasm(specimen)
    nuclei = specimen.nuclei * specimen.draw_gains(0.4) * _render_chromatin(specimen)
    nuclei = nuclei + draw_amount(rng, 0.4) * blur(nuclei, specimen.diameter / 6)
    mode = rng.random()
    if mode < 0.42:
        return cytoplasm + draw_amount(rng, 1.5, 0.3) * nuclei * blur(
            cytoplasm, specimen.diameter / 4
        )
    third = _render_cytoplasm(specimen) if rng.random() < 0.2 else np.zeros_like(nuclei)
    channels = [c / (np.quantile(c[::4, ::4], 0.998) + 1e-3) for c in (cytoplasm, nuclei, third)]
    image = np.dstack(channels) * np.array(
        [1, rng.uniform(0.5, 1.2), rng.uniform(0.3, 1)], np.float32
    )
    mixing = np.eye(3) + draw_amount(rng, 0.9, 0.3) * rng.random((3, 3)) ** 3
    return cv2.transform(image, mixing[rng.permutation(3)])


def render_fluorescent_bodies(specimen: Specimen) -> np.ndarray:
    """Render nuclei, beads, bacteria or vesicles of very unequal brightness from `specimen`."""
    rng, labels = specimen.rng, specimen.labels
    body = specimen.draw_dome() * _render_chromatin(specimen)
    if rng.random() < 0.2:  # a bright wall around a dark lumen
        lumen = blur(specimen.depth > rng.uniform(0.15, 0.55), rng.uniform(0.5, 1.5))
        body = body * (1 - rng.uniform(0.5, 1) * lumen)
    body = body * specimen.draw_gains(0.55)
    if rng.random() < 0.25:
        is_dim = rng.random(labels.max() + 1) < rng.uniform(0.3, 0.95)
        body = (
            body * np.where(is_dim, draw_log_uniform(rng, 0.04, 0.4), 1).astype(np.float32)[labels]
        )
    if rng.random() < 0.25:  # some lie outside the focal plane
        defocused = body * (rng.random(labels.max() + 1) < 0.4)[labels]
        body = body - defocused + blur(defocused, specimen.diameter * rng.uniform(0.04, 0.12))
    return body + _render_haze(specimen, body)


def render_transmitted_light(specimen: Specimen) -> np.ndarray:
    """Render unstained cells in phase contrast, DIC or defocused bright field from `specimen`."""
    rng, size, diameter = specimen.rng, specimen.size, specimen.diameter
    path = specimen.draw_dome() * specimen.draw_gains(0.4)
    if rng.random() < 0.55:  # eukaryotes: thin at the edge, with organelles around the nucleus
        perinuclear = np.exp(-(specimen.nuclear_distance**2) / rng.uniform(2, 8))
        path = (
            path
            * (rng.uniform(0.15, 0.8) + perinuclear)
            * (1 + rng.normal(-0.1, 0.2) * specimen.nuclei)
        )
        organelles = draw_amount(rng, 0.35) * specimen.draw_noise(0.13) * (0.3 + perinuclear)
        path += organelles * (specimen.foreground - 0.7 * specimen.nuclei)
        path += (
            draw_amount(rng, 0.9)
            * draw_spots(rng, size, 12 * (size / diameter) ** 2, diameter / 28)
            * specimen.nuclei
        )
        path += draw_amount(rng, 0.1, 0.4) * specimen.draw_fibers() * specimen.foreground
    else:
        path *= 1 + draw_amount(rng, 0.15, 0.6) * specimen.draw_noise(0.25)
        path -= draw_amount(rng, 0.6, 0.25) * specimen.nuclei * specimen.draw_gains(0.5)
    path *= 1 - draw_amount(rng, 0.6, 0.6) * specimen.draw_membranes(0.04).clip(0, 1.3)
    path += _render_debris(specimen) + draw_amount(rng, 0.04, 0.5) * draw_texture(
        rng, size, diameter
    )
    match rng.integers(4):
        case 0:
            return (
                0.5
                + compute_slope(rng, blur(path, rng.uniform(0.6, 1.6)))
                + rng.normal(0, 0.05) * path
            )
        case 1:
            defocus = rng.uniform(0.7, 1 + diameter / 18)
            fringes = blur(path, defocus) - blur(path, 1.6 * defocus)
            fringes -= draw_amount(rng, 0.8) * blur(fringes, 1.5 * defocus)
            return 0.6 + rng.choice([-1.5, 1.5]) * fringes - draw_amount(rng, 0.15, 0.6) * path
    halo = blur(path, rng.uniform(1.5, 2 + diameter / 4)) * rng.uniform(0.5, 1.15)
    is_rounded = draw_gains(rng, specimen.labels, 1) > rng.uniform(2, 30)
    return 0.5 + 0.4 * (halo - path) + 0.5 * blur(is_rounded * specimen.depth**0.5, 1)


def render_electron_section(specimen: Specimen) -> np.ndarray:
    """Render dark membranes around cytoplasm with vesicles and mitochondria from `specimen`."""
    rng, size, diameter = specimen.rng, specimen.size, specimen.diameter
    membranes = specimen.draw_membranes(0.06).clip(0, 1.3)
    oblique = (specimen.draw_noise(1.5) - rng.uniform(0, 1.5)).clip(0, 1)
    membranes += oblique * (blur(membranes, diameter / 10) - membranes)
    vesicles = draw_spots(rng, size, size**2 / rng.uniform(25, 120), rng.uniform(0.7, 1.5)).clip(
        0, 1
    )
    if rng.random() < 0.5:
        vesicles = 4 * vesicles * (1 - vesicles)
    vesicles *= (specimen.draw_gains(2) - 0.5).clip(0, 1)
    has_organelle = draw_gains(rng, specimen.labels, 1) > rng.uniform(1.2, 4)
    organelles = has_organelle * blur(specimen.nuclear_distance < rng.uniform(0.6, 1), 0.7)
    organelles = organelles * (
        rng.uniform(0.3, 0.8) + 0.2 * specimen.draw_noise(0.1) + 1.5 * (1 - organelles)
    )
    density = membranes + draw_amount(rng, 0.6) * vesicles + organelles
    density += draw_amount(rng, 0.5) * specimen.draw_gains(0.6) + draw_amount(
        rng, 0.25
    ) * specimen.draw_noise(0.15)
    return np.exp(
        -rng.uniform(0.5, 1.5) * (density + draw_amount(rng, 0.7) * (1 - specimen.foreground))
    )


def render_surfaces(specimen: Specimen) -> np.ndarray:
    """Render opaque, textured objects with shading and shadows on a substrate from `specimen`."""
    rng, size, diameter, labels = specimen.rng, specimen.size, specimen.diameter, specimen.labels
    height = (
        specimen.draw_dome() * diameter / 3
        if rng.random() < 0.7
        else np.minimum(specimen.boundary_distance, diameter * rng.uniform(0.05, 0.5))
        * specimen.foreground
    )
    roughness = draw_amount(rng, 0.6, 0.7) * draw_texture(
        rng, size, diameter * rng.uniform(0.05, 0.4)
    )
    if rng.random() < 0.25:  # satellites or grains on the surface, far smaller than the object
        roughness += 2 * draw_spots(
            rng,
            size,
            draw_log_uniform(rng, 5, 150) * (size / diameter) ** 2,
            diameter / rng.uniform(18, 45),
        ).clip(0, 0.7)
    slope = np.tanh(compute_slope(rng, blur(height + roughness, 0.8)))
    shade = np.exp(draw_amount(rng, 0.7) * slope + draw_amount(rng, 0.35) * roughness)
    shade *= 1 + rng.uniform(-0.7, 0.9) * (1 - specimen.depth) ** rng.uniform(2, 8)
    shade *= 1 - draw_amount(rng, 0.6, 0.7) * specimen.draw_membranes(0.02).clip(0, 1)
    shade *= 1 + draw_amount(rng, 0.25, 0.25) * specimen.draw_fibers()
    shade *= 1 + rng.uniform(-0.6, 0.8) * (rng.random() < 0.2) * specimen.nuclei
    shade += draw_amount(rng, 1.5, 0.2) * blur(
        np.roll(specimen.depth, int(diameter / 8), 0) > 0.85, 1
    )
    tones = rng.permutation([rng.uniform(0.05, 0.5), rng.uniform(0.35, 0.9)])
    colors = tones[:, None] * rng.lognormal(0, draw_amount(rng, 0.5), (2, 3))
    palette = colors[0] * rng.lognormal(0, draw_amount(rng, 0.25), (labels.max() + 1, 3))
    objects = palette.astype(np.float32)[labels] * (shade * specimen.draw_gains(0.35))[..., None]
    ground = np.exp(
        draw_amount(rng, 0.3, 0.8) * draw_texture(rng, size, draw_log_uniform(rng, 2, 2 * diameter))
    )
    shadow = np.roll(specimen.foreground, rng.normal(0, diameter / 12, 2).astype(int), (0, 1))
    ground *= 1 - draw_amount(rng, 0.8, 0.7) * blur(shadow, diameter * rng.uniform(0.02, 0.15))
    ground = (ground + rng.normal() * _render_debris(specimen))[..., None] * colors[1].astype(
        np.float32
    )
    image = np.where(labels[..., None] > 0, objects, ground)
    return image if rng.random() < 0.5 else image[..., 1]


def render_stained_smear(specimen: Specimen) -> np.ndarray:
    """Render whole cells with absorbing stains, as in cytology or muscle, from `specimen`."""
    rng = specimen.rng
    body = (
        specimen.draw_dome()
        * specimen.draw_gains(0.35)
        * np.exp(draw_amount(rng, 0.2) * specimen.draw_noise(0.2))
    )
    body *= 1 + rng.uniform(-0.9, 0.8) * specimen.draw_membranes(0.05).clip(0, 1)
    body *= 1 - draw_amount(rng, 0.8, 0.4) * blur(specimen.nuclei, specimen.diameter / 12)
    nuclei = (
        specimen.nuclei
        * _render_chromatin(specimen)
        * (draw_gains(rng, specimen.labels, 1) > rng.uniform(3, 30))
    )
    stains = np.array([[0.3, 0.8, 0.35], [0.7, 0.9, 0.3]]) * rng.lognormal(0, 0.4, (2, 3))
    density = np.dstack([rng.uniform(0.3, 1.2) * body, nuclei + _render_debris(specimen)])
    return np.exp(-cv2.transform(density.astype(np.float32), stains.T))


def _render_cytoplasm(specimen: Specimen) -> np.ndarray:
    rng, size, diameter = specimen.rng, specimen.size, specimen.diameter
    perinuclear = np.exp(-(specimen.nuclear_distance**2) / rng.uniform(1.5, 9))
    body = specimen.draw_dome() ** rng.uniform(0.1, 1.5) * (
        1 + draw_amount(rng, 2.2, 0.7) ** 2 * perinuclear
    )
    body *= np.exp(
        draw_amount(rng, 0.35) * specimen.draw_noise(0.3)
        + draw_amount(rng, 0.4, 0.35) * specimen.draw_fibers()
    )
    body *= 1 + draw_amount(rng, 3, 0.3) * draw_spots(
        rng, size, rng.uniform(3, 50) * (size / diameter) ** 2, diameter / 35
    )
    body *= 1 - rng.choice([0, 1, 1]) * rng.uniform(0.2, 0.95) * specimen.nuclei
    gains = specimen.draw_gains(0.6)
    body *= gains / max(body.sum() / (specimen.foreground.sum() + 1), 1e-3)
    membranes = specimen.draw_membranes()
    if rng.random() < 0.45:
        body = body * draw_amount(rng, 1) + membranes * blur(
            gains**0.7 * specimen.foreground, 1
        ) * rng.uniform(0.5, 2)
    else:
        body *= 1 - draw_amount(rng, 0.7, 0.6) * membranes.clip(0, 1)
    if rng.random() < 0.15:  # neurites or fibres between the cells
        body += draw_amount(rng, 0.7) * draw_curves(
            rng, size, int(rng.integers(5, 80)), 4 * diameter, 1
        )
    return body + _render_haze(specimen, body)


def _render_chromatin(specimen: Specimen) -> np.ndarray:
    """Return a factor near 1 with granularity, nucleoli and chromocentres."""
    rng, size, diameter = specimen.rng, specimen.size, specimen.diameter
    per_instance = (size / diameter) ** 2
    factor = np.exp(draw_amount(rng, 0.3) * specimen.draw_noise(0.2))
    factor *= 1 - draw_amount(rng, 0.9, 0.4) * draw_spots(
        rng, size, 4 * per_instance, diameter / rng.uniform(9, 20)
    ).clip(0, 1)
    foci = draw_spots(
        rng, size, rng.uniform(3, 25) * per_instance, diameter * rng.uniform(0.025, 0.07)
    )
    return factor * (1 + draw_amount(rng, 4.5, 0.3) * foci)


def _render_haze(specimen: Specimen, signal: np.ndarray) -> np.ndarray:
    """Return out-of-focus light, autofluorescence and debris around `signal`."""
    rng, diameter = specimen.rng, specimen.diameter
    level = float(np.median(signal[specimen.labels > 0])) if specimen.labels.any() else 1
    haze = draw_amount(rng, 1.1) ** 2 * blur(signal, diameter * rng.uniform(0.15, 0.7))
    background = draw_amount(rng, 0.7, 0.5) ** 2 * np.exp(
        0.35 * specimen.draw_noise(rng.uniform(1, 5))
    )
    return haze + level * (background + _render_debris(specimen))


def _render_debris(specimen: Specimen) -> np.ndarray:
    rng, size = specimen.rng, specimen.size
    return draw_amount(rng, 1, 0.4) * draw_spots(
        rng, size, draw_log_uniform(rng, 3, 200), specimen.diameter / rng.uniform(18, 45)
    )
