"""The rows of tracks.csv and frames.csv."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from segcore.core.tracks import get_spatial_axes


def summarise_tracks(
    links: pd.DataFrame,
    *,
    spacing: Sequence[float] | None = None,
    length_unit: str = "px",
    frame_interval: float = 1.0,
    time_unit: str = "frame",
) -> pd.DataFrame:
    """Compute the rows of tracks.csv. Lengths are in image coordinates, so they include drift.

    Args:
        links: The result of `link_frames`.
        spacing: The pixel spacing along (Y, X) or (Z, Y, X), in `length_unit`. The default is 1.
        length_unit: The suffix of the length columns, such as "um".
        frame_interval: The time between frames, in `time_unit`.
        time_unit: The suffix of the time columns, such as "min".

    Returns:
        One row for each track: `track_id`, `parent_track_id`, `lineage_id` (the ID of its
        earliest ancestor), `daughter_count`, `first_t`, `last_t`, `missed_frame_count`,
        `duration_<time_unit>`, `displacement_<length_unit>` (from the first centroid to the
        last), `path_length_<length_unit>` and `speed_<length_unit>_per_<time_unit>` (path length
        over duration; NaN for a track of one frame).
    """
    positions = links[get_spatial_axes(links)] * (1.0 if spacing is None else np.asarray(spacing))
    positions_by_track = positions.groupby(links["track_id"])
    step_lengths = (positions_by_track.diff() ** 2).sum(axis=1) ** 0.5
    path_lengths = step_lengths.groupby(links["track_id"]).sum()
    offsets = positions_by_track.last() - positions_by_track.first()
    tracks = links.groupby("track_id")
    parent_ids = tracks["parent_track_id"].first()
    first_times, last_times = tracks["t"].min(), tracks["t"].max()
    durations = (last_times - first_times) * frame_interval
    lineage_ids: dict[int, int] = {}
    for track_id, parent_id in parent_ids.items():  # a parent's ID is below its daughters'
        lineage_ids[track_id] = lineage_ids.get(parent_id, track_id)
    columns = {
        "parent_track_id": parent_ids,
        "lineage_id": list(lineage_ids.values()),
        "daughter_count": parent_ids.value_counts().reindex(parent_ids.index, fill_value=0),
        "first_t": first_times,
        "last_t": last_times,
        "missed_frame_count": last_times - first_times + 1 - tracks.size(),
        f"duration_{time_unit}": durations,
        f"displacement_{length_unit}": (offsets**2).sum(axis=1) ** 0.5,
        f"path_length_{length_unit}": path_lengths,
        f"speed_{length_unit}_per_{time_unit}": path_lengths / durations,
    }
    return pd.DataFrame(columns).reset_index()


def summarise_frames(
    links: pd.DataFrame, frame_count: int, *, frame_interval: float = 1.0, time_unit: str = "frame"
) -> pd.DataFrame:
    """Compute the rows of frames.csv.

    Args:
        links: The result of `link_frames` or `track_objects`.
        frame_count: The number of frames, including empty ones.
        frame_interval: The time between frames, in `time_unit`.
        time_unit: The suffix of the time column, such as "min".

    Returns:
        One row for each frame: `t`, `time_<time_unit>`, `count` (of objects), `new_track_count`
        (tracks without a parent that start in it) and `division_count` (divisions whose
        daughters start in it).
    """
    starts = links.drop_duplicates("track_id")
    is_daughter = starts["parent_track_id"] > 0
    events = {
        "count": links,
        "new_track_count": starts[~is_daughter],
        "division_count": starts[is_daughter].drop_duplicates("parent_track_id"),
    }
    times = np.arange(frame_count)
    counts = {name: np.bincount(rows["t"], minlength=frame_count) for name, rows in events.items()}
    return pd.DataFrame({"t": times, f"time_{time_unit}": times * frame_interval, **counts})
