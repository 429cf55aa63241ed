"""Inference and post-processing for the architecture `object_unet`.

A watershed splits the network's maps into fragments. One scorer merges those into objects, and
another gives each object a confidence.
"""

from collections.abc import Callable

import cv2
import numpy as np

from segcore.methods.model_based.tile_input import TileInput
from segcore.methods.objects.fragments import (
    ObjectFragments,
    compute_object_features,
    compute_pair_features,
    predict_object_maps,
)
from segcore.models.model import Model
from segcore.models.predictor import Predictor
from segcore.preprocessing.inpainting import fade_nodata
from segcore.regions.adjacency import find_borders
from segcore.regions.graph import RegionGraph
from segcore.regions.rounds import merge_in_rounds
from segcore.tiling.resampling import WindowResampler

_ROUND_THRESHOLDS = (-4, -2.5, -1.5, -0.7)  # logits; later rounds use 0


def predict_maps(tile_input: TileInput, network: Predictor) -> tuple[np.ndarray, np.ndarray]:
    """Run `ObjectNet` on the part of a tile that has content.

    Args:
        tile_input: A tile that is not empty.
        network: The model's network.

    Returns:
        The (4, height, width) maps of `predict_object_maps`, and the (height, width) validity
        mask, at working resolution.
    """
    window = tile_input.content_window
    assert window is not None
    lab, valid = tile_input.compute_working_channels()
    maps = np.zeros((4, *valid.shape), np.float32)
    maps[:, *window] = predict_object_maps(fade_nodata(lab, valid)[:, *window], network)
    return maps, valid


def compute_instances(
    maps: np.ndarray, valid: np.ndarray, resampler: WindowResampler, model: Model
) -> tuple[np.ndarray, np.ndarray]:
    """Convert `ObjectNet`'s maps to instances.

    Args:
        maps: (4, height, width) maps at working resolution.
        valid: (height, width) validity mask at working resolution.
        resampler: From working to output resolution.
        model: The model, for its two scorers.

    Returns:
        The int32 labels at output resolution, and the confidence logit of each label from 0.
    """
    fragments = ObjectFragments.from_maps(
        maps, resampler.resample_nearest(valid), resampler.resample_linear
    )
    lookup = merge_fragments(
        fragments.graph, lambda graph: model.scorer.predict_logits(compute_pair_features(graph))
    )
    object_graph = fragments.graph.coarsen(lookup)[0]
    confidence = model.confidence.predict_logits(compute_object_features(object_graph))
    return fill_holes(lookup.take(fragments.labels)), confidence


def fill_holes(labels: np.ndarray) -> np.ndarray:
    """Assign each background component that exactly one object encloses to that object.

    Args:
        labels: (height, width) int32 labels, with 0 for background.

    Returns:
        The filled labels, or `labels` itself if it has no hole.
    """
    count, components = cv2.connectedComponents((labels == 0).view(np.uint8), connectivity=4)
    components = np.asarray(components, np.int32)
    # Objects are renumbered to follow the background components. An edge lists its lower label
    # first, so a background component is always in column 0.
    offset = count - 1
    edges = find_borders(np.where(components > 0, components, labels + offset)).edges
    component, neighbour = edges[edges[:, 0] < count].T
    fill_labels = np.zeros(count, np.int32)
    fill_labels[component] = (neighbour - offset) * (np.bincount(component)[component] == 1)
    image_edges = components[0], components[-1], components[:, 0], components[:, -1]
    fill_labels[np.concatenate(image_edges)] = 0
    return labels + fill_labels.take(components) if fill_labels.any() else labels


def merge_fragments(
    graph: RegionGraph, score_edges: Callable[[RegionGraph], np.ndarray]
) -> np.ndarray:
    """Merge adjacent fragments in ascending order of their logits, while any is negative.

    Args:
        graph: The fragments' graph.
        score_edges: Returns each edge's logit of separating two objects.

    Returns:
        The object label of each fragment, from 0.
    """
    return merge_in_rounds(graph, score_edges, _ROUND_THRESHOLDS)
