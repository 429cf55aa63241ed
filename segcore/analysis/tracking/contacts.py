"""Contacts between the objects of a frame, and their preservation by a link."""

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from segcore.analysis.tracking.detections import Detections, count_overlaps, find_nearest

_NEIGHBOUR_COUNT = 12
# In pixels. Above 1, so that cells separated by a one-pixel boundary are in contact.
_CONTACT_DISTANCE = 3
# A contact of at least this fraction of the boundary counts fully as adjacency.
_FULL_CONTACT = 0.07

type _Sparse = tuple[np.ndarray, np.ndarray, np.ndarray]


def measure_contacts(detections: Detections) -> csr_array:
    """Estimate the fraction of each object's boundary that touches each other object.

    Args:
        detections: A frame with n > 0 objects.

    Returns:
        (n, n) sparse fractions. A row sums to 0 for an isolated object and to 1 in a tissue.
    """
    centroids, spacing = detections.centroids, detections.spacing
    count = len(centroids)
    own_indices = np.arange(count)[:, None]
    _, neighbours = find_nearest(detections.tree, centroids, _NEIGHBOUR_COUNT + 1)
    neighbours = np.hstack([own_indices, neighbours])
    steps = np.diag(np.maximum(spacing, _CONTACT_DISTANCE * spacing.min()))
    overlaps = np.zeros(neighbours.shape)
    for step in [*steps, *-steps]:
        shifts = np.broadcast_to(step, centroids.shape)
        overlaps += count_overlaps(detections.runs, shifts, detections, neighbours)
    boundary_sizes = 2 * len(steps) * detections.sizes - overlaps[:, 0]
    fractions = overlaps[:, 1:] / boundary_sizes[:, None]
    rows, columns = np.nonzero(fractions)
    return csr_array(
        (fractions[rows, columns], (rows, neighbours[rows, columns + 1])), shape=(count, count)
    )


def compare_contacts(
    source_contacts: csr_array,
    target_contacts: csr_array,
    candidates: np.ndarray,
    linked_targets: np.ndarray,
    probabilities: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Measure how well each candidate link preserves the contacts of its two objects.

    Args:
        source_contacts: (n, n) contact fractions of the sources.
        target_contacts: (m, m) contact fractions of the targets.
        candidates: (n, k) target indices of the links to measure.
        linked_targets: (n, k) target indices of the previous iteration's links.
        probabilities: (n, k) probabilities of those links.

    Returns:
        The (n, k) fraction of the source's boundary whose neighbours are linked to neighbours of
        the target; the same for the target's boundary; and the (n, k, k) contact fractions
        between the candidates of each source.
    """
    sources, targets = ((m.indptr, m.indices, m.data) for m in (source_contacts, target_contacts))
    return _compare_contacts(sources, targets, candidates, linked_targets, probabilities)


@njit(cache=True, nogil=True)
def _compare_contacts(
    sources: _Sparse,
    targets: _Sparse,
    candidates: np.ndarray,
    linked_targets: np.ndarray,
    probabilities: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    source_offsets, source_neighbours, source_fractions = sources
    target_offsets, target_neighbours, target_fractions = targets
    count, candidate_count = candidates.shape
    source_support, target_support = np.zeros(candidates.shape), np.zeros(candidates.shape)
    mutual_contacts = np.zeros((count, candidate_count, candidate_count))
    # The contacts of the current source, transferred to the targets through the links.
    fractions, adjacencies = np.zeros(len(target_offsets)), np.zeros(len(target_offsets))
    for source in range(count):
        entries = range(source_offsets[source], source_offsets[source + 1])
        for entry in entries:
            neighbour, fraction = source_neighbours[entry], source_fractions[entry]
            for column in range(candidate_count):
                target = linked_targets[neighbour, column]
                probability = probabilities[neighbour, column]
                fractions[target] += probability * fraction
                adjacencies[target] += probability * min(fraction / _FULL_CONTACT, 1)
        for column in range(candidate_count):
            target = candidates[source, column]
            for entry in range(target_offsets[target], target_offsets[target + 1]):
                neighbour, fraction = target_neighbours[entry], target_fractions[entry]
                adjacency = min(fraction / _FULL_CONTACT, 1)
                source_support[source, column] += fractions[neighbour] * adjacency
                target_support[source, column] += adjacencies[neighbour] * fraction
                for other in range(candidate_count):
                    if candidates[source, other] == neighbour:
                        mutual_contacts[source, column, other] = fraction
        for entry in entries:
            for column in range(candidate_count):
                target = linked_targets[source_neighbours[entry], column]
                fractions[target] = adjacencies[target] = 0
    return source_support, target_support, mutual_contacts
