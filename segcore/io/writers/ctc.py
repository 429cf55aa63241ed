"""Tracks in the result format of the Cell Tracking Challenge (CTC)."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from segcore.core.tracks import list_edges, relabel_frame


def write_ctc(directory: Path, links: pd.DataFrame, frames: Iterable[np.ndarray]) -> None:
    """Write `res_track.txt` and a `maskNNN.tif` for each frame.

    A CTC track has no gap. The part of a track after a gap therefore gets a new ID, above all
    of `links`, with the part before as its parent. Masks are uint16, as the format specifies,
    or uint32 if an ID exceeds 65535.

    Args:
        directory: The output directory, which must be empty or not exist.
        links: The result of `link_frames` or `track_objects`.
        frames: The label frames that were linked; they are read one at a time.
    """
    segments = _split_at_gaps(links)
    tracks = segments.groupby("track_id").agg(
        first_t=("t", "min"), last_t=("t", "max"), parent=("parent_track_id", "first")
    )
    directory.mkdir(parents=True, exist_ok=True)
    tracks.to_csv(directory / "res_track.txt", sep=" ", header=False)
    dtype = np.uint16 if len(tracks) == 0 or tracks.index.max() < 2**16 else np.uint32
    frame_count = 0
    for t, frame in enumerate(frames):
        mask = relabel_frame(np.asarray(frame), segments, t).astype(dtype)
        path = directory / f"mask{t:03d}.tif"
        tifffile.imwrite(path, mask, photometric="minisblack", compression="zlib")
        frame_count += 1
    # Readers sort the file names as text, so all of them need the same number of digits.
    digit_count = len(str(frame_count - 1))
    if digit_count > 3:
        for t in range(10 ** (digit_count - 1)):
            (directory / f"mask{t:03d}.tif").rename(directory / f"mask{t:0{digit_count}d}.tif")


def _split_at_gaps(links: pd.DataFrame) -> pd.DataFrame:
    """Renumber the tracks. Only the first row of each has its `parent_track_id`."""
    follows_gap = links.groupby("track_id")["t"].diff() > 1
    new_ids = (links["track_id"].max() + follows_gap.cumsum()).where(follows_gap)
    segment_ids = new_ids.groupby(links["track_id"]).ffill().fillna(links["track_id"])
    track_ids = segment_ids.to_numpy(np.int64)
    predecessors, successors = list_edges(links).T
    parent_ids = np.zeros(len(links), np.int64)
    parent_ids[successors] = track_ids[predecessors]
    parent_ids[parent_ids == track_ids] = 0
    return links.assign(track_id=track_ids, parent_track_id=parent_ids)
