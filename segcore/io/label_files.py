"""Reading a label file or stack as a label layer that keeps the file's numbers."""

from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from segcore.core.errors import DataError
from segcore.core.image import Image
from segcore.core.label_maps import LabelMap
from segcore.core.labels import LabelLayer
from segcore.core.lazy_sequence import LazySequence
from segcore.core.raster import check_label_shape
from segcore.io.annotations.label_images import LabelSource, read_label_planes
from segcore.io.label_stacks import read_sample_planes
from segcore.regions.run_length_maps import apply_lookup


def read_label_layer(source: LabelSource, template: LabelLayer) -> LabelLayer:
    """Read labels lazily, plane by plane. The file's calibration and axis names are ignored.

    Args:
        source: A file or array of non-negative whole numbers, of any type, with the planes of
            `template` in order. The numbers need not be consecutive, and 0 is no region.
        template: An unmeasured layer that supplies the image, the axes and the background.

    Returns:
        A copy of `template` with these labels as 1..N, and their numbers as `label_values`.

    Raises:
        DataError: The plane count differs or, when a plane is read, its size or values are invalid.
    """
    samples = read_sample_planes(source, template.axes) if isinstance(source, Path) else None
    planes = read_label_planes(source if samples is None else samples)
    if len(planes) != template.axes.plane_count:
        raise DataError(
            f"the image's plane count is {template.axes.plane_count}, "
            f"but that of its label file is {len(planes)}"
        )

    @lru_cache(1)
    def read_plane(index: int) -> tuple[LabelMap, np.ndarray]:
        """Return a map of the ranks of the plane's values, and the value of each rank."""
        plane = planes[index]
        check_label_shape(template.plane_shape, plane.regions, "its label file")
        values = np.where(plane.is_background, 0, plane.values)
        if values.min() < 0:
            raise DataError(f"labels must not be negative, but the file holds {values.min()}")
        return plane.regions, values

    @cache
    def list_frame_values(index: int) -> np.ndarray:
        plane_indices = template.frame_plane_indices[index].tolist()
        return np.unique(np.concatenate([read_plane(plane)[1] for plane in plane_indices]))[1:]

    @lru_cache(1)
    def renumber_plane(index: int) -> LabelMap:
        frame_values = list_frame_values(int(template.plane_frame_indices[index]))
        ranks, values = read_plane(index)
        return apply_lookup(ranks, np.searchsorted(frame_values, values, "right").astype(np.int32))

    frame_count = template.frame_count
    return replace(
        template,
        label_maps=LazySequence(len(planes), renumber_plane),
        label_values=LazySequence(frame_count, list_frame_values),
        region_counts=LazySequence(frame_count, lambda index: len(list_frame_values(index))),
    )


def check_label_file(source: LabelSource, image: Image) -> None:
    """Read every plane, to raise any `DataError` of `read_label_layer` now.

    Args:
        source: As for `read_label_layer`.
        image: The labelled image.
    """
    template = LabelLayer(axes=image.axes, label_maps=())
    list(read_label_layer(source, template).label_values or ())
