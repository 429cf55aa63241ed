"""Combining files that each hold some bands into one image, at their finest resolution."""

import math
from dataclasses import replace
from itertools import chain

import numpy as np

from segcore.core.errors import DataError
from segcore.core.image import Image
from segcore.core.raster import Raster, Shape, Window
from segcore.io.projection import concatenate_bands


def stack_band_images(images_by_name: dict[str, Image]) -> Image:
    """Concatenate the bands of images that cover the same area.

    Args:
        images_by_name: The images in band order, by file name. Their resolutions may differ.

    Returns:
        An image at the finest resolution, with band names only if all files declare distinct ones.
    """
    images = list(images_by_name.values())
    finest_name, finest = max(images_by_name.items(), key=lambda item: math.prod(item[1].shape))
    for name, image in images_by_name.items():
        if image.axes.stack_sizes != finest.axes.stack_sizes or not _has_same_extent(finest, image):
            raise DataError(
                f"{name} and {finest_name} do not show the same area, or the same planes"
            )

    def read_level(plane: int, level: int, window: Window) -> Raster:
        return concatenate_bands(
            read_on_grid(image, plane, finest.level_shapes[level], window) for image in images
        )

    def concatenate_values(attribute: str, default: float) -> tuple[float, ...] | None:
        if not any(getattr(image, attribute) for image in images):
            return None
        values = (getattr(image, attribute) or (default,) * image.band_count for image in images)
        return tuple(chain.from_iterable(values))

    names = tuple(name for image in images for name in image.band_names or ())
    has_names = all(image.band_names for image in images) and len(set(names)) == len(names)
    return replace(
        finest,
        read_level=read_level,
        stored_band_count=sum(image.stored_band_count for image in images),
        declares_nodata=lambda: not all(image.all_valid for image in images),
        band_names=names if has_names else None,
        scales=concatenate_values("scales", 1.0),
        offsets=concatenate_values("offsets", 0.0),
    )


def read_on_grid(image: Image, plane: int, grid_shape: Shape, window: Window) -> Raster:
    """Read a window of an image after resampling it by nearest neighbour.

    Args:
        image: The image to read. If it is finer than the grid, it is first downsampled by means.
        plane: The plane's index.
        grid_shape: (height, width) of the resampled plane.
        window: Row and column slices of the resampled plane.

    Returns:
        The window's pixels, without metadata.
    """
    if grid_shape in image.level_shapes:
        return image.read_level(plane, image.level_shapes.index(grid_shape), window)
    reduction = max(1, round(image.shape[1] / grid_shape[1]))
    rows, columns = (
        (2 * np.arange(span.start, span.stop) + 1) * size // (2 * grid_size * reduction)
        for span, size, grid_size in zip(window, image.shape, grid_shape, strict=True)
    )
    row_span, column_span = (
        slice(int(indices[0]) * reduction, int(indices[-1] + 1) * reduction)
        for indices in (rows, columns)
    )
    source = image.read((row_span, column_span), reduction, plane)

    def resample_array(array: np.ndarray) -> np.ndarray:
        return array.take(columns - columns[0], axis=1).take(rows - rows[0], axis=0)

    valid = None if source.valid is None else resample_array(source.valid)
    return Raster(resample_array(source.pixels), valid, source.rgb)


def _has_same_extent(fine: Image, coarse: Image) -> bool:
    """Return whether two images cover the same area, to within one pixel of `coarse`."""
    if not (fine.georeference and coarse.georeference):
        ratio = fine.shape[1] / coarse.shape[1]
        has_same_aspect = abs(fine.shape[0] / ratio - coarse.shape[0]) <= 1
        return fine.shape == coarse.shape or (has_same_aspect and ratio > 1.2)
    from rasterio import CRS

    systems, corners = [], []
    for image, georeference in (fine, fine.georeference), (coarse, coarse.georeference):
        (height, width), matrix = image.shape, np.reshape(georeference.transform, (2, 3))
        systems.append(georeference.crs and CRS.from_wkt(georeference.crs))
        corners.append(matrix @ [[0, width, 0], [0, 0, height], [1, 1, 1]])
    coarse_pixel_size = np.abs(matrix[:, :2]).max()
    max_offset = np.abs(corners[0] - corners[1]).max()
    return systems[0] == systems[1] and bool(max_offset < coarse_pixel_size)
