"""Robust estimation of an image's value range, excluding scale bars, debris, clouds and fills.

Percentiles are unsuitable: they shift when part of the image is covered, and they clip sparse
objects such as a few nuclei. The range therefore starts at the bulk of the values, and is
extended by one connected component after another while their peaks are close to it. It ends at
the extremes of the image content, which are the same with and without an outlier.
"""

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from segcore.preprocessing.noise import compute_mean_difference
from segcore.preprocessing.resampling import compute_block_means

TAIL_FRACTION = 0.07  # the fraction of pixels at each end that may be outliers
MIN_OBJECT_AREA = 20  # pixels; fewer below a gap may be the steep border of the object above it
# Distances are fractions of the range. They are offset from round numbers, at which integer values
# would tie and the result would depend on the encoding.
MAX_PEAK_DISTANCE = 0.2501  # from the end of the range to a peak that extends it
CORE_QUANTILE, MAX_CORE_DISTANCE = 0.99, 0.5001  # the same limit, from that quantile of the inliers
SATURATION_MARGIN = 0.0301  # an extreme within this distance is included in the range
MIN_GAP = 1.0001  # values separated by this gap belong to different objects
MAX_SOFT_BORDER_DISTANCE = 0.7501  # an object's border is soft if it is within this distance

# Structure is distinguished from empty background by edges between small blocks of pixels.
BLOCK_SIZE = 4
MIN_EDGE_TO_NOISE = 1.6  # an edge exceeds this multiple of the noise level
MIN_EDGE_CONTRAST = 0.1501  # and this fraction of the range
EDGE_BLOCKS_PER_OUTLIER = 25  # edge blocks required per outlier
SUFFICIENT_EDGE_FRACTION = 0.05  # this fraction of all blocks suffices for any outlier count
MAX_SHARP_OUTLIERS = 3  # further outliers with sharp borders are not counted
MAX_THRESHOLD_FACTOR = 2.3  # the most by which soft outliers multiply the edge threshold
GLOW_RADIUS = 6  # pixels around an outlier that are ignored

_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)


def estimate_value_range(
    channels: Sequence[np.ndarray], valid: np.ndarray
) -> tuple[float, float, bool]:
    """Estimate the value range shared by `channels`.

    Args:
        channels: (height, width) arrays of a signed or float dtype.
        valid: (height, width) bool, with at least one True.

    Returns:
        The low end, the high end, and whether any object lies outside the range.
    """
    tails = dark, bright = _Tail([-channel for channel in channels], valid), _Tail(channels, valid)
    if bright.extreme <= -dark.extreme:  # constant except for isolated pixels
        values = np.concatenate([channel[valid] for channel in channels])
        return float(values.min()), float(values.max()), False
    content = valid & ~_detect_overlays(tails, channels[0], valid)
    for tail in tails:
        tail.initialise_end(content)
    sparse = False
    while any(tail.end < tail.extreme for tail in tails):
        span = bright.end + dark.end
        if dark.extend_range(span, sparse) | bright.extend_range(span, sparse):
            continue
        if _has_structure_in_range(channels, content, dark, bright):
            break
        # On an empty background, the outliers are the objects of interest.
        sparse = True
        peaks = {tail: tail.find_next_peak(span) for tail in tails}
        nearest_tail = min(tails, key=lambda tail: peaks[tail] - tail.end)
        nearest_tail.end = peaks[nearest_tail]
    margin = SATURATION_MARGIN * (bright.end + dark.end)
    low, high = (tail.extreme if tail.extreme < tail.end + margin else tail.end for tail in tails)
    return -low, high, low < dark.extreme or high < bright.extreme


class _Tail:
    """One end of the range. The dark tail receives negated channels, so both extend upwards."""

    def __init__(self, channels: Sequence[np.ndarray], valid: np.ndarray) -> None:
        # Keep a value only if two adjacent pixels reach it, which excludes hot and dead pixels.
        masked = (
            channels if valid.all() else [np.where(valid, channel, -np.inf) for channel in channels]
        )
        supported = (
            np.minimum(cv2.dilate(channel, _NEIGHBOURS, borderValue=[-np.inf]), channel)
            for channel in masked
        )
        self.values = reduce(np.maximum, supported).astype(np.result_type(*channels, np.float32))
        self.extreme = self.end = float(self.values.max())

    def initialise_end(self, content: np.ndarray) -> None:
        values = self.values[content & (self.values > -np.inf)]
        self.content, self.content_extreme = content, float(values.max())
        self.sorted_values = np.sort(values[:: len(values) // 2**14 | 1])
        self.end = float(self.sorted_values[int((1 - TAIL_FRACTION) * len(self.sorted_values))])

    def mask_outside(self, margin: float = 0) -> np.ndarray:
        return self.values > self.end + margin

    def extend_range(self, span: float, sparse: bool) -> bool:
        """Extend `end` to the peaks near the range, and return whether it changed."""
        previous_end, limit = self.end, self.end + MAX_PEAK_DISTANCE * span
        if not sparse:  # otherwise specks of graded brightness would extend it indefinitely
            inlier_count = np.searchsorted(self.sorted_values, previous_end, "right")
            core = float(self.sorted_values[int(CORE_QUANTILE * inlier_count)])
            limit = min(limit, core + MAX_CORE_DISTANCE * (span - (previous_end - core)))
        if self.content_extreme <= limit:
            self.end = max(previous_end, self.content_extreme)
        else:
            peaks = self._find_peaks(span)
            self.end = float(peaks.max(where=peaks <= limit, initial=previous_end))
        return self.end > previous_end

    def find_next_peak(self, span: float) -> float:
        """Return the lowest peak outside the range, or an overlay's value if none is left."""
        peaks = self._find_peaks(span)
        return float(peaks.min(initial=self.extreme if self.end < self.extreme else np.inf))

    def _find_peaks(self, span: float) -> np.ndarray:
        outside = self.mask_outside() & self.content
        # Values above a gap as wide as the range below it belong to a covering object, not to the
        # peak of the covered one.
        sorted_values = np.sort(self.values[outside])[MIN_OBJECT_AREA:]
        gaps = np.flatnonzero(
            np.diff(sorted_values) > MIN_GAP * (sorted_values[:-1] - self.end + span)
        )
        if len(gaps):
            outside &= self.values <= sorted_values[gaps[0]]
        # Thresholding splits a soft border into specks; join them to the object they surround.
        joined = outside | _dilate_mask(_erode_mask(outside, 3), 9)
        component_count, components = cv2.connectedComponents(joined.view(np.uint8))
        peaks, indices = np.full(component_count, -np.inf), np.flatnonzero(outside)
        np.maximum.at(peaks, components.take(indices), self.values.take(indices).astype(float))
        return peaks[peaks > -np.inf]


def _detect_overlays(tails: Sequence[_Tail], channel: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Mask scale bars, text and fills: constant areas at an extreme of a non-constant image."""
    extreme = reduce(np.logical_or, (tail.values == tail.extreme for tail in tails))
    overlays = _dilate_mask(_erode_mask(extreme, 2), 9)
    remainder = valid & ~overlays
    varied = remainder[:, 1:] & remainder[:, :-1] & (channel[:, 1:] != channel[:, :-1])
    return overlays & (8 * np.count_nonzero(varied) > np.count_nonzero(valid))


def _has_structure_in_range(
    channels: Sequence[np.ndarray], content: np.ndarray, dark: _Tail, bright: _Tail
) -> bool:
    """Test whether the range contains edges other than noise, shading, specks and outlier glow."""
    low, span = -dark.end, bright.end + dark.end
    if min(content.shape) < BLOCK_SIZE or span <= 0:
        return False
    outside = dark.mask_outside() | bright.mask_outside()
    solid = _erode_mask(outside & content, 5)
    # Soft-bordered outliers may be nuclei in faint cells, so each requires more and stronger edges.
    border = outside & content & _dilate_mask(~outside, 3)
    soft_border = border & ~(
        dark.mask_outside(MAX_SOFT_BORDER_DISTANCE * span)
        | bright.mask_outside(MAX_SOFT_BORDER_DISTANCE * span)
    )
    outlier_count = cv2.connectedComponents(solid.view(np.uint8))[0] - 1
    soft_count = outlier_count * float(soft_border[border].mean()) if border.any() else 0
    outlier_weight = max(soft_count, min(outlier_count, MAX_SHARP_OUTLIERS), 1)
    min_edge_blocks = min(
        EDGE_BLOCKS_PER_OUTLIER * outlier_weight,
        SUFFICIENT_EDGE_FRACTION * content.sum() / BLOCK_SIZE**2,
    )
    threshold_factor = min(1 + soft_count / 2, MAX_THRESHOLD_FACTOR)

    inliers = content & ~outside & ~_dilate_mask(solid, 5 + 2 * GLOW_RADIUS)
    coverage = compute_block_means(inliers.astype(np.float32), BLOCK_SIZE)
    kernel, edges = np.ones((3, 3), np.uint8), np.zeros(coverage.shape, bool)
    for channel in channels:
        normalised = np.where(inliers, (channel.clip(low, bright.end) - low) / span, 0)
        means = compute_block_means(normalised, BLOCK_SIZE) / np.maximum(coverage, 0.5)
        local_max = cv2.dilate(np.where(coverage > 0.5, means, 0), kernel)
        local_min = cv2.erode(np.where(coverage > 0.5, means, 1), kernel)
        threshold = max(
            MIN_EDGE_TO_NOISE * compute_mean_difference(normalised, inliers, power=2),
            MIN_EDGE_CONTRAST,
        )
        edges |= local_max - local_min > threshold_factor * threshold
    return bool(np.count_nonzero(edges) > min_edge_blocks)


def _dilate_mask(mask: np.ndarray, kernel_size: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)).view(bool)


def _erode_mask(mask: np.ndarray, kernel_size: int) -> np.ndarray:
    return ~_dilate_mask(~mask, kernel_size)
