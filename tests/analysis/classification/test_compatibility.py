from dataclasses import replace

import numpy as np
import pytest
import tifffile
from rasterio import CRS

from layers import create_measured_layer
from segcore import DataError
from segcore.analysis.classification.annotations import find_annotated_regions
from segcore.analysis.classification.classifier import classify_regions
from segcore.analysis.classification.classifier_file import read_classifier, write_classifier
from segcore.analysis.classification.features import compute_region_features
from segcore.analysis.classification.supervised import fit_supervised_classifier
from segcore.analysis.classification.unsupervised import fit_unsupervised_classifier
from segcore.config.parsing import parse_settings
from segcore.config.pipelines import build_pipelines
from segcore.config.schema import Settings
from segcore.core.raster import Georeference, Raster

STAINS = ("DAPI", "GFP", "RFP")


@pytest.fixture
def features_factory(patch_image_factory):
    def create_features(
        names=STAINS, bands=(1, 2), size=0.5, *, order=(0, 1, 2), seed=0, **metadata
    ):
        example = patch_image_factory(seed)
        metadata |= {"band_names": names, "pixel_size": size and (size, size)}
        raster = Raster(example.pixels[..., order], None, False, **metadata)
        return compute_region_features(create_measured_layer(raster, example.labels), bands)

    return create_features


@pytest.fixture
def classifier_factory(tmp_path):
    def fit_and_reload(*images):
        images = [(f"{index:016x}", features) for index, features in enumerate(images)]
        write_classifier(tmp_path / "classifier.npz", fit_unsupervised_classifier(images, 3, 0))
        return read_classifier(tmp_path / "classifier.npz")

    return fit_and_reload


@pytest.mark.parametrize(
    "options",
    [
        {"names": ("dapi", "Gfp", "other")},
        {"names": ("RFP", "GFP", "DAPI"), "order": (2, 1, 0), "bands": (3, 2)},
        {"names": None},
        {"names": None, "order": (0, 1), "bands": None},
        {"size": 0.55},
        {"size": None},
    ],
)
def test_matching_images_get_the_same_classes(features_factory, classifier_factory, options):
    classifier = classifier_factory(features_factory())
    expected = classify_regions(features_factory(), classifier).indices
    assert np.array_equal(
        classify_regions(features_factory(**options), classifier).indices, expected
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ("DAPI", "RFP", "GFP")}, "bands DAPI, GFP, but this image has DAPI, RFP"),
        ({"bands": (1, 3)}, "this image has DAPI, RFP"),
        ({"names": ("GFP", "DAPI", "RFP")}, r"reorder them with `bands: \[2, 1\]`"),
        ({"names": None, "bands": (1, 3)}, "this image has 1, 3 of 3"),
        ({"names": None, "bands": (2, 1)}, "this image has 2, 1 of 3"),
        ({"size": 0.25}, "pixel size of 0.5 µm, but this image has 0.25 µm"),
    ],
)
def test_other_bands_and_pixel_sizes_are_rejected(
    features_factory, classifier_factory, options, message
):
    with pytest.raises(DataError, match=message):
        classify_regions(features_factory(**options), classifier_factory(features_factory()))


def test_the_pixel_size_of_a_map_is_its_ground_resolution(features_factory, classifier_factory):
    def make_map(metres):
        transform = (metres, 0, 500_000, 0, -metres, 6_200_000)
        georeference = Georeference(CRS.from_epsg(32632).to_wkt(), transform)
        return features_factory(size=None, georeference=georeference)

    with pytest.raises(DataError, match="pixel size of 10 m, but this image has 30 m"):
        classify_regions(make_map(30), classifier_factory(make_map(10)))


def test_another_region_size_is_rejected(features_factory, classifier_factory, tmp_path):
    def get_features(**learned):
        config = {"methods": "learned", "classes": {"count": 3}, "learned": learned}
        step = build_pipelines(parse_settings(Settings, config), tmp_path)["learned"].steps[
            "features"
        ]
        return replace(features_factory(), region_size=step.settings["region_size"])

    with pytest.raises(DataError, match="`region_size: 48`, but this run has 24"):
        classify_regions(get_features(), classifier_factory(get_features(region_size=48)))


@pytest.mark.parametrize("outlier", [{"names": ("DAPI", "RFP", "GFP")}, {"size": 0.1}])
@pytest.mark.parametrize("index", [0, 3])
def test_a_minority_image_does_not_affect_the_fit(features_factory, outlier, index):
    images = [features_factory(), features_factory(size=0.52), features_factory(None, size=None)]
    images = [(f"{number:016x}", features) for number, features in enumerate(images)]
    expected = fit_unsupervised_classifier(images, 3, 0)
    images.insert(index, ("f" * 16, features_factory(seed=1, **outlier)))
    classifier = fit_unsupervised_classifier(images, 3, 0)
    assert (classifier.band_names, classifier.pixel_sizes) == (["DAPI", "GFP"], [0.5])
    assert np.array_equal(classifier.parameters["means"], expected.parameters["means"])


def test_annotated_images_determine_the_bands_and_pixel_sizes(
    features_factory, patch_image_factory, tmp_path
):
    example, path = patch_image_factory(0), tmp_path / "marks.tif"
    tifffile.imwrite(path, example.ground_truth.astype(np.uint8))

    def fit_annotated_images(*images):
        annotated = [
            find_annotated_regions(path, path, example.segmentation, features)
            for features in images
        ]
        unannotated = [("f" * 16, features_factory(size=4))]
        return fit_supervised_classifier(
            [(f"{index:016x}", regions) for index, regions in enumerate(annotated)], unannotated, 0
        )

    classifier = fit_annotated_images(features_factory(None), features_factory(size=1))
    assert (classifier.band_names, classifier.pixel_sizes) == (["DAPI", "GFP"], [0.5, 1])
    with pytest.raises(DataError, match="bands DAPI, GFP, but this image has DAPI, RFP"):
        fit_annotated_images(
            features_factory(None), features_factory(), features_factory(("DAPI", "RFP", "GFP"))
        )


def test_format_2_has_no_scale_and_gives_the_same_classes(
    features_factory, classifier_factory, tmp_path
):
    expected = classify_regions(
        features_factory(), classifier_factory(features_factory())
    ).confidences
    arrays = dict(np.load(tmp_path / "classifier.npz")) | {"classifier_format": 2}
    for name in ("band_numbers", "band_count", "pixel_sizes", "region_size"):
        del arrays[name]
    np.savez(tmp_path / "format_2.npz", **arrays)
    classifier = read_classifier(tmp_path / "format_2.npz")
    assert np.array_equal(
        classify_regions(features_factory(size=9), classifier).confidences, expected
    )
