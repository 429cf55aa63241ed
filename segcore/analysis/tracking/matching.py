"""Matching of one frame pair: motion estimation alternates with probabilistic assignment."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from segcore.analysis.tracking.assignment import (
    CANDIDATE_COUNT,
    FIRST,
    MEMBERSHIP,
    SECOND,
    compute_marginals,
    select_links,
)
from segcore.analysis.tracking.detections import find_nearest
from segcore.analysis.tracking.features import FramePair, compute_features
from segcore.analysis.tracking.motion import Motion, estimate_drift, estimate_motion
from segcore.analysis.tracking.network import compute_scores

_INITIAL_ITERATION_COUNT = 3
_MAX_REFINEMENT_COUNT = 5
# Refinement stops when at most this fraction of the targets changes its source.
_TOLERANCE = 0.01


@dataclass(frozen=True)
class Matching:
    """The state probabilities of n sources, and the motion that they imply.

    Attributes:
        candidates: (n, CANDIDATE_COUNT) target indices.
        marginals: (n, state_count) state probabilities.
        motion: The motion estimated from `marginals`.
    """

    candidates: np.ndarray
    marginals: np.ndarray
    motion: Motion


@dataclass(frozen=True)
class Hypotheses:
    """The candidate links and divisions of n sources.

    Attributes:
        candidates: (n, CANDIDATE_COUNT) target indices.
        is_allowed: (n, state_count) False for padding and for states that the options exclude.
        link_features: The first result of `compute_features`.
        division_features: Its second result.
    """

    candidates: np.ndarray
    is_allowed: np.ndarray
    link_features: np.ndarray
    division_features: np.ndarray


def match_pair(
    pair: FramePair, weights: Mapping[str, np.ndarray], max_distance: float, divisions: bool
) -> tuple[np.ndarray, Motion]:
    """Link sources to targets, refining the matching until it converges.

    Args:
        pair: At least one source, and m > 0 targets.
        weights: The network's weights.
        max_distance: The maximum centroid displacement per frame, in the unit of the spacing.
        divisions: Whether a source can have two successors.

    Returns:
        The (m,) source index of each target (-1 for none), and the motion.
    """
    target_count = len(pair.targets.labels)
    matching = initialise_matching(pair)
    predecessors = select_links(matching.marginals, matching.candidates, target_count)
    for _ in range(_MAX_REFINEMENT_COUNT):
        hypotheses = create_hypotheses(pair, matching, max_distance, divisions)
        matching = refine_matching(pair, matching, hypotheses, weights)
        previous = predecessors
        predecessors = select_links(matching.marginals, matching.candidates, target_count)
        if np.mean(predecessors != previous) <= _TOLERANCE:
            break
    return predecessors, matching.motion


def initialise_matching(pair: FramePair) -> Matching:
    """Match one to one by distance and size alone, starting from the stage drift.

    Args:
        pair: At least one source and one target.

    Returns:
        The input of `create_hypotheses`.
    """
    sources, targets = pair.sources, pair.targets
    drift = estimate_drift(sources, targets, pair.separation)
    flow = np.broadcast_to(drift, sources.centroids.shape)
    motion = Motion(drift, flow, flow, 0.3 * pair.separation)
    for _ in range(_INITIAL_ITERATION_COUNT):
        predicted = sources.positions + motion.shifts
        distances, candidates = find_nearest(targets.tree, predicted, CANDIDATE_COUNT)
        size_ratios = np.log(targets.sizes[candidates] / sources.sizes[:, None])
        scores = np.full((len(candidates), len(MEMBERSHIP)), -np.inf)
        costs = 3 * np.log1p((distances / motion.step_length) ** 2 / 3) + 4 * np.abs(size_ratios)
        scores[:, :CANDIDATE_COUNT] = 6 - costs - 3 * (sources.gaps[:, None] > 0)
        matching = _solve_matching(pair, scores, candidates, motion)
        motion = matching.motion
    return matching


def create_hypotheses(
    pair: FramePair, matching: Matching, max_distance: float = np.inf, divisions: bool = True
) -> Hypotheses:
    """Select and describe the targets nearest to each source's predicted position.

    Args:
        pair: The sources and targets.
        matching: The result of the previous iteration.
        max_distance: The maximum centroid displacement per frame, in the unit of the spacing.
        divisions: Whether a source can have two successors.

    Returns:
        The input of `refine_matching`.
    """
    sources, targets = pair.sources, pair.targets
    predicted = sources.positions + matching.motion.shifts
    distances, candidates = find_nearest(targets.tree, predicted, CANDIDATE_COUNT)
    steps = np.linalg.norm(targets.centroids[candidates] - sources.centroids[:, None], axis=2)
    can_link = np.isfinite(distances) & (steps <= max_distance * (1 + sources.gaps[:, None]))
    is_allowed = np.hstack([can_link, can_link[:, FIRST] & can_link[:, SECOND] & divisions])
    probabilities = matching.marginals @ MEMBERSHIP
    features = compute_features(
        pair, matching.motion, candidates, matching.candidates, probabilities
    )
    return Hypotheses(candidates, is_allowed, *features)


def refine_matching(
    pair: FramePair, matching: Matching, hypotheses: Hypotheses, weights: Mapping[str, np.ndarray]
) -> Matching:
    """Score the hypotheses with the network, and update the probabilities and the motion.

    Args:
        pair: The sources and targets.
        matching: The result of the previous iteration.
        hypotheses: The result of `create_hypotheses` for `matching`.
        weights: The network's weights.

    Returns:
        The new matching.
    """
    scores = compute_scores(weights, hypotheses.link_features, hypotheses.division_features)
    masked_scores = np.where(hypotheses.is_allowed, np.hstack(scores), -np.inf)
    return _solve_matching(pair, masked_scores, hypotheses.candidates, matching.motion)


def _solve_matching(
    pair: FramePair, scores: np.ndarray, candidates: np.ndarray, motion: Motion
) -> Matching:
    marginals = compute_marginals(scores, candidates)
    motion = estimate_motion(pair.sources, pair.targets, candidates, marginals @ MEMBERSHIP, motion)
    return Matching(candidates, marginals, motion)
