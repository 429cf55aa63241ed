"""Convert the averaged predictions of a volume to instances and their confidences."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import ndimage

from segcore.methods.objects.volume.sections import resize_first_axis, resize_section
from segcore.regions.labels import build_merge_lookup

# Lengths are fractions of the typical object's diameter.
_SMOOTHING, _PEAK_RADIUS, _STEP_LENGTH = 0.04, 0.3, 1 / 14
_MIN_FOREGROUND, _MIN_PEAK_FRACTION = 0.15, 0.55
_MIN_INTENSITY_FRACTION = 0.45  # of the local range, inside a bright object
_MIN_FLOW_LENGTH = 0.3  # longer vectors are normalised, and shorter ones slow down
_MIN_SINK_COUNT = 6  # trajectories that end in one voxel
_MIN_RESOLVED_DEPTH = 5  # planes per diameter
_MAX_MERGED_BOUNDARY = 0.05  # instances merge across a border of lower mean boundary probability
_SAMPLING_DISTANCE = 1.5  # working voxels
_DOUBLINGS = 6  # of the step map, which integrates 2**6 Euler steps


class VolumeMaps(NamedTuple):
    """The averaged predictions on a (depth, height, width) grid, as float32."""

    foreground: np.ndarray  # probability
    boundary: np.ndarray  # probability
    margin: np.ndarray  # positive inside objects
    intensity_weight: np.ndarray  # from 0 to 1, where intensity also bounds the objects
    flows: np.ndarray  # (3, depth, height, width) along Z, Y and X, of length up to about 1


def average_sections(
    predictions: Iterable[np.ndarray],
    brightness: np.ndarray,
    diameters: np.ndarray,
    noise: float,
    *,
    is_thin: bool,
) -> VolumeMaps:
    """Interpolate the sections of each axis to the whole grid, and average the three results.

    Args:
        predictions: The results of `predict_sections` for Z, Y and X.
        brightness: (depth, height, width) mean of the network's input channels.
        diameters: The typical object's extent along Z, Y and X, in voxels.
        noise: The result of `VolumeStatistics.estimate_noise`.
        is_thin: Whether `predictions` has only the result for Z. All planes then get the same
            flows, so that an object has one sink through them.
    """
    shape = brightness.shape
    sums = np.zeros((5, *shape), np.float32)
    for axis, outputs in enumerate(predictions):
        channels = [0, 1, *(2 + other for other in range(3) if other != axis)]
        weights = (1, 1, 1, 1) if is_thin else (1 / 3, 1 / 3, 1 / 2, 1 / 2)
        for channel, weight, output in zip(channels, weights, outputs, strict=True):
            sums[channel] += np.moveaxis(resize_first_axis(weight * output, shape[axis]), 0, axis)
    for channel in sums:  # neighbouring sections are predicted independently
        ndimage.gaussian_filter(channel, _SMOOTHING * diameters, output=channel, truncate=2.5)
    foreground, boundary = sums[:2]
    if is_thin:
        sums[2:] = np.average(sums[2:], axis=1, weights=[foreground + 1e-6] * 3, keepdims=True)
    # The threshold follows the local maximum, so that a low-confidence object keeps its size.
    peaks = ndimage.maximum_filter(foreground, _get_window_size(diameters, _PEAK_RADIUS))
    margin = foreground - np.maximum(_MIN_PEAK_FRACTION * peaks**2, _MIN_FOREGROUND)

    # A 2D network also marks a bright object's out-of-focus light, so the object ends near half
    # its maximum. That applies neither to cells with bright walls, nor to noisy intensities.
    brightness = ndimage.gaussian_filter(brightness, _SMOOTHING * diameters)
    inner, outer = (
        _compute_local_mean(brightness, weights, diameters)
        for weights in (foreground * (1 - boundary) * (margin > 0), boundary * (peaks > 0.3))
    )
    weight = np.float32(1 - noise) * ((inner / outer.clip(1e-6) - 1.1) / 0.2).clip(0, 1)
    low = ndimage.minimum_filter(brightness, _get_window_size(diameters, 0.5))
    high = ndimage.maximum_filter(brightness, _get_window_size(diameters, 0.4))
    excess = (brightness - low) / (high - low + 1e-3) - _MIN_INTENSITY_FRACTION * weight
    np.minimum(margin, excess, out=margin, where=weight > 0)
    return VolumeMaps(foreground, boundary, margin, weight, sums[2:])


def _get_window_size(diameters: np.ndarray, radius: float) -> np.ndarray:
    """Return the odd size in voxels of a box filter, for a `radius` in object diameters."""
    return 2 * np.ceil(radius * diameters).astype(int) + 1


def _compute_local_mean(
    values: np.ndarray, weights: np.ndarray, diameters: np.ndarray
) -> np.ndarray:
    """Return weighted means over a box that lies within a block's halo."""
    size = _get_window_size(diameters, 1)
    total_weights = ndimage.uniform_filter(weights, size)
    return ndimage.uniform_filter(values * weights, size) / total_weights.clip(1e-6)


def decode_volume(maps: VolumeMaps, diameters: np.ndarray, *, is_thin: bool) -> np.ndarray:
    """Group the foreground voxels by the sink that their trajectories reach.

    Args:
        maps: The averaged predictions.
        diameters: The typical object's extent along Z, Y and X, in voxels.
        is_thin: As in `average_sections`.

    Returns:
        (depth, height, width) int32 labels, with 0 for background.
    """
    foreground = maps.margin > 0
    vectors = maps.flows[:, foreground].T
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True).clip(_MIN_FLOW_LENGTH)
    steps = (vectors / lengths * (_STEP_LENGTH * diameters)).astype(np.float32, order="C")
    endpoints = _follow_flows(np.argwhere(foreground).astype(np.int32), steps, foreground.shape)
    sinks, counts = np.unique(endpoints, return_counts=True)
    is_sink = np.zeros(foreground.shape, bool)
    is_sink.flat[sinks[counts >= _MIN_SINK_COUNT]] = True
    connectivity = np.ones((3, 3, 3), bool)
    if diameters[0] < _MIN_RESOLVED_DEPTH and not is_thin:
        connectivity[[0, 2]] = False  # adjacent planes may hold the centres of two objects
    labels = np.zeros(foreground.shape, np.int32)
    labels[foreground] = ndimage.label(is_sink, connectivity)[0].take(endpoints)
    return _merge_weak_borders(labels, maps.boundary)


def compute_volume_confidences(
    labels: np.ndarray, maps: VolumeMaps, diameters: np.ndarray
) -> np.ndarray:
    """Score how likely each instance is to be one true object.

    Args:
        labels: The result of `decode_volume`.
        maps: The averaged predictions.
        diameters: The typical object's extent along Z, Y and X, in voxels.

    Returns:
        The confidence logit of each label from 0.
    """
    indices = np.flatnonzero(labels)
    owners = labels.take(indices)
    volumes = np.bincount(owners, minlength=1).clip(1)
    # The sections agree on a true object's centre, so their averaged flows are long.
    lengths = np.linalg.norm(maps.flows.reshape(3, -1)[:, indices], axis=0)
    foreground, length, intensity_weight = (
        np.bincount(owners, values, len(volumes)) / volumes
        for values in (maps.foreground.take(indices), lengths, maps.intensity_weight.take(indices))
    )
    expected_volume = np.pi / 6 * min(diameters[0], len(labels)) * diameters[1:].prod()
    size_deficit = np.log(0.3 * expected_volume / volumes).clip(0)
    # Rounded from a logistic regression. Out-of-focus light can score as high as a noisy object.
    return 5 * foreground + 6 * length - 2 * size_deficit - 2.5 * intensity_weight - 4.2


def resize_volume_labels(labels: np.ndarray, maps: VolumeMaps, shape: Sequence[int]) -> np.ndarray:
    """Enlarge labels with subvoxel outlines, one plane at a time.

    Each new voxel takes the label that lies a short way along its interpolated flow.

    Args:
        labels: The result of `decode_volume`.
        maps: The averaged predictions.
        shape: The new (depth, height, width).
    """
    if labels.shape == tuple(shape):
        return labels
    ratios = np.divide(labels.shape, shape)
    resized = np.zeros(shape, np.int32)
    for z, plane in enumerate(resized):
        position = max((z + 0.5) * ratios[0] - 0.5, 0)
        planes, fraction = slice(int(position), int(position) + 2), np.float32(position % 1)
        if not labels[planes].any():
            continue
        margin, *flows = (
            resize_section((1 - fraction) * pair[0] + fraction * pair[-1], shape[1:])
            for pair in (maps.margin[planes], *maps.flows[:, planes])
        )
        foreground = margin > 0
        starts, indices = (np.array(z), *np.nonzero(foreground)), []
        for start, flow, ratio, size in zip(starts, flows, ratios, labels.shape, strict=True):
            shift = _SAMPLING_DISTANCE * flow[foreground] * (ratio < 1)
            indices.append(((start + 0.5) * ratio + shift).clip(0, size - 1).astype(np.int32))
        plane[foreground] = labels[*indices]
    return resized


@njit(cache=True, nogil=True)
def _follow_flows(voxels: np.ndarray, steps: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Return the flat index at which each of (n, 3) voxels ends, given their (n, 3) first steps.

    The map of one Euler step is composed with itself, so each pass doubles the step count.
    """
    depth, height, width = shape
    # Padded for the interpolation. The background does not move.
    shifts = np.zeros((depth + 1, height + 1, width + 1, 3), np.float32)
    for _ in range(_DOUBLINGS):
        for i in range(len(voxels)):
            for axis in range(3):
                start = voxels[i, axis]
                steps[i, axis] = min(max(steps[i, axis], -start), shape[axis] - 1 - start)
                shifts[voxels[i, 0], voxels[i, 1], voxels[i, 2], axis] = steps[i, axis]
        for i in range(len(voxels)):
            z, y = voxels[i, 0] + steps[i, 0], voxels[i, 1] + steps[i, 1]
            x = voxels[i, 2] + steps[i, 2]
            for corner in range(8):
                cz, cy, cx = int(z) + (corner >> 2), int(y) + (corner >> 1 & 1), int(x) + corner % 2
                weight = (1 - abs(z - cz)) * (1 - abs(y - cy)) * (1 - abs(x - cx))
                for axis in range(3):
                    steps[i, axis] += weight * shifts[cz, cy, cx, axis]
    endpoints = np.zeros(len(voxels), np.int64)
    for i in range(len(voxels)):
        for axis in range(3):
            end = min(max(round(voxels[i, axis] + steps[i, axis]), 0), shape[axis] - 1)
            endpoints[i] = endpoints[i] * shape[axis] + end
    return endpoints


def _merge_weak_borders(labels: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """Rejoin the parts of a long instance, whose flows may have several sinks."""
    count = int(labels.max()) + 1
    codes, probabilities = [], []
    for axis in range(3):
        sides, strengths = np.moveaxis(labels, axis, 0), np.moveaxis(boundary, axis, 0)
        on_border = (sides[:-1] != sides[1:]) & (sides[:-1] > 0) & (sides[1:] > 0)
        pairs = np.sort([sides[:-1][on_border], sides[1:][on_border]], axis=0)
        codes.append(pairs[0].astype(np.int64) * count + pairs[1])
        probabilities.append(np.maximum(strengths[:-1][on_border], strengths[1:][on_border]))
    borders, inverse, areas = np.unique(
        np.concatenate(codes), return_inverse=True, return_counts=True
    )
    means = np.bincount(inverse, np.concatenate(probabilities), len(borders)) / areas
    edges = np.column_stack(np.divmod(borders[means < _MAX_MERGED_BOUNDARY], count))
    return build_merge_lookup(count - 1, edges).take(labels)
