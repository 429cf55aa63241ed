"""Training of the network that estimates object diameter and detects whole-image mode."""

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from segcore.methods.model_based.size_estimation import OUTPUT_STRIDE
from segcore.models.architectures.modules import SurveyNet
from segcore.models.inputs import compute_contrast_channels
from segcore.regions.shape import compute_equivalent_diameters
from segcore.training.augmentation import sample_crop
from segcore.training.datasets import BACKGROUND, Dataset
from segcore.training.trainer import Trainer, Weights, collate_batch

# Diameters in pixels at which the visibility target starts rising, reaches 1, starts falling and
# reaches 0.
_VISIBILITY_DIAMETERS = (4.5, 6.5, 30, 42)
_CROP_SIZES = (64, 128, 128, 160)
_BATCH_PIXELS = 16 * 128**2


def fit_size_network(
    trainer: Trainer,
    dataset: Dataset,
    initial_weights: Weights,
    *,
    steps: int,
    learning_rate: float,
) -> Weights:
    """Train the size network on objects at every scale, and on whole images.

    Args:
        trainer: Supplies the seed, threads, device and checkpoint directory.
        dataset: Examples at source resolution, so that some objects exceed the visible diameters.
        initial_weights: The weights to start from; empty for random ones.
        steps: The number of optimiser steps.
        learning_rate: The peak learning rate.

    Returns:
        The trained weights.
    """

    def sample_batch(rng: Generator) -> list[np.ndarray]:
        size = int(rng.choice(_CROP_SIZES))
        return collate_batch(
            _sample_item(dataset, rng, size) for _ in range(min(32, _BATCH_PIXELS // size**2))
        )

    module = trainer.create_module(SurveyNet, initial_weights)
    return trainer.train_module(
        "Learning sizes",
        module,
        sample_batch,
        _compute_loss,
        steps=steps,
        learning_rate=learning_rate,
    )


def _sample_item(dataset: Dataset, rng: Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a crop's input channels, and per cell three targets and the weight of the first."""
    example = dataset.sample_example(rng)
    min_zoom = max(
        0.6 * size / max(example.read_array("lab").shape), 2.5 / (example.diameter or 25)
    )
    zoom = np.exp(rng.uniform(np.log(min(min_zoom, 1)), np.log(rng.choice([1.2, 1.2, 4]))))
    crop = sample_crop(example, rng, zoom=zoom, shape=(size, size))
    if example.diameter is None:
        # Objects in photos are not annotated, so their absence gets a low weight.
        maps = np.full((size, size, 4), (0, 0, 1, 0.3), np.float32)
    else:
        diameters = zoom * compute_equivalent_diameters(example.areas.clip(1))
        visibility = np.interp(diameters, _VISIBILITY_DIAMETERS, [0, 1, 1, 0]) * (
            np.arange(len(diameters)) > BACKGROUND
        )
        # Void counts as background: the trees and roofs between fields must not set the size.
        table = np.column_stack(
            [visibility, visibility * np.log(diameters), 0 * diameters, 0 * diameters + 1]
        )
        maps = table.astype(np.float32).take(crop.ground_truths[0], axis=0)
    cells = cv2.resize(
        maps, (size // OUTPUT_STRIDE, size // OUTPUT_STRIDE), interpolation=cv2.INTER_AREA
    )
    return compute_contrast_channels(crop.lab), cells.transpose(2, 0, 1)


def _compute_loss(outputs: Tensor, cells: Tensor) -> Tensor:
    object_logit, log_diameter, whole_image_logit = outputs.float().unbind(1)
    visibility, weighted_log_diameter, is_whole_image, weight = cells.unbind(1)
    presence_loss = cross_entropy(object_logit, visibility, reduction="none") * weight
    size_loss = (log_diameter * visibility - weighted_log_diameter).abs()
    return (presence_loss + 0.7 * size_loss).mean() + 0.35 * cross_entropy(
        whole_image_logit, is_whole_image
    )
