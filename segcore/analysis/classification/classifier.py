"""A fitted region classifier, held as plain arrays, and its predictions."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from segcore.analysis.classification.compatibility import check_comparable, check_scale
from segcore.analysis.classification.features import EMBEDDING, RegionFeatures
from segcore.core.blas import limit_blas_threads
from segcore.core.metadata import ImageMetadata

MAX_CLASSES, MAX_CLASS_NUMBER = 255, 65_535
DEGREES_OF_FREEDOM = 4  # of each t distribution in an unsupervised classifier
_BATCH_SIZE = 1024  # regions

type Parameters = dict[str, np.ndarray]


@dataclass(frozen=True)
class Classifier(ImageMetadata):
    """A fitted classifier, with the metadata of the `RegionFeatures` that it was fitted on.

    Embeddings of different networks are not comparable, so a classifier holds two parameter sets
    for the same classes: `parameters` without the embedding, and `embedding_parameters` with it.
    """

    image_type: str
    groups: dict[str, int]  # without the embedding
    network: str
    parameters: Parameters  # for `project_features` and `compute_logits`
    embedding_parameters: Parameters  # for features from `network`; empty if there is none
    numbers: np.ndarray  # of the classes, ascending
    names: list[str]  # empty where a class has only a number
    accuracy_columns: dict[str, np.ndarray] = field(
        default_factory=dict
    )  # columns of class_accuracy.csv
    notes: list[str] = field(default_factory=list)  # warnings about the annotations
    region_size: float = 0

    @classmethod
    def from_features(cls, sample: RegionFeatures, **fields: Any) -> Self:
        """Create a classifier with the metadata of its training sample.

        Args:
            sample: The features that it was fitted on.
            **fields: The remaining fields, from `parameters` onwards.

        Returns:
            The classifier.
        """
        groups = sample.drop_embedding().groups
        fields |= sample.get_metadata_fields() | {"region_size": sample.region_size}
        return cls(sample.image_type, groups, sample.network, **fields)

    @property
    def is_supervised(self) -> bool:
        return "anchors" in self.parameters

    def get_accuracy_rows(self) -> list[dict[str, Any]]:
        """Return the rows of class_accuracy.csv, which are empty without annotations."""
        columns = {name: column.tolist() for name, column in self.accuracy_columns.items()}
        columns = {"class": self.numbers.tolist(), "class_name": self.names} | columns
        rows = zip(*columns.values(), strict=True) if self.accuracy_columns else []
        return [dict(zip(columns, row, strict=True)) for row in rows]


@dataclass(frozen=True)
class Classification:
    """The predictions for one image: per plane, an array with one value per region 1..N."""

    classifier: Classifier
    indices: list[np.ndarray]  # into the classifier's `numbers` and `names`
    confidences: list[np.ndarray]  # the probability of that class

    @property
    def numbers(self) -> np.ndarray:
        """The classifier's class numbers."""
        return self.classifier.numbers

    @property
    def names(self) -> list[str]:
        """The classifier's class names."""
        return self.classifier.names

    @property
    def lookups(self) -> list[np.ndarray]:
        """Per plane, the class number of each label, with 0 for label 0."""
        return [np.append(0, self.classifier.numbers[plane]) for plane in self.indices]


def classify_regions(features: RegionFeatures, classifier: Classifier) -> Classification:
    """Predict the class of each region of an image.

    Args:
        features: The image's region features.
        classifier: The classifier to apply.

    Returns:
        The most probable class of each region, and its probability.

    Raises:
        DataError: The image's bands, bit depth or scale differ from the classifier's.
    """
    check_comparable(features, classifier)
    check_scale(features, classifier)
    parameters, groups = classifier.parameters, [*classifier.groups]
    if classifier.network and classifier.network == features.network:
        parameters, groups = classifier.embedding_parameters, [*groups, EMBEDDING]
    table = features.select_groups(groups)
    indices, confidences = np.empty(len(table), int), np.empty(len(table))
    with limit_blas_threads():
        for start in range(0, len(indices), _BATCH_SIZE):
            batch = np.s_[start : start + _BATCH_SIZE]
            logits = compute_logits(parameters, project_features(parameters, table[batch]))
            probabilities = softmax(logits, axis=1)
            indices[batch] = probabilities.argmax(axis=1)
            confidences[batch] = probabilities.max(axis=1)
    plane_ends = np.cumsum(features.counts)[:-1]
    return Classification(
        classifier, np.split(indices, plane_ends), np.split(confidences, plane_ends)
    )


def project_features(parameters: Parameters, table: np.ndarray) -> np.ndarray:
    """Centre the features and project them into the classifier's feature space.

    Args:
        parameters: Contains "centre" (features,) and "projection" (features, dimensions).
        table: (regions, features) values.

    Returns:
        (regions, dimensions) points.
    """
    return (table - parameters["centre"]) @ parameters["projection"]


def compute_logits(parameters: Parameters, points: np.ndarray) -> np.ndarray:
    """Evaluate a kernel ridge regression, or a mixture of t distributions.

    Args:
        parameters: For the regression, "stretch" (per-dimension scale), "anchors" (kernel centres),
            "votes" (their coefficients) and "bias". For the mixture, "means", "whiteners" and
            "bias". These keys are stored in classifier files.
        points: (regions, dimensions) results of `project_features`.

    Returns:
        (regions, classes) unnormalised log probabilities.
    """
    if "anchors" in parameters:
        return (
            compute_kernel(points * parameters["stretch"], parameters["anchors"])
            @ parameters["votes"]
            + parameters["bias"]
        )
    classes = zip(parameters["means"], parameters["whiteners"], strict=True)
    squared_distances = np.column_stack(
        [np.square((points - mean) @ whitener).sum(axis=1) for mean, whitener in classes]
    )
    return parameters["bias"] - (DEGREES_OF_FREEDOM + points.shape[1]) / 2 * np.log1p(
        squared_distances / DEGREES_OF_FREEDOM
    )


def compute_kernel(points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Evaluate the exponential kernel exp(-distance / 2).

    It decays slowly, so a region far from all annotations is still assigned to the nearest.

    Args:
        points: (points, dimensions) coordinates.
        anchors: (anchors, dimensions) coordinates.

    Returns:
        (points, anchors) float32 similarities.
    """
    squared_distances = np.square(points).sum(axis=1)[:, None] - 2 * points @ anchors.T
    squared_distances += np.square(anchors).sum(axis=1)
    return np.exp(np.sqrt(squared_distances.clip(0).astype(np.float32)) / -2)
