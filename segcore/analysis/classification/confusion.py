"""The pixel-wise confusion matrix of predicted classes and ground-truth classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segcore.analysis.classification.class_maps import (
    UNLABELLED,
    normalise_class_name,
    read_class_maps,
)
from segcore.analysis.classification.classifier import Classification
from segcore.core.errors import DataError
from segcore.core.labels import LabelLayer
from segcore.io.sources import ImageSource
from segcore.regions.overlaps import compute_overlaps
from segcore.regions.run_length_maps import compute_label_areas


@dataclass(frozen=True)
class Confusion:
    """The non-zero cells of one image's confusion matrix."""

    cells: list[dict[str, Any]]  # in the form that the mean IoU metric takes


def compute_confusion(
    source: Path,
    image: ImageSource | Path,
    segmentation: LabelLayer,
    classified: Classification,
    void: int | None,
) -> Confusion:
    """Count the pixels of each pair of predicted and true class.

    Args:
        source: The ground-truth file.
        image: The image's source, by which vector ground truth is located.
        segmentation: The image's regions.
        classified: Their predicted classes.
        void: The ground-truth value to ignore, if any.

    Returns:
        The cells, or none if `source` is not a class map. The other metrics report its errors.
    """
    assert segmentation.image, "the label layer has no image"
    try:
        class_maps = read_class_maps(source, segmentation.image, image)
    except DataError:
        return Confusion([])
    classifier, cells = classified.classifier, list[dict[str, Any]]()
    numbers_and_names = zip(classifier.numbers.tolist(), classifier.names, strict=True)
    class_keys = [
        UNLABELLED,
        *(normalise_class_name(name or str(number)) for number, name in numbers_and_names),
    ]
    void_keys = () if void is None else (str(void), f"#{void:06x}")
    common_fields = {"marked": classifier.is_supervised, "objects": segmentation.has_background}
    for plane, class_map in enumerate(class_maps):
        indices = classified.indices[segmentation.plane_frame_indices[plane]]
        table = compute_overlaps(segmentation.get_plane(plane).labels, [class_map.labels])
        pixels = np.zeros((len(class_keys), len(class_map.names) + 1), np.int64)
        np.add.at(pixels, (indices[table.regions - 1] + 1, table.entry_columns), table.pixels)
        if segmentation.has_background:
            pixels[0] = compute_label_areas(class_map.labels) - pixels.sum(axis=0)
        for row, column in np.argwhere(pixels[:, 1:]):
            true_key = normalise_class_name(class_map.names[column])
            if true_key not in void_keys:
                pixel_count = int(pixels[row, column + 1])
                cell = {"class": class_keys[row], "truth": true_key, "pixels": pixel_count}
                cells.append(common_fields | cell)
    return Confusion(cells)
