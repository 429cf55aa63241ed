"""Inference for `learned` and `deep`: boundary logits and embeddings."""

from dataclasses import dataclass

import numpy as np

from segcore.methods.learned.encoder_features import EncoderFeatures
from segcore.methods.learned.input_channels import compute_input_channels
from segcore.models.model import Model


@dataclass(frozen=True)
class BoundaryMaps:
    """An image at working resolution, and the networks' outputs for it."""

    lab: np.ndarray  # (3, height, width)
    valid: np.ndarray  # (height, width) bool
    input_channels: np.ndarray  # (8, height / 2, width / 2)
    logits: np.ndarray  # (4, height / 2, width / 2); see `BoundaryNet`
    embedding: np.ndarray  # (features, rows, columns), at a lower resolution
    feature_groups: dict[str, np.ndarray]  # a vision transformer's, each like `embedding`


def predict_boundary_maps(
    lab: np.ndarray,
    valid: np.ndarray,
    encoder_features: EncoderFeatures,
    model: Model,
    device: str = "cpu",
) -> BoundaryMaps:
    """Run the model's U-Net, unless a decoder has already predicted the maps.

    Args:
        lab: (3, height, width) float32 channels in Lab units.
        valid: (height, width) validity mask.
        encoder_features: The encoder's outputs for the same image. It is empty for `learned`.
        model: The model, with its mode selected.
        device: The setting `device`; see `Model.get_network`.
    """
    channels = compute_input_channels(lab)
    decoded_maps = encoder_features.get_boundary_maps()
    logits, embedding = decoded_maps or model.get_network(device).predict_maps(channels)
    groups = encoder_features.get_feature_groups()
    return BoundaryMaps(lab, valid, channels, logits, embedding, groups)
