"""The training recipe of the tracker's network.

    python -m segcore.training.tracking DATA/tracks OUTPUT.npz [--validate]

The shipped `segcore/analysis/tracking/weights.npz` is its output without `--validate`.

The network's scores are the potentials of a conditional random field, fitted by maximum
likelihood. The gradient with respect to a score is the state's marginal minus its ground truth.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from segcore.analysis.tracking.assignment import MEMBERSHIP, compute_marginals
from segcore.analysis.tracking.detections import extract_detections
from segcore.analysis.tracking.features import FramePair
from segcore.analysis.tracking.linking import iterate_links
from segcore.analysis.tracking.matching import (
    Hypotheses,
    create_hypotheses,
    initialise_matching,
    refine_matching,
)
from segcore.analysis.tracking.motion import Motion
from segcore.analysis.tracking.network import compute_scores
from segcore.training.tracking_movies import (
    SPLITS,
    Movie,
    augment_movie,
    read_movie,
    simulate_movie,
)

type Weights = dict[str, np.ndarray]

_HIDDEN_SIZE = 32
_MAX_GAP = 2
# The number of frame pairs that each step samples from each group of movies.
_BATCH_COUNTS = {"epidermis": 2, "migration": 1, "simulated": 6, "few_objects": 24}


@dataclass(frozen=True)
class Example:
    """The hypotheses of one frame pair, and their (n, state_count) boolean ground truth."""

    hypotheses: Hypotheses
    ground_truth: np.ndarray


def collect_examples(movie: Movie, weights: Weights | None) -> list[Example]:
    """Compute the features of each frame pair, with the ground truth as the track history.

    Args:
        movie: The labels and their lineage.
        weights: Weights for one refinement before the features are computed, or None.

    Returns:
        An example for each frame pair that has sources and targets.
    """
    examples = []
    row_labels: list[int] = []

    def match_pair(pair: FramePair) -> tuple[np.ndarray, Motion]:
        source_indices = {row_labels[row]: index for index, row in enumerate(pair.sources.rows)}
        predecessors = np.full(len(pair.targets.labels), -1)
        for index, label in enumerate(pair.targets.labels.tolist()):
            while label and label not in source_indices:
                label = movie.parents.get(label, 0)
            predecessors[index] = source_indices.get(label, -1)
        matching = initialise_matching(pair)
        hypotheses = create_hypotheses(pair, matching)
        if weights:
            matching = refine_matching(pair, matching, hypotheses, weights)
            hypotheses = create_hypotheses(pair, matching)
        is_link = predecessors[hypotheses.candidates] == np.arange(len(source_indices))[:, None]
        is_link &= hypotheses.is_allowed[:, : is_link.shape[1]]
        is_link &= is_link.cumsum(axis=1) <= 2
        examples.append(Example(hypotheses, (is_link[:, None] == MEMBERSHIP).all(axis=2)))
        return predecessors, matching.motion

    frames = (extract_detections(frame, np.array(movie.spacing)) for frame in movie.frames)
    for targets, _ in iterate_links(frames, match_pair, _MAX_GAP):
        row_labels.extend(targets.labels.tolist())
    return examples


def fit_weights(
    examples: dict[str, list[Example]],
    initial_weights: Weights | None,
    step_count: int,
    rng: np.random.Generator,
) -> Weights:
    """Fit the network with AdamW.

    Args:
        examples: The examples of each group of movies.
        initial_weights: The weights to continue from, or None for random ones.
        step_count: The number of optimiser steps.
        rng: The random generator.

    Returns:
        The fitted float32 weights.
    """
    weights = initial_weights or _initialise_weights(examples["simulated"][0].hypotheses, rng)
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    optimiser = torch.optim.AdamW(tensors.values(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.015, step_count, pct_start=0.1)
    for _ in range(step_count):
        batch = _concatenate_examples(
            [
                group[index]
                for name, group in examples.items()
                for index in rng.integers(len(group), size=_BATCH_COUNTS[name])
            ]
        )
        hypotheses = batch.hypotheses
        features = map(torch.from_numpy, (hypotheses.link_features, hypotheses.division_features))
        scores = torch.hstack(compute_scores(tensors, *features))
        masked_scores = np.where(hypotheses.is_allowed, scores.detach().numpy(), -np.inf)
        gradient = compute_marginals(masked_scores, hypotheses.candidates) - batch.ground_truth
        optimiser.zero_grad()
        # Rounding removes denormal numbers, which slow the backward pass.
        scores.backward(torch.from_numpy(gradient.round(7) / 500).float())
        torch.nn.utils.clip_grad_norm_(tensors.values(), 1.0)
        optimiser.step()
        schedule.step()
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def train_tracker(data_directory: Path, last_split: str = "validation", seed: int = 0) -> Weights:
    """Fit on simulated movies and on the first frames of the public ones, in two rounds.

    The second round adds examples whose motion was estimated with the first round's weights.

    Args:
        data_directory: The directory that contains `epidermis` and `migration`.
        last_split: The last block of `SPLITS` to train on: "training" or "validation".
        seed: The random seed.

    Returns:
        The weights.
    """
    rng = np.random.default_rng(seed)
    movies = {
        name: read_movie(data_directory / name, 0, blocks[last_split][1])
        for name, blocks in SPLITS.items()
    }
    examples: dict[str, list[Example]] = {name: [] for name in _BATCH_COUNTS}
    weights: Weights = {}
    for scale, step_count in [(1, 300), (3, 2000)]:
        for name, movie in _generate_movies(movies, scale, rng):
            examples[name] += collect_examples(movie, weights)
        weights = fit_weights(examples, weights, step_count, rng)
    return weights


def _generate_movies(
    movies: dict[str, Movie], scale: int, rng: np.random.Generator
) -> Iterator[tuple[str, Movie]]:
    yield from movies.items()
    for _ in range(scale):
        for frame_step in (1, 1, 2) * 5:
            yield "epidermis", augment_movie(movies["epidermis"], rng, frame_step)
        for frame_step in (1, 2):
            yield "migration", augment_movie(movies["migration"], rng, frame_step)
        for index in range(40):
            yield "simulated", simulate_movie(rng, *((2, 150) if index % 4 else (3, 60)))
        for index in range(60):
            yield "few_objects", simulate_movie(rng, 2 if index % 4 else 3, max_count=6)


def _initialise_weights(hypotheses: Hypotheses, rng: np.random.Generator) -> Weights:
    input_sizes = {
        "link_input": hypotheses.link_features.shape[-1],
        "division_input": hypotheses.division_features.shape[-1],
    } | dict.fromkeys(["link_hidden", "daughter", "link_output", "division_output"], _HIDDEN_SIZE)
    weights = {}
    for name, input_size in input_sizes.items():
        output_size = 1 if name.endswith("output") else _HIDDEN_SIZE
        matrix = rng.normal(0, input_size**-0.5, (input_size, output_size))
        weights[name] = matrix.astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(output_size, np.float32)
    return weights


def _concatenate_examples(examples: Sequence[Example]) -> Example:
    """Join frame pairs into one, with disjoint target indices."""
    parts = [example.hypotheses for example in examples]
    offsets = np.cumsum([0, *(part.candidates.max() + 1 for part in parts[:-1])])
    hypotheses = Hypotheses(
        np.vstack([part.candidates + offset for part, offset in zip(parts, offsets, strict=True)]),
        np.vstack([part.is_allowed for part in parts]),
        np.vstack([part.link_features for part in parts]),
        np.vstack([part.division_features for part in parts]),
    )
    return Example(hypotheses, np.vstack([example.ground_truth for example in examples]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit the tracker's network.")
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--validate", action="store_true", help="exclude the validation frames")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    split = "training" if arguments.validate else "validation"
    np.savez(arguments.output_path, **train_tracker(arguments.data_directory, split))  # type: ignore[arg-type]
