"""regions.csv: every image's measurements in one table, copied line by line."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TextIO

import pandas as pd

from segcore.store.csv_text import BYTE_ORDER_MARK, FORMULA_START, escape_metadata
from segcore.store.files import is_file, write_atomically

_KEY_COLUMNS = ["image", "method"]
_PLANE_COLUMNS = ["plane", "t", "z"]
_FORMULA, _NEEDS_QUOTES = re.compile(FORMULA_START), re.compile(r'[",\r\n]')

type MeasurementFile = tuple[str, str, str]  # image name, method name and path
type MeasurementFiles = Sequence[MeasurementFile]


class _UnknownColumnError(Exception):
    """A file has a column that the combined header lacks."""


def write_regions(
    path: Path, files: MeasurementFiles, metadata: pd.DataFrame | None = None
) -> list[str]:
    """Concatenate measurement files, with an empty cell where one lacks another's column.

    Args:
        path: The CSV file to write.
        files: The files of each image and method. Missing ones are skipped.
        metadata: Text columns to insert after `method`, indexed by image name.

    Returns:
        The paths of the files that were omitted because they have no valid header.
    """
    with write_atomically(path) as temporary_path:
        try:  # usually all files have the same columns, and then each is opened once
            return _copy_rows(files, collect_columns(files[:1]), temporary_path, metadata)
        except _UnknownColumnError:
            return _copy_rows(files, collect_columns(files), temporary_path, metadata)


def collect_columns(files: MeasurementFiles) -> list[str]:
    """Return the union of the columns of `files`, in order."""
    headers = dict.fromkeys(header for _, header, _ in _iter_tables(files))
    names = dict.fromkeys(name for header in headers for name in _parse_header(header) if name)
    return list(
        dict.fromkeys([*(name for name in _PLANE_COLUMNS if name in names), "label", *names])
    )


def _copy_rows(
    files: MeasurementFiles, columns: list[str], path: Path, metadata: pd.DataFrame | None
) -> list[str]:
    unreadable, metadata_columns, metadata_cells = [], [], {}
    if metadata is not None:
        metadata_columns = list(metadata.columns)
        metadata_cells = {
            image: "".join(_quote_cell(escape_metadata(value)) + "," for value in values)
            for image, *values in metadata.itertuples(name=None)
        }
    with _open_text(str(path), "w") as target:
        target.write(BYTE_ORDER_MARK)
        writer = csv.writer(target, lineterminator="\n")
        writer.writerow(_KEY_COLUMNS + metadata_columns + columns)
        for (image, method, source), header, lines in _iter_tables(files):
            prefix = f"{_quote_cell(_FORMULA.sub('./', image))},{_quote_cell(method)},"
            prefix += metadata_cells.get(image, "")
            if (names := _parse_header(header)) == columns:
                target.writelines(prefix + line.rstrip("\r\n") + "\n" for line in lines)
            elif not names:
                unreadable.append(source)
            elif set(filter(None, names)).difference(columns):
                raise _UnknownColumnError
            else:
                index_by_name = {name: index for index, name in enumerate(names)}
                # Index -1 is the empty cell that is appended to each row.
                indices = [index_by_name.get(name, -1) for name in columns]
                for row in filter(None, csv.reader(lines)):
                    row += [""] * (len(names) + 1 - len(row))
                    target.write(prefix)
                    writer.writerow([row[index] for index in indices])
    return unreadable


def _iter_tables(
    files: MeasurementFiles,
) -> Iterator[tuple[MeasurementFile, str, Iterable[str]]]:
    """Yield each file whose export succeeded, with its header line and its remaining lines."""
    for image, method, path in files:
        try:
            file = _open_text(path, "r")
        except OSError:
            if is_file(path):
                raise
            continue
        with file:
            yield (image, method, path), file.readline(), file


def _open_text(path: str, mode: str) -> TextIO:
    return open(path, mode, encoding="utf-8", errors="surrogateescape", newline="")  # type: ignore[return-value]  # noqa: PTH123


@cache
def _parse_header(header: str) -> list[str]:
    """Return the column names, or none if the line is not the header of a measurements file."""
    names = next(csv.reader([header.lstrip(BYTE_ORDER_MARK)]), [])
    return names if "label" in names else []


def _quote_cell(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
