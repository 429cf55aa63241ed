"""Operations on a table of links, which has a row for each object in each frame.

Its columns are `t`, `label`, `track_id`, `parent_track_id` (0 for none) and, from `link_frames`,
the centroid in pixels as `z` (in 3D), `y` and `x`. It is sorted by `t`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Tracks:
    """The links of one label layer, in a form that can be cached.

    Attributes:
        links: The columns of the table of links. `label` holds the numbers that files show.
        rows: For each link, the row of its region in the frame's table.
        spacing: The pixel spacing along ([Z,] Y, X), in `unit`.
        unit: "um", or "px" if the image is not calibrated.
    """

    links: dict[str, np.ndarray]
    rows: np.ndarray
    spacing: list[float]
    unit: str

    def to_frame(self) -> pd.DataFrame:
        """Return the table of links."""
        return pd.DataFrame(self.links)


def get_spatial_axes(links: pd.DataFrame) -> list[str]:
    """Return the names of the centroid columns.

    Args:
        links: The result of `link_frames`.

    Returns:
        `["y", "x"]` or `["z", "y", "x"]`.
    """
    return [axis for axis in "zyx" if axis in links]


def relabel_frame(frame: np.ndarray, links: pd.DataFrame, t: int) -> np.ndarray:
    """Replace each label by its track ID.

    Args:
        frame: The (Y, X) or (Z, Y, X) labels of frame `t`, or a window of them.
        links: The result of `link_frames` or `track_objects`, sorted by `t`.
        t: The frame's index.

    Returns:
        uint32 track IDs of the same shape; 0 for background and for labels not in `links`.
    """
    rows = links.iloc[slice(*links["t"].searchsorted([t, t + 1]))]
    track_ids = np.append(rows["track_id"], 0).astype(np.uint32)  # index -1 selects the 0
    return track_ids[pd.Index(rows["label"]).get_indexer(frame.ravel())].reshape(frame.shape)


def list_edges(links: pd.DataFrame) -> np.ndarray:
    """List the edges of the lineage graph.

    Args:
        links: The result of `link_frames` or `track_objects`, sorted by `t`.

    Returns:
        (edge_count, 2) row positions in `links` of each predecessor and its successor.
    """
    rows = pd.Series(np.arange(len(links)), links.index).groupby(links["track_id"])
    predecessors = rows.shift().fillna(links["parent_track_id"].map(rows.last())).to_numpy()
    successors = np.flatnonzero(~np.isnan(predecessors))
    return np.column_stack([predecessors[successors].astype(np.int64), successors])
