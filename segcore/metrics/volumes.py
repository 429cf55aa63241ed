"""Scoring in 3D. A volume's planes are concatenated along the rows into one label map.

Every score that depends only on overlaps is then the 3D score.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from segcore.core.label_maps import LabelMap
from segcore.core.labels import LabelFrame, LabelPlane, create_label_layer
from segcore.core.raster import Window, get_window_shape
from segcore.io.annotations.ground_truth import GroundTruth
from segcore.regions.labels import build_merge_lookup
from segcore.regions.overlaps import compute_overlaps
from segcore.regions.run_length_maps import build_label_map

# Labels are 3D if this fraction of the overlap between adjacent planes has equal values.
_MIN_AGREEMENT = 0.5


class VolumeGroundTruth(GroundTruth):
    """The concatenated planes of a volume's ground truth, with binary masks already split."""

    @property
    def instances(self) -> GroundTruth:
        return self


@dataclass(frozen=True)
class _FrameLabels:
    """A frame's concatenated labels, which also provides its candidates."""

    frame: LabelFrame
    labels: LabelMap

    @property
    def shape(self) -> tuple[int, ...]:
        return self.labels.shape

    def __getitem__(self, window: Window) -> np.ndarray:
        return self.labels[window]

    def max(self) -> int:
        return self.frame.region_count

    def get_all_cuts(self) -> tuple[LabelMap, np.ndarray]:
        tiled_maps: list[Any] = [plane.labels for plane in self.frame.iter_planes()]
        bases, lookups = zip(*(labels.get_all_cuts() for labels in tiled_maps), strict=True)
        base = _concatenate_planes(lambda z, window: bases[z][window], len(bases), bases[0].shape)
        return base, lookups[0]


def concatenate_frame(frame: LabelFrame) -> LabelPlane:
    """Concatenate the planes of a volume.

    Args:
        frame: The volume.

    Returns:
        A plane of the shape (depth × height, width), with the volume's nodata.
    """
    planes, shape = list(frame.iter_planes()), frame.layer.plane_shape

    def read_valid_mask(z: int, window: Window) -> np.ndarray:
        valid = planes[z].read_valid_mask(window)
        return np.ones(get_window_shape(window), bool) if valid is None else valid

    labels = _concatenate_planes(lambda z, window: planes[z].labels[window], len(planes), shape)
    valid = None
    if not all(plane.all_valid for plane in planes):
        valid = _concatenate_planes(read_valid_mask, len(planes), shape)
    layer = create_label_layer(
        _FrameLabels(frame, labels), has_background=frame.layer.has_background, valid=valid
    )
    return layer.get_plane(0)


def protect_single_object(plane: LabelPlane) -> LabelPlane:
    """Declare at least two labels, since a plane with one is split like a binary mask.

    Args:
        plane: A concatenated volume, in which one object has a component for each Z index.
    """
    return replace(plane.layer, region_counts=[max(2, plane.max_label)]).get_plane(0)


def concatenate_ground_truth(planes: Sequence[GroundTruth]) -> GroundTruth | None:
    """Concatenate a volume's ground truth, in which equal values are one object.

    Args:
        planes: The ground truth of each plane. A binary mask is split into 3D components.

    Returns:
        Maps of the shape (depth × height, width); or None if the planes are labelled separately,
        as they are with polygons, with classes, or where only some planes are annotated.
    """
    annotators = []
    for index in range(len(planes[0].regions)):
        if not (annotator := _concatenate_annotator(planes, index)):
            return None
        annotators.append(annotator)
    return VolumeGroundTruth(*zip(*annotators, strict=True))


def _concatenate_annotator(
    planes: Sequence[GroundTruth], index: int
) -> tuple[LabelMap, np.ndarray] | None:
    """Return one annotator's regions and their background flags. Background is the last label."""
    values, is_object, overlaps = [], [], np.zeros(2)
    previous = None
    for plane in planes:
        if plane.values is None:
            return None
        values.append(plane.values[index])
        is_object.append(~plane.is_background[index] & (np.arange(len(values[-1])) > 0))
        if previous is not None:
            above, below, pixels = _list_object_overlaps(previous, plane, index)
            is_equal = values[-2][above] == values[-1][below]
            overlaps += pixels[is_equal].sum(), pixels.sum()
        previous = plane
    distinct = np.unique(np.concatenate([a[b] for a, b in zip(values, is_object, strict=True)]))
    if len(distinct) and overlaps[0] <= _MIN_AGREEMENT * overlaps[1]:
        return None
    if len(distinct) == 1:
        lookups = _link_components(planes, index)
    else:
        lookups = [
            (np.searchsorted(distinct, plane_values) + 1) * flags
            for plane_values, flags in zip(values, is_object, strict=True)
        ]
    background = max(int(lookup.max()) for lookup in lookups) + 1

    def read_window(z: int, window: Window) -> np.ndarray:
        plane = planes[z].instances if len(distinct) == 1 else planes[z]
        lookup = np.where(plane.is_background[index], background, lookups[z]).astype(np.int32)
        return lookup.take(plane.regions[index][window])

    regions = _concatenate_planes(read_window, len(planes), planes[0].regions[index].shape)
    return regions, np.arange(int(regions.max()) + 1) == background


def _link_components(planes: Sequence[GroundTruth], index: int) -> list[np.ndarray]:
    """Return each plane's lookup from its 2D components to the 3D ones, with 0 for the rest."""
    nodes, edges, count, previous = [], [np.empty((0, 2), int)], 0, None
    for plane in (plane.instances for plane in planes):
        is_object = ~plane.is_background[index]
        is_object[0] = False
        nodes.append((count + np.cumsum(is_object)) * is_object)
        count += int(is_object.sum())
        if previous is not None:
            above, below, _ = _list_object_overlaps(previous, plane, index)
            edges.append(np.column_stack([nodes[-2][above], nodes[-1][below]]))
        previous = plane
    lookup = build_merge_lookup(count, np.concatenate(edges))
    return [lookup[plane_nodes] for plane_nodes in nodes]


def _list_object_overlaps(
    first: GroundTruth, second: GroundTruth, index: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the two labels and the pixel count of each overlap of two planes' objects."""
    table = compute_overlaps(first.regions[index], [second.regions[index]])
    rows, columns = table.regions, table.entry_columns
    is_kept = ~first.is_background[index][rows] & ~second.is_background[index][columns]
    return rows[is_kept], columns[is_kept], table.pixels[is_kept]


def _concatenate_planes(
    read_window: Callable[[int, Window], np.ndarray], depth: int, shape: tuple[int, ...]
) -> LabelMap:
    """Build a (depth × height, width) map from `read_window(z, window)`."""
    height, width = shape

    def read_rows(window: Window) -> np.ndarray:
        rows, columns = window
        parts = []
        for z in range(rows.start // height, (rows.stop - 1) // height + 1):
            span = slice(max(rows.start - z * height, 0), min(rows.stop - z * height, height))
            parts.append(read_window(z, (span, columns)))
        return np.concatenate(parts)

    return build_label_map(read_rows, (depth * height, width))
