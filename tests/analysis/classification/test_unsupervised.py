from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from segcore import DataError, UsageError
from segcore.analysis.classification.classifier import classify_regions
from segcore.analysis.classification.classifier_file import read_classifier, write_classifier
from segcore.analysis.classification.sampling import WeightedReservoir
from segcore.analysis.classification.settings import ClassesSettings
from segcore.analysis.classification.unsupervised import fit_unsupervised_classifier


def fit_classifier(examples, count, seed=0):
    return fit_unsupervised_classifier(
        [example.digest_and_features for example in examples], count, seed
    )


@pytest.mark.parametrize("seed", range(3))
def test_classes_are_numbered_from_dark_to_bright_in_every_image(patch_image_factory, seed):
    classifier = fit_classifier([patch_image_factory(seed), patch_image_factory(seed + 1)], 3, seed)
    unseen = patch_image_factory(9)
    assert np.array_equal(unseen.predict_classes(classifier), unseen.ground_truth)


def test_classes_are_separated_by_texture_alone(patch_image_factory):
    example = patch_image_factory(0, colours=[[120] * 3] * 2, noise=(3, 25))
    agreement = np.mean(
        example.predict_classes(fit_classifier([example], 2)) == example.ground_truth
    )
    assert max(agreement, 1 - agreement) > 0.97


@pytest.mark.parametrize(
    "object_types",
    [[[60, 8, 8], [120, 8, 8]], [[90, 8, 8], [90, 4, 16]], [[90, 6, 6], [90, 12, 12]]],
)
def test_objects_are_clustered_by_brightness_shape_or_size(object_image_factory, object_types):
    examples = [object_image_factory(seed, np.array(object_types)) for seed in range(2)]
    classes, truth = (
        examples[0].predict_classes(fit_classifier(examples, 2)),
        examples[0].ground_truth,
    )
    assert np.array_equal(classes, truth) or np.array_equal(classes, (3 - truth) % 3)


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_classes_are_independent_of_the_intensity_unit(patch_image_factory, factor):
    example = patch_image_factory(0)
    example = replace(example, pixels=example.pixels * np.float32(factor))
    assert np.array_equal(
        example.predict_classes(fit_classifier([example], 3)), example.ground_truth
    )


def test_fit_is_independent_of_image_order(patch_image_factory):
    examples = [patch_image_factory(seed) for seed in range(3)]
    first, second = fit_classifier(examples, 4), fit_classifier(examples[::-1], 4)
    assert np.array_equal(first.parameters["means"], second.parameters["means"])


def test_a_sample_is_bounded_and_follows_the_weights():
    sample = WeightedReservoir(1000, seed=0)
    for image in range(100):
        is_heavy = np.arange(1000) % 2
        sample.add(f"{image:016x}", is_heavy[:, None], 1 + 3 * is_heavy)
    assert len(sample.table) == 1000
    assert sample.table.mean() == pytest.approx(0.8, abs=0.04)


def test_image_of_another_bit_depth_is_rejected_and_does_not_affect_the_fit(patch_image_factory):
    examples = [patch_image_factory(seed) for seed in range(3)]
    examples[0].pixels = examples[0].pixels * np.uint16(257)
    classifier = fit_classifier(examples, 3)
    assert np.array_equal(examples[1].predict_classes(classifier), examples[1].ground_truth)
    with pytest.raises(DataError, match=r"8-bit, but these are .* over 8 bits"):
        examples[0].predict_classes(classifier)


def test_reordered_bands_are_rejected(patch_image_factory):
    digest, features = patch_image_factory(0).digest_and_features
    classifier = fit_unsupervised_classifier(
        [(digest, replace(features, band_names=["a", "b", "c"]))], 3, 0
    )
    with pytest.raises(DataError, match="bands a, b, c, but this image has b, a, c"):
        classify_regions(replace(features, band_names=["b", "a", "c"]), classifier)


def test_count_and_examples_are_mutually_exclusive():
    with pytest.raises(ValueError, match="set only one of count and examples"):
        ClassesSettings(count=3, examples="marks")


def test_more_classes_than_regions_are_rejected(object_image_factory):
    with pytest.raises(DataError, match="`count` is 30, but the images have 25 regions"):
        fit_classifier([object_image_factory(0, np.array([[90, 8, 8]]))], 30)


def test_identical_regions_are_rejected(patch_image_factory):
    example = replace(patch_image_factory(0, colours=[[120] * 3], noise=[0]), objects=True)
    with pytest.raises(DataError, match="all regions have identical features"):
        fit_classifier([example], 2)


@pytest.mark.parametrize(("source", "confidence"), [("count", 0.999998), ("marks", 0.999420)])
def test_format_1_classifier_gives_its_original_predictions(
    patch_image_factory, source, confidence
):
    # These files were written by the format 1 writer, and must never be regenerated.
    classifier = read_classifier(Path(__file__).with_name(f"format_1_{source}.npz"))
    example = patch_image_factory(1, noise=(9, 9, 9))
    assert np.array_equal(example.predict_classes(classifier), example.ground_truth)
    mean_confidence = (
        classify_regions(example.digest_and_features[1], classifier).confidences[0].mean()
    )
    assert mean_confidence == pytest.approx(confidence, abs=2e-6)


def test_a_saved_classifier_gives_the_same_classes(patch_image_factory, tmp_path):
    example, path = patch_image_factory(0), tmp_path / "classes.npz"
    classifier = fit_classifier([example], 5)
    write_classifier(path, classifier)
    assert np.array_equal(
        example.predict_classes(read_classifier(path)), example.predict_classes(classifier)
    )

    arrays = dict(np.load(path, allow_pickle=False))
    for change in (
        {"classifier_format": 4},
        {"network": "without its rule"},
        {"numbers": np.arange(5)},
        {"rule/centre": np.zeros(3)},
        {"names": np.array([print] * 5, object)},
    ):
        np.savez(path, **arrays | change)
        with pytest.raises(UsageError, match="is damaged, or is not a classifier"):
            read_classifier(path)
