"""The steps of `objects` that differ between planes and volumes. Only the image tells which."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from segcore.core.candidates import Selection
from segcore.core.image import Image
from segcore.methods.model_based.image_statistics import ImageStatistics
from segcore.methods.model_based.tile_input import TileInput, read_tile_input
from segcore.methods.objects.tile import predict_tile_objects, segment_tile_objects
from segcore.methods.objects.volume.block import (
    BlockInput,
    plan_blocks,
    predict_block,
    segment_block,
)
from segcore.methods.objects.volume.statistics import VolumeStatistics
from segcore.models.model_file import read_model
from segcore.tiling.blocks import BlockGrid
from segcore.tiling.candidates import TiledCandidates
from segcore.tiling.fragments import InstanceFragments, TileFragments
from segcore.tiling.grid import Tile, TileGrid
from segcore.tiling.lazy_labels import LazyLabels, build_tiled_labels
from segcore.tiling.volume_labels import build_volume_labels


def plan_object_grid(
    image: Image, statistics: ImageStatistics, grid: TileGrid, tile_size: Literal["auto"] | int
) -> TileGrid | BlockGrid:
    """Return the blocks of a volume, or else `grid`.

    Args:
        image: The image.
        statistics: Its statistics, which are `VolumeStatistics` for a volume.
        grid: The tiles of its planes.
        tile_size: The maximum edge length of a block's interior in source voxels, or "auto".
    """
    if isinstance(statistics, VolumeStatistics):
        return plan_blocks(image, statistics, grid, tile_size)
    return grid


def read_object_input(
    image: Image, statistics: ImageStatistics, grid: TileGrid | BlockGrid, tile: Tile
) -> TileInput | BlockInput:
    """Return the input of a block or a tile.

    Args:
        image: The image.
        statistics: Its statistics, which are `VolumeStatistics` for a volume.
        grid: The result of `plan_object_grid`.
        tile: One of `grid.tiles`.
    """
    if isinstance(grid, BlockGrid):
        assert isinstance(statistics, VolumeStatistics)
        return BlockInput(image, statistics, grid, tile)
    return read_tile_input(image, statistics, grid, tile)


def predict_objects(
    tile_input: TileInput | BlockInput, model_path: Path, device: str = "cpu"
) -> Any:
    """Run the network, by `predict_block` on a block or by `predict_tile_objects` on a tile.

    Args:
        tile_input: The result of `read_object_input`.
        model_path: A model file for `objects`.
        device: The setting `device`; see `Model.get_network`.
    """
    if isinstance(tile_input, BlockInput):
        return predict_block(tile_input, read_model(model_path, "objects"), device)
    return predict_tile_objects(tile_input, model_path, device)


def segment_objects(
    prediction: Any, tile_input: TileInput | BlockInput, tile: Tile, model_path: Path
) -> InstanceFragments:
    """Find the instances of a block or a tile.

    Args:
        prediction: The result of `predict_objects`.
        tile_input: The result of `read_object_input`.
        tile: The geometry of the block or tile.
        model_path: The model file that made the prediction.
    """
    if isinstance(tile_input, BlockInput):
        return segment_block(prediction, tile_input, read_model(model_path, "objects"))
    return segment_tile_objects(prediction, tile_input, tile, model_path)


def build_object_labels(
    image: Image,
    grid: TileGrid | BlockGrid,
    tiles: Sequence[tuple[Tile, TileFragments]],
    candidates: TiledCandidates,
    selection: Selection,
) -> Sequence[np.ndarray | LazyLabels]:
    """Return each plane's (height, width) labels at source resolution.

    Args:
        image: The image.
        grid: The result of `plan_object_grid`.
        tiles: Each block or tile, and its fragments.
        candidates: The stitched candidates.
        selection: The selected segmentation.
    """
    if isinstance(grid, BlockGrid):
        return build_volume_labels(image, grid, tiles, candidates, selection)
    return build_tiled_labels(image, grid, tiles, candidates, selection)
