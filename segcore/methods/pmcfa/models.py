"""Histogram models of classes and regions: one per channel, with channels assumed independent."""

import numpy as np
from numba import njit

from segcore.methods.pmcfa.channels import BIN_COUNT, Channels
from segcore.regions.statistics import compute_histograms

BIN_SIGMA = 0.7  # standard deviation of the smoothing kernel, in bins
# The weight of a uniform mixture component, which bounds the cost of an outlier cell.
UNIFORM_FRACTION = 0.2


def compute_channel_histograms(labels: np.ndarray, channels: Channels) -> np.ndarray:
    """Compute each region's histogram of every channel.

    Args:
        labels: (rows, columns) label map of cells, with maximum N.
        channels: The quantised features.

    Returns:
        (N + 1, channels, BIN_COUNT) cell counts.
    """
    return compute_histograms(labels, channels.bin_indices, int(labels.max()), BIN_COUNT)


def smooth_histograms(counts: np.ndarray) -> np.ndarray:
    """Smooth histograms with a Gaussian kernel and a uniform component, so that no bin is empty.

    The operation is linear and preserves totals, so smoothed histograms can still be added.

    Args:
        counts: (..., BIN_COUNT) histograms.

    Returns:
        float64 histograms of the same shape.
    """
    bins = np.arange(BIN_COUNT)
    kernel = np.exp(-0.5 * ((bins[:, None] - bins) / BIN_SIGMA) ** 2)
    row_sums = kernel.sum(axis=1, keepdims=True)
    kernel = (1 - UNIFORM_FRACTION) * kernel / row_sums + UNIFORM_FRACTION / BIN_COUNT
    return (counts.reshape(-1, BIN_COUNT) @ kernel).reshape(counts.shape)


def compute_bin_costs(counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the weighted negative log likelihood of each bin under each model.

    Args:
        counts: (models, channels, BIN_COUNT) unsmoothed histograms.
        weights: (channels,) likelihood weights.

    Returns:
        Costs in nats, with the shape of `counts`.
    """
    models = smooth_histograms(counts)
    return -weights[:, None] * np.log(models / models.sum(axis=-1, keepdims=True))


def compute_cell_costs(channels: Channels, counts: np.ndarray) -> np.ndarray:
    """Compute the weighted negative log likelihood of each cell under each model.

    Args:
        channels: The quantised features.
        counts: (models, channels, BIN_COUNT) unsmoothed histograms.

    Returns:
        (rows, columns, models) float32 costs in nats, summed over channels.
    """
    # The overhead of the loop over models exceeds its arithmetic, so each iteration handles eight
    # channels: four pairs, each looked up by one joint index. Padding channels add zero.
    padding = [(0, -len(channels.bin_indices) % 8), (0, 0), (0, 0)]
    bin_costs = compute_bin_costs(counts, channels.weights)
    table = np.pad(bin_costs.transpose(1, 2, 0), padding).astype("f4", "C")
    bin_indices = np.pad(channels.bin_indices, padding).reshape(len(table), -1)
    pair_table = (table[::2, :, None] + table[1::2, None]).reshape(-1, BIN_COUNT**2, len(counts))
    costs = np.zeros((*channels.valid.shape, len(counts)), np.float32)
    pair_indices = bin_indices[::2] * BIN_COUNT + bin_indices[1::2]
    _accumulate_costs(pair_indices, pair_table, costs.reshape(-1, len(counts)))
    return costs


@njit(cache=True)
def _accumulate_costs(pair_indices: np.ndarray, pair_table: np.ndarray, costs: np.ndarray) -> None:
    for first_pair in range(0, len(pair_indices), 4):
        indices, tables = pair_indices[first_pair:], pair_table[first_pair:]
        for cell in range(len(costs)):
            a, b, c, d = indices[0, cell], indices[1, cell], indices[2, cell], indices[3, cell]
            for model in range(costs.shape[1]):
                costs[cell, model] += (
                    tables[0, a, model]
                    + tables[1, b, model]
                    + tables[2, c, model]
                    + tables[3, d, model]
                )
