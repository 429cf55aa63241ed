"""Block voting, which selects the representative blocks that initialise the classes."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

from segcore.methods.pmcfa.blocks import Blocks, compute_mallows_distances

# The bandwidth of the votes is the median distance from a block to its k-th nearest, with this k.
BANDWIDTH_NEIGHBOUR = 8
# A path's barrier is the p-norm of its edge distances, with this p, so the largest dominates.
_BARRIER_NORM = 4


@dataclass(frozen=True)
class Election:
    """Block indices in order of election. The first K initialise K classes."""

    representatives: np.ndarray


def run_block_voting(blocks: Blocks, *, graph: str) -> Election:
    """Elect representative blocks, with votes of exp(-(Mallows distance + barrier) / bandwidth).

    Args:
        blocks: The blocks and their histograms.
        graph: The graph on which barriers are measured, as in `compute_barriers`.
    """
    if len(blocks.histograms) < 2:
        return Election(np.arange(len(blocks.histograms), dtype=np.int32))
    distances = compute_mallows_distances(blocks.histograms, blocks.histograms, blocks.bin_widths)
    bandwidth = np.median(np.sort(distances)[:, min(BANDWIDTH_NEIGHBOUR, len(distances) - 1)])
    # The median is 0 if most blocks are identical.
    bandwidth = max(bandwidth, 0.01)
    barriers = compute_barriers(distances, blocks.edges, graph)
    return Election(elect_representatives(np.exp(-(distances + barriers) / bandwidth)))


def compute_barriers(distances: np.ndarray, edges: np.ndarray, graph: str) -> np.ndarray:
    """Compute the minimum barrier over all paths between each pair of blocks.

    Args:
        distances: (blocks, blocks) Mallows distances.
        edges: (edges, 2) adjacency of the block grid.
        graph: "grid" for paths on the whole grid, or "tree" for paths on its minimum spanning tree.

    Returns:
        (blocks, blocks) barriers, in the units of `distances`; infinite between unconnected blocks.
    """
    first, second = edges.T
    # The offset is needed because SciPy's sparse graphs treat a zero weight as a missing edge.
    edge_weights = distances[first, second] ** _BARRIER_NORM + 1e-30
    adjacency = coo_matrix((edge_weights, (first, second)), shape=distances.shape).tocsr()
    if graph == "tree":
        adjacency = minimum_spanning_tree(adjacency)
    return shortest_path(adjacency, method="D", directed=False) ** (1 / _BARRIER_NORM)


def elect_representatives(votes: np.ndarray) -> np.ndarray:
    """Greedily maximise the total coverage, until no further block increases it.

    A block's coverage is its highest vote for any elected block, as in facility location.

    Args:
        votes: (blocks, blocks) matrix in which `votes[i, j]` is block i's vote for block j.

    Returns:
        int32 block indices, in order of election.
    """
    coverage = np.zeros(len(votes))
    gains = votes.sum(axis=0)
    elected = []
    while gains.max() > 1e-6:
        elected.append(winner := int(gains.argmax()))
        improved = np.flatnonzero(votes[:, winner] > coverage)
        old_coverage, new_coverage = coverage[improved, None], votes[improved, winner, None]
        gains -= (votes[improved].clip(old_coverage, new_coverage) - old_coverage).sum(axis=0)
        coverage[improved] = new_coverage[:, 0]
    return np.array(elected, np.int32)
