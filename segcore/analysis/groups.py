"""groups.csv: statistics over the pooled regions of each group of images, such as a well."""

import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from segcore.analysis.size_distributions import compute_size_percentiles, describe_intercepts

COUNT_COLUMNS = ["images", "failed_images", "count"]
# Identifiers, positions and flags, also with a compartment's prefix. An orientation is periodic.
_NO_MEDIAN = re.compile(
    r"plane|t|z|class|parent|(parent_)?track_id"
    r"|(.*_)?(label|touches_edge|edge_weight|orientation|(bbox|centroid)_.*)"
)

type RegionReader = Callable[[str, str], pd.DataFrame | None]  # None if the image has no table


def build_group_table(
    metadata: pd.DataFrame,
    group_by: list[str],
    methods: list[str],
    tables: dict[str, pd.DataFrame],
    read_regions: RegionReader,
) -> pd.DataFrame:
    """Summarise each group for each method. One group's regions are in memory at a time.

    Args:
        metadata: Text columns, indexed by the name of every image, including failed ones.
        group_by: The columns whose values define a group.
        methods: The names of the runs.
        tables: The run's "per_image", "failures" and "classes" tables.
        read_regions: Reads the regions of an image and a method.

    Returns:
        The rows, with each metadata column that is constant within every group. `count` is 0 if
        a group's images have no region, and missing if all of them failed.
    """
    groups, rows = metadata.groupby(group_by, sort=False), []
    is_constant = groups.nunique().max() <= 1
    columns = [*group_by, *is_constant.index[is_constant]]
    group_numbers, failed_names = groups.ngroup(), set(tables["failures"]["image"])
    per_image, classes = (
        dict(iter(table.groupby([table["image"].map(group_numbers), "method"])))
        for table in (tables["per_image"], tables["classes"])
    )
    for _, images in groups:
        for method in methods:
            key = group_numbers[images.index[0]], method
            succeeded = per_image[key]["image"] if key in per_image else []
            loaded = {image: read_regions(image, method) for image in succeeded}
            regions = {image: table for image, table in loaded.items() if table is not None}
            row: dict[str, Any] = {name: images[name].iloc[0] for name in columns}
            row |= {"method": method, "images": len(images)}
            row["failed_images"] = len(failed_names.intersection(images.index) - regions.keys())
            if regions:
                row |= _summarise_regions(list(regions.values()))
                row |= _pool_intercepts(per_image[key])
            if regions and key in classes:
                class_rows = classes[key][classes[key]["image"].isin(regions)]
                row |= _compute_class_fractions(class_rows, row["count"])
            if regions and "frames" in per_image[key]:  # an object may have a row in every frame
                frame_counts = per_image[key].set_index("image")["frames"].fillna(1)
                counts = (len(table) / frame_counts[image] for image, table in regions.items())
                row["count"] = round(sum(counts), 2)
            rows.append(row)
    table = pd.DataFrame(rows)
    for name in table.columns.difference(columns):
        if name.startswith("fraction_"):  # a class need not have a row for every image
            table[name] = table[name].mask(table[name].isna() & (table["count"] > 0), 0)
    return table.reindex(columns=list(dict.fromkeys([*columns, "method", *COUNT_COLUMNS, *table])))


def _summarise_regions(tables: list[pd.DataFrame]) -> dict[str, Any]:
    tables = [table for table in tables if len(table)]  # an empty table's columns have no dtype
    if not tables:
        return {"count": 0}
    regions = pd.concat(tables).select_dtypes("number")
    medians = regions[[name for name in regions if not _NO_MEDIAN.fullmatch(str(name))]].median()
    percentiles = compute_size_percentiles(
        {str(name): regions[name].to_numpy() for name in regions}
    )
    return {"count": len(regions), **medians.add_prefix("median_"), **percentiles}


def _pool_intercepts(rows: pd.DataFrame) -> dict[str, float]:
    """Pool rows of per_image.csv, unless only some of them are calibrated."""
    if "intercepts" in rows:
        rows = rows[rows["intercepts"] > 0]
        for unit in "um", "px":
            means = rows.get(f"mean_intercept_{unit}")
            if means is not None and means.notna().all():
                return describe_intercepts(
                    means @ rows["intercepts"], rows["intercepts"].sum(), unit
                )
    return {}


def _compute_class_fractions(rows: pd.DataFrame, region_count: int) -> dict[str, float]:
    names = [name or str(number) for name, number in rows[["class_name", "class"]].to_numpy()]
    counts = rows["regions"].groupby(pd.Series(names, rows.index), sort=False).sum()
    return {
        f"fraction_{name}": count / region_count for name, count in counts.items() if region_count
    }
