"""Tables as CSV files in which names stay text."""

import csv
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from segcore.store.csv_text import (
    FORMULA_START,
    NUMBER,
    escape_formula,
    escape_metadata,
    unescape_formula,
)
from segcore.store.files import write_atomically

_FLOAT_FORMAT = "%.15g"  # every decimal digit that float64 preserves
# The pandas string dtype may reject a file name that is not UTF-8.
_TEXT_DTYPES: dict[str, Any] = dict.fromkeys(("image", "reason", "class_name"), object)
_TEXT_DTYPES |= dict.fromkeys(("method", "parent_method"), str)
# Only the empty cell is written by segcore; the others come from files edited in other tools.
_MISSING_NUMBERS = ["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "None"]


def write_table(path: Path, table: pd.DataFrame, metadata_columns: Collection[str] = ()) -> None:
    """Write a table as UTF-8 with a byte order mark, replacing the file atomically.

    The image `=a.png` is written as `./=a.png`: the same path, but not a spreadsheet formula.

    Args:
        path: The CSV file.
        table: The rows. The index is not written.
        metadata_columns: The names of columns, which `table` need not have, with the user's text.
    """
    text = {
        name: table[name].astype(object).str.replace(FORMULA_START, "./", regex=True)
        for name in ("image", "reason")
        if name in table
    }
    if "class_name" in table:
        text["class_name"] = table["class_name"].map(escape_formula, na_action="ignore")
    for name in filter(table.__contains__, metadata_columns):
        text[name] = table[name].map(escape_metadata)
    # Readers end a row at a carriage return, which QUOTE_MINIMAL leaves unquoted.
    has_return = any("\r" in cell for column in text.values() for cell in column.dropna())
    with write_atomically(path) as temporary_path:
        table.assign(**text).to_csv(
            temporary_path,
            index=False,
            float_format=_FLOAT_FORMAT,
            quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL,
            encoding="utf-8-sig",
            errors="surrogateescape",
        )


def read_table(path: Path | str, metadata_columns: Collection[str] = ()) -> pd.DataFrame:
    """Read a table of an output directory, with or without a byte order mark.

    Args:
        path: The CSV file.
        metadata_columns: As for `write_table`. They become numbers if that loses nothing.

    Returns:
        The table with its names unescaped. In a column of names only an empty cell is missing,
        so "NA", "None" and "007" stay text.
    """
    columns = pd.read_csv(path, nrows=0, encoding_errors="surrogateescape").columns
    dtypes = _TEXT_DTYPES | dict.fromkeys(metadata_columns, object)
    table = pd.read_csv(
        path,
        dtype=dtypes,
        keep_default_na=False,
        na_values={name: [""] if name in dtypes else _MISSING_NUMBERS for name in columns},
        low_memory=False,
        encoding_errors="surrogateescape",
    )
    if "image" in table:
        table["image"] = table["image"].str.removeprefix("./")
    if "class_name" in table:
        names = {cell: unescape_formula(cell) for cell in table["class_name"].dropna().unique()}
        table["class_name"] = table["class_name"].map(names)
    for name in filter(table.__contains__, metadata_columns):
        cells = table[name].dropna().unique()
        if all(map(NUMBER.fullmatch, cells)):
            table[name] = pd.to_numeric(table[name])
        else:
            table[name] = table[name].map({cell: unescape_formula(cell) for cell in cells})
    return table
