"""Downsampling a pyramid level by averaging the valid pixels in rectangular bins."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from segcore.core.raster import Raster


@dataclass(frozen=True)
class Bins:
    """Along one axis, the range of a level's pixels that each output pixel covers.

    Attributes:
        starts: (bins,) index of the first pixel.
        lengths: (bins,) number of pixels, at least 1.
    """

    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_span(cls, span: slice, size: int, level_size: int, reduction: int) -> Self:
        """Divide a range of full-resolution pixels into bins.

        Args:
            span: The range, in full-resolution pixels.
            size: The length of the axis at full resolution.
            level_size: Its length at the pyramid level that is read.
            reduction: The length of a bin, in full-resolution pixels.
        """
        edges = np.append(np.arange(span.start, span.stop, reduction), span.stop)
        factor = size / level_size
        if abs(size / round(factor) - level_size) < 1:  # an integer factor, with the size rounded
            factor = round(factor)
        edges = np.ceil(edges / factor - 0.25).astype(int).clip(max=level_size)
        return cls(edges[:-1].clip(max=level_size - 1), np.diff(edges).clip(min=1))

    def __getitem__(self, chunk: slice) -> Bins:
        return Bins(self.starts[chunk], self.lengths[chunk])

    @property
    def span(self) -> slice:
        """The range of the level's pixels that all bins cover."""
        return slice(int(self.starts[0]), int(self.starts[-1] + self.lengths[-1]))

    def list_chunks(self, max_length: int) -> list[slice]:
        """Split the bins into consecutive ranges of at least one bin.

        Args:
            max_length: The limit on the level's pixels in a range.
        """
        count = max(1, max_length // int(self.lengths.max()))
        return [slice(start, start + count) for start in range(0, len(self.starts), count)]

    def sum_values(self, values: np.ndarray, axis: int, dtype: np.dtype) -> np.ndarray:
        """Sum each bin. This is several times faster than `np.add.reduceat`.

        Args:
            values: An array that covers `span` along `axis`.
            axis: The axis to reduce to one element for each bin.
            dtype: The dtype of the returned sums.
        """
        starts = self.starts - self.starts[0]
        sums = values.take(starts, axis).astype(dtype, copy=False)
        for offset in range(1, self.lengths.max()):
            addend = values.take(starts + offset, axis, mode="clip")
            addend.swapaxes(0, axis)[self.lengths <= offset] = 0
            sums += addend
        return sums


def compute_bin_means(raster: Raster, rows: Bins, columns: Bins) -> tuple[np.ndarray, np.ndarray]:
    """Average the valid pixels in each bin.

    Args:
        raster: The pixels of `rows.span` and `columns.span`.
        rows: The bins along Y.
        columns: The bins along X.

    Returns:
        (row bins, column bins, bands) float means, rounded if the pixels are integers; and whether
        each bin has a valid pixel.
    """
    pixels = raster.pixels
    dtype = np.dtype(np.float32 if pixels.itemsize <= 2 else np.float64)
    if raster.valid is None:
        counts = np.outer(rows.lengths, columns.lengths).astype(dtype)
    else:
        counts = columns.sum_values(rows.sum_values(raster.valid, 0, dtype), 1, dtype)
        pixels = pixels.copy()
        pixels[~raster.valid] = 0
    means = columns.sum_values(rows.sum_values(pixels, 0, dtype), 1, dtype)
    means /= np.maximum(counts, 1)[..., None]
    if pixels.dtype.kind != "f":
        np.rint(means, out=means)
    return means, counts > 0
