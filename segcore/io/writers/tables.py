"""CSV writer for the region table, and GraphML writer for the region adjacency graph."""

import csv
import io
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import orjson

from segcore.core.labels import LabelLayer, Table, compute_frame_adjacency
from segcore.store.csv_text import BYTE_ORDER_MARK, escape_formula

ROWS_PER_BATCH = 4096
GRAPHML_TYPES = {"i": "long", "u": "long", "f": "double"}


def write_measurements(path: Path, segmentation: LabelLayer) -> None:
    """Write a CSV file with one row per region. Text columns come last.

    Args:
        path: The output file.
        segmentation: The measured labels.
    """
    with path.open("wb") as file:
        file.write(BYTE_ORDER_MARK.encode())
        for frame in segmentation.iter_frames():
            numeric_columns = {
                name: values
                for name, values in frame.regions.items()
                if values.dtype.kind in GRAPHML_TYPES
            }
            text_columns = {
                name: values
                for name, values in frame.regions.items()
                if name not in numeric_columns
            }
            if frame.index == 0:
                file.write(
                    b",".join(map(_format_csv_field, numeric_columns | text_columns)) + b"\n"
                )
            for batch in _iter_batches(frame.region_count):
                # A JSON array of numbers is a valid CSV row, and orjson is ten times as fast.
                rows = orjson.dumps(extract_rows(numeric_columns, batch)).replace(b"null", b"")
                lines = rows.removeprefix(b"[[").removesuffix(b"]]").split(b"],[")
                cells = (
                    map(_format_csv_field, values[batch].tolist())
                    for values in text_columns.values()
                )
                file.write(b"\n".join(map(b",".join, zip(lines, *cells, strict=True))) + b"\n")


def write_graph(path: Path, segmentation: LabelLayer) -> None:
    """Write GraphML with a node per region and an edge per shared border.

    Args:
        path: The output file.
        segmentation: The measured labels.
    """
    with path.open("w", encoding="utf-8") as file:
        for frame in segmentation.iter_frames():
            table, prefix = frame.regions, f"{frame.index}-" if frame.position else ""
            if frame.index == 0:
                file.write(_format_graphml_header(table))
            keys = (quoteattr(name).replace("%", "%%") for name in table)
            data = "".join(f"<data key={key}>%s</data>" for key in keys)
            escaped = {
                name: values if values.dtype.kind in GRAPHML_TYPES else _escape_xml_column(values)
                for name, values in table.items()
            }
            labels = frame.label_values
            for batch in _iter_batches(frame.region_count):
                rows = extract_rows(escaped, batch)
                for label, row in zip(labels[batch].tolist(), rows, strict=True):
                    file.write(f'<node id="{prefix}{label}">{data % row}</node>\n')
            pairs, lengths = compute_frame_adjacency(frame)
            pairs = np.append(0, labels)[pairs]
            file.writelines(
                f'<edge source="{prefix}{first}" target="{prefix}{second}">'
                f'<data key="border_px">{length}</data></edge>\n'
                for first, second, length in zip(*pairs.T.tolist(), lengths.tolist(), strict=True)
                if first != 0  # the background is not a node
            )
        file.write("</graph>\n</graphml>\n")


def extract_rows(table: Table, rows: slice | np.ndarray) -> list[tuple[Any, ...]]:
    """Convert rows of a table to Python values.

    Args:
        table: Equally long columns.
        rows: A slice or an array of row indices.

    Returns:
        One tuple for each row, in column order.
    """
    return list(zip(*(values[rows].tolist() for values in table.values()), strict=True))


def _iter_batches(count: int) -> Iterator[slice]:
    return (slice(first, first + ROWS_PER_BATCH) for first in range(0, count, ROWS_PER_BATCH))


@cache
def _format_csv_field(text: str) -> bytes:
    """Format text as a single-line CSV field that a spreadsheet does not run as a formula."""
    buffer, text = io.StringIO(), " ".join(text.splitlines())
    csv.writer(buffer).writerow([escape_formula(text), ""])
    return buffer.getvalue().removesuffix(",\r\n").encode(errors="replace")


def _escape_xml_column(texts: np.ndarray) -> np.ndarray:
    return np.array([escape("".join(filter(str.isprintable, text))) for text in texts], object)


def _format_graphml_header(table: Table) -> str:
    keys = [
        ("node", name, GRAPHML_TYPES.get(values.dtype.kind, "string"))
        for name, values in table.items()
    ]
    declarations = "".join(
        f'<key id={quoteattr(key)} for="{element}" attr.name={quoteattr(key)} '
        f'attr.type="{data_type}"/>\n'
        for element, key, data_type in [*keys, ("edge", "border_px", "long")]
    )
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
        f'{declarations}<graph edgedefault="undirected">\n'
    )
