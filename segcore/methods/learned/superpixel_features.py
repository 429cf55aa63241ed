"""The means and histograms of superpixels and their borders, from which pair features derive."""

from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from segcore.methods.learned.boundary_maps import BoundaryMaps
from segcore.methods.learned.input_channels import (
    compute_colour_statistics,
    quantise_colours,
    quantise_textures,
)
from segcore.methods.learned.superpixels import compute_superpixels
from segcore.models.predictor import compute_sigmoid
from segcore.preprocessing.gradient import compute_gradient_magnitude
from segcore.preprocessing.resampling import interpolate_channels
from segcore.regions.adjacency import Borders, find_borders
from segcore.regions.labels import find_representative_pixels
from segcore.regions.statistics import (
    compute_histograms,
    compute_mean_and_std,
    compute_moments,
    compute_sums,
    sum_rows_by_label,
)

# The features that are averaged along each border. The network's maps come first.
_MAPS = ("here", "nearby", "large_here", "large_nearby")
EDGE_FEATURES = (
    *_MAPS,
    *(f"log_{name}" for name in (*_MAPS, "gradient", "light_step", "colour_step")),
    "vertical",
)


@dataclass(frozen=True)
class SuperpixelFeatures:
    """Superpixels and their borders. Row 0 of each per-superpixel array is for nodata."""

    labels: np.ndarray  # (height, width) at working resolution
    areas: np.ndarray  # in working pixels
    means: dict[str, np.ndarray]  # float16 averages over each superpixel
    counts: dict[str, np.ndarray]  # a histogram for each superpixel
    edges: np.ndarray  # (edges, 2) adjacent superpixels
    lengths: np.ndarray  # (edges,) border lengths, in working pixels
    edge_features: np.ndarray  # (edges, len(EDGE_FEATURES)) float16
    object_diameter: float | None  # in working pixels; None for whole-image mode


def compute_superpixel_features(
    maps: BoundaryMaps,
    object_diameter: float | None,
    min_count: int,
    colour_statistics: np.ndarray | None = None,
    touches_image_edge: np.ndarray | bool = True,
) -> SuperpixelFeatures:
    """Partition an image or tile into superpixels, and measure them.

    Args:
        maps: The image and its predicted maps.
        object_diameter: In working pixels, or None for whole-image mode.
        min_count: The minimum number of superpixels.
        colour_statistics: Those of the whole image. By default, those of `maps`.
        touches_image_edge: See `PlacedWindow.touches_image_edge`.
    """
    lab, valid, channels = maps.lab, maps.valid, maps.input_channels
    boundaries = compute_sigmoid(maps.logits, max_logit=7)
    gradient = compute_gradient_magnitude(lab, sigma=1.3, kernel_size=5)

    # A pixel of the half-resolution maps is centred on the last of its four working pixels.
    upsampled = cv2.pyrUp(cv2.copyMakeBorder(boundaries[0], 1, 0, 1, 0, cv2.BORDER_REPLICATE))
    boundary = upsampled[1 : 1 + valid.shape[0], 1 : 1 + valid.shape[1]]
    labels = compute_superpixels(lab, valid, gradient, boundary, object_diameter, min_count)

    table = compute_moments(labels, lab, labels.max())
    colour, colour_std = compute_mean_and_std(table)
    sampler = _HalfResolutionSampler(labels)
    means = {
        "colour": colour,
        "colour_std": colour_std,
        "frame": _count_frame_contacts(labels, valid, touches_image_edge)[:, None]
        / np.maximum(table[:, :1], 1),
        "inside": sampler.compute_means(boundaries[::2]),
        "texture": sampler.compute_means(channels[3:]),
        "embedding": sampler.compute_upsampled_means(maps.embedding, cv2.INTER_NEAREST),
    }
    for name, coarse in maps.feature_groups.items():
        means[name] = sampler.compute_upsampled_means(coarse, cv2.INTER_LINEAR)
    if colour_statistics is None:
        colour_statistics = compute_colour_statistics(lab, valid)
    counts = {
        "colours": sampler.count_bins(*quantise_colours(channels, colour_statistics)),
        "textures": sampler.count_bins(*quantise_textures(channels)),
    }
    borders = find_borders(labels)
    return SuperpixelFeatures(
        labels=labels,
        areas=table[:, 0].astype(np.int64),
        means={name: values.astype(np.float16) for name, values in means.items()},
        counts=counts,
        edges=borders.edges,
        lengths=borders.lengths,
        edge_features=_compute_edge_features(borders, lab, gradient, boundaries).astype(np.float16),
        object_diameter=object_diameter,
    )


def _count_frame_contacts(
    labels: np.ndarray, valid: np.ndarray, touches_image_edge: np.ndarray | bool
) -> np.ndarray:
    """Count each superpixel's pixel edges that face the image edge or nodata."""
    outside = np.pad(~valid, 1, constant_values=touches_image_edge)
    neighbours = outside[:-2, 1:-1], outside[2:, 1:-1], outside[1:-1, :-2], outside[1:-1, 2:]
    return np.bincount(
        np.concatenate([labels[is_outside] for is_outside in neighbours]),
        minlength=labels.max() + 1,
    )


class _HalfResolutionSampler:
    """Measures superpixels at half resolution, adding one pixel of each so that none is empty."""

    def __init__(self, labels: np.ndarray) -> None:
        rows, columns = np.unravel_index(find_representative_pixels(labels), labels.shape)
        self.representatives = rows // 2, columns // 2
        self.labels, self.label_count = np.ascontiguousarray(labels[::2, ::2]), int(labels.max())

    def compute_means(self, channels: np.ndarray) -> np.ndarray:
        table = compute_sums(self.labels, channels, self.label_count)
        return (table[:, 1:] + channels[:, *self.representatives].T) / (table[:, :1] + 1)

    def compute_upsampled_means(self, channels: np.ndarray, interpolation: int) -> np.ndarray:
        """Return the means of `channels` that span the image at any lower resolution."""
        return self.compute_means(
            interpolate_channels(channels.astype("f4", "C"), self.labels.shape, interpolation)
        )

    def count_bins(self, codes: np.ndarray, bin_count: int) -> np.ndarray:
        table = compute_histograms(self.labels, codes, self.label_count, bin_count)
        table[np.arange(len(table)), codes[self.representatives]] += 1
        return table


def _compute_edge_features(
    borders: Borders, lab: np.ndarray, gradient: np.ndarray, boundaries: np.ndarray
) -> np.ndarray:
    """Return the mean of each of `EDGE_FEATURES` along each border."""
    values = _sample_border_pixels(borders.pixels, np.ascontiguousarray(lab), gradient, boundaries)
    is_vertical = borders.pixels[:, 1] - borders.pixels[:, 0] == 1
    totals = [
        sum_rows_by_label(values, borders.edge_of_pair)[:, : len(_MAPS)],
        sum_rows_by_label(np.log(values), borders.edge_of_pair),
        np.bincount(borders.edge_of_pair, is_vertical),
    ]
    return np.column_stack(totals) / borders.lengths[:, None]


@njit(cache=True, nogil=True)
def _sample_border_pixels(
    pixels: np.ndarray, lab: np.ndarray, gradient: np.ndarray, boundaries: np.ndarray
) -> np.ndarray:
    """Return the maps, gradient, and lightness and chroma differences for each pair of pixels."""
    values = np.empty((len(pixels), len(_MAPS) + 3), np.float32)
    lightness, green_red, blue_yellow = lab[0].ravel(), lab[1].ravel(), lab[2].ravel()
    for pair in range(len(pixels)):
        first, second = np.uint32(pixels[pair, 0]), np.uint32(pixels[pair, 1])
        y, x = divmod(first, np.uint32(lab.shape[2]))
        for channel in range(len(_MAPS)):
            values[pair, channel] = boundaries[channel, y >> 1, x >> 1]
        values[pair, -3] = gradient[y, x] + 0.1
        values[pair, -2] = abs(lightness[first] - lightness[second]) + 0.3
        values[pair, -1] = (
            abs(green_red[first] - green_red[second])
            + abs(blue_yellow[first] - blue_yellow[second])
            + 0.1
        )
    return values
