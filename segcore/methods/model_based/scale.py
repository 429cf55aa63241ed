"""Choose the working resolution and the tile size of the model-based methods."""

import math
from pathlib import Path
from typing import Literal

from segcore.core.errors import DataError
from segcore.core.metadata import ImageMetadata, format_bands, match_bands
from segcore.core.raster import Shape
from segcore.core.units import parse_length
from segcore.methods.model_based.image_statistics import ImageStatistics
from segcore.methods.model_based.size_estimation import MIN_FRAME_SIZE
from segcore.models.model import Model
from segcore.models.model_file import read_model
from segcore.preprocessing.resampling import compute_downscale_factor, scale_shape
from segcore.tiling.grid import TileGrid, compute_reduction

MAX_WORKING_MEGAPIXELS = 10_000  # over all planes
MAX_TILE_MEGAPIXELS = 100  # at working resolution, including the halo
_MAX_UPSAMPLING = 3
_UPSAMPLING_BUDGET = 16_000_000  # working pixels; above it, only the smallest objects are upsampled
# Limits on the edge length of an automatic tile's interior, and so on its memory.
_MAX_WORKING_TILE_SIZE, _MAX_OUTPUT_TILE_SIZE, _MAX_OBJECTS_PER_EDGE = 1536, 3072, 96
_MAX_BANDS_AT_FULL_SIZE = 12  # with more bands, a tile's area shrinks in proportion


def plan_tile_grid(
    statistics: ImageStatistics,
    model_path: Path,
    *,
    region_size: str | float | None,
    megapixels: float | None,
    tile_size: Literal["auto"] | int,
) -> TileGrid:
    """Plan an image's scale and tiles from the model's spec.

    Args:
        statistics: The image's statistics.
        model_path: The model file.
        region_size: The object diameter, which is rescaled to the spec's `target_diameter`, in
            source pixels or with a unit; None for whole-image mode; or "auto" to take it from the
            model or else from `statistics`.
        megapixels: The maximum working size in whole-image mode, or None for no limit.
        tile_size: The edge length of a tile's interior in source pixels, or "auto".

    Raises:
        DataError: If the model was fitted on other bands, or the image or a tile is too large.
    """
    model, shape = read_model(model_path), (statistics.shape[0], statistics.shape[1])
    spec, metadata = model.spec, ImageMetadata(**statistics.metadata)
    _check_bands(model, metadata)
    if region_size == "auto":  # it stays "auto" unless the model has a `region_size`
        region_size = _convert_region_size(model, metadata)
    diameter = (
        statistics.diameter if region_size == "auto" else convert_to_pixels(region_size, metadata)
    )
    if diameter:
        scale = _compute_object_scale(diameter, spec.target_diameter, shape)
        halo, working_diameter, remedy = spec.halo, diameter * scale, "raise `region_size`"
    else:
        scale = compute_downscale_factor(shape, megapixels)
        halo, working_diameter, remedy = spec.whole_image_halo, None, "lower `working_megapixels`"
    working_shape = scale_shape(shape, scale)
    pixel_count = math.prod(working_shape) * statistics.plane_count
    _check_size(pixel_count, MAX_WORKING_MEGAPIXELS, "the image", remedy)

    if tile_size == "auto":
        band_count = len(statistics.normalisation["bands"])
        size = _MAX_WORKING_TILE_SIZE / math.sqrt(max(1, band_count / _MAX_BANDS_AT_FULL_SIZE))
        if working_diameter:
            output_limit = _MAX_OUTPUT_TILE_SIZE * scale * compute_reduction(shape, working_shape)
            size = min(size, output_limit, _MAX_OBJECTS_PER_EDGE * working_diameter)
        if math.prod(working_shape) <= (4 / 3 * size) ** 2:  # halos would cost more than they save
            size = max(working_shape)
    else:
        size = tile_size * scale
    size = max(spec.stride * math.ceil(size / spec.stride), 2 * halo)
    tile_pixel_count = math.prod(min(length, size + 2 * halo) for length in working_shape)
    _check_size(tile_pixel_count, MAX_TILE_MEGAPIXELS, "a tile", "lower `tile_size`")
    return TileGrid(
        shape=shape,
        working_shape=working_shape,
        tile_size=size,
        halo=halo,
        stride=spec.stride,
        plane_count=statistics.plane_count,
        object_diameter=working_diameter,
    )


def convert_to_pixels(region_size: str | float | None, image: ImageMetadata) -> float | None:
    """Convert the setting `region_size` to source pixels.

    Args:
        region_size: A length with its unit. A number or None is returned as it is.
        image: The image's metadata.

    Raises:
        DataError: If the image has no pixel size, or the length is less than 2 pixels.
    """
    if not isinstance(region_size, str):
        return region_size
    if not image.pixel_sizes:
        raise DataError(
            f"`region_size` is {region_size}, but the image has no pixel size; "
            "set `pixel_size`, or give `region_size` in pixels"
        )
    pixels = parse_length(region_size) / image.pixel_sizes[0]
    if not 2 <= pixels <= 10**6:
        raise DataError(
            f"`region_size` is {region_size}, which is {pixels:.3g} pixels of "
            f"{image.pixel_sizes[0]:g} µm; it should be from 2 to 1000000 pixels"
        )
    return pixels


def _check_bands(model: Model, image: ImageMetadata) -> None:
    """Reject bands that `model` was not fitted on. Band mixing makes their order irrelevant."""
    matches = (match_bands(image, bands, ordered=False) for bands in model.band_sets)
    if model.band_sets and not any(matches):
        raise DataError(
            f"the model was fitted on the bands {' or '.join(map(format_bands, model.band_sets))}, "
            f"but this image has {format_bands(image)}; select them with `bands`, "
            "correct the names with `band_names`, or fit again"
        )


def _convert_region_size(model: Model, image: ImageMetadata) -> float | Literal["auto"] | None:
    """Return the model's `region_size` in the image's pixels, if both pixel sizes are known."""
    if isinstance(model.region_size, float) and model.pixel_size and image.pixel_sizes:
        return model.region_size * (model.pixel_size / image.pixel_sizes[0])
    return model.region_size


def _compute_object_scale(diameter: float, target_diameter: float, shape: Shape) -> float:
    """Return the working pixels per source pixel, for objects of `diameter` source pixels."""
    image_size = math.sqrt(math.prod(shape))
    # Upsampling beyond half an octave below the target is slow and gains little.
    min_scale = target_diameter / 2**0.5 / diameter
    scale = min(target_diameter / diameter, max(2**0.5, min_scale), _MAX_UPSAMPLING)
    # An image of a few large objects must not shrink below MIN_FRAME_SIZE.
    scale = max(scale, min(MIN_FRAME_SIZE / image_size, 2 * target_diameter / diameter, 1))
    max_scale = max(math.sqrt(_UPSAMPLING_BUDGET) / image_size, min_scale)
    return min(scale, max_scale if max_scale > 1.05 else 1)


def _check_size(pixel_count: int, max_megapixels: int, subject: str, remedy: str) -> None:
    if pixel_count > max_megapixels * 1e6:
        raise DataError(
            f"{subject} would be analysed at {pixel_count / 1e6:,.0f} megapixels, "
            f"and the limit is {max_megapixels:,}; {remedy}"
        )
