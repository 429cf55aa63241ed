"""The open track ends: objects of earlier frames that have no successor yet."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from segcore.analysis.tracking.detections import Detections, count_overlaps, find_nearest

_NEIGHBOUR_COUNT = 16


@dataclass(frozen=True)
class Sources:
    """The n objects that can be linked to the next frame. Those of the last frame come first.

    Attributes:
        rows: (n,) row index in the table of all objects.
        sizes: (n,) pixel counts.
        centroids: (n, d) centroids where the objects were detected.
        covariances: (n, d, d) second central moments.
        offsets: (n, d) estimated displacement since the detection.
        gaps: (n,) number of frames missed since the detection.
        vacancies: (n,) fraction of the mask that was background in the first missed frame.
        velocities: (n, d) last displacement per frame without the flow; 0 if unknown.
        has_history: (n,) whether the object continues a track.
        growths: (n,) log size ratio to the predecessor in the track; 0 if unknown.
        division_recencies: (n,) 1 for a new daughter, decaying with each frame; 0 if unknown.
        runs: The masks, as in `Detections.runs`.
        contacts: (n, n) contact fractions between the objects of the last frame.
        step_length: The typical displacement per frame without the flow; None if unknown.
    """

    rows: np.ndarray
    sizes: np.ndarray
    centroids: np.ndarray
    covariances: np.ndarray
    offsets: np.ndarray
    gaps: np.ndarray
    vacancies: np.ndarray
    velocities: np.ndarray
    has_history: np.ndarray
    growths: np.ndarray
    division_recencies: np.ndarray
    runs: np.ndarray
    contacts: csr_array
    step_length: float | None

    @cached_property
    def positions(self) -> np.ndarray:
        """(n, d) estimated positions in the last frame."""
        return self.centroids + self.offsets

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """(n, 16) indices of the nearest other sources, and Gaussian weights of their distances."""
        tree = KDTree(self.positions)
        distances, indices = find_nearest(tree, self.positions, _NEIGHBOUR_COUNT + 1)
        bandwidths = np.nan_to_num(distances[:, :5], posinf=0).max(axis=1, keepdims=True)
        ratios = distances[:, 1:] / np.where(bandwidths > 0, bandwidths, 1)
        return indices[:, 1:], np.exp(-0.7 * ratios**2)


_PER_OBJECT_FIELDS = [f.name for f in fields(Sources)][:-3]
_RECENCY_DECAY = 0.7


def create_sources(targets: Detections, contacts: csr_array, first_row: int) -> Sources:
    """Start a track at each object of a frame.

    Args:
        targets: The objects.
        contacts: Their contact fractions.
        first_row: The row index of the first of them in the table of all objects.

    Returns:
        Sources without history.
    """
    count = len(targets.labels)
    return Sources(
        rows=first_row + np.arange(count),
        sizes=targets.sizes,
        centroids=targets.centroids,
        covariances=targets.covariances,
        offsets=np.zeros_like(targets.centroids),
        gaps=np.zeros(count, int),
        vacancies=np.zeros(count),
        velocities=np.zeros_like(targets.centroids),
        has_history=np.zeros(count, bool),
        growths=np.zeros(count),
        division_recencies=np.zeros(count),
        runs=targets.runs,
        contacts=contacts,
        step_length=None,
    )


def advance_sources(
    sources: Sources,
    targets: Detections,
    contacts: csr_array,
    predecessors: np.ndarray,
    *,
    flow: np.ndarray,
    step_length: float | None,
    first_row: int,
    max_gap: int,
) -> Sources:
    """Replace linked sources by their targets, and move unlinked ones with the flow.

    Args:
        sources: The n sources before the frame.
        targets: The m objects of the frame.
        contacts: (m, m) contact fractions of `targets`.
        predecessors: (m,) source index of each target, or -1.
        flow: (n, d) displacement of each source's neighbourhood into the frame.
        step_length: The new `Sources.step_length`.
        first_row: The row index of the first target in the table of all objects.
        max_gap: Sources that have missed more frames than this are dropped.

    Returns:
        The sources for the next frame.
    """
    current = create_sources(targets, contacts, first_row)
    linked = np.flatnonzero(predecessors >= 0)
    successor_counts = np.bincount(predecessors[linked], minlength=len(sources.rows))
    is_daughter = successor_counts[predecessors[linked]] == 2
    current.division_recencies[linked[is_daughter]] = 1
    continued = linked[~is_daughter]
    previous = predecessors[continued]
    steps = targets.centroids[continued] - (sources.positions + flow)[previous]
    current.velocities[continued] = steps / (1 + sources.gaps[previous, None])
    current.has_history[continued] = True
    current.growths[continued] = np.log(targets.sizes[continued] / sources.sizes[previous])
    current.division_recencies[continued] = _RECENCY_DECAY * sources.division_recencies[previous]

    is_retained = (successor_counts == 0) & (sources.gaps < max_gap)
    missed = {name: getattr(sources, name)[is_retained] for name in _PER_OBJECT_FIELDS}
    runs = sources.runs[is_retained[sources.runs[:, 0]]]
    runs[:, 0] = (np.cumsum(is_retained) - 1)[runs[:, 0]]
    missed["offsets"] += flow[is_retained]
    background = np.full((is_retained.sum(), 1), -1)
    vacancies = count_overlaps(runs, missed["offsets"], targets, background)[:, 0] / missed["sizes"]
    missed["vacancies"] = np.where(missed["gaps"] == 0, vacancies, missed["vacancies"])
    missed["gaps"] += 1
    runs[:, 0] += len(current.rows)

    merged = {name: np.concatenate([getattr(current, name), missed[name]]) for name in missed}
    contacts = contacts.copy()
    contacts.resize((len(merged["rows"]),) * 2)
    return Sources(
        **merged, runs=np.vstack([current.runs, runs]), contacts=contacts, step_length=step_length
    )
