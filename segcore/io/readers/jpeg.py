"""JPEG decoding that rejects corrupt files and accepts those that are merely non-conforming.

libjpeg fills in missing data and only warns, and only simplejpeg exposes its warnings. It also
warns about intact files from many cameras, and may decode a zeroed block without any warning.
"""

import re
from collections.abc import Iterator
from itertools import product

import numpy as np
import simplejpeg

from segcore.core.errors import DataError

_CORRUPTION_WARNING = re.compile(
    r"premature end|bad \w+ code|instead of RST|progression", re.IGNORECASE
)
_EXTRANEOUS_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # markers that start a segment
_ZERO_RUN = bytes(48)
_END_OF_IMAGE = b"\xff\xd9"
_PROGRESSIVE, _HUFFMAN_TABLES, _START_OF_SCAN = 0xC2, 0xC4, 0xDA
_END_OF_BLOCK = 0


def decode_jpeg(content: bytes, mode: str, header_size: int) -> np.ndarray | None:
    """Validate and decode a JPEG file.

    Args:
        content: The whole file.
        mode: Its Pillow mode: "L", "RGB" or "CMYK".
        header_size: The offset in bytes of the first scan's data.

    Returns:
        (height, width, bands) uint8, or None if the file is intact but needs a lenient decoder.

    Raises:
        DataError: The file is truncated or corrupt.
    """
    try:
        pixels = simplejpeg.decode_jpeg(content, "GRAY" if mode == "L" else mode, strict=True)
        warning = ""
    except ValueError as error:
        pixels, warning = None, str(error)
    end = content.find(_END_OF_IMAGE, header_size)
    if end < 0:
        raise DataError("the JPEG file is truncated")
    if _CORRUPTION_WARNING.search(warning):
        raise DataError(f"the JPEG file is damaged or truncated: {warning}")
    if not _is_fully_refined(content[:end]):
        raise DataError("the JPEG file is damaged or truncated: its last scans are missing")
    scans = content[header_size:end]
    if _ZERO_RUN in scans:
        # Trailing zeros are padding if the decoder reports them as extraneous bytes.
        match = _EXTRANEOUS_BYTES_WARNING.search(warning)
        extraneous_count = int(match[1]) if match else 0
        consumed = scans[: max(len(scans.rstrip(b"\0")), len(scans) - extraneous_count)]
        if _ZERO_RUN in consumed and (
            warning or not _can_zeros_encode_flat_area(content[:header_size])
        ):
            raise DataError("the JPEG file is damaged: a part of it is zeroed")
    return pixels


def _is_fully_refined(content: bytes) -> bool:
    """Return whether a progressive file codes the last bit of every coefficient that it starts."""
    missing_bits: dict[tuple[int, int], int] = {}
    is_progressive = False
    for marker, segment in _iter_segments(content):
        is_progressive |= marker == _PROGRESSIVE
        if marker == _START_OF_SCAN:
            if not is_progressive:
                break
            first, last, bits = segment[-3:]
            coefficients = product(segment[1:-3:2], range(first, last + 1))
            missing_bits |= dict.fromkeys(coefficients, bits & 15)
    return not any(missing_bits.values())


def _can_zeros_encode_flat_area(header: bytes) -> bool:
    """Return whether zero bits can encode a uniform area, as with optimised Huffman tables."""
    first_symbols = []
    for marker, segment in _iter_segments(header):
        if marker == _PROGRESSIVE:
            return True
        while marker == _HUFFMAN_TABLES and len(segment) > 17:
            # A table is its class, its number of codes of each length, and their symbols.
            if segment[0] >> 4:  # an AC table
                first_symbols.append(segment[17])
            segment = segment[17 + sum(segment[1:17]) :]
    return all(symbol == _END_OF_BLOCK for symbol in first_symbols)


def _iter_segments(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the marker code and payload of each segment."""
    end = 2
    while marker := _MARKER.search(content, end):
        start = marker.end()
        end = start + int.from_bytes(content[start : start + 2])
        yield marker[0][1], content[start + 2 : end]
