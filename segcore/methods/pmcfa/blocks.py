"""Half-overlapping blocks, their histograms, and the Mallows distance between them."""

from dataclasses import dataclass
from math import prod

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from segcore.core.errors import DataError
from segcore.methods.pmcfa.channels import Channels
from segcore.methods.pmcfa.models import compute_channel_histograms
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.adjacency import find_borders
from segcore.regions.labels import relabel_sequential

MAX_BLOCKS = 2500  # voting is quadratic in the number of blocks
BLOCKS_ACROSS = 8  # the default block size is the square root of the area divided by this


@dataclass(frozen=True)
class Blocks:
    """The blocks that contain enough valid cells, in raster order."""

    size: float  # edge length in cells
    histograms: np.ndarray  # (blocks, channels, bins), each normalised to sum to 1
    bin_widths: np.ndarray  # (channels,) the Mallows distance of a shift by one bin
    edges: np.ndarray  # (edges, 2) 4-adjacency of the block grid, as block indices from 0


def divide_into_blocks(
    image: WorkingImage, channels: Channels, *, block_size: int | None
) -> Blocks:
    """Divide an image into half-overlapping square blocks, and compute their histograms.

    Args:
        image: The working image.
        channels: Its quantised features.
        block_size: The edge length in source pixels, or None to derive it from the valid area.

    Raises:
        DataError: If `block_size` gives more than `MAX_BLOCKS` blocks.
    """
    left, top, columns, rows = cv2.boundingRect(channels.valid.view(np.uint8))
    rows, columns = max(rows, 1), max(columns, 1)
    # The grid covers the bounding box of the valid cells. The minimum size keeps the default grid
    # within MAX_BLOCKS even if that box is mostly nodata.
    min_size = max(2 * (rows * columns / MAX_BLOCKS) ** 0.5, max(rows, columns) / 100)
    area = channels.valid.sum() + channels.outlier_patches.sum() / 4  # in cells
    default_size = max(area**0.5 / BLOCKS_ACROSS, min_size)
    size = max(block_size * image.scale / 2 if block_size else default_size, 4)
    tile_rows, tile_columns = (max(round(2 * length / size), 2) for length in (rows, columns))
    if (block_count := (tile_rows - 1) * (tile_columns - 1)) > MAX_BLOCKS:
        raise DataError(
            f"pmcfa.block_size {block_size} gives {block_count:,} blocks, and the limit is "
            f"{MAX_BLOCKS:,}: increase it, set it to null, or lower working_megapixels"
        )
    # A block is the sum of 2×2 disjoint tiles, so each cell is counted only once.
    y, x = np.ogrid[: channels.valid.shape[0], : channels.valid.shape[1]]
    tile_y, tile_x = (y - top) * tile_rows // rows, (x - left) * tile_columns // columns
    tile_indices = tile_y * tile_columns + tile_x
    counts = compute_channel_histograms((tile_indices + 1) * channels.valid, channels)[1:]
    tile_counts = np.pad(counts, [(0, tile_rows * tile_columns - len(counts)), (0, 0), (0, 0)])
    tile_counts = tile_counts.reshape(tile_rows, tile_columns, *counts.shape[1:])
    counts = (
        tile_counts[:-1, :-1] + tile_counts[:-1, 1:] + tile_counts[1:, :-1] + tile_counts[1:, 1:]
    )
    areas = counts[:, :, 0].sum(axis=-1)
    is_kept = areas > areas.max() / 4
    grid = relabel_sequential(np.arange(1, block_count + 1).reshape(is_kept.shape) * is_kept)
    bin_widths = channels.weights / (_compute_histogram_std(tile_counts.sum(axis=(0, 1))) + 0.5)
    return Blocks(
        size, counts[is_kept] / areas[is_kept, None, None], bin_widths, find_borders(grid).edges - 1
    )


def compute_mallows_distances(
    first: np.ndarray, second: np.ndarray, bin_widths: np.ndarray
) -> np.ndarray:
    """Compute pairwise Mallows (1-Wasserstein) distances, summed over channels.

    For one channel, this is the area between the two cumulative histograms.

    Args:
        first: (m, channels, bins) normalised histograms.
        second: (n, channels, bins) normalised histograms.
        bin_widths: (channels,) distance between adjacent bins.

    Returns:
        (m, n) distances.
    """
    cumulative = [histograms.cumsum(axis=2) * bin_widths[:, None] for histograms in (first, second)]
    return cdist(
        *(values.reshape(-1, prod(values.shape[1:])) for values in cumulative), "cityblock"
    )


def _compute_histogram_std(counts: np.ndarray) -> np.ndarray:
    """Return the standard deviation in bins of each row of the (channels, bins) `counts`."""
    probabilities = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    bins = np.arange(counts.shape[1])
    offsets = bins - (probabilities * bins).sum(axis=1, keepdims=True)
    return np.sqrt((probabilities * offsets**2).sum(axis=1))
