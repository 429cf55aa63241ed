"""Combining files that each hold one channel, Z plane or time point into one image."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path

from segcore.core.axes import Axis
from segcore.core.errors import DataError, prefix_errors
from segcore.core.image import Image
from segcore.core.raster import Raster, Window
from segcore.io.band_stacking import stack_band_images
from segcore.io.decoding import deduplicate_names
from segcore.io.sources import FileSeries

_MAX_OPEN_POSITIONS = 4  # a series may have more files than a process can keep open


def open_file_series(series: FileSeries, open_file: Callable[[Path], Image]) -> Image:
    """Assemble a series of files, which are opened when they are read.

    Args:
        series: The files along the axes t, z and channel.
        open_file: Opens one of them.

    Returns:
        An image with the first file's metadata. Channels that are not numbers name its bands.

    Raises:
        DataError: A file is missing. Reading raises it if a file differs from the first.
    """
    axes = dict(series.axes)
    for position, path in zip(product(*axes.values()), series.paths, strict=True):
        if path is None:
            values = ", ".join(map(" ".join, zip(axes, position, strict=True)))
            raise DataError(f"of the files that `metadata.pattern` joins, {values} is missing")
    paths, channels = list(filter(None, series.paths)), axes.pop("channel", ("1",))

    @lru_cache(_MAX_OPEN_POSITIONS)
    def open_position(index: int) -> Image:
        images, names = {}, []
        for channel, path in zip(channels, paths[index * len(channels) :], strict=False):
            name = path.name if path.name not in images else str(path)
            with prefix_errors(name):
                images[name] = open_file(path)
                names += [channel] * images[name].band_count
        image = stack_band_images(images) if len(images) > 1 else images[name]
        if all(map(str.isdigit, channels)):
            return image
        return replace(image, band_names=deduplicate_names(names))

    first = open_position(0)
    stack_axes = [Axis(name.upper(), len(values)) for name, values in axes.items() if values[1:]]
    if not stack_axes:
        return first
    if repeated := [axis.name for axis in stack_axes if axis.name in first.axes.names]:
        raise DataError(
            f"`metadata.pattern` gives the axis {repeated[0]}, which the files have too"
        )

    def read_level(plane: int, level: int, window: Window) -> Raster:
        index, inner_plane = divmod(plane, first.plane_count)
        image, name = open_position(index), paths[index * len(channels)].name
        with prefix_errors(name):
            if _describe_layout(image) != _describe_layout(first):
                raise DataError(
                    f"it has {_describe_layout(image)}, but {paths[0].name} has "
                    f"{_describe_layout(first)}"
                )
            return image.read_level(inner_plane, 0, window)

    return replace(
        first,
        level_shapes=first.level_shapes[:1],
        read_level=read_level,
        stack_axes=(*stack_axes, *first.stack_axes),
    )


def _describe_layout(image: Image) -> str:
    shape, nodata = (*image.axes.shape, image.band_count), "without" if image.all_valid else "with"
    return f"the shape {shape} of {image.dtype} {nodata} nodata"
