"""Detecting bright spots inside regions, such as foci in nuclei, without a threshold to set.

The filters are differences of Gaussians at several scales, restricted to the regions. A response is
divided by the robust deviation of that filter's responses in its region, which covers both noise
and texture. A spot is a round local maximum that chance would not explain.
"""

from dataclasses import dataclass
from itertools import permutations
from typing import Self

import cv2
import numpy as np
from numba import njit

from segcore.analysis.compartments.blocks import (
    Block,
    build_compartment_layer,
    compute_median_diameter,
    get_relative_spacing,
    map_blocks,
)
from segcore.analysis.compartments.smoothing import smooth_block
from segcore.core.bands import Band
from segcore.core.image import Image
from segcore.core.labels import LabelFrame, LabelLayer
from segcore.io.derived_bands import extract_band
from segcore.regions.run_length_maps import RunLengthMap

# Of the Gaussians, in pixels. The first five match spots 2 to 10 pixels wide at half maximum.
SIGMAS = 0.8 * 1.5 ** np.arange(7)
SURROUND_OFFSET = 2  # the filter of level i is Gaussian i minus Gaussian i + SURROUND_OFFSET
MIN_Z_SCORE, PRELIMINARY_Z_SCORE = 5.5, 2.5
MIN_CURVATURE_RATIO = 0.3  # of the principal curvatures in the plane; an edge or a ridge has less
# Around a peak, intensity falls by this fraction of the response in all but so many directions.
MIN_DESCENT, MAX_LEVEL_DIRECTIONS = 0.5, 1
MIN_PEAK_DEPTH, MIN_SAMPLE_DEPTH = 0.5, 2.5  # in pixels from a region's border pixels
MIN_HALO, MAX_HALO = 32, 128  # in pixels; the halo should contain the regions that it cuts
PRIOR_SAMPLE_COUNT = 30  # the weight of the other regions' deviation, in independent samples
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 16, 2048  # in pixels of one region
_MAD_TO_STD = 1.4826


@dataclass(frozen=True)
class Spots:
    """The spots of one image.

    Attributes:
        layer: The spots' pixels, with the label of the region that contains them.
        counts: For each frame, the (regions,) number of spots in each region.
    """

    layer: LabelLayer
    counts: list[np.ndarray]


def detect_spots(
    objects: LabelLayer, name: str, image: Image, band: Band, within: LabelLayer | None = None
) -> Spots:
    """Detect the spots in each object, or in its compartment.

    Args:
        objects: The measured objects.
        name: The new compartment's name.
        image: The image that has `band`.
        band: The band number from 1, or its name.
        within: The compartment to search, instead of the objects themselves.
    """
    band_image = extract_band(image, band, f"compartments.{name}.spots")
    spacing, counts = get_relative_spacing(objects), []

    def detect_in_frame(frame: LabelFrame) -> list[RunLengthMap]:
        spot_labels = [np.empty(0, np.int32)]

        def detect_in_block(block: Block) -> np.ndarray:
            values, valid = block.read_values(band_image)
            labels = block.read_labels(within or objects) * valid
            if not labels.any():
                return labels
            peaks, spot_map = find_spots(values, labels, spacing)
            is_interior = np.zeros(labels.shape, bool)
            is_interior[block.interior] = True
            spot_labels.append(labels[*peaks.T][is_interior[*peaks.T]])
            return spot_map

        halo = np.clip(compute_median_diameter(frame), MIN_HALO, MAX_HALO)
        label_maps = map_blocks(frame, halo, detect_in_block)
        counts.append(np.bincount(np.concatenate(spot_labels) - 1, minlength=frame.region_count))
        return label_maps

    return Spots(build_compartment_layer(objects, name, detect_in_frame), counts)


def get_spot_layer(spots: Spots) -> LabelLayer:
    """Return the unmeasured layer of `spots`."""
    return spots.layer


def find_spots(
    values: np.ndarray, labels: np.ndarray, spacing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the spots in one block.

    Args:
        values: (planes, height, width) float32 intensities.
        labels: The int32 regions to search, of that shape. There must be at least one.
        spacing: (3,) spacing along Z, Y and X, in pixels.

    Returns:
        The (spots, 3) indices of the peaks, and `labels` with 0 outside the spots.
    """
    regions = _Regions.from_labels(labels)
    smoothed, weights = regions.smooth_values(values, labels > 0, spacing)
    deviations = _estimate_deviations(regions, values, smoothed, weights, spacing)
    candidates = _find_candidates(regions, smoothed, weights, deviations, PRELIMINARY_Z_SCORE)
    *_, extents = _select_spots(regions, smoothed, candidates, spacing)

    # The spots inflate the deviations, so estimate those again without the likely ones.
    if extents.any():
        others = regions.smooth_values(values, (labels > 0) & ~extents, spacing)
        is_used = ~regions.gather_pixels(extents)
        deviations = _estimate_deviations(regions, values, *others, spacing, is_used)
    candidates = _find_candidates(regions, smoothed, weights, deviations, MIN_Z_SCORE)
    return _select_spots(regions, smoothed, candidates, spacing)[:2]


@dataclass(frozen=True)
class _Regions:
    """The labelled pixels of a block, sorted by label. Arrays of "pixels" are in this order.

    Attributes:
        labels: The block's labels.
        indices: The flat index of each pixel.
        starts: (regions + 1,) the first pixel of each region, and then the pixel count.
        depths: Each pixel's distance within its plane from its region's border pixels.
    """

    labels: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    depths: np.ndarray

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> Self:
        indices = np.flatnonzero(labels)
        indices = indices[np.argsort(labels.take(indices), kind="stable")]
        starts = np.flatnonzero(np.diff(labels.take(indices), prepend=0, append=0))
        depths = np.empty(labels.shape, np.float32)
        for plane, output in zip(labels, depths, strict=True):
            is_inner = plane > 0
            for here, there in permutations([np.s_[1:], np.s_[:-1]]):
                is_inner[here] &= plane[here] == plane[there]
                is_inner[:, here] &= plane[:, here] == plane[:, there]
            cv2.distanceTransform(is_inner.view(np.uint8), cv2.DIST_L2, 3, output)
        return cls(labels, indices, starts, depths.take(indices))

    def gather_pixels(self, array: np.ndarray) -> np.ndarray:
        return array.take(self.indices)

    def scatter(self, pixels: np.ndarray) -> np.ndarray:
        array = np.zeros(self.labels.shape, np.float32)
        array.ravel()[self.indices] = pixels
        return array

    def repeat_values(self, region_values: np.ndarray) -> np.ndarray:
        return region_values.repeat(np.diff(self.starts))

    def smooth_values(
        self, values: np.ndarray, mask: np.ndarray, spacing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (sigmas, pixels) Gaussian means over `mask`, and their total weights."""
        sums, weights = (
            np.array([self.gather_pixels(smooth_block(array, sigma, spacing)) for sigma in SIGMAS])
            for array in (values * mask, mask.astype(np.float32))
        )
        return sums / np.maximum(weights, np.float32(1e-6)), weights


def _compute_responses(smoothed: np.ndarray, weights: np.ndarray, level: int) -> np.ndarray:
    """Near a border fewer pixels are averaged, so the noisier response there is scaled down."""
    return (smoothed[level] - smoothed[level + SURROUND_OFFSET]) * np.sqrt(weights[level])


def _estimate_deviations(
    regions: _Regions,
    values: np.ndarray,
    smoothed: np.ndarray,
    weights: np.ndarray,
    spacing: np.ndarray,
    is_used: np.ndarray | bool = True,
) -> np.ndarray:
    """Return the (levels, 2, regions) median and standard deviation of the filters' responses.

    A small region has few independent responses at a coarse scale, so its deviation is shrunk
    towards that of the other regions, in proportion to its noise.
    """
    pixels = regions.gather_pixels(values)
    is_used = is_used & (regions.depths >= MIN_SAMPLE_DEPTH)
    counts = np.maximum(np.add.reduceat(is_used, regions.starts[:-1], dtype=np.int64), 1)
    # Neither rounding errors nor single counts on an otherwise constant region are spots.
    floor = 1e-5 * np.maximum.reduceat(np.abs(pixels), regions.starts[:-1]) + 1e-30
    floor += 0.1 * np.array_equal(pixels, pixels.round())
    noise = _compute_robust_moments(pixels - smoothed[0], is_used, regions.starts)[1]
    noise = np.maximum(noise, floor)
    result = []
    for level, sigma in enumerate(SIGMAS[:-SURROUND_OFFSET]):
        responses = _compute_responses(smoothed, weights, level)
        medians, deviations = _compute_robust_moments(responses, is_used, regions.starts)
        ratio = np.quantile(deviations / noise, 0.5, weights=counts, method="inverted_cdf")
        correlation_length = 2 * np.sqrt(np.pi) * sigma
        depth = max(1, correlation_length / spacing[0]) if len(values) > 1 else 1
        sample_counts = counts / (correlation_length**2 * depth)
        trust = sample_counts / (sample_counts + PRIOR_SAMPLE_COUNT)
        result.append(
            [medians, np.maximum(trust * deviations + (1 - trust) * ratio * noise, floor)]
        )
    return np.array(result, np.float32)


def _find_candidates(
    regions: _Regions,
    smoothed: np.ndarray,
    weights: np.ndarray,
    deviations: np.ndarray,
    min_z_score: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixel and the level of each significant round peak, by descending z-score."""
    candidates = []
    for level, (medians, stds) in enumerate(deviations):
        responses = _compute_responses(smoothed, weights, level)
        scores = (
            responses - regions.repeat_values(np.maximum(medians, 0))
        ) / regions.repeat_values(stds)
        is_significant = scores > min_z_score
        pixels = np.flatnonzero(is_significant & (regions.depths >= MIN_PEAK_DEPTH))
        points = np.column_stack(np.unravel_index(regions.indices[pixels], regions.labels.shape))
        step = max(1, round(SIGMAS[level]))
        is_peak = _test_peaks(regions.scatter(responses), points, step, MIN_CURVATURE_RATIO)
        pixels, points = pixels[is_peak], points[is_peak]
        limits = smoothed[level, pixels] - MIN_DESCENT * responses[pixels]
        pixels = pixels[
            _count_level_directions(regions, smoothed, level, points, limits)
            <= MAX_LEVEL_DIRECTIONS
        ]
        candidates.append((scores[pixels], pixels, np.full(len(pixels), level)))
    scores, pixels, levels = map(np.concatenate, zip(*candidates, strict=True))
    order = np.argsort(-scores, kind="stable")
    return pixels[order], levels[order]


def _count_level_directions(
    regions: _Regions, smoothed: np.ndarray, level: int, points: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Count the directions, of eight, in which the intensity stays above each point's limit.

    The shoulder of a slope and the corner of a saturated area respond to the filters like spots.
    """
    angles = np.arange(8) * np.pi / 4
    offsets = (2 * SIGMAS[level] + 1) * np.array([0 * angles, np.sin(angles), np.cos(angles)])
    ring = points[:, :, None] + offsets.round().astype(int)  # (points, 3, 8)
    indices = np.ravel_multi_index(tuple(ring.swapaxes(0, 1)), regions.labels.shape, mode="clip")
    is_above = regions.scatter(smoothed[level]).take(indices) > limits[:, None]
    return np.count_nonzero(is_above & (regions.labels.take(indices) > 0), axis=1)


def _select_spots(
    regions: _Regions,
    smoothed: np.ndarray,
    candidates: tuple[np.ndarray, np.ndarray],
    spacing: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct peaks' indices, their label map, and a mask that includes their tails."""
    pixels, levels = candidates
    labels, backgrounds = regions.labels, smoothed[levels + SURROUND_OFFSET, pixels]
    points = np.column_stack(np.unravel_index(regions.indices[pixels], labels.shape))
    is_accepted, spot_map, extents = _draw_spots(
        regions.scatter(smoothed[0]), labels, points, SIGMAS[levels], backgrounds, spacing
    )
    return points[is_accepted], spot_map, extents


@njit(cache=True, nogil=True)
def _compute_robust_moments(
    values: np.ndarray, is_used: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Return (2, regions) medians and standard deviations, from the median absolute deviation."""
    result = np.empty((2, len(starts) - 1), np.float32)
    for index in range(len(starts) - 1):
        span = slice(starts[index], starts[index + 1])
        sample = values[span][is_used[span]]
        if len(sample) < _MIN_SAMPLE_SIZE:
            sample = values[span].copy()
        strided = sample[:: 1 + len(sample) // _MAX_SAMPLE_SIZE]
        result[0, index] = np.median(strided)
        result[1, index] = _MAD_TO_STD * np.median(np.abs(strided - result[0, index]))
    return result


@njit(cache=True, nogil=True)
def _test_peaks(
    responses: np.ndarray, points: np.ndarray, step: int, min_ratio: float
) -> np.ndarray:
    """Return whether each point is a round local maximum. Curvatures span `step` pixels."""
    _, height, width = responses.shape
    is_peak = np.zeros(len(points), np.bool_)
    for index, (z, y, x) in enumerate(points):
        plane, value = responses[z], responses[z, y, x]
        neighbours = responses[max(z - 1, 0) : z + 2, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        if neighbours.max() > value:
            continue
        top, bottom = max(y - step, 0), min(y + step, height - 1)
        left, right = max(x - step, 0), min(x + step, width - 1)
        yy = 2 * value - plane[top, x] - plane[bottom, x]
        xx = 2 * value - plane[y, left] - plane[y, right]
        yx = (plane[top, left] + plane[bottom, right] - plane[top, right] - plane[bottom, left]) / 4
        half_gap = np.hypot((yy - xx) / 2, yx)
        is_peak[index] = (yy + xx) / 2 - half_gap > min_ratio * ((yy + xx) / 2 + half_gap)
    return is_peak


@njit(cache=True, nogil=True)
def _draw_spots(
    values: np.ndarray,
    labels: np.ndarray,
    points: np.ndarray,
    sigmas: np.ndarray,
    backgrounds: np.ndarray,
    spacing: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Accept the peaks in order, unless one overlaps an earlier one.

    A spot is drawn as the pixels near its peak that exceed half its height above `backgrounds`.
    Returns which peaks were accepted, the spots' labels, and the mask of all pixels near them.
    """
    is_covered, is_peak = np.zeros(labels.shape, np.bool_), np.zeros(labels.shape, np.bool_)
    is_accepted = np.zeros(len(points), np.bool_)
    spot_map, extents = np.zeros_like(labels), np.zeros_like(is_peak)
    for index, (z, y, x) in enumerate(points):
        if is_covered[z, y, x]:
            continue
        sigma, label = sigmas[index], labels[z, y, x]
        neighbours = _list_neighbours(points[index], 2 * sigma + 1, spacing, labels.shape)
        is_duplicate = False
        for plane, row, column, distance in neighbours:
            is_duplicate |= is_peak[plane, row, column] and distance <= 2 * sigma
        if is_duplicate:
            continue
        is_accepted[index] = is_peak[z, y, x] = True
        half_maximum = (values[z, y, x] + backgrounds[index]) / 2
        for plane, row, column, distance in neighbours:
            is_covered[plane, row, column] |= distance <= 1.5 * sigma + 1
            extents[plane, row, column] = True
            is_bright = values[plane, row, column] > half_maximum or distance == 0
            if is_bright and labels[plane, row, column] == label:
                spot_map[plane, row, column] = label
    return is_accepted, spot_map, extents


@njit(cache=True, nogil=True)
def _list_neighbours(
    point: np.ndarray, radius: float, spacing: np.ndarray, shape: tuple[int, int, int]
) -> list[tuple[int, int, int, float]]:
    """List the three indices and the distance of each pixel within `radius` of `point`."""
    reach = (radius / spacing).astype(np.int64)
    starts, stops = np.maximum(point - reach, 0), np.minimum(point + reach + 1, np.array(shape))
    neighbours = []
    for z in range(starts[0], stops[0]):
        for y in range(starts[1], stops[1]):
            for x in range(starts[2], stops[2]):
                in_plane = np.hypot((y - point[1]) * spacing[1], (x - point[2]) * spacing[2])
                distance = np.hypot((z - point[0]) * spacing[0], in_plane)
                if distance <= radius:
                    neighbours.append((z, y, x, distance))
    return neighbours
