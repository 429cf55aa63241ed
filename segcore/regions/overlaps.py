"""The sparse contingency table of a segmentation and its ground truths."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numba import njit

from segcore.core.label_maps import LabelMap, encode_pairs, list_occupied_windows, sum_by_pair
from segcore.core.labels import LabelFrame
from segcore.core.parallel import parallel_map
from segcore.core.raster import Window
from segcore.regions.run_lengths import RunLengths


@dataclass(frozen=True)
class OverlapTable:
    """Pixel counts shared by regions and ground-truth regions, in compressed sparse column form.

    There is one column per label of each ground truth. The columns of label 0 (void) are empty.
    """

    regions: np.ndarray  # (entries,) int32, the row (region label) of each entry
    pixels: np.ndarray  # (entries,) int64, the pixel count of each entry
    columns: np.ndarray  # (columns + 1,) the index of each column's first entry
    column_offsets: np.ndarray  # (ground truths + 1,) each ground truth's first column index

    @property
    def entry_columns(self) -> np.ndarray:
        """(entries,) column index of each entry."""
        return np.repeat(np.arange(len(self.columns) - 1), np.diff(self.columns))

    @property
    def true_areas(self) -> np.ndarray:
        """(columns,) pixel count of each column."""
        return np.diff(np.concatenate([[0], np.cumsum(self.pixels)])[self.columns])

    def find_largest_overlaps(self) -> np.ndarray:
        """Return, for each column, the region with the largest overlap, or 0 if it is empty."""
        order = np.argsort(self.pixels, kind="stable")
        largest = np.zeros(len(self.columns) - 1, np.int32)
        largest[self.entry_columns[order]] = self.regions[order]
        return largest

    def merge_regions(self, lookup: np.ndarray) -> OverlapTable:
        """Compute the table of `lookup[labels]` without reading the labels again.

        Args:
            lookup: (regions + 1,) new label of each region; entries mapped to 0 are dropped.

        Returns:
            The table of the merged regions.
        """
        regions, pixels = np.empty_like(self.regions), np.empty_like(self.pixels)
        columns = np.zeros_like(self.columns)
        slots = np.full(int(lookup.max()) + 1, -1)
        relabelled = np.asarray(lookup, np.int32).take(self.regions)
        _sum_duplicate_entries(
            relabelled, self.pixels, self.columns, slots, regions, pixels, columns
        )
        return OverlapTable(
            regions[: columns[-1]], pixels[: columns[-1]], columns, self.column_offsets
        )


def compute_overlaps(labels: LabelMap, ground_truths: Iterable[LabelMap]) -> OverlapTable:
    """Count the overlaps window by window, ignoring pixels that are 0 in either map.

    Args:
        labels: (height, width) region labels.
        ground_truths: Label maps of the same shape.

    Returns:
        The contingency table.
    """
    ground_truths = list(ground_truths)
    column_offsets = np.cumsum(
        [0, *(int(ground_truth.max()) + 1 for ground_truth in ground_truths)]
    )

    def count_window_overlaps(window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        window_labels, keys, pixels = labels[window], [], []
        for column_offset, ground_truth in zip(column_offsets, ground_truths, strict=False):
            runs = RunLengths(ground_truth[window], window_labels)
            regions = runs.sample_starts(window_labels)
            kept = np.flatnonzero((regions > 0) & (runs.labels > 0))
            keys.append(encode_pairs(column_offset + runs.labels[kept], regions[kept]))
            pixels.append(runs.lengths[kept])
        return sum_by_pair(np.concatenate(keys), np.concatenate(pixels))

    window_tables = list(parallel_map(count_window_overlaps, list_occupied_windows(labels)))
    columns, regions, pixels = map(np.concatenate, zip(*window_tables, strict=True))
    if len(window_tables) > 1:
        columns, regions, pixels = sum_by_pair(encode_pairs(columns, regions), pixels)
    starts = np.searchsorted(columns, np.arange(column_offsets[-1] + 1))
    return OverlapTable(regions.astype(np.int32), pixels, starts, column_offsets)


def match_by_overlap(frame: LabelFrame, other: LabelFrame) -> np.ndarray:
    """Find the region of `other` that each region of `frame` overlaps most.

    Args:
        frame: A plane or a volume. Of a volume, the last plane with an overlap decides.
        other: A frame of the same shape.

    Returns:
        (frame.region_count,) labels of `other`, with 0 where there is no overlap.
    """
    matches = np.zeros(frame.region_count + 1, np.int32)
    for plane, other_plane in zip(frame.iter_planes(), other.iter_planes(), strict=True):
        largest = compute_overlaps(other_plane.labels, [plane.labels]).find_largest_overlaps()
        matches[np.flatnonzero(largest)] = largest[largest > 0]
    return matches[1:]


@njit(cache=True)
def _sum_duplicate_entries(
    regions: np.ndarray,
    pixels: np.ndarray,
    columns: np.ndarray,
    slots: np.ndarray,
    new_regions: np.ndarray,
    new_pixels: np.ndarray,
    new_columns: np.ndarray,
) -> None:
    entry_count = 0
    for column in range(len(columns) - 1):
        for entry in range(columns[column], columns[column + 1]):
            region = regions[entry]
            if region == 0:
                continue
            if slots[region] < new_columns[column]:
                slots[region], new_regions[entry_count], new_pixels[entry_count] = (
                    entry_count,
                    region,
                    0,
                )
                entry_count += 1
            new_pixels[slots[region]] += pixels[entry]
        new_columns[column + 1] = entry_count
