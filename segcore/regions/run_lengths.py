"""Row-wise run-length encoding of label maps. A large image has far fewer runs than pixels."""

from functools import cached_property

import numpy as np


class RunLengths:
    """The maximal row segments over which one or more maps are all constant."""

    def __init__(self, labels: np.ndarray, *other_maps: np.ndarray) -> None:
        """Encode a label map.

        Args:
            labels: (height, width) map to encode.
            *other_maps: Maps of the same shape. A change in any of them also starts a new run.
        """
        is_run_start = np.empty(labels.shape, bool)
        is_run_start[:, :1] = True
        np.not_equal(labels[:, 1:], labels[:, :-1], out=is_run_start[:, 1:])
        for other_map in other_maps:
            is_run_start[:, 1:] |= other_map[:, 1:] != other_map[:, :-1]
        self.shape = labels.shape
        self.starts = np.flatnonzero(is_run_start)  # flat indices, in raster order
        self.lengths = np.diff(self.starts, append=labels.size)
        self.labels = self.sample_starts(labels)

    @cached_property
    def areas(self) -> np.ndarray:
        """The pixel count of each label 0..N, of shape (N + 1,)."""
        return np.bincount(self.labels, self.lengths).astype(np.int64)

    def sample_starts(self, values: np.ndarray) -> np.ndarray:
        """Sample a map at the first pixel of each run.

        Args:
            values: (height, width) map.

        Returns:
            (runs,) values.
        """
        return values.flat[self.starts]

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Expand one value per run into a map.

        Args:
            values: (runs,) values.

        Returns:
            (height, width) map.
        """
        return values.repeat(self.lengths).reshape(self.shape)


def rank_values(values: np.ndarray, ignored: np.ndarray | None = None) -> np.ndarray:
    """Convert arbitrary values to a label map by dense ranking.

    Args:
        values: (height, width) map of any sortable dtype.
        ignored: (height, width) bool mask of the pixels that get label 0.

    Returns:
        (height, width) int32 rank of each pixel among the distinct values, from 1.
    """
    runs = RunLengths(values) if ignored is None else RunLengths(values, ignored)
    included = np.s_[:] if ignored is None else ~runs.sample_starts(ignored)
    run_labels = np.zeros(len(runs.starts), np.int32)
    run_labels[included] = np.unique(runs.labels[included], return_inverse=True)[1] + 1
    return runs.decode(run_labels)
