"""Pixels in memory with their metadata, and the geometry of 2D windows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from segcore.core.errors import DataError

BANDS_PER_PIXEL = 4  # for the size limits, further bands count as further pixels

type Shape = tuple[int, int]  # height and width
type Window = tuple[slice, slice]  # rows and columns


@dataclass(frozen=True)
class Georeference:
    """The position of pixels on a map.

    Attributes:
        crs: The coordinate reference system as WKT, if known.
        transform: The affine coefficients (a, b, c, d, e, f) from (column, row) to the CRS.
    """

    crs: str | None
    transform: tuple[float, ...]

    def offset_to_window(self, top: float, left: float, reduction: float = 1) -> Georeference:
        """Return the georeference of a window.

        Args:
            top: The window's first row.
            left: The window's first column.
            reduction: The window's downsampling factor.
        """
        a, b, c, d, e, f = self.transform
        c, f = c + a * left + b * top, f + d * left + e * top
        a, b, d, e = (reduction * step for step in (a, b, d, e))
        return Georeference(self.crs, (a, b, c, d, e, f))


@dataclass(frozen=True)
class Raster:
    """The pixels of a plane or window of an `Image`, in display orientation and the file's dtype.

    Attributes:
        pixels: (height, width, bands), without alpha.
        valid: (height, width) bool, False at nodata. None if every pixel is valid.
        rgb: Whether the first three bands are red, green and blue.
        georeference: The position on a map, if any.
        pixel_size: A pixel's (height, width) in µm, if known.
        band_names: One name for each band, if known.
        scales: For each band, the factor from stored to physical values.
        offsets: For each band, the term that is added after scaling.
        estimates: A cache of statistics that preprocessing has computed from `pixels`.
    """

    pixels: np.ndarray
    valid: np.ndarray | None
    rgb: bool
    georeference: Georeference | None = None
    pixel_size: tuple[float, float] | None = None
    band_names: tuple[str, ...] | None = None
    scales: tuple[float, ...] | None = None
    offsets: tuple[float, ...] | None = None
    estimates: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def shape(self) -> Shape:
        """(height, width) in pixels."""
        return self.pixels.shape[0], self.pixels.shape[1]

    def extract_bands(self, bands: Sequence[int]) -> np.ndarray:
        """Copy bands to a new (bands, height, width) array.

        Args:
            bands: Band indices from 0.
        """
        extracted = np.empty((len(bands), *self.shape), self.pixels.dtype)
        selected = slice(None) if list(bands) == list(range(self.pixels.shape[2])) else list(bands)
        # Copying by strips keeps each band from streaming all pixels through the CPU cache.
        for rows in list_row_strips((self.shape[0], self.pixels[0].size // 8 + 1)):
            extracted[:, rows] = np.moveaxis(self.pixels[rows], 2, 0)[selected]
        return extracted

    def crop_window(self, window: Window) -> Raster:
        """Return a view of a window, without metadata.

        Args:
            window: Row and column slices.
        """
        valid = None if self.valid is None else self.valid[window]
        return Raster(self.pixels[window], valid, self.rgb)

    def subsample_pixels(self, stride: int) -> Raster:
        """Keep one pair of adjacent rows, and of adjacent columns, in every `stride` pairs.

        Unlike means, pairs preserve noise and extremes, and distinguish hot pixels from objects.

        Args:
            stride: The subsampling factor along each axis.
        """
        if stride == 1:
            return self
        index = np.ix_(*(np.arange(size) // 2 % stride == 0 for size in self.shape))
        valid = None if self.valid is None else self.valid[index]
        return Raster(self.pixels[index], valid, self.rgb)


def get_full_window(shape: Shape) -> Window:
    """Return the window that covers a plane.

    Args:
        shape: (height, width) in pixels.
    """
    return slice(0, shape[0]), slice(0, shape[1])


def get_window_shape(window: Window) -> Shape:
    """Return a window's (height, width) in pixels.

    Args:
        window: Row and column slices with explicit bounds.
    """
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def count_megapixels(height: int, width: int, band_count: int) -> float:
    """Return the size of a plane in megapixels, as the size limits count it.

    Args:
        height: In pixels.
        width: In pixels.
        band_count: Above `BANDS_PER_PIXEL`, the size grows in proportion.
    """
    return height * width * max(1, band_count / BANDS_PER_PIXEL) / 1e6


def check_label_shape(shape: tuple[int, ...], labels: Any, description: str) -> None:
    """Raise `DataError` unless labels have their image's size.

    Args:
        shape: The image's (height, width).
        labels: A label map, or a stack of them, of shape (..., height, width).
        description: Names the labels in the message, such as "its ground truth".
    """
    actual = labels.shape[-2:]
    if actual == shape:
        return
    message = (
        f"the image is {shape[1]}×{shape[0]} pixels, but {description} is {actual[1]}×{actual[0]}"
    )
    if actual == shape[::-1]:
        message += ": it may be transposed, or drawn before the EXIF orientation was applied"
    raise DataError(message)


def list_row_strips(shape: tuple[int, ...]) -> list[slice]:
    """Split an array's rows into ranges that fit in the CPU cache.

    Args:
        shape: (height, width, ...) of the array.
    """
    row_count = max(1, 2**15 // shape[1])
    return [slice(top, top + row_count) for top in range(0, shape[0], row_count)]


def compute_nearest_indices(source_size: int, target_size: int) -> np.ndarray:
    """Compute the indices for nearest-neighbour resampling along one axis.

    Args:
        source_size: The length of the axis before resampling, in pixels.
        target_size: Its length afterwards.

    Returns:
        (target_size,) index of the source pixel that contains each target pixel's centre.
    """
    return (2 * np.arange(target_size) + 1) * source_size // (2 * target_size)
