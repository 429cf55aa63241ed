"""Checks that an image's features are comparable with those that a classifier was fitted on."""

from typing import TYPE_CHECKING

from segcore.analysis.classification.features import EMBEDDING, RegionFeatures
from segcore.core.errors import DataError
from segcore.core.metadata import format_bands, format_pixel_sizes, match_bands, match_pixel_sizes

if TYPE_CHECKING:
    from segcore.analysis.classification.classifier import Classifier


def check_comparable(features: RegionFeatures, fitted: RegionFeatures | Classifier) -> None:
    """Check that two feature tables have the same columns, from the same bands and bit depth.

    Args:
        features: The features of one image.
        fitted: A classifier, or the features that it is being fitted on.

    Raises:
        DataError: They differ.
    """
    if features.image_type != fitted.image_type:
        raise DataError(
            f"the classes are for {fitted.image_type}, but these are {features.image_type}; "
            "run each type of image separately, or choose `bands` that all have"
        )
    needed = (name for name in fitted.groups if name != EMBEDDING)
    if any(features.groups.get(name) != fitted.groups[name] for name in needed):
        raise DataError("the classifier needs features that these regions lack; fit it again")
    if match_bands(features, fitted):
        return
    remedy = "select them with `bands`, correct the names with `band_names`, or fit again"
    if match_bands(features, fitted, ordered=False):
        names = (name.strip().casefold() for name in features.band_names)
        numbers = dict(zip(names, features.band_numbers, strict=True))
        bands = [numbers[name.strip().casefold()] for name in fitted.band_names]
        remedy = f"reorder them with `bands: {bands}`"
    raise DataError(
        f"the classes are for the bands {format_bands(fitted)}, "
        f"but this image has {format_bands(features)}; {remedy}"
    )


def check_scale(features: RegionFeatures, classifier: Classifier) -> None:
    """Check the pixel size and `region_size`, on which texture, size and context features depend.

    Args:
        features: The features of one image.
        classifier: The classifier to apply.

    Raises:
        DataError: A scale is known for both, and differs.
    """
    if not match_pixel_sizes(features.pixel_sizes, classifier.pixel_sizes):
        raise DataError(
            f"the classes are for a pixel size of {format_pixel_sizes(classifier.pixel_sizes)}, "
            f"but this image has {format_pixel_sizes(features.pixel_sizes)}; resample it, "
            "or fit again with marks on images of each pixel size"
        )
    if len({features.region_size, classifier.region_size} - {0}) > 1:
        raise DataError(
            f"the classes are for `region_size: {classifier.region_size:g}`, but this run has "
            f"{features.region_size:g}; set it to {classifier.region_size:g}, or fit again"
        )
