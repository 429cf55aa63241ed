"""Training of `BoundaryNet`."""

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from segcore.methods.learned.input_channels import compute_input_channels
from segcore.models.architectures.modules import BoundaryNet
from segcore.models.spec import TARGET_DIAMETER
from segcore.training.augmentation import AugmentedCrop, sample_crop, warp_image
from segcore.training.datasets import Dataset, Example
from segcore.training.trainer import Trainer, Weights, collate_batch

_CROP_SIZE, _BATCH_SIZE = 192, 4
_AFFINITY_POINTS = 160  # per crop; their embeddings are compared in pairs
_AFFINITY_WEIGHT = 0.07
_TEACHER_WEIGHT = 0.7  # of a teacher's maps, relative to the ground truth's
_LARGE_REGION_AREA = 8000  # pixels
_DILATION_KERNEL = np.ones((5, 5), np.uint8)
_ZERO_DISTANCE_LOGIT = 3.0  # the same-region logit of two equal embeddings


def fit_boundary_network(
    trainer: Trainer,
    dataset: Dataset,
    initial_weights: Weights,
    *,
    steps: int,
    learning_rate: float,
) -> Weights:
    """Train the network that predicts boundary maps and embeddings.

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
        return collate_batch(
            _sample_item(dataset.sample_example(rng), rng) for _ in range(_BATCH_SIZE)
        )

    module = trainer.create_module(BoundaryNet, initial_weights)
    return trainer.train_module(
        "Learning boundaries",
        module,
        sample_batch,
        compute_boundary_loss,
        steps=steps,
        learning_rate=learning_rate,
        weight_decay=0.1,
    )


def sample_zoom(example: Example, rng: Generator) -> float:
    """Draw a scale near the one at which `learned` would process an example.

    Args:
        example: The example.
        rng: The random generator.

    Returns:
        Crop pixels per example pixel.
    """
    if example.diameter:
        return min(3, TARGET_DIAMETER * rng.lognormal(0, 0.25) / example.diameter)
    if rng.random() < 0.25:
        return 1  # resampling would smooth the source's noise
    return rng.uniform(0.2, 0.6) if rng.random() < 0.1 else np.exp(rng.uniform(-0.35, 0.5))


def compute_boundary_targets(ground_truths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the target maps of `BoundaryNet`, at half resolution.

    Args:
        ground_truths: (annotators, height, width) labels, 0 for void.

    Returns:
        (4, height / 2, width / 2) means over the annotators: the boundaries, their dilation, and
        both again weighted by the smaller region's size. Then the mask of the cells that any
        annotator labelled.
    """
    maps = np.zeros((4, *ground_truths[0, ::2, ::2].shape), np.float32)
    annotator_counts = np.zeros(maps.shape[1:], np.float32)
    kernel = np.ones((3, 3), np.uint8)
    for ground_truth in ground_truths:
        # The 3×3 window reaches from a block's first pixel to the first pixel of the next block.
        areas = 4 * np.bincount(ground_truth[::2, ::2].ravel(), minlength=ground_truth.max() + 1)
        ranks = np.argsort(np.argsort(areas, kind="stable")).astype(np.float32) + 1
        ranks[0] = 0
        ranked: np.ndarray = ranks[ground_truth]
        smallest = cv2.erode(ranked, kernel, anchor=(0, 0))[::2, ::2]
        valid = smallest > 0
        is_boundary = valid & (cv2.dilate(ranked, kernel, anchor=(0, 0))[::2, ::2] != smallest)
        size_weights = np.sqrt(np.minimum(np.sort(areas) / _LARGE_REGION_AREA, 1), dtype=np.float32)
        for channel, values in (
            (0, np.float32(1)),
            (2, size_weights.take(smallest.astype(int) - 1)),
        ):
            boundary = is_boundary * values
            maps[channel] += boundary
            maps[channel + 1] += cv2.dilate(boundary, _DILATION_KERNEL) * valid
        annotator_counts += valid
    return maps / np.maximum(annotator_counts, 1), annotator_counts > 0


def compute_affinity_targets(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute, for each pair of points, the fraction of annotators who put them in one region.

    Args:
        labels: (annotators, points) labels, 0 for void.

    Returns:
        The (points, points) fractions, and the mask of the pairs that any annotator labelled.
    """
    valid = (labels > 0).astype(np.float32)
    annotator_counts = valid.T @ valid
    same_region = ((labels[:, :, None] == labels[:, None]) & (labels > 0)[:, None]).sum(
        0, np.float32
    )
    return same_region / np.maximum(annotator_counts, 1), annotator_counts > 0


def sample_affinity_targets(ground_truths: np.ndarray, rng: Generator) -> tuple[np.ndarray, ...]:
    """Draw random points and compute their pairwise targets.

    Args:
        ground_truths: (annotators, height, width) labels at the embedding's resolution.
        rng: The random generator.

    Returns:
        The points' flat indices, followed by the results of `compute_affinity_targets`.
    """
    point_indices = rng.choice(ground_truths[0].size, _AFFINITY_POINTS, replace=False)
    return point_indices, *compute_affinity_targets(
        ground_truths.reshape(len(ground_truths), -1)[:, point_indices]
    )


def compute_affinity_loss(embeddings: Tensor, same_region: Tensor, valid: Tensor) -> Tensor:
    """Compute the cross entropy of same-region probabilities derived from embedding distances.

    Args:
        embeddings: (batch, points, dimensions) vectors.
        same_region: (batch, points, points) target probabilities.
        valid: (batch, points, points) mask of the labelled pairs.

    Returns:
        The mean loss.
    """
    squared_norms = embeddings.square().sum(dim=2, keepdim=True)
    distances = (squared_norms + squared_norms.mT - 2 * embeddings @ embeddings.mT).clip(min=0)
    # The logarithm keeps distant pairs from dominating the loss.
    return cross_entropy(_ZERO_DISTANCE_LOGIT - 3 * distances.log1p(), same_region, valid.float())


def _sample_item(example: Example, rng: Generator) -> tuple[np.ndarray, ...]:
    has_teacher = example.has_array("teacher_maps")
    zoom = rng.lognormal(0, 0.12) if has_teacher else sample_zoom(example, rng)
    crop = sample_crop(example, rng, zoom=zoom, shape=(_CROP_SIZE, _CROP_SIZE))
    maps, valid = compute_boundary_targets(crop.ground_truths)
    if has_teacher:
        maps[::2] += _TEACHER_WEIGHT * (_warp_teacher_maps(example, crop) - maps[::2])
    return (
        compute_input_channels(crop.lab),
        maps,
        valid,
        *sample_affinity_targets(crop.ground_truths[:, ::4, ::4], rng),
    )


def _warp_teacher_maps(example: Example, crop: AugmentedCrop) -> np.ndarray:
    """Warp the teacher's maps of all boundaries and of large-region boundaries to the crop."""
    to_pixels = np.array([[2, 0, 1], [0, 2, 1], [0, 0, 1]])  # from half-resolution cells
    transform = (crop.transform @ to_pixels - (0, 0, 1)) / 2
    maps, shape = example.read_array("teacher_maps").astype(np.float32), (_CROP_SIZE // 2,) * 2
    return np.clip(
        [warp_image(channel, transform, shape, cv2.INTER_CUBIC) for channel in maps], 0, 1
    )


def compute_boundary_loss(
    outputs: tuple[Tensor, Tensor],
    maps: Tensor,
    valid: Tensor,
    point_indices: Tensor,
    *affinities: Tensor,
) -> Tensor:
    """Compute the boundary cross entropy plus the weighted affinity loss.

    Args:
        outputs: The network's boundary logits and embedding map.
        maps: (batch, 4, height, width) targets from `compute_boundary_targets`.
        valid: (batch, height, width) mask of the labelled cells.
        point_indices: (batch, points) flat indices into the embedding map.
        *affinities: The targets and mask from `compute_affinity_targets`.

    Returns:
        The scalar loss.
    """
    logits, embedding = (output.float() for output in outputs)
    embeddings = torch.take_along_dim(embedding.flatten(2).mT, point_indices[..., None], dim=1)
    boundaries = cross_entropy(logits, maps, valid[:, None].float())
    return boundaries + _AFFINITY_WEIGHT * compute_affinity_loss(embeddings, *affinities)
