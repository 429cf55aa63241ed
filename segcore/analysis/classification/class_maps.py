"""Readers of class annotations and class ground truth: label images, or shapes with a class."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from segcore.analysis.classification.classifier import MAX_CLASS_NUMBER, MAX_CLASSES
from segcore.core.errors import DataError
from segcore.core.image import Image
from segcore.core.label_maps import LabelMap
from segcore.core.raster import check_label_shape
from segcore.io.annotations.label_images import LabelImage, read_label_planes
from segcore.io.formats import VECTOR_SUFFIXES
from segcore.io.sources import ImageSource
from segcore.regions.run_length_maps import build_label_map

UNLABELLED = "0"


@dataclass(frozen=True)
class ClassMap:
    """The classes of one plane's pixels."""

    labels: LabelMap  # 0 is nodata
    names: list[str]  # of labels 1..N: a name, a decimal number, or a colour as #rrggbb
    notes: list[str] = field(default_factory=list)  # warnings for the user


def read_class_maps(source: Path, image: Image, image_source: ImageSource | Path) -> list[ClassMap]:
    """Read a label image, or rasterise a vector file.

    Args:
        source: The file to read.
        image: The annotated image, whose shape and georeference the maps take.
        image_source: The image's source, by which vector annotations are located.

    Returns:
        One map per plane, or a single map for the first plane.

    Raises:
        DataError: `source` is unreadable, does not match the image, or has too many classes.
    """
    suffix = source.suffix.lower()
    if suffix in VECTOR_SUFFIXES:
        return _rasterise_class_shapes(
            source,
            image,
            image_source.path if isinstance(image_source, ImageSource) else image_source,
        )
    planes = read_label_planes(source)
    if len(planes) not in (1, image.plane_count):
        raise DataError(
            f"the image has {image.plane_count} planes, but the labels have {len(planes)}"
        )
    return [_convert_label_image(plane, image) for plane in planes]


def normalise_class_name(name: str) -> str:
    """Compute the key by which class names are compared.

    Args:
        name: A class name or decimal number.

    Returns:
        The name in folded case, or the number without leading zeros.
    """
    return str(int(name)) if name.isdecimal() else name.casefold()


def _convert_label_image(label_image: LabelImage, image: Image) -> ClassMap:
    check_label_shape(image.shape, label_image.regions, "the label image")
    if len(label_image.values) - 2 > MAX_CLASSES:
        raise DataError(
            f"it has {len(label_image.values) - 1} values, and the limit is {MAX_CLASSES} classes; "
            "paint all of a class with one number, and save it without lossy compression"
        )
    values = zip(label_image.values[1:].tolist(), label_image.is_background[1:], strict=True)
    names = [
        UNLABELLED if is_background else _format_class_name(value, label_image.rgb)
        for value, is_background in values
    ]
    return ClassMap(label_image.regions, names)


def _format_class_name(value: int, rgb: bool) -> str:
    if 0 < value <= MAX_CLASS_NUMBER:
        return str(value)
    if not rgb and value:
        raise DataError(f"it holds {value}, but classes are numbered from 1 to {MAX_CLASS_NUMBER}")
    return "#" + "".join(f"{value >> shift & 0xFFFF:02x}" for shift in (32, 16, 0))


def _rasterise_class_shapes(
    source: Path, image: Image, image_source: Path | None
) -> list[ClassMap]:
    from segcore.io.annotations.files import read_shapes  # label images need no GDAL

    shapes = read_shapes(source, image_source).transform_to_pixels(image.shape, image.georeference)
    shape_names = [(name or "").strip() for name in shapes.names]
    names = [UNLABELLED, *sorted({*shape_names} - {""})]
    name_indices = {name: index for index, name in enumerate(names)}
    values = np.array([name_indices.get(name, 0) for name in shape_names], np.int32)

    def rasterise_plane(plane: int) -> LabelMap:
        selected = (values > 0) & shapes.match_plane(plane, image.axes.stack_sizes)
        subset, subset_values = shapes.select_subset(selected), values[selected]
        return build_label_map(
            lambda window: subset.rasterise(window, subset_values) + 1, image.shape
        )

    note = (
        f"{source.name}: {shape_names.count('')} of its shapes have no class, and were ignored. "
        "Give them one in QuPath, or in a field named `class`."
    )
    notes = [note] if "" in shape_names else []
    return [
        ClassMap(rasterise_plane(plane), names, notes if plane == 0 else [])
        for plane in range(shapes.count_planes(image.axes.stack_sizes))
    ]
