"""The mixture of generated images that the flow network trains on."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage
from skimage.measure import label

from segcore.models.flows import NOMINAL_DIAMETER
from segcore.training.flows.corpus import AnnotatedImage, resize_example, stretch_intensities
from segcore.training.flows.targets import (
    MAX_WEIGHT,
    build_record,
    measure_label_diameter,
)
from segcore.training.synthetic import layouts, renderers
from segcore.training.synthetic.acquisition import (
    add_margin,
    compress_jpeg,
    generate_empty_field,
    simulate_acquisition,
)
from segcore.training.synthetic.buildings import generate_settlement
from segcore.training.synthetic.cell_layouts import (
    generate_irregular_cells,
    generate_packed_rods,
    generate_spread_cells,
)
from segcore.training.synthetic.farmland import generate_farmland
from segcore.training.synthetic.fields import draw_log_uniform
from segcore.training.synthetic.histology import generate_tissue_section
from segcore.training.synthetic.micrographs import generate_micrograph
from segcore.training.synthetic.specimen import Specimen

SIZE = 256  # the edge length of a generated image

# Each renderer with its frequency and the layouts that it is shown.
_RENDERERS = {
    "stained_cells": (
        20,
        renderers.render_stained_cells,
        "spread spread spread tessellation sheet discs blobs annotated",
    ),
    "fluorescent_bodies": (8, renderers.render_fluorescent_bodies, "blobs blobs blobs discs rods"),
    "transmitted_light": (
        13,
        renderers.render_transmitted_light,
        "spread spread rods rods rods discs blobs sheet annotated",
    ),
    "electron_section": (4, renderers.render_electron_section, "tessellation tessellation sheet"),
    "surfaces": (
        10,
        renderers.render_surfaces,
        "heap heap heap blobs rods discs tessellation annotated",
    ),
    "stained_smear": (3, renderers.render_stained_smear, "discs blobs tessellation sheet rods"),
}
_FREQUENCIES = {name: entry[0] for name, entry in _RENDERERS.items()} | {
    "micrograph": 17,
    "farmland": 5,
    "tissue_section": 8,
    "settlement": 3.5,
    "empty": 6,
    "background": 2.5,
}
_SHAPE_SOURCES = ("phase_cells", "ovule_cells", "particles", "gravel", "axons", "pebbles")
_BACKGROUND_SOURCES = ("nuclei", "phase_cells", "particles", "zebrafish_larvae")


def compute_diameter_density(diameters: np.ndarray) -> np.ndarray:
    """Return the relative frequency, per octave, of crops with these typical `diameters` in pixels.

    Most are near the nominal diameter. The wide tails teach the size estimate.
    """
    octaves = np.log2(diameters / NOMINAL_DIAMETER)
    return np.exp(-0.5 * ((octaves + 0.15) / 0.45) ** 2) + 0.16 * np.exp(-((octaves / 2.1) ** 4))


def generate_record(
    rng: Generator, corpus: Sequence[AnnotatedImage] = ()
) -> tuple[np.ndarray, float]:
    """Generate one image and its targets.

    Args:
        rng: The source of randomness.
        corpus: Annotated images that lend their shapes and their empty background.

    Returns:
        A record of at most `SIZE` × `SIZE` pixels, and the zoom at which to sample it.
    """
    candidates = NOMINAL_DIAMETER * 2 ** np.linspace(-2, 2.2, 43)
    density = compute_diameter_density(candidates)
    diameter = rng.choice(candidates, p=density / density.sum())
    pixels, labels = generate_image(rng, float(np.clip(diameter, 17, 90)), corpus)
    if rng.random() < 0.06:
        pixels = pixels.copy()
        add_margin(rng, pixels, labels)
    zoom = diameter / measure_label_diameter(labels)
    image = stretch_intensities(pixels)
    if zoom < 0.8:
        image, labels = resize_example(image, labels, max(zoom, 0.2))
    return build_record(image, labels, np.full(labels.shape, MAX_WEIGHT)), float(
        np.clip(zoom, 1, 2.5)
    )


def generate_negative_record(
    rng: Generator, corpus: Sequence[AnnotatedImage]
) -> tuple[np.ndarray, float]:
    """As `generate_record`, for an empty field at any scale that the size estimate may choose.

    Args:
        rng: The source of randomness.
        corpus: Annotated images from which empty background is cropped.
    """
    pixels = _crop_background(rng, corpus) if rng.random() < 0.35 else None
    image = stretch_intensities(generate_empty_field(rng, SIZE) if pixels is None else pixels)
    zoom = draw_log_uniform(rng, 0.3, 1) if rng.random() < 0.25 else draw_log_uniform(rng, 1, 2.5)
    image, labels = resize_example(image, np.zeros(image.shape[:2], np.uint16), min(zoom, 1))
    return build_record(image, labels, np.full(labels.shape, MAX_WEIGHT)), max(zoom, 1)


def generate_image(
    rng: Generator, diameter: float = NOMINAL_DIAMETER, corpus: Sequence[AnnotatedImage] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Generate one image of a random modality.

    Args:
        rng: The source of randomness.
        diameter: The approximate diameter of its instances in pixels.
        corpus: Annotated images that lend their shapes and their empty background.

    Returns:
        (H, W, 1 or 3) uint8 pixels and (H, W) labels.
    """
    frequencies = np.array(list(_FREQUENCIES.values()))
    name = list(_FREQUENCIES)[rng.choice(len(frequencies), p=frequencies / frequencies.sum())]
    if name in _RENDERERS:
        _, render, layout_names = _RENDERERS[name]
        labels = _generate_layout(rng, rng.choice(layout_names.split()), diameter, corpus)
        light = render(Specimen(rng, labels, measure_label_diameter(labels)))
        is_emission = name in ("stained_cells", "fluorescent_bodies")
        return simulate_acquisition(rng, light, labels, is_emission=is_emission), labels
    if name in ("tissue_section", "settlement"):
        generate = generate_settlement if name == "settlement" else generate_tissue_section
        light, labels = generate(rng, SIZE, diameter)
        return simulate_acquisition(rng, light, labels, is_emission=False), labels
    if name in ("micrograph", "farmland"):
        pixels, labels = (generate_micrograph if name == "micrograph" else generate_farmland)(
            rng, SIZE
        )
        pixels = np.atleast_3d(pixels)
        return compress_jpeg(rng, pixels) if rng.random() < 0.2 else pixels, labels
    background = _crop_background(rng, corpus) if name == "background" else None
    pixels = generate_empty_field(rng, SIZE) if background is None else background
    return pixels, np.zeros(pixels.shape[:2], np.int32)


def _generate_layout(
    rng: Generator, name: str, diameter: float, corpus: Sequence[AnnotatedImage]
) -> np.ndarray:
    match name:
        case "annotated" if corpus:
            labels = _choose_image(rng, corpus, _SHAPE_SOURCES).labels
            scale = diameter / measure_label_diameter(labels)
            shift = [rng.uniform(0, max(scale * length - SIZE, 0)) for length in labels.shape[::-1]]
            matrix = np.array([[scale, 0, -shift[0]], [0, scale, -shift[1]]])
            labels = cv2.warpAffine(
                labels, matrix, (SIZE, SIZE), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT
            )
            return label(cv2.medianBlur(labels, 5)).astype(np.int32)
        case "tessellation":
            return generate_irregular_cells(rng, SIZE, diameter)
        case "sheet":
            return layouts.generate_tessellation(rng, SIZE, diameter).labels
        case "rods" | "discs":
            aspect = draw_log_uniform(rng, 2, 9) if name == "rods" else rng.uniform(1, 1.4)
            return generate_packed_rods(rng, SIZE, diameter, aspect)
        case "blobs" | "heap":
            outlines = [
                layouts.generate_ellipse,
                layouts.generate_ellipse,
                layouts.generate_circle,
                layouts.generate_spindle,
                layouts.generate_polygon,
                layouts.generate_polygon,
                layouts.generate_rod,
            ]
            outline = outlines[rng.integers(len(outlines) if name == "heap" else 3)]
            return layouts.scatter_objects(
                rng, SIZE, diameter, outline, occluding=name == "heap"
            ).labels
    return generate_spread_cells(rng, SIZE, diameter)


def _crop_background(rng: Generator, corpus: Sequence[AnnotatedImage]) -> np.ndarray | None:
    """Return a square of at least 64 pixels without instances, if a few attempts find one."""
    for _ in range(4 if corpus else 0):
        _, image, labels = _choose_image(rng, corpus, _BACKGROUND_SOURCES)
        distance = ndimage.distance_transform_cdt(np.pad(labels == 0, 1))[1:-1, 1:-1] - 6
        if len(centers := np.argwhere(distance >= max(32, 0.7 * distance.max()))):
            row, column = centers[rng.integers(len(centers))]
            radius = min(distance[row, column], SIZE // 2)
            return image[row - radius : row + radius, column - radius : column + radius]
    return None


def _choose_image(
    rng: Generator, corpus: Sequence[AnnotatedImage], sources: Sequence[str]
) -> AnnotatedImage:
    source = rng.choice(sources)
    images = [image for image in corpus if image.source == source]
    return images[rng.integers(len(images))]
