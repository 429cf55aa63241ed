"""Windowed reading of TIFF pages: decodes only the tiles or strips that a window overlaps."""

import threading
from collections import OrderedDict
from io import FileIO
from itertools import product
from typing import Any

import numpy as np

from segcore.core.errors import DataError
from segcore.core.raster import Shape, Window, get_window_shape

STRIP_CACHE_BYTES = 192 * 2**20  # horizontally adjacent windows share their strips
MAX_READ_BYTES = 2**26
TRUNCATED_MESSAGE = "the TIFF file is truncated"


def get_block_shape(page: Any) -> Shape | None:
    """Return the smallest independently decodable block of a page.

    Args:
        page: A `tifffile.TiffPage`.

    Returns:
        (height, width) in pixels, or None if the block is the whole page.
    """
    if page.is_final:
        return 1, 1
    segment_shape = _get_segment_shape(page)
    return None if segment_shape == (page.imagelength, page.imagewidth) else segment_shape


def _get_segment_shape(page: Any) -> Shape:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


class PageReader:
    """Thread-safe reader of page windows. File access is serialised, and decoding is parallel.

    Args:
        file: The TIFF file, opened unbuffered.
        byte_order: The file's byte order, "<" or ">".
    """

    def __init__(self, file: FileIO, byte_order: Any) -> None:
        self._file, self._byte_order = file, byte_order
        self._strip_cache: OrderedDict[int, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def read_window(self, page: Any, window: Window, page_offset: int = 0) -> np.ndarray:
        """Read a window of a page.

        Args:
            page: A `tifffile.TiffPage` or `TiffFrame`.
            window: Row and column slices within the page.
            page_offset: The number of contiguous uncompressed pages to skip, starting at `page`.

        Returns:
            The (height, width, samples) array.
        """
        keyframe = page.keyframe
        planar_count, *_, interleaved_count = keyframe.shaped  # one of the two counts is 1
        result = np.empty(
            (planar_count, *get_window_shape(window), interleaved_count), keyframe.dtype
        )
        if keyframe.is_final:
            page_start = page.dataoffsets[0] + page_offset * keyframe.nbytes
            for sample_index, target in enumerate(result):
                offset = page_start + sample_index * keyframe.nbytes // planar_count
                self._copy_rows(target, offset, keyframe.imagewidth, window)
            result = result.view(keyframe.dtype.newbyteorder(self._byte_order))
        else:
            self._decode_segments(result, page, window)
        return result[0] if planar_count == 1 else np.dstack(list(result))

    def _copy_rows(self, target: np.ndarray, offset: int, page_width: int, window: Window) -> None:
        pixel_bytes = target[0, 0].nbytes
        row_bytes = page_width * pixel_bytes
        offset += window[0].start * row_bytes + window[1].start * pixel_bytes
        rows_per_read = 1 if target.shape[1] < page_width else max(1, MAX_READ_BYTES // row_bytes)
        for row in range(0, len(target), rows_per_read):
            self._read_into(target[row : row + rows_per_read].data, offset + row * row_bytes)

    def _read_into(self, buffer: memoryview, offset: int) -> None:
        with self._lock:
            self._file.seek(offset)
            if self._file.readinto(buffer) != buffer.nbytes:
                raise DataError(TRUNCATED_MESSAGE)

    def _decode_segments(self, result: np.ndarray, page: Any, window: Window) -> None:
        keyframe, (rows, columns) = page.keyframe, window
        height, width = _get_segment_shape(keyframe)
        row_count = -(-keyframe.imagelength // height)
        column_count = -(-keyframe.imagewidth // width)
        use_cache = not keyframe.is_tiled and result.shape[2] < width
        for sample_index, row, column in product(
            range(len(result)),
            range(rows.start // height, -(-rows.stop // height)),
            range(columns.start // width, -(-columns.stop // width)),
        ):
            top, left = row * height - rows.start, column * width - columns.start
            target = result[sample_index, max(top, 0) : top + height, max(left, 0) : left + width]
            index = (sample_index * row_count + row) * column_count + column
            segment = self._decode_segment(page, index, use_cache)
            if segment is None:
                target[...] = keyframe.nodata
            else:
                overlap = segment[max(-top, 0) :, max(-left, 0) :]
                target[...] = overlap[: target.shape[0], : target.shape[1]]

    def _decode_segment(self, page: Any, index: int, use_cache: bool) -> np.ndarray | None:
        """Return the decoded tile or strip, or None if the file is sparse and omits it."""
        offset, byte_count = page.dataoffsets[index], page.databytecounts[index]
        if not (offset and byte_count):
            return None
        if (segment := self._strip_cache.get(offset)) is not None:
            return segment
        encoded = bytearray(byte_count)
        self._read_into(memoryview(encoded), offset)
        jpeg_options = {"jpegtables": page.jpegtables, "jpegheader": page.keyframe.jpegheader}
        segment = page.keyframe.decode(encoded, index, **jpeg_options)[0][0]
        if use_cache:
            with self._lock:
                self._strip_cache[offset] = segment
                while len(self._strip_cache) * segment.nbytes > STRIP_CACHE_BYTES:
                    self._strip_cache.popitem(last=False)
        return segment
