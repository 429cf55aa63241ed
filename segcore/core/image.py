"""An opened image of any size and any number of planes, whose pixels are read by windows.

Pixels pass through these types, in this order:

- `io.readers.stored_image.StoredImage`: a file's header and layout, as its reader reports them.
- `io.readers.frames.DecodedFrame`: one window of that, with orientation, alpha and palette still
  unapplied. Neither type leaves the `io` package.
- `Image`: the header after orientation and the reading settings. It holds no pixels of its own.
- `core.raster.Raster`: the pixels of one window of one plane of an `Image`, in the file's units.
- `preprocessing.working_image.WorkingImage`: a `Raster` normalised and resized for a method.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from segcore.core.axes import Axes, Axis
from segcore.core.binning import Bins, compute_bin_means
from segcore.core.limits import check_size
from segcore.core.parallel import parallel_map
from segcore.core.raster import (
    Georeference,
    Raster,
    Shape,
    Window,
    count_megapixels,
    get_full_window,
    get_window_shape,
)

CHUNK_SIZE = 2048  # a downsampling read decodes about CHUNK_SIZE² pixels at a time in each thread
MAX_CACHED_MEGAPIXELS = 16  # the last full plane read is cached if it is at most this large

type LevelReader = Callable[[int, int, Window], Raster]  # from plane index, level and its window


@dataclass(frozen=True, kw_only=True, eq=False)
class Image:
    """An image's header in display orientation, and the means to read any window of it.

    Attributes:
        level_shapes: (height, width) at full resolution, then at each pyramid level.
        read_level: Reads the pixels of a window of one level, without metadata.
        block: (height, width) of the smallest decodable unit, or None if that is a whole plane.
        stored_band_count: The number of bands in the file, including alpha.
        max_megapixels: The limit on one read.
        declares_nodata: Returns whether there is a nodata value, a mask or an alpha band.
        stack_axes: The axes along which planes are stacked, outermost first. See also `axes`.
        georeference: As in `Raster`, like `pixel_size`, `band_names`, `scales` and `offsets`.
    """

    level_shapes: Sequence[Shape]
    read_level: LevelReader
    block: Shape | None
    stored_band_count: int
    max_megapixels: float
    declares_nodata: Callable[[], bool]
    stack_axes: tuple[Axis, ...] = ()
    georeference: Georeference | None = None
    pixel_size: tuple[float, float] | None = None
    band_names: tuple[str, ...] | None = None
    scales: tuple[float, ...] | None = None
    offsets: tuple[float, ...] | None = None
    _cached_planes: dict[int, Raster] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_raster(cls, raster: Raster) -> Self:
        """Wrap pixels that are in memory as an image of one plane.

        Args:
            raster: The whole plane, with its metadata. It is not copied.
        """
        image = cls(
            level_shapes=[raster.shape],
            read_level=lambda plane, level, window: raster.crop_window(window),
            block=None,
            stored_band_count=raster.pixels.shape[2],
            max_megapixels=math.inf,
            declares_nodata=lambda: raster.valid is not None,
            georeference=raster.georeference,
            pixel_size=raster.pixel_size,
            band_names=raster.band_names,
            scales=raster.scales,
            offsets=raster.offsets,
        )
        image._cached_planes[0] = raster
        return image

    @cached_property
    def axes(self) -> Axes:
        """The stack axes, Y and X, with their spacing."""
        return Axes.from_plane_shape(self.shape, self.pixel_size, self.stack_axes)

    @property
    def shape(self) -> Shape:
        """(height, width) of a plane at full resolution, in pixels."""
        return self.level_shapes[0]

    @property
    def plane_count(self) -> int:
        """The number of planes; 1 for a 2D image."""
        return self.axes.plane_count

    @property
    def supports_windows(self) -> bool:
        """Whether a window costs less to read than a plane. If not, the last plane is cached."""
        return self.block is not None

    @property
    def band_count(self) -> int:
        """The number of bands, without alpha."""
        return self._first_pixel.pixels.shape[2]

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the pixels."""
        return self._first_pixel.pixels.dtype

    @property
    def rgb(self) -> bool:
        """Whether the first three bands are red, green and blue."""
        return self._first_pixel.rgb

    @property
    def all_valid(self) -> bool:
        """Whether the header shows that there is no nodata. Float pixels may always be NaN."""
        return not self.declares_nodata() and self.dtype.kind != "f"

    @cached_property
    def _first_pixel(self) -> Raster:
        return self.read_level(0, 0, get_full_window((1, 1)))

    def read(self, window: Window | None = None, reduction: int = 1, plane: int = 0) -> Raster:
        """Read a window of one plane. Several threads may read at once.

        Args:
            window: Row and column slices at full resolution, or None for the whole plane.
            reduction: The downsampling factor. Each pixel is the mean of the valid pixels in a
                square with this edge length.
            plane: The plane's index, in C order of the stack axes.

        Returns:
            The pixels and their metadata. The arrays may be shared, and must not be modified.
        """
        full_window = get_full_window(self.shape)
        rows, columns = (
            slice(*span.indices(size)[:2])
            for span, size in zip(window or full_window, self.shape, strict=True)
        )
        if reduction > 1 or (rows, columns) != full_window:
            return self._read_window((rows, columns), reduction, plane)
        if raster := self._cached_planes.get(plane):
            return raster
        self._cached_planes.clear()
        raster = self._read_window(full_window, 1, plane)
        if not self.supports_windows or math.prod(self.shape) <= MAX_CACHED_MEGAPIXELS * 1e6:
            self._cached_planes[plane] = raster
        return raster

    def _read_window(self, window: Window, reduction: int, plane: int) -> Raster:
        height, width = (math.ceil(size / reduction) for size in get_window_shape(window))
        check_size(height, width, self.stored_band_count, max_megapixels=self.max_megapixels)
        if reduction > 1:
            raster = self._read_downsampled(window, reduction, plane)
        elif cached := self._cached_planes.get(plane):
            raster = cached.crop_window(window)
        else:
            raster = self.read_level(plane, 0, window)
        georeference, pixel_size, valid = self.georeference, self.pixel_size, raster.valid
        if georeference:
            georeference = georeference.offset_to_window(
                window[0].start, window[1].start, reduction
            )
        if pixel_size:
            pixel_size = pixel_size[0] * reduction, pixel_size[1] * reduction
        return replace(
            raster,
            pixels=np.ascontiguousarray(raster.pixels),
            valid=None if valid is None or valid.all() else np.ascontiguousarray(valid),
            georeference=georeference,
            pixel_size=pixel_size,
            band_names=self.band_names,
            scales=self.scales,
            offsets=self.offsets,
        )

    def _select_level(self, reduction: int) -> int:
        """Return the coarsest level with one pixel per output pixel, or at least two per side."""
        long_axis = int(self.shape[1] > self.shape[0])
        ratios = [
            reduction * shape[long_axis] / self.shape[long_axis] for shape in self.level_shapes
        ]
        # The tolerances allow for level sizes that were rounded.
        return min(
            (ratio, level)
            for level, ratio in enumerate(ratios)
            if ratio >= 1.96 or abs(ratio - 1) < 0.02
        )[1]

    def _read_downsampled(self, window: Window, reduction: int, plane: int) -> Raster:
        level = self._select_level(reduction)
        rows, columns = (
            Bins.from_span(span, size, level_size, reduction)
            for span, size, level_size in zip(
                window, self.shape, self.level_shapes[level], strict=True
            )
        )
        chunk_pixels = int(CHUNK_SIZE**2 / (1e6 * count_megapixels(1, 1, self.stored_band_count)))
        # A chunk is at least as wide as a strip of the file, so that no strip is decoded twice.
        block_width = self.block[1] if self.block else 0
        chunk_width = min(columns.span.stop - columns.span.start, max(CHUNK_SIZE, block_width))
        chunks = list(
            product(rows.list_chunks(chunk_pixels // chunk_width), columns.list_chunks(chunk_width))
        )
        shape = len(rows.starts), len(columns.starts)
        pixels, valid = np.empty((*shape, self.band_count), self.dtype), np.empty(shape, bool)

        def downsample_chunk(chunk: Window) -> tuple[np.ndarray, np.ndarray]:
            row_bins, column_bins = rows[chunk[0]], columns[chunk[1]]
            raster = self.read_level(plane, level, (row_bins.span, column_bins.span))
            return compute_bin_means(raster, row_bins, column_bins)

        for chunk, means in zip(chunks, parallel_map(downsample_chunk, chunks), strict=True):
            pixels[chunk], valid[chunk] = means
        return Raster(pixels, valid, self.rgb)
