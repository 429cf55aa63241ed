"""Training of the pair scorer of `learned` and `deep` on the pairs that its own merges produce."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import xlogy

from segcore.methods.learned.agglomeration import PairScorer, iter_merge_rounds
from segcore.methods.learned.boundary_maps import predict_boundary_maps
from segcore.methods.learned.encoder_features import EncoderFeatures
from segcore.methods.learned.pair_features import PairFeatureExtractor
from segcore.methods.learned.settings import MIN_SUPERPIXELS
from segcore.methods.learned.superpixel_features import (
    EDGE_FEATURES,
    SuperpixelFeatures,
    compute_superpixel_features,
)
from segcore.models.model import Model
from segcore.models.predictor import Predictor
from segcore.models.spec import TARGET_DIAMETER
from segcore.regions.labels import relabel_sequential
from segcore.regions.statistics import compute_histograms, sum_rows_by_label
from segcore.training.augmentation import sample_crop
from segcore.training.boundary_network import sample_zoom
from segcore.training.datasets import Dataset
from segcore.training.scorer import fit_scorer
from segcore.training.trainer import Trainer, Weights

_MAX_WHOLE_IMAGE_SIZE, _MAX_OBJECT_MODE_SIZE = 640, 288  # of a crop, in pixels
_SAMPLING_RATE = 10  # a pair is sampled with a probability of this times its weight
# A decoder predicts better on its training images than on new ones. Dropping this fraction of the
# encoder's channels removes the difference, so the scorer does not overestimate its reliability.
SCORER_DROPOUT = 0.5


class ScorerInput(NamedTuple):
    """A crop at the working resolution, as the method would receive it."""

    lab: np.ndarray
    ground_truths: np.ndarray
    encoder_features: EncoderFeatures
    diameter: float | None


type ScorerInputSampler = Callable[[Generator], ScorerInput]


def fit_pair_scorer(
    trainer: Trainer, sample_input: ScorerInputSampler, model: Model, *, crop_count: int
) -> Weights:
    """Train the scorer in two rounds, each on the pairs that the previous scorer merges.

    Args:
        trainer: Supplies the seed, threads, device and checkpoint directory.
        sample_input: Draws one crop.
        model: Has the other trained submodules, and optionally a scorer to start from.
        crop_count: The number of crops in the second round.

    Returns:
        The scorer's weights.
    """

    def sample_crop_rows(score: PairScorer, rng: Generator) -> list[np.ndarray]:
        lab, ground_truths, encoder_features, diameter = sample_input(rng)
        valid = np.ones(lab.shape[1:], bool)
        maps = predict_boundary_maps(lab, valid, encoder_features, model)
        superpixels = compute_superpixel_features(maps, diameter, MIN_SUPERPIXELS)
        return _sample_pair_rows(superpixels, ground_truths, score, rng)

    scorer = initial_weights = model.submodules.get("scorer", {})
    for task, count in (
        ("Learning to merge roughly", crop_count // 8 + 1),
        ("Learning to merge", crop_count),
    ):
        score = (
            Predictor.from_weights(
                model.architecture.networks["scorer"].graph, scorer
            ).predict_logits
            if scorer
            else _score_by_boundary
        )
        sample = partial(sample_crop_rows, score)
        rows = list(chain.from_iterable(trainer.map_seeded(f"{task}: examples", sample, count)))
        scorer = fit_scorer(trainer, task, rows, initial_weights, steps=100 + 2 * count)
    return scorer


def _score_by_boundary(features: np.ndarray) -> np.ndarray:
    """Score pairs by the network's boundary map alone, before a scorer exists."""
    return 2 * features[:, EDGE_FEATURES.index("log_nearby")] + 3


def sample_pixel_input(dataset: Dataset, rng: Generator) -> ScorerInput:
    """Draw a crop for a model that predicts boundaries from pixels, without an encoder.

    Args:
        dataset: The examples.
        rng: The random generator.

    Returns:
        The crop, with empty encoder features.
    """
    example = dataset.sample_example(rng)
    zoom, fraction = sample_zoom(example, rng), min(1, rng.uniform(0.6, 1.2))
    max_size = _MAX_OBJECT_MODE_SIZE if example.diameter else _MAX_WHOLE_IMAGE_SIZE
    height, width = (
        int(np.clip(zoom * fraction * size, 1, max_size))
        for size in example.read_array("lab").shape[:2]
    )
    crop = sample_crop(example, rng, zoom=zoom, shape=(height, width))
    return ScorerInput(
        crop.lab, crop.ground_truths, EncoderFeatures(), example.diameter and TARGET_DIAMETER
    )


def sample_dropout_mask(rng: Generator, shape: int | tuple[int, ...], rate: float) -> np.ndarray:
    """Draw factors that zero a fraction of the channels and preserve the mean.

    Args:
        rng: The random generator.
        shape: The shape of the result.
        rate: The probability of a zero.

    Returns:
        Float32 factors, either 0 or 1 / (1 - `rate`).
    """
    return (rng.random(shape) >= rate) / np.float32(1 - rate)


def _sample_pair_rows(
    superpixels: SuperpixelFeatures, ground_truths: np.ndarray, score: PairScorer, rng: Generator
) -> list[np.ndarray]:
    """Return importance-sampled (weight, target, *features) rows for each merge round."""
    count = len(superpixels.areas) - 1
    # a crop may have few of the labels
    compact_ground_truths = map(relabel_sequential, ground_truths)
    tables = [
        compute_histograms(superpixels.labels, labels, count, labels.max() + 1)[:, 1:]
        for labels in compact_ground_truths
    ]
    annotator_matrix = np.repeat(np.eye(len(tables)), [table.shape[1] for table in tables], axis=0)
    overlaps = np.hstack(tables, dtype=np.float64)
    extractor, rows = PairFeatureExtractor(superpixels), []
    for step in iter_merge_rounds(
        extractor, lambda features: score(features) + rng.normal(0, 0.3, len(features))
    ):
        weights = _SAMPLING_RATE * extractor.compute_merge_weights(step.graph) ** 0.75
        kept = np.flatnonzero(rng.random(len(weights)) < weights)
        first, second = overlaps[step.graph.edges[kept].T]
        targets = compute_separation(first, second, annotator_matrix)
        columns = [np.maximum(weights[kept], 1), targets, step.features[kept]]
        rows.append(np.column_stack(columns).astype(np.float32)[~np.isnan(targets)])
        overlaps = sum_rows_by_label(overlaps, step.lookup)
    return rows


def compute_separation(
    first: np.ndarray, second: np.ndarray, annotator_matrix: np.ndarray
) -> np.ndarray:
    """Compute how strongly the ground truths separate pairs of regions.

    Merging improves the Rand index if under half of the pixel pairs are separated, and the
    variation of information if the ground truths explain under half of the split's entropy. The
    result is the mean of those two fractions.

    Args:
        first: (pairs, true regions) overlap of each pair's first region, in pixels.
        second: The same for the second region.
        annotator_matrix: (true regions, annotators) one-hot annotator of each true region.

    Returns:
        (pairs,) values from 0 to 1; NaN where a region has no ground truth.
    """
    sizes = first @ annotator_matrix, second @ annotator_matrix
    with np.errstate(invalid="ignore"):
        together = (first * second).sum(axis=1) / (sizes[0] * sizes[1]).sum(axis=1)
        unexplained = _compute_split_entropy(first, second) / _compute_split_entropy(*sizes)
    return 1 - (together + unexplained) / 2


def _compute_split_entropy(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    total = first + second
    return (xlogy(total, total) - xlogy(first, first) - xlogy(second, second)).sum(axis=1)
