"""OME-Zarr 0.5 label image writer."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from segcore.core.label_maps import WINDOW_SIZE, is_empty, list_windows
from segcore.core.labels import LabelLayer
from segcore.io.formats import read_zarr_attributes
from segcore.io.readers.ome_zarr import SpatialAxis, read_spatial_axes
from segcore.io.sources import ImageSource

_UNIT_NAMES = {"s": "second", "um": "micrometer"}
_MAX_LEVEL_COUNT = 11  # so that every level's stride divides `WINDOW_SIZE`


def write_zarr_labels(
    path: Path, segmentation: LabelLayer, source: ImageSource | None = None
) -> None:
    """Write labels as a multiscale OME-Zarr label image, with a pyramid along Y and X.

    Args:
        path: The group to create, by convention with the suffix `.ome.zarr`. It must not exist.
        segmentation: The labels.
        source: The labelled image. If it is an OME-Zarr, the labels take its axes, scale and
            translation, so that a viewer aligns the two.
    """
    axes, plane_shape = _list_axes(segmentation, source), segmentation.plane_shape
    sizes = segmentation.axes.stack_sizes
    stack_shape = [sizes.get(axis.code, 1) for axis in axes[:-2]]
    level_count = min(
        1 + max(0, math.ceil(math.log2(max(plane_shape) / WINDOW_SIZE))), _MAX_LEVEL_COUNT
    )
    datasets = []
    for level in range(level_count):
        scale = [axis.scale * (2**level if axis.code in "YX" else 1) for axis in axes]
        transforms = [
            {"type": "scale", "scale": scale},
            {"type": "translation", "translation": [axis.translation for axis in axes]},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
    descriptions = [axis.description for axis in axes]
    multiscale = {"name": segmentation.name, "axes": descriptions, "datasets": datasets}
    metadata = {"version": "0.5", "multiscales": [multiscale], "image-label": {}}
    group = zarr.create_group(path, zarr_format=3, attributes={"ome": metadata})
    arrays = [
        group.create_array(
            str(level),
            shape=(*stack_shape, *(-(-size // 2**level) for size in plane_shape)),
            chunks=(*[1] * len(stack_shape), *(min(size, WINDOW_SIZE) for size in plane_shape)),
            dtype=np.uint32,
            dimension_names=[description["name"] for description in descriptions],
        )
        for level in range(level_count)
    ]
    for plane in segmentation.iter_planes():
        position = segmentation.axes.locate_plane(plane.index)
        index = [position.get(axis.code, 0) for axis in axes[:-2]]
        has_values = segmentation.label_values is not None
        lookup = np.append(0, plane.frame.label_values) if has_values else None
        for window in list_windows(plane_shape):
            if is_empty(plane.labels, window):
                continue
            labels = plane.labels[window]
            labels = (labels if lookup is None else lookup.take(labels)).astype(np.uint32)
            for level, array in enumerate(arrays):
                step = 2**level
                spans = (slice(span.start // step, -(-span.stop // step)) for span in window)
                selection: tuple[int | slice, ...] = (*index, *spans)
                array[selection] = labels[::step, ::step]


def _list_axes(layer: LabelLayer, source: ImageSource | None) -> list[SpatialAxis]:
    if source and source.path and source.path.is_dir():
        axes = read_spatial_axes(read_zarr_attributes(source.path))
        codes = [axis.code for axis in axes]
        if codes[-2:] == ["Y", "X"] and set(layer.axes.names) <= set(codes):
            return axes
    axes = []
    for axis in layer.axes:
        description: dict[str, Any] = {"name": axis.name.lower()}
        if axis.unit:
            description["type"] = "time" if axis.name == "T" else "space"
            description |= {"unit": _UNIT_NAMES[axis.unit]} if axis.spacing else {}
        axes.append(SpatialAxis(axis.name, description, axis.spacing or 1.0, 0.0))
    # The specification orders the axes as time, custom, space.
    return sorted(axes, key=lambda axis: "TQZYX".index(axis.code))
