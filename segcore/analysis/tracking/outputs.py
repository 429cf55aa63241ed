"""The columns, tables and exports of a label layer's tracks."""

from pathlib import Path
from typing import Any

import numpy as np

from segcore.analysis.frames import get_frame_interval
from segcore.analysis.tracking.tables import summarise_frames, summarise_tracks
from segcore.core.labels import LabelFrame, LabelLayer, Table
from segcore.core.lazy_sequence import LazySequence
from segcore.core.tracks import Tracks
from segcore.io.writers.ctc import write_ctc
from segcore.io.writers.labels import write_labels

_OME_UNITS = {"px": "pixel", "um": "micrometer", "frame": "frame"}
_OME_UNITS |= {"s": "second", "min": "minute", "h": "hour", "d": "day"}


def add_track_columns(layer: LabelLayer, tracks: Tracks) -> LabelLayer:
    """Add the columns `track_id` and `parent_track_id`, which is 0 for a track without a parent.

    Args:
        layer: The measured layer that was linked.
        tracks: Its links.
    """

    def join_columns(index: int) -> Table:
        frame = LabelFrame(layer, index)
        return frame.regions | _get_track_columns(frame, tracks)

    return layer.with_tables(LazySequence(layer.frame_count, join_columns))


def build_track_tables(
    layer: LabelLayer, tracks: Tracks, frame_interval: str | None
) -> dict[str, dict[str, list[Any]]]:
    """Compute an image's rows of frames.csv and tracks.csv.

    Args:
        layer: The layer that was linked.
        tracks: Its links.
        frame_interval: The setting, which replaces the file's interval.

    Returns:
        The columns of "frames" and of "tracks".
    """
    links = tracks.to_frame()
    interval, time_unit = get_frame_interval(layer.axes, frame_interval) or (1.0, "frame")
    time: dict[str, Any] = {"frame_interval": interval, "time_unit": time_unit}
    tables = {
        "frames": summarise_frames(links, layer.frame_count, **time).drop(
            columns="time_frame", errors="ignore"
        ),
        "tracks": summarise_tracks(links, spacing=tracks.spacing, length_unit=tracks.unit, **time),
    }
    return {
        name: {column: table[column].tolist() for column in table} for name, table in tables.items()
    }


def write_track_labels(path: Path, layer: LabelLayer, tracks: Tracks) -> None:
    """Write a label stack in which each region has its `track_id`.

    Args:
        path: The output file.
        layer: The layer that was linked.
        tracks: Its links.
    """
    track_ids = (_get_track_columns(frame, tracks)["track_id"] for frame in layer.iter_frames())
    write_labels(path, layer, lookups=[np.append(0, ids) for ids in track_ids])


def write_layer_ctc(path: Path, layer: LabelLayer, tracks: Tracks) -> None:
    """Write a Cell Tracking Challenge result.

    Args:
        path: The directory to create.
        layer: The layer that was linked.
        tracks: Its links.
    """
    links = tracks.to_frame().assign(label=tracks.rows + 1)
    write_ctc(path, links, (frame.read_labels() for frame in layer.iter_frames()))


def write_layer_geff(
    path: Path, layer: LabelLayer, tracks: Tracks, frame_interval: str | None
) -> None:
    """Write the lineage graph as GEFF.

    Args:
        path: The Zarr group to create.
        layer: The layer that was linked.
        tracks: Its links.
        frame_interval: The setting, which replaces the file's interval.
    """
    from segcore.io.writers.geff import write_geff  # Zarr is slow to import

    interval, time_unit = get_frame_interval(layer.axes, frame_interval) or (1.0, "frame")
    write_geff(
        path,
        tracks.to_frame(),
        spacing=tracks.spacing,
        length_unit=_OME_UNITS[tracks.unit],
        frame_interval=interval,
        time_unit=_OME_UNITS[time_unit],
    )


def _get_track_columns(frame: LabelFrame, tracks: Tracks) -> Table:
    """Return a row for each label 1..N. A label that does not occur has the track ID 0."""
    span = slice(*tracks.links["t"].searchsorted([frame.index, frame.index + 1]))
    table = {}
    for name in ("track_id", "parent_track_id"):
        table[name] = np.zeros(frame.region_count, np.int64)
        table[name][tracks.rows[span]] = tracks.links[name][span]
    return table
