"""Probabilistic one-to-two assignment between consecutive frames.

Each source (an object of an earlier frame) is in one state: it has no successor, it is linked to
one of its candidate targets, or it divides into two of them. Each target has at most one source.
The probability of an assignment is proportional to the exponential of its summed state scores.
"""

import numpy as np
from numba import njit

CANDIDATE_COUNT = 6
# The two candidate columns of each division state.
FIRST, SECOND = np.triu_indices(CANDIDATE_COUNT, 1)
_IDENTITY = np.eye(CANDIDATE_COUNT)
# (state_count, CANDIDATE_COUNT): 1 where a state uses a candidate. Links precede divisions.
MEMBERSHIP = np.vstack([_IDENTITY, _IDENTITY[FIRST] + _IDENTITY[SECOND]])

_ITERATION_COUNT = 20
_MAX_SCORE = 30.0
_MIN_LINK_PROBABILITY = 0.35
_MIN_DIVISION_PROBABILITY = 0.35


def compute_marginals(scores: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Approximate the probability of each state by loopy belief propagation.

    Args:
        scores: (n, state_count) log odds against no successor; -inf excludes a state.
        candidates: (n, CANDIDATE_COUNT) target indices.

    Returns:
        (n, state_count) probabilities.
    """
    odds = np.exp(np.minimum(scores, _MAX_SCORE), dtype=float)
    availability = _propagate_beliefs(odds, candidates)
    beliefs = odds * np.hstack([availability, availability[:, FIRST] * availability[:, SECOND]])
    return beliefs / (1 + beliefs.sum(axis=1, keepdims=True))


@njit(cache=True, nogil=True, error_model="numpy")
def _propagate_beliefs(odds: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the (n, CANDIDATE_COUNT) messages from targets to sources, updated sequentially."""
    availability = np.ones(candidates.shape)
    demands = np.zeros(candidates.shape)  # the messages from sources to targets
    totals = np.zeros(candidates.max() + 1)
    beliefs = np.empty(CANDIDATE_COUNT)
    for _ in range(_ITERATION_COUNT):
        for source in range(len(odds)):
            partition = 1.0
            for column in range(CANDIDATE_COUNT):
                competition = totals[candidates[source, column]] - demands[source, column]
                availability[source, column] = 1 / (1 + max(competition, 0))
                beliefs[column] = odds[source, column] * availability[source, column]
                partition += beliefs[column]
            for pair in range(len(FIRST)):
                first, second = FIRST[pair], SECOND[pair]
                belief = odds[source, CANDIDATE_COUNT + pair]
                belief *= availability[source, first] * availability[source, second]
                beliefs[first] += belief
                beliefs[second] += belief
                partition += belief
            for column in range(CANDIDATE_COUNT):
                remainder = max(partition - beliefs[column], 1)
                demand = beliefs[column] / (availability[source, column] * remainder)
                totals[candidates[source, column]] += demand - demands[source, column]
                demands[source, column] = demand
    return availability


def select_links(marginals: np.ndarray, candidates: np.ndarray, target_count: int) -> np.ndarray:
    """Accept links greedily in descending order of probability.

    Args:
        marginals: (n, state_count) state probabilities.
        candidates: (n, CANDIDATE_COUNT) target indices.
        target_count: The number of targets.

    Returns:
        (target_count,) source index of each target, or -1. A source occurs at most twice.
    """
    probabilities = marginals @ MEMBERSHIP
    can_divide = marginals[:, CANDIDATE_COUNT:].sum(axis=1) > _MIN_DIVISION_PROBABILITY
    capacities = 1 + can_divide
    rows, columns = np.nonzero(probabilities > _MIN_LINK_PROBABILITY)
    order = np.argsort(-probabilities[rows, columns], kind="stable")
    predecessors = np.full(target_count, -1)
    for source, target in zip(rows[order], candidates[rows, columns][order], strict=True):
        if capacities[source] and predecessors[target] < 0:
            predecessors[target] = source
            capacities[source] -= 1
    return predecessors
