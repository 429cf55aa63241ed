"""Additive per-region statistics: the row of a merged region is the sum of its parts' rows."""

from math import prod

import numpy as np
from numba import njit


def compute_sums(labels: np.ndarray, channels: np.ndarray, max_label: int) -> np.ndarray:
    """Compute the area and the channel sums of each region.

    Args:
        labels: A label map of any shape.
        channels: (channels, *labels.shape) values.
        max_label: The highest label to allocate a row for; at least `labels.max()`.

    Returns:
        (max_label + 1, 1 + channels) float64 table: the area in pixels, then each channel's sum.
    """
    table = np.zeros((max_label + 1, 1 + len(channels)))
    _accumulate_sums(*_flatten_pixels(labels, channels), table)
    return table


def compute_moments(labels: np.ndarray, channels: np.ndarray, max_label: int) -> np.ndarray:
    """Compute the raw moments of order 0, 1 and 2 of each region's channel values.

    Args:
        labels: A label map of any shape.
        channels: (channels, *labels.shape) values.
        max_label: The highest label to allocate a row for; at least `labels.max()`.

    Returns:
        (max_label + 1, 1 + 2 * channels) float64 table: the columns of `compute_sums`, then each
        channel's sum of squares.
    """
    table = np.zeros((max_label + 1, 1 + 2 * len(channels)))
    _accumulate_moments(*_flatten_pixels(labels, channels), table)
    return table


def compute_mean_and_std(moment_table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute each region's mean and standard deviation per channel.

    Args:
        moment_table: (regions, 1 + 2 * channels) result of `compute_moments`.

    Returns:
        Two (regions, channels) arrays. Both are zero for an empty region.
    """
    averages = moment_table[:, 1:] / np.maximum(moment_table[:, :1], 1)
    mean, mean_square = np.split(averages, 2, axis=1)
    return mean, np.sqrt(np.maximum(mean_square - mean**2, 0))


def compute_histograms(
    labels: np.ndarray, bin_indices: np.ndarray, max_label: int, bin_count: int
) -> np.ndarray:
    """Compute a histogram for each region.

    Args:
        labels: A label map of any shape.
        bin_indices: Integers in 0..`bin_count` - 1, of shape `labels.shape` or (channels,
            *labels.shape).
        max_label: The highest label to allocate a row for; at least `labels.max()`.
        bin_count: The number of bins.

    Returns:
        int32 pixel counts, of shape (max_label + 1, bin_count) or (max_label + 1, channels,
        bin_count).
    """
    channel_shape = bin_indices.shape[: bin_indices.ndim - labels.ndim]
    flat_indices = np.ascontiguousarray(bin_indices).reshape(prod(channel_shape), labels.size)
    table = np.zeros((max_label + 1, len(flat_indices), bin_count), np.int32)
    _accumulate_histograms(np.ascontiguousarray(labels, np.int32).ravel(), flat_indices, table)
    return table.reshape(max_label + 1, *channel_shape, bin_count)


def sum_rows_by_label(table: np.ndarray, lookup: np.ndarray) -> np.ndarray:
    """Sum the rows of a table that have the same label.

    Args:
        table: (rows, columns) additive statistics.
        lookup: (rows,) output row of each input row. -1 drops the row.

    Returns:
        (lookup.max() + 1, columns) sums, with the dtype of `table`.
    """
    totals = np.zeros((int(lookup.max(initial=-1)) + 1, table.shape[1]), table.dtype)
    _accumulate_rows(np.ascontiguousarray(table), np.ascontiguousarray(lookup, np.int32), totals)
    return totals


def _flatten_pixels(labels: np.ndarray, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    flat_channels = np.ascontiguousarray(channels, np.float32).reshape(len(channels), labels.size)
    return np.ascontiguousarray(labels, np.int32).ravel(), flat_channels


@njit(cache=True)
def _accumulate_sums(labels: np.ndarray, channels: np.ndarray, table: np.ndarray) -> None:
    for pixel in range(len(labels)):
        label = np.uint32(labels[pixel])
        table[label, 0] += 1
        for channel in range(len(channels)):
            table[label, np.uint64(1 + channel)] += channels[channel, pixel]


@njit(cache=True)
def _accumulate_moments(labels: np.ndarray, channels: np.ndarray, table: np.ndarray) -> None:
    # Accumulating over each run of equal labels keeps the totals in registers.
    start = 0
    while start < len(labels):
        label, stop = labels[start], start + 1
        while stop < len(labels) and labels[stop] == label:
            stop += 1
        table[label, 0] += stop - start
        for channel in range(len(channels)):
            total = squares = 0.0
            for pixel in range(start, stop):
                value = np.float64(channels[channel, np.uint64(pixel)])
                total += value
                squares += value * value
            table[label, 1 + channel] += total
            table[label, 1 + len(channels) + channel] += squares
        start = stop


@njit(cache=True)
def _accumulate_histograms(labels: np.ndarray, bin_indices: np.ndarray, table: np.ndarray) -> None:
    # Channels are the inner loop because consecutive pixels mostly share a bin, so within one
    # channel each increment would wait for the previous one.
    for pixel in range(len(labels)):
        for channel in range(len(bin_indices)):
            table[np.uint32(labels[pixel]), channel, bin_indices[channel, pixel]] += 1


@njit(cache=True)
def _accumulate_rows(table: np.ndarray, lookup: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(table)):
        if lookup[row] >= 0:
            for column in range(table.shape[1]):
                totals[np.uint32(lookup[row]), column] += table[row, column]
