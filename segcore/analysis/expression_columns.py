"""Columns of the region table that come from users' expressions."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from segcore.analysis.measurement.region_table import measure_layer
from segcore.core.errors import DataError, prefix_errors
from segcore.core.expressions import convert_to_condition, parse_expression
from segcore.core.image import Image
from segcore.core.labels import LabelFrame, LabelLayer, Table
from segcore.core.lazy_sequence import LazySequence
from segcore.io.derived_bands import extract_band

_INTENSITY_STATISTICS = ("mean", "std", "min", "max", "sum")


def measure_band(layer: LabelLayer, image: Image, band: str) -> LabelLayer:
    """Add the intensity columns of a derived band.

    It is measured on its own, so that the pixels at which it is undefined affect no other column.

    Args:
        layer: A measured layer.
        image: An image of the same axes that has the band.
        band: The band's name.
    """
    measured = measure_layer(replace(layer, image=extract_band(image, band)))
    names = [f"{statistic}_{band}" for statistic in _INTENSITY_STATISTICS]

    def extend_table(table: Table, frame_index: int) -> Table:
        columns = LabelFrame(measured, frame_index).regions
        return table | {name: columns[name] for name in names}

    return _map_tables(layer, extend_table)


def compute_columns(layer: LabelLayer, expressions: Sequence[Sequence[str]]) -> LabelLayer:
    """Add a column for each expression. A condition gives 1 or 0, and an undefined value NaN.

    Args:
        layer: A measured layer.
        expressions: Pairs of a column name and an expression, which may use the earlier ones.

    Raises:
        DataError: An expression names an unknown column, or a new name is already in use.
    """

    def extend_table(table: Table, frame_index: int) -> Table:
        table = dict(table)
        for name, text in expressions:
            if name.casefold() in map(str.casefold, table):
                raise DataError(f"columns.{name}: a column of that name exists; choose another")
            values = evaluate_on_table(text, table, f"columns.{name}")
            is_condition = values.dtype == bool
            table[name] = values.astype(np.int64) if is_condition else np.array(values)
        return table

    result = _map_tables(layer, extend_table)
    _ = LabelFrame(result, 0).regions  # an unknown name fails this step, and not every export
    return result


def evaluate_on_table(text: str, table: Table, setting: str) -> np.ndarray:
    """Evaluate an expression on the numeric columns of a table.

    Args:
        text: The expression.
        table: A region table.
        setting: The setting that `text` came from, for error messages.

    Returns:
        (regions,) bool for a condition, and otherwise float.
    """
    columns = {name: column for name, column in table.items() if column.dtype.kind in "iuf"}
    with prefix_errors(setting):
        values = parse_expression(text).evaluate(columns, "column")
    return np.broadcast_to(values, len(table["label"]))


def evaluate_condition(text: str, table: Table, setting: str) -> np.ndarray:
    """Evaluate an expression as a condition. A number is true unless it is 0 or NaN.

    Args:
        text: The expression.
        table: The regions, whose columns it may name.
        setting: The name of the setting that holds `text`, for error messages.

    Returns:
        (regions,) bool.
    """
    return convert_to_condition(evaluate_on_table(text, table, setting))


def _map_tables(layer: LabelLayer, function: Callable[[Table, int], Table]) -> LabelLayer:
    """Return a copy of `layer` whose tables are `function(table, frame_index)`, on access."""
    return layer.with_tables(
        LazySequence(layer.frame_count, lambda i: function(LabelFrame(layer, i).regions, i))
    )
