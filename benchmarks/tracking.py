"""F1 of links and divisions, and CPU time, on the public label movies.

    python benchmarks/tracking.py DATA/tracks [--split test] [--weights FILE] [--laptrack]

Only the frames of the split are tracked, with labels shuffled in each frame. A division is correct
if the parent and both daughters are. The shipped weights were fitted on the training and
validation splits.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from segcore.analysis.tracking.linking import link_frames
from segcore.training.tracking_movies import SPLITS, Movie, read_movie


def shuffle_labels(movie: Movie) -> tuple[np.ndarray, pd.DataFrame]:
    """Return frames whose labels carry no identity, and their ground truth table."""
    rng = np.random.default_rng(0)
    frames, rows = np.empty_like(movie.frames), []
    for t, frame in enumerate(movie.frames):
        track_ids = np.unique(frame[frame > 0])
        lookup = np.zeros(frame.max() + 1, frame.dtype)
        lookup[track_ids] = 1 + rng.permutation(len(track_ids))
        frames[t] = lookup[frame]
        rows += [(t, int(lookup[i]), i, movie.parents.get(i, 0)) for i in track_ids.tolist()]
    return frames, pd.DataFrame(rows, columns=["t", "label", "track_id", "parent_track_id"])


def list_events(table: pd.DataFrame) -> tuple[set, set]:
    """Return the links and the divisions of a table, with objects as (t, label)."""
    last_objects, successors = {}, defaultdict(set)
    for row in table.sort_values("t").itertuples():
        if source := last_objects.get(row.track_id) or last_objects.get(row.parent_track_id):
            successors[source].add((row.t, row.label))
        last_objects[row.track_id] = (row.t, row.label)
    links = {(source, target) for source, targets in successors.items() for target in targets}
    return links, {(source, *sorted(ends)) for source, ends in successors.items() if len(ends) > 1}


def format_scores(table: pd.DataFrame, ground_truth: pd.DataFrame) -> str:
    """Return the F1 of links and of divisions, with the counts behind them."""
    return "  ".join(
        f"{name} {2 * len(actual & expected) / max(len(actual) + len(expected), 1):.4f} "
        f"({len(actual & expected)} of {len(expected)}, {len(actual - expected)} false)"
        for name, actual, expected in zip(
            ["links", "divisions"], list_events(table), list_events(ground_truth), strict=True
        )
    )


def run_laptrack(frames: np.ndarray) -> pd.DataFrame:
    """Track by overlap, at a cost of 1 minus the covered fraction of the later object."""
    from laptrack import OverLapTrack

    tracker = OverLapTrack(
        cutoff=0.9, splitting_cutoff=0.9, gap_closing_cutoff=0.9, gap_closing_max_frame_count=1
    )
    tracks, splits, _ = tracker.predict_overlap_dataframe(list(frames))
    table = tracks.reset_index().rename(columns={"frame": "t"})
    parents = {row.child_track_id: row.parent_track_id + 1 for row in splits.itertuples()}
    parent_ids = [parents.get(track_id, 0) for track_id in table["track_id"]]
    return table.assign(track_id=table["track_id"] + 1, parent_track_id=parent_ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--split", choices=["training", "validation", "test"], default="test")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--laptrack", action="store_true", help="also run laptrack by overlap")
    arguments = parser.parse_args()
    weights = dict(np.load(arguments.weights)) if arguments.weights else None
    trackers = {"segcore": lambda frames: link_frames(frames, weights=weights)}
    if arguments.laptrack:
        trackers["laptrack"] = run_laptrack
    for name, blocks in SPLITS.items():
        movie = read_movie(arguments.data_directory / name, *blocks[arguments.split])
        frames, ground_truth = shuffle_labels(movie)
        for tracker_name, tracker in trackers.items():
            tracker(frames[:2, -200:, :200])  # imports and compilation are not timed
            start = time.process_time()
            table = tracker(frames)
            seconds = time.process_time() - start
            scores = format_scores(table, ground_truth)
            print(f"{name} {arguments.split} {tracker_name}: {scores}  {seconds:.2f} s CPU")


if __name__ == "__main__":
    main()
