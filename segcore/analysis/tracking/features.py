"""Dimensionless features of candidate links and divisions, the same in 2D and 3D."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from segcore.analysis.tracking.assignment import FIRST, SECOND
from segcore.analysis.tracking.contacts import compare_contacts
from segcore.analysis.tracking.detections import Detections, count_overlaps
from segcore.analysis.tracking.motion import Motion
from segcore.analysis.tracking.sources import Sources


@dataclass(frozen=True)
class FramePair:
    """The inputs of one linking step.

    Attributes:
        sources: The n open track ends.
        targets: The m objects of the new frame.
        contacts: (m, m) contact fractions of `targets`.
        separation: The median distance between nearest targets.
    """

    sources: Sources
    targets: Detections
    contacts: csr_array
    separation: float


def compute_features(
    pair: FramePair,
    motion: Motion,
    candidates: np.ndarray,
    linked_targets: np.ndarray,
    probabilities: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Describe each candidate link and each candidate division.

    Args:
        pair: The n sources and m targets.
        motion: The current motion estimate.
        candidates: (n, k) target indices.
        linked_targets: (n, k) target indices of the previous iteration's links.
        probabilities: (n, k) probabilities of those links.

    Returns:
        float32 features of shape (n, k, feature_count) for links, and of shape
        (n, k (k - 1) / 2, feature_count) for divisions.
    """
    sources, targets, step_length = pair.sources, pair.targets, motion.step_length
    ndim = len(targets.spacing)
    source_radii, source_shapes = _normalise_covariances(sources.covariances)
    target_radii, target_shapes = _normalise_covariances(targets.covariances)
    candidate_shapes = target_shapes.take(candidates, axis=0)
    radii, sizes = source_radii[:, None], sources.sizes[:, None]
    target_sizes = targets.sizes[candidates]
    steps = targets.centroids.take(candidates, axis=0) - sources.positions[:, None]
    residuals = steps - motion.shifts[:, None]
    distances = _compute_norms(residuals)
    overlaps, drift_overlaps = (
        count_overlaps(sources.runs, sources.offsets + shifts, targets, candidates)
        for shifts in (motion.shifts, motion.drift)
    )
    # Sizes are compared relative to the growth of the whole frame, and to its variability.
    size_ratios = np.log(target_sizes / sizes)
    growth = np.median(size_ratios[sources.gaps == sources.gaps.min(), 0])
    growth *= (len(sizes) - 1) / (len(sizes) + 3)  # few objects say little about the frame
    size_noise = np.median(np.abs(size_ratios[:, 0] - growth))
    size_noise = 0.02 + (size_noise * (len(sizes) - 1) + 0.2) / (len(sizes) + 1)
    median_size = np.median(targets.sizes)
    source_support, target_support, mutual_contacts = compare_contacts(
        sources.contacts, pair.contacts, candidates, linked_targets, probabilities
    )
    source_contacts, target_contacts = sources.contacts.sum(axis=1), pair.contacts.sum(axis=1)
    extent = (np.array(targets.index_image.shape[-ndim:]) - 1) * targets.spacing

    def measure_border_proximity(points: np.ndarray, object_radii: np.ndarray) -> np.ndarray:
        margins = np.minimum(points, extent - points)[:, extent > 0].min(axis=1, initial=np.inf)
        return np.exp(-np.maximum(margins / (object_radii + step_length), -0.5))

    link_features = [
        np.log1p(distances / step_length),
        np.log1p(distances / radii),
        np.log1p(distances / pair.separation),
        np.log1p(_compute_norms(steps - motion.drift) / step_length),
        np.log1p(_compute_norms(steps - motion.flow[:, None]) / radii),
        overlaps / sizes,
        overlaps / target_sizes,
        drift_overlaps / sizes,
        drift_overlaps / target_sizes,
        size_ratios,
        np.abs(size_ratios - growth),
        np.arcsinh((size_ratios - growth) / size_noise) / 2,
        _compute_norms(candidate_shapes - source_shapes[:, None]),
        source_support,
        target_support,
        np.log(target_sizes / median_size),
        target_contacts[candidates],
        _measure_elongation(target_shapes, ndim)[candidates],
        measure_border_proximity(targets.centroids, target_radii)[candidates],
        np.log(sizes / np.median(sources.sizes)),
        source_contacts[:, None],
        _measure_elongation(source_shapes, ndim)[:, None],
        measure_border_proximity(sources.positions + motion.shifts, source_radii)[:, None],
        sources.gaps[:, None] > 0,
        sources.gaps[:, None] > 1,
        sources.vacancies[:, None],
        sources.has_history[:, None],
        sources.growths[:, None],
        sources.division_recencies[:, None],
        np.log1p(_compute_norms(sources.velocities) / step_length)[:, None],
        np.log(step_length / pair.separation) / 2,
        np.log(np.median(target_radii) / pair.separation),
        np.log(size_noise) / 2,
    ]

    first, second = candidates[:, FIRST], candidates[:, SECOND]
    total_sizes = targets.sizes[first] + targets.sizes[second]
    fractions = targets.sizes[first] / total_sizes
    axes = steps.take(SECOND, axis=1) - steps.take(FIRST, axis=1)
    lengths = _compute_norms(axes) + 1e-9
    directions = axes / lengths[..., None]
    centre_errors = _compute_norms(residuals.take(SECOND, axis=1) - fractions[..., None] * axes)
    joint_overlaps = overlaps[:, FIRST] + overlaps[:, SECOND]
    sibling_contacts = mutual_contacts[:, FIRST, SECOND] + mutual_contacts[:, SECOND, FIRST]

    first_shapes, second_shapes = (target_shapes.take(i, axis=0) for i in (first, second))
    projectors = np.einsum("npi,npj->npij", directions, directions).reshape(first_shapes.shape)

    def project_shapes(shapes: np.ndarray) -> np.ndarray:
        return np.log(ndim * np.einsum("...i,...i->...", projectors, shapes) + 0.05)

    division_features = [
        np.log1p(centre_errors / step_length),
        np.log1p(centre_errors / radii),
        np.log1p(lengths / radii),
        np.log1p(lengths / pair.separation),
        np.log1p(lengths / (target_radii[first] + target_radii[second])),
        np.log(total_sizes / sizes),
        np.abs(np.log(total_sizes / sizes) - growth),
        np.abs(np.log(fractions / (1 - fractions))),
        joint_overlaps / (sizes + total_sizes - joint_overlaps),
        np.minimum(overlaps[:, FIRST], overlaps[:, SECOND]) / sizes,
        sibling_contacts * 2,
        project_shapes(source_shapes[:, None]),
        project_shapes(first_shapes) + project_shapes(second_shapes),
        _compute_norms(first_shapes - second_shapes),
    ]
    return _stack_features(link_features), _stack_features(division_features)


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def _normalise_covariances(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the radii of balls with the same trace, and flattened covariances with trace 1."""
    traces, ndim = np.trace(covariances, axis1=1, axis2=2), covariances.shape[1]
    return np.sqrt(traces * (ndim + 2) / ndim), covariances.reshape(-1, ndim**2) / traces[:, None]


def _measure_elongation(shapes: np.ndarray, ndim: int) -> np.ndarray:
    return _compute_norms(shapes - np.eye(ndim).ravel() / ndim)


def _stack_features(features: list) -> np.ndarray:
    stacked = np.empty((len(features), *features[0].shape), np.float32)
    for index, feature in enumerate(features):
        stacked[index] = feature
    return np.moveaxis(stacked.clip(-5, 5), 0, -1)
