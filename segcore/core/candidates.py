"""The result types of every method: candidate segmentations, and the selection among them."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

# The probability thresholds at which the trained methods produce candidates.
PROBABILITY_LEVELS = np.arange(1, 40) / 40


@dataclass(frozen=True)
class Candidates:
    """Segmentations from fine to coarse, stored as lookups over one working-resolution base map.

    `levels` depends only on the settings, so candidate i has the same level for every image of a
    run. Lookups repeat if an image has fewer distinct segmentations than levels.
    """

    base: np.ndarray  # (height, width) int32, 4-connected regions 1..N, 0 for nodata
    lookups: np.ndarray  # (candidates, N + 1) int32; each sends 0 to 0 and 1..N onto 1..K
    levels: np.ndarray  # (candidates,) the swept parameter, such as K or a threshold
    # (candidates,) criteria, by the value of the setting `select`; the lowest is selected
    curves: dict[str, np.ndarray] = field(default_factory=dict)
    merges: np.ndarray | None = None  # the full hierarchy, if any: base edges in merge order

    @classmethod
    def from_labels(cls, labels: np.ndarray, level: float = 1) -> Self:
        """Wrap one label map as the only candidate.

        Args:
            labels: (height, width) int32 map of 4-connected regions 1..N, with 0 for nodata.
            level: The value of the swept parameter to record for it.

        Returns:
            Candidates with `labels` as the base map and one identity lookup.
        """
        lookups = np.arange(int(labels.max()) + 1, dtype=np.int32)[None]
        return cls(labels, lookups, np.array([level], float))

    def __len__(self) -> int:
        return len(self.lookups)

    def __getitem__(self, index: int) -> np.ndarray:
        """Return the (height, width) label map of candidate `index`."""
        return self.lookups[index].take(self.base)

    @property
    def region_counts(self) -> np.ndarray:
        """The number of regions in each candidate, of shape (candidates,)."""
        return self.lookups.max(axis=1)

    def compute_working_scale(self, shape: tuple[int, int]) -> float:
        """Return the number of working pixels per source pixel, along one axis.

        Args:
            shape: (height, width) of the source image, in pixels.
        """
        return max(self.base.shape) / max(shape)


@dataclass(frozen=True)
class Selection:
    """The selected segmentation, as an (N + 1,) lookup over the candidates' base map."""

    lookup: np.ndarray
    index: int  # the selected candidate; for a cut between candidates, the nearest one
    curve: np.ndarray  # (candidates,) the criterion that was minimised
    # For a cut that is not a candidate: its lookup over the fragments of all tiles.
    pieces: np.ndarray | None = None


def select_lowest(candidates: Candidates, curve: np.ndarray) -> Selection:
    """Select the candidate that minimises a criterion.

    Args:
        candidates: The segmentations, from fine to coarse.
        curve: (candidates,) criterion. NaN counts as infinity, and ties go to the coarser
            candidate.

    Returns:
        The selection, which records `curve`.
    """
    index = len(curve) - 1 - int(np.argmin(np.where(np.isnan(curve), np.inf, curve)[::-1]))
    return Selection(candidates.lookups[index], index, curve)


def select_by_curve(candidates: Candidates, curve: str) -> Selection:
    """Select the candidate that minimises one of the method's own criteria.

    Args:
        candidates: The segmentations, from fine to coarse.
        curve: A key of `candidates.curves`. A single candidate needs no curves.
    """
    if len(candidates) == 1 and not candidates.curves:
        return select_lowest(candidates, np.zeros(1))
    return select_lowest(candidates, candidates.curves[curve])


def select_base_map(candidates: Candidates) -> Selection:
    """Select the base map itself, with no region merged.

    Args:
        candidates: The segmentations, from fine to coarse.

    Returns:
        An identity lookup, with the index of the finest candidate.
    """
    finest = select_lowest(candidates, np.arange(len(candidates), dtype=float))
    return replace(finest, lookup=np.arange(candidates.lookups.shape[1], dtype=np.int32))


def select_nearest_level(candidates: Candidates, level: float) -> Selection:
    """Select the candidate whose swept parameter is closest to `level`.

    Args:
        candidates: The segmentations, from fine to coarse.
        level: The requested value, in the units of `candidates.levels`.
    """
    return select_lowest(candidates, np.abs(candidates.levels - float(level)))
