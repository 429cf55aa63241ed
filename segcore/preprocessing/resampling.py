"""Resampling of channels, masks and label maps, with support for nodata."""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from segcore.core.raster import compute_nearest_indices

type Resize = Callable[[np.ndarray], np.ndarray]


def scale_shape(shape: tuple[int, int], scale: float) -> tuple[int, int]:
    """Scale an image shape.

    Args:
        shape: (height, width) in pixels.
        scale: The factor for both axes.

    Returns:
        The rounded (height, width), at least 1 pixel each.
    """
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def compute_downscale_factor(shape: tuple[int, int], megapixels: float | None) -> float:
    """Compute the scale factor that limits an image to `megapixels`.

    Args:
        shape: (height, width) in pixels.
        megapixels: The maximum area, or None for no limit.

    Returns:
        A factor of at most 1.
    """
    return min(1.0, math.sqrt(1e6 * (megapixels or math.inf) / math.prod(shape)))


def resize_nearest(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize label maps or masks by nearest-neighbour sampling.

    Args:
        values: (..., height, width) of any dtype.
        shape: The output (height, width).

    Returns:
        The resized array; `values` itself if it already has that shape.
    """
    if values.shape[-2:] == shape:
        return values
    rows, columns = map(compute_nearest_indices, values.shape[-2:], shape)
    return values.take(columns, axis=-1).take(rows, axis=-2)


def downsample_by_two(channel: np.ndarray) -> np.ndarray:
    """Average 2×2 blocks, replicating the last row or column of an odd size.

    Args:
        channel: (height, width) or (height, width, channels) values.

    Returns:
        An array of half the height and width, rounded up.
    """
    height, width = channel.shape[:2]
    if height % 2 or width % 2:
        channel = cv2.copyMakeBorder(channel, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return cv2.resize(channel, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def compute_block_means(channel: np.ndarray, block_size: int) -> np.ndarray:
    """Average square blocks, dropping incomplete ones.

    Args:
        channel: (height, width) values.
        block_size: The edge length of a block, in pixels.

    Returns:
        (height // block_size, width // block_size) means.
    """
    rows, columns = channel.shape[0] // block_size, channel.shape[1] // block_size
    cropped = channel[: rows * block_size, : columns * block_size]
    return cv2.resize(cropped, (columns, rows), interpolation=cv2.INTER_AREA)


def resize_channel(channel: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Upsample by bilinear interpolation, or downsample by area averaging.

    Args:
        channel: (height, width) or (height, width, 3) values.
        shape: The output (height, width).

    Returns:
        A new array of the same dtype.
    """
    # Exact halving is many times faster than any other ratio.
    while all(
        channel.shape[axis] % 2 == 0 and channel.shape[axis] >= 4 * shape[axis] for axis in (0, 1)
    ):
        channel = downsample_by_two(channel)
    is_upsampling = shape[0] * shape[1] > channel.shape[0] * channel.shape[1]
    return cv2.resize(
        channel, shape[::-1], interpolation=cv2.INTER_LINEAR if is_upsampling else cv2.INTER_AREA
    )


def interpolate_channels(
    channels: np.ndarray, shape: tuple[int, ...], interpolation: int = cv2.INTER_CUBIC
) -> np.ndarray:
    """Resize channels that have no nodata.

    Args:
        channels: (channels, height, width) float32.
        shape: The output (height, width).
        interpolation: An OpenCV interpolation flag.

    Returns:
        (channels, *shape) float32.
    """
    return np.stack(
        [cv2.resize(channel, shape[::-1], interpolation=interpolation) for channel in channels]
    )


def resize_channels(
    channels: np.ndarray, valid: np.ndarray | None, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Resize channels and their validity mask, averaging valid pixels only.

    Args:
        channels: (channels, height, width) uint8, 0 on nodata.
        valid: (height, width) bool, or None if all pixels are valid.
        shape: The output (height, width).

    Returns:
        The resized channels and mask; the inputs themselves if they already have that shape.
    """
    if channels.shape[1:] == shape:
        return channels, valid
    resize_values, resize_mask = (
        partial(resize_channel, shape=shape),
        partial(resize_nearest, shape=shape),
    )
    return resample_channels(channels, valid, resize_values, resize_mask)


def resample_channels(
    channels: np.ndarray, valid: np.ndarray | None, resize_values: Resize, resize_mask: Resize
) -> tuple[np.ndarray, np.ndarray | None]:
    """Like `resize_channels`, with custom resampling functions.

    A downsampled pixel is valid if any of its source pixels is, so no small valid area is lost.

    Args:
        channels: (channels, height, width) uint8, 0 on nodata.
        valid: (height, width) bool, or None if all pixels are valid.
        resize_values: Resamples one 2D array by interpolation or averaging.
        resize_mask: Upsamples `valid` by nearest-neighbour sampling.

    Returns:
        The resampled channels and mask.
    """
    if valid is None:
        return np.stack([resize_values(channel) for channel in channels]), None
    coverage = resize_values(valid.astype(np.float32))
    sums = (resize_values(channel.astype(np.float32)) for channel in channels)
    channels = np.stack(
        [np.rint(total / np.maximum(coverage, 1e-12)).astype(np.uint8) for total in sums]
    )
    return channels, resize_mask(valid) if coverage.size > valid.size else coverage > 0


def find_nearest_valid(valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the nearest valid pixel of every pixel.

    Args:
        valid: (height, width) bool, with at least one True.

    Returns:
        Two (height, width) arrays: that pixel's flat index, and its distance in pixels.
    """
    # OpenCV labels the valid pixels from 1 in row-major order, and propagates those labels.
    distance, nearest_labels = cv2.distanceTransformWithLabels(
        (~valid).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return np.flatnonzero(valid)[np.asarray(nearest_labels, np.int32) - 1], distance
