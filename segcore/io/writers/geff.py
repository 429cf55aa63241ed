"""Tracks in the Graph Exchange File Format (GEFF) 1.1, a Zarr group."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

from segcore.core.tracks import get_spatial_axes, list_edges


def write_geff(
    path: Path,
    links: pd.DataFrame,
    *,
    spacing: Sequence[float] | None = None,
    length_unit: str = "pixel",
    frame_interval: float = 1.0,
    time_unit: str = "frame",
) -> None:
    """Write the lineage graph, with a node for each object and an edge to each successor.

    Coordinates are stored in frames and pixels; the axes' scales convert them to real units.

    Args:
        path: The Zarr group to create, by convention with the suffix `.geff`. It must not exist.
        links: The result of `link_frames`. Each column must be numeric and becomes a node
            property. A node's ID is its row position.
        spacing: The pixel spacing along (Y, X) or (Z, Y, X), in `length_unit`. The default is 1.
        length_unit: An OME-Zarr unit, such as "micrometer".
        frame_interval: The time between frames, in `time_unit`.
        time_unit: An OME-Zarr unit, such as "minute".
    """
    names = get_spatial_axes(links)
    scales = np.ones(len(names)) if spacing is None else spacing
    axes = [("t", "time", "frame", float(frame_interval), time_unit)]
    axes += [
        (name, "space", "pixel", float(scale), length_unit)
        for name, scale in zip(names, scales, strict=True)
    ]
    keys = ("name", "type", "unit", "scale", "scaled_unit")
    metadata = {
        "geff_version": "1.1",
        "directed": True,
        "axes": [dict(zip(keys, axis, strict=True)) for axis in axes],
        "node_props_metadata": {
            name: {"identifier": name, "dtype": dtype.name} for name, dtype in links.dtypes.items()
        },
        "edge_props_metadata": {},
        "track_node_props": {"tracklet": "track_id"},
    }
    group = zarr.create_group(path, zarr_format=2, attributes={"geff": metadata})
    group.create_array("nodes/ids", data=np.arange(len(links), dtype=np.uint64))
    group.create_array("edges/ids", data=list_edges(links).astype(np.uint64))
    group.create_group("edges/props")
    for name, values in links.items():
        group.create_array(f"nodes/props/{name}/values", data=values.to_numpy())
