"""The parts of the `tables` job that use the images' metadata."""

from collections.abc import Collection

import pandas as pd

from segcore.analysis.groups import COUNT_COLUMNS, build_group_table
from segcore.execution.plan import ImageMetadata
from segcore.store.files import is_file
from segcore.store.region_table import MeasurementFiles, collect_columns
from segcore.store.tables import read_table


def add_metadata_tables(
    tables: dict[str, pd.DataFrame],
    metadata: ImageMetadata,
    methods: list[str],
    files: MeasurementFiles,
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Add the metadata columns to per_image.csv, and build groups.csv.

    Args:
        tables: The result of `build_score_tables`.
        metadata: The metadata of every image.
        methods: The names of the runs.
        files: The measurements of each image and method.

    Returns:
        The tables by name; and the metadata columns, indexed by image name.
    """
    per_image = tables["per_image"]
    reserved_names = {*per_image, *collect_columns(files[:1]), *COUNT_COLUMNS}
    names = {name: _avoid_reserved_name(name, reserved_names) for name in metadata.columns}
    columns = pd.DataFrame.from_dict(metadata.values, "index", object, list(names.values()))
    order = ["image", "method", *columns, *per_image.columns.drop(["image", "method"])]
    tables = tables | {"per_image": per_image.join(columns, "image")[order]}
    if metadata.group_by:
        paths = {(image, method): path for image, method, path in files}

        def read_regions(image: str, method: str) -> pd.DataFrame | None:
            path = paths[image, method]
            return read_table(path) if is_file(path) else None

        group_by = [names[name] for name in metadata.group_by]
        tables["groups"] = build_group_table(columns, group_by, methods, tables, read_regions)
    return tables, columns


def _avoid_reserved_name(name: str, reserved_names: Collection[str]) -> str:
    is_reserved = name in reserved_names or not name[0].isalnum()  # or the start of a formula
    return f"metadata_{name}" if is_reserved else name
