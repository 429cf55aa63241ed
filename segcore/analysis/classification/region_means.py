"""Per-region means of bands and texture channels, in a single windowed pass over the pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from segcore.analysis.classification.texture import (
    HALO,
    LEVEL_COUNT,
    PATTERN_CHANNEL_COUNT,
    compute_smoothing_pyramid,
    iter_pattern_channels,
)
from segcore.core.label_maps import list_occupied_windows
from segcore.core.labels import LabelFrame, LabelPlane
from segcore.core.parallel import parallel_map
from segcore.core.raster import Raster, Window
from segcore.preprocessing.resampling import find_nearest_valid
from segcore.regions.run_lengths import RunLengths
from segcore.regions.statistics import compute_mean_and_std, compute_moments

_MAX_BAND_GROUPS, _MAX_TEXTURE_GROUPS = 64, 4  # beyond these, neighbouring bands are averaged
_STRIP_VALUES = 2**21  # read at a time, in all bands together


@dataclass(frozen=True)
class RegionMeans:
    """Statistics with one row per region 1..N."""

    areas: np.ndarray
    bands: np.ndarray  # in the file's units
    deviations: np.ndarray  # of the bands
    energies: np.ndarray  # the mean absolute wavelet detail, by band group and level
    patterns: np.ndarray  # for `compute_pattern_features`
    covariances: np.ndarray  # (N, 2, 2), of the pixels' rows and columns


def compute_region_means(frame: LabelFrame, bands: list[int], rgb: bool) -> RegionMeans:
    """Compute the statistics from which classification features are derived.

    Args:
        frame: The labels, with their image. A volume's texture and shape are those in XY.
        bands: Band indices from 0.
        rgb: Whether the bands are grey or RGB, whose texture is measured on their mean.

    Returns:
        The statistics of each region.
    """
    band_groups = np.array_split(np.array(bands), min(len(bands), _MAX_BAND_GROUPS))
    texture_count = 1 if rgb else min(len(band_groups), _MAX_TEXTURE_GROUPS)
    channel_counts = [len(band_groups), LEVEL_COUNT * texture_count, PATTERN_CHANNEL_COUNT, 3]
    totals = np.zeros((frame.region_count + 1, 1 + 2 * sum(channel_counts)))

    def sum_window(plane: LabelPlane, window: Window) -> tuple[np.ndarray, np.ndarray]:
        return _compute_window_moments(plane, window, band_groups, texture_count)

    for plane in frame.iter_planes():
        strips = _iter_strips(plane, len(bands))
        for present, sums in parallel_map(partial(sum_window, plane), strips):
            totals[present] += sums
    means, deviations = (
        np.split(table, np.cumsum(channel_counts)[:-1], axis=1)
        for table in compute_mean_and_std(totals[1:])
    )
    row_variance, column_variance, diagonal_variance = np.square(deviations[3]).T
    covariance = (diagonal_variance - row_variance - column_variance) / 2
    pixel_variance = 1 / 12  # of a unit square
    covariances = np.stack(
        [row_variance + pixel_variance, covariance, covariance, column_variance + pixel_variance],
        axis=1,
    ).reshape(-1, 2, 2)
    return RegionMeans(totals[1:, 0], means[0], deviations[0], means[1], means[2], covariances)


def _iter_strips(segmentation: LabelPlane, band_count: int) -> Iterator[Window]:
    for rows, columns in list_occupied_windows(segmentation.labels):
        height = max(
            2 * HALO, _STRIP_VALUES // ((columns.stop - columns.start) * max(band_count, 3))
        )
        for top in range(rows.start, rows.stop, height):
            yield slice(top, min(top + height, rows.stop)), columns


def _compute_window_moments(
    segmentation: LabelPlane, window: Window, band_groups: list[np.ndarray], texture_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels in `window`, and the pixel count, sums and sums of squares of each."""
    assert segmentation.image, "the label layer has no image"
    runs = RunLengths(segmentation.labels[window])
    present, compact_labels = np.unique(runs.labels, return_inverse=True)
    labels = runs.decode(compact_labels.astype(np.int32))
    rows, columns = (slice(max(span.start - HALO, 0), span.stop + HALO) for span in window)
    top, left = window[0].start - rows.start, window[1].start - columns.start
    inside = np.s_[top : top + labels.shape[0], left : left + labels.shape[1]]
    bands = _average_band_groups(
        segmentation.image.read((rows, columns), plane=segmentation.index), band_groups
    )
    # Squares of very large or very small values would leave the range of float32.
    value_scale = 2.0 ** np.frexp(float(np.abs(bands).max()))[1]

    def sum_moments(channel: np.ndarray, factor: float = 1) -> np.ndarray:
        return compute_moments(labels, channel[None], len(present) - 1) * (1, factor, factor**2)

    tables = [sum_moments(band[inside]) for band in bands]
    brightness = np.zeros((LEVEL_COUNT + 1, *bands.shape[1:]), np.float32)
    for group in np.array_split(bands, texture_count):
        pyramid = compute_smoothing_pyramid(group.mean(axis=0, dtype=np.float64) / value_scale)
        tables += (
            sum_moments(np.abs(fine[inside] - coarse[inside]), value_scale)
            for fine, coarse in pairwise(pyramid)
        )
        brightness += pyramid
    tables += (
        sum_moments(channel[inside], value_scale) for channel in iter_pattern_channels(brightness)
    )
    y, x = np.mgrid[window].astype(np.float32)
    tables += map(sum_moments, (y, x, y + x))
    moments = np.stack(tables, axis=2)
    return present, np.hstack([moments[:, 0, :1], moments[:, 1], moments[:, 2]])


def _average_band_groups(raster: Raster, groups: list[np.ndarray]) -> np.ndarray:
    """Average each group of bands in physical units, filling nodata so that it adds no texture."""
    channels = np.zeros((len(groups), *raster.shape), np.float32)
    if raster.valid is not None and not raster.valid.any():
        return channels
    nearest = None if raster.valid is None else find_nearest_valid(raster.valid)[0]
    for channel, group in zip(channels, groups, strict=True):
        for band in group:
            values = raster.pixels[..., band]
            values = (values if nearest is None else values.take(nearest)).astype(np.float32)
            if raster.scales:
                values *= raster.scales[band]
            if raster.offsets:
                values += raster.offsets[band]
            channel += values / len(group)
    return channels
