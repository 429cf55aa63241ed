import json

import numpy as np
import pytest
import tifffile

from layers import create_measured_layer
from segcore import DataError
from segcore.analysis.classification import kernel_ridge
from segcore.analysis.classification.annotations import find_annotated_regions
from segcore.analysis.classification.classifier import classify_regions
from segcore.analysis.classification.confusion import compute_confusion
from segcore.analysis.classification.features import compute_region_features
from segcore.analysis.classification.outputs import (
    add_class_columns,
    compute_class_fractions,
    measure_planes,
)
from segcore.analysis.classification.supervised import fit_supervised_classifier
from segcore.io.images import open_image
from segcore.io.sources import ImageSource


def create_point_annotations(example):
    """Annotate one pixel near the centre of each patch with its class."""
    annotations = np.zeros_like(example.ground_truth)
    annotations[18::48, 18::48] = example.ground_truth[18::48, 18::48]
    return annotations


@pytest.fixture
def classifier_factory(tmp_path):
    def fit_classifier(example, annotations):
        path = tmp_path / ("marks.tif" if isinstance(annotations, np.ndarray) else "marks.geojson")
        if isinstance(annotations, np.ndarray):
            tifffile.imwrite(path, annotations)
        else:
            path.write_text(json.dumps({"type": "FeatureCollection", "features": annotations}))
        digest, features = example.digest_and_features
        annotated = find_annotated_regions(path, tmp_path / "a.png", example.segmentation, features)
        return fit_supervised_classifier([(digest, annotated)], [(digest, features)], seed=0)

    return fit_classifier


def create_point_feature(row, column, **properties):
    geometry = {"type": "Point", "coordinates": [column + 0.5, row + 0.5]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def test_classes_keep_the_annotated_numbers(patch_image_factory, classifier_factory):
    numbers, example, unseen = (
        np.array([0, 700, 3, 20], np.uint16),
        patch_image_factory(0),
        patch_image_factory(1),
    )
    classifier = classifier_factory(example, numbers[create_point_annotations(example)])
    assert np.array_equal(unseen.predict_classes(classifier), numbers[unseen.ground_truth])
    assert classifier.get_accuracy_rows()[0] == {
        **{"class": 3, "class_name": ""},
        **{"marks": 4, "marked_regions": 4, "accuracy": 1},
    }
    assert not classifier.notes


@pytest.mark.parametrize("field", ["classification", "Class"])
def test_class_names_from_qupath_and_qgis_are_preserved(
    patch_image_factory, classifier_factory, field
):
    def create_named_point(row, column, name):
        return create_point_feature(
            row, column, **{field: name if field == "Class" else {"name": name}}
        )

    example, names = patch_image_factory(0), ["", "wood", "Town", "sand"]
    positions = np.argwhere(create_point_annotations(example)).tolist()
    annotations = [
        create_named_point(*position, names[example.ground_truth[*position]])
        for position in positions[:6]
    ]
    annotations += [
        create_named_point(*position, names[example.ground_truth[*position]].lower() + " ")
        for position in positions[6:]
    ]
    classifier = classifier_factory(
        example, [*annotations, create_point_feature(0, 0), create_named_point(-5, 900, "sea")]
    )
    assert [name.lower() for name in classifier.names] == ["sand", "town", "wood"]
    assert np.array_equal(
        example.predict_classes(classifier), np.array([0, 4, 3, 1])[example.ground_truth]
    )
    assert "1 of its shapes have no class" in classifier.notes[0]
    assert "Class 'sea' was ignored" in classifier.notes[1]

    classified = classify_regions(example.digest_and_features[1], classifier)
    layer = add_class_columns(
        example.segmentation, measure_planes(example.segmentation), classified
    )
    assert layer.regions["class_name"][0].lower() == names[example.ground_truth[0, 0]].lower()
    rows = compute_class_fractions(layer, classified)
    assert [(row["regions"], row["area_px"]) for row in rows] == [(64, 4 * 48**2)] * 3
    assert [row["share"] for row in rows] == pytest.approx([1 / 3] * 3)


def test_painted_colours_name_their_classes(patch_image_factory, classifier_factory):
    example = patch_image_factory(0)
    colours = np.array([[0, 0, 0], [0, 0, 255], [0, 128, 0], [255, 0, 0]], np.uint8)
    classifier = classifier_factory(example, colours[create_point_annotations(example)])
    assert classifier.names == ["#0000ff", "#008000", "#ff0000"]
    assert np.array_equal(example.predict_classes(classifier), example.ground_truth)


def test_class_with_one_annotation_is_fitted_with_a_warning_and_no_accuracy(
    patch_image_factory, classifier_factory
):
    example = patch_image_factory(0)
    annotations = create_point_annotations(example) * (example.ground_truth != 2)
    top, left = np.argwhere(example.ground_truth == 2)[0]
    annotations[top + 5, left : left + 48] = 2
    classifier = classifier_factory(example, annotations)
    assert np.mean(example.predict_classes(classifier) == example.ground_truth) > 0.95
    assert classifier.accuracy_columns["marks"].tolist() == [4, 1, 4]
    assert np.isnan(classifier.accuracy_columns["accuracy"]).tolist() == [False, True, False]
    assert [note[:25] for note in classifier.notes] == ["Class 2 has too few marks"]


def test_random_annotations_are_fitted_but_validate_at_chance_level(
    patch_image_factory, classifier_factory
):
    example = patch_image_factory(0, colours=[[120] * 3], noise=[9])
    annotations = np.zeros_like(example.ground_truth)
    annotations[6::24, 6::24] = (
        np.random.default_rng(0).permutation(np.arange(48) % 2).reshape(6, 8) + 1
    )
    classifier = classifier_factory(example, annotations)
    assert np.array_equal(
        example.predict_classes(classifier)[annotations > 0], annotations[annotations > 0]
    )
    assert classifier.accuracy_columns["accuracy"].mean() < 0.7
    assert (
        np.median(classify_regions(example.digest_and_features[1], classifier).confidences[0]) < 0.7
    )


def test_anchor_count_is_bounded(patch_image_factory, classifier_factory, monkeypatch):
    monkeypatch.setattr(kernel_ridge, "_MAX_ANCHORS", 30)
    example, unseen = patch_image_factory(0), patch_image_factory(1)
    classifier = classifier_factory(example, example.ground_truth)
    assert len(classifier.parameters["anchors"]) == 30
    assert np.array_equal(unseen.predict_classes(classifier), unseen.ground_truth)


def test_objects_are_classified_and_background_is_not(object_image_factory, classifier_factory):
    object_types = np.array([[90, 8, 8], [90, 4, 16]])
    example, unseen = object_image_factory(0, object_types), object_image_factory(1, object_types)
    annotations = np.zeros_like(example.ground_truth)
    annotations[20:70:40, 20::40], annotations[0, :9] = example.ground_truth[20:70:40, 20::40], 3
    classifier = classifier_factory(example, annotations)
    assert np.array_equal(unseen.predict_classes(classifier), unseen.ground_truth)
    assert "Class 3 was ignored" in classifier.notes[-1]


def test_a_missed_object_counts_against_its_class(
    object_image_factory, classifier_factory, tmp_path
):
    example = object_image_factory(0, np.array([[60, 8, 8], [120, 8, 8]]))
    classifier, path = classifier_factory(example, example.ground_truth), tmp_path / "truth.tif"
    tifffile.imwrite(path, example.ground_truth.astype(np.uint8))
    missed = example.labels == example.labels.max()
    example.labels = example.labels * ~missed
    classified = classify_regions(example.digest_and_features[1], classifier)
    cells = compute_confusion(path, path, example.segmentation, classified, None).cells
    errors = [
        (cell["class"], cell["truth"], cell["pixels"])
        for cell in cells
        if cell["class"] != cell["truth"]
    ]
    assert errors == [("0", str(example.ground_truth[missed][0]), missed.sum())]


def test_one_informative_band_in_forty_suffices(patch_image_factory, classifier_factory):
    example, unseen = patch_image_factory(0), patch_image_factory(1)
    for seed, image in enumerate((example, unseen)):
        rng = np.random.default_rng(seed)
        image.labels = np.arange(1, 1729, dtype=np.int32).reshape(36, 48).repeat(4, 0).repeat(4, 1)
        levels, image.ground_truth = (
            rng.normal(100, 10, (1729, 40)),
            rng.integers(1, 4, 1729)[image.labels],
        )
        levels[image.labels, 7] += 60 * image.ground_truth
        image.pixels = levels[image.labels].astype(np.float32)
    annotations = np.zeros_like(example.ground_truth)
    annotations[6::24, 6::24] = example.ground_truth[6::24, 6::24]
    assert (
        np.mean(
            unseen.predict_classes(classifier_factory(example, annotations)) == unseen.ground_truth
        )
        > 0.85
    )


def test_stack_is_annotated_per_plane(patch_image_factory, tmp_path):
    examples, path = [patch_image_factory(0), patch_image_factory(1)], tmp_path / "marks.tif"
    image = open_image(ImageSource(np.stack([example.pixels for example in examples]), axes="TYXC"))
    stack = create_measured_layer(image, [example.labels for example in examples])
    annotations = [
        create_point_annotations(example) * ((example.ground_truth == 3) == plane)
        for plane, example in enumerate(examples)
    ]
    tifffile.imwrite(path, np.array(annotations, np.uint8), photometric="minisblack")
    features = compute_region_features(stack)
    annotated = find_annotated_regions(path, path, stack, features)
    classifier = fit_supervised_classifier([("0", annotated)], [("0", features)], seed=0)
    layer = add_class_columns(stack, measure_planes(stack), classify_regions(features, classifier))
    for example, plane in zip(examples, layer.iter_planes(), strict=True):
        assert np.array_equal(plane.regions["class"][example.labels - 1], example.ground_truth)
        assert np.array_equal(plane.regions["mean_1"], example.segmentation.regions["mean_1"])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda annotations: annotations * (annotations == 2), "only class 2 is marked"),
        (lambda annotations: annotations * 0, "no region is marked"),
        (lambda annotations: annotations.T, "marks.tif: the image is 192×144 pixels"),
        (lambda annotations: -annotations, "it holds -3"),
        (
            lambda annotations: np.arange(annotations.size).reshape(annotations.shape),
            "limit is 255 classes",
        ),
    ],
)
def test_invalid_annotations_are_rejected(
    patch_image_factory, classifier_factory, transform, message
):
    example = patch_image_factory(0)
    with pytest.raises(DataError, match=message):
        classifier_factory(example, transform(create_point_annotations(example)))
