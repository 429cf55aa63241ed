"""Projecting a stack along Z, or turning its planes into bands."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np

from segcore.core.image import Image
from segcore.core.limits import check_size
from segcore.core.raster import Raster, Window, get_full_window
from segcore.io.decoding import deduplicate_names
from segcore.io.readers.frames import intersect_masks


def project_planes(stack: Image, mode: str) -> Image:
    """Collapse a stack's depth axis, or turn all of its planes into bands.

    Args:
        stack: An image with several planes.
        mode: "max" or "mean" collapses Z or, without Z, the undeclared pages Q; T is kept. "bands"
            collapses every stack axis.

    Returns:
        The image with the remaining stack axes.
    """
    combine = {"max": _project_maximum, "mean": _project_mean, "bands": concatenate_bands}[mode]
    depth_axis = "Z" if "Z" in stack.axes.names else "Q"
    collapsed_axes = stack.axes.names if mode == "bands" else depth_axis
    remaining_axes = tuple(axis for axis in stack.stack_axes if axis.name not in collapsed_axes)
    if remaining_axes == stack.stack_axes:
        return stack
    source_planes = stack.axes.group_planes(collapsed_axes).tolist()

    def project_window(plane: int, level: int, window: Window) -> Raster:
        return combine(stack.read_level(index, level, window) for index in source_planes[plane])

    @lru_cache(1)
    def project_plane(plane: int, level: int) -> Raster:
        return project_window(plane, level, get_full_window(stack.level_shapes[level]))

    def crop_projected_plane(plane: int, level: int, window: Window) -> Raster:
        return project_plane(plane, level).crop_window(window)

    read_level = project_window if stack.supports_windows else crop_projected_plane
    image = replace(stack, read_level=read_level, stack_axes=remaining_axes)
    if mode != "bands":
        return image
    plane_count, block_shape = stack.plane_count, stack.block or stack.shape
    stored_band_count = plane_count * stack.stored_band_count
    check_size(*block_shape, stored_band_count, max_megapixels=stack.max_megapixels)
    return replace(
        image,
        stored_band_count=stored_band_count,
        band_names=stack.band_names and deduplicate_names(plane_count * stack.band_names),
        scales=stack.scales and plane_count * stack.scales,
        offsets=stack.offsets and plane_count * stack.offsets,
    )


def concatenate_bands(rasters: Iterable[Raster]) -> Raster:
    """Join the bands of several rasters. A pixel is valid if it is valid in all.

    Args:
        rasters: Rasters of the same height and width.
    """
    rasters = list(rasters)
    valid = reduce(intersect_masks, (raster.valid for raster in rasters))
    return Raster(np.dstack([raster.pixels for raster in rasters]), valid, rgb=False)


def _project_maximum(planes: Iterable[Raster]) -> Raster:
    """Take each pixel's maximum over the planes in which it is valid."""
    planes = iter(planes)
    first = next(planes)
    pixels, valid = first.pixels.copy(), first.valid
    for plane in planes:
        if valid is not None:
            pixels[~valid] = plane.pixels[~valid]
            valid = None if plane.valid is None else valid | plane.valid
        np.maximum(pixels, plane.pixels, out=pixels, where=_get_broadcast_mask(plane))
    return Raster(pixels, valid, first.rgb)


def _project_mean(planes: Iterable[Raster]) -> Raster:
    """Take each pixel's mean over the planes in which it is valid."""
    sums, counts = None, np.zeros((1, 1, 1), int)
    for plane in planes:
        sums = np.zeros(plane.pixels.shape) if sums is None else sums
        np.add(sums, plane.pixels, out=sums, where=_get_broadcast_mask(plane))
        counts = counts + _get_broadcast_mask(plane)
    assert sums is not None
    means = (sums / np.maximum(counts, 1)).astype(np.result_type(plane.pixels, np.float32))
    return Raster(means, None if counts.all() else counts[..., 0] > 0, plane.rgb)


def _get_broadcast_mask(raster: Raster) -> np.ndarray | bool:
    """Return `raster.valid` in a form that broadcasts against `raster.pixels`."""
    return True if raster.valid is None else raster.valid[..., None]
