"""Supervised classification: collecting and checking the annotated classes, and fitting."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np
from threadpoolctl import threadpool_limits

from segcore.analysis.classification.annotations import AnnotatedFeatures
from segcore.analysis.classification.class_maps import normalise_class_name
from segcore.analysis.classification.classifier import (
    MAX_CLASS_NUMBER,
    MAX_CLASSES,
    Classifier,
    Parameters,
    project_features,
)
from segcore.analysis.classification.compatibility import check_comparable
from segcore.analysis.classification.feature_space import fit_feature_space
from segcore.analysis.classification.features import RegionFeatures
from segcore.analysis.classification.kernel_ridge import TrainingSet, fit_kernel_ridge
from segcore.analysis.classification.sampling import SAMPLE_SIZE, WeightedReservoir, sample_regions
from segcore.core.errors import DataError

MIN_ANNOTATIONS = 3
_MAX_NOTES = 5


class _ClassAnnotations:
    """The annotations of one class, accumulated over all images."""

    def __init__(self, seed: int) -> None:
        self.sample = WeightedReservoir(SAMPLE_SIZE // 4, seed)
        self.spellings: set[str] = set()
        self.annotation_count = self.region_count = 0


def fit_supervised_classifier(
    annotated_images: Iterable[tuple[str, AnnotatedFeatures]],
    images: Iterable[tuple[str, RegionFeatures]],
    seed: int,
) -> Classifier:
    """Fit a classifier to the user's annotations.

    Args:
        annotated_images: The SHA-256 and annotated regions of each annotated image.
        images: The SHA-256 and features of all images, which determine the feature scales and the
            class priors.
        seed: The random seed for sampling.

    Returns:
        The classifier, with its cross-validated accuracy and any warnings.

    Raises:
        DataError: Fewer than two classes are annotated, or the annotated images are incomparable.
    """
    reference, classes, notes = _collect_annotations(annotated_images, seed)
    numbers = _assign_class_numbers(classes)
    names = {
        key: "" if key == str(numbers[key]) else min(classes[key].spellings) for key in classes
    }
    display_names = {key: f"'{names[key]}'" if names[key] else key for key in classes}
    keys = sorted(classes, key=numbers.__getitem__)
    notes += (
        note for key in keys for note in _iter_class_warnings(display_names[key], classes[key])
    )
    keys = [key for key in keys if classes[key].region_count]
    if reference is None or len(keys) < 2:
        state = f"only class {display_names[keys[0]]} is marked" if keys else "no region is marked"
        raise DataError(" ".join([f"{state}, but at least two classes are required.", *notes]))

    sample = sample_regions(images, seed, annotated=reference)
    training_set = _build_training_set([classes[key].sample for key in keys], sample.table.shape[1])
    embedding_parameters: Parameters = {}
    with threadpool_limits(1):
        parameters, accuracy = _fit_parameters(training_set, sample.drop_embedding())
        if sample.network:
            embedding_parameters, accuracy = _fit_parameters(training_set, sample)
    return Classifier.from_features(
        sample,
        parameters=parameters,
        embedding_parameters=embedding_parameters,
        numbers=np.array([numbers[key] for key in keys]),
        names=[names[key] for key in keys],
        accuracy_columns={
            "marks": np.array([classes[key].annotation_count for key in keys]),
            "marked_regions": np.array([classes[key].region_count for key in keys]),
            "accuracy": accuracy,
        },
        notes=notes,
    )


def _build_training_set(samples: list[WeightedReservoir], column_count: int) -> TrainingSet:
    """Concatenate the classes' samples, dividing `SAMPLE_SIZE` rows equally among them."""
    rows = slice(SAMPLE_SIZE // len(samples))
    return TrainingSet(
        points=np.concatenate([sample.table[rows, :column_count] for sample in samples]),
        classes=np.arange(len(samples)).repeat([len(sample.table[rows]) for sample in samples]),
        annotation_ids=np.concatenate([sample.annotation_ids[rows] for sample in samples]),
        weights=np.concatenate([sample.weights[rows] for sample in samples]),
    )


def _fit_parameters(
    training_set: TrainingSet, sample: RegionFeatures
) -> tuple[Parameters, np.ndarray]:
    """Return the parameters for the feature groups of `sample`, and each class's accuracy."""
    feature_space = fit_feature_space(sample, supervised=True)
    points = project_features(feature_space, training_set.points[:, : sample.table.shape[1]])
    parameters, accuracy = fit_kernel_ridge(
        replace(training_set, points=points), project_features(feature_space, sample.table)
    )
    return feature_space | parameters, accuracy


def _collect_annotations(
    annotated_images: Iterable[tuple[str, AnnotatedFeatures]], seed: int
) -> tuple[AnnotatedFeatures | None, dict[str, _ClassAnnotations], list[str]]:
    """Return the features common to all images, the classes by normalised name, and warnings."""
    classes: dict[str, _ClassAnnotations] = defaultdict(lambda: _ClassAnnotations(seed))
    reference, notes, id_offset = None, list[str](), 0
    for digest, image in annotated_images:
        notes += image.notes
        if len(image.table):
            reference = (reference or image).keep_common_features(image)
            check_comparable(image, reference)
            reference = _merge_metadata(reference, image)
        keys = np.array(list(map(normalise_class_name, image.names)), object)
        for key, name in zip(keys, image.names, strict=True):
            classes[key].spellings.add(name)
        if len(classes) > MAX_CLASSES:
            raise DataError(f"the marks have more than {MAX_CLASSES} classes")
        for key, region_count in Counter(keys[image.classes]).items():
            rows = keys[image.classes] == key
            annotation_ids = image.annotation_ids[rows] + id_offset
            classes[key].sample.add(digest, image.table[rows], image.weights[rows], annotation_ids)
            classes[key].annotation_count += len(np.unique(annotation_ids))
            classes[key].region_count += region_count
        id_offset += int(image.annotation_ids.max(initial=0)) + 1
    if len(notes) > _MAX_NOTES + 1:
        notes[_MAX_NOTES:] = [
            f"{len(notes) - _MAX_NOTES} more annotation files have similar problems."
        ]
    return reference, classes, notes


def _merge_metadata(reference: AnnotatedFeatures, image: AnnotatedFeatures) -> AnnotatedFeatures:
    """Add the pixel size of `image` to `reference`, and its bands if only `image` names them."""
    bands = image if image.band_names and not reference.band_names else reference
    pixel_sizes = sorted({*reference.pixel_sizes, *image.pixel_sizes})
    return replace(reference, **replace(bands, pixel_sizes=pixel_sizes).get_metadata_fields())


def _assign_class_numbers(keys: Iterable[str]) -> dict[str, int]:
    """Keep numeric class names as numbers; give the others free numbers in alphabetical order."""
    explicit_numbers = {
        key: int(key) for key in keys if key.isdecimal() and 0 < int(key) <= MAX_CLASS_NUMBER
    }
    free_numbers = (number for number in count(1) if number not in explicit_numbers.values())
    return explicit_numbers | dict(
        zip(sorted({*keys} - explicit_numbers.keys()), free_numbers, strict=False)
    )


def _iter_class_warnings(display_name: str, annotations: _ClassAnnotations) -> Iterator[str]:
    if not annotations.region_count:
        yield (
            f"Class {display_name} was ignored: its marks lie outside the image, "
            "on nodata, or on the background between objects."
        )
    elif annotations.annotation_count < MIN_ANNOTATIONS:
        yield (
            f"Class {display_name} has too few marks for reliable training and validation: "
            f"{annotations.annotation_count}. Give it {MIN_ANNOTATIONS} or more, "
            "at different positions."
        )
