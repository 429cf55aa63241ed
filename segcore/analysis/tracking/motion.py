"""Motion between two frames: stage drift, local flow and the scale of the remainder."""

from dataclasses import dataclass

import numpy as np

from segcore.analysis.tracking.detections import Detections, find_nearest
from segcore.analysis.tracking.sources import Sources

_DRIFT_SAMPLE_COUNT = 100
_VERIFICATION_SAMPLE_COUNT = 400
# Each sampled source votes with this many nearest targets, which bounds the detectable drift.
_DRIFT_VOTE_COUNT = 200
_DRIFT_PROPOSAL_COUNT = 3
_MIN_DRIFT_SUPPORT = 1.2  # more than one object has to agree
_DRIFT_HASH_SIZE = 100_003  # a prime


@dataclass(frozen=True)
class Motion:
    """The estimated displacement of n sources into the next frame.

    Attributes:
        drift: (d,) displacement common to all sources.
        flow: (n, d) displacement of each source's neighbourhood, including the drift.
        shifts: (n, d) predicted displacement: the flow plus part of the source's own velocity.
        step_length: The median distance between predicted and linked positions.
    """

    drift: np.ndarray
    flow: np.ndarray
    shifts: np.ndarray
    step_length: float


def measure_separation(detections: Detections) -> float:
    """Return the median distance between nearest objects.

    Args:
        detections: A frame with at least one object.

    Returns:
        A length in the unit of the spacing, between the median radius of gyration and half the
        frame's extent.
    """
    distances, _ = find_nearest(detections.tree, detections.centroids, 2)
    spacing = detections.spacing
    extent = (spacing * detections.index_image.shape[-len(spacing) :]).max()
    radius = np.sqrt(np.median(np.trace(detections.covariances, axis1=1, axis2=2)))
    return float(max(min(np.median(distances[:, 1]), extent / 2), radius))


def estimate_drift(sources: Sources, targets: Detections, separation: float) -> np.ndarray:
    """Find the translation that aligns the most sources with targets of similar size.

    Pairs of objects vote for their displacement. The modes of the votes are refined by iterative
    closest points, and replace the alignment nearest to zero only if they are clearly better.

    Args:
        sources: At least one source.
        targets: At least one target.
        separation: The result of `measure_separation`.

    Returns:
        (d,) translation in the unit of the spacing.
    """
    indices = np.flatnonzero(sources.gaps == sources.gaps.min())
    indices = indices[:: -(-len(indices) // _VERIFICATION_SAMPLE_COUNT)]
    positions, log_sizes = sources.positions[indices], np.log(sources.sizes[indices])
    voters = slice(None, None, -(-len(indices) // _DRIFT_SAMPLE_COUNT))
    tree, target_log_sizes = targets.tree, np.log(targets.sizes)
    bandwidth = 0.3 * separation

    def refine_drifts(drifts: np.ndarray, sample: slice) -> tuple[np.ndarray, np.ndarray]:
        for width in bandwidth * np.array([1.5, 1, 0.7]):
            distances, nearest = tree.query(positions[sample] + drifts[:, None])
            size_errors = (target_log_sizes[nearest] - log_sizes[sample]) / 0.3
            weights = np.exp(-0.5 * ((distances / width) ** 2 + size_errors**2))
            residuals = targets.centroids[nearest] - positions[sample] - drifts[:, None]
            supports = weights.sum(axis=1)
            drifts = drifts + np.vecmat(weights, residuals) / (supports[:, None] + 1e-3)
        return supports, drifts

    (support,), (drift,) = refine_drifts(np.zeros((1, positions.shape[1])), slice(None))
    if support < _MIN_DRIFT_SUPPORT:
        drift = np.zeros_like(drift)
    min_support = support + 2 * np.sqrt(support) + 0.5  # the best of many chance alignments
    if min_support > len(indices):
        return drift
    _, partners = tree.query(positions[voters], range(1, min(_DRIFT_VOTE_COUNT, tree.n) + 1))
    votes = (targets.centroids[partners] - positions[voters, None]).reshape(partners.size, -1)
    size_errors = (target_log_sizes[partners] - log_sizes[voters, None]) / 0.3
    weights = np.exp(-0.5 * size_errors**2).ravel()
    proposals = []
    for phase in (0, 0.5):  # a mode on a bin edge of one grid is inside a bin of the other
        bins = np.floor(votes / (1.5 * bandwidth) + phase).astype(np.int64)
        keys = bins @ 2 ** (20 * np.arange(bins.shape[1])) % _DRIFT_HASH_SIZE
        histogram = np.bincount(keys, weights)
        for _ in range(_DRIFT_PROPOSAL_COUNT):
            mode = histogram.argmax()
            if histogram[mode] > 0:
                proposals.append(np.median(votes[keys == mode], axis=0))
                histogram[mode] = 0
    supports, drifts = refine_drifts(np.array([drift, *proposals]), voters)
    if supports.argmax() == 0:
        return drift
    (support,), (proposal,) = refine_drifts(drifts[[supports.argmax()]], slice(None))
    return proposal if support > max(min_support, _MIN_DRIFT_SUPPORT) else drift


def estimate_motion(
    sources: Sources,
    targets: Detections,
    candidates: np.ndarray,
    probabilities: np.ndarray,
    previous: Motion,
) -> Motion:
    """Update the motion from probable links.

    A source's flow is the weighted mean displacement of its neighbours, excluding its own. Flow
    and velocity are scaled by their regression coefficients, so that neither adds noise to a
    movie of independent random walks.

    Args:
        sources: The n sources.
        targets: The objects of the next frame.
        candidates: (n, k) target indices.
        probabilities: (n, k) link probabilities.
        previous: The estimate that `probabilities` were computed with.

    Returns:
        The new estimate.
    """
    positions = sources.positions
    totals = probabilities.sum(axis=1, keepdims=True) + 1e-9
    steps = np.einsum("nk,nkd->nd", probabilities / totals, targets.centroids[candidates])
    steps -= positions + previous.drift
    confidences = probabilities.max(axis=1) ** 2 / (1 + sources.gaps)
    # The prior count of 2 keeps the motion of one or two objects from being taken as drift.
    correction = confidences @ steps / (confidences.sum() + 2)
    steps -= correction

    neighbours, weights = sources.neighbours
    weights = weights * confidences[neighbours]
    flow = np.einsum("nk,nkd->nd", weights, steps[neighbours]) / (weights.sum(1)[:, None] + 0.05)

    def scale_predictor(predictor: np.ndarray, observed: np.ndarray) -> np.ndarray:
        covariance = confidences @ (predictor * observed).sum(axis=1)
        variance = confidences @ (predictor**2).sum(axis=1)
        return predictor * np.clip(covariance / (variance + 1e-9), 0, 1.1)

    flow = scale_predictor(flow, steps)
    own_motion = scale_predictor(sources.velocities, steps - flow)
    errors = np.linalg.norm(steps - flow - own_motion, axis=1)
    median = np.quantile(errors, 0.5, weights=confidences + 1e-9, method="inverted_cdf")
    prior = sources.step_length or previous.step_length
    step_length = (confidences.sum() * median + 3 * prior) / (confidences.sum() + 3)
    drift = previous.drift + correction
    shifts = drift + flow + own_motion * (1 + sources.gaps[:, None])
    return Motion(drift, drift + flow, shifts, max(step_length, 0.5 * targets.spacing.min()))
