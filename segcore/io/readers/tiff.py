"""Reader for TIFF and its variants: selects a file's images and maps their pages to axes."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from operator import add
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import COMPRESSION, TiffFile

from segcore.core.errors import DataError
from segcore.core.raster import Window, get_window_shape
from segcore.io.formats import find_sidecars
from segcore.io.readers.frames import DecodedFrame
from segcore.io.readers.stored_image import BAND_AXES, StoredImage, name_scenes, wrap_array
from segcore.io.readers.tiff_calibration import read_calibration, read_data_bar_height
from segcore.io.readers.tiff_ome import MULTI_FILE_MESSAGE, read_local_header, trim_to_stored_planes
from segcore.io.readers.tiff_photometric import GREYSCALE_MODES, interpret_samples
from segcore.io.readers.tiff_windows import TRUNCATED_MESSAGE, PageReader, get_block_shape

GDAL_NODATA_TAG = 42113
GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, GDAL_NODATA_TAG)  # georeference and metadata
MAX_TRAILING_BANDS = 16
MAX_THUMBNAIL_SIZE = 512
ASSOCIATED_IMAGE_NAMES = ("thumbnail", "label", "macro", "map", "overview")  # of slide scanners
# tifffile's axis codes for stage positions and mosaic tiles, by series kind.
POSITION_AXES = {"lsm": "MP", "mmstack": "R"}

# The problems that tifffile only logs are raised here, or are harmless (a rounded nodata value).
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@contextmanager
def open_tiff(path: Path) -> Iterator[dict[str, StoredImage]]:
    """Open a TIFF file for windowed reading.

    Args:
        path: The file.

    Yields:
        Its images by scene name, without thumbnails, masks and slide labels.

    Raises:
        DataError: The file is truncated, or its images are incomplete or exceed a size limit.
    """
    with _open_with_header(path) as (tiff, ome_images), path.open("rb", buffering=0) as file:
        main_series, page_reader = _select_main_series(tiff), PageReader(file, tiff.byteorder)
        scenes = []
        for series in main_series:
            _check_complete(tiff, series)
            stored = _map_pages_to_axes(series, page_reader)
            stored = _add_metadata(stored, tiff, series, _find_ome_image(ome_images, tiff, series))
            scenes += _split_positions(stored, POSITION_AXES.get(series.kind, ""))
        if not tiff.is_ome and _is_page_stack(main_series):
            scenes = [_stack_planes(scenes)]
        has_gdal_tags = any(tag in s.keyframe.tags for s in main_series for tag in GDAL_TAGS)
        has_mask = any(series.keyframe.is_mask for series in tiff.series)
        if len(scenes) != 1 or not (has_gdal_tags or has_mask or find_sidecars(path)):
            yield name_scenes(
                scenes, [series.name for series in main_series] if tiff.is_ome else ()
            )
            return
        from segcore.io.readers.gdal import Dataset

        with Dataset(path, "TIFF") as dataset:
            stored = dataset.add_metadata(scenes[0])
            if _needs_gdal_decoder(main_series[0]):
                stored = replace(
                    stored, read_frame=dataset.create_frame_reader(stored.level_shapes)
                )
            yield {"": stored}


def count_declared_images(path: Path) -> int:
    """Count the scenes that a file's header declares, without indexing its pages.

    Args:
        path: A TIFF file.

    Returns:
        An upper bound on the number of OME images or stage positions.
    """
    with TiffFile(path) as tiff:
        if (header := read_local_header(tiff, path)) is not None:
            return len(header.findall("{*}Image"))
        if tiff.is_mmstack:
            return tiff.series[0].sizes.get("tile", 1)
        lsm_info = tiff.lsm_metadata or {}
        return math.prod(max(lsm_info.get(f"Dimension{axis}", 1), 1) for axis in "MP")


@contextmanager
def _open_with_header(path: Path) -> Iterator[tuple[TiffFile, list[Element]]]:
    """Yield the open file and its OME `Image` elements, reduced to the planes that it stores."""
    with path.open("rb") as file:
        with TiffFile(file) as tiff:
            header = read_local_header(tiff, path)
            if header is None:
                yield tiff, []
                return
            next_ifd_offset = _read_next_ifd_offset(tiff)
            if next_ifd_offset > tiff.filehandle.size:
                raise DataError(TRUNCATED_MESSAGE)
            # An aborted acquisition terminates its IFD chain, and an interrupted copy does not.
            if trim_to_stored_planes(header, tiff) and next_ifd_offset:
                raise DataError(TRUNCATED_MESSAGE)
        file.seek(0)
        xml = ElementTree.tostring(header, "unicode", short_empty_elements=False)
        # Micro-Manager's own index has no calibration, and merges all positions into one series.
        with TiffFile(file, omexml=xml, is_mmstack=False) as tiff:
            yield tiff, header.findall("{*}Image")


def _find_ome_image(ome_images: list[Element], tiff: TiffFile, series: Any) -> Element | None:
    if series.kind != "ome":
        return None
    if len(ome_images) == len(tiff.series):
        return ome_images[tiff.series.index(series)]
    # tifffile skipped an image that it cannot read.
    return next((image for image in ome_images if image.get("Name") == series.name), None)


def _select_main_series(tiff: TiffFile) -> list[Any]:
    """Return the series that are not masks, previews or associated images."""
    all_series: list[Any] = list(tiff.series)
    for series in all_series:
        if any(page is None for page in series):
            raise DataError("the TIFF header declares planes that the file does not store")
        if any(page.parent is not tiff for page in series):
            raise DataError(MULTI_FILE_MESSAGE)
    candidates = [
        series
        for series in all_series
        if not (series.keyframe.is_reduced or series.keyframe.is_mask)
        and series.name.lower().removesuffix(" image") not in ASSOCIATED_IMAGE_NAMES
    ]
    candidates = candidates or all_series[:1]  # a stand-alone overview has the reduced flag too
    if tiff.is_ome or not candidates:
        return candidates
    largest = max(candidates, key=lambda s: (math.prod(_get_page_shape(s)), s.dtype.itemsize))
    candidates = [series for series in candidates if not _is_thumbnail(series, largest)]
    # Electron microscopes store an 8-bit colour preview of the same size as the raw data.
    has_preview = any(_is_colour_preview(series, largest) for series in candidates)
    return [largest] if len(candidates) == 2 and has_preview else candidates


def _get_page_shape(series: Any) -> tuple[int, int]:
    return series.keyframe.imagelength, series.keyframe.imagewidth


def _is_colour_preview(series: Any, main_series: Any) -> bool:
    return (
        _get_page_shape(series) == _get_page_shape(main_series)
        and series.keyframe.photometric not in GREYSCALE_MODES
        and len(series) == 1
        and series.dtype.itemsize == 1 < main_series.dtype.itemsize
    )


def _is_thumbnail(series: Any, main_series: Any) -> bool:
    y_scale, x_scale = np.divide(_get_page_shape(series), _get_page_shape(main_series))
    has_same_aspect = math.isclose(y_scale, x_scale, rel_tol=0.05)
    is_small = max(_get_page_shape(series)) <= MAX_THUMBNAIL_SIZE
    return bool((has_same_aspect or is_small) and max(y_scale, x_scale) <= 0.6)


def _is_page_stack(all_series: Sequence[Any]) -> bool:
    """Return whether the series are planes of one stack that were appended one at a time."""
    layouts = {(s.shape, s.axes, s.dtype, s.keyframe.photometric) for s in all_series}
    return len(all_series) > 1 and len(layouts) == 1 and all_series[0].keyframe.colormap is None


def _stack_planes(planes: Sequence[StoredImage]) -> StoredImage:
    def read_frame(position: tuple[int, ...], level: int, window: Window) -> np.ndarray:
        return planes[position[0]].read_frame(position[1:], level, window)

    first = planes[0]
    outer_axes = [("Q", len(planes)), *first.outer_axes]
    return replace(
        first, read_frame=read_frame, outer_axes=outer_axes, level_shapes=first.level_shapes[:1]
    )


def _split_positions(stored: StoredImage, position_axes: str) -> list[StoredImage]:
    """Return one image for each index along the outer axes that are in `position_axes`."""
    shape = [size for axis, size in stored.outer_axes if axis in position_axes]
    if not shape:
        return [stored]

    def read_frame(
        scene_index: tuple[int, ...], position: tuple[int, ...], level: int, window: Window
    ) -> np.ndarray:
        fixed, free = iter(scene_index), iter(position)
        indices = (next(fixed if axis in position_axes else free) for axis, _ in stored.outer_axes)
        return stored.read_frame(tuple(indices), level, window)

    outer_axes = [(axis, size) for axis, size in stored.outer_axes if axis not in position_axes]
    return [
        replace(stored, read_frame=partial(read_frame, i), outer_axes=outer_axes)
        for i in np.ndindex(*shape)
    ]


def _map_pages_to_axes(series: Any, page_reader: PageReader) -> StoredImage:
    page, axes, shape = series.keyframe, series.axes, series.shape
    if "Y" not in axes:
        raise DataError(f"line scans and XZ scans (axes {axes}) are not supported; export as TIFF")
    # `tifffile.imwrite` saves a (height, width, bands) array as one page per row.
    if axes == "QYX" and shape[2] <= MAX_TRAILING_BANDS < min(shape[:2]):
        return _wrap_whole_series(series, "YXS")
    dimensions = [(axis, size) for axis, size in zip(axes, shape, strict=True) if size > 1]
    page_sizes = [size for size in page.shape if size > 1]
    outer_count = len(dimensions) - len(page_sizes)
    outer_axes, inner_axes = dimensions[:outer_count], dimensions[outer_count:]
    is_frame_per_page = (
        [size for _, size in inner_axes] == page_sizes
        and page.imagedepth == 1
        and all(axis in "YX" + BAND_AXES for axis, _ in inner_axes)
    )
    if not is_frame_per_page or series.transform:
        return _wrap_whole_series(series, axes)
    levels = [level for level in series.levels if len(level) == len(series)]
    page_lookup_lock = threading.Lock()

    def read_frame(position: tuple[int, ...], level: int, window: Window) -> np.ndarray:
        index = (
            int(np.ravel_multi_index(position, [size for _, size in outer_axes]))
            if outer_axes
            else 0
        )
        with page_lookup_lock:
            # Large ImageJ stacks have an IFD for their first page only.
            ifd_index = 0 if levels[level].is_truncated else index
            ifd = levels[level][ifd_index]
        return page_reader.read_window(ifd, window, page_offset=index - ifd_index)

    return StoredImage(
        level_shapes=[_get_page_shape(level) for level in levels],
        read_frame=read_frame,
        sample_count=page.samplesperpixel,
        outer_axes=outer_axes,
        block_shape=get_block_shape(page),
        thread_safe=True,
    )


def _wrap_whole_series(series: Any, axes: str) -> StoredImage:
    """Return an image that decodes the whole series on its first read."""

    @cache
    def decode_series() -> StoredImage:
        return wrap_array([series.asarray(maxworkers=1).reshape(series.shape)], axes)

    header = wrap_array([np.broadcast_to(0, series.shape)], axes, block_shape=None)
    return replace(
        header, read_frame=lambda *args: decode_series().read_frame(*args), decodes_all_planes=True
    )


def _add_metadata(
    stored: StoredImage, tiff: TiffFile, series: Any, ome_image: Element | None
) -> StoredImage:
    page = series.keyframe
    is_intensity = tiff.is_imagej or tiff.is_ome or tiff.is_sem or tiff.is_stk or tiff.is_metaseries
    interpret = partial(interpret_samples, page=page, is_intensity=is_intensity)
    data_row_count = page.imagelength - read_data_bar_height(tiff, page)

    def read_mask(_: tuple[int, ...], level: int, window: Window) -> np.ndarray:
        row_count = data_row_count * stored.level_shapes[level][0] // page.imagelength
        is_data_row = np.arange(window[0].start, window[0].stop) < row_count
        return np.repeat(is_data_row[:, None], get_window_shape(window)[1], axis=1)

    return replace(
        stored,
        # LSM samples are detector channels, although the pages are tagged as RGB or palette.
        interpret=DecodedFrame if tiff.is_lsm else interpret,
        read_mask=read_mask if data_row_count < page.imagelength else None,
        orientation=page.tags.valueof("Orientation", 1),
        **read_calibration(tiff, series, ome_image),
    )


def _needs_gdal_decoder(series: Any) -> bool:
    """Return whether nodata is encoded in LERC masks or sparse tiles, which only GDAL fills."""
    page = series.keyframe
    is_sparse = GDAL_NODATA_TAG in page.tags and 0 in page.databytecounts
    is_lerc = page.compression == COMPRESSION.LERC
    return len(series) == 1 and page.index == 0 and (is_sparse or is_lerc)


def _check_complete(tiff: TiffFile, series: Any) -> None:
    """Reject a truncated file, which tifffile would pad with zeros."""
    page_count = series.size // series.keyframe.size
    end_offsets = [max(map(add, p.dataoffsets, p.databytecounts), default=0) for p in series]
    # Micro-Manager's ImageJ description counts the planned images, and the OME header overrides it.
    declared_count = 1 if series.kind == "ome" else (tiff.imagej_metadata or {}).get("images", 1)
    last_offset = max(_read_next_ifd_offset(tiff), *end_offsets)
    if declared_count > page_count or last_offset > tiff.filehandle.size:
        raise DataError(TRUNCATED_MESSAGE)


def _read_next_ifd_offset(tiff: Any) -> int:
    """Return the next-IFD offset of the last readable page, which is 0 in a complete file."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    offset_bytes = tiff.filehandle.read(tiff.tiff.offsetsize)
    return int.from_bytes(offset_bytes, "little" if tiff.byteorder == "<" else "big")
