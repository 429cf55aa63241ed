"""Each region's parent in a coarser cut of the same hierarchy."""

import numpy as np

from segcore.core.labels import LabelFrame, LabelLayer, Table
from segcore.regions.overlaps import match_by_overlap


def assign_parents(
    segmentation: LabelLayer, run_name: str, cut_names: list[str], **cuts: LabelLayer
) -> LabelLayer:
    """Add the columns `parent` and `parent_method`, which refer to the next coarser cut.

    Args:
        segmentation: A measured layer.
        run_name: Its name among `cut_names`.
        cut_names: The run name of each of `cuts`. Of two cuts with equally many regions, the later
            one counts as the coarser.
        **cuts: All cuts of the hierarchy, in that order.

    Returns:
        The layer with the new columns, or unchanged if it is the coarsest.
    """
    cuts_by_name = dict(zip(cut_names, cuts.values(), strict=True))
    fine_to_coarse = sorted(cut_names, key=lambda name: -cuts_by_name[name].region_count)
    if run_name == fine_to_coarse[-1]:
        return segmentation
    parent_name = fine_to_coarse[fine_to_coarse.index(run_name) + 1]
    frames = zip(segmentation.iter_frames(), cuts_by_name[parent_name].iter_frames(), strict=True)
    tables = (_build_parent_columns(fine, coarse, parent_name) for fine, coarse in frames)
    return segmentation.with_columns(*tables)


def _build_parent_columns(fine: LabelFrame, coarse: LabelFrame, parent_name: str) -> Table:
    # Cuts nest, unless `min_size` has reassigned a small region, so take the largest overlap.
    # The cuts of a volume only keep or drop whole objects, so its planes agree.
    parents = np.append(0, coarse.label_values)[match_by_overlap(fine, coarse)]
    return {"parent": parents, "parent_method": np.full(len(parents), parent_name, object)}
