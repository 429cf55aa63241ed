"""The linear map from features to a space in which distance measures dissimilarity.

The weights were chosen on satellite tiles, micrographs and texture mosaics.
"""

import numpy as np
from scipy.linalg import block_diag

from segcore.analysis.classification.classifier import Parameters
from segcore.analysis.classification.features import EMBEDDING, RegionFeatures

# The (supervised, unsupervised) weight of each feature group; see `features.py` for the groups.
_REGION_WEIGHTS = {
    "colour": (1, 0.7),
    "colour alike": (1, 1),
    "colour around": (0.6, 0),
    "colour apart": (0.8, 0),
    "spread": (0.2, 0),
    "texture": (0.5, 0.7),
    "texture near": (0.5, 0),
    "texture around": (0.5, 0),
    "relief": (0.45, 0),
    "grain": (0.5, 0),
    "shape": (0.2, 0),
    EMBEDDING: (1, 0.3),
}
_OBJECT_WEIGHTS = {
    "colour": (1, 1),
    "spread": (0.4, 0.3),
    "texture": (0.5, 0.4),
    "relief": (0.3, 0),
    "grain": (0.3, 0),
    "shape": (0.8, 0.7),
}


def fit_feature_space(sample: RegionFeatures, *, supervised: bool) -> Parameters:
    """Standardise and weight the feature groups, for a total variance of about 1.

    Args:
        sample: The regions to fit on.
        supervised: Whether annotations are available, which selects the weights.

    Returns:
        The "centre" and "projection" arrays of `project_features`.
    """
    table = sample.table.astype(float)
    weight_pairs = _REGION_WEIGHTS if "colour around" in sample.groups else _OBJECT_WEIGHTS
    weights = {name: weight_pairs[name][0 if supervised else 1] for name in sample.groups}
    # Annotations can separate a faint difference in hue from noise, so colours are whitened more
    # strongly with them.
    regularisation = 0.02 if supervised else 0.5
    blocks = [
        weights[name] * _fit_standardisation(group, regularisation if "colour" in name else None)
        for name, group in sample.split_groups(table).items()
    ]
    projection = block_diag(*blocks) / np.linalg.norm(list(weights.values()))
    return {"centre": table.mean(axis=0), "projection": projection}


def _fit_standardisation(values: np.ndarray, regularisation: float | None) -> np.ndarray:
    """Return a matrix that gives the columns equal variances that sum to 1.

    With `regularisation`, a fraction of the largest eigenvalue, it also decorrelates them.
    """
    stds = values.std(axis=0)
    varies = stds > 1e-5 * np.abs(values).max()  # less is rounding error
    matrix = np.diag(varies / np.where(varies, stds, 1))
    if not varies.any():
        return matrix
    if regularisation:
        variances, axes = np.linalg.eigh(np.cov(values @ matrix, rowvar=False))
        matrix = matrix @ (axes / np.sqrt(variances + regularisation * variances[-1])) @ axes.T
    return matrix / np.sqrt((values @ matrix).var(axis=0).sum())
