"""The colour and texture channels that `BoundaryNet` takes, and their histogram bins."""

import cv2
import numpy as np

from segcore.preprocessing.resampling import downsample_by_two
from segcore.preprocessing.working_image import is_outlier

_CENTRES, _UNITS = (50, 0, 0), (20, 12, 16)  # of L, a and b


def compute_input_channels(lab: np.ndarray) -> np.ndarray:
    """Compute the input of `BoundaryNet`.

    Args:
        lab: (3, height, width) float32 channels in Lab units.

    Returns:
        (8, ⌈height / 2⌉, ⌈width / 2⌉) float32: scaled L, a and b; the log contrast of L between
        adjacent pixels in four directions; and the log contrast of a and b.
    """
    height, width = lab.shape[1:]
    lightness, green_red, blue_yellow = (
        cv2.copyMakeBorder(channel, 0, 1 + height % 2, 0, 1 + width % 2, cv2.BORDER_REPLICATE)
        for channel in lab
    )
    origin, right, below, opposite = np.s_[:-1, :-1], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[1:, 1:]
    directions = [(origin, right), (origin, below), (origin, opposite), (right, below)]
    chroma = [
        cv2.absdiff(channel[a], channel[b])
        for channel in (green_red, blue_yellow)
        for a, b in directions[2:]
    ]

    scalings = zip((lightness, green_red, blue_yellow), _CENTRES, _UNITS, strict=True)
    colours = [
        (downsample_by_two(channel[origin]) - centre) / unit for channel, centre, unit in scalings
    ]
    contrasts = [downsample_by_two(cv2.absdiff(lightness[a], lightness[b])) for a, b in directions]
    contrasts.append(downsample_by_two(chroma[0] + chroma[1] + chroma[2] + chroma[3]))
    return np.stack(colours + [cv2.log(contrast + 0.5) - 1 for contrast in contrasts])


def compute_colour_statistics(lab: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Measure the first three input channels, without nodata and outliers.

    Args:
        lab: (3, height, width) channels in Lab units.
        valid: (height, width) validity mask.

    Returns:
        (3, 2) mean and standard deviation of each.
    """
    colours = [downsample_by_two(channel) for channel in lab]
    mask = (valid[::2, ::2] & ~is_outlier(colours[0])).view(np.uint8)  # they widen the bins
    means, stds = np.reshape([cv2.meanStdDev(c, mask=mask) for c in colours], (3, 2)).T
    return np.column_stack([(means - _CENTRES) / _UNITS, stds / _UNITS])


def quantise_colours(channels: np.ndarray, statistics: np.ndarray) -> tuple[np.ndarray, int]:
    """Assign each pixel to a colour bin.

    Args:
        channels: The result of `compute_input_channels`.
        statistics: The image's `compute_colour_statistics`, which the bins span.

    Returns:
        The (rows, columns) uint8 bin indices, and the number of bins.
    """
    codes = np.zeros(channels.shape[1:], np.uint8)
    for channel, (mean, std), bin_count in zip(
        channels[:3], statistics.tolist(), (5, 4, 4), strict=True
    ):
        # The offset keeps a constant channel away from a bin edge.
        codes = codes * bin_count + _compute_bin_indices(
            channel, mean + 0.01, 0.8 * (std + 0.1), bin_count
        )
    return codes, 80


def quantise_textures(channels: np.ndarray) -> tuple[np.ndarray, int]:
    """Assign each pixel to a bin by the strength and orientation of its contrast.

    Args:
        channels: The result of `compute_input_channels`.

    Returns:
        The (rows, columns) uint8 bin indices, and the number of bins.
    """
    horizontal, vertical, diagonal, antidiagonal = channels[3:7]
    strength = _compute_bin_indices(horizontal + vertical + diagonal + antidiagonal, 0.8, 2.2, 5)
    axial, oblique = (
        _compute_bin_indices(horizontal - vertical, 0, 0.5, 3),
        _compute_bin_indices(diagonal - antidiagonal, 0, 0.5, 3),
    )
    return 9 * strength + 3 * axial + oblique, 45


def _compute_bin_indices(
    values: np.ndarray, centre: float, width: float, bin_count: int
) -> np.ndarray:
    return (
        (values / width + (bin_count / 2 - centre / width)).clip(0, bin_count - 1).astype(np.uint8)
    )
