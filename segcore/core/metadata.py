"""The bands and pixel sizes that a model or classifier was fitted on, and their comparison."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from segcore.core.bands import Band, resolve_bands
from segcore.core.georeferencing import compute_pixel_metric
from segcore.core.image import Image

# Pixel sizes within this ratio count as equal. It covers the variation among one sensor's images,
# and is less than the step between two objectives (20× to 25×).
MAX_PIXEL_SIZE_RATIO = 1.2
_MICROMETRES_PER_UNIT = {"um": 1, "m": 1e6}


@dataclass(frozen=True, kw_only=True)
class ImageMetadata:
    """The metadata of one image, or of a training set. An empty field is unknown."""

    band_names: list[str] = field(default_factory=list)  # of the selected bands
    band_numbers: list[int] = field(default_factory=list)  # of the selected bands, from 1
    band_count: int = 0  # in the file
    pixel_sizes: list[float] = field(default_factory=list)  # in µm; an image has at most one

    def get_metadata_fields(self) -> dict[str, Any]:
        """Return the fields of `ImageMetadata`, without those of a subclass."""
        return {each.name: getattr(self, each.name) for each in fields(ImageMetadata)}

    def get_band_key(self) -> tuple[tuple[str, ...], tuple[int, ...], int]:
        """Return a sortable key that is equal for equal band selections."""
        return tuple(self.band_names), tuple(self.band_numbers), self.band_count


def read_metadata(image: Image, bands: Sequence[Band] | None) -> ImageMetadata:
    """Read an image's metadata from its header.

    Args:
        image: The opened image.
        bands: The setting `bands`: band numbers from 1 or names, or None for all bands.

    Returns:
        The metadata. The pixel size is the square root of the central pixel's area.
    """
    numbers, pixel_sizes = resolve_bands(image, bands), []
    if metric := compute_pixel_metric(image.shape, image.georeference, image.pixel_size):
        area = metric.compute_pixel_areas(*np.array([image.shape]).T / 2).item()
        pixel_sizes = [math.sqrt(area) * _MICROMETRES_PER_UNIT[metric.unit]] if area > 0 else []
    return ImageMetadata(
        band_names=[image.band_names[number - 1] for number in numbers] if image.band_names else [],
        band_numbers=numbers,
        band_count=image.band_count,
        pixel_sizes=pixel_sizes,
    )


def match_bands(image: ImageMetadata, fitted: ImageMetadata, *, ordered: bool = True) -> bool:
    """Compare two band selections: by name if both have names, and otherwise by number.

    Args:
        image: The metadata of the image to process.
        fitted: The metadata of the training images.
        ordered: Whether the order of named bands matters.

    Returns:
        False if the metadata shows that the bands differ.
    """
    if image.band_names and fitted.band_names:
        first, second = (
            [name.strip().casefold() for name in each.band_names] for each in (image, fitted)
        )
        return first == second if ordered else sorted(first) == sorted(second)
    if not fitted.band_numbers or image.band_numbers == fitted.band_numbers:
        return True
    uses_all = [each.band_numbers == [*range(1, each.band_count + 1)] for each in (image, fitted)]
    if all(uses_all):  # grey may be stored as RGB
        return {image.band_count, fitted.band_count} == {1, 3}
    # One file may hold just the bands that were selected from the other.
    is_extract = any(uses_all) and image.band_count != fitted.band_count
    return is_extract and len(image.band_numbers) == len(fitted.band_numbers)


def match_pixel_sizes(first: Sequence[float], second: Sequence[float]) -> bool:
    """Compare two lists of pixel sizes.

    Args:
        first: Pixel sizes in µm; empty if unknown.
        second: Likewise.

    Returns:
        True if either list is empty, or some pair is within `MAX_PIXEL_SIZE_RATIO`.
    """
    ratios = (max(one / other, other / one) for one in first for other in second)
    return min(ratios, default=1) <= MAX_PIXEL_SIZE_RATIO


def format_bands(metadata: ImageMetadata) -> str:
    """Describe a band selection for an error message.

    Args:
        metadata: The selection.

    Returns:
        Text such as "DAPI, GFP" or "1, 3 of 4". Long lists are truncated.
    """
    labels = metadata.band_names or list(map(str, metadata.band_numbers))
    text = ", ".join(labels[:16]) + (", …" if len(labels) > 16 else "")
    return text if metadata.band_names else f"{text} of {metadata.band_count}"


def format_pixel_sizes(pixel_sizes: Iterable[float]) -> str:
    """Describe pixel sizes for an error message.

    Args:
        pixel_sizes: Sizes in µm.

    Returns:
        Text such as "0.65 µm or 10 m".
    """
    texts = (f"{size:.3g} µm" if size < 1000 else f"{size / 1e6:.3g} m" for size in pixel_sizes)
    return " or ".join(dict.fromkeys(texts))
