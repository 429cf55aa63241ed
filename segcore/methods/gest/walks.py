"""node2vec's biased random walks (Grover and Leskovec, KDD 2016)."""

import numpy as np
from numba import njit

from segcore.methods.gest.rag import WeightedGraph


def sample_random_walks(
    graph: WeightedGraph, *, p: float, q: float, walks_per_node: int, walk_length: int, seed: int
) -> np.ndarray:
    """Sample second-order random walks from every node.

    A step's probability is proportional to its edge weight times node2vec's search bias. A walk
    from an isolated node stays at that node.

    Args:
        graph: The weighted superpixel graph.
        p: The return parameter. The bias is 1/p for a step back to the previous node.
        q: The in-out parameter. The bias is 1/q for a step to a node that is not adjacent to the
            previous one.
        walks_per_node: The number of walks that start at each node.
        walk_length: The number of nodes in a walk.
        seed: The random seed.

    Returns:
        (walks_per_node * N, walk_length) int32 node indices. Node i is superpixel i + 1.
    """
    sources, targets = np.concatenate([graph.edges, graph.edges[:, ::-1]]).T
    order = np.lexsort((targets, sources))
    arc_offsets = np.searchsorted(sources[order], np.arange(graph.node_count + 1))
    weights = np.tile(graph.weights.astype(np.float64), 2)[order]
    rng = np.random.default_rng(seed)
    walks = np.empty((walks_per_node * graph.node_count, walk_length), np.int32)
    walks[:, 0] = np.concatenate([rng.permutation(graph.node_count) for _ in range(walks_per_node)])
    cumulative, state_offsets = _accumulate_transition_weights(
        arc_offsets, targets[order], weights, 1 / p, 1 / q
    )
    _fill_walks(
        arc_offsets, targets[order], cumulative, state_offsets, rng.random(walks.shape), walks
    )
    return walks


@njit(cache=True)
def _accumulate_transition_weights(
    arc_offsets: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    return_bias: float,
    outward_bias: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative weights of the next step from each state, and each state's offset.

    The graph is in CSR form (`arc_offsets`, `targets`, `weights`). The states are the directed
    arcs, standing for the step just taken, and then the nodes, standing for the start of a walk.
    """
    arc_count, node_count = len(targets), len(arc_offsets) - 1
    state_offsets = np.zeros(arc_count + node_count + 1, np.int64)
    for state in range(arc_count + node_count):
        node = targets[state] if state < arc_count else state - arc_count
        state_offsets[state + 1] = state_offsets[state] + arc_offsets[node + 1] - arc_offsets[node]
    cumulative = np.empty(state_offsets[-1], np.float32)
    adjacent_to = np.zeros(node_count, np.int64)
    for previous in range(node_count):
        total = 0.0
        for arc in range(arc_offsets[previous], arc_offsets[previous + 1]):
            adjacent_to[targets[arc]] = previous + 1
            total += weights[arc]
            cumulative[state_offsets[arc_count + previous] + arc - arc_offsets[previous]] = total
        for arc in range(arc_offsets[previous], arc_offsets[previous + 1]):
            first_arc, total = arc_offsets[targets[arc]], 0.0
            for next_arc in range(first_arc, arc_offsets[targets[arc] + 1]):
                is_adjacent = adjacent_to[targets[next_arc]] == previous + 1
                onward_bias = 1.0 if is_adjacent else outward_bias
                bias = return_bias if targets[next_arc] == previous else onward_bias
                total += bias * weights[next_arc]
                cumulative[state_offsets[arc] + next_arc - first_arc] = total
    return cumulative, state_offsets


@njit(cache=True)
def _fill_walks(
    arc_offsets: np.ndarray,
    targets: np.ndarray,
    cumulative: np.ndarray,
    state_offsets: np.ndarray,
    uniform_samples: np.ndarray,
    walks: np.ndarray,
) -> None:
    """Fill `walks` from its first column, choosing each step by binary search in `cumulative`."""
    for walk in range(len(walks)):
        node = walks[walk, 0]
        state = len(targets) + node
        for step in range(1, walks.shape[1]):
            start, stop = state_offsets[state], state_offsets[state + 1]
            if stop > start:
                sample = uniform_samples[walk, step] * cumulative[stop - 1]
                choice, search_length = start, stop - start
                while search_length > 1:
                    half = search_length // 2
                    choice += half * (cumulative[choice + half - 1] <= sample)
                    search_length -= half
                state = arc_offsets[node] + choice - start
                node = targets[state]
            walks[walk, step] = node
