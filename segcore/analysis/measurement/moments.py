"""The per-region sums that measurements derive from. They are accumulated window by window."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numba import njit

from segcore.core.georeferencing import PixelMetric

HALO = 2  # the pixels around a window that its perimeters depend on
# The indices of the last axis of `Moments.statistics`. SQUARED_DEVIATION is the sum of the squared
# differences from the mean.
SUM, SQUARED_DEVIATION, MIN, MAX = range(4)


@dataclass(frozen=True)
class Moments:
    """Accumulated sums, with one row for each region.

    Attributes:
        areas: (regions,) pixel counts.
        statistics: (regions, 2 + bands, 4) statistics of the row index, the column index and each
            band.
        cross_deviations: (regions,) sums of the products of the row and column deviations.
        perimeter_steps: (regions, 3) weighted counts of horizontal, vertical and diagonal steps.
        physical_areas: (regions,) areas in the metric's unit. 0 unless pixels vary in area.
    """

    areas: np.ndarray
    statistics: np.ndarray
    cross_deviations: np.ndarray
    perimeter_steps: np.ndarray
    physical_areas: np.ndarray

    @classmethod
    def create_empty(cls, region_count: int, band_count: int) -> Self:
        """Create the moments of regions that have no pixels yet.

        Args:
            region_count: The number of rows.
            band_count: The number of image bands; 0 without an image.
        """
        return cls(
            areas=np.zeros(region_count, np.int64),
            statistics=np.zeros((region_count, 2 + band_count, 4)),
            cross_deviations=np.zeros(region_count),
            perimeter_steps=np.zeros((region_count, 3)),
            physical_areas=np.zeros(region_count),
        )

    @property
    def centroids(self) -> np.ndarray:
        """(2, regions) mean row and column indices."""
        return self.statistics[:, :2, SUM].T / np.maximum(self.areas, 1)

    def accumulate_rows(self, rows: np.ndarray, other: Moments) -> None:
        """Add moments in place, by the numerically stable update of Chan, Golub and LeVeque.

        Args:
            rows: Distinct row indices, one for each row of `other`.
            other: The moments of further pixels of those regions.
        """
        areas, merged = self.areas[rows], other.statistics.copy()
        self.cross_deviations[rows] += other.cross_deviations
        shared = np.flatnonzero(areas)  # the regions that have pixels on both sides
        if shared.size:
            previous = self.statistics[rows[shared]]
            own_areas, other_areas = areas[shared, None], other.areas[shared, None]
            with np.errstate(over="ignore", invalid="ignore"):
                delta = previous[..., SUM] / own_areas - merged[shared, :, SUM] / other_areas
                weighted_delta = delta * (own_areas * (other_areas / (own_areas + other_areas)))
                merged[shared, :, SQUARED_DEVIATION] += (
                    previous[..., SQUARED_DEVIATION] + weighted_delta * delta
                )
            merged[shared, :, SUM] += previous[..., SUM]
            merged[shared, :, MIN] = np.minimum(merged[shared, :, MIN], previous[..., MIN])
            merged[shared, :, MAX] = np.maximum(merged[shared, :, MAX], previous[..., MAX])
            self.cross_deviations[rows[shared]] += weighted_delta[:, 0] * delta[:, 1]
        self.statistics[rows] = merged
        self.areas[rows] += other.areas
        self.perimeter_steps[rows] += other.perimeter_steps
        self.physical_areas[rows] += other.physical_areas


def extract_sorted_runs(padded: np.ndarray) -> np.ndarray:
    """Run-length encode the nonzero labels of a window.

    Args:
        padded: The window's int32 labels, with `HALO` more pixels on each side.

    Returns:
        (runs, 4) label, row, first column and last column, relative to the window and sorted by
        label and row.
    """
    runs = _encode_runs(padded)
    return runs.take(np.argsort(runs[:, 0], kind="stable"), axis=0)


def compute_window_moments(
    padded: np.ndarray,
    runs: np.ndarray,
    pixels: np.ndarray,
    origin: tuple[int, int],
    metric: PixelMetric | None,
) -> tuple[np.ndarray, Moments]:
    """Compute the moments of the regions in one window.

    Args:
        padded: The window's int32 labels, with `HALO` more pixels on each side.
        runs: `extract_sorted_runs(padded)`.
        pixels: The window's (height, width, bands) values.
        origin: The row and column of the window's first pixel in the plane.
        metric: The physical size of pixels, if known.

    Returns:
        The labels that occur in the window, ascending, and their moments.
    """
    first_runs = np.flatnonzero(np.diff(runs[:, 0], prepend=0))
    offsets = np.append(first_runs, len(runs))  # region i has runs[offsets[i] : offsets[i + 1]]
    moments = Moments.create_empty(len(first_runs), pixels.shape[2])
    _sum_positions(
        runs, offsets, *origin, moments.areas, moments.statistics, moments.cross_deviations
    )
    _sum_intensities(runs, offsets, _convert_for_kernel(pixels), moments.statistics)
    _sum_perimeter_steps(runs, offsets, padded, moments.perimeter_steps)
    if metric and not metric.is_uniform and len(runs):
        _, rows, first, last = runs.T
        pixel_areas = metric.compute_pixel_areas(rows + origin[0], (first + last) / 2 + origin[1])
        moments.physical_areas[:] = np.add.reduceat(pixel_areas * (last - first + 1), first_runs)
    return runs[first_runs, 0], moments


def find_labels_beside_nodata(padded: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Return the labels that share a pixel edge with a window's nodata.

    Args:
        padded: The window's int32 labels, with `HALO` more pixels on each side.
        valid: The window's bool mask, or None if every pixel has data.
    """
    if valid is None:
        return np.empty(0, np.int32)
    nodata = np.pad(~valid, HALO).view(np.uint8)
    is_adjacent = cv2.dilate(nodata, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))).view(bool)
    return np.unique(padded[is_adjacent & (padded > 0)])


def _convert_for_kernel(pixels: np.ndarray) -> np.ndarray:
    """Convert to one layout and one of five dtypes, since Numba compiles a kernel for each."""
    is_common_dtype = pixels.dtype in (np.uint8, np.uint16, np.int16, np.float32)
    view = np.ascontiguousarray(pixels, None if is_common_dtype else np.float64).view()
    view.flags.writeable = False
    return view


@njit(cache=True, nogil=True)
def _encode_runs(padded: np.ndarray) -> np.ndarray:
    height, width = padded.shape[0] - 2 * HALO, padded.shape[1] - 2 * HALO
    max_run_count = height
    for y in range(height):
        row = padded[y + HALO, HALO:]
        for x in range(width - 1):
            max_run_count += row[x] != row[x + 1]
    runs, count = np.empty((max_run_count, 4), np.int32), 0
    for y in range(height):
        row, first = padded[y + HALO, HALO:], 0
        for x in range(width):
            if row[x] != row[x + 1] or x == width - 1:
                runs[count, 0], runs[count, 1], runs[count, 2], runs[count, 3] = row[x], y, first, x
                count += row[x] != 0  # a run of label 0 is overwritten by the next
                first = x + 1
    return runs[:count]


@njit(cache=True, nogil=True)
def _sum_positions(
    runs: np.ndarray,
    offsets: np.ndarray,
    top: int,
    left: int,
    areas: np.ndarray,
    statistics: np.ndarray,
    cross_deviations: np.ndarray,
) -> None:
    """Fill in the areas and the statistics of the row and column indices."""
    for region in range(len(areas)):
        start, stop = offsets[region], offsets[region + 1]
        y0, x0 = runs[start, 1], runs[start, 2]
        min_x, max_x = x0, x0
        area = sum_y = sum_x = sum_yy = sum_xx = sum_yx = 0.0
        for run in range(start, stop):
            first, last = runs[run, 2], runs[run, 3]
            length, y, x = last - first + 1.0, runs[run, 1] - y0, (first + last) / 2 - x0
            area, sum_y, sum_x = area + length, sum_y + length * y, sum_x + length * x
            sum_yy, sum_yx = sum_yy + length * y * y, sum_yx + length * y * x
            sum_xx += length * x * x + length * (length * length - 1) / 12
            min_x, max_x = min(min_x, first), max(max_x, last)
        areas[region], cross_deviations[region] = area, sum_yx - sum_y * sum_x / area
        rows, columns = statistics[region, 0], statistics[region, 1]
        rows[SUM] = sum_y + area * (y0 + top)
        rows[SQUARED_DEVIATION] = sum_yy - sum_y * sum_y / area
        rows[MIN], rows[MAX] = y0 + top, runs[stop - 1, 1] + top
        columns[SUM] = sum_x + area * (x0 + left)
        columns[SQUARED_DEVIATION] = sum_xx - sum_x * sum_x / area
        columns[MIN], columns[MAX] = min_x + left, max_x + left


@njit(cache=True, nogil=True, fastmath={"reassoc", "nsz", "nnan"})
def _sum_intensities(
    runs: np.ndarray, offsets: np.ndarray, pixels: np.ndarray, statistics: np.ndarray
) -> None:
    """Fill in the statistics of each band."""
    for region in range(len(statistics)):
        start, stop = offsets[region], offsets[region + 1]
        for band in range(pixels.shape[2]):
            # Subtracting one of the region's own values keeps precision under a large offset.
            minimum = maximum = pixels[runs[start, 1], runs[start, 2], band]
            shift, area, total, total_squares = np.float64(minimum), 0, 0.0, 0.0
            for run in range(start, stop):
                row = pixels[runs[run, 1]]
                area += runs[run, 3] - runs[run, 2] + 1
                for x in range(np.uint64(runs[run, 2]), np.uint64(runs[run, 3] + 1)):
                    value = row[x, band]
                    minimum, maximum = min(minimum, value), max(maximum, value)
                    total += value - shift
                    total_squares += (value - shift) ** 2
            output = statistics[region, 2 + band]
            output[SUM] = total + area * shift
            output[SQUARED_DEVIATION] = total_squares - total * total / area
            output[MIN], output[MAX] = minimum, maximum


def _build_step_weights() -> np.ndarray:
    """Build the perimeter weights of Benkrid and Crookes, as in scikit-image, split by direction.

    The first three indices count a border pixel's horizontal, vertical and diagonal neighbours on
    the border. The last index is the direction, in the same order.
    """
    weights = np.zeros((3, 3, 5, 3))
    for index in np.ndindex(3, 3, 5):
        horizontal, vertical, diagonal = index
        axial = horizontal + vertical
        if axial in (2, 3) and diagonal < 3:
            weights[index] = horizontal / axial, vertical / axial, 0
        elif axial == 1 and diagonal in (1, 2):
            weights[index] = horizontal / 2, vertical / 2, 0.5
        elif (axial, diagonal) in ((0, 2), (1, 3)):
            weights[index] = 0, 0, 1
    return weights


_STEP_WEIGHTS = _build_step_weights()


@njit(cache=True, nogil=True)
def _sum_perimeter_steps(
    runs: np.ndarray, offsets: np.ndarray, padded: np.ndarray, steps: np.ndarray
) -> None:
    """Add each border pixel's `_STEP_WEIGHTS` to its region's row of `steps`."""
    border = np.zeros(padded.shape, np.int32)  # a pixel's label if a 4-neighbour differs, else 0
    for y in range(1, len(padded) - 1):
        above, row, below, output = padded[y - 1, 1:], padded[y], padded[y + 1, 1:], border[y, 1:]
        for x in range(len(row) - 2):
            label = row[x + 1]
            differs = (
                (above[x] ^ label) | (below[x] ^ label) | (row[x] ^ label) | (row[x + 2] ^ label)
            )
            output[x] = label if differs else 0
    for region in range(len(steps)):
        for run in range(offsets[region], offsets[region + 1]):
            label, y = runs[run, 0], runs[run, 1] + HALO
            above, row, below = border[y - 1], border[y], border[y + 1]
            for x in range(runs[run, 2] + HALO, runs[run, 3] + HALO + 1):
                if row[np.uint64(x)]:
                    horizontal = (row[x - 1] == label) + (row[x + 1] == label)
                    vertical = (above[x] == label) + (below[x] == label)
                    diagonal = (above[x - 1] == label) + (above[x + 1] == label)
                    diagonal += (below[x - 1] == label) + (below[x + 1] == label)
                    for direction in range(3):
                        weight = _STEP_WEIGHTS[horizontal, vertical, diagonal, direction]
                        steps[region, direction] += weight
