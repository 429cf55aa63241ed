"""Bounded reads that represent an image of any size and any number of planes."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segcore.core.image import Image
from segcore.core.parallel import parallel_map
from segcore.core.raster import Raster, Window, count_megapixels
from segcore.tiling.grid import MAX_UNTILED_MEGAPIXELS, scale_window

OVERVIEW_PIXELS = 1_600_000
_PATCH_SIZE, _PATCH_COUNT = 192, 32
_STRIP_ROWS = 1024  # source rows that one thread downsamples


@dataclass(frozen=True)
class ImageSample:
    """The pixels from which an image's statistics are estimated. A small image is read whole."""

    image: Image

    @property
    def is_whole(self) -> bool:
        """Whether the sample is the entire image, rather than patches."""
        megapixels = count_megapixels(*self.image.shape, self.image.band_count)
        return self.image.plane_count == 1 and megapixels <= MAX_UNTILED_MEGAPIXELS

    @property
    def reduction(self) -> int:
        """The source pixels per overview pixel, along one axis."""
        return 2 ** max(0, math.ceil(math.log(math.prod(self.image.shape) / OVERVIEW_PIXELS, 4)))

    @cached_property
    def raster(self) -> Raster:
        """The whole image, or else patches of it concatenated vertically.

        It has source resolution, because averaging would hide noise and narrow the value range.
        """
        if self.is_whole:
            return self.image.read()
        patches = sorted(self._patches, key=lambda patch: patch[0])
        return _concatenate_rasters(
            [self.image.read(window, plane=plane) for plane, window in patches]
        )

    @property
    def plane_indices(self) -> list[int]:
        """Up to three planes that contain high-contrast patches."""
        if self.image.plane_count == 1:
            return [0]
        return list(dict.fromkeys(plane for plane, _ in self._patches))[:3]

    def read_overview(self, plane: int) -> Raster:
        """Read the plane at the index `plane`, downsampled by `reduction`."""
        return self._single_overview if self.image.plane_count == 1 else self._read_overview(plane)

    @cached_property
    def _single_overview(self) -> Raster:
        return self._read_overview(0)

    def _read_overview(self, plane: int) -> Raster:
        return read_reduced(self.image, self.reduction, plane)

    @cached_property
    def _patches(self) -> list[tuple[int, Window]]:
        """Each patch's plane and window, by descending contrast, favouring the highest."""
        cell_size = max(2, _PATCH_SIZE // self.reduction)  # in overview pixels
        planes = range(self.image.plane_count)
        contrasts = np.stack(
            [_compute_cell_contrasts(self.read_overview(plane), cell_size) for plane in planes]
        )
        order = np.argsort(-contrasts, axis=None, kind="stable")
        count = max(1, int(np.count_nonzero(contrasts >= 0)))
        ranks = np.arange(min(count, _PATCH_COUNT))
        # The gaps between the chosen ranks grow quadratically, to span all cells with data.
        ranks += ((ranks / _PATCH_COUNT) ** 2 * (count - len(ranks))).astype(int)
        positions = np.transpose(np.unravel_index(order[ranks], contrasts.shape)).tolist()
        return [
            (plane, self._get_patch_window(cell_index, cell_size * self.reduction))
            for plane, *cell_index in positions
        ]

    def _get_patch_window(self, cell_index: list[int], source_cell_size: int) -> Window:
        top, left = (
            max(
                0,
                min(
                    cell * source_cell_size + (source_cell_size - _PATCH_SIZE) // 2,
                    size - _PATCH_SIZE,
                ),
            )
            for cell, size in zip(cell_index, self.image.shape, strict=True)
        )
        return slice(top, top + _PATCH_SIZE), slice(left, left + _PATCH_SIZE)


def read_reduced(image: Image, reduction: int, plane: int = 0) -> Raster:
    """Read a whole plane, downsampling strips of it in parallel.

    Args:
        image: The image.
        reduction: The source pixels per result pixel, along one axis.
        plane: The plane index.
    """
    if reduction == 1 or not image.supports_windows:
        return image.read(None, reduction, plane)
    rows, (height, width) = (
        max(1, _STRIP_ROWS // reduction),
        (-(-size // reduction) for size in image.shape),
    )
    strips = [
        scale_window(np.s_[top : top + rows, 0:width], reduction) for top in range(0, height, rows)
    ]
    return _concatenate_rasters(
        list(parallel_map(lambda strip: image.read(strip, reduction, plane), strips))
    )


def _concatenate_rasters(rasters: list[Raster]) -> Raster:
    valid = np.vstack([np.ones(p.shape, bool) if p.valid is None else p.valid for p in rasters])
    pixels = np.vstack([raster.pixels for raster in rasters])
    return Raster(
        pixels, None if valid.all() else valid, rasters[0].rgb, band_names=rasters[0].band_names
    )


def _compute_cell_contrasts(raster: Raster, cell_size: int) -> np.ndarray:
    """Return the sum of the bands' standard deviations in each square cell, or -1 for nodata."""

    def sum_cells(values: np.ndarray) -> np.ndarray:
        for axis, size in enumerate(raster.shape):
            values = np.add.reduceat(values, np.arange(0, size, cell_size), axis, dtype=float)
        return values

    valid = np.ones(raster.shape, bool) if raster.valid is None else raster.valid
    counts = sum_cells(valid)
    contrasts = np.zeros(counts.shape)
    for band in np.moveaxis(raster.pixels, 2, 0):
        values = np.where(valid, band, 0).astype(float).clip(-1e100, 1e100)
        mean, mean_square = (
            sum_cells(power) / np.maximum(counts, 1) for power in (values, values**2)
        )
        contrasts += np.sqrt(np.maximum(mean_square - mean**2, 0))
    return np.where(counts > 0, contrasts, -1)
