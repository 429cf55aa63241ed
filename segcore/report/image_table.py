"""The searchable table of all images, packed so that 100,000 rows fit in the page.

templates/image_table.js displays these records.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from segcore.report.blobs import BlobStore
from segcore.report.formatting import UNIT_SYMBOLS
from segcore.report.method_results import MethodResults
from segcore.report.outliers import Outliers
from segcore.report.ranking import SCORES
from segcore.store.export_formats import EXPORTS
from segcore.store.files import is_file

MAX_OUTLIER_REASONS = 200


@dataclass(frozen=True)
class Column:
    """A numeric column."""

    title: str
    blob_id: int  # one value per image, NaN where missing
    decimals: int | None  # None for three significant digits


@dataclass(frozen=True)
class MethodExports:
    """The exported files of one method, to which the table links."""

    name: str
    unsegmented_blob_id: int  # the indices of the images that have no result
    suffixes: dict[str, str]  # by export format
    missing_exports: dict[str, list[int]]  # by format, the images with a result but no file


@dataclass(frozen=True)
class ImageTable:
    """The table's content."""

    names_blob_id: int  # NUL-terminated file names as raw bytes, which links need
    columns: list[Column]  # the table is initially sorted by the first
    outlier_reasons: dict[int, str]  # by image index
    failed_blob_id: int  # the indices of the images that have a failure
    methods: list[MethodExports]


def build_image_table(
    image_names: pd.Index,
    methods: list[MethodResults],
    score_name: str | None,
    outliers: Outliers | None,
    failures: pd.DataFrame,
    blobs: BlobStore,
) -> ImageTable:
    """Pack the name, statistics and export links of every image.

    Args:
        image_names: The names of all images.
        methods: The results in rank order. The columns are those of the first.
        score_name: The ranking score, or None without ground truth.
        outliers: The outliers of the first method, or None if no image was segmented.
        failures: The content of failures.csv.
        blobs: Receives the binary data.
    """
    columns, reasons = [], {}
    if outliers:
        for title, values, decimals in _list_columns(methods[0], score_name, outliers):
            padded = np.full(len(image_names), np.nan)
            padded[values.index] = values
            blob_id = blobs.add_floats(_round_for_display(padded, decimals))
            columns.append(Column(title, blob_id, decimals))
        reasons = {
            index: "; ".join(outliers.list_reasons(index))
            for index in outliers.flagged[:MAX_OUTLIER_REASONS]
        }
    all_indices = np.arange(len(image_names))
    failed_indices = image_names.get_indexer(failures["image"])
    failed_export_indices = np.unique(failed_indices[failures["stage"] == "export"])
    encoded_names = "\0".join([*image_names, ""]).encode(errors="surrogateescape")
    return ImageTable(
        names_blob_id=blobs.add_compressed(encoded_names),
        columns=columns,
        outlier_reasons=reasons,
        failed_blob_id=blobs.add_floats(np.unique(failed_indices)),
        methods=[
            MethodExports(
                name=method.name,
                unsegmented_blob_id=blobs.add_floats(
                    np.setdiff1d(all_indices, method.rows.index, assume_unique=True)
                ),
                suffixes={name: EXPORTS[name].suffix for name in method.export_formats},
                missing_exports=_find_missing_exports(method, failed_export_indices),
            )
            for method in methods
        ],
    )


def _list_columns(
    method: MethodResults, score_name: str | None, outliers: Outliers
) -> list[tuple[str, pd.Series, int | None]]:
    """Return the title, values and decimals of each column."""
    rows, unit = method.rows, method.unit
    columns: list[tuple[str, pd.Series, int | None]] = []
    if outliers.has_enough_images:
        columns.append(("Outlier score", outliers.scores, 1))
    columns.append((f"{method.noun.title()}s", rows["regions"], 0))
    diameters = method.get_column(f"median_diameter_{unit}")
    columns.append((f"Median diameter, {UNIT_SYMBOLS[unit]}", diameters, None))
    if method.noun == "object":
        columns.append(("Area fraction, %", 100 * rows["area_share"], 1))
    if score_name:
        columns.append((SCORES[score_name].label, rows[score_name].astype(float), 3))
    if (rows["working_scale"] < 1).any():
        columns.append(("Working scale, %", 100 * rows["working_scale"], 0))
    return columns


def _round_for_display(values: np.ndarray, decimals: int | None) -> np.ndarray:
    """Round to the displayed precision, which halves the compressed size."""
    exponents = (2 - np.floor(np.log10(values))).clip(0) if decimals is None else decimals
    return np.rint(values * 10.0**exponents) / 10.0**exponents


def _find_missing_exports(method: MethodResults, image_indices: np.ndarray) -> dict[str, list[int]]:
    """Return, by export format, those of `image_indices` that have a result but no file."""
    names = method.rows["image"][method.rows.index.intersection(image_indices)]
    return {
        export_format: [
            index
            for index, name in names.items()
            if not is_file(method.get_export_path(export_format, name))
        ]
        for export_format in method.export_formats
    }
