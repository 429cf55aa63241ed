"""The result of every reader: header fields, and functions that decode a window of one frame."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from segcore.core.raster import Georeference, Shape, Window, get_window_shape
from segcore.io.readers.frames import DecodedFrame

BAND_AXES = "CSEλΛ"  # channels, samples and wavelengths, in the readers' letters
# Takes an index for each outer axis, a pyramid level and a window in that level's pixels.
type FrameReader = Callable[[tuple[int, ...], int, Window], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class StoredImage:
    """An image in its stored layout: (height, width, samples) frames along outer axes."""

    level_shapes: Sequence[Shape]  # (height, width) of each pyramid level, full resolution first
    read_frame: FrameReader
    sample_count: int = 1  # per pixel of a frame
    outer_axes: Sequence[tuple[str, int]] = ()  # each axis's letter and length
    block_shape: Shape | None = None  # smallest decodable (height, width); None for a whole frame
    decodes_all_planes: bool = False  # whether reading one frame decodes the whole stack
    thread_safe: bool = False
    interpret: Callable[[np.ndarray], DecodedFrame] = DecodedFrame  # adds the colour model
    read_mask: FrameReader | None = None  # (height, width) bool, False for nodata
    nodata: float | None = None
    read_nodata_mask: FrameReader | None = None  # False at nodata values that differ between bands
    orientation: int = 1  # EXIF orientation
    georeference: Georeference | None = None
    pixel_size: tuple[float, float] | None = None  # (height, width) in µm
    plane_steps: dict[str, float | None] = field(default_factory=dict)  # Z in µm, T in s
    band_names: Sequence[str | None] = ()
    scales: Sequence[float] = ()  # per band: physical value = stored value × scale + offset
    offsets: Sequence[float] = ()

    @property
    def shape(self) -> Shape:
        """The full-resolution (height, width)."""
        return self.level_shapes[0]

    @property
    def band_count(self) -> int:
        """The number of bands: samples per pixel times the lengths of the outer band axes."""
        return self.sample_count * math.prod(
            size for axis, size in self.outer_axes if axis in BAND_AXES
        )

    @property
    def plane_axes(self) -> dict[str, int]:
        """The length of each plane axis: T, Z, or Q for pages of no declared meaning."""
        lengths: dict[str, int] = {}
        for axis, size in self.outer_axes:
            if axis not in BAND_AXES and size != 1:
                letter = axis if axis in "TZ" else "Q"
                lengths[letter] = lengths.get(letter, 1) * size
        return lengths

    def read_window(self, plane: int, level: int, window: Window) -> DecodedFrame:
        """Decode all bands of a window of one plane.

        Args:
            plane: Flat index over `plane_axes`.
            level: Pyramid level; 0 is full resolution.
            window: Row and column slices in that level's pixels.

        Returns:
            The (height, width, bands) samples with their mask and metadata.
        """
        band_shape = [size if axis in BAND_AXES else 1 for axis, size in self.outer_axes]
        plane_shape = [1 if axis in BAND_AXES else size for axis, size in self.outer_axes]
        origin = np.array(np.unravel_index(plane, plane_shape) if self.outer_axes else (), int)
        positions = [tuple(map(int, origin + step)) for step in np.ndindex(*band_shape)]
        frames = [self.read_frame(position, level, window) for position in positions]
        masks = [
            read(positions[0], level, window)
            for read in (self.read_mask, self.read_nodata_mask)
            if read
        ]
        return replace(
            self.interpret(np.dstack(frames) if len(frames) > 1 else np.atleast_3d(frames[0])),
            mask=reduce(np.logical_and, masks) if masks else None,
            nodata=self.nodata,
            orientation=self.orientation,
            georeference=self.georeference,
        )


def wrap_array(levels: Sequence[Any], axes: str, **header: Any) -> StoredImage:
    """Wrap an array, or a pyramid of arrays, as an image.

    Args:
        levels: The array of each pyramid level. Any object with `shape` and slicing is accepted.
        axes: One letter for each dimension, including Y and X.
        **header: Further fields of `StoredImage`.

    Returns:
        An image whose frames are sliced from the arrays on demand.
    """
    inner_axes = [axis for axis in axes if axis in "YX" + BAND_AXES]
    spatial_indices = [inner_axes.index("Y"), inner_axes.index("X")]

    def read_frame(position: tuple[int, ...], level: int, window: Window) -> np.ndarray:
        outer_indices, slices = iter(position), dict(zip("YX", window, strict=True))
        key = [
            slices.get(axis, slice(None)) if axis in inner_axes else next(outer_indices)
            for axis in axes
        ]
        values = np.moveaxis(np.asarray(levels[level][tuple(key)]), spatial_indices, [0, 1])
        return values.reshape(*get_window_shape(window), -1)

    sizes = list(zip(axes, levels[0].shape, strict=True))
    return StoredImage(
        level_shapes=[
            (array.shape[axes.index("Y")], array.shape[axes.index("X")]) for array in levels
        ],
        read_frame=read_frame,
        sample_count=math.prod(size for axis, size in sizes if axis in BAND_AXES),
        outer_axes=[(axis, size) for axis, size in sizes if axis not in inner_axes],
        block_shape=header.pop("block_shape", (1, 1)),
        **header,
    )


def name_scenes(
    scenes: Sequence[StoredImage], names: Sequence[str | None] = ()
) -> dict[str, StoredImage]:
    """Assign a unique, file-name-safe name to each scene.

    Args:
        scenes: A file's images.
        names: Their declared names, if any.

    Returns:
        The images by sanitised name or, if those are not unique, by one-based index.
    """
    safe_names = [
        "".join(c if c.isalnum() or c in "-+ " else "_" for c in n or "")[:80] for n in names
    ]
    if len({name.lower() for name in safe_names if name}) != len(scenes):
        safe_names = [str(index + 1) for index in range(len(scenes))]
    return dict(zip(safe_names, scenes, strict=True))
