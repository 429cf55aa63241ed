"""The selection protocol that `RegionHierarchy` and `InstanceSet` implement."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from segcore.core.candidates import Candidates, Selection


@dataclass(frozen=True, kw_only=True)
class TiledCandidates(Candidates, ABC):
    """Candidates over the fragments of all tiles, of which `base` may be only a preview.

    Fragments are numbered from 1, tile after tile. A *fragment lookup* is a (fragment_count + 1,)
    int32 array of each fragment's label, with 0 for background and nodata at index 0. Subclasses
    import `regions.labels` inside their methods, so that reading a cached result loads no Numba.
    """

    merges: np.ndarray  # (merges, 2) edges of a spanning forest of the fragments
    areas: np.ndarray  # (fragment_count + 1,) in source pixels
    tile_offsets: np.ndarray  # (tiles + 1,) the number of fragments before each tile, then in total
    plane_count: int
    base_fragments: np.ndarray  # the fragment of each label of `base`
    scale: float  # working pixels per source pixel

    @abstractmethod
    def cut_at_level(self, level: float) -> np.ndarray:
        """Return the fragment lookup of the segmentation at a probability threshold.

        Args:
            level: The threshold, strictly between 0 and 1. Higher values give fewer regions.
        """

    @abstractmethod
    def apply_min_size(self, lookup: np.ndarray, min_size: int) -> np.ndarray:
        """Return a fragment lookup from which small regions are eliminated.

        Args:
            lookup: The fragment lookup of a segmentation.
            min_size: The minimum area, in source pixels.
        """

    @property
    def fragment_count(self) -> int:
        return int(self.tile_offsets[-1])

    @property
    def plane_offsets(self) -> np.ndarray:
        """The number of fragments before each plane, then in total."""
        tiles_per_plane = (len(self.tile_offsets) - 1) // self.plane_count
        return self.tile_offsets[::tiles_per_plane]

    @property
    def base_is_complete(self) -> bool:
        """Whether `base` contains every fragment."""
        return len(self.base_fragments) == len(self.areas)

    def compute_working_scale(self, shape: tuple[int, int]) -> float:
        """Return the working pixels per source pixel. `shape` is unused."""
        return self.scale

    def get_candidate_lookup(self, index: int) -> np.ndarray:
        """Return the fragment lookup of the candidate at `index`."""
        if self.base_is_complete:
            return self.lookups[index]
        return self.cut_at_level(self.levels[index])

    def get_fragment_lookup(self, selection: Selection) -> np.ndarray:
        """Return the fragment lookup of `selection`, which need not be a candidate."""
        # `pieces` is the name under which stored selections hold their fragment lookup.
        if selection.pieces is None:
            return self.get_candidate_lookup(selection.index)
        return selection.pieces

    def restrict_to_base(self, lookup: np.ndarray) -> np.ndarray:
        """Convert the fragment lookup `lookup` to a lookup over the labels of `base`."""
        if self.base_is_complete:
            return lookup
        from segcore.regions.labels import relabel_sequential

        return relabel_sequential(lookup.take(self.base_fragments))
