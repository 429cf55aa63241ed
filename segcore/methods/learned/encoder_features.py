"""The cached outputs of a pretrained encoder."""

from dataclasses import dataclass

import numpy as np

from segcore.models.model_file import AFFINITY_SIZE, ENCODER_LAYERS

_COMPONENT_COUNT = 16


@dataclass(frozen=True)
class EncoderFeatures:
    """Float16 (channels, rows, columns) arrays that span a tile, each at its own resolution."""

    channels: np.ndarray | None = None  # a vision transformer's, from `reduce_features`
    logits: np.ndarray | None = None  # from the decoder, in place of `BoundaryNet`'s
    embedding: np.ndarray | None = None  # from the decoder

    def get_boundary_maps(self) -> list[np.ndarray]:
        """Return the float32 logits and embedding, or an empty list if no decoder ran."""
        return [array.astype("f4") for array in (self.logits, self.embedding) if array is not None]

    def get_feature_groups(self) -> dict[str, np.ndarray]:
        """Return a vision transformer's projection and each layer's components, by name."""
        if self.channels is None:
            return {}
        layers = np.split(self.channels[AFFINITY_SIZE:], ENCODER_LAYERS)
        groups = {f"layer{index}": channels for index, channels in enumerate(layers)}
        return {"affinity": self.channels[:AFFINITY_SIZE]} | groups


def reduce_features(features: np.ndarray, affinity: np.ndarray) -> EncoderFeatures:
    """Reduce a vision transformer's features to a projection and each layer's components.

    Args:
        features: (rows, columns, layers, width) patch features.
        affinity: (AFFINITY_SIZE, layers × width) projection that maps the patches of one region to
            nearby points.
    """
    patches = features.reshape(-1, *features.shape[2:]).astype(np.float32)
    columns = [patches.reshape(len(patches), -1) @ affinity.T]
    columns += [_compute_principal_components(layer) for layer in patches.swapaxes(0, 1)]
    return EncoderFeatures(np.hstack(columns).T.reshape(-1, *features.shape[:2]).astype(np.float16))


def _compute_principal_components(rows: np.ndarray) -> np.ndarray:
    """Project `rows` on their own principal axes. Only distances are used, so signs are free."""
    from sklearn.utils.extmath import randomized_svd  # slow to import; `learned` skips it

    vectors, singular_values, _ = randomized_svd(
        rows - rows.mean(axis=0), _COMPONENT_COUNT, n_iter=2, random_state=0
    )
    components = vectors * singular_values / rows.shape[1] ** 0.5
    return np.pad(components, [(0, 0), (0, _COMPONENT_COUNT - len(singular_values))])
