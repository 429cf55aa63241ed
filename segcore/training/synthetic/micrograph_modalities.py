"""Renderers of synthetic specimens, one for each imaging modality."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from segcore.regions.shape import compute_normalised_distance
from segcore.training.synthetic.layouts import (
    OutlineGenerator,
    generate_circle,
    generate_ellipse,
    generate_polygon,
    generate_rod,
    generate_spindle,
    generate_star,
    generate_tessellation,
    scatter_objects,
)
from segcore.training.synthetic.micrograph_specimen import Specimen
from segcore.training.synthetic.noise_fields import (
    blur_image,
    generate_smooth_noise,
)

# The optical density of each stain in red, green and blue.
_HAEMATOXYLIN, _EOSIN, _DAB = np.array([[0.65, 0.75, 0.3], [0.1, 0.95, 0.3], [0.3, 0.57, 0.8]])


@dataclass(frozen=True)
class Modality:
    """An imaging modality and the specimens that it is used for."""

    # Returns intensities of about 0 to 1, as (size, size) grey or (size, size, 3) RGB.
    render: Callable[[Specimen], np.ndarray]
    outline_generators: list[OutlineGenerator | None]  # None selects a tessellation
    occluding: bool = False  # whether objects cover each other
    diameter_range: tuple[float, float] = (18, 38)  # pixels
    may_be_empty: bool = True


def _render_fluorescence(specimen: Specimen) -> np.ndarray:
    body = (
        specimen.generate_thickness()
        * specimen.sample_object_factors(specimen.sample_amplitude(0.6))
        * np.exp(specimen.sample_amplitude(0.3) * specimen.generate_texture(0.3))
    )
    body *= (1 + specimen.sample_amplitude(1.5, 0.3) * specimen.generate_granules()) * (
        1 - specimen.sample_amplitude(0.6, 0.5) * specimen.generate_borders()
    ).clip(0)
    nuclei = specimen.nuclei * specimen.sample_object_factors(0.25) * (specimen.rng.random() < 0.35)
    body *= 1 - specimen.sample_amplitude(0.8) * nuclei
    haze = specimen.sample_amplitude(0.6) * blur_image(
        body, specimen.diameter / 3
    ) + specimen.sample_amplitude(0.08, 0.5) * specimen.generate_texture(2)
    if specimen.rng.random() < 0.6:
        return 0.1 + 0.5 * (body + haze)
    return 0.05 + 0.6 * (
        _apply_random_colour(specimen, body + haze) + _apply_random_colour(specimen, nuclei)
    )


def _render_membranes(specimen: Specimen) -> np.ndarray:
    """Render stained cell walls or etched grain boundaries."""
    interior = specimen.sample_amplitude(0.4) * specimen.sample_object_factors(
        specimen.sample_amplitude(0.7)
    ) + specimen.sample_amplitude(0.12) * specimen.generate_texture(0.4)
    interior += specimen.sample_amplitude(0.7, 0.4) * specimen.generate_granules()
    walls = (
        0.7 * specimen.generate_borders()
        + specimen.inside * interior
        + specimen.sample_amplitude(0.1, 0.2) * specimen.generate_fibres()
    )
    walls += (
        specimen.sample_amplitude(0.8) * (1 - specimen.inside) * (specimen.inside.mean() > 0.75)
    )
    if specimen.rng.random() < 0.3:
        return (
            0.05
            + _apply_random_colour(specimen, walls)
            + _apply_random_colour(specimen, specimen.nuclei * specimen.sample_object_factors(0.3))
        )
    return 0.1 + 0.7 * walls if specimen.rng.random() < 0.5 else 0.85 - 0.6 * walls


def _render_phase_contrast(specimen: Specimen) -> np.ndarray:
    optical_path = specimen.generate_optical_path()
    halo = blur_image(optical_path, specimen.rng.uniform(1.5, specimen.diameter / 4))
    # dividing cells are bright
    rounded = (
        specimen.sample_object_factors(1) > specimen.rng.uniform(2, 12)
    ) * specimen.layout.depth**0.5
    return 0.45 + 0.5 * (halo * specimen.rng.uniform(0.7, 1.1) - optical_path) + 0.5 * rounded


def _render_dic(specimen: Specimen) -> np.ndarray:
    """Render differential interference contrast."""
    optical_path = blur_image(specimen.generate_optical_path(), specimen.rng.uniform(0.6, 1.5))
    return (
        0.5
        + 0.9 * _compute_directional_slope(specimen, optical_path)
        + specimen.rng.normal(0, 0.04) * optical_path
    )


def _render_bright_field(specimen: Specimen) -> np.ndarray:
    """Render transparent objects out of focus, as dark and bright fringes."""
    optical_path, defocus = specimen.generate_optical_path(), specimen.rng.uniform(0.7, 2.2)
    fringes = blur_image(optical_path, defocus) - blur_image(optical_path, 1.7 * defocus)
    fringes *= (
        1.3
        * specimen.rng.choice([-1, 1])
        * np.exp(0.3 * generate_smooth_noise(specimen.rng, specimen.size, 90))
    )
    return (
        0.6
        + fringes
        - specimen.sample_amplitude(0.2, 0.6) * optical_path
        - specimen.sample_amplitude(0.25, 0.5) * specimen.generate_borders()
    )


def _render_reflection(specimen: Specimen) -> np.ndarray:
    """Render opaque objects under a lamp or a scanning electron beam."""
    height = specimen.generate_thickness() * (
        1 + specimen.sample_amplitude(0.1) * specimen.generate_texture(0.4)
    )
    shade = (
        1
        + specimen.sample_amplitude(2.5)
        * _compute_directional_slope(specimen, blur_image(height, 1))
        + specimen.sample_amplitude(0.25) * specimen.generate_texture(0.3)
    )
    shade *= (
        1
        + specimen.rng.uniform(-0.7, 0.8) * (1 - specimen.layout.depth) ** 3
        - specimen.sample_amplitude(0.5) * specimen.generate_borders()
    )
    shade += specimen.sample_amplitude(0.8, 0.3) * blur_image(
        np.roll(specimen.layout.depth, 2, axis=0) > 0.8, 1
    )
    shade *= 1 - specimen.sample_amplitude(0.7, 0.3) * specimen.generate_granules()
    brightness_sigma, hue_sigma = specimen.sample_amplitude(0.35), specimen.sample_amplitude(0.2)
    objects = (
        np.dstack([specimen.sample_object_factors(hue_sigma) for _ in range(3)])
        * (shade * specimen.sample_object_factors(brightness_sigma))[..., None]
    )
    shadow = blur_image(
        np.roll(specimen.inside, specimen.rng.integers(-4, 5, 2), axis=(0, 1)),
        specimen.diameter / 10,
    )
    background = (
        1
        + specimen.sample_amplitude(0.2, 0.7)
        * specimen.generate_texture(specimen.sample_amplitude(1))
        + specimen.sample_amplitude(0.1, 0.2) * specimen.generate_fibres()
    )
    background *= 1 - specimen.sample_amplitude(0.7) * shadow
    tones = specimen.rng.permutation(
        [specimen.rng.uniform(0.08, 0.45), specimen.rng.uniform(0.5, 0.85)]
    )
    colours = tones[:, None] * specimen.rng.lognormal(0, 0.2, (2, 3))
    image = np.where(
        specimen.inside[..., None] > 0, objects * colours[0], background[..., None] * colours[1]
    )
    return image if specimen.rng.random() < 0.5 else image[..., 1]


def _render_transmission(specimen: Specimen) -> np.ndarray:
    """Render objects that absorb electrons or light, more strongly where they overlap."""
    mass = (
        specimen.generate_thickness()
        * specimen.sample_object_factors(specimen.sample_amplitude(0.4))
        * (1 + specimen.sample_amplitude(0.2) * specimen.generate_texture(0.3))
    )
    # a pale centre, as in red blood cells
    mass *= 1 - specimen.sample_amplitude(0.7, 0.3) * specimen.nuclei
    mass += (
        specimen.sample_amplitude(0.7) * (specimen.layout.overlap_count - 1).clip(0)
        - specimen.sample_amplitude(0.3, 0.5) * specimen.generate_borders()
    )
    mass = specimen.rng.uniform(0.3, 1.6) * mass + specimen.sample_amplitude(
        0.12
    ) * specimen.generate_texture(specimen.sample_amplitude(3))
    return 0.8 * np.exp(
        -mass if specimen.rng.random() < 0.7 else -_apply_random_colour(specimen, mass)
    )


def _render_channelling_contrast(specimen: Specimen) -> np.ndarray:
    """Render unetched grains or crystals, which differ only in intensity."""
    tones = np.dstack(
        [specimen.sample_object_factors(specimen.rng.uniform(0.15, 0.5)) for _ in range(3)]
    ) * specimen.rng.uniform(0.3, 0.5)
    tones = np.where(specimen.inside[..., None] > 0, tones, specimen.rng.choice([0.05, 0.95]))
    tones *= (
        1
        + specimen.sample_amplitude(0.1) * specimen.generate_texture(0.5)
        - specimen.sample_amplitude(0.4, 0.4) * specimen.generate_borders()
    )[..., None]
    return tones if specimen.rng.random() < 0.4 else tones[..., 0]


def _render_histology(specimen: Specimen) -> np.ndarray:
    """Render nuclei among fibres, glands and gaps. Some are pale, with a dark rim and nucleoli."""
    pale = (
        specimen.nuclei
        * (specimen.sample_object_factors(1) > specimen.rng.uniform(0.4, 3))
        * specimen.sample_amplitude(0.6)
    )
    chromatin = (
        specimen.sample_object_factors(specimen.sample_amplitude(0.3))
        * (1 + specimen.sample_amplitude(0.25) * specimen.generate_texture(0.2))
        * (1 - pale)
    )
    chromatin += (
        specimen.sample_amplitude(0.6) * specimen.generate_borders()
        + specimen.sample_amplitude(0.9) * specimen.generate_granules()
    )
    chromatin *= specimen.inside * specimen.rng.uniform(0.3, 1.4)

    # Glands and fat are much larger than nuclei, and are not labelled as objects.
    large_structures = [
        scatter_objects(
            specimen.rng,
            specimen.size,
            specimen.rng.uniform(45, 120),
            generate_ellipse,
            occluding=False,
        )
        for _ in range(2)
    ]
    glands = blur_image(large_structures[0].depth > 0.05, 1.5) * (specimen.rng.random() < 0.7)
    gaps = (large_structures[1].depth > 0.1) * (specimen.rng.random() < 0.35) | (
        specimen.generate_texture(2.5) < -0.5 - specimen.sample_amplitude(1.5)
    )
    tissue = blur_image(~gaps | (blur_image(specimen.inside, specimen.diameter / 4) > 0.2), 1.2)
    walls = (
        1
        - compute_normalised_distance(
            generate_tessellation(specimen.rng, specimen.size, 1.8 * specimen.diameter).labels
        )
    ) ** 6
    cytoplasm = (
        1
        + specimen.sample_amplitude(0.3) * specimen.generate_texture(0.6)
        + specimen.rng.uniform(-0.7, 1.2) * walls
    )
    stroma = (
        1
        + specimen.sample_amplitude(0.5) * specimen.generate_fibres()
        + specimen.sample_amplitude(0.3) * specimen.generate_texture(0.6)
    ) * (1 - glands)
    outside_nuclei = tissue * (1 - specimen.rng.uniform(0.2, 0.9) * specimen.inside)

    blue, pink, brown = specimen.rng.lognormal(0, 0.15, (3, 3)) * [_HAEMATOXYLIN, _EOSIN, _DAB]
    nuclear, glandular, fibrous = (
        blue,
        pink + specimen.sample_amplitude(1) * blue,
        pink + specimen.sample_amplitude(0.4) * blue,
    )
    if specimen.rng.random() < 0.3:  # immunohistochemistry
        positive = (specimen.sample_object_factors(1) > specimen.rng.uniform(0.5, 8))[..., None]
        nuclear, glandular, fibrous = np.where(positive, 1.5 * brown, blue), 1.3 * brown, 0.3 * blue
    density = chromatin[..., None] * nuclear
    for amount, stain in ((glands * cytoplasm, glandular), (stroma, fibrous)):
        density += (
            specimen.rng.uniform(0.12, 0.8) * (amount.clip(0) * outside_nuclei)[..., None] * stain
        )
    return 0.95 * np.exp(-density)


def _compute_directional_slope(specimen: Specimen, height: np.ndarray) -> np.ndarray:
    """Return the derivative of `height` along a random direction."""
    angle = specimen.rng.uniform(0, 2 * np.pi)
    gradient_y, gradient_x = np.gradient(height)
    return np.cos(angle) * gradient_x + np.sin(angle) * gradient_y


def _apply_random_colour(specimen: Specimen, image: np.ndarray) -> np.ndarray:
    colour = specimen.rng.random(3) ** 2
    return image[..., None] * (colour / colour.max())


_histology = partial(Modality, _render_histology, diameter_range=(11, 24), may_be_empty=False)

# Entries are drawn uniformly, so repeating one makes it more frequent.
MODALITIES = [
    Modality(
        _render_fluorescence,
        [generate_ellipse, generate_ellipse, generate_circle, generate_rod, generate_star, None],
    ),
    Modality(
        _render_fluorescence, [generate_ellipse, generate_rod, generate_star, generate_spindle]
    ),
    Modality(_render_membranes, [None, None, None, generate_ellipse, generate_rod]),
    Modality(
        _render_phase_contrast,
        [generate_star, generate_star, generate_spindle, generate_ellipse, None, None],
    ),
    Modality(
        _render_phase_contrast,
        [generate_star, generate_ellipse, generate_circle, generate_rod, generate_rod],
    ),
    Modality(_render_dic, [generate_ellipse, generate_circle, generate_rod, generate_star, None]),
    Modality(
        _render_bright_field,
        [generate_ellipse, generate_circle, generate_rod, generate_rod, generate_star, None],
    ),
    Modality(
        _render_reflection,
        [
            generate_circle,
            generate_ellipse,
            generate_ellipse,
            generate_spindle,
            generate_polygon,
            generate_polygon,
            generate_rod,
            None,
        ],
        occluding=True,
    ),
    Modality(
        _render_transmission,
        [generate_circle, generate_ellipse, generate_polygon, generate_rod, generate_rod],
        occluding=True,
    ),
    Modality(_render_channelling_contrast, [None, None, None, generate_polygon]),
    _histology([generate_ellipse]),
    _histology([generate_ellipse, generate_spindle]),
]
