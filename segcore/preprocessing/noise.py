"""Noise estimation, and detection of speckle and of images that contain only sensor noise."""

import math

import cv2
import numpy as np

from segcore.preprocessing.resampling import compute_block_means, downsample_by_two

MIN_PIXELS = 256  # the minimum sample size for the tests in `is_noise`
MAX_CORRELATION = 0.1
# Lossy compression correlates neighbouring pixels in Gaussian noise of few grey levels. The
# correlation limits are keyed by lag in pixels.
MAX_COMPRESSED_LEVELS = 64
MAX_COMPRESSED_CORRELATION = {1: 0.95, 2: 0.85, 3: 0.7, 4: 0.55, 5: 0.4, 8: 0.25}
SPECKLE_BLOCK_SIZE = 8  # pixels
MIN_SPECKLE_CONTRAST = 0.15  # mean difference between neighbours, relative to their value


def compute_mean_difference(channel: np.ndarray, valid: np.ndarray, power: int = 1) -> float:
    """Estimate the noise level from horizontal neighbours in a sample of rows.

    Args:
        channel: (height, width) signed or float values.
        valid: (height, width) bool, False on nodata.
        power: 1 for the mean absolute difference, 2 for the root mean square.

    Returns:
        The difference, in the units of `channel`.
    """
    rows = np.s_[:: channel.size // 2**14 | 1]  # about 2**14 pixels; the step is odd, never 0
    differences = np.diff(channel[rows])[valid[rows, 1:] & valid[rows, :-1]]
    return (
        float((np.abs(differences, dtype=float) ** power).sum()) / max(len(differences), 1)
    ) ** (1 / power)


def is_speckled(channel: np.ndarray, valid: np.ndarray) -> bool:
    """Detect multiplicative noise, as in radar, which calls for logarithmic scaling.

    Args:
        channel: (height, width) float values.
        valid: (height, width) bool, False on nodata.

    Returns:
        Whether the relative noise is strong, and equal in dark and bright blocks.
    """
    channel, valid = (array[:: channel.size // 2**16 | 1] for array in (channel, valid))
    usable = valid[:, 1:] & valid[:, :-1] & (channel[:, 1:] > 0) & (channel[:, :-1] > 0)
    left, right = np.where(usable, channel[:, :-1], 1), np.where(usable, channel[:, 1:], 1)
    if min(usable.shape) < SPECKLE_BLOCK_SIZE:
        return False
    complete_blocks = compute_block_means(usable.astype(np.float32), SPECKLE_BLOCK_SIZE) > 0.99
    if np.count_nonzero(complete_blocks) < max(
        16, np.count_nonzero(valid) / SPECKLE_BLOCK_SIZE**2 / 2
    ):
        return False
    differences = compute_block_means(
        2 * np.abs(left - right) / (left + right), SPECKLE_BLOCK_SIZE
    )[complete_blocks]
    means = compute_block_means(left, SPECKLE_BLOCK_SIZE)[complete_blocks]
    dark, bright = np.quantile(means, [0.15, 0.85])
    low, high = np.quantile(differences, [0.15, 0.85])
    dark_contrast, bright_contrast = (
        np.median(differences[means <= dark]),
        np.median(differences[means >= bright]),
    )
    is_uniform = high < 1.6 * low and bright_contrast > 0.85 * dark_contrast
    return bool(is_uniform and low > MIN_SPECKLE_CONTRAST and bright > 2 * dark)


def is_noise(channel: np.ndarray, valid: np.ndarray | None) -> bool:
    """Test whether a channel contains only sensor noise.

    Args:
        channel: (height, width) uint8 grey levels.
        valid: (height, width) bool, False on nodata, or None if all pixels are valid.

    Returns:
        Whether it has neither autocorrelation nor a block that differs from the rest.
    """
    if valid is None:
        valid = np.broadcast_to(True, channel.shape)
    elif np.count_nonzero(valid) < MIN_PIXELS:
        return False
    if (
        channel.size < MIN_PIXELS
        or _has_autocorrelation(channel, valid)
        or _has_autocorrelation(channel.T, valid.T)
    ):
        return False
    if _is_uniformly_distributed(channel[valid]) or _has_outlier_block(channel, valid):
        return False
    # Test the gradients too, since two textures can have the same mean.
    return not any(
        _has_outlier_block(
            cv2.absdiff(channel[first], channel[second]), valid[first] & valid[second]
        )
        for first, second in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1]))
        if channel[first].size >= MIN_PIXELS
    )


def _count_grey_levels(values: np.ndarray) -> int:
    return int(np.count_nonzero(cv2.calcHist([values], [0], None, [256], [0, 256])))


def _is_uniformly_distributed(values: np.ndarray) -> bool:
    # Sensor noise is Gaussian. A uniform distribution over many grey levels (standard deviation
    # 74) indicates a synthetic texture.
    return (
        _count_grey_levels(values) > 2 * MAX_COMPRESSED_LEVELS
        and cv2.meanStdDev(values)[1].item() > 68
    )


def _subtract_mean(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    centred = values.astype(np.float32)
    centred -= centred.sum(where=valid, dtype=np.float64) / max(int(np.count_nonzero(valid)), 1)
    centred *= valid
    return centred


def _has_autocorrelation(channel: np.ndarray, valid: np.ndarray) -> bool:
    """Test for horizontal autocorrelation at short lags, in a sample of rows."""
    rows = np.s_[:: channel.size // 2**14 | 1]
    sample, valid = channel[rows], valid[rows]
    centred = _subtract_mean(sample, valid)
    energy = float(np.square(centred).sum())
    if energy == 0:
        return False
    valid_count = np.count_nonzero(valid)
    sampling_error = 4 / math.sqrt(valid_count)
    kurtosis = float(np.square(np.square(centred)).sum()) * valid_count / energy**2
    # The kurtosis of Gaussian noise is 3.
    is_compressed = (
        2.4 < kurtosis < 5 and 5 < _count_grey_levels(sample[valid]) <= MAX_COMPRESSED_LEVELS
    )
    for distance, limit in MAX_COMPRESSED_CORRELATION.items():
        correlation = float((centred[:, distance:] * centred[:, :-distance]).sum()) / energy
        max_correlation = limit if is_compressed else MAX_CORRELATION + sampling_error
        if (
            not -MAX_CORRELATION * (1 + is_compressed) - sampling_error
            < correlation
            < max_correlation
        ):
            return True
    return False


def _has_outlier_block(values: np.ndarray, valid: np.ndarray) -> bool:
    """Test whether the mean of any block, at any pyramid level, deviates significantly."""
    sums, valid_count = _subtract_mean(values, valid), int(np.count_nonzero(valid)) or 1
    area, variance = 1, 0.0
    while sums.size > 1:
        area *= min(sums.shape[0], 2) * min(sums.shape[1], 2)
        sums = _sum_2x2_blocks(sums)
        # Estimate the per-pixel variance from blocks as large as compression artefacts, if there
        # are enough of them. In larger blocks of pure noise, variances add.
        if not variance or (area <= 256 and valid_count >= 200 * area):
            variance = float(np.square(sums).sum(dtype=np.float64)) / valid_count
        limit = math.sqrt(2 * math.log(sums.size)) + 2 + 12 / math.sqrt(area)  # for skewed noise
        if np.abs(sums).max() > limit * math.sqrt(variance * area):
            return True
    return False


def _sum_2x2_blocks(values: np.ndarray) -> np.ndarray:
    height, width = values.shape
    return 4 * downsample_by_two(np.pad(values, [(0, height % 2), (0, width % 2)]))
