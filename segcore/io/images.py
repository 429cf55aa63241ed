"""Opening an image file, array or Pillow image, with the reading settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from segcore.core.axes import set_z_spacing
from segcore.core.errors import DataError, prefix_errors
from segcore.core.image import Image
from segcore.core.limits import check_size, resolve_size_limits
from segcore.core.raster import Raster
from segcore.core.units import parse_length
from segcore.io.band_stacking import stack_band_images
from segcore.io.decoding import build_image, deduplicate_names
from segcore.io.derived_bands import append_derived_bands
from segcore.io.formats import VECTOR_SUFFIXES
from segcore.io.mosaics import open_mosaic
from segcore.io.plane_stacking import open_file_series
from segcore.io.projection import project_planes
from segcore.io.readers.arrays import open_array
from segcore.io.readers.dispatch import open_file, wrap_decoder_errors
from segcore.io.readers.stored_image import StoredImage
from segcore.io.sources import ImageSource

type ImageLike = str | Path | np.ndarray | PIL.Image.Image | ImageSource


def open_image(
    source: ImageLike,
    *,
    nodata: float | None = None,
    alpha: bool | str = "auto",
    planes: str = "each",
    band_names: Sequence[str] | None = None,
    derived_bands: Mapping[str, str] | None = None,
    stains: str | None = None,
    pixel_size: str | None = None,
    z_step: str | None = None,
    max_megapixels: float | str = "auto",
) -> Image:
    """Open an image's header, from which its pixels are read as needed.

    Data that cannot be used raises `DataError`, now or when it is read. A failure of the disk or
    of memory passes through as it is, since a retry may succeed.

    Args:
        source: A path, an array, a Pillow image or an `ImageSource`.
        nodata: The stored value of missing pixels. It replaces the file's.
        alpha: Whether the last of two or four bands is transparency, or "auto".
        planes: "each"; "max" or "mean" to project Z; or "bands" to turn all planes into bands.
        band_names: One name for each band. They replace the file's.
        derived_bands: By name, expressions of the bands, which are appended as further bands.
        stains: "H-DAB" or "H-E", to append the stains' optical densities before those.
        pixel_size: A pixel's edge length with its unit, such as "0.65 um". It replaces the file's.
        z_step: The distance between Z planes with its unit. It replaces the file's, and makes
            undeclared pages a Z axis.
        max_megapixels: The size limit, or "auto".

    Returns:
        The image in display orientation.
    """
    source = source if isinstance(source, ImageSource) else ImageSource(source)
    open_source = _open_source_cached if source.digest else _open_source
    names = tuple(band_names or ())
    image = open_source(source, nodata, alpha, planes, names, pixel_size, z_step, max_megapixels)
    if derived_bands or stains:
        return append_derived_bands(image, derived_bands or {}, stains)
    return image


def read_raster(source: ImageLike, **settings: Any) -> Raster:
    """Read all pixels of an image that has one plane.

    Args:
        source: A path, an array, a Pillow image or an `ImageSource`.
        **settings: The keyword arguments of `open_image`.
    """
    image = open_image(source, **settings)
    if image.plane_count > 1:
        raise DataError(
            f"the image is a stack of {image.plane_count} planes, where one plane is needed; "
            "set `planes` to max or mean to project Z, or to bands"
        )
    return image.read()


def _open_source(
    source: ImageSource,
    nodata: float | None,
    alpha: bool | str,
    planes: str,
    band_names: tuple[str, ...],
    pixel_size: str | None,
    z_step: str | None,
    max_megapixels: float | str,
) -> Image:
    def open_one_file(file_source: ImageSource) -> Image:
        return build_image(_open_stored_image(file_source), nodata, alpha, max_megapixels)

    def open_and_project(part: ImageSource) -> Image:
        if part.band_files:
            return _open_band_files(part, open_and_project)
        if part.mosaic:
            return _check_total_size(open_mosaic(part.mosaic, open_and_project), max_megapixels)
        if part.series:
            image = open_file_series(
                part.series, lambda path: open_one_file(ImageSource(path, part.scene))
            )
            image = _check_total_size(image, max_megapixels)
        else:
            image = open_one_file(part)
        return image if planes == "each" else project_planes(image, planes)

    if source.is_mask_missing:
        raise DataError(
            "the `mask` directory has no file for this image; add one with the same relative path "
            "less suffix (an all-white mask keeps the whole image), or remove the image"
        )
    image = open_and_project(source)
    if band_names:
        if len(band_names) != image.band_count:
            raise DataError(
                f"`band_names` has {len(band_names)} names, "
                f"but the image has {image.band_count} bands"
            )
        image = replace(image, band_names=deduplicate_names(band_names))
    if source.mask is not None:
        prefix = f"its mask {source.mask.name}" if isinstance(source.mask, Path) else "mask"
        with prefix_errors(prefix):
            image = _apply_source_mask(image, source, max_megapixels)
    if pixel_size:
        spacing = parse_length(pixel_size)
        image = replace(image, pixel_size=(spacing, spacing))
    if z_step:
        image = replace(image, stack_axes=set_z_spacing(image.stack_axes, parse_length(z_step)))
    return image


_open_source_cached = lru_cache(1)(_open_source)  # every tile's task opens its image again


def _check_total_size(image: Image, max_megapixels: float | str) -> Image:
    """Return an image of several files, unless together they exceed the size limit."""
    _, limit = resolve_size_limits(max_megapixels)
    check_size(*image.shape, image.stored_band_count, image.plane_count, max_megapixels=limit)
    return image


def _open_band_files(source: ImageSource, open_band_file: Callable[[ImageSource], Image]) -> Image:
    """Stack `source.band_files`. Unless the files name their bands, the tokens do."""
    images, token_names = {}, []
    for token, path in source.band_files:
        if path is None:
            raise DataError(f"of its `band_files`, the one with {token} is missing")
        with prefix_errors(path.name):
            images[path.name] = open_band_file(ImageSource(path, source.scene))
            token_names += [token.strip("-_. ")] * images[path.name].band_count
    image = stack_band_images(images)
    return image if image.band_names else replace(image, band_names=deduplicate_names(token_names))


def _apply_source_mask(image: Image, source: ImageSource, max_megapixels: float | str) -> Image:
    from segcore.io.masks import apply_mask, interpret_as_mask, load_polygon_mask, load_raster_mask

    if isinstance(source.mask, Path) and source.mask.suffix.lower() in VECTOR_SUFFIXES:
        return apply_mask(image, load_polygon_mask(source.mask, image, source.path))
    stored = interpret_as_mask(_open_stored_image(ImageSource(source.mask), indices=True))
    mask = build_image(stored, None, "auto", max_megapixels)
    return apply_mask(image, load_raster_mask(mask, image))


def _open_stored_image(source: ImageSource, *, indices: bool = False) -> StoredImage:
    if source.path:
        return open_file(source.path, source.scene, indices=indices)
    image = source.data
    if not isinstance(image, PIL.Image.Image):
        return open_array(image, source.axes)
    from segcore.io.readers.photos import open_pillow_image

    stored, name = open_pillow_image(image), Path(getattr(image, "filename", "") or "-")
    wrap_errors = wrap_decoder_errors(image.format or "image", name)
    return replace(stored, read_frame=wrap_errors(stored.read_frame))
