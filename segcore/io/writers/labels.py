"""Label TIFF writer: a COG for a georeferenced plane, otherwise strips or pyramidal tiles."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import orjson
from tifffile import FILETYPE, TIFF, OmeXml, TiffWriter

from segcore.core.image import Image
from segcore.core.label_maps import is_empty, list_windows
from segcore.core.labels import LabelLayer, LabelPlane
from segcore.core.raster import Shape, Window, get_full_window, get_window_shape
from segcore.io.writers.geotiff import Tags, build_geotiff_tags, has_geo_keys
from segcore.io.writers.pyramids import TILE_SIZE, PyramidLevel, WindowReader, build_pyramid

MAX_UNTILED_SIZE = 4096  # edge length in pixels; ImageJ needs Bio-Formats to open a tiled TIFF
MICROMETRES_PER_CENTIMETRE = 1e4
TIFF_OPTIONS: dict[str, Any] = {
    "compression": "zlib",  # every viewer reads Deflate
    "compressionargs": {"level": 1},
    "metadata": None,
    "software": "segcore",
    "maxworkers": 1,
}


def write_labels(
    path: Path,
    segmentation: LabelLayer,
    *,
    lookups: Sequence[np.ndarray] | None = None,
    colours: np.ndarray | None = None,
) -> None:
    """Write labels as uint16, or as uint32 for more than 65,535 regions.

    Label 0 is declared as nodata unless it may be background. In that case, the file of a single
    plane has an internal nodata mask.

    Args:
        path: The output file.
        segmentation: The labels, with the image whose calibration and georeference they keep.
        lookups: For each frame, the (labels + 1,) values to write instead of `label_values`.
        colours: A (values, 3) uint8 palette. With up to 256 colours, the file is uint8.
    """
    image, shape = segmentation.image, segmentation.plane_shape
    georeference = image.georeference if image else None
    if lookups is None and segmentation.label_values is not None:
        lookups = [np.append(0, values) for values in segmentation.label_values]
    dtype = _choose_dtype(segmentation, lookups, colours)
    is_stack = segmentation.axes.plane_count > 1
    read_mask = None if is_stack else _create_mask_reader(segmentation.get_plane(0))

    if georeference and not is_stack and (not georeference.crs or has_geo_keys(georeference.crs)):
        from segcore.io.writers.cog import write_cog  # GDAL is slow to import

        read_values = _create_label_reader(segmentation.get_plane(0), lookups, dtype)
        nodata = None if segmentation.has_background else 0
        with path.open("wb") as file:
            write_cog(
                file,
                read_values,
                shape,
                dtype,
                georeference,
                nodata=nodata,
                read_mask=read_mask,
                colours=colours,
            )
        return

    tags: Tags = {} if segmentation.has_background else {"GDAL_NODATA": ("s", b"0")}
    if georeference:
        tags |= build_geotiff_tags(georeference)
    options = TIFF_OPTIONS | _get_resolution_options(image)
    options["photometric"] = "minisblack" if colours is None else "palette"
    options["colormap"] = None if colours is None else _build_colormap(colours, dtype)
    options["extratags"] = [
        (TIFF.TAGS[name], data_format, len(values), values, False)
        for name, (data_format, values) in tags.items()
    ]
    is_bigtiff = segmentation.axes.plane_count * math.prod(shape) * dtype.itemsize > 2**32
    with (
        path.open("wb") as file,
        TiffWriter(file, bigtiff=is_bigtiff, byteorder="<", ome=False) as tiff,
    ):
        for plane in segmentation.iter_planes():
            description = _format_description(image, dtype) if image and plane.index == 0 else None
            read_values = _create_label_reader(plane, lookups, dtype)
            _write_plane(tiff, read_values, shape, dtype, options, description)
        if read_mask:
            mask_options = TIFF_OPTIONS | {"photometric": "mask", "subfiletype": FILETYPE.MASK}
            _write_level(tiff, build_pyramid(read_mask, shape)[0], np.dtype(bool), mask_options)


def _choose_dtype(
    layer: LabelLayer, lookups: Sequence[np.ndarray] | None, colours: np.ndarray | None
) -> np.dtype:
    if colours is not None:
        return np.min_scalar_type(len(colours) - 1)
    if lookups is None:
        max_value = max(frame.region_count for frame in layer.iter_frames())
    else:
        max_value = max(int(lookup.max()) for lookup in lookups)
    return np.promote_types(np.min_scalar_type(max_value), np.uint16)


def _create_label_reader(
    plane: LabelPlane, lookups: Sequence[np.ndarray] | None, dtype: np.dtype
) -> WindowReader:
    lookup = None if lookups is None else lookups[plane.frame.index].astype(dtype)

    def read_values(window: Window) -> np.ndarray:
        if is_empty(plane.labels, window):
            return np.zeros(get_window_shape(window), dtype)
        labels = plane.labels[window]
        return labels.astype(dtype) if lookup is None else lookup.take(labels)

    return read_values


def _create_mask_reader(plane: LabelPlane) -> WindowReader | None:
    """Return a reader of the valid mask, or None if there is no nodata or label 0 marks it."""
    if plane.all_valid or not plane.has_background:
        return None

    def read_mask(window: Window) -> np.ndarray:
        valid = plane.read_valid_mask(window)
        return np.ones(get_window_shape(window), bool) if valid is None else valid

    has_nodata = not all(read_mask(window).all() for window in list_windows(plane.shape))
    return read_mask if has_nodata else None


def _write_plane(
    tiff: TiffWriter,
    read_values: WindowReader,
    shape: Shape,
    dtype: np.dtype,
    options: dict[str, Any],
    description: bytes | None,
) -> None:
    if max(shape) <= MAX_UNTILED_SIZE:
        tiff.write(read_values(get_full_window(shape)), description=description, **options)
        return
    base, *overviews = build_pyramid(read_values, shape)
    base_options = options | {"description": description, "subifds": len(overviews)}
    _write_level(tiff, base, dtype, base_options)
    reduced = {"subfiletype": FILETYPE.REDUCEDIMAGE, "resolution": None, "resolutionunit": None}
    for level in overviews:
        _write_level(tiff, level, dtype, options | reduced)


def _write_level(
    tiff: TiffWriter, level: PyramidLevel, dtype: np.dtype, options: dict[str, Any]
) -> None:
    tiles = iter(level.tiles.ravel().tolist())
    tiff.write(tiles, shape=level.shape, dtype=dtype, tile=(TILE_SIZE, TILE_SIZE), **options)


def _build_colormap(colours: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert 8-bit colours to TIFF's 16-bit table, which has an entry for every value."""
    colormap = np.zeros((3, 256**dtype.itemsize), np.uint16)
    colormap[:, : len(colours)] = colours.T.astype(np.uint16) * 257
    return colormap


def _get_resolution_options(image: Image | None) -> dict[str, Any]:
    if image is None or image.pixel_size is None:
        return {}
    resolution = tuple(MICROMETRES_PER_CENTIMETRE / size for size in image.pixel_size[::-1])
    return {"resolution": resolution, "resolutionunit": "centimeter"}


def _format_description(image: Image, dtype: np.dtype) -> bytes | None:
    """Describe the axes and spacing as OME-XML or, if OME cannot name an axis, as tifffile JSON."""
    axes, shape = image.axes.names, image.axes.shape
    if "Q" in axes:
        return orjson.dumps({"shape": shape, "axes": axes})
    if axes == "YX" and not image.pixel_size:
        return None
    spacing = dict(zip("YX", image.pixel_size or (), strict=False)) | image.axes.stack_spacing
    attributes = {
        "TimeIncrement" if axis == "T" else f"PhysicalSize{axis}": step
        for axis, step in spacing.items()
    }
    # The default UUID is time-based, so equal labels would not give identical files.
    uuid = UUID(bytes=hashlib.sha256(repr((shape, spacing)).encode()).digest()[:16])
    ome = OmeXml(UUID=str(uuid), Creator="segcore")
    ome.addimage(dtype, shape, (image.plane_count, 1, 1, *image.shape, 1), axes=axes, **attributes)
    return ome.tostring(declaration=True).encode()
