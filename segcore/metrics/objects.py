"""Object counts from one-to-one matching at an intersection over union above 0.5."""

import math
from dataclasses import dataclass, replace

import numpy as np

from segcore.core.label_maps import LabelMap, compute_adjacency
from segcore.core.labels import LabelPlane
from segcore.core.raster import Window
from segcore.io.annotations.ground_truth import GroundTruth
from segcore.regions.overlaps import OverlapTable, compute_overlaps
from segcore.regions.run_length_maps import (
    build_label_map,
    compute_label_areas,
    label_map_components,
)

MAX_OBJECT_AREA_FRACTION = 0.1  # the largest fraction of the image that a packed object covers
MIN_INSTANCE_FRACTION = 0.75  # near 1 in instance datasets, and mostly below 0.5 in photos


@dataclass(frozen=True)
class Sweep:
    """Several segmentations, as lookup tables over a full-resolution base map.

    In `base`, only nodata is 0. Background is the base regions that a lookup maps to 0.
    """

    base: LabelMap  # (height, width)
    lookups: np.ndarray  # (segmentations, base labels + 1)

    @property
    def partitions(self) -> np.ndarray:
        """The lookups with background as an ordinary region, so that only nodata is 0."""
        lookups = self.lookups + 1
        lookups[:, 0] = 0
        return lookups


def build_sweep(
    plane: LabelPlane, base: LabelMap | None = None, lookups: np.ndarray | None = None
) -> Sweep:
    """Represent a plane, or its candidates, with nodata distinct from background.

    Args:
        plane: The selected labels, which define nodata and whether there is background.
        base: The candidates' full-resolution base map, or None for `plane` alone.
        lookups: The candidates' (segmentations, base labels + 1) lookup tables.

    Returns:
        The sweep.
    """
    if base is None or lookups is None:
        base, lookups = (
            plane.labels,
            np.arange(plane.frame.region_count + 1, dtype=np.int32)[None],
        )
    if not plane.has_background:
        return Sweep(base, lookups)

    def shift_labels(window: Window) -> np.ndarray:
        valid = plane.read_valid_mask(window)
        return base[window] + 1 if valid is None else (base[window] + 1) * valid

    return Sweep(build_label_map(shift_labels, base.shape), np.pad(lookups, ((0, 0), (1, 0))))


def count_object_matches(plane: LabelPlane, ground_truth: GroundTruth) -> np.ndarray:
    """Match one plane's objects. A binary mask on either side is split into components.

    Args:
        plane: The predicted labels.
        ground_truth: The plane's ground truth.

    Returns:
        (4,) counts, as in `count_sweep_matches`.
    """
    if plane.frame.region_count == 1:
        components = label_map_components(plane.labels, diagonal=True)[0]
        plane = replace(
            plane.layer, label_maps=[components] * plane.layer.axes.plane_count
        ).get_plane(plane.index)
    return count_sweep_matches(build_sweep(plane), ground_truth)[0]


def count_sweep_matches(
    sweep: Sweep, ground_truth: GroundTruth, table: OverlapTable | None = None
) -> np.ndarray:
    """Match the objects of each segmentation in a sweep.

    Nodata is excluded. A region that overlaps void keeps its whole area, but is not counted if most
    of it is void. If the ground truth has background and a segmentation has none, its largest
    region is treated as background.

    Args:
        sweep: The segmentations.
        ground_truth: The plane's ground truth.
        table: The overlaps of `sweep.base` and `ground_truth.regions`, if already computed.

    Returns:
        (segmentations, 4) counts of matched, true and predicted objects, and the absolute count
        error, each summed over the annotators.
    """
    if table is None or ground_truth.instances is not ground_truth:
        ground_truth = ground_truth.instances
        table = compute_overlaps(sweep.base, ground_truth.regions)
    base_areas = compute_label_areas(sweep.base)
    base_areas[0] = 0
    annotator_count, true_areas = len(ground_truth.regions), table.true_areas
    annotator_of_column = np.repeat(np.arange(annotator_count), np.diff(table.column_offsets))
    is_background = np.concatenate(ground_truth.is_background) & (true_areas > 0)
    is_object = ~is_background & (true_areas > 0)
    true_counts = np.bincount(annotator_of_column[is_object], minlength=annotator_count)

    counts = np.zeros((len(sweep.lookups), 4), np.int64)
    for row, lookup in zip(counts, sweep.lookups, strict=True):
        areas = np.bincount(lookup[: len(base_areas)], base_areas)
        cells = table.merge_regions(lookup)
        column, region, intersections = cells.entry_columns, cells.regions, cells.pixels
        pair = annotator_of_column[column] * len(areas) + region
        labelled_areas = np.bincount(pair, intersections, annotator_count * len(areas)).reshape(
            annotator_count, -1
        )
        is_counted = (labelled_areas > 0) & (2 * labelled_areas >= areas)
        if not areas[0]:
            is_counted[annotator_of_column[is_background], areas.argmax()] = False
        is_match = 2 * intersections > areas[region] + true_areas[column] - intersections
        match_count = np.count_nonzero(is_match & is_object[column] & is_counted.take(pair))
        predicted_counts = is_counted.sum(axis=1)
        row[:] = (
            match_count,
            true_counts.sum(),
            predicted_counts.sum(),
            np.abs(predicted_counts - true_counts).sum(),
        )
    return counts


def is_instance_ground_truth(ground_truth: GroundTruth) -> bool | None:
    """Test whether the first annotator labelled objects instead of partitioning the image.

    The presence of label 0 is not decisive, since regions may be numbered from 0. Most regions must
    be small and touch background or void, or have most of their perimeter on the background.

    Args:
        ground_truth: A plane's ground truth.

    Returns:
        The answer, or None if there are no foreground regions.
    """
    regions, is_background = (
        ground_truth.instances.regions[0],
        ground_truth.instances.is_background[0],
    )
    areas = compute_label_areas(regions)
    is_object = ~is_background
    is_object[0] = False
    if not is_object.any():
        return None
    if not areas[~is_object].any():
        return False
    pairs, lengths = compute_adjacency(regions)
    (label, neighbour), lengths = np.concatenate([pairs, pairs[:, ::-1]]).T, np.tile(lengths, 2)
    edge_labels = np.concatenate(
        [regions[:1, :], regions[-1:, :], regions[:, :1], regions[:, -1:]], axis=None
    )
    perimeters = np.bincount(label, lengths, len(areas)) + np.bincount(
        edge_labels, minlength=len(areas)
    )
    on_background = np.bincount(label, lengths * is_background[neighbour], len(areas))
    touches = np.bincount(label, ~is_object[neighbour], len(areas)) > 0
    is_instance = touches & (areas < MAX_OBJECT_AREA_FRACTION * math.prod(regions.shape)) | (
        2 * on_background > perimeters
    )
    return bool(is_instance[is_object].mean() > MIN_INSTANCE_FRACTION)
