"""Convert the scorer's logits to boundary strengths, which also depend on the regions' areas.

The constants were chosen on a validation split of the training images.
"""

import numpy as np

from segcore.methods.learned.pair_features import PairFeatureExtractor, get_edge_feature
from segcore.regions.graph import RegionGraph
from segcore.regions.rounds import order_endpoints_by_area

# An edge's weight is about its smaller region's fraction of the reference area. The logit is
# shifted by a line in the logarithm of that weight, which favours merging large regions.
_NEUTRAL_FRACTION = 0.03  # the weight at which the shift is `_LOGIT_OFFSET`
_LOGIT_OFFSET = 0.08
_WEIGHT_SLOPE = 0.07

_SMALL_AREA = 60  # working pixels; the scorer has too few smaller training regions
_MAX_SMALL_FRACTION = 0.004  # of the reference area; lowers `_SMALL_AREA` in a small image
_SMALL_AREA_SLOPE = 2  # logits subtracted per factor of e below that area
_TINY_AREA = 4  # working pixels

# In object mode, the smaller region's area adds a logit that is 0 at a neutral area and is capped
# by a bonus. These areas are in squared object diameters.
_OBJECT_AREA_SLOPE = 3  # logits per factor of e
_OBJECT_SCORER_NEUTRAL_AREA = 0.06
_OBJECT_SCORER_BONUS = 0.15
_PHOTO_SCORER_NEUTRAL_AREA = 0.27
_SALIENCY_BONUS = 2  # logits per unit of saliency
_OBJECT_PAIR_BONUS = 0.5  # if even the larger region is below `_MAX_OBJECT_AREA`
_MAX_OBJECT_AREA = 3

_NOISE_MARGIN = 0.5  # a log lightness step that exceeds the log gradient by more counts as noise


def compute_boundary_strengths(
    extractor: PairFeatureExtractor, graph: RegionGraph, logits: np.ndarray, is_object_scorer: bool
) -> np.ndarray:
    """Adjust each edge's logit. The default cut keeps the edges whose strength is positive.

    Args:
        extractor: The features of the image's superpixels.
        graph: The current region graph.
        logits: (edges,) outputs of the scorer.
        is_object_scorer: Whether the scorer was trained on objects.

    Returns:
        (edges,) strengths.
    """
    weights = extractor.compute_merge_weights(graph)
    small_fraction = min(_SMALL_AREA / extractor.reference_area, _MAX_SMALL_FRACTION)
    logits = logits + _LOGIT_OFFSET - _WEIGHT_SLOPE * np.log(weights / _NEUTRAL_FRACTION)
    logits += _SMALL_AREA_SLOPE * np.log(np.minimum(weights / small_fraction, 1))
    # The maps are too coarse for tiny regions, which merge by colour difference instead.
    log_lightness_difference = get_edge_feature(graph, "log_light_step")
    log_difference = log_lightness_difference + get_edge_feature(graph, "log_colour_step")
    areas = graph.regions[:, 0]
    has_tiny_region = areas.take(graph.edges).min(axis=1) <= _TINY_AREA
    logits += np.minimum(log_difference, 0) * has_tiny_region
    if extractor.object_diameter:
        # Areas in squared diameters. Small regions get a penalty, and others a slight bonus.
        smaller, larger = areas.take(order_endpoints_by_area(graph)) / extractor.object_diameter**2
        if is_object_scorer:
            area_logits = _OBJECT_AREA_SLOPE * np.log(smaller / _OBJECT_SCORER_NEUTRAL_AREA)
            logits += np.minimum(area_logits, _OBJECT_SCORER_BONUS)
        else:
            saliency = _compute_edge_saliency(graph, extractor.mean_log_gradient)
            bonus = _SALIENCY_BONUS * saliency + _OBJECT_PAIR_BONUS * (larger < _MAX_OBJECT_AREA)
            area_logits = _OBJECT_AREA_SLOPE * np.log(smaller / _PHOTO_SCORER_NEUTRAL_AREA)
            logits += np.minimum(area_logits, bonus)
    # In coarser cuts, small regions merge before large ones.
    return np.where(logits > 0, logits * np.sqrt(weights / _NEUTRAL_FRACTION), logits)


def _compute_edge_saliency(graph: RegionGraph, mean_log_gradient: float) -> np.ndarray:
    """Return each border's saliency, from 0 to 2.

    A scorer that was trained only on photos treats objects as texture, and needs this correction.
    A salient border has an above-average gradient that, unlike noise, survives smoothing.
    """
    gradient = get_edge_feature(graph, "log_gradient")
    noisiness = np.maximum(get_edge_feature(graph, "log_light_step") - gradient - _NOISE_MARGIN, 0)
    return np.clip(1 + gradient - mean_log_gradient - noisiness, 0, 2)
