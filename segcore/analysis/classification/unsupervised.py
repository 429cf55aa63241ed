"""Unsupervised classification: a mixture of Student's t distributions over sampled regions."""

import warnings
from collections.abc import Iterable
from operator import itemgetter

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from segcore.analysis.classification.classifier import (
    DEGREES_OF_FREEDOM,
    Classifier,
    Parameters,
    compute_logits,
    project_features,
)
from segcore.analysis.classification.feature_space import fit_feature_space
from segcore.analysis.classification.features import EMBEDDING, FeatureGroups, RegionFeatures
from segcore.analysis.classification.sampling import sample_regions
from segcore.core.errors import DataError

_PRINCIPAL_COMPONENTS = 12
_INITIALISATION_SAMPLE_SIZE = 2500  # regions on which each initialisation is evaluated
_MAX_ITERATIONS, _REFIT_ITERATIONS = 50, 6
# k-means on each of these groups gives an initialisation; the likelihood selects the best.
_INITIALISATION_GROUPS = "colour", "texture", "shape", EMBEDDING
_COVARIANCE_SHRINKAGE = 0.15  # the weight of the pooled covariance in each class's
_VARIANCE_FLOOR = 0.0005  # added to every variance, so no class collapses onto one colour


def fit_unsupervised_classifier(
    images: Iterable[tuple[str, RegionFeatures]], count: int, seed: int
) -> Classifier:
    """Cluster the regions of all images.

    Args:
        images: The SHA-256 and features of each image.
        count: The number of classes.
        seed: The random seed for sampling and initialisation.

    Returns:
        A classifier whose classes are numbered from the darkest to the brightest.

    Raises:
        DataError: There are fewer regions than `count`, or all have identical features.
    """
    sample = sample_regions(images, seed)
    if len(sample.table) < count:
        raise DataError(f"`count` is {count}, but the images have {len(sample.table)} regions")
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        responsibilities = _fit_responsibilities(sample, count, seed)
        brightness = sample.select_groups(["colour"]).mean(axis=1)
        order = np.argsort(
            brightness @ responsibilities / (responsibilities.sum(axis=0) + 1e-9), kind="stable"
        )
        parameters = _fit_parameters(sample.drop_embedding(), responsibilities[:, order])
        embedding_parameters = (
            _fit_parameters(sample, responsibilities[:, order]) if sample.network else {}
        )
    return Classifier.from_features(
        sample,
        parameters=parameters,
        embedding_parameters=embedding_parameters,
        numbers=np.arange(1, count + 1),
        names=[""] * count,
    )


def _fit_responsibilities(sample: RegionFeatures, count: int, seed: int) -> np.ndarray:
    """Return the (regions, classes) responsibilities under the best of several initialisations."""
    feature_space, groups = _fit_principal_components(sample)
    points, subset = (
        project_features(feature_space, sample.table),
        slice(max(_INITIALISATION_SAMPLE_SIZE, 30 * count)),
    )
    subspaces = [
        points[subset],
        *(groups[name][subset] for name in _INITIALISATION_GROUPS if name in groups),
    ]
    k_means = KMeans(count, n_init=3, random_state=seed)
    initialisations = (
        np.eye(count)[k_means.fit_predict(subspace)] for subspace in subspaces if subspace.any()
    )
    fits = [_fit_mixture(points[subset], responsibilities) for responsibilities in initialisations]
    if not fits:
        raise DataError("all regions have identical features, so they cannot be clustered")
    parameters = max(fits, key=itemgetter(0))[1]
    parameters = _fit_mixture(points, softmax(compute_logits(parameters, points), axis=1))[1]
    return softmax(compute_logits(parameters, points), axis=1)


def _fit_principal_components(sample: RegionFeatures) -> tuple[Parameters, FeatureGroups]:
    """Return the projection onto the principal components, and the scaled groups before it."""
    feature_space = fit_feature_space(sample, supervised=False)
    points = project_features(feature_space, sample.table)
    components = np.linalg.eigh(points.T @ points)[1][:, ::-1][:, :_PRINCIPAL_COMPONENTS]
    return feature_space | {
        "projection": feature_space["projection"] @ components
    }, sample.split_groups(points)


def _fit_parameters(sample: RegionFeatures, responsibilities: np.ndarray) -> Parameters:
    """Fit the parameters for the feature groups of `sample`, with fixed `responsibilities`."""
    feature_space = _fit_principal_components(sample)[0]
    points, weights = project_features(feature_space, sample.table), responsibilities
    for _ in range(_REFIT_ITERATIONS):
        parameters = _estimate_distributions(points, responsibilities, weights)
        weights = responsibilities * _compute_robust_weights(
            compute_logits(parameters, points), parameters
        )
    return feature_space | parameters


def _fit_mixture(points: np.ndarray, responsibilities: np.ndarray) -> tuple[float, Parameters]:
    """Run expectation-maximisation, and return the mean log likelihood and the parameters.

    The tails are heavier than Gaussian; otherwise atypical regions along borders would all be
    assigned to the broadest class.
    """
    weights, log_likelihood = responsibilities, -np.inf
    for _ in range(_MAX_ITERATIONS):
        parameters = _estimate_distributions(points, responsibilities, weights)
        logits = compute_logits(parameters, points)
        responsibilities = softmax(logits, axis=1)
        previous, log_likelihood = log_likelihood, logsumexp(logits, axis=1).mean()
        if abs(log_likelihood - previous) < 1e-3:
            break
        weights = responsibilities * _compute_robust_weights(logits, parameters)
    return log_likelihood, parameters


def _estimate_distributions(
    points: np.ndarray, responsibilities: np.ndarray, weights: np.ndarray
) -> Parameters:
    """The M step: priors from `responsibilities`, means and covariances from `weights`."""
    (size, dimensions), count = points.shape, responsibilities.shape[1]
    # Small samples cannot determine the covariances, so they are regularised more.
    regularisation = (_VARIANCE_FLOOR + 0.1 * count / size) * np.eye(dimensions)
    priors = responsibilities.mean(axis=0) + 1e-9
    means = weights.T @ points / (weights.sum(axis=0)[:, None] + 1e-9)
    offsets = (points - mean for mean in means)
    scatters = np.stack(
        [
            (class_weights * offset.T) @ offset / size
            for class_weights, offset in zip(weights.T, offsets, strict=True)
        ]
    )
    covariances = (1 - _COVARIANCE_SHRINKAGE) * scatters / priors[
        :, None, None
    ] + _COVARIANCE_SHRINKAGE * scatters.sum(axis=0)
    whiteners = np.linalg.cholesky(np.linalg.inv(covariances + regularisation))
    bias = np.log(priors) + np.linalg.slogdet(whiteners)[1]
    return {"means": means, "whiteners": whiteners, "bias": bias}


def _compute_robust_weights(logits: np.ndarray, parameters: Parameters) -> np.ndarray:
    """Return (df + dimensions) / (df + d²), for each point's Mahalanobis distance d to a class."""
    dimensions = parameters["means"].shape[1]
    return (1 + dimensions / DEGREES_OF_FREEDOM) * np.exp(
        (logits - parameters["bias"]) * 2 / (DEGREES_OF_FREEDOM + dimensions)
    )
