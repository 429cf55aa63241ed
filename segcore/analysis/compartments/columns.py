"""Joining a compartment's measurements to the table of its objects."""

from typing import TYPE_CHECKING

import numpy as np

from segcore.core.errors import DataError
from segcore.core.labels import LabelFrame, LabelLayer, Table, get_pixel_counts
from segcore.core.lazy_sequence import LazySequence

if TYPE_CHECKING:
    from segcore.analysis.compartments.spots import Spots

# The columns that are 0 for an empty compartment. Its other measurements are undefined.
_ADDITIVE_PREFIXES = ("area_", "volume_", "sum_")
# All spots of an object are measured together, so they have no meaningful shape.
_SPOT_PREFIXES = (*_ADDITIVE_PREFIXES, "mean_", "std_", "min_", "max_")


def join_compartment_columns(
    objects: LabelLayer, compartment: LabelLayer, spots: Spots | None = None
) -> LabelLayer:
    """Add a compartment's columns, prefixed with its name.

    Args:
        objects: The measured objects.
        compartment: A measured layer with the same numbering.
        spots: The spots that `compartment` consists of, if it does. They add the column "count".

    Returns:
        `objects` with the joined tables.
    """

    def join_tables(index: int) -> Table:
        frame = LabelFrame(compartment, index)
        is_empty = get_pixel_counts(frame.regions) == 0
        columns = {"count": spots.counts[index]} if spots else {}
        for name, column in frame.regions.items():
            if name in ("label", *frame.position) or name.startswith("bbox_"):
                continue
            if spots and not name.startswith(_SPOT_PREFIXES):
                continue
            is_defined = name.startswith(_ADDITIVE_PREFIXES) or name == "touches_edge"
            columns[name] = column if is_defined else np.where(is_empty, np.nan, column)
        table = LabelFrame(objects, index).regions
        columns = {f"{compartment.name}_{name}": column for name, column in columns.items()}
        if conflicts := table.keys() & columns.keys():
            raise DataError(f"the column {min(conflicts)} exists; rename its compartment")
        return table | columns

    return objects.with_tables(LazySequence(objects.frame_count, join_tables))
