"""Diffusion of per-region values by random walks on the region adjacency graph."""

import numpy as np
from scipy import sparse


def build_transition_matrix(
    edges: np.ndarray,
    lengths: np.ndarray,
    permeability: np.ndarray | float,
    node_count: int,
    self_loop_weight: float,
) -> sparse.csr_array:
    """Build the transition matrix of a lazy random walk between regions.

    Args:
        edges: (edges, 2) label pairs.
        lengths: (edges,) border lengths in pixels.
        permeability: A scalar, or one value per edge. A step across a border has the weight length
            × `permeability`.
        node_count: The number of nodes, which are labels 0..`node_count` - 1.
        self_loop_weight: Staying in a region has the weight perimeter × `self_loop_weight`.

    Returns:
        (node_count, node_count) transition probabilities. Each row sums to 1.
    """
    perimeters = np.bincount(edges.ravel(), lengths.repeat(2), node_count)
    self_loops = np.arange(node_count).repeat(2).reshape(-1, 2)
    sources, targets = np.vstack([edges, edges[:, ::-1], self_loops]).T
    edge_weights = lengths * permeability
    weights = np.concatenate(
        [edge_weights, edge_weights, self_loop_weight * np.maximum(perimeters, 1)]
    )
    probabilities = weights / np.bincount(sources, weights, node_count)[sources]
    return sparse.csr_array((probabilities, (sources, targets)), shape=(node_count, node_count))


def diffuse_values(
    values: np.ndarray, transition_matrix: sparse.csr_array, step_count: int
) -> np.ndarray:
    """Compute the expected value at the end of a random walk from each region.

    Args:
        values: (nodes, features) values per region.
        transition_matrix: (nodes, nodes) result of `build_transition_matrix`.
        step_count: The number of steps in a walk.

    Returns:
        (nodes, features) diffused values.
    """
    for _ in range(step_count):
        values = transition_matrix @ values
    return values
