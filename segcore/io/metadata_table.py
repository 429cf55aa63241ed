"""Reading a plate map or sample sheet, from a CSV file or an Excel workbook."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zipfile import BadZipFile

from segcore.core.errors import UsageError

MAX_FILE_BYTES = 50 * 10**6
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")
_LEADING_ZEROS = re.compile(r"(?<!\d)(?<!\d[.,])0+(?=\d)")  # 0.05 is not 0.5

type Grid = list[list[str]]  # rows of stripped cells


@dataclass(frozen=True)
class MetadataTable:
    """A table whose rows are looked up by the columns that it shares with `metadata.pattern`.

    Attributes:
        key_columns: The shared columns, spelt as in the pattern.
        value_columns: The other columns.
        rows: The cells of `value_columns`, by the result of `build_row_key`.
    """

    key_columns: list[str]
    value_columns: list[str]
    rows: dict[str, list[str]]


def build_row_key(values: list[str]) -> str:
    """Join `values` so that letter case, spaces and leading zeros do not count: `a1` is `A01`."""
    return " ".join(_LEADING_ZEROS.sub("", "".join(value.split())).upper() for value in values)


def read_metadata_table(path: Path, pattern_columns: Collection[str]) -> MetadataTable:
    """Read a table. Its header is the first row that names one of `pattern_columns`.

    Args:
        path: An .xlsx workbook, or text with commas, semicolons or tabs.
        pattern_columns: The columns of `metadata.pattern`. Letter case is ignored.

    Raises:
        UsageError: The file is unreadable, has no such row, or has conflicting rows or columns.
    """
    names = {name.casefold(): name for name in pattern_columns}
    try:
        for grid in _iter_grids(path):
            for index, row in enumerate(grid):
                # A title may be the name of a column too.
                if names.keys() & map(str.casefold, row) and sum(map(bool, row)) > 1:
                    header = [names.get(cell.casefold(), cell) for cell in row]
                    return _index_rows(header, grid, index + 1, pattern_columns)
        raise ValueError(
            f"no row has a heading of metadata.pattern ({', '.join(pattern_columns)}) and another "
            "beside it. The table needs a row of headings, and then one row for each well or sample"
        )
    except (OSError, ValueError, KeyError, SyntaxError, BadZipFile, csv.Error) as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise UsageError(f"metadata.table: {path}: {reason}.") from None


def _iter_grids(path: Path) -> Iterator[Grid]:
    """Yield each sheet of a workbook, or a text file as split by each delimiter."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is above the limit of {MAX_FILE_BYTES // 10**6} MB")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError("save it as .xlsx or as CSV")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        yield from _iter_sheets(path)
        return
    text = _decode_text(path.read_bytes())
    for delimiter in ",;\t":
        lines = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
        grid = [[" ".join(cell.split()) for cell in row] for row in lines]
        if delimiter == ";":  # spreadsheets use it where the comma is the decimal separator
            grid = [
                [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in row]
                for row in grid
            ]
        yield grid


def _decode_text(data: bytes) -> str:
    """Decode the three encodings in which Excel saves text."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


def _iter_sheets(path: Path) -> Iterator[Grid]:
    import openpyxl

    # A loaded sheet creates every cell up to the last formatted one, which may be in row 1,048,576.
    # A read-only sheet does not, but lacks the merged ranges.
    merged_ranges = [sheet.merged_cells.ranges for sheet in openpyxl.load_workbook(path).worksheets]
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
        for sheet, ranges in zip(workbook.worksheets, merged_ranges, strict=True):
            sheet.reset_dimensions()
            grid = [list(map(_format_cell, row)) for row in sheet.iter_rows(values_only=True)]
            width = max(map(len, grid), default=0)
            for row in filter(any, grid):
                row += [""] * (width - len(row))
            for merged in ranges:  # a value that spans rows applies to each
                rows, column = grid[merged.min_row - 1 : merged.max_row], merged.min_col - 1
                if rows and column < len(rows[0]):
                    for row in filter(any, rows):
                        row[column] = rows[0][column]
            yield grid


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else " ".join(str(value).split())


def _index_rows(
    header: list[str], grid: Grid, first_row: int, pattern_columns: Collection[str]
) -> MetadataTable:
    columns = list(filter(None, header))
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise ValueError(f"two columns have the heading '{repeated[0]}'")
    key_columns = [name for name in columns if name in pattern_columns]
    value_columns = [name for name in columns if name not in pattern_columns]
    rows: dict[str, list[str]] = {}
    for row_number, row in enumerate(grid[first_row:], start=first_row + 1):
        if not row:
            continue
        cells = dict(zip(header, row, strict=False))
        keys = [cells.get(name, "") for name in key_columns]
        if not any(keys) or list(map(str.casefold, row)) == list(map(str.casefold, header)):
            continue
        if any(row[len(header) :]):
            raise ValueError(f"row {row_number} has more cells than there are headings")
        values = [cells.get(name, "") for name in value_columns]
        if rows.setdefault(build_row_key(keys), values) != values:
            raise ValueError(
                f"row {row_number} repeats {' '.join(keys)} with other values. If a column such as "
                "the plate distinguishes them, give metadata.pattern a group of that name"
            )
    return MetadataTable(key_columns, value_columns, rows)
