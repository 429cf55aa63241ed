"""The `mask` setting: pixels outside its polygons or raster become nodata."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import shapely
from rasterio import CRS, Affine, warp

from segcore.core.errors import DataError
from segcore.core.image import Image
from segcore.core.raster import (
    Georeference,
    Raster,
    Shape,
    Window,
    check_label_shape,
    get_window_shape,
)
from segcore.io.annotations.files import read_shapes
from segcore.io.annotations.shapes import Shapes
from segcore.io.band_stacking import read_on_grid
from segcore.io.readers.frames import DecodedFrame, intersect_masks
from segcore.io.readers.stored_image import StoredImage

# From a pyramid level's shape and a window of that level, to a bool array that is True inside.
type MaskReader = Callable[[Shape, Window], np.ndarray]


def apply_mask(image: Image, read_mask: MaskReader) -> Image:
    """Return an image whose pixels outside a mask are nodata.

    Args:
        image: The image to mask. All its planes get the same mask.
        read_mask: The result of `load_polygon_mask` or `load_raster_mask`.
    """

    def read_level(plane: int, level: int, window: Window) -> Raster:
        valid = read_mask(image.level_shapes[level], window)
        if not valid.any():  # skip decoding
            return Raster(np.zeros((*valid.shape, image.band_count), image.dtype), valid, image.rgb)
        raster = image.read_level(plane, level, window)
        return Raster(raster.pixels, intersect_masks(valid, raster.valid), raster.rgb)

    return replace(image, read_level=read_level, declares_nodata=lambda: True)


def load_polygon_mask(path: Path, image: Image, image_path: Path | None) -> MaskReader:
    """Load polygons as a mask, which is rasterised by windows.

    Args:
        path: A vector or annotation file.
        image: The image to mask, for its size and georeference.
        image_path: Its path, which selects its polygons in a file that covers several images.
    """
    shapes = read_shapes(path, image_path)
    if not (shapely.area(shapes.geometries) > 0).any():
        raise DataError("it holds no polygon")
    pixel_shapes = shapes.transform_to_pixels(image.shape, image.georeference)

    @cache
    def scale_shapes(level_shape: Shape) -> Shapes:
        factors = np.divide(level_shape, image.shape)[::-1]
        geometries = shapely.transform(pixel_shapes.geometries, lambda points: points * factors)
        return replace(pixel_shapes, geometries=geometries, shape=level_shape)

    return lambda level_shape, window: scale_shapes(level_shape).rasterise(window) > 0


def interpret_as_mask(mask: StoredImage) -> StoredImage:
    """Ignore a file's palette, and count opaque black on a transparent background as inside.

    Args:
        mask: A raster mask as its reader returned it.
    """

    def interpret_samples(samples: np.ndarray) -> DecodedFrame:
        frame = replace(mask.interpret(samples), palette=None)
        if mask.block_shape is None and frame.is_alpha_certain and frame.alpha_band == -1:
            is_opaque = samples[..., -1] > 0
            if not is_opaque.all() and not samples[is_opaque, :-1].any():
                return DecodedFrame(is_opaque[..., None])
        return frame

    return replace(mask, interpret=interpret_samples)


def load_raster_mask(mask: Image, image: Image) -> MaskReader:
    """Use a raster as a mask. Its pixels that are neither 0 nor nodata are inside.

    Args:
        mask: One plane of the image's size or, if both are georeferenced, on any grid.
        image: The image to mask.
    """
    if mask.plane_count > 1:
        raise DataError(f"it is a stack of {mask.plane_count} planes, where one is needed")
    georeference = image.georeference
    is_same_grid = (georeference, image.shape) == (mask.georeference, mask.shape)
    if is_same_grid or not (georeference and mask.georeference):
        check_label_shape(image.shape, mask, "the mask")
        return lambda level_shape, window: _find_nonzero(read_on_grid(mask, 0, level_shape, window))

    def read_mask(level_shape: Shape, window: Window) -> np.ndarray:
        level_grid = georeference.offset_to_window(0, 0, image.shape[1] / level_shape[1])
        window_grid = level_grid.offset_to_window(window[0].start, window[1].start)
        return _reproject_mask(mask, window_grid, get_window_shape(window))

    return read_mask


def _find_nonzero(raster: Raster) -> np.ndarray:
    """Return (height, width) bool: True at valid pixels that are nonzero in any band."""
    is_nonzero = np.asarray(raster.pixels.any(axis=2))
    return is_nonzero if raster.valid is None else is_nonzero & raster.valid


def _reproject_mask(mask: Image, target: Georeference, shape: Shape) -> np.ndarray:
    """Sample `mask` at the pixel centres of the grid that `target` and `shape` define."""
    assert mask.georeference
    # Unless both declare a CRS, they are assumed to share one.
    systems = [crs for crs in (mask.georeference.crs, target.crs) if crs] or ["EPSG:3857"]
    source_crs, target_crs = CRS.from_user_input(systems[0]), CRS.from_user_input(systems[-1])
    # A grid of 9 × 9 points bounds the window of `mask` that is needed.
    columns, rows = np.meshgrid(np.linspace(0, shape[1], 9), np.linspace(0, shape[0], 9))
    ones = np.ones(rows.size)
    points = np.reshape(target.transform, (2, 3)) @ [columns.ravel(), rows.ravel(), ones]
    to_mask_pixels = np.reshape(~Affine(*mask.georeference.transform), (3, 3))[:2]
    points = to_mask_pixels @ [*warp.transform(target_crs, source_crs, *points), ones]
    (left, top), (right, bottom) = (
        np.nan_to_num(corner).clip(0, mask.shape[::-1]).astype(int)
        for corner in (points.min(axis=1) - 2, points.max(axis=1) + 3)
    )
    is_inside = np.zeros(shape, np.uint8)
    if left < right and top < bottom:
        reduction = max(1, int((right - left) // (2 * shape[1] + 5)))
        source = mask.read(np.s_[top:bottom, left:right], reduction)
        assert source.georeference
        warp.reproject(
            _find_nonzero(source).view(np.uint8),
            is_inside,
            src_transform=Affine(*source.georeference.transform),
            src_crs=source_crs,
            dst_transform=Affine(*target.transform),
            dst_crs=target_crs,
        )
    return is_inside.view(bool)
