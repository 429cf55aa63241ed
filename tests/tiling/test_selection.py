"""The selection protocol, on four fragments with known results."""

import numpy as np

from segcore.tiling.fragments import ALWAYS_MERGE
from segcore.tiling.instance_set import InstanceSet
from segcore.tiling.region_hierarchy import RegionHierarchy

COMMON_FIELDS = {
    "base": np.int32([[1, 2, 3, 4]]),
    "lookups": np.empty((0, 5), np.int32),
    "levels": np.empty(0),
    "areas": np.array([0, 10, 10, 5, 30]),
    "tile_offsets": np.int32([0, 4]),
    "plane_count": 1,
    "base_fragments": np.arange(5),
    "scale": 1,
}


def test_region_hierarchy_merges_regions():
    merges, heights = np.int32([[1, 2], [3, 4], [2, 3]]), np.float32([ALWAYS_MERGE, 1, 2])
    hierarchy = RegionHierarchy(merges=merges, heights=heights, **COMMON_FIELDS)
    lookup = hierarchy.cut_at_level(0.5)
    assert lookup.tolist() == [0, 1, 1, 2, 3]
    assert hierarchy.cut_at_level(0.8).tolist() == [0, 1, 1, 2, 2]
    assert hierarchy.cut_at_region_count(1).tolist() == [0, 1, 1, 1, 1]
    assert hierarchy.apply_min_size(lookup, 6).tolist() == [0, 1, 1, 2, 2]


def test_instance_set_drops_instances():
    instances = InstanceSet(
        merges=np.int32([[1, 2]]),
        instance_labels=np.int32([0, 1, 1, 2, 3]),
        confidence=np.float32([0, 1, 1, 2, 3]),
        **COMMON_FIELDS,
    )
    lookup = instances.cut_at_level(0.5)
    assert lookup.tolist() == [0, 1, 1, 2, 3]
    assert instances.cut_at_level(0.8).tolist() == [0, 0, 0, 1, 2]
    assert instances.apply_min_size(lookup, 6).tolist() == [0, 1, 1, 0, 2]
