"""Estimate the object diameter from the instances that the flow network finds in a pyramid.

Each instance votes for its diameter in source pixels, weighted by its confidence and by how well
its pyramid level resolves it. The estimate thus comes from the network that segments the image.
"""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

import numpy as np

from segcore.methods.model_based.size_estimation import PyramidLevel, round_diameter
from segcore.models.flows import compute_confidences, decode_flows, predict_flows
from segcore.models.predictor import Predictor, compute_sigmoid
from segcore.regions.shape import compute_equivalent_diameters

_BEST_DIAMETER = 17  # level pixels; an instance of this diameter has the highest weight
_BEST_DIAMETER_STD = 0.7  # of the Gaussian over log diameters by which that weight falls
_VOTE_STD = 0.5  # of the kernel over log diameters
_MIN_CONFIDENCE = 0.7  # the probability above which an instance votes
_CONFIDENCE_EXPONENT = 4  # a vote's weight is proportional to its confidence to this power
_SIZE_EXPONENT = 1.5  # of the diameter in a vote's weight: 0 weights by count, and 2 by area
_MAX_CUT_LENGTH = 1  # of an outline along the image border, in the instance's diameters
_RESOLVED_DIAMETER = 28  # level pixels; finer levels add nothing to an estimate this large
_MIN_SUPPORT = 2  # confident instances that make an estimate final


def estimate_flow_diameter(network: Predictor, levels: Iterable[PyramidLevel]) -> float | None:
    """Return the typical object diameter in source pixels, or None if nothing is found.

    Args:
        network: A `FlowNet`.
        levels: The result of `iter_pyramid_levels`, as intensities.
    """
    votes, diameter = np.empty((2, 0)), None
    for scale, group in groupby(sorted(levels, key=attrgetter("scale")), attrgetter("scale")):
        votes = np.hstack([votes, *(_collect_votes(network, level) for level in group)])
        if votes.size:
            diameter, support = _find_mode(*votes)
            # The full resolution takes three quarters of the time, and only small objects need it.
            if scale >= 0.5 and support >= _MIN_SUPPORT and diameter * scale >= _RESOLVED_DIAMETER:
                break
    return diameter and round_diameter(diameter)


def _collect_votes(network: Predictor, level: PyramidLevel) -> np.ndarray:
    """Return (2, instances): the log diameters in source pixels, and their weights."""
    outputs = predict_flows(network, level.channels)
    labels = decode_flows(outputs, np.ones(outputs.shape[1:], bool))
    confidences = compute_sigmoid(compute_confidences(labels, outputs))[1:]
    diameters = compute_equivalent_diameters(np.bincount(labels.ravel())[1:])
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    border_lengths = np.bincount(border, minlength=len(diameters) + 1)[1:]
    # Vignetting resembles one object that fills the image, so a long cut outline gets no vote.
    is_voting = (confidences > _MIN_CONFIDENCE) & (border_lengths < _MAX_CUT_LENGTH * diameters)
    diameters = diameters[is_voting]
    size_match = np.exp(-0.5 * (np.log(diameters / _BEST_DIAMETER) / _BEST_DIAMETER_STD) ** 2)
    weights = level.weight * size_match * confidences[is_voting] ** _CONFIDENCE_EXPONENT
    return np.array([np.log(diameters / level.scale), weights])


def _find_mode(log_diameters: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return the mean diameter near the peak, and the weighted number of instances there."""
    # By count, debris would outweigh the objects; by area, a few glands would outweigh nuclei.
    weights = counts * np.exp(_SIZE_EXPONENT * log_diameters)
    histogram, edges = np.histogram(log_diameters, 100, (0, 10), weights=weights)
    # Smooth the histogram: `edges[:-1] + 0.05` are the centres of its bins.
    density = np.exp(-0.5 * ((edges[:, None] - edges[:-1] - 0.05) / _VOTE_STD) ** 2) @ histogram
    kernel = np.exp(-0.5 * ((log_diameters - edges[density.argmax()]) / _VOTE_STD) ** 2)
    return float(np.exp(np.average(log_diameters, weights=weights * kernel))), counts @ kernel
