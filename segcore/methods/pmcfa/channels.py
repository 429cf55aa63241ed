"""Quantised colour and texture features, computed at half resolution on cells of 2×2 pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pywt
from skimage.morphology import remove_small_holes, remove_small_objects

from segcore.preprocessing.resampling import downsample_by_two, find_nearest_valid
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.labels import label_components

BIN_COUNT = 16

# (likelihood weight, minimum range of the bins) for each type of channel. The minimum range keeps a
# nearly constant channel from affecting the result. Texture channels are numerous and correlated,
# and lightness varies with illumination, so both weigh less than chroma.
LIGHTNESS = 0.45, 100.0
CHROMA = 1.0, 120.0
TEXTURE = 0.3, 1.0
ENERGY_FLOOR = 0.6  # in lightness units; added before the logarithm to suppress weak texture
# A connected component of valid cells is excluded unless it exceeds this fraction of the largest.
MIN_ISLAND_FRACTION = 0.05
# A patch of outliers above this fraction of the valid area, such as a cloud or a fill value, is
# excluded from the models and becomes one region.
MIN_OUTLIER_PATCH_FRACTION = 0.005


@dataclass(frozen=True)
class Channels:
    """The feature channels of an image: colour first, then texture."""

    bin_indices: np.ndarray  # (channels, rows, columns) uint8, below BIN_COUNT
    weights: np.ndarray  # (channels,) float32 weights in the log likelihood
    colour: np.ndarray  # (image channels, rows, columns) float32, before quantisation
    valid: np.ndarray  # (rows, columns) bool: the cells to segment
    outlier_patches: np.ndarray  # (height, width) bool pixel mask; each patch is its own region


def extract_channels(image: WorkingImage, *, wavelet_levels: int) -> Channels:
    """Compute and quantise the image's own channels, and four texture channels per wavelet level.

    Args:
        image: The working image.
        wavelet_levels: The number of levels of the wavelet transform; 0 for no texture channels.

    Returns:
        Features on a grid of half the working resolution.
    """
    outliers = image.outliers & image.valid
    min_patch_area = MIN_OUTLIER_PATCH_FRACTION * np.count_nonzero(image.valid)
    outlier_patches = _find_large_patches(outliers, min_patch_area) & image.valid
    if outlier_patches.any():
        # Fill with the nearest valid value, as for nodata, so that the edges add no texture.
        nearest = find_nearest_valid(~outlier_patches)[0]
        image = replace(
            image, channels=image.channels.reshape(-1, outlier_patches.size).take(nearest, 1)
        )
    colour = np.stack([downsample_by_two(channel) for channel in image.channels])
    if image.is_lab or len(colour) == 1:
        channel_types, lightness = [LIGHTNESS, CHROMA, CHROMA][: len(colour)], image.channels[0]
    else:
        channel_types = [((3 / len(colour)) ** 0.5, LIGHTNESS[1])] * len(colour)
        lightness = image.channels.mean(axis=0)
    channel_types += [TEXTURE] * 4 * wavelet_levels
    valid = _remove_small_islands(
        _downsample_mask(image.valid) & ~_downsample_mask(outlier_patches)
    )
    features = [*colour, *_compute_texture_channels(lightness, wavelet_levels)]
    # Outliers and the texture response at their edges must not affect the range of the bins.
    filter_support = np.ones((2 * 2**wavelet_levels + 1,) * 2, np.uint8)
    inliers = valid & (cv2.dilate(_downsample_mask(outliers).view(np.uint8), filter_support) == 0)
    range_mask = inliers if 2 * inliers.sum() > valid.sum() else valid
    bin_indices = [
        _quantise_channel(feature, range_mask, min_range)
        for feature, (_, min_range) in zip(features, channel_types, strict=True)
    ]
    weights = np.array([weight for weight, _ in channel_types], np.float32)
    return Channels(np.stack(bin_indices), weights, colour, valid, outlier_patches)


def compute_wavelet_energies(channel: np.ndarray, levels: int) -> Iterator[list[np.ndarray]]:
    """Compute the detail magnitudes of an undecimated Haar transform.

    Level n, counted from 1, compares adjacent squares with an edge length of 2 ** (n - 1) pixels.

    Args:
        channel: (height, width) float32 values.
        levels: The number of levels.

    Yields:
        For each level, finest first, five (height, width) maps: the responses to horizontal edges,
        vertical edges, the two diagonal orientations, and a checkerboard.
    """
    height, width = channel.shape
    # The transform is periodic, and needs both sizes to be multiples of 2 ** levels.
    margin = 2**levels
    padding = margin, margin + -height % margin, margin, margin + -width % margin
    approximation = cv2.copyMakeBorder(channel, *padding, cv2.BORDER_REFLECT)
    for level in range(levels):
        coefficients = pywt.swt2(approximation, "haar", 1, start_level=level, norm=True)
        approximation, details = coefficients[0]
        # Centre the filter, whose support extends only down and to the right.
        start = margin - 2**level
        horizontal, vertical, checkerboard = (
            detail[start : start + height, start : start + width] for detail in details
        )
        diagonals = (horizontal + vertical) * 0.5**0.5, (horizontal - vertical) * 0.5**0.5
        yield [np.abs(detail) for detail in (horizontal, vertical, *diagonals, checkerboard)]


def _downsample_mask(mask: np.ndarray) -> np.ndarray:
    """Return the mask of the 2×2 cells that contain any pixel of `mask`."""
    return downsample_by_two(mask.astype(np.float32)) > 0


def _find_large_patches(mask: np.ndarray, min_area: float) -> np.ndarray:
    """Return the components of `mask` above `min_area` pixels, after a 5×5 opening.

    Holes of up to `min_area` pixels, such as text, are filled.
    """
    if np.count_nonzero(mask) <= min_area:
        return np.zeros_like(mask)
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)) > 0
    large = remove_small_objects(opened, max_size=int(min_area))
    filled = remove_small_holes(large, max_size=int(min_area))
    # If filling doubles the area, the mask is a grid and what it encloses is image content.
    return filled if filled.sum() < 2 * large.sum() else large


def _remove_small_islands(valid: np.ndarray) -> np.ndarray:
    """Drop small components of `valid`. They become extra regions, outside the requested count."""
    islands = label_components(valid)
    areas = np.bincount(islands.ravel())
    areas[0] = 0
    return (areas > MIN_ISLAND_FRACTION * areas.max()).take(islands)


def _compute_texture_channels(lightness: np.ndarray, levels: int) -> Iterator[np.ndarray]:
    """Yield four channels per level, each of shape (rows, columns).

    Log energies are strongly correlated, so every channel but the first is a difference of them.
    """
    finer_strength: np.ndarray | float = 0.0
    for level, energies in enumerate(compute_wavelet_energies(lightness, levels)):
        horizontal, vertical, diagonal, antidiagonal, checkerboard = _compute_log_energies(
            energies, level
        )
        strength = (horizontal + vertical + diagonal + antidiagonal) / 4
        yield from (
            strength - finer_strength,
            horizontal - vertical,
            diagonal - antidiagonal,
            checkerboard - strength,
        )
        finer_strength = strength


def _compute_log_energies(energies: list[np.ndarray], level: int) -> Iterator[np.ndarray]:
    cell_energies = [downsample_by_two(energy) for energy in energies]
    # An isolated edge produces a ridge of energy, which would become a separate region. Clip the
    # energies to a morphological envelope from which such narrow ridges are removed.
    footprint = np.ones(((2**level + 2) | 1,) * 2, np.uint8)
    closed = cv2.morphologyEx(np.max(cell_energies, axis=0), cv2.MORPH_CLOSE, footprint)
    envelope = cv2.morphologyEx(closed, cv2.MORPH_OPEN, footprint)
    for energy in cell_energies:
        blurred = cv2.GaussianBlur(np.minimum(energy, envelope), (0, 0), 1.3**level)
        yield np.log(blurred + ENERGY_FLOOR)


def _quantise_channel(channel: np.ndarray, range_mask: np.ndarray, min_range: float) -> np.ndarray:
    """Return uint8 bin indices, for bins that span the values under `range_mask`."""
    low, high = cv2.minMaxLoc(channel, range_mask.view(np.uint8))[:2]
    value_range = max(high - low, min_range)
    # The midpoint of the range maps to the centre of a bin. On a bin edge, rounding error would
    # split a constant channel between two bins.
    position = (channel - (low + high) / 2) * (BIN_COUNT / value_range) + (BIN_COUNT + 1) / 2
    return position.clip(0, BIN_COUNT - 1).astype(np.uint8)
