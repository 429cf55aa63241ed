"""Each image's metadata: the groups of `metadata.pattern`, and its row of `metadata.table`."""

import re

from segcore.config.metadata import MetadataSettings
from segcore.core.errors import UsageError, format_names, format_unknown_name
from segcore.execution.manifests import ShardMembers
from segcore.execution.plan import ImageMetadata
from segcore.io.discovery.file_series import (
    MOSAIC_NAME_SUFFIX,
    list_pattern_columns,
    match_image_name,
)
from segcore.io.discovery.scanning import get_stem, get_suffix
from segcore.io.metadata_table import MetadataTable, build_row_key, read_metadata_table
from segcore.pipeline.steps import IMAGE


def collect_metadata(
    settings: MetadataSettings, members: ShardMembers, *, is_complete: bool
) -> tuple[ImageMetadata | None, list[str]]:
    """Look up the metadata of a run's images.

    Args:
        settings: The `metadata` section.
        members: The files of each image.
        is_complete: Whether `members` is the whole set, and not its first `limit` images.

    Returns:
        The metadata, or None without a pattern; and notes on images and rows without a match.

    Raises:
        UsageError: The pattern or the table matches no image, or `group_by` names no column.
    """
    if not settings.pattern:
        return None, []
    pattern = re.compile(settings.pattern)
    columns = list_pattern_columns(pattern)
    table = read_metadata_table(settings.table, columns) if settings.table else None
    values, unmatched = {}, []
    for image, files in members.items():
        source_name = image
        if "mosaic" in (files.parts or {}):  # the pattern describes the names of its members
            source_name = get_stem(image).removesuffix(MOSAIC_NAME_SUFFIX) + get_suffix(image)
        match = match_image_name(pattern, source_name, files.matches[IMAGE.name][0])
        values[image] = [(match and match[name]) or "" for name in columns]
        if not match:
            unmatched.append(image)
    if len(unmatched) == len(members):
        raise UsageError(
            f"metadata.pattern matches no image. The names look like '{unmatched[0]}'."
        )
    notes = _describe_items("Images that metadata.pattern does not match", unmatched)
    if table:
        notes += _join_table(values, columns, table, is_complete=is_complete)
        columns = columns + table.value_columns
    group_by, by_lowercase = [], {name.casefold(): name for name in columns}
    for name in settings.group_by or ():
        if name.casefold() not in by_lowercase:
            raise UsageError(format_unknown_name("metadata.group_by column", name, columns))
        group_by.append(name if name in columns else by_lowercase[name.casefold()])
    return ImageMetadata(columns, values, list(dict.fromkeys(group_by))), notes


def _join_table(
    values: dict[str, list[str]], columns: list[str], table: MetadataTable, *, is_complete: bool
) -> list[str]:
    """Append each image's row of `table` to its `values`, and return notes."""
    indices = [columns.index(name) for name in table.key_columns]
    keys = {image: build_row_key([row[i] for i in indices]) for image, row in values.items()}
    used_keys = dict.fromkeys(key for key in keys.values() if key.strip())
    if is_complete and table.rows.keys().isdisjoint(used_keys):
        raise UsageError(
            f"metadata.table matches no image: its {' and '.join(table.key_columns)} is like "
            f"'{next(iter(table.rows), '')}', and the images' like '{next(iter(used_keys), '')}'."
        )
    for image, key in keys.items():
        values[image] += table.rows.get(key, [""] * len(table.value_columns))
    missing = [key for key in used_keys if key not in table.rows]
    unused = [key for key in table.rows if is_complete and key not in used_keys]
    return [
        *_describe_items("Not in metadata.table", missing),
        *_describe_items("Rows of metadata.table without an image", unused),
    ]


def _describe_items(heading: str, items: list[str]) -> list[str]:
    return [f"{heading}: {format_names(items)}."] if items else []
