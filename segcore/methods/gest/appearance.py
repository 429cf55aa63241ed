"""Region histograms and border cues for contrast-based merging.

Histograms and texture are computed at half resolution, on cells of 2×2 pixels.
"""

from math import prod

import cv2
import numpy as np
from numba import njit
from scipy.special import entr

from segcore.models.inputs import convert_to_three_channels
from segcore.preprocessing.gradient import compute_gradient_magnitude
from segcore.preprocessing.resampling import downsample_by_two
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.adjacency import find_borders
from segcore.regions.diffusion import build_transition_matrix, diffuse_values
from segcore.regions.graph import RegionGraph
from segcore.regions.labels import Superpixels
from segcore.regions.statistics import compute_moments

COLOUR_BINS, TEXTURE_BINS = (5, 5, 5), (5, 3, 3)
TEXTURE_COLUMNS = prod(TEXTURE_BINS)
# L has a lower weight than a and b, because shading mainly changes lightness.
_LAB_WEIGHTS = np.array([1, 3, 3], np.float32)
# The scales of the arcsinh transform of a and b, in Lab units. Bins widen beyond them.
_CHROMA_SCALES = np.array([3.3, 4.7], np.float32)
_LOCAL_MEAN_WINDOW = (31, 31)  # pixels
_WALK_STEPS = 3
# The effective number of colour bins in a typical colour photo, and in a greyscale one.
_PHOTO_PERPLEXITY, _MIN_PERPLEXITY = 25, 4


def build_appearance_graph(image: WorkingImage, superpixels: Superpixels) -> RegionGraph:
    """Build the graph of additive statistics from which contrast is computed.

    Args:
        image: The working image.
        superpixels: Its superpixels.

    Returns:
        A 4-adjacency graph. A row of `regions` holds the area in pixels, three weighted Lab sums, a
        colour histogram and `TEXTURE_COLUMNS` texture bins; each histogram sums to the area. A row
        of `borders` holds the length in pixels, then the sums along the border of the cues that
        docs/gest.md calls sides, change, sharpness and outline.
    """
    labels, lab = superpixels.labels, convert_to_three_channels(image)
    weighted_lab, texture = lab * _LAB_WEIGHTS[:, None, None], _compute_texture_features(lab)
    areas, colour_sums, _ = np.split(
        compute_moments(labels, weighted_lab, int(labels.max())), [1, 4], axis=1
    )
    colour_histograms = _compute_soft_histograms(
        labels, _compute_colour_coordinates(lab, image.valid), COLOUR_BINS
    )
    colour_histograms = colour_histograms[:, colour_histograms.any(axis=0)]
    texture_histograms = _compute_soft_histograms(labels, texture / 0.7, TEXTURE_BINS)
    regions = np.hstack(
        [areas, colour_sums, areas * colour_histograms, areas * texture_histograms],
        dtype=np.float32,
    )

    adjacency = find_borders(labels)
    edges, lengths = adjacency.edges, adjacency.lengths
    rows, columns = np.divmod(adjacency.pixels[:, 0], labels.shape[1])

    def average_along_borders(cell_values: np.ndarray) -> np.ndarray:
        values = cell_values[rows // 2, columns // 2]
        return np.bincount(adjacency.edge_of_pair, values, len(edges)) / lengths

    relative_gradient = adjacency.sum_along(_compute_relative_gradient(weighted_lab)) / lengths
    transition_matrix = build_transition_matrix(
        edges, lengths, np.exp(-2 * relative_gradient), len(areas), self_loop_weight=0.025
    )
    diffused_histograms = diffuse_values(colour_histograms, transition_matrix, _WALK_STEPS)
    side_distance = _compute_squared_hellinger(diffused_histograms, edges) + 0.01
    # Histogram distances are smaller in an image with few colours, so normalise them by the
    # perplexity of the whole image's histogram.
    image_histogram = (areas * colour_histograms)[1:].sum(axis=0) / max(areas[1:].sum(), 1)
    perplexity = np.exp(entr(image_histogram).sum())
    side_distance *= (_PHOTO_PERPLEXITY / max(perplexity, _MIN_PERPLEXITY)) ** 0.6
    texture_gradient = average_along_borders(compute_gradient_magnitude(texture, sigma=2.5)) + 0.02
    sharpness = np.exp(average_along_borders(texture[0]))
    cues = np.column_stack(
        [np.ones(len(edges)), side_distance, texture_gradient, sharpness, relative_gradient]
    )
    return RegionGraph(edges, regions, cues * lengths[:, None])


def _compute_squared_hellinger(histograms: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the squared Hellinger distance between the normalised histograms of each edge."""
    sqrt_histograms = np.sqrt(histograms, dtype=np.float32)
    return 1 - np.einsum("ij,ij->i", sqrt_histograms[edges[:, 0]], sqrt_histograms[edges[:, 1]])


def _compute_colour_coordinates(lab: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return each cell's colour in bin units, with the finest bins near the median chroma."""
    sample = lab[1:, ::8, ::8][:, valid[::8, ::8]]
    cells = np.stack([downsample_by_two(channel) for channel in lab])
    median_chroma = np.median(sample, axis=1) if sample.size else np.zeros(2, np.float32)
    chroma_offsets = cells[1:] - median_chroma[:, None, None]
    chroma = np.arcsinh(chroma_offsets / _CHROMA_SCALES[:, None, None]) / 1.2
    return np.stack([(cells[0] - 50) / 25, *chroma])


def _compute_texture_features(lab: np.ndarray) -> np.ndarray:
    """Return the log gradient magnitude and two orientations from each cell's structure tensor."""
    xx, yy, xy = np.zeros_like(lab)
    for channel in lab:
        gradient_x, gradient_y = (
            cv2.Sobel(channel, -1, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0)
        )
        for first, second, total in (
            (gradient_x, gradient_x, xx),
            (gradient_y, gradient_y, yy),
            (gradient_x, gradient_y, xy),
        ):
            cv2.accumulateProduct(first, second, total)
    xx, yy, xy = map(downsample_by_two, (xx, yy, xy))
    trace = xx + yy + 0.1  # the offset suppresses very weak texture
    return np.stack([np.log(trace) / 2 - 0.5, (xx - yy) / trace, 2 * xy / trace])


def _compute_relative_gradient(lab: np.ndarray) -> np.ndarray:
    """Divide the gradient by its local mean, so that a weak isolated edge outweighs texture."""
    gradient = compute_gradient_magnitude(lab, sigma=1)
    # The offset avoids amplifying noise in uniform areas.
    return gradient / (0.5 + cv2.blur(gradient, _LOCAL_MEAN_WINDOW))


def _compute_soft_histograms(
    labels: np.ndarray, coordinates: np.ndarray, bin_counts: tuple[int, int, int]
) -> np.ndarray:
    """Compute normalised 3-D histograms per region, with trilinear interpolation between bins.

    Interpolation makes the histograms continuous in the pixel values.

    Args:
        labels: (height, width) label map.
        coordinates: (3, rows, columns) values of the cells, in bins from the histogram's centre.
        bin_counts: The number of bins along each of the three axes.
    """
    last_bin = np.array(bin_counts, np.float32)[:, None] - 1
    positions = (coordinates.reshape(3, -1) + last_bin / 2).clip(0, last_bin - 0.001)
    table = np.zeros((labels.max() + 1, *bin_counts), np.float32)
    _accumulate_trilinear(labels[::2, ::2].ravel(), positions, table)
    rows = table.reshape(len(table), -1)
    return rows / np.maximum(rows.sum(axis=1, keepdims=True), 1)


@njit(cache=True)
def _accumulate_trilinear(labels: np.ndarray, positions: np.ndarray, table: np.ndarray) -> None:
    for cell, label in enumerate(labels):
        x, y, z = positions[0, cell], positions[1, cell], positions[2, cell]
        for i in range(int(x), int(x) + 2):
            for j in range(int(y), int(y) + 2):
                weight = (1 - abs(x - i)) * (1 - abs(y - j))
                for k in range(int(z), int(z) + 2):
                    table[label, i, j, k] += weight * (1 - abs(z - k))
