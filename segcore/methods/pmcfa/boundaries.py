"""Weighted boundary length, as in geodesic active contours: low along image edges."""

import numpy as np

from segcore.methods.pmcfa.channels import Channels
from segcore.preprocessing.gradient import compute_gradient_magnitude
from segcore.regions.adjacency import find_borders

# The gain, and the Gaussian scale in cells, of the colour gradient and the all-channel gradient.
COLOUR_GAIN = 3.0
FEATURE_GAIN = 5.0
COLOUR_SIGMA = 0.7
FEATURE_SIGMA = 3.0


def compute_edge_indicator(channels: Channels) -> np.ndarray:
    """Compute the cost per unit length of a boundary through each cell.

    Both a fine-scale colour gradient and a coarse-scale gradient of all channels lower the cost.
    Without this weighting, a smooth ramp such as a sky is split into bands.

    Args:
        channels: The quantised features.

    Returns:
        (rows, columns) positive weights, about 1 on the image's stronger edges.
    """
    colour, gains = channels.colour, np.sqrt(channels.weights)[:, None, None]
    colour_gradient = compute_gradient_magnitude(
        colour * (gains[: len(colour)] / gains[0]), COLOUR_SIGMA
    )
    feature_gradient = compute_gradient_magnitude(channels.bin_indices * gains, FEATURE_SIGMA)
    strength = ((1 + COLOUR_GAIN * colour_gradient) * (1 + FEATURE_GAIN * feature_gradient)) ** 2
    return strength.sum(where=channels.valid) / max(channels.valid.sum(), 1) / strength


def compute_weighted_borders(
    labels: np.ndarray, edge_indicator: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the adjacent regions and the weighted lengths of their borders.

    Args:
        labels: (rows, columns) label map of cells.
        edge_indicator: (rows, columns) result of `compute_edge_indicator`.

    Returns:
        The (edges, 2) label pairs, and their (edges,) weighted lengths in cells.
    """
    adjacency = find_borders(labels)
    return adjacency.edges, adjacency.sum_along(edge_indicator)
