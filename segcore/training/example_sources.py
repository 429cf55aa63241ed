"""Creation of training examples from annotated images and from synthetic generators."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator

from segcore.core.raster import Raster
from segcore.io.annotations.ground_truth import GroundTruth, read_ground_truth
from segcore.models.inputs import convert_to_three_channels
from segcore.pipeline.settings import ImageSettings
from segcore.preprocessing.exposure import apply_gamma, estimate_gamma
from segcore.preprocessing.intensity import estimate_normalisation
from segcore.preprocessing.intensity_channels import (
    convert_raster_to_intensities,
    estimate_intensity_mapping,
)
from segcore.preprocessing.working_image import prepare_image
from segcore.training.datasets import BACKGROUND, VOID, Example
from segcore.training.flows.targets import MAX_WEIGHT, build_record
from segcore.training.targets import build_training_labels, measure_true_diameter
from segcore.training.trainer import Trainer

type ImageGenerator = Callable[[Generator], tuple[np.ndarray, np.ndarray]]

MAX_STORED_DIAMETER = 32.0  # pixels; larger objects are downsampled, leaving margin for zooming in


def store_example(
    directory: Path,
    raster: Raster,
    ground_truth: GroundTruth,
    diameter: float | None,
    method: str,
    image_settings: ImageSettings,
    max_diameter: float = MAX_STORED_DIAMETER,
    *,
    with_flows: bool = False,
) -> Example:
    """Normalise and resize an image, and store it with its training labels.

    Args:
        directory: Receives the example's files.
        raster: The source image.
        ground_truth: Its ground truth.
        diameter: The typical object diameter in source pixels, or None for whole-image mode.
        method: The method being trained.
        image_settings: The bands, intensity range and working size.
        max_diameter: Images with larger objects are downsampled to this, in pixels.
        with_flows: Whether to store the flow network's training record too.

    Returns:
        The example.
    """
    if method == "objects":
        diameter = diameter or max_diameter  # an empty image has no preferred scale
    image = prepare_image(
        raster,
        bands=image_settings.bands,
        intensity_range=image_settings.intensity_range,
        megapixels=image_settings.working_megapixels,
        scale=diameter and min(1, max_diameter / diameter),
    )
    example = Example(directory, diameter and diameter * image.scale)
    lab = convert_to_three_channels(image)
    if not diameter:
        lab = apply_gamma(lab, estimate_gamma(lab[0], image.valid))
    labels = build_training_labels(ground_truth, image.valid, method, object_mode=bool(diameter))
    example.store_image(lab, labels)
    if with_flows:
        example.write_array("flow_record", _build_flow_record(raster, labels[0], image_settings))
    return example


def generate_examples(
    directory: Path,
    trainer: Trainer,
    method: str,
    count: int,
    *generators: ImageGenerator,
    object_mode: bool,
    with_flows: bool = False,
) -> list[Example]:
    """Generate and store synthetic examples.

    Args:
        directory: Receives the examples' files.
        trainer: Supplies the seed and threads.
        method: The method being trained.
        count: The number of examples.
        *generators: Return pixels and labels; one is chosen uniformly per example.
        object_mode: Whether the generators produce objects, rather than whole-image regions.
        with_flows: As in `store_example`.

    Returns:
        The examples.
    """

    def generate_example(rng: Generator) -> Example:
        pixels, labels = generators[rng.integers(len(generators))](rng)
        # otherwise three generic bands
        rgb = np.atleast_3d(pixels).shape[2] == 3 and not (object_mode and rng.random() < 0.3)
        raster = Raster(np.atleast_3d(pixels), None, rgb)
        ground_truth, path = (
            read_ground_truth(labels),
            directory / f"generated{rng.integers(2**60)}",
        )
        diameter = None
        if object_mode:
            diameter = measure_true_diameter(ground_truth, "objects") or MAX_STORED_DIAMETER
        return store_example(
            path, raster, ground_truth, diameter, method, ImageSettings(), with_flows=with_flows
        )

    # The generator's name is part of the seed, so renaming it changes the examples.
    task = f"Generating with {generators[0].__name__.removeprefix('generate_')}"
    return list(trainer.map_seeded(task, generate_example, count))


def _build_flow_record(raster: Raster, labels: np.ndarray, settings: ImageSettings) -> np.ndarray:
    """Return the record of `raster` at the size of `labels`, from `build_training_labels`."""
    normalisation = estimate_normalisation(raster, settings.bands, settings.intensity_range)
    mapping = estimate_intensity_mapping(raster, normalisation)
    intensities = convert_raster_to_intensities(raster, *mapping, labels.shape)
    instances = np.maximum(labels, BACKGROUND) - BACKGROUND
    record = build_record(np.moveaxis(intensities, 0, 2), instances, MAX_WEIGHT * (labels != VOID))
    # Bilinear sampling needs two rows and two columns.
    return np.pad(record, [(0, int(size < 2)) for size in labels.shape] + [(0, 0)], "edge")
