"""The two steps of `objects` for a tile: inference, then post-processing into instances."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segcore.methods.model_based.tile_input import TileInput
from segcore.methods.objects import assembly, flow_inference
from segcore.models.model import Model
from segcore.models.model_file import read_model
from segcore.models.predictor import Predictor
from segcore.tiling.fragments import InstanceFragments, extract_instance_fragments
from segcore.tiling.grid import Tile
from segcore.tiling.resampling import WindowResampler


class InstanceAlgorithm(NamedTuple):
    """How one architecture is applied to a tile that is not empty.

    Attributes:
        predict_maps: Returns the (maps, height, width) network outputs and the (height, width)
            validity mask, both at working resolution.
        compute_instances: Takes those two arrays, a resampler from working to output resolution,
            and the model. Returns int32 labels at output resolution, with 0 for background, and
            the confidence logit of each label from 0.
    """

    predict_maps: Callable[[TileInput, Predictor], tuple[np.ndarray, np.ndarray]]
    compute_instances: Callable[
        [np.ndarray, np.ndarray, WindowResampler, Model], tuple[np.ndarray, np.ndarray]
    ]


# By the name in `models.spec.ARCHITECTURES`.
ALGORITHMS = {
    "flow_unet": InstanceAlgorithm(flow_inference.predict_maps, flow_inference.compute_instances),
    "object_unet": InstanceAlgorithm(assembly.predict_maps, assembly.compute_instances),
}


def predict_tile_objects(
    tile_input: TileInput, model_path: Path, device: str = "cpu"
) -> tuple[np.ndarray, np.ndarray] | None:
    """Run a model's network on a tile.

    Args:
        tile_input: The tile's pixels.
        model_path: A model file for `objects`.
        device: The setting `device`; see `Model.get_network`.

    Returns:
        The result of the architecture's `predict_maps`, or None if the tile is empty.
    """
    model = read_model(model_path, "objects")
    if tile_input.is_empty:
        return None
    algorithm = ALGORITHMS[model.spec.architecture]
    return algorithm.predict_maps(tile_input, model.get_network(device))


def segment_tile_objects(
    prediction: tuple[np.ndarray, np.ndarray] | None,
    tile_input: TileInput,
    tile: Tile,
    model_path: Path,
) -> InstanceFragments:
    """Convert a tile's network outputs to instances of any confidence.

    Args:
        prediction: The result of `predict_tile_objects`.
        tile_input: The tile's pixels.
        tile: The tile's geometry.
        model_path: The model file that made the prediction.
    """
    if prediction is None:
        return InstanceFragments.create_uniform(tile, 0, confidence=np.zeros(1))
    model = read_model(model_path, "objects")
    labels, confidence = ALGORITHMS[model.spec.architecture].compute_instances(
        *prediction, WindowResampler(tile.working, tile.output), model
    )
    if tile_input.raster.valid is not None:  # isolated nodata pixels were inpainted
        labels *= tile_input.raster.valid
    # `model.cut` is the fitted threshold, so that logit 0 is the default `detail`.
    return extract_instance_fragments(tile, labels, confidence - model.cut)
