"""The redundancy measure, and selection of the candidate that minimises it.

In the paper's notation, U is a quantised channel, and V is the same channel with each region
replaced by its mean.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from segcore.core.candidates import Candidates, Selection, select_lowest
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.statistics import compute_histograms, compute_moments, sum_rows_by_label

EIGHT_BIT_LEVELS = 256


@dataclass(frozen=True)
class Entropies:
    """H(U), H(V) and H(U, V) in bits, each of shape (candidates, channels)."""

    source: np.ndarray
    segmented: np.ndarray
    joint: np.ndarray

    @property
    def redundancy(self) -> np.ndarray:
        """H(V|U) / H(V), equation 9. A constant V has no information and scores 1, the worst."""
        return _divide_or_default(self.joint - self.source, self.segmented, default=1)

    @property
    def normalised_vi(self) -> np.ndarray:
        """The variation of information between U and V, divided by their joint entropy."""
        return _divide_or_default(
            2 * self.joint - self.source - self.segmented, self.joint, default=0
        )


def select_least_redundant(
    image: WorkingImage, candidates: Candidates, *, levels: int = EIGHT_BIT_LEVELS
) -> Selection:
    """Select the candidate of minimum redundancy. This works with any method's candidates.

    Outlier pixels are excluded. A scale bar adds to H(V) but not to H(V|U), which would favour a
    segmentation into the bar and one other region.

    Args:
        image: The working image.
        candidates: Its segmentations.
        levels: The number of quantisation levels per channel.

    Returns:
        The selection. Its curve is the entropy-weighted mean redundancy over the channels.
    """
    channels, base = scale_to_levels(image, levels), candidates.base * ~image.outliers
    region_means = quantise_region_means(base, candidates.lookups, channels)
    result = compute_entropies(base, region_means, np.rint(channels).astype(np.int32))
    return select_lowest(candidates, average_over_channels(result.redundancy, result.source))


def average_over_channels(values: np.ndarray, source_entropies: np.ndarray) -> np.ndarray:
    """Average a measure over the channels, weighted by the entropies H(U).

    Args:
        values: (..., channels) measure.
        source_entropies: (..., channels) H(U) in bits.

    Returns:
        The weighted mean over the last axis; NaN for a constant image.
    """
    return _divide_or_default(
        (values * source_entropies).sum(axis=-1), source_entropies.sum(axis=-1), default=np.nan
    )


def scale_to_levels(image: WorkingImage, levels: int) -> np.ndarray:
    """Scale the channels to the range 0..`levels` - 1, without rounding.

    Args:
        image: The working image.
        levels: The number of quantisation levels. 256 gives the standard 8-bit encoding of Lab.

    Returns:
        (channels, height, width) float32 values.
    """
    minimum = np.zeros((len(image.channels), 1, 1), np.float32)
    value_range = np.full_like(minimum, 100)
    if image.is_lab:
        minimum[1:], value_range[1:] = -128, 255
    return np.clip((image.channels - minimum) * ((levels - 1) / value_range), 0, levels - 1)


def quantise_region_means(
    base: np.ndarray, lookups: np.ndarray, channels: np.ndarray
) -> np.ndarray:
    """Compute V: the rounded mean of the candidate region that contains each base region.

    Args:
        base: (height, width) label map with labels 0..N.
        lookups: (candidates, N + 1) lookups over `base`.
        channels: (channels, height, width) result of `scale_to_levels`.

    Returns:
        (candidates, channels, N + 1) int32 quantisation levels.
    """
    table = compute_moments(base, channels, lookups.shape[1] - 1)[:, : 1 + len(channels)].copy()
    means = np.empty((len(lookups), len(channels), len(table)), np.int32)
    for candidate_means, lookup in zip(means, lookups, strict=True):
        sums = sum_rows_by_label(table, lookup)
        candidate_means[:] = np.rint(sums[:, 1:] / np.maximum(sums[:, :1], 1)).T[:, lookup]
    return means


def compute_entropies(base: np.ndarray, region_means: np.ndarray, source: np.ndarray) -> Entropies:
    """Compute the marginal and joint entropies of U and V for each candidate and channel.

    Args:
        base: (height, width) label map. Pixels with label 0 are excluded.
        region_means: (candidates, channels, N + 1) V, from `quantise_region_means`.
        source: (channels, height, width) U, as integer quantisation levels.
    """
    result = np.zeros((3, *region_means.shape[:2]))
    mean_level_count = int(region_means.max()) + 1
    for channel, channel_levels in enumerate(source):
        # The histograms of the base regions are shared by all candidates.
        counts = compute_histograms(
            base, channel_levels, region_means.shape[2] - 1, int(channel_levels.max()) + 1
        )
        counts[0] = 0
        nonzero_bins = np.flatnonzero(counts)
        region_labels, source_levels = np.divmod(nonzero_bins, counts.shape[1])
        areas, bin_counts = counts.sum(axis=1), counts.take(nonzero_bins)
        scratch = np.zeros(mean_level_count * counts.shape[1], np.int64)
        result[0, :, channel] = _compute_entropy(source_levels, bin_counts, scratch)
        for candidate, mean_levels in enumerate(region_means[:, channel].astype(np.int64)):
            result[1, candidate, channel] = _compute_entropy(
                mean_levels, areas.astype(np.int32), scratch
            )
            joint_symbols = (mean_levels * counts.shape[1]).take(region_labels) + source_levels
            result[2, candidate, channel] = _compute_entropy(joint_symbols, bin_counts, scratch)
    return Entropies(*result)


def _divide_or_default(
    numerator: np.ndarray, denominator: np.ndarray, *, default: float
) -> np.ndarray:
    result = np.full(np.shape(numerator), default, float)
    return np.divide(numerator, denominator, out=result, where=denominator > 0)


@njit(cache=True)
def _compute_entropy(symbols: np.ndarray, counts: np.ndarray, scratch: np.ndarray) -> float:
    """Return the entropy in bits of `symbols`, which may repeat, weighted by `counts`.

    `scratch` must be all zeros and is restored to zeros. Only its few used entries are visited.
    """
    total_count = 0
    for index in range(len(symbols)):
        scratch[symbols[index]] += counts[index]
        total_count += counts[index]
    entropy = 0.0
    for symbol in symbols:
        if scratch[symbol]:
            probability = scratch[symbol] / total_count
            entropy -= probability * np.log2(probability)
            scratch[symbol] = 0
    return entropy
