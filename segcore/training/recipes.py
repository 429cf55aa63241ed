"""The training schedule of each method: its submodules, their order and their step counts."""

from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from segcore.models.model import INSTANCE_PREFIX, Model
from segcore.training.boundary_network import fit_boundary_network
from segcore.training.datasets import Dataset
from segcore.training.decoder import create_decoder_sampler, encode_crops, fit_decoder
from segcore.training.object_network import fit_object_network
from segcore.training.object_scorers import fit_object_scorers
from segcore.training.pair_scorer import (
    SCORER_DROPOUT,
    ScorerInputSampler,
    fit_pair_scorer,
    sample_pixel_input,
)
from segcore.training.trainer import Trainer, Weights

if TYPE_CHECKING:
    from segcore.models.architectures.encoders import Encoder


def fit_objects(
    trainer: Trainer, dataset: Dataset, base_model: Model, step_multiplier: float
) -> Model:
    """Train the network and scorers of `objects`.

    Args:
        trainer: Supplies the seed, threads, device and checkpoint directory.
        dataset: The examples.
        base_model: Its submodules, if any, are the initial weights.
        step_multiplier: Scales the step counts; 1 suits 180 images.

    Returns:
        The trained model.
    """
    initial_weights = base_model.submodules.get("network", {})
    network = fit_object_network(
        trainer,
        dataset,
        initial_weights,
        steps=ceil(6000 * step_multiplier),
        learning_rate=_choose_learning_rate(initial_weights),
    )
    model = Model.from_architecture("object_unet", base_model.submodules | {"network": network})
    scorers = fit_object_scorers(trainer, dataset, model, crop_count=ceil(1500 * step_multiplier))
    return replace(model, submodules=model.submodules | scorers)


def fit_regions(
    trainer: Trainer,
    dataset: Dataset,
    base_model: Model,
    step_multiplier: float,
    encoder: Encoder | None = None,
) -> Model:
    """Train `learned` or `deep`, with separate submodules for each mode present in `dataset`.

    Args:
        trainer: Supplies the seed, threads, device and checkpoint directory.
        dataset: The examples, in whole-image mode, object mode or both.
        base_model: Its submodules, if any, are the initial weights.
        step_multiplier: Scales the step counts; 1 suits 180 images.
        encoder: The backbone for `deep`, or None for `learned`.

    Returns:
        The trained model.
    """
    submodules = _select_reusable_submodules(base_model, encoder)
    model = Model.from_architecture("sam2_decoder" if encoder else "boundary_unet", submodules)

    for prefix in ("", INSTANCE_PREFIX):
        mode_dataset = dataset.select_mode(object_mode=prefix == INSTANCE_PREFIX)
        if mode_dataset.examples:
            mode_trainer = replace(trainer, checkpoints=trainer.checkpoints / f"{prefix}model")
            # A mode with few examples gets few steps, so that they do not degrade its network.
            fraction = min(1, 2 * mode_dataset.weight / dataset.weight)
            mode_model = model.select_mode(prefix == INSTANCE_PREFIX)
            if encoder:
                fitted = _fit_on_backbone(
                    mode_trainer, mode_dataset, mode_model, step_multiplier * fraction, encoder
                )
            else:
                fitted = _fit_on_pixels(
                    mode_trainer, mode_dataset, mode_model, step_multiplier * fraction
                )
            model = replace(
                model,
                submodules=model.submodules
                | {prefix + name: weights for name, weights in fitted.items()},
            )

    submodules = model.submodules
    if "scorer" not in submodules:  # there were no whole-image examples
        submodules = model.select_mode(object_mode=True).submodules
    if not model.has_instance_modules:
        submodules = {
            name: weights
            for name, weights in submodules.items()
            if not name.startswith(INSTANCE_PREFIX)
        }
    return replace(model, submodules=submodules)


def _select_reusable_submodules(base_model: Model, encoder: Encoder | None) -> dict[str, Weights]:
    """Return the weights of `base_model`, or none if it was fitted with another encoder."""
    if base_model.signature == (tuple(encoder.signature) if encoder else ()):
        return dict(base_model.submodules)
    return {}


def _fit_on_pixels(
    trainer: Trainer, dataset: Dataset, model: Model, step_multiplier: float
) -> dict[str, Weights]:
    initial_weights = model.submodules.get("network", {})
    network = fit_boundary_network(
        trainer,
        dataset,
        initial_weights,
        steps=ceil(6000 * step_multiplier),
        learning_rate=_choose_learning_rate(initial_weights),
    )
    sample_input: ScorerInputSampler = partial(sample_pixel_input, dataset)
    model = replace(model, submodules=model.submodules | {"network": network})
    crop_count = ceil(2000 * step_multiplier)
    return {
        "network": network,
        "scorer": fit_pair_scorer(trainer, sample_input, model, crop_count=crop_count),
    }


def _fit_on_backbone(
    trainer: Trainer, dataset: Dataset, model: Model, step_multiplier: float, backbone: Encoder
) -> dict[str, Weights]:
    initial_weights = model.submodules.get("decoder", {})
    with TemporaryDirectory() as directory:
        encoded_crops = encode_crops(
            trainer, dataset, backbone, ceil(1200 * step_multiplier), Path(directory)
        )
        decoder = fit_decoder(
            trainer,
            encoded_crops,
            initial_weights,
            steps=ceil(6000 * step_multiplier),
            learning_rate=_choose_learning_rate(initial_weights),
        )
        decoder["signature"] = backbone.signature
        sample_input = create_decoder_sampler(trainer, encoded_crops, decoder, SCORER_DROPOUT)
        model = replace(model, submodules=model.submodules | {"decoder": decoder})
        scorer = fit_pair_scorer(
            trainer, sample_input, model, crop_count=ceil(600 * step_multiplier)
        )
    return {"decoder": decoder, "scorer": scorer}


def _choose_learning_rate(initial_weights: Weights) -> float:
    return 0.001 if initial_weights else 0.0025
