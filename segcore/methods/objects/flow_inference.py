"""Inference and post-processing of one tile for the architecture `flow_unet`."""

import numpy as np

from segcore.methods.model_based.tile_input import TileInput
from segcore.methods.objects.assembly import fill_holes
from segcore.models.flows import (
    FOREGROUND,
    compute_confidences,
    decode_flows,
    predict_flows,
    resize_instances,
)
from segcore.models.model import Model
from segcore.models.predictor import Predictor
from segcore.preprocessing.inpainting import fade_nodata
from segcore.regions.labels import label_run_components, mask_largest_per_group
from segcore.regions.run_lengths import RunLengths
from segcore.tiling.resampling import WindowResampler

_BACKGROUND_LOGIT = -10  # where the network is not run


def predict_maps(tile_input: TileInput, network: Predictor) -> tuple[np.ndarray, np.ndarray]:
    """Run `FlowNet` on the part of a tile that has content.

    Args:
        tile_input: A tile that is not empty.
        network: The model's network.

    Returns:
        The (5, height, width) outputs and the (height, width) validity mask, at working resolution.
    """
    window = tile_input.content_window
    assert window is not None
    intensities, valid = tile_input.compute_working_intensities()
    maps = np.zeros((5, *valid.shape), np.float32)
    maps[FOREGROUND] = _BACKGROUND_LOGIT
    maps[:, *window] = predict_flows(network, fade_nodata(intensities, valid)[:, *window])
    return maps, valid


def compute_instances(
    maps: np.ndarray, valid: np.ndarray, resampler: WindowResampler, model: Model
) -> tuple[np.ndarray, np.ndarray]:
    """Convert `FlowNet`'s outputs to connected instances without holes.

    Args:
        maps: (5, height, width) outputs at working resolution.
        valid: (height, width) validity mask at working resolution.
        resampler: From working to output resolution.
        model: The model, which this architecture's post-processing does not need.

    Returns:
        The int32 labels at output resolution, and the confidence logit of each label from 0.
    """
    labels = decode_flows(maps, valid)
    confidences = compute_confidences(labels, maps)
    if resampler.source != resampler.target:
        labels = resize_instances(labels, maps, resampler.resample_linear)
    return fill_holes(_keep_largest_components(labels)), confidences


def _keep_largest_components(labels: np.ndarray) -> np.ndarray:
    """Set all but the largest connected component of each label to 0."""
    runs = RunLengths(labels)
    components = label_run_components(runs)
    component_labels = np.zeros(components.max() + 1, np.int32)
    component_labels[components] = runs.labels
    is_kept = mask_largest_per_group(np.bincount(components, runs.lengths), component_labels)
    return runs.decode((component_labels * is_kept)[components])
