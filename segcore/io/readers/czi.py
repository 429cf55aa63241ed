"""Zeiss CZI reader. Each scene is an image, composited from its full-resolution subblocks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from math import prod
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from czifile import CziDirectoryEntryDV, CziFile

from segcore.core.errors import DataError
from segcore.core.raster import Window, get_window_shape
from segcore.core.units import parse_pixel_size, to_micrometres, to_seconds
from segcore.io.readers.named_axes import build_stored_image
from segcore.io.readers.stored_image import StoredImage, name_scenes

OUTER_AXES = "TZRIHVBC"  # time, depth, rotation, illumination, phase, view, block and channel
DIMENSIONS_XPATH = "Metadata/Information/Image/Dimensions/"


@contextmanager
def open_czi(path: Path) -> Iterator[dict[str, StoredImage]]:
    """Open a CZI file.

    Args:
        path: The file.

    Yields:
        Its scenes by name. Each has its own extent, planes and channels.
    """
    with CziFile(path) as file:
        entries_by_scene: dict[int, list[CziDirectoryEntryDV]] = {}
        for entry in file.filtered_subblock_directory:  # ascending mosaic index: last on top
            if entry.file_part:
                raise DataError("multi-file CZI is not supported; save it as a single file")
            entries_by_scene.setdefault(entry.scene_index, []).append(entry)
        xml = Element("ImageDocument") if file.xml_element is None else file.xml_element
        scene_elements = xml.iterfind(DIMENSIONS_XPATH + "S/Scenes/Scene")
        names = {element.get("Index"): element.get("Name") for element in scene_elements}
        scene_indices = sorted(entries_by_scene)
        images = [_open_scene(file, entries_by_scene[index], xml) for index in scene_indices]
        yield name_scenes(images, [names.get(str(index)) for index in scene_indices])


def _open_scene(file: CziFile, entries: list[CziDirectoryEntryDV], xml: Element) -> StoredImage:
    scene = _Scene(file, entries)
    spacing = {
        item.get("Id"): item.findtext("Value") for item in xml.iterfind(".//Scaling/Items/*")
    }
    interval = xml.findtext(DIMENSIONS_XPATH + "T/Positions/Interval/Increment")
    channels = dict(enumerate(xml.iterfind(DIMENSIONS_XPATH + "Channels/Channel")))
    return build_stored_image(
        {axis: len(values) for axis, values in scene.coordinates.items()}
        | {"S": scene.sample_count},
        scene.read_frame,
        scene.read_mask if scene.may_have_gaps else None,
        block_shape=scene.tile_shape,
        pixel_size=parse_pixel_size(spacing.get("Y"), spacing.get("X"), "m"),
        plane_steps={"Z": to_micrometres(spacing.get("Z"), "m"), "T": to_seconds(interval, "s")},
        band_names=[
            channels[index].get("Name") if index in channels else None
            for index in scene.coordinates["C"]
        ],
    )


class _Scene:
    """Index of one scene's subblocks by outer position and bounding box."""

    def __init__(self, file: CziFile, entries: list[CziDirectoryEntryDV]) -> None:
        self.file, self.entries = file, entries
        self.sample_count = min(
            3, max(entry.pixel_type.samples for entry in entries)
        )  # without alpha
        self.dtype = np.result_type(*{entry.dtype for entry in entries})
        axes = OUTER_AXES + "YX"
        starts = np.array([_select_axes(entry, entry.start, axes, 0) for entry in entries])
        stops = np.array([_select_axes(entry, entry.stop, axes, 1) for entry in entries])
        self.starts, self.stops = starts, stops
        self.coordinates: dict[str, Sequence[int]] = dict(
            zip(axes, map(range, starts.min(axis=0), stops.max(axis=0)), strict=True)
        )
        self.entry_indices: dict[tuple[int, ...], list[int]] = {}
        extents = stops - starts
        if extents[:, :-2].prod(axis=1, dtype=float).sum() > file.filesize:
            raise DataError("the CZI directory declares more frames than the file can hold")
        for index, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
            for position in product(*map(range, start[:-2], stop[:-2])):
                self.entry_indices.setdefault(position, []).append(index)
        self.coordinates["C"] = sorted({position[-1] for position in self.entry_indices})
        *outer_sizes, height, width = map(len, self.coordinates.values())
        is_tiled = bool((extents[:, -2:] != (height, width)).any())
        self.tile_shape: Any = tuple(extents[:, -2:].max(axis=0).tolist()) if is_tiled else None
        self.may_have_gaps = is_tiled or len(self.entry_indices) < prod(outer_sizes)

    def read_frame(self, indices: dict[str, int], window: Window) -> np.ndarray:
        """Composite a (height, width, samples) window. Uncovered pixels are 0."""
        frame = np.zeros((*get_window_shape(window), self.sample_count), self.dtype)
        position = self._get_position(indices)
        for subblock, source, target in self._find_subblocks(position, window):
            entry = subblock.directory_entry
            coordinates = dict(zip(OUTER_AXES, position, strict=True))
            key = tuple(
                coordinates[axis] - start if axis in coordinates else slice(None)
                for axis, start in zip(entry.dims, entry.start, strict=True)
            )
            tile = subblock.data(copy=False)[key]
            if entry.dims.index("X") < entry.dims.index("Y"):
                tile = tile.swapaxes(0, 1)
            valid = subblock.mask()
            where = True if valid is None else _crop_tile(valid, entry, source)[..., None]
            np.copyto(frame[target], _crop_tile(tile, entry, source)[..., :3], where=where)
        return frame

    def read_mask(self, indices: dict[str, int], window: Window) -> np.ndarray:
        """Return where every channel that was acquired in this plane covers the window."""
        channel_masks = []
        for channel in range(len(self.coordinates["C"])):
            position = self._get_position(indices | {"C": channel})
            if position in self.entry_indices:
                covered = np.zeros(get_window_shape(window), bool)
                channel_masks.append(covered)
                for subblock, source, target in self._find_subblocks(position, window):
                    valid, entry = subblock.mask(), subblock.directory_entry
                    covered[target] |= True if valid is None else _crop_tile(valid, entry, source)
        return np.logical_and.reduce(channel_masks or [np.zeros(get_window_shape(window), bool)])

    def _get_position(self, indices: dict[str, int]) -> tuple[int, ...]:
        return tuple(self.coordinates[axis][indices.get(axis, 0)] for axis in OUTER_AXES)

    def _find_subblocks(
        self, position: tuple[int, ...], window: Window
    ) -> Iterator[tuple[Any, Window, Window]]:
        """Yield each intersecting subblock, with the overlap relative to it and to `window`."""
        origin = np.array([self.coordinates[axis][0] for axis in "YX"])
        window_start = origin + [span.start for span in window]
        indices = np.array(self.entry_indices.get(position, ()), int)
        starts = np.maximum(self.starts[indices, -2:], window_start)
        stops = np.minimum(self.stops[indices, -2:], window_start + get_window_shape(window))
        intersects = (starts < stops).all(axis=1)
        overlaps = zip(indices[intersects], starts[intersects], stops[intersects], strict=True)
        for index, start, stop in overlaps:
            source, target = (
                tuple(map(slice, start - offset, stop - offset))
                for offset in (self.starts[index, -2:], window_start)
            )
            yield self.entries[index].read_segment_data(self.file), source, target  # type: ignore[misc]


def _select_axes(
    entry: CziDirectoryEntryDV, values: tuple[int, ...], axes: str, default: int
) -> tuple[int, ...]:
    """Reorder `values` from `entry.dims` to `axes`, with `default` for absent axes."""
    by_axis = dict(zip(entry.dims, values, strict=True))
    return tuple(by_axis.get(axis, default) for axis in axes)


def _crop_tile(tile: np.ndarray, entry: CziDirectoryEntryDV, window: Window) -> np.ndarray:
    """Crop in logical pixels, by nearest neighbour if the tile is stored at another size."""
    logical_shape = _select_axes(entry, entry.shape, "YX", 1)
    if tile.shape[:2] == logical_shape:
        return tile[window]
    rows, columns = (
        np.arange(span.start, span.stop) * stored_size // logical_size
        for logical_size, span, stored_size in zip(
            logical_shape, window, tile.shape[:2], strict=True
        )
    )
    return tile[np.ix_(rows, columns)]
