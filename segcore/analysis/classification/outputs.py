"""Classification outputs: table columns, class maps, overlays and class fractions."""

from collections.abc import Sequence
from colorsys import hsv_to_rgb
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from segcore.analysis.classification.classifier import Classification
from segcore.analysis.classification.rules import RuleClassification
from segcore.core.bands import Band
from segcore.core.labels import LabelLayer
from segcore.io.writers.labels import write_labels
from segcore.io.writers.overlays import write_overlay

# Black for 0, then Okabe and Ito's colours, which people with colour blindness can tell apart.
_FIRST_COLOURS = "000000 e69f00 56b4e9 009e73 f0e442 cc79a7 d55e00 0072b2"
_AREA_COLUMNS, _VOLUME_COLUMNS = ("area_px", "area_um2", "area_m2"), ("volume_px", "volume_um3")
_GOLDEN_RATIO_CONJUGATE = 0.618034


type AnyClassification = Classification | RuleClassification


def build_palette(max_number: int) -> np.ndarray:
    """Build the class colour table. A class number has the same colour in every run.

    Args:
        max_number: The highest class number.

    Returns:
        (max_number + 1, 3) uint8 RGB.
    """
    fixed_colours = np.frombuffer(bytes.fromhex(_FIRST_COLOURS), np.uint8).reshape(-1, 3)
    remaining_numbers = range(len(fixed_colours), max_number + 1)
    generated_colours = [
        hsv_to_rgb(
            number * _GOLDEN_RATIO_CONJUGATE % 1, 0.45 + number % 2 / 2, 0.5 + number % 3 / 4
        )
        for number in remaining_numbers
    ]
    return np.vstack([fixed_colours, 255 * np.reshape(generated_colours, (-1, 3))]).astype(
        np.uint8
    )[: max_number + 1]


@dataclass(frozen=True)
class Measured:
    """The region table of all planes. It is cached, since measuring takes half of a rerun."""

    names: list[str]
    columns: dict[str, np.ndarray]  # keyed by index, since a band name may be an invalid HDF5 name


def measure_planes(segmentation: LabelLayer) -> Measured:
    """Concatenate the region tables of all frames.

    Args:
        segmentation: A measured label layer.

    Returns:
        The table, in a form that can be cached.
    """
    tables = [frame.regions for frame in segmentation.iter_frames()]
    columns = (np.concatenate([table[name] for table in tables]) for name in tables[0])
    return Measured(list(tables[0]), {str(index): column for index, column in enumerate(columns)})


def add_class_columns(
    segmentation: LabelLayer, measured: Measured, classified: Classification
) -> LabelLayer:
    """Add the columns `class`, `confidence` and, if any class is named, `class_name`.

    Args:
        segmentation: The regions.
        measured: Their measurements.
        classified: Their predicted classes.

    Returns:
        The label layer with the extended tables.
    """
    numbers, names = classified.classifier.numbers, np.array(classified.classifier.names, object)
    indices = np.concatenate(classified.indices)
    columns = dict(zip(measured.names, measured.columns.values(), strict=True))
    columns |= {"class": numbers[indices]} | ({"class_name": names[indices]} if any(names) else {})
    columns["confidence"] = np.concatenate(classified.confidences).round(3)
    spans = pairwise(np.cumsum([0, *map(len, classified.indices)]))
    tables = (
        {name: column[start:stop] for name, column in columns.items()} for start, stop in spans
    )
    return segmentation.with_tables(list(tables))


def write_class_map(path: Path, segmentation: LabelLayer, classified: AnyClassification) -> None:
    """Write each pixel's class number as a TIFF with a colour table.

    Args:
        path: The output file.
        segmentation: The regions.
        classified: Their predicted classes.
    """
    palette = build_palette(classified.numbers.max())
    write_labels(path, segmentation, lookups=classified.lookups, colours=palette)


def write_class_overlay(
    path: Path,
    segmentation: LabelLayer,
    classified: AnyClassification,
    *,
    bands: Sequence[Band] | None = None,
    intensity_range: Sequence[float] | None = None,
    **compartments: LabelLayer,
) -> None:
    """Write the image with each region tinted by its class.

    Args:
        path: The output file.
        segmentation: The regions, with their image.
        classified: Their predicted classes.
        bands: The band numbers from 1 or names to display, or None for the first three.
        intensity_range: The values displayed as black and white, or None to estimate them.
        **compartments: Further layers to outline.
    """
    palette = build_palette(classified.numbers.max())
    fills = [palette[lookup] for lookup in classified.lookups]
    write_overlay(
        path,
        segmentation,
        bands=bands,
        intensity_range=intensity_range,
        fills=fills,
        **compartments,
    )


def compute_class_fractions(
    segmentation: LabelLayer, classified: AnyClassification
) -> list[dict[str, Any]]:
    """Compute an image's rows of classes.csv.

    Args:
        segmentation: The measured regions.
        classified: Their predicted classes.

    Returns:
        One row per frame and class, including absent classes. `share` is by area or volume.
    """
    numbers, names, rows = classified.numbers, classified.names, []
    palette = build_palette(numbers.max())
    size_columns = _VOLUME_COLUMNS if segmentation.is_volume else _AREA_COLUMNS
    for frame, indices in zip(segmentation.iter_frames(), classified.indices, strict=True):
        areas = [name for name in size_columns if name in frame.regions]
        sums: dict[str, np.ndarray] = {
            name: np.bincount(indices, frame.regions[name], len(names)) for name in areas
        }
        counts = np.bincount(indices, minlength=len(names))
        columns: dict[str, np.ndarray] = {
            "class": numbers,
            "class_name": np.array(names),
            "regions": counts,
            "fraction_by_count": counts / (len(indices) or np.nan),
            **sums,
            areas[0]: sums[areas[0]].astype(np.int64),
            "share": sums[areas[-1]] / (sums[areas[-1]].sum() or 1),
            "colour": np.array(["#" + palette[number].tobytes().hex() for number in numbers]),
        }
        cells = zip(*(column.tolist() for column in columns.values()), strict=True)
        rows += [frame.position | dict(zip(columns, row, strict=True)) for row in cells]
    return rows
