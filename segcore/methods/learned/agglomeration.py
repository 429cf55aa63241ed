"""Agglomerate superpixels in ascending order of boundary probability."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numba import njit

from segcore.methods.learned.boundary_strength import compute_boundary_strengths
from segcore.methods.learned.pair_features import PairFeatureExtractor, get_edge_feature
from segcore.methods.learned.superpixel_features import SuperpixelFeatures
from segcore.models.model import Model
from segcore.regions.graph import RegionGraph
from segcore.regions.rounds import order_endpoints_by_area, select_compatible_edges
from segcore.tiling.fragments import ALWAYS_MERGE, NEVER_MERGE

# The strength thresholds of successive rounds. They are densest near the default cut, which is 0.
_NEGATIVE_THRESHOLDS = (-2.6, -1.9, -1.4, -1.05, -0.8, -0.6, -0.42, -0.27, -0.13)
_POSITIVE_THRESHOLDS = (0.12, 0.25, 0.45, 0.75, 1.2, 2, 3.2)
_LARGE_REGION_AREA = 3  # in squared object diameters
_CERTAIN_BOUNDARY_PROBABILITY = 0.75
_MIN_HEIGHT_STEP = 1e-4  # between a merge and the merges that formed its two regions

type PairScorer = Callable[[np.ndarray], np.ndarray]  # (edges, features) to (edges,) logits


@dataclass(frozen=True)
class MergeRound:
    """One round of agglomeration."""

    graph: RegionGraph  # before the round
    features: np.ndarray  # (edges, features)
    strengths: np.ndarray  # (edges,)
    merged_edges: np.ndarray  # indices into `graph.edges`
    lookup: np.ndarray  # each region's label after the round
    is_restart: bool  # whether the thresholds start again, for the second phase


def iter_merge_rounds(
    extractor: PairFeatureExtractor, score_pairs: PairScorer, is_object_scorer: bool = True
) -> Iterator[MergeRound]:
    """Score all edges, merge those below a threshold, raise it, and repeat until none is left.

    In object mode, merges between two large regions are deferred to a second phase. An object is
    thus compared with its local background, and not with the mean of whatever its tile contains.

    Args:
        extractor: The superpixels' graph and features.
        score_pairs: Predicts the logit that each edge is a boundary.
        is_object_scorer: Whether that scorer was trained on objects.
    """
    graph, diameter = extractor.graph, extractor.object_diameter
    negative, positive = iter(_NEGATIVE_THRESHOLDS), iter(_POSITIVE_THRESHOLDS)
    is_second_phase = False
    while len(graph.edges):
        features = extractor.compute_features(graph)
        logits = score_pairs(features)
        strengths = costs = compute_boundary_strengths(extractor, graph, logits, is_object_scorer)
        is_restart = False
        if diameter:
            smaller_areas = graph.regions[order_endpoints_by_area(graph)[0], 0]
            both_large = smaller_areas > _LARGE_REGION_AREA * diameter**2
            if not is_second_phase and strengths[~both_large].min(initial=0) >= 0:
                negative = iter(_NEGATIVE_THRESHOLDS[::2])
                is_second_phase = is_restart = True
            if is_second_phase:
                # The scorer merges any two large regions as background, even across a boundary.
                is_certain = get_edge_feature(graph, "nearby") > _CERTAIN_BOUNDARY_PROBABILITY
                raised = np.maximum(strengths, _MIN_HEIGHT_STEP)
                strengths = costs = np.where(~both_large | is_certain, raised, strengths)
            else:
                costs = np.where(both_large, np.inf, strengths)
        min_cost = costs.min()
        # The iterators are consumed, but 0 is not: it repeats until no negative cost is left.
        thresholds = chain(negative, [0], positive, [np.inf])
        threshold = next(threshold for threshold in thresholds if min_cost < threshold)
        merged_edges = select_compatible_edges(graph, costs, threshold)
        next_graph, lookup, _ = graph.contract_edges(merged_edges)
        yield MergeRound(graph, features, strengths, merged_edges, lookup, is_restart)
        graph = next_graph


def compute_merge_heights(
    features: SuperpixelFeatures, model: Model, pairs: np.ndarray
) -> np.ndarray:
    """Agglomerate all superpixels, and return the height at which given pairs join one region.

    Args:
        features: The superpixels.
        model: The model, with its mode selected.
        pairs: (pairs, 2) superpixel labels.

    Returns:
        (pairs,) logits relative to the model's cut. Equal labels get `ALWAYS_MERGE`, and
        disconnected ones `NEVER_MERGE`.
    """
    heights, pairs = np.full(len(pairs), ALWAYS_MERGE), pairs.astype(np.int32)
    region_heights = np.full(len(features.areas), -np.inf)
    for merge_round in iter_merge_rounds(
        PairFeatureExtractor(features), model.scorer.predict_logits, model.has_instance_modules
    ):
        if merge_round.is_restart:
            region_heights[:] = -np.inf
        edges, lookup = merge_round.merged_edges, merge_round.lookup
        merges = order_endpoints_by_area(merge_round.graph, edges)
        absorption_heights, region_heights = _compute_round_heights(
            merges, merge_round.strengths.take(edges), lookup, region_heights
        )
        _update_pairs(pairs, heights, absorption_heights, lookup)
    heights[pairs[:, 0] != pairs[:, 1]] = NEVER_MERGE
    return heights - model.cut


@njit(cache=True)
def _compute_round_heights(
    merges: np.ndarray, strengths: np.ndarray, lookup: np.ndarray, region_heights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the heights at which each old region is absorbed and each new region is formed."""
    absorption_heights, new_heights = (
        np.full(len(lookup), -np.inf),
        np.full(lookup.max() + 1, -np.inf),
    )
    for region in range(len(lookup)):
        new_heights[lookup[region]] = region_heights[region]
    # In each merged group, every region but the largest has one merge, with the largest.
    for merge in range(len(strengths)):
        smaller, larger = merges[0, merge], merges[1, merge]
        height = max(
            strengths[merge],
            region_heights[smaller] + _MIN_HEIGHT_STEP,
            region_heights[larger] + _MIN_HEIGHT_STEP,
        )
        absorption_heights[smaller] = height
        new_heights[lookup[larger]] = max(new_heights[lookup[larger]], height)
    return absorption_heights, new_heights


@njit(cache=True)
def _update_pairs(
    pairs: np.ndarray, heights: np.ndarray, absorption_heights: np.ndarray, lookup: np.ndarray
) -> None:
    """Relabel the unmerged `pairs` after a round and raise their `heights`, in place."""
    for pair in range(len(pairs)):
        first, second = pairs[pair, 0], pairs[pair, 1]
        if first != second:
            heights[pair] = max(
                heights[pair], absorption_heights[first], absorption_heights[second]
            )
            pairs[pair, 0], pairs[pair, 1] = lookup[first], lookup[second]
