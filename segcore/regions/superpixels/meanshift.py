"""Mean-shift superpixels, after EDISON (Christoudias, Georgescu and Meer, ICPR 2002)."""

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view

from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.labels import (
    Superpixels,
    build_merge_lookup,
    label_components,
    relabel_sequential,
)
from segcore.regions.merging import merge_labels

PADDING_VALUE = 1e6  # Fills nodata and the padding. It lies outside every range window.
MAX_ITERATIONS = 20
# A seed has converged when its squared shift, in units of the two radii, is below this.
CONVERGENCE_TOLERANCE = 0.01


def compute_mean_shift_superpixels(
    image: WorkingImage, *, spatial_radius: int, range_radius: float, min_size: int, stride: int
) -> Superpixels:
    """Group pixels that converge to the same mode in the joint spatial-range domain.

    Args:
        image: The working image.
        spatial_radius: The spatial bandwidth, in working pixels.
        range_radius: The colour bandwidth, in Lab units.
        min_size: The minimum superpixel area, in working pixels.
        stride: The spacing of the seeds along both axes, in pixels. All pixels contribute to the
            density; one that is not a seed joins the adjacent seed whose mode is closest to its
            colour.

    Returns:
        The superpixels, with label 0 on nodata.
    """
    modes = find_modes(image, spatial_radius, range_radius, stride)
    basins = _label_basins(modes, image.valid[::stride, ::stride], range_radius / 4)
    labels = merge_labels(basins, modes, threshold=range_radius / 2, min_size=min_size / stride**2)
    if stride > 1:
        pixel_labels = np.zeros(image.shape, np.int32)
        _assign_pixels_to_seeds(
            labels, modes, image.channels, stride, labels.max() + 1, pixel_labels
        )
        components = label_components(pixel_labels * image.valid)
        labels = merge_labels(components, image.channels, min_size=min_size)
    return Superpixels(labels)


def find_modes(
    image: WorkingImage, spatial_radius: int, range_radius: float, stride: int
) -> np.ndarray:
    """Run mean shift with flat kernels from each seed.

    Args:
        image: The working image.
        spatial_radius: The spatial bandwidth, in working pixels.
        range_radius: The colour bandwidth, in Lab units.
        stride: The spacing of the seeds along both axes, in pixels.

    Returns:
        (channels, seed rows, seed columns) float32 colours at which the seeds converge.
    """
    # The image is copied into overlapping vertical strips, so that each window is contiguous in
    # memory and the loops over it vectorise.
    strip_step = spatial_radius // 2 + 1
    strip_width = 2 * spatial_radius + strip_step
    padding = (
        (0, 0),
        (spatial_radius, spatial_radius),
        (spatial_radius, spatial_radius + strip_step),
    )
    padded = np.pad(
        np.where(image.valid, image.channels, PADDING_VALUE), padding, constant_values=PADDING_VALUE
    )
    strips = sliding_window_view(padded, strip_width, axis=2)[:, :, ::strip_step]
    strips = strips.transpose(2, 0, 1, 3)
    strips = strips.copy().reshape(*strips.shape[:2], -1)
    window_shape = 2 * spatial_radius + 1, strip_width
    offsets = np.indices(window_shape, np.float32).reshape(2, -1) - np.float32(spatial_radius)
    modes = image.channels[:, ::stride, ::stride].copy()
    _shift_to_modes(strips, offsets, spatial_radius, strip_step, float(range_radius), stride, modes)
    return modes


def _label_basins(modes: np.ndarray, valid: np.ndarray, tolerance: float) -> np.ndarray:
    """Label the connected groups of seeds whose adjacent modes differ by less than `tolerance`."""
    seed_labels = np.arange(1, valid.size + 1, dtype=np.int32).reshape(valid.shape)
    edges = []
    for first, second in (np.s_[..., :-1], np.s_[..., 1:]), (np.s_[..., :-1, :], np.s_[..., 1:, :]):
        is_similar = np.square(modes[first] - modes[second]).sum(axis=0) < tolerance**2
        is_similar &= valid[first] & valid[second]
        edges.append(
            np.column_stack([seed_labels[first][is_similar], seed_labels[second][is_similar]])
        )
    return relabel_sequential(
        build_merge_lookup(valid.size, np.concatenate(edges)).take(seed_labels) * valid
    )


@njit(cache=True, fastmath=True, error_model="numpy")
def _shift_to_modes(
    strips: np.ndarray,
    offsets: np.ndarray,
    spatial_radius: int,
    strip_step: int,
    range_radius: float,
    stride: int,
    modes: np.ndarray,
) -> None:
    """Iterate mean shift for each seed, updating its colour in `modes` in place.

    `range_distances` and the two limits are squared distances.
    """
    channel_count, row_count, column_count = modes.shape
    window_size, strip_width = np.uint64(offsets.shape[1]), 2 * spatial_radius + strip_step
    spatial_limit, range_limit = np.float32(spatial_radius**2), np.float32(range_radius**2)
    zero, one = np.float32(0), np.float32(1)
    range_distances = np.zeros(offsets.shape[1], np.float32)
    weights = np.empty(offsets.shape[1], np.float32)
    for row in range(row_count):
        for column in range(column_count):
            y, x = float(row * stride), float(column * stride)
            for _ in range(MAX_ITERATIONS):
                top, strip = int(y + 0.5), np.uint32(x + 0.5) // np.uint32(strip_step)
                start = np.uint64(top * strip_width)
                for channel in range(channel_count):
                    colour = modes[channel, row, column]
                    for i in range(window_size):
                        difference = strips[strip, channel, start + i] - colour
                        range_distances[i] += difference * difference
                centre_y, centre_x = np.float32(y - top), np.float32(x - strip * strip_step)
                count = sum_y = sum_x = zero
                for i in range(window_size):
                    dy, dx = offsets[0, i] - centre_y, offsets[1, i] - centre_x
                    is_near = dy * dy + dx * dx <= spatial_limit
                    weight = one if is_near & (range_distances[i] <= range_limit) else zero
                    weights[i], range_distances[i] = weight, zero
                    count += weight
                    sum_y += weight * dy
                    sum_x += weight * dx
                if count == 0:
                    break
                y, x = y + float(sum_y / count), x + float(sum_x / count)
                squared_shift = (sum_y * sum_y + sum_x * sum_x) / (count * count * spatial_limit)
                for channel in range(channel_count):
                    total = zero
                    for i in range(window_size):
                        total += weights[i] * strips[strip, channel, start + i]
                    difference = total / count - modes[channel, row, column]
                    modes[channel, row, column] = total / count
                    squared_shift += difference * difference / range_limit
                if squared_shift < CONVERGENCE_TOLERANCE:
                    break


@njit(cache=True)
def _assign_pixels_to_seeds(
    seed_labels: np.ndarray,
    modes: np.ndarray,
    channels: np.ndarray,
    stride: int,
    fallback_label: int,
    pixel_labels: np.ndarray,
) -> None:
    """Fill `pixel_labels`: each pixel joins the corner of its seed grid cell with the closest mode.

    A pixel whose corners are all nodata gets `fallback_label`.
    """
    row_count, column_count = seed_labels.shape
    for row in range(row_count):
        for column in range(column_count):
            below, right = min(row + 1, row_count - 1), min(column + 1, column_count - 1)
            label = seed_labels[row, column]
            is_uniform = (
                label
                == seed_labels[row, right]
                == seed_labels[below, column]
                == seed_labels[below, right]
                != 0
            )
            for y in range(row * stride, min((row + 1) * stride, pixel_labels.shape[0])):
                for x in range(column * stride, min((column + 1) * stride, pixel_labels.shape[1])):
                    if is_uniform:
                        pixel_labels[y, x] = label
                        continue
                    pixel_labels[y, x], min_distance = fallback_label, np.inf
                    for seed_row in range(row, (below if y > row * stride else row) + 1):
                        for seed_column in range(
                            column, (right if x > column * stride else column) + 1
                        ):
                            distance = 0.0
                            for channel in range(len(channels)):
                                mode = modes[channel, seed_row, seed_column]
                                distance += (channels[channel, y, x] - mode) ** 2
                            if seed_labels[seed_row, seed_column] and distance < min_distance:
                                pixel_labels[y, x] = seed_labels[seed_row, seed_column]
                                min_distance = distance
