"""Training of a `Scorer` on rows of features."""

from functools import partial

import numpy as np
from numpy.random import Generator
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from segcore.core.errors import UsageError
from segcore.models.architectures.modules import Scorer
from segcore.training.trainer import Trainer, Weights, get_weights

_BATCH_SIZE = 512


def fit_scorer(
    trainer: Trainer,
    task: str,
    row_groups: list[np.ndarray],
    initial_weights: Weights,
    *,
    steps: int,
) -> Weights:
    """Train a binary classifier on rows sampled by weight.

    Args:
        trainer: Supplies the seed, threads, device and checkpoint directory.
        task: The task name, which is logged and seeds the batches.
        row_groups: (rows, 2 + features) arrays of weight, target probability and features.
        initial_weights: The weights to start from; empty for random ones.
        steps: The number of optimiser steps.

    Returns:
        The trained weights, or `initial_weights` if there are no rows.

    Raises:
        UsageError: There are neither rows nor initial weights.
    """
    if not any(map(len, row_groups)):
        if initial_weights:
            return initial_weights
        raise UsageError("Too little ground truth to fit on. Add more, or raise effort.")
    rows = np.concatenate(row_groups, dtype=np.float32)
    cumulative_weights, targets, features = (
        np.cumsum(rows[:, 0], dtype=float),
        rows[:, 1],
        rows[:, 2:],
    )
    create_scorer = partial(Scorer, features.shape[1])
    standardisation = {"centre": features.mean(axis=0), "spread": features.std(axis=0) + 0.01}
    module = trainer.create_module(
        create_scorer,
        initial_weights or get_weights(trainer.create_module(create_scorer, {})) | standardisation,
    )

    def sample_batch(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        indices = np.searchsorted(
            cumulative_weights, cumulative_weights[-1] * rng.random(_BATCH_SIZE)
        )
        return features[indices], targets[indices]

    return trainer.train_module(
        task,
        module,
        sample_batch,
        cross_entropy,
        steps=steps,
        learning_rate=0.004,
        weight_decay=0.5,
    )
