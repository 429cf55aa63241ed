"""Resample a window exactly as the whole image would be resampled, at any ratio."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from segcore.tiling.grid import PlacedWindow


@dataclass(frozen=True)
class WindowResampler:
    """Resamples from `source` to `target`, which covers about the same area at another scale."""

    source: PlacedWindow
    target: PlacedWindow

    def resample_linear(self, channel: np.ndarray) -> np.ndarray:
        """Upsample by linear interpolation, or downsample by area averaging.

        Args:
            channel: An array of the shape `source.shape`.

        Returns:
            An array of the shape `target.shape`: uint8 if `channel` is, and otherwise float32.
        """
        # The horizontal pass needs two transposes, so it runs on the smaller of the two sizes.
        if self.target.image_shape[0] < self.source.image_shape[0]:
            result = self._resample_columns(self._resample_rows(channel, 0))
        else:
            result = self._resample_rows(self._resample_columns(channel), 0)
        return cv2.convertScaleAbs(result) if channel.dtype == np.uint8 else result

    def resample_nearest(self, channel: np.ndarray) -> np.ndarray:
        """Resample `channel` from `source.shape` to `target.shape`, by nearest neighbour."""
        if self.source == self.target:
            return channel
        rows, columns = ((self._compute_centres(axis)).astype(int) for axis in (0, 1))
        return channel.take(columns, axis=1, mode="clip").take(rows, axis=0, mode="clip")

    def _compute_centres(self, axis: int) -> np.ndarray:
        """Return the coordinates of the target's pixel centres in the source window."""
        span, ratio = (
            self.target.window[axis],
            self.source.image_shape[axis] / self.target.image_shape[axis],
        )
        return (np.arange(span.start, span.stop) + 0.5) * ratio - self.source.window[axis].start

    def _resample_columns(self, channel: np.ndarray) -> np.ndarray:
        return cv2.transpose(self._resample_rows(cv2.transpose(channel), 1))

    def _resample_rows(self, channel: np.ndarray, axis: int) -> np.ndarray:
        """Resample the first axis of `channel`, which is the image's axis `axis`."""
        # A box filter at least one pixel wide equals linear interpolation when upsampling.
        box_width = max(self.source.image_shape[axis] / self.target.image_shape[axis], 1)
        box_starts = self._compute_centres(axis)[:, None] - box_width / 2
        taps = np.floor(box_starts) + np.arange(math.ceil(box_width) + 1)
        weights = (
            np.minimum(taps + 1, box_starts + box_width) - np.maximum(taps, box_starts)
        ).clip(0) / box_width
        taps = taps.clip(0, len(channel) - 1).astype(np.int32)
        result = np.zeros((len(taps), channel.shape[1]), np.float32)
        _sum_weighted_rows(np.ascontiguousarray(channel), taps, weights.astype(np.float32), result)
        return result


@njit(cache=True)
def _sum_weighted_rows(
    channel: np.ndarray, taps: np.ndarray, weights: np.ndarray, result: np.ndarray
) -> None:
    for row in range(len(taps)):
        for tap in range(taps.shape[1]):
            source, target, weight = channel[taps[row, tap]], result[row], weights[row, tap]
            for column in range(len(source)):
                target[column] += weight * np.float32(source[column])
