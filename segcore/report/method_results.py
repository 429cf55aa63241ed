"""A run's tables split by method, with access to each method's exported files.

Throughout the report, an image index is the image's position in `list_image_names`.
"""

import csv
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from segcore.config.schema import METHODS
from segcore.report.formatting import UNIT_SYMBOLS
from segcore.results import Run
from segcore.store.export_formats import EXPORTS
from segcore.store.layout import OutputLayout
from segcore.store.records import MethodMetadata, RunMetadata

MAX_DIRECTORIES = 40


@dataclass(frozen=True)
class LegendEntry:
    """The display name and colour of a class."""

    name: str
    colour: str  # "#rrggbb"


@dataclass(frozen=True)
class MethodResults:
    """The results of one method or variant on all images."""

    name: str
    rows: pd.DataFrame  # its rows of per_image.csv by image index, plus a `directory` column
    class_rows: pd.DataFrame  # its rows of classes.csv, likewise
    class_accuracy: dict[int, float]  # on held-out annotations; empty without annotations
    metadata: MethodMetadata
    layout: OutputLayout

    @property
    def noun(self) -> str:
        """The term for a label: "object" if the method has a background, else "region"."""
        settings_class = METHODS.get(self.metadata.origin.get("method", ""))
        return "object" if settings_class and settings_class.has_background else "region"

    @cached_property
    def unit(self) -> str:
        """The physical length unit of at least half of the images, or else "px"."""
        counts = self.rows.filter(like="median_diameter_").count()
        min_count = max(counts.get("median_diameter_px", 0) / 2, 1)
        for unit in UNIT_SYMBOLS:
            if counts.get(f"median_diameter_{unit}", 0) >= min_count:
                return unit
        return "px"

    @cached_property
    def legend(self) -> dict[int, LegendEntry]:
        """The legend entries by class ID; empty if the run has no classes."""
        return {
            row["class"]: LegendEntry(_get_class_name(row), row["colour"])
            for row in self.class_rows.drop_duplicates("class").to_dict("records")
        }

    @property
    def export_formats(self) -> list[str]:
        """The export formats that the user requested, starting with "overlays"."""
        requested = (name for name in self.metadata.export_directories if name in EXPORTS)
        return sorted(requested, key=lambda name: name != "overlays")

    def get_column(self, name: str) -> pd.Series:
        """Return a column of `rows`, or a series of NaN if there is no such column.

        Args:
            name: A column name of per_image.csv.
        """
        return self.rows[name] if name in self.rows else pd.Series(np.nan, self.rows.index)

    def get_export_path(self, export_format: str, image_name: str) -> Path:
        """Return the path of an exported file, which may be in a hidden directory.

        Args:
            export_format: A key of `EXPORTS`, such as "labels".
            image_name: The image's name in per_image.csv.
        """
        directories = self.metadata.export_directories
        directory = next(name for name in reversed(directories) if name.endswith(export_format))
        return self.layout.get_export_path(directory, self.name, image_name)

    def read_measurements(
        self, image_name: str, select_columns: Callable[[list[str]], Iterable[str]]
    ) -> dict[str, np.ndarray]:
        """Read numeric columns of an image's measurements file.

        Args:
            image_name: The image's name in per_image.csv.
            select_columns: Given the header, returns the names of the columns to read.

        Returns:
            A (region_count,) array by column name; empty if the file is missing or corrupt.
        """
        path = self.get_export_path("measurements", image_name)
        try:
            with path.open(encoding="utf-8-sig") as file:
                header = next(csv.reader([file.readline()]))
                indices = {name: header.index(name) for name in select_columns(header)}
                # Pandas takes ten times as long on a small file. NumPy warns of an empty one.
                with warnings.catch_warnings(action="ignore"):
                    table = np.loadtxt(file, delimiter=",", usecols=[*indices.values()], ndmin=2)
            return dict(zip(indices, table.T, strict=True))
        except OSError, ValueError:
            return {}


def get_area_column(unit: str) -> str:
    """Return the name of the area column, such as "area_um2".

    Args:
        unit: A key of `UNIT_SYMBOLS`.
    """
    return "area_px" if unit == "px" else f"area_{unit}2"


def get_class_sizes(class_rows: pd.DataFrame, unit: str) -> pd.Series:
    """Return the area or else the volume of each row of classes.csv, or NaN.

    Args:
        class_rows: The rows.
        unit: A key of `UNIT_SYMBOLS`.
    """
    columns = [get_area_column(unit), "volume_px" if unit == "px" else f"volume_{unit}3"]
    return class_rows.reindex(columns=columns).sum(axis=1, min_count=1)


def list_image_names(run: Run) -> pd.Index:
    """Return the sorted names of all images, including those that failed.

    Args:
        run: The finished run.
    """
    names = np.concatenate([run.per_image["image"], run.failures["image"]])
    return pd.Index(sorted(pd.unique(names)), dtype=object)


def split_by_method(
    run: Run, metadata: RunMetadata, image_names: pd.Index
) -> dict[str, MethodResults]:
    """Split the run's tables by method.

    Args:
        run: The finished run.
        metadata: The content of its run.json.
        image_names: The result of `list_image_names`.

    Returns:
        The results by method name, for each method that segmented at least one image.
    """
    directories = _assign_directories(image_names)

    def split_table(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        indices = image_names.get_indexer(table["image"])
        indexed = table.set_axis(indices).assign(directory=directories[indices])
        return dict(iter(indexed.groupby("method")))

    rows, class_rows = split_table(run.per_image), split_table(run.classes)
    accuracy = run.class_accuracy.set_index("class")
    return {
        name: MethodResults(
            name=name,
            rows=rows[name],
            class_rows=class_rows.get(name, run.classes[:0]),
            class_accuracy=accuracy.loc[accuracy["method"] == name, "accuracy"].to_dict(),
            metadata=method_metadata,
            layout=OutputLayout(run.output),
        )
        for name, method_metadata in metadata.methods.items()
        if name in rows
    }


def count_largest_directories(directories: pd.Series) -> pd.Series:
    """Count the images in the `MAX_DIRECTORIES` largest directories.

    Args:
        directories: The directory of each image.

    Returns:
        The counts, sorted by directory; empty if all images are in one directory.
    """
    counts = directories.value_counts()
    counts = counts[counts > 0]
    return counts.head(MAX_DIRECTORIES if len(counts) > 1 else 0).sort_index()


def _get_class_name(row: dict[str, Any]) -> str:
    name = row["class_name"]
    return name if isinstance(name, str) and name else f"Class {row['class']}"


def _assign_directories(image_names: pd.Index) -> pd.Categorical:
    """Return each image's directory, truncated to a depth with at most `MAX_DIRECTORIES` groups.

    Truncation stops before it would merge all directories into one.
    """
    parents = np.array([name.rpartition("/")[0] for name in image_names], object)
    parent_codes, directories = pd.factorize(parents)
    depth = max((directory.count("/") for directory in directories), default=0)
    while depth and len(set(directories)) > MAX_DIRECTORIES:
        truncated = np.array(["/".join(path.split("/")[:depth]) for path in directories], object)
        if len(set(truncated)) == 1:
            break
        directories, depth = truncated, depth - 1
    group_codes, names = pd.factorize(directories, sort=True)
    return pd.Categorical.from_codes(group_codes[parent_codes], pd.Index(names, dtype=object))
