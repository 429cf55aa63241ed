"""Node embeddings, in which superpixels that co-occur in random walks have similar vectors."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from segcore.core.blas import limit_blas_threads
from segcore.methods.gest.rag import WeightedGraph

# Multiplies the observed / expected ratio inside log1p, so that rare co-occurrences still get a
# substantial weight.
PMI_GAIN = 30
POWER_ITERATIONS = 5


@dataclass(frozen=True)
class Embeddings:
    """One embedding vector per superpixel."""

    vectors: np.ndarray  # (N, dimensions) float32; row i belongs to label i + 1


def train_skip_gram(
    graph: WeightedGraph, walks: np.ndarray, *, dimensions: int, window: int, epochs: int, seed: int
) -> Embeddings:
    """Embed the nodes with skip-gram, as in the paper's node2vec.

    Training uses one worker thread, because gensim is not deterministic with more.

    Args:
        graph: The weighted superpixel graph.
        walks: (walks, walk_length) node indices.
        dimensions: The length of an embedding vector.
        window: The maximum distance between a node and its context, in steps.
        epochs: The number of training passes over `walks`.
        seed: The random seed.
    """
    from gensim.models import Word2Vec  # optional dependency

    if graph.node_count == 0:
        return Embeddings(np.zeros((0, dimensions), np.float32))
    model = Word2Vec(vector_size=dimensions, window=window, sg=1, min_count=0, workers=1, seed=seed)
    model.build_vocab_from_freq(dict(enumerate(np.bincount(walks.ravel()).tolist())))
    model.train(walks.tolist(), total_examples=len(walks), epochs=epochs)
    rows = [model.wv.key_to_index[node] for node in range(graph.node_count)]
    return Embeddings(model.wv.vectors[rows])


def factorise_pmi(
    graph: WeightedGraph, walks: np.ndarray, *, dimensions: int, window: int, seed: int
) -> Embeddings:
    """Embed the nodes by a truncated SVD of their pointwise mutual information (PMI) in walks.

    Skip-gram implicitly factorises a similar matrix (Levy and Goldberg, NIPS 2014).

    Args:
        graph: The weighted superpixel graph.
        walks: (walks, walk_length) node indices.
        dimensions: The length of an embedding vector. It is reduced to N if that is smaller.
        window: The maximum distance between a node and its context, in steps.
        seed: The random seed.
    """
    if graph.node_count == 0:
        return Embeddings(np.zeros((0, dimensions), np.float32))
    pmi = count_co_occurrences(walks, graph.node_count, window)
    marginals = pmi.sum(axis=1)
    expected = marginals.repeat(np.diff(pmi.indptr)) * marginals[pmi.indices] / marginals.sum()
    pmi.data = np.log1p(PMI_GAIN * pmi.data / expected)
    with limit_blas_threads():
        vectors, singular_values, _ = randomized_svd(
            pmi, min(dimensions, graph.node_count), n_iter=POWER_ITERATIONS, random_state=seed
        )
        # One epoch of skip-gram learns mainly the largest communities, in an arbitrary basis.
        # Weighting by the squared singular values imitates that, and the random rotation keeps the
        # later per-column standardisation from cancelling the weights.
        rank = len(singular_values)
        gaussian = np.random.default_rng(seed).standard_normal((rank, rank), np.float32)
        return Embeddings(vectors * singular_values**2 @ np.linalg.qr(gaussian).Q)


def count_co_occurrences(walks: np.ndarray, node_count: int, window: int) -> csr_array:
    """Count the co-occurrences of nodes in walks, weighted by their distance.

    A pair d steps apart has the weight `window` + 1 - d. This is proportional to its expected
    weight in skip-gram, which samples a window size from 1..`window` for each word.

    Args:
        walks: (walks, walk_length) node indices, in which every node occurs.
        node_count: The number of nodes.
        window: The maximum distance, in steps.

    Returns:
        (node_count, node_count) symmetric float32 matrix.
    """
    visits = csr_array((np.ones(walks.size, bool), (walks.ravel(), np.arange(walks.size))))
    return csr_array(
        _count_pairs(walks, visits.indptr, visits.indices, window), (node_count, node_count)
    )


@njit(cache=True)
def _count_pairs(
    walks: np.ndarray, visit_offsets: np.ndarray, visits: np.ndarray, window: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Build the matrix row by row, and return its CSR arrays (data, indices, indptr).

    `visits` holds flat indices into `walks`, grouped by node according to `visit_offsets`.
    """
    node_count, walk_length = len(visit_offsets) - 1, np.uint32(walks.shape[1])
    row, row_offsets = np.zeros(node_count, np.float32), np.zeros(node_count + 1, np.int32)
    row_columns = np.empty(node_count + 1, np.int32)
    counts, columns = [np.float32(0)][:0], [np.int32(0)][:0]  # empty lists that Numba can type
    for node in range(node_count):
        nonzero_count = 0
        for visit in visits[visit_offsets[node] : visit_offsets[node + 1]]:
            walk, step = np.uint32(visit) // walk_length, int(np.uint32(visit) % walk_length)
            for context_step in range(
                max(step - window, 0), min(step + window + 1, walks.shape[1])
            ):
                if context_step != step:
                    context_node = np.uint32(walks[walk, np.uint32(context_step)])
                    row_columns[nonzero_count] = context_node
                    nonzero_count += row[context_node] == 0
                    row[context_node] += np.float32(window + 1 - abs(context_step - step))
        for context_node in row_columns[:nonzero_count]:
            columns.append(context_node)
            counts.append(row[context_node])
            row[context_node] = 0
        row_offsets[node + 1] = len(columns)
    return np.array(counts), np.array(columns), row_offsets
