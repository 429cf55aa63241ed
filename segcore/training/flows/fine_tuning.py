"""`fit` for the flow network, on examples that stay on disk."""

from dataclasses import replace
from math import ceil

import numpy as np
import torch
from numpy.random import Generator

from segcore.models.architectures.flow_net import FlowNet
from segcore.models.model import Model
from segcore.training.datasets import Dataset
from segcore.training.flows.augmentation import BatchRandom, augment_colors, degrade_images
from segcore.training.flows.loss import compute_flow_loss
from segcore.training.flows.sampling import RecordPool
from segcore.training.trainer import Trainer

_CROP_SIZE, _EXAMPLES_PER_BATCH, _CROPS_PER_EXAMPLE = 128, 4, 2
_STEPS = 5000  # at a step multiplier of 1
_RECOLOR_PROBABILITY = 0.3  # low, because a user's objects may be defined by their colour
# Most crops are near the target diameter. The others keep the size estimate working.
_ZOOM_STDS, _ZOOM_STD_PROBABILITIES, _ZOOM_RANGE = (0.2, 0.7), (0.8, 0.2), (0.3, 3)


def fit_flow_network(
    trainer: Trainer, dataset: Dataset, base_model: Model, step_multiplier: float
) -> Model:
    """Train the network of a `flow_unet` model.

    Args:
        trainer: Supplies the seed, threads, device and checkpoint directory.
        dataset: Examples that were stored with a flow record.
        base_model: Its network, if any, gives the initial weights.
        step_multiplier: Scales the step count; 1 suits 180 images.

    Returns:
        The trained model.
    """

    def sample_batch(rng: Generator) -> list[np.ndarray]:
        diameter = base_model.spec.target_diameter
        crops = [_sample_crops(dataset, rng, diameter) for _ in range(_EXAMPLES_PER_BATCH)]
        return [torch.cat(tensors).numpy() for tensors in zip(*crops, strict=True)]

    initial_weights = base_model.submodules.get("network", {})
    weights = trainer.train_module(
        "Learning flows",
        trainer.create_module(FlowNet, initial_weights),
        sample_batch,
        compute_flow_loss,
        steps=ceil(_STEPS * step_multiplier),
        learning_rate=0.0005 if initial_weights else 0.0025,
    )
    return replace(Model.from_architecture("flow_unet", {"network": weights}), spec=base_model.spec)


def _sample_crops(
    dataset: Dataset, rng: Generator, target_diameter: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return augmented images and targets from one random example."""
    example = dataset.sample_example(rng)
    record = np.load(example.directory / "flow_record.npy", mmap_mode="c")
    jitter = rng.lognormal(0, rng.choice(_ZOOM_STDS, p=_ZOOM_STD_PROBABILITIES))
    zoom = np.clip(jitter * target_diameter / (example.diameter or target_diameter), *_ZOOM_RANGE)
    table = torch.tensor([[0, *record.shape[:2], zoom, 1]], dtype=torch.float64)
    pool = RecordPool(torch.from_numpy(record.reshape(-1, 8)), table)
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    random = BatchRandom(generator, _CROPS_PER_EXAMPLE, _CROP_SIZE)
    positions = example.annotated_positions
    center = None if positions is None else tuple(rng.choice(positions)[::-1].tolist())
    images, targets = pool.sample_crops(random, center)
    if rng.random() < _RECOLOR_PROBABILITY:
        images = augment_colors(images, random)
    return degrade_images(images, random), targets
