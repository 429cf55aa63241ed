import numpy as np
import pytest
import tifffile
from scipy import ndimage
from skimage import data

from segcore.analysis.classification.annotations import find_annotated_regions
from segcore.analysis.classification.classifier import classify_regions
from segcore.analysis.classification.classifier_file import read_classifier, write_classifier
from segcore.analysis.classification.embedding import Embedding
from segcore.analysis.classification.features import EMBEDDING, compute_region_features
from segcore.analysis.classification.settings import build_features_step
from segcore.analysis.classification.supervised import fit_supervised_classifier
from segcore.analysis.classification.unsupervised import fit_unsupervised_classifier
from segcore.config.pipelines import build_segmentation_steps, split_settings
from segcore.io.sources import ImageSource
from segcore.pipeline.steps import IMAGE, compute_step

PHOTO = data.astronaut()[::4, ::4]


def compute_labels_and_features(image, fine=True, **settings):
    """Segment `image`, and return each plane's labels and the region features."""
    analysis, method = split_settings("learned", settings, "learned")
    steps, results = (
        build_segmentation_steps(analysis, method, fine=fine, with_embedding=True),
        {IMAGE: image},
    )
    features = compute_step(build_features_step(analysis, steps), results)
    return [
        np.asarray(plane.labels) for plane in results[steps.segmentation].iter_planes()
    ], features


def test_a_region_has_the_mean_embedding_of_its_superpixels():
    [fine], superpixels = compute_labels_and_features(PHOTO)
    [coarse], regions = compute_labels_and_features(PHOTO, fine=False, region_size=24, regions=7)
    planes = superpixels.select_groups([EMBEDDING]).T[:, fine - 1]
    expected = np.transpose([ndimage.mean(plane, coarse, range(1, 8)) for plane in planes])
    assert np.allclose(regions.select_groups([EMBEDDING]), expected, atol=1e-3)
    assert regions.network == superpixels.network
    assert (
        compute_labels_and_features(PHOTO, fine=False, region_size=None)[1].network
        != regions.network
    )


def test_each_plane_has_its_own_embedding():
    (first, _), features = compute_labels_and_features(
        ImageSource(np.stack([PHOTO, PHOTO]), axes="TYXC")
    )
    assert np.array_equal(*np.split(features.select_groups([EMBEDDING]), [first.max()]))


def test_skipped_tile_takes_the_embedding_of_processed_background():
    slide = np.full((128, 1024, 3), 240, np.uint8)
    slide[:, :128] = PHOTO
    [labels], features = compute_labels_and_features(slide, tile_size=256)
    embedding = features.select_groups([EMBEDDING])
    processed_regions = np.unique(labels[:, 130:500]) - 1
    assert (embedding[processed_regions] == embedding[labels[0, -1] - 1]).all(axis=1).any()


def compute_embedded_features(example, network, values):
    """Return the digest and features, with each region's mean of `values` as its embedding."""
    table = ndimage.mean(values, example.labels, np.unique(example.labels))[:, None]
    return example.digest_and_features[0], compute_region_features(
        example.segmentation, embedding=Embedding(table, network)
    )


@pytest.fixture(params=["count", "marks"])
def classifier_factory(request, tmp_path):
    def fit_classifier(example, *images):
        if request.param == "count":
            return fit_unsupervised_classifier(images, 3, seed=0)
        annotations = np.zeros_like(example.ground_truth)
        annotations[6::24, 6::24] = example.ground_truth[6::24, 6::24]
        tifffile.imwrite(path := tmp_path / "marks.tif", annotations)
        digest, features = images[0]
        annotated = find_annotated_regions(path, path, example.segmentation, features)
        return fit_supervised_classifier([(digest, annotated)], images, seed=0)

    return fit_classifier


def test_classes_are_separated_by_the_embedding_alone(
    patch_image_factory, classifier_factory, tmp_path
):
    example, unseen = (patch_image_factory(seed, colours=[[120] * 3] * 3) for seed in range(2))
    write_classifier(
        tmp_path / "a.npz",
        classifier_factory(example, compute_embedded_features(example, "a", example.ground_truth)),
    )
    lookup = classify_regions(
        compute_embedded_features(unseen, "a", unseen.ground_truth)[1],
        read_classifier(tmp_path / "a.npz"),
    )
    pairs = np.bincount((3 * lookup.lookups[0][unseen.labels] + unseen.ground_truth).ravel())
    assert np.sort(pairs)[-3:].sum() > 0.95 * unseen.ground_truth.size


def test_another_networks_embedding_is_ignored(patch_image_factory, classifier_factory):
    example, unseen = patch_image_factory(0), patch_image_factory(1)
    classifier = classifier_factory(
        example, compute_embedded_features(example, "a", example.ground_truth)
    )
    misleading = compute_embedded_features(unseen, "b", -100 * unseen.ground_truth)[1]
    for features in misleading, misleading.drop_embedding():
        lookup = classify_regions(features, classifier).lookups[0]
        assert np.array_equal(lookup[unseen.labels], unseen.ground_truth)


@pytest.mark.parametrize("network", ["b", None])
@pytest.mark.parametrize("order", [1, -1])
def test_embedding_is_dropped_if_images_use_different_networks(
    patch_image_factory, classifier_factory, network, order
):
    first, second = patch_image_factory(0), patch_image_factory(1)
    other = (
        compute_embedded_features(second, network, -second.ground_truth)
        if network
        else second.digest_and_features
    )
    images = [compute_embedded_features(first, "a", first.ground_truth), other][::order]
    classifier = classifier_factory([first, second][::order][0], *images)
    assert not classifier.network
    assert np.array_equal(second.predict_classes(classifier), second.ground_truth)
