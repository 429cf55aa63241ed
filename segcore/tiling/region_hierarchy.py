"""Nested partitions of an image: the candidates of `learned` and `deep`."""

import math
from dataclasses import dataclass

import numpy as np

from segcore.tiling.candidates import TiledCandidates
from segcore.tiling.fragments import ALWAYS_MERGE


@dataclass(frozen=True, kw_only=True)
class RegionHierarchy(TiledCandidates):
    """A dendrogram over the fragments. Every valid pixel belongs to a region at every level."""

    heights: np.ndarray  # (merges,) ascending; the logit that each merge's border is a boundary

    def cut_at_level(self, level: float) -> np.ndarray:
        """Return the fragment lookup that keeps the borders whose probability reaches `level`."""
        from segcore.regions.labels import build_merge_lookup

        merge_count = np.searchsorted(self.heights, math.log(level / (1 - level)))
        return build_merge_lookup(self.fragment_count, self.merges[:merge_count])

    def cut_at_region_count(self, region_count: int) -> np.ndarray:
        """Return the fragment lookup that has a given number of regions in each plane.

        Args:
            region_count: The requested number. A plane has more if it has more connected
                components, and fewer if it has fewer superpixels.
        """
        from segcore.regions.labels import build_merge_lookup

        planes = np.searchsorted(self.plane_offsets, self.merges[:, 0]) - 1
        order = np.argsort(planes, kind="stable")
        rank_in_plane = np.empty(len(planes), int)
        first_index_of_plane = np.searchsorted(planes[order], planes[order])
        rank_in_plane[order] = np.arange(len(planes)) - first_index_of_plane
        merge_counts = np.diff(self.plane_offsets) - region_count
        is_applied = (rank_in_plane < merge_counts[planes]) | (self.heights == ALWAYS_MERGE)
        return build_merge_lookup(self.fragment_count, self.merges[is_applied])

    def apply_min_size(self, lookup: np.ndarray, min_size: int) -> np.ndarray:
        """Merge each region of `lookup` below `min_size` source pixels across its lowest border."""
        from segcore.regions.labels import build_merge_lookup, find_spanning_edges

        areas = np.bincount(lookup, self.areas)
        region_count, edges = len(areas) - 1, lookup.take(self.merges)
        applied = edges[find_spanning_edges(region_count, edges, areas, min_size)]
        return build_merge_lookup(region_count, applied).take(lookup)
