"""The two steps of `learned` and `deep` for a tile: inference, then agglomeration."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from segcore.core.blas import limit_blas_threads
from segcore.methods.learned.agglomeration import compute_merge_heights
from segcore.methods.learned.boundary_maps import BoundaryMaps, predict_boundary_maps
from segcore.methods.learned.encoder_features import EncoderFeatures
from segcore.methods.learned.superpixel_features import compute_superpixel_features
from segcore.methods.model_based.image_statistics import ImageStatistics
from segcore.methods.model_based.tile_input import TileInput
from segcore.models.model_file import read_model
from segcore.regions.upsampling.deformation import (
    MIN_FRAGMENT_AREA,
    merge_small_fragments,
    upsample_components,
)
from segcore.tiling.fragments import RegionFragments, extract_region_fragments
from segcore.tiling.grid import Tile, TileGrid
from segcore.tiling.resampling import WindowResampler


def predict_tile_boundaries(
    tile_input: TileInput,
    encoder_features: EncoderFeatures | None,
    grid: TileGrid,
    model_path: Path,
    device: str = "cpu",
) -> BoundaryMaps | None:
    """Predict a tile's boundaries.

    Args:
        tile_input: The tile's pixels.
        encoder_features: The result of `encode_tile` for `deep`, or None for `learned`.
        grid: The tile grid.
        model_path: The model file.
        device: The setting `device`; see `Model.get_network`.

    Returns:
        The maps, or None if the tile is empty.
    """
    model = read_model(model_path, "deep" if encoder_features else "learned")
    if tile_input.is_empty:
        return None
    return predict_boundary_maps(
        *tile_input.compute_working_channels(),
        encoder_features or EncoderFeatures(),
        model.select_mode(grid.is_object_mode),
        device,
    )


def segment_tile_regions(
    prediction: BoundaryMaps | None,
    tile_input: TileInput,
    statistics: ImageStatistics,
    grid: TileGrid,
    tile: Tile,
    *,
    model_path: Path,
    min_superpixels: int,
    with_embedding: bool = False,
) -> RegionFragments:
    """Compute a tile's superpixels and the heights at which they merge.

    Args:
        prediction: The result of `predict_tile_boundaries`.
        tile_input: The tile's pixels.
        statistics: The whole image's statistics.
        grid: The tile grid.
        tile: The tile's geometry.
        model_path: The model file that made the prediction.
        min_superpixels: The minimum number of superpixels in a whole plane.
        with_embedding: Whether to keep each fragment's mean embedding.
    """
    if prediction is None:
        label = 1 if tile_input.raster.valid is None else 0  # a flat tile, or only nodata
        edges, heights = np.empty((0, 2), np.int32), np.empty(0, np.float32)
        return RegionFragments.create_uniform(tile, label, edges=edges, heights=heights)
    features = compute_superpixel_features(
        prediction,
        grid.object_diameter,
        math.ceil(min_superpixels * prediction.valid.size / math.prod(grid.working_shape)),
        statistics.colours if grid.is_object_mode else statistics.bright_colours,
        tile.working.touches_image_edge,
    )
    # The superpixels are resampled once for all cuts, so the cuts nest exactly.
    labels = _resample_superpixels(features.labels, tile_input, tile)
    embedding = None
    if with_embedding:
        embedding = features.means.get("affinity", features.means["embedding"])
    model = read_model(model_path).select_mode(grid.is_object_mode)
    with limit_blas_threads():
        compute_heights = partial(compute_merge_heights, features, model)
        return extract_region_fragments(tile, labels, compute_heights, embedding)


def _resample_superpixels(labels: np.ndarray, tile_input: TileInput, tile: Tile) -> np.ndarray:
    """Convert `labels` from working to output resolution, with 0 for nodata."""
    raster = tile_input.raster
    if labels.size < math.prod(raster.shape):
        return upsample_components(labels, raster, tile_input.normalisation)
    if labels.shape == raster.shape and raster.valid is None:
        return labels
    labels = WindowResampler(tile.working, tile.output).resample_nearest(labels)
    labels = labels if raster.valid is None else labels * raster.valid
    merge_small_fragments(labels, MIN_FRAGMENT_AREA)
    return labels
