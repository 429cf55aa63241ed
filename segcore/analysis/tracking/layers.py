"""Linking the frames of a label layer."""

import numpy as np

from segcore.analysis.tracking.linking import link_frames
from segcore.core.axes import Axes
from segcore.core.errors import DataError
from segcore.core.labels import LabelLayer
from segcore.core.tracks import Tracks
from segcore.core.units import parse_length


def link_layer(
    layer: LabelLayer, *, max_distance: float | str, max_gap: int, divisions: bool
) -> Tracks:
    """Link a layer's regions through time, reading one frame at a time.

    Args:
        layer: Planes or volumes along T or, if the file names no axis, along its pages.
        max_distance: "auto", a number of pixels along X, or a length such as "10 um".
        max_gap: As in `track_objects`.
        divisions: As in `track_objects`.

    Raises:
        DataError: The layer has no time axis or has another batch axis, or `max_distance` has a
            unit and the image is not calibrated.
    """
    _check_time_axis(layer)
    spacing, unit = _get_spacing(layer.axes, layer.is_volume)
    distance = np.inf
    if not isinstance(max_distance, str):
        distance = max_distance * spacing[-1]
    elif max_distance != "auto":
        if not layer.axes.pixel_size:
            raise DataError(
                f"tracking.max_distance is {max_distance}, but the image has no pixel size; "
                "set `pixel_size`, or give the distance in pixels"
            )
        distance = parse_length(max_distance) * spacing[-1] / layer.axes.pixel_size[1]
    links = link_frames(
        (frame.read_labels() for frame in layer.iter_frames()),
        spacing=spacing,
        max_distance=distance,
        max_gap=max_gap,
        divisions=divisions,
    )
    # The linker is given 1..N, which are the rows of the frames' tables.
    values = [frame.label_values for frame in layer.iter_frames()]
    first_rows = np.cumsum([0, *map(len, values)])[links["t"]]
    rows = links["label"].to_numpy() - 1
    links["label"] = np.concatenate(values)[first_rows + rows]
    return Tracks({name: links[name].to_numpy() for name in links}, rows, spacing, unit)


def _check_time_axis(layer: LabelLayer) -> None:
    batch_axes = "".join(name for name in layer.axes.names if name not in layer.spatial_axes)
    if batch_axes in ("T", "Q"):
        return
    if "T" not in batch_axes:
        raise DataError(
            f"`tracking` needs a time axis, but the image has the axes {layer.axes.names}; save "
            "the movie as one file with a T axis, or join its files with `metadata.pattern`"
        )
    raise DataError(
        f"`tracking` needs one plane or volume for each time point, but the image has the axes "
        f"{layer.axes.names} and each plane is labelled separately; use `objects` with "
        "`planes: auto`, or project Z with `planes: max`"
    )


def _get_spacing(axes: Axes, is_volume: bool) -> tuple[list[float], str]:
    """Return the spacing along ([Z,] Y, X), and its unit: "um" if all are known, or else "px"."""
    if spacing := axes.voxel_size if is_volume else axes.pixel_size:
        return list(spacing), "um"
    return [1.0] * (3 if is_volume else 2), "px"
