"""Training of the scorers of `objects` on the fragments that its network predicts."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from segcore.methods.objects.assembly import merge_fragments
from segcore.methods.objects.fragments import (
    ObjectFragments,
    compute_object_features,
    compute_pair_features,
    predict_object_maps,
)
from segcore.models.model import Model
from segcore.models.predictor import Predictor
from segcore.regions.graph import RegionGraph
from segcore.regions.statistics import compute_histograms, sum_rows_by_label
from segcore.training.datasets import Dataset
from segcore.training.object_network import sample_object_crop
from segcore.training.scorer import fit_scorer
from segcore.training.trainer import Trainer, Weights

_CROP_SIZE = 192
_FULL_WEIGHT_AREA = 150  # working pixels; smaller fragments get a lower weight


def fit_object_scorers(
    trainer: Trainer, dataset: Dataset, model: Model, *, crop_count: int
) -> dict[str, Weights]:
    """Train the fragment-pair scorer and the object confidence scorer.

    Args:
        trainer: Supplies the seed, threads, device and checkpoint directory.
        dataset: The examples.
        model: Has the trained network, and optionally scorers to start from.
        crop_count: The number of crops to collect fragments from.

    Returns:
        The weights of the "scorer" and "confidence" submodules.
    """
    sample = partial(_sample_fragments, dataset, model)
    samples = list(trainer.map_seeded("Finding pieces", sample, crop_count))
    initial_weights = model.submodules.get("scorer", {})
    scorer = initial_weights
    for task in ("Learning to join pieces", "Learning to join them better"):
        score_pairs = (
            Predictor.from_weights("object_pairs", scorer).predict_logits
            if scorer
            else _score_by_boundary
        )
        rows = [
            row
            for graph, overlaps in samples
            for row in _build_pair_rows(graph, overlaps, score_pairs)
        ]
        scorer = fit_scorer(trainer, task, rows, initial_weights, steps=100 + crop_count)
    score_pairs = Predictor.from_weights("object_pairs", scorer).predict_logits
    rows = [_build_object_rows(graph, overlaps, score_pairs) for graph, overlaps in samples]
    initial_weights = model.submodules.get("confidence", {})
    confidence = fit_scorer(
        trainer, "Learning confidence", rows, initial_weights, steps=100 + crop_count
    )
    return {"scorer": scorer, "confidence": confidence}


def _sample_fragments(
    dataset: Dataset, model: Model, rng: Generator
) -> tuple[RegionGraph, np.ndarray]:
    """Return a crop's fragment graph, and the overlaps with void, background and each object."""
    crop = sample_object_crop(dataset, rng, _CROP_SIZE)
    ground_truth = (crop.objects + 1) * crop.valid
    # source and working resolutions differ
    size = round(_CROP_SIZE * np.exp(rng.uniform(-0.5, 0.7)))
    ground_truth = cv2.resize(ground_truth, (size, size), interpolation=cv2.INTER_NEAREST_EXACT)
    fragments = ObjectFragments.from_maps(
        predict_object_maps(crop.lab, model.get_network()), np.ones(ground_truth.shape, bool)
    )
    overlaps = compute_histograms(
        fragments.labels, ground_truth, fragments.graph.region_count, max(3, ground_truth.max() + 1)
    )
    return fragments.graph, overlaps.astype(np.float32)


def _score_by_boundary(features: np.ndarray) -> np.ndarray:
    """Score pairs by the network's boundary map alone, before a scorer exists."""
    return features[:, 4] + 1


def _build_pair_rows(
    graph: RegionGraph, overlaps: np.ndarray, score_pairs: Callable[[np.ndarray], np.ndarray]
) -> list[np.ndarray]:
    """Return (weight, target, *features) rows per merge round; the target is 0 within an object."""
    # The overlaps are appended to the region features, so that merging sums them.
    rows, feature_count = [], graph.regions.shape[1]

    def score_and_record(graph: RegionGraph) -> np.ndarray:
        features, ends = compute_pair_features(graph), graph.edges.T
        logits, true_labels = (
            score_pairs(features),
            graph.regions[:, feature_count:].argmax(axis=1)[ends],
        )
        weights = np.sqrt(np.minimum(graph.regions[ends, 0].min(axis=0) / _FULL_WEIGHT_AREA, 1))
        # An unmerged edge recurs in every round, and would be counted repeatedly.
        weights *= np.where(logits > 0, 0.3, 0.6)
        round_rows = np.column_stack([weights, true_labels[0] != true_labels[1], features])
        rows.append(round_rows[true_labels.max(axis=0) > 1])
        return logits

    merge_fragments(
        RegionGraph(graph.edges, np.hstack([graph.regions, overlaps]), graph.borders),
        score_and_record,
    )
    return rows


def _build_object_rows(
    graph: RegionGraph, overlaps: np.ndarray, score_pairs: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return (weight, target, *features) rows; the target rises from 0 at IoU 0.4 to 1 at 0.6."""
    lookup = merge_fragments(graph, lambda graph: score_pairs(compute_pair_features(graph)))
    overlaps = sum_rows_by_label(overlaps, lookup)
    areas, intersections = overlaps.sum(axis=1, keepdims=True), overlaps[:, 2:]
    best_iou = (
        intersections / np.maximum(areas + intersections.sum(axis=0) - intersections, 1)
    ).max(axis=1)
    features = compute_object_features(graph.coarsen(lookup)[0])
    rows = np.column_stack([np.ones(len(best_iou)), (5 * best_iou - 2).clip(0, 1), features])
    return rows[1:][2 * overlaps[1:, 0] < areas[1:, 0]]
