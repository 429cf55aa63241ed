"""Training of the `Decoder` on a frozen backbone.

A backbone pass costs five times as much as a decoder step. The backbone therefore encodes each
augmented crop once, and the decoder trains on many windows of the stored features.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from segcore.methods.learned.encoder import STRIDE, UPSAMPLING_FACTOR, normalise_rgb
from segcore.methods.learned.encoder_features import EncoderFeatures
from segcore.methods.learned.input_channels import compute_input_channels
from segcore.models.architectures.modules import Decoder
from segcore.models.predictor import Predictor
from segcore.models.spec import TARGET_DIAMETER
from segcore.preprocessing.resampling import interpolate_channels, resize_nearest
from segcore.training.augmentation import sample_crop
from segcore.training.boundary_network import (
    compute_boundary_loss,
    compute_boundary_targets,
    sample_affinity_targets,
    sample_zoom,
)
from segcore.training.datasets import Dataset, Example
from segcore.training.pair_scorer import ScorerInput, ScorerInputSampler, sample_dropout_mask
from segcore.training.trainer import Trainer, Weights, collate_batch

if TYPE_CHECKING:
    from segcore.models.architectures.encoders import Encoder

_CROP_SIZE, _BATCH_SIZE = 192, 4
_MAX_WHOLE_IMAGE_SIZE, _OBJECT_MODE_SHAPE = 608, (224, 448)  # of an encoded crop
_QUANTISATION_SCALE = 16  # of the stored int8 features
# Without these two, the decoder overfits a few hundred images.
_DROPOUT, _WEIGHT_DECAY = 0.25, 0.5


def encode_crops(
    trainer: Trainer, dataset: Dataset, backbone: Encoder, count: int, directory: Path
) -> Dataset:
    """Store augmented crops with their backbone features and boundary targets.

    Args:
        trainer: Supplies the seed, threads and device.
        dataset: The examples to crop.
        backbone: The frozen encoder.
        count: The number of crops.
        directory: Receives about 2 MB per whole-image crop and 1 MB per object-mode crop.

    Returns:
        The encoded crops.
    """

    def encode_crop(rng: Generator) -> Example:
        example = dataset.sample_example(rng)
        zoom = sample_zoom(example, rng)
        sizes = np.array(example.read_array("lab").shape[:2]) * min(zoom, 1) * UPSAMPLING_FACTOR
        height, width = (sizes.clip(_CROP_SIZE, _MAX_WHOLE_IMAGE_SIZE) // STRIDE * STRIDE).astype(
            int
        )
        shape = _OBJECT_MODE_SHAPE if example.diameter else (height, width)
        crop = sample_crop(example, rng, zoom=zoom * UPSAMPLING_FACTOR, shape=shape)
        stored = Example(directory / f"crop{rng.integers(2**60)}", example.diameter)
        stored.store_image(crop.lab, crop.ground_truths)
        for name, array in zip(
            ("maps", "valid"), compute_boundary_targets(crop.ground_truths), strict=True
        ):
            stored.write_array(name, array.astype(np.float16))
        for index, stage in enumerate(
            Predictor.from_module(backbone, trainer.device).predict_maps(normalise_rgb(crop.lab))
        ):
            rounded = np.rint(stage * _QUANTISATION_SCALE).clip(-127, 127).astype(np.int8)
            stored.write_array(f"stage{index}", rounded.transpose(1, 2, 0).copy())
        return stored

    return Dataset(list(trainer.map_seeded("Encoding views", encode_crop, count)))


def fit_decoder(
    trainer: Trainer,
    encoded_crops: Dataset,
    initial_weights: Weights,
    *,
    steps: int,
    learning_rate: float,
) -> Weights:
    """Train the decoder.

    Args:
        trainer: Supplies the seed, threads, device and checkpoint directory.
        encoded_crops: The result of `encode_crops`.
        initial_weights: The weights to start from; empty for random ones.
        steps: The number of optimiser steps.
        learning_rate: The peak learning rate.

    Returns:
        The trained weights.
    """

    def sample_batch(rng: Generator) -> list[np.ndarray]:
        return collate_batch(
            _sample_item(encoded_crops.sample_example(rng), rng) for _ in range(_BATCH_SIZE)
        )

    module, input_count = trainer.create_module(Decoder, initial_weights), 1 + len(Decoder.STAGES)
    task = "Learning to decode"
    return trainer.train_module(
        task,
        module,
        sample_batch,
        compute_boundary_loss,
        steps=steps,
        learning_rate=learning_rate,
        weight_decay=_WEIGHT_DECAY,
        input_count=input_count,
    )


def _sample_item(encoded: Example, rng: Generator) -> tuple[np.ndarray, ...]:
    max_corner = np.array(encoded.read_array("lab").shape[:2]) - _CROP_SIZE
    corner = STRIDE * rng.integers(max_corner // STRIDE + 1)

    def get_window(stride: int) -> tuple[slice, ...]:
        return tuple(slice(offset // stride, (offset + _CROP_SIZE) // stride) for offset in corner)

    return (
        *_iter_decoder_inputs(encoded, get_window, rng, _DROPOUT),
        encoded.read_array("maps")[:, *get_window(2)].astype(np.float32),
        encoded.read_array("valid")[get_window(2)],
        *sample_affinity_targets(
            encoded.read_array("ground_truths")[:, *get_window(1)][:, 4::8, 4::8], rng
        ),
    )


def _iter_decoder_inputs(
    encoded: Example,
    get_window: Callable[[int], tuple[slice, ...]],
    rng: Generator,
    dropout_rate: float,
) -> Iterator[np.ndarray]:
    yield compute_input_channels(encoded.read_lab(get_window(1)))
    for index, channels in enumerate(Decoder.STAGES):
        stage = encoded.read_array(f"stage{index}")[get_window(4 << index)]
        yield (
            stage * (sample_dropout_mask(rng, channels, dropout_rate) / _QUANTISATION_SCALE)
        ).transpose(2, 0, 1)


def create_decoder_sampler(
    trainer: Trainer, encoded_crops: Dataset, weights: Weights, dropout_rate: float
) -> ScorerInputSampler:
    """Create a sampler of encoded crops with the decoder's predictions, at working resolution.

    Args:
        trainer: Supplies the device.
        encoded_crops: The result of `encode_crops`.
        weights: The decoder's weights.
        dropout_rate: The fraction of backbone channels set to zero.

    Returns:
        The sampler.
    """
    module = trainer.create_module(Decoder, weights)

    def sample_input(rng: Generator) -> ScorerInput:
        encoded = encoded_crops.sample_example(rng)
        inputs = list(_iter_decoder_inputs(encoded, lambda _: (), rng, dropout_rate))
        logits, embedding = Predictor.from_module(module, trainer.device).predict_maps(*inputs)
        rows, columns = (round(size / UPSAMPLING_FACTOR) for size in logits.shape[1:])
        lab = interpolate_channels(encoded.read_lab(), (2 * rows, 2 * columns))
        ground_truths = resize_nearest(
            encoded.read_array("ground_truths").astype(np.int32), lab.shape[1:]
        )
        encoder_features = EncoderFeatures(
            logits=interpolate_channels(logits, (rows, columns)), embedding=embedding
        )
        return ScorerInput(
            lab, ground_truths, encoder_features, encoded.diameter and TARGET_DIAMETER
        )

    return sample_input


def create_distillation_examples(
    trainer: Trainer, teacher: ScorerInputSampler, count: int, directory: Path
) -> list[Example]:
    """Store crops with a decoder's boundary maps, as soft targets for `BoundaryNet`.

    Args:
        trainer: Supplies the seed and threads.
        teacher: The result of `create_decoder_sampler`.
        count: The number of examples.
        directory: Receives their files.

    Returns:
        The examples.
    """

    def create_example(rng: Generator) -> Example:
        lab, ground_truths, encoder_features, diameter = teacher(rng)
        example = Example(directory / f"distillation{rng.integers(2**60)}", diameter)
        example.store_image(lab, ground_truths)
        # The boundaries were predicted on an upsampled crop, and downsampling attenuated them.
        example.write_array(
            "teacher_maps",
            (UPSAMPLING_FACTOR * expit(encoder_features.get_boundary_maps()[0][::2])).astype(
                np.float16
            ),
        )
        return example

    return list(trainer.map_seeded("Asking the teacher", create_example, count))
