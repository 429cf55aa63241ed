"""The multilayer perceptron that scores links and divisions.

The shipped weights were fitted on simulated movies and on two label movies that Fukai and
Kawaguchi distribute with the LapTrack paper (NoneqPhysLivingMatterLab/laptrack-optimisation):
mouse epidermis from cell_interaction_gnn (an Apache-2.0 repository), and cell migration from
doi 10.5281/zenodo.6087728 (CC BY 4.0).
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from segcore.analysis.tracking.assignment import FIRST, SECOND

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")


@cache
def load_weights() -> dict[str, np.ndarray]:
    """Return the shipped weights by name; `segcore.training.tracking` fits them."""
    with np.load(WEIGHTS_PATH) as archive:
        return dict(archive)


def compute_scores(
    weights: Mapping[str, Any], link_features: Any, division_features: Any
) -> tuple[Any, Any]:
    """Score the states of each source, on NumPy arrays or (for training) PyTorch tensors.

    Args:
        weights: The matrix and the bias of each layer.
        link_features: (n, k, feature_count) features of the candidate links.
        division_features: (n, k (k - 1) / 2, feature_count) features of the candidate divisions.

    Returns:
        Log odds of shape (n, k) for links, and of shape (n, k (k - 1) / 2) for divisions.
    """

    def apply_layer(name: str, inputs: Any) -> Any:
        outputs = inputs.reshape(-1, inputs.shape[-1]) @ weights[name] + weights[f"{name}_bias"]
        return outputs.reshape(*inputs.shape[:-1], -1)

    hidden = apply_layer("link_input", link_features).clip(min=0)
    link_hidden = apply_layer("link_hidden", hidden).clip(min=0)
    daughters = apply_layer("daughter", hidden)
    division_hidden = apply_layer("division_input", division_features)
    division_hidden = (division_hidden + daughters[:, FIRST] + daughters[:, SECOND]).clip(min=0)
    return (
        apply_layer("link_output", link_hidden)[..., 0],
        apply_layer("division_output", division_hidden)[..., 0],
    )
