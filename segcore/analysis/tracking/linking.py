"""Linking of label frames into tracks, one frame at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from segcore.analysis.tracking.contacts import measure_contacts
from segcore.analysis.tracking.detections import Detections, extract_detections
from segcore.analysis.tracking.features import FramePair
from segcore.analysis.tracking.matching import match_pair
from segcore.analysis.tracking.motion import Motion, measure_separation
from segcore.analysis.tracking.network import load_weights
from segcore.analysis.tracking.sources import advance_sources, create_sources
from segcore.core.errors import DataError, UsageError

TRACK_COLUMNS = ["t", "label", "track_id", "parent_track_id"]


def track_objects(
    labels: Iterable[ArrayLike],
    *,
    spacing: Sequence[float] | None = None,
    max_distance: float | Literal["auto"] = "auto",
    max_gap: int = 2,
    divisions: bool = True,
) -> pd.DataFrame:
    """Link labelled objects through time.

    Args:
        labels: A TYX or TZYX integer array, or an iterable of its frames; 0 is background.
            Label values need not correspond between frames.
        spacing: The pixel spacing along (Y, X) or (Z, Y, X), in one unit. The default is 1.
        max_distance: The maximum centroid displacement per frame, including stage drift, in the
            unit of `spacing`. With "auto", the scale of motion is estimated for each frame.
        max_gap: The maximum number of consecutive frames in which a track has no object.
        divisions: Whether a track can end in two daughter tracks.

    Returns:
        One row for each object in each frame, sorted by `t` and `label`, with `track_id`
        (from 1) and `parent_track_id` (0 for none).
    """
    links = link_frames(
        labels, spacing=spacing, max_distance=max_distance, max_gap=max_gap, divisions=divisions
    )
    return links[TRACK_COLUMNS]


def link_frames(
    frames: Iterable[ArrayLike],
    *,
    spacing: Sequence[float] | None = None,
    max_distance: float | Literal["auto"] = "auto",
    max_gap: int = 2,
    divisions: bool = True,
    weights: Mapping[str, np.ndarray] | None = None,
) -> pd.DataFrame:
    """Link objects as `track_objects` does, and also return their centroids.

    Each frame is read once, in order. Earlier frames are held only as run-length masks.

    Args:
        frames: (Y, X) or (Z, Y, X) integer label frames of one shape.
        spacing: As in `track_objects`.
        max_distance: As in `track_objects`.
        max_gap: As in `track_objects`.
        divisions: As in `track_objects`.
        weights: Network weights to use instead of the shipped ones.

    Returns:
        The table of `track_objects`, with the centroid in pixels as `z` (in 3D), `y` and `x`.

    Raises:
        UsageError: If `spacing`, `max_distance` or `max_gap` is invalid.
        DataError: If there is no frame, or a frame has an invalid shape, dtype or label.
    """
    if max_distance != "auto" and not (isinstance(max_distance, Real) and max_distance > 0):
        raise UsageError(f"max_distance must be 'auto' or positive, not {max_distance!r}.")
    if not isinstance(max_gap, Integral) or max_gap < 0:
        raise UsageError(f"max_gap must be a non-negative integer, not {max_gap!r}.")
    match = partial(
        match_pair,
        weights=weights or load_weights(),
        max_distance=np.inf if max_distance == "auto" else float(max_distance),
        divisions=divisions,
    )
    labels, centroids, predecessor_rows = [], [], []
    for targets, rows in iterate_links(_read_frames(frames, spacing), match, max_gap):
        labels.append(targets.labels.astype(np.int64))
        centroids.append(targets.centroids / targets.spacing)
        predecessor_rows.append(rows)
    if not labels:
        raise DataError("Tracking needs at least one frame, but there is none.")
    track_ids, parent_ids = _assign_track_ids(np.concatenate(predecessor_rows))
    times = np.repeat(np.arange(len(labels)), [len(values) for values in labels])
    columns = [times, np.concatenate(labels), track_ids, parent_ids, *np.vstack(centroids).T]
    names = [*TRACK_COLUMNS, *"zyx"[-centroids[0].shape[1] :]]
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def iterate_links(
    frames: Iterable[Detections],
    match: Callable[[FramePair], tuple[np.ndarray, Motion]],
    max_gap: int,
) -> Iterator[tuple[Detections, np.ndarray]]:
    """Match each frame to the open track ends.

    Args:
        frames: The objects of each frame.
        match: Returns each target's source index (or -1) and the motion.
        max_gap: As in `track_objects`.

    Yields:
        The objects of a frame and their predecessors, as indices into the concatenation of all
        frames' objects (-1 for none).
    """
    sources, first_row = None, 0
    for targets in frames:
        count = len(targets.labels)
        contacts = measure_contacts(targets) if count else csr_array((0, 0))
        predecessors = predecessor_rows = np.full(count, -1)
        if sources is None or not len(sources.rows):
            sources = create_sources(targets, contacts, first_row)
        else:
            flow, step_length = np.zeros_like(sources.centroids), sources.step_length
            if count:
                pair = FramePair(sources, targets, contacts, measure_separation(targets))
                predecessors, motion = match(pair)
                flow, step_length = motion.flow, motion.step_length
                predecessor_rows = np.where(predecessors >= 0, sources.rows[predecessors], -1)
            sources = advance_sources(
                sources,
                targets,
                contacts,
                predecessors,
                flow=flow,
                step_length=step_length,
                first_row=first_row,
                max_gap=max_gap,
            )
        first_row += count
        yield targets, predecessor_rows


def _read_frames(
    frames: Iterable[ArrayLike], spacing: Sequence[float] | None
) -> Iterator[Detections]:
    for t, frame in enumerate(map(np.asarray, frames)):
        if t == 0:
            shape = frame.shape
            if frame.ndim not in (2, 3) or not frame.size:
                raise DataError(f"Tracking needs TYX or TZYX labels; a frame has shape {shape}.")
            steps = np.ones(frame.ndim) if spacing is None else np.asarray(spacing, float)
            if steps.shape != (frame.ndim,) or not (np.isfinite(steps) & (steps > 0)).all():
                raise UsageError(f"spacing must be {frame.ndim} positive numbers, not {spacing}.")
        if frame.shape != shape:
            raise DataError(f"Frame {t} has shape {frame.shape}, but frame 0 has shape {shape}.")
        yield extract_detections(frame, steps)


def _assign_track_ids(predecessor_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's track ID and parent track ID. Tracks are numbered by their first row."""
    has_predecessor = predecessor_rows >= 0
    row_count = len(predecessor_rows)
    successor_counts = np.bincount(predecessor_rows[has_predecessor], minlength=row_count)
    is_start = ~has_predecessor | (successor_counts[predecessor_rows] > 1)
    track_ids = np.cumsum(is_start)
    for row in np.flatnonzero(~is_start):
        track_ids[row] = track_ids[predecessor_rows[row]]
    parent_ids = np.where(has_predecessor, track_ids[predecessor_rows], 0)[is_start]
    return track_ids, parent_ids[track_ids - 1]
