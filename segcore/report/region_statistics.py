"""The counts, sizes and classes of a method's regions, in total and by subdirectory."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from segcore.report.charts import Histogram
from segcore.report.formatting import UNIT_SYMBOLS
from segcore.report.method_results import (
    LegendEntry,
    MethodResults,
    count_largest_directories,
    get_class_sizes,
)

# Limits on the measurements read, for all methods together. Above them, images are sampled.
MAX_MEASUREMENT_FILES = 2000
MAX_MEASURED_REGIONS = 400_000


@dataclass(frozen=True)
class ClassStatistics:
    """The regions of one class in a group of images."""

    class_id: int
    name: str
    colour: str
    region_count: int
    area_fraction: float  # of the area of all classes
    count_fraction: float  # of the regions of all classes


@dataclass(frozen=True)
class RegionStatistics:
    """The regions in a group of images. Sizes are in the method's unit, and NaN if unknown."""

    image_count: int
    region_count: float  # a stack of frames contributes its mean count
    count_mean: float  # of the regions per image
    count_std: float
    area_fraction: float  # the mean fraction of an image that lies in regions
    diameters: np.ndarray  # (region_count,), of the sampled images
    diameter_quartiles: list[float]
    median_area: float
    classes: list[ClassStatistics]


@dataclass(frozen=True)
class MethodSummary:
    """The content of one method's section under "Counts and sizes"."""

    name: str
    noun: str
    unit_symbol: str
    has_frames: bool  # whether an image has several planes or time points, each with its own count
    has_volumes: bool
    mean_seconds: float  # CPU time per image
    class_accuracy: dict[int, float]
    total: RegionStatistics
    directories: dict[str, RegionStatistics]  # the largest ones; empty if there is only one
    directory_count: int
    count_histogram: Histogram
    diameter_histogram: Histogram | None
    sample_size: int | None  # the images that sizes come from, if not all
    uncalibrated_count: int  # images that have regions but no pixel spacing in the unit


def summarize_method(method: MethodResults, method_count: int) -> MethodSummary:
    """Compute a method's statistics from its tables and measurement files.

    Args:
        method: The method's results.
        method_count: The number of methods among which the read limits are divided.
    """
    rows = method.rows
    has_sizes = method.get_column(f"median_diameter_{method.unit}").notna()
    sample = _sample_images(rows[has_sizes], max(method_count, 2))
    sizes = {index: _read_diameters(method, name) for index, name in sample["image"].items()}

    def summarize_group(group: pd.DataFrame, class_rows: pd.DataFrame) -> RegionStatistics:
        sampled_indices = group.index.intersection(sample.index)
        diameters = np.concatenate([[], *(sizes[index] for index in sampled_indices)])
        areas = np.pi / 4 * diameters**2
        return RegionStatistics(
            image_count=len(group),
            region_count=group["regions"].sum(),
            count_mean=group["regions"].mean(),
            count_std=group["regions"].std(),
            area_fraction=group["area_share"].mean(),
            diameters=diameters,
            diameter_quartiles=(
                np.percentile(diameters, [25, 50, 75]).tolist() if len(areas) else [math.nan] * 3
            ),
            median_area=np.median(areas) if len(areas) else math.nan,
            classes=_summarize_classes(class_rows, method.legend),
        )

    total = summarize_group(rows, method.class_rows)
    groups = rows[["regions", "area_share"]].groupby(rows["directory"], observed=True)
    directories = {}
    for name in count_largest_directories(rows["directory"]).index:
        class_rows = method.class_rows
        if method.legend:
            class_rows = class_rows[class_rows["directory"] == name]
        directories[name] = summarize_group(groups.get_group(name), class_rows)
    return MethodSummary(
        name=method.name,
        noun=method.noun,
        unit_symbol=UNIT_SYMBOLS[method.unit],
        has_frames="frames" in rows and rows["frames"].notna().any(),
        has_volumes=method.get_column("median_sphericity").notna().any(),
        mean_seconds=rows["seconds"].mean(),
        class_accuracy=method.class_accuracy,
        total=total,
        directories=directories,
        directory_count=rows["directory"].nunique(),
        count_histogram=Histogram.from_counts(rows["regions"].to_numpy()),
        diameter_histogram=Histogram.from_sizes(total.diameters) if len(total.diameters) else None,
        sample_size=len(sample) if len(sample) < has_sizes.sum() else None,
        uncalibrated_count=int(np.count_nonzero(rows["regions"][~has_sizes])),
    )


def _sample_images(rows: pd.DataFrame, method_count: int) -> pd.DataFrame:
    row_count = (rows["regions"] * (rows["frames"].fillna(1) if "frames" in rows else 1)).sum()
    load = method_count * max(len(rows) / MAX_MEASUREMENT_FILES, row_count / MAX_MEASURED_REGIONS)
    return rows.sample(math.ceil(len(rows) / load), random_state=0) if load > 1 else rows


def _read_diameters(method: MethodResults, image_name: str) -> np.ndarray:
    column = f"equivalent_diameter_{method.unit}"
    diameters = method.read_measurements(image_name, lambda _: [column]).get(column, np.empty(0))
    return diameters[diameters > 0]


def _summarize_classes(
    class_rows: pd.DataFrame, legend: dict[int, LegendEntry]
) -> list[ClassStatistics]:
    """Sum `class_rows` by class, using physical areas if every row has them in one unit."""
    if not legend:
        return []
    all_sizes = (get_class_sizes(class_rows, unit) for unit in UNIT_SYMBOLS)
    sizes = next(sizes for sizes in all_sizes if sizes.notna().all())
    sums = class_rows.assign(size=sizes).groupby("class")[["regions", "size"]].sum()
    total_area, total_count = sums["size"].sum() or 1, sums["regions"].sum() or 1
    return [
        ClassStatistics(
            class_id,
            legend[class_id].name,
            legend[class_id].colour,
            count,
            area / total_area,
            count / total_count,
        )
        for class_id, count, area in sums.itertuples()
    ]
