"""The rows of frames.csv, which counts the regions of each plane or volume of a stack."""

from typing import Any

from segcore.core.axes import Axes
from segcore.core.labels import LabelLayer
from segcore.core.units import parse_duration

type Columns = dict[str, list[Any]]


def get_frame_interval(axes: Axes, frame_interval: str | None) -> tuple[float, str] | None:
    """Return the time between frames and its unit, or None if it is unknown.

    Args:
        axes: The image's axes.
        frame_interval: The setting, such as "5 min", which replaces the spacing of the T axis.
    """
    if frame_interval:
        return parse_duration(frame_interval)
    return (axes.spacing["T"], "s") if "T" in axes.spacing else None


def add_stack_tables(
    row: dict[str, Any],
    segmentation: LabelLayer,
    frame_interval: str | None,
    track_tables: dict[str, Columns] | None = None,
) -> dict[str, Any]:
    """Attach an image's rows of frames.csv and tracks.csv to its row of per_image.csv.

    Args:
        row: The result of `summarise_regions`.
        segmentation: The layer that it describes.
        frame_interval: The setting.
        track_tables: The result of `build_track_tables`, if the layer is tracked.

    Returns:
        `row` with the columns of each table under "stack_tables"; unchanged for a single frame.
    """
    if segmentation.frame_count == 1:
        return row
    frames = list(segmentation.iter_frames())
    columns: Columns = {
        name: [frame.position[name] for frame in frames] for name in frames[0].position
    }
    if track_tables:
        return row | {"stack_tables": track_tables | {"frames": columns | track_tables["frames"]}}
    times = columns.get("plane" if segmentation.axes.names == "QYX" else "t")
    if times and (interval := get_frame_interval(segmentation.axes, frame_interval)):
        columns[f"time_{interval[1]}"] = [t * interval[0] for t in times]
    columns["count"] = [frame.region_count for frame in frames]
    return row | {"stack_tables": {"frames": columns}}
