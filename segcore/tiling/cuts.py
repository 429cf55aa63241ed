"""Selectors for tiled candidates. They read no pixels."""

from dataclasses import replace

import numpy as np

from segcore.core.candidates import Selection, select_lowest
from segcore.tiling.candidates import TiledCandidates
from segcore.tiling.region_hierarchy import RegionHierarchy


def select_region_count(candidates: RegionHierarchy, regions: int) -> Selection:
    """Select the cut that has a given number of regions in each plane.

    Args:
        candidates: The hierarchy.
        regions: The number of regions; see `RegionHierarchy.cut_at_region_count`.

    Returns:
        The cut, with the index of the candidate whose region count is nearest.
    """
    nearest = select_lowest(candidates, np.abs(candidates.region_counts - float(regions)))
    return _replace_lookup(candidates, nearest, candidates.cut_at_region_count(regions))


def remove_small_regions(
    candidates: TiledCandidates, selection: Selection, min_size: int
) -> Selection:
    """Drop the small objects of a selection, or merge its small regions into neighbours.

    Args:
        candidates: The candidates that `selection` refers to.
        selection: The segmentation to filter.
        min_size: The minimum area, in source pixels.
    """
    lookup = candidates.apply_min_size(candidates.get_fragment_lookup(selection), min_size)
    return _replace_lookup(candidates, selection, lookup)


def _replace_lookup(
    candidates: TiledCandidates, selection: Selection, fragment_lookup: np.ndarray
) -> Selection:
    base_lookup = candidates.restrict_to_base(fragment_lookup)
    return replace(selection, lookup=base_lookup, pieces=fragment_lookup)
