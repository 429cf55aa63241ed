"""Measuring a caller's label array, whose labels need not be consecutive."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd

from segcore.analysis.measurement.region_table import compute_region_table
from segcore.core.axes import Axes, Axis, set_z_spacing
from segcore.core.errors import DataError, UsageError
from segcore.core.image import Image
from segcore.core.labels import LabelLayer
from segcore.core.lazy_sequence import LazySequence
from segcore.core.raster import check_label_shape
from segcore.core.units import parse_length
from segcore.io.images import open_image
from segcore.io.readers.arrays import resolve_axes
from segcore.io.readers.frames import intersect_masks
from segcore.io.sources import build_source_from_arguments


def measure_regions(
    labels: np.ndarray,
    image: Any = None,
    *,
    axes: str | None = None,
    pixel_size: str | None = None,
    z_step: str | None = None,
    band_names: Sequence[str] | None = None,
    nodata: float | None = None,
    alpha: bool | Literal["auto"] = "auto",
    planes: Literal["auto", "each", "max", "mean", "bands"] = "auto",
    scene: str | int | None = None,
    band_files: Sequence[str] | None = None,
    mask: Any = None,
    max_megapixels: float | Literal["auto"] = "auto",
) -> pd.DataFrame:
    """Measure the size, shape, position and intensity of labelled regions.

    Args:
        labels: Non-negative integers, laid out as `segment` returns them: (height, width), or one
            such plane for each plane of a stack. 0 is no region. Masked elements are nodata.
        image: A file, a PIL image, an array or an `xarray.DataArray`, as for `segment`. Without it
            there are no intensity columns.
        axes: The axes of an array `image`, such as "ZCYX", or of `labels` if there is no image.
        pixel_size: A pixel's edge length with its unit, such as "0.65 um". It replaces the file's.
        z_step: The distance between Z planes with its unit. It replaces the file's, and makes an
            unnamed stack axis Z.
        band_names: One name for each band. They replace the file's.
        nodata: The stored value of missing pixels. It replaces the file's.
        alpha: Whether the last of two or four bands is transparency.
        planes: "auto" to measure a Z stack as a volume; "each" if its planes are labelled
            separately; "max" or "mean" to project Z; or "bands" to turn all planes into bands.
        scene: One of a file's scenes, by its name or its number from 1.
        band_files: The tokens that distinguish the names of the image's band files.
        mask: A file of polygons, or a raster as a file or array. What lies outside is nodata.
        max_megapixels: The limit on the image's size.

    Returns:
        The columns of regions.csv after `image` and `method`, with a row for each label of each
        plane or volume. `label` holds the numbers in `labels`. Nodata pixels belong to no region.

    Raises:
        DataError: `labels` or `image` cannot be used, or their shapes differ.
        UsageError: A setting is invalid.

    Examples:
        >>> table = segcore.measure_regions(np.array([[0, 7, 7], [2, 2, 2]]))
        >>> table[["label", "area_px"]].to_numpy().tolist()
        [[2, 3], [7, 2]]
    """
    if planes not in ("auto", "each", "max", "mean", "bands"):
        raise UsageError(f"`planes` must be auto, each, max, mean or bands; got {planes!r}.")
    spacing, z_spacing = _parse_length("pixel_size", pixel_size), _parse_length("z_step", z_step)
    labels = _validate_labels(labels)
    if image is None:
        opened = None
        labels, layer_axes = _arrange_without_image(labels, axes, spacing)
        if z_spacing:
            layer_axes = replace(layer_axes, stack=set_z_spacing(layer_axes.stack, z_spacing))
    else:
        tokens = list(band_files) if band_files else None
        source = build_source_from_arguments(image, scene, axes, tokens, mask)
        opened = open_image(
            source,
            nodata=nodata,
            alpha=alpha,
            planes="each" if planes == "auto" else planes,
            band_names=band_names,
            pixel_size=pixel_size,
            z_step=z_step,
            max_megapixels=max_megapixels,
        )
        labels, layer_axes = _align_to_image(labels, source.axes, opened), opened.axes
    spatial_axes = "ZYX" if planes == "auto" and "Z" in layer_axes.names else "YX"
    labels = labels.reshape(-1, *layer_axes.plane_shape)
    return _measure_frames(labels, layer_axes, spatial_axes, opened)


def _parse_length(name: str, value: str | None) -> float | None:
    try:
        return None if value is None else parse_length(str(value))
    except ValueError as error:
        raise UsageError(f"`{name}` is {value!r}, but {error}.") from None


def _validate_labels(labels: Any) -> np.ndarray:
    labels = np.asanyarray(labels)
    if labels.dtype == bool:
        raise DataError(
            "`labels` is a binary mask; number its objects first, as with scipy's label"
        )
    if labels.dtype.kind not in "iuf" or labels.ndim < 2 or not labels.size:
        raise DataError(
            "`labels` must be a non-empty integer array with at least 2 dimensions; "
            f"got {labels.dtype} of shape {labels.shape}"
        )
    values = np.ma.filled(labels, 0)
    is_integral = values.dtype.kind != "f" or (
        np.isfinite(values).all() and np.array_equal(values, np.rint(values))
    )
    if not is_integral or values.min() < 0:
        raise DataError("`labels` must hold only non-negative integers")
    return labels


def _arrange_without_image(
    labels: np.ndarray, axis_names: str | None, spacing: float | None
) -> tuple[np.ndarray, Axes]:
    """Return `labels` with Y and X last, and their axes. Unnamed stack axes become Q."""
    if axis_names:
        axis_names = resolve_axes(labels, axis_names)
        if "C" in axis_names:
            raise DataError(f"`labels` has no bands, but `axes` is {axis_names!r}")
        labels = _move_yx_last(labels, axis_names)
        names = [name for name in axis_names if name not in "YX"]
        stack = list(map(Axis, names, labels.shape))
    else:
        stack = [Axis("Q", int(np.prod(labels.shape[:-2])))]
    pixel_size = (spacing, spacing) if spacing else None
    stack = [axis for axis in stack if axis.size > 1]
    return labels, Axes.from_plane_shape(labels.shape[-2:], pixel_size, stack)


def _align_to_image(labels: np.ndarray, image_axis_names: str | None, image: Image) -> np.ndarray:
    """Return `labels` with Y and X last, after checking its shape against the image's."""
    if image_axis_names:
        names = image_axis_names.replace("C", "")
        if len(names) != labels.ndim:  # `planes` has collapsed an axis
            names = "".join(name for name in names if name in image.axes.names)
        if len(names) == labels.ndim:
            labels = _move_yx_last(labels, names)
    stack_shape = tuple(size for size in labels.shape[:-2] if size > 1)
    if stack_shape != image.axes.shape[:-2]:
        raise DataError(
            f"`labels` has the shape {labels.shape}, but the image has the axes "
            f"{image.axes.names} with the shape {image.axes.shape}; check `axes`"
        )
    check_label_shape(image.shape, labels, "`labels`")
    return labels


def _move_yx_last(labels: np.ndarray, axis_names: str) -> np.ndarray:
    return np.moveaxis(labels, [axis_names.index("Y"), axis_names.index("X")], [-2, -1])


def _measure_frames(
    labels: np.ndarray, axes: Axes, spatial_axes: str, image: Image | None
) -> pd.DataFrame:
    """Measure (planes, height, width) labels, renumbering one plane at a time."""

    @lru_cache(1)
    def read_plane(index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the caller's labels with 0 on nodata, and the valid mask."""
        valid = ~np.ma.getmaskarray(labels[index]) if np.ma.is_masked(labels[index]) else None
        if image and not image.all_valid:
            valid = intersect_masks(valid, image.read(plane=index).valid)
        values = np.ma.getdata(labels[index])
        values = values if valid is None else np.where(valid, values, 0)
        native_dtype = values.dtype.newbyteorder("=")  # as pandas requires
        return values.astype(native_dtype, copy=False), valid

    @lru_cache(1)
    def list_frame_labels(frame_index: int) -> np.ndarray:
        indices = layer.frame_plane_indices[frame_index].tolist()
        values = np.unique(np.concatenate([pd.unique(read_plane(i)[0].ravel()) for i in indices]))
        return values[values > 0]

    def renumber_plane(index: int) -> np.ndarray:
        values = list_frame_labels(int(layer.plane_frame_indices[index]))
        plane = read_plane(index)[0]
        if len(values) and values[-1] != len(values):
            plane = np.searchsorted(values, plane, side="right")
        return plane.astype(np.int32, copy=False)

    layer = LabelLayer(
        axes=axes,
        spatial_axes=spatial_axes,
        label_maps=LazySequence(len(labels), renumber_plane),
        valid_masks=LazySequence(len(labels), lambda index: read_plane(index)[1]),
        has_background=True,
        image=image,
        region_counts=LazySequence(
            len(axes.group_planes(spatial_axes)), lambda index: len(list_frame_labels(index))
        ),
    )
    dtype = np.uint64 if labels.dtype.kind == "u" and labels.dtype.itemsize == 8 else np.int64
    tables = [
        compute_region_table(frame) | {"label": list_frame_labels(frame.index).astype(dtype)}
        for frame in layer.iter_frames()
    ]
    return pd.DataFrame(replace(layer, tables=tables).regions)
