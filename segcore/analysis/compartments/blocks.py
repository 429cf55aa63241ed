"""Computing a label layer from another, in overlapping blocks of bounded size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched, product

import numpy as np

from segcore.core import label_maps
from segcore.core.errors import DataError
from segcore.core.georeferencing import compute_pixel_metric
from segcore.core.image import Image
from segcore.core.labels import LabelFrame, LabelLayer
from segcore.core.metadata import read_metadata
from segcore.core.parallel import parallel_map
from segcore.core.raster import Window, get_window_shape
from segcore.core.units import parse_length
from segcore.regions.run_length_maps import EncodedWindow, RunLengthMap, encode_window

MAX_DISTANCE = 512  # in pixels; bounds a block's halo, and so its memory
VOLUME_BLOCK_DEPTH = 64  # in planes. A volume's blocks are a quarter of `WINDOW_SIZE` wide.

type Box = tuple[slice, slice, slice]  # planes, rows and columns


@dataclass(frozen=True)
class Block:
    """A box of one frame, with its halo. Arrays have the shape (planes, height, width).

    Attributes:
        plane_indices: The planes of the layer that it spans; one for a 2D frame.
        window: Its rows and columns.
        interior: The part without the halo, relative to the block.
    """

    plane_indices: list[int]
    window: Window
    interior: Box

    def read_labels(self, layer: LabelLayer) -> np.ndarray:
        """Read the int32 labels of `layer`."""
        planes = [layer.label_maps[index][self.window] for index in self.plane_indices]
        return np.stack(planes, dtype=np.int32)

    def read_valid_mask(self, layer: LabelLayer) -> np.ndarray:
        """Read a bool array that is False at the nodata of `layer`."""
        valid = np.ones((len(self.plane_indices), *get_window_shape(self.window)), bool)
        for output, index in zip(valid, self.plane_indices, strict=True):
            if (mask := layer.get_plane(index).read_valid_mask(self.window)) is not None:
                output[:] = mask
        return valid

    def read_values(self, image: Image) -> tuple[np.ndarray, np.ndarray]:
        """Read a single-band `image`: float32 values, 0 at nodata, and the mask of valid ones."""
        values = np.empty((len(self.plane_indices), *get_window_shape(self.window)), np.float32)
        valid = np.ones(values.shape, bool)
        for depth, index in enumerate(self.plane_indices):
            raster = image.read(self.window, plane=index)
            values[depth] = raster.pixels[..., 0]
            if raster.valid is not None:
                valid[depth] = raster.valid
        if image.scales or image.offsets:
            values = values * (image.scales or (1,))[0] + (image.offsets or (0,))[0]
        values[~valid] = 0
        return values, valid


def map_blocks(
    frame: LabelFrame, halo: float, compute_block: Callable[[Block], np.ndarray]
) -> list[RunLengthMap]:
    """Compute new labels for one frame. The blocks do not depend on the number of threads.

    Args:
        frame: A plane or a volume.
        halo: The distance, in pixels, from which other pixels can affect a pixel's label.
        compute_block: Returns the labels of a block, with its halo. It must be thread-safe.

    Returns:
        A run-length encoded map for each of the frame's planes.
    """
    plane_indices, shape = frame.layer.frame_plane_indices[frame.index], frame.layer.plane_shape
    size = label_maps.WINDOW_SIZE // (4 if len(plane_indices) > 1 else 1)
    halos = np.ceil(halo / get_relative_spacing(frame.layer)).astype(int).tolist()
    axis_spans = [
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(
            (len(plane_indices), *shape), (VOLUME_BLOCK_DEPTH, size, size), strict=True
        )
    ]

    def encode_block(box: tuple[slice, ...]) -> list[EncodedWindow]:
        planes, rows, columns = outer = [
            slice(max(span.start - margin, 0), min(span.stop + margin, spans[-1].stop))
            for span, margin, spans in zip(box, halos, axis_spans, strict=True)
        ]
        z, y, x = (
            slice(span.start - around.start, span.stop - around.start)
            for span, around in zip(box, outer, strict=True)
        )
        labels = compute_block(Block(plane_indices[planes].tolist(), (rows, columns), (z, y, x)))
        return [encode_window((box[1], box[2]), plane) for plane in labels[z, y, x]]

    encoded_blocks = parallel_map(encode_block, product(*axis_spans))
    slabs = batched(encoded_blocks, len(axis_spans[1]) * len(axis_spans[2]), strict=True)
    return [
        RunLengthMap(shape, list(windows), size)
        for slab in slabs
        for windows in zip(*slab, strict=True)
    ]


def build_compartment_layer(
    objects: LabelLayer, name: str, compute_frame: Callable[[LabelFrame], list[RunLengthMap]]
) -> LabelLayer:
    """Build an unmeasured layer that shares the numbering of `objects`.

    Args:
        objects: The layer of the objects.
        name: The new layer's name.
        compute_frame: Returns the new labels of each plane of one frame of `objects`.
    """
    maps_by_plane: dict[int, RunLengthMap] = {}
    for frame, indices in zip(objects.iter_frames(), objects.frame_plane_indices, strict=True):
        maps_by_plane.update(zip(indices.tolist(), compute_frame(frame), strict=True))
    return replace(
        objects,
        name=name,
        label_maps=[maps_by_plane[index] for index in range(len(maps_by_plane))],
        has_background=True,
        region_counts=[frame.region_count for frame in objects.iter_frames()],
        tables=None,
    )


def get_relative_spacing(layer: LabelLayer) -> np.ndarray:
    """Return a layer's (3,) spacing along Z, Y and X, in pixels. It is 1 where unknown.

    Args:
        layer: The layer. On a map, the central pixel stands for all: pixels that are square in
            degrees are oblong on the ground.
    """
    if not layer.axes.pixel_size:
        georeference = layer.image.georeference if layer.image else None
        if not (metric := compute_pixel_metric(layer.plane_shape, georeference, None)):
            return np.ones(3)
        xx, yy, _ = metric.interpolate_metric(*np.array([layer.plane_shape]).T / 2).ravel()
        # Rounded, so that a projection's slight distortion keeps rings symmetric.
        aspect = round((yy / xx) ** 0.25, 2) if xx * yy > 0 else 1
        return np.array([1, aspect, 1 / aspect])
    pixel_size = math.sqrt(math.prod(layer.axes.pixel_size))
    z_step = layer.axes.spacing.get("Z") if "Z" in layer.spatial_axes else None
    return np.array([z_step or pixel_size, *layer.axes.pixel_size]) / pixel_size


def convert_to_pixels(distance: float | str, layer: LabelLayer, setting: str) -> float:
    """Convert a distance to pixels.

    Args:
        distance: A number of pixels, or a length with its unit.
        layer: A layer with its image.
        setting: The setting that `distance` came from, for error messages.

    Raises:
        DataError: The pixel size is needed but unknown, or the result is not between one pixel
            and `MAX_DISTANCE`.
    """
    if isinstance(distance, str):
        pixel_sizes = read_metadata(layer.image, None).pixel_sizes if layer.image else []
        if not pixel_sizes:
            raise DataError(
                f"`{setting}` is {distance}, but the image has no pixel size; "
                "set `pixel_size`, or give a number of pixels"
            )
        distance = round(parse_length(distance) / pixel_sizes[0], 6)
    if not 1 <= distance <= MAX_DISTANCE:
        raise DataError(f"`{setting}` is {distance:g} pixels; it must be from 1 to {MAX_DISTANCE}")
    return distance


def compute_median_diameter(frame: LabelFrame) -> float:
    """Return the median width and height of a measured `frame`'s regions, in pixels; 1 if none."""
    table = frame.regions
    extents = [table[f"bbox_max_{axis}"] - table[f"bbox_min_{axis}"] for axis in ("row", "col")]
    return float(np.median(extents)) if frame.region_count else 1.0
