"""Kernel ridge classification of annotated regions, calibrated by cross-validation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import Ridge

from segcore.analysis.classification.classifier import (
    Parameters,
    compute_kernel,
    compute_logits,
)

_MAX_ANCHORS = 512
_RIDGE_PENALTY = 0.05
_FOLD_COUNT = 5
_INVERSE_TEMPERATURES = np.geomspace(1, 16, 17)
_PRIOR_WEIGHT = 0.8  # 1 would maximise accuracy, at the cost of the rare classes


@dataclass(frozen=True)
class TrainingSet:
    """Annotated regions, in random order within each class."""

    points: np.ndarray  # (rows, dimensions)
    classes: np.ndarray  # (rows,) class indices from 0
    annotation_ids: np.ndarray  # (rows,) equal for the regions under one stroke, point or polygon
    weights: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(
            self.points[rows], self.classes[rows], self.annotation_ids[rows], self.weights[rows]
        )

    @property
    def balanced_weights(self) -> np.ndarray:
        """Weights with a mean of 1 and the same sum in every class."""
        weights = self.weights / np.bincount(self.classes, self.weights)[self.classes]
        return weights / weights.mean()


def fit_kernel_ridge(
    training_set: TrainingSet, unlabelled_points: np.ndarray
) -> tuple[Parameters, np.ndarray]:
    """Fit, calibrate and cross-validate a classifier.

    Users annotate rare classes as often as common ones, so the class priors are estimated from
    `unlabelled_points`.

    Args:
        training_set: The annotated regions.
        unlabelled_points: (regions, dimensions) sample of all regions.

    Returns:
        The parameters of `compute_logits`, and each class's cross-validated accuracy, which is NaN
        for a class with a single annotation.
    """
    class_count = training_set.classes.max() + 1
    scores, parameters = (
        _cross_validate(training_set, class_count),
        _fit_regression(training_set, class_count),
    )
    is_validated = ~np.isnan(scores[:, 0])
    scores, validation_set = scores[is_validated], training_set[is_validated]
    inverse_temperature = (
        _fit_inverse_temperature(scores, validation_set)
        if is_validated.any()
        else np.median(_INVERSE_TEMPERATURES)
    )
    logits = inverse_temperature * compute_logits(parameters, unlabelled_points)
    prior_logits = _PRIOR_WEIGHT * np.log(_estimate_class_priors(softmax(logits, axis=1)))
    # With weak evidence, full priors would override the annotations on their own regions.
    prior_logits *= min(inverse_temperature / 4, 1)
    parameters |= {
        "votes": inverse_temperature * parameters["votes"],
        "bias": inverse_temperature * parameters["bias"] + prior_logits,
    }

    is_correct = (inverse_temperature * scores + prior_logits).argmax(
        axis=1
    ) == validation_set.classes
    classes, weights = validation_set.classes, validation_set.weights
    correct_weights = np.bincount(classes, weights * is_correct, class_count)
    total_weights = np.bincount(classes, weights, class_count)
    return parameters, correct_weights / np.where(total_weights > 0, total_weights, np.nan)


def _fit_regression(training_set: TrainingSet, class_count: int) -> Parameters:
    """Fit exactly up to `_MAX_ANCHORS` rows, and with the Nyström approximation beyond."""
    ranks = _rank_within_classes(training_set.classes)
    axis_scales = _estimate_axis_scales(training_set, class_count)
    points = training_set.points * axis_scales
    anchors = points[np.argsort(ranks, kind="stable")[:_MAX_ANCHORS]]
    variances, axes = np.linalg.eigh(compute_kernel(anchors, anchors).astype(float))
    basis = axes[:, variances > 1e-4] / np.sqrt(variances[variances > 1e-4])
    ridge = Ridge(_RIDGE_PENALTY).fit(
        compute_kernel(points, anchors) @ basis,
        np.eye(class_count)[training_set.classes],
        sample_weight=training_set.balanced_weights,
    )
    coefficients = basis @ ridge.coef_.T
    return {
        "stretch": axis_scales,
        "anchors": anchors,
        "votes": coefficients,
        "bias": ridge.intercept_,
    }


def _estimate_axis_scales(training_set: TrainingSet, class_count: int) -> np.ndarray:
    """Scale each axis by the fraction of its variance that the classes explain beyond chance.

    Otherwise a single informative band would be outweighed by dozens of uninformative ones.
    """
    points, weights = training_set.points, training_set.balanced_weights / len(training_set.points)
    points = points - weights @ points
    means = class_count * (np.eye(class_count)[training_set.classes].T * weights) @ points
    variances = weights @ np.square(points) + 1e-12
    chance_level = (class_count - 1) * np.square(weights).sum()
    explained = (np.square(means).mean(axis=0) / variances - 2 * chance_level).clip(0)
    # a floor, since few annotations may miss an informative axis
    explained += explained.mean() / 4 + 1e-6
    return np.sqrt(explained / np.average(explained, weights=variances))


def _cross_validate(training_set: TrainingSet, class_count: int) -> np.ndarray:
    """Return out-of-fold scores, with whole annotations as units since their regions correlate.

    The only annotation of a class is never held out, and its scores are NaN.
    """
    _, first_rows, annotation_of_row = np.unique(
        training_set.annotation_ids, return_index=True, return_inverse=True
    )
    classes = training_set.classes[first_rows]
    folds = np.where(
        np.bincount(classes)[classes] > 1, _rank_within_classes(classes) % _FOLD_COUNT, -1
    )[annotation_of_row]
    scores = np.full((len(folds), class_count), np.nan)
    for fold in range(folds.max() + 1):
        parameters = _fit_regression(training_set[folds != fold], class_count)
        scores[folds == fold] = compute_logits(parameters, training_set.points[folds == fold])
    return scores


def _fit_inverse_temperature(scores: np.ndarray, validation_set: TrainingSet) -> float:
    """Return the factor on `scores` that maximises the likelihood (temperature scaling)."""
    true_class_indices = np.arange(len(scores)), validation_set.classes
    log_likelihoods = [
        validation_set.balanced_weights
        @ np.log(softmax(factor * scores, axis=1)[true_class_indices])
        for factor in _INVERSE_TEMPERATURES
    ]
    return float(_INVERSE_TEMPERATURES[np.argmax(log_likelihoods)])


def _estimate_class_priors(probabilities: np.ndarray) -> np.ndarray:
    """Estimate priors by expectation-maximisation from probabilities under a uniform prior."""
    priors = np.ones(probabilities.shape[1])
    for _ in range(10):
        weighted = probabilities * priors
        priors = (weighted / weighted.sum(axis=1, keepdims=True)).mean(axis=0) + 0.05 / len(priors)
    return priors


def _rank_within_classes(classes: np.ndarray) -> np.ndarray:
    """Count, for each item, the earlier items of the same class."""
    order = np.argsort(classes, kind="stable")
    ranks = np.empty(len(classes), int)
    ranks[order] = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    return ranks
