"""Training of `ObjectNet`."""

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from segcore.models.architectures.modules import ObjectNet
from segcore.models.inputs import compute_contrast_channels
from segcore.models.spec import TARGET_DIAMETER
from segcore.regions.shape import (
    compute_equivalent_diameters,
    compute_normalised_distance,
    find_boundaries,
)
from segcore.training.augmentation import AugmentedCrop, sample_crop
from segcore.training.datasets import Dataset
from segcore.training.trainer import Trainer, Weights, collate_batch

_CROP_SIZES = (128, 128, 192)
_BATCH_PIXELS = 8 * 128**2
_DILATION_KERNEL = np.ones((5, 5), np.uint8)


def fit_object_network(
    trainer: Trainer,
    dataset: Dataset,
    initial_weights: Weights,
    *,
    steps: int,
    learning_rate: float,
) -> Weights:
    """Train the network that predicts object maps.

    Args:
        trainer: Supplies the seed, threads, device and checkpoint directory.
        dataset: The examples.
        initial_weights: The weights to start from; empty for random ones.
        steps: The number of optimiser steps.
        learning_rate: The peak learning rate.

    Returns:
        The trained weights.
    """

    def sample_batch(rng: Generator) -> list[np.ndarray]:
        size = int(rng.choice(_CROP_SIZES))
        crops = [
            sample_object_crop(dataset, rng, size) for _ in range(round(_BATCH_PIXELS / size**2))
        ]
        return collate_batch(
            (compute_contrast_channels(crop.lab), *compute_object_targets(crop)) for crop in crops
        )

    module = trainer.create_module(ObjectNet, initial_weights)
    return trainer.train_module(
        "Learning objects",
        module,
        sample_batch,
        _compute_loss,
        steps=steps,
        learning_rate=learning_rate,
    )


def sample_object_crop(dataset: Dataset, rng: Generator, size: int) -> AugmentedCrop:
    """Draw an augmented crop whose objects have about the diameter used at inference.

    Args:
        dataset: The examples.
        rng: The random generator.
        size: The crop's height and width, in pixels.

    Returns:
        The crop.
    """
    example = dataset.sample_example(rng)
    zoom = TARGET_DIAMETER * rng.lognormal(-0.05, 0.33) / (example.diameter or TARGET_DIAMETER)
    return sample_crop(example, rng, zoom=min(zoom, 3), shape=(size, size))


def compute_object_targets(crop: AugmentedCrop) -> tuple[np.ndarray, np.ndarray]:
    """Compute the target maps of `ObjectNet` and their loss weights.

    Args:
        crop: The augmented crop.

    Returns:
        (4, height, width) targets: foreground, normalised distance to the border, boundary, and log
        diameter relative to `TARGET_DIAMETER`. Then (height, width) weights, 0 on void.
    """
    objects = crop.objects
    foreground, boundary = objects > 0, find_boundaries(objects)
    diameters = compute_equivalent_diameters(np.bincount(objects.ravel()).clip(1)).astype(
        np.float32
    )
    maps = np.stack(
        [
            foreground,
            compute_normalised_distance(objects),
            boundary,
            np.log(diameters / TARGET_DIAMETER).take(objects),
        ]
    )
    # Metrics count every object equally, so up-weight small objects and the gaps between objects.
    pixel_weights = (TARGET_DIAMETER / diameters).clip(0.6, 2.5).take(objects) * foreground
    pixel_weights = np.maximum(cv2.dilate(pixel_weights, _DILATION_KERNEL), 0.6)
    float_labels = objects.astype(np.float32)
    min_label = cv2.erode(np.where(foreground, float_labels, np.float32(np.inf)), _DILATION_KERNEL)
    between_objects = cv2.dilate(float_labels, _DILATION_KERNEL) > min_label
    return maps.astype(np.float32), (pixel_weights + between_objects) * crop.valid


def _compute_loss(outputs: Tensor, maps: Tensor, pixel_weights: Tensor) -> Tensor:
    outputs = outputs.float()
    foreground_loss, distance_loss, boundary_loss = cross_entropy(
        outputs[:, :3], maps[:, :3], reduction="none"
    ).unbind(1)
    diameter_loss = (outputs[:, 3] - maps[:, 3]).abs() * maps[:, 0]
    return (
        pixel_weights * (foreground_loss + 3 * distance_loss + boundary_loss + 0.25 * diameter_loss)
    ).mean()
