"""Read a tile, and convert it to the networks' working resolution."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from segcore.core.image import Image
from segcore.core.raster import Raster, Window, get_full_window
from segcore.methods.model_based.image_statistics import ImageStatistics
from segcore.models.inputs import convert_to_three_channels
from segcore.preprocessing.exposure import apply_gamma
from segcore.preprocessing.intensity import Normalisation
from segcore.preprocessing.intensity_channels import convert_to_intensities
from segcore.preprocessing.resampling import compute_block_means, resample_channels, resize_channels
from segcore.preprocessing.working_image import (
    WorkingImage,
    compute_level_channels,
    convert_to_lab_units,
    normalise_raster,
)
from segcore.tiling.grid import Tile, TileGrid, compute_reduction, scale_window
from segcore.tiling.resampling import WindowResampler
from segcore.tiling.sampling import read_reduced

# A tile is empty if, in every neighbourhood of blocks, the blocks' means span few grey levels.
_BLOCK_SIZE = 6  # working pixels
_NEIGHBOURHOOD = np.ones((9, 9), np.uint8)
_MAX_EMPTY_RANGE = 8  # of 256 grey levels


@dataclass(frozen=True)
class TileInput:
    """A tile's pixels, including its halo, and the image-wide parameters to normalise them."""

    raster: Raster  # at output resolution
    normalisation: Normalisation
    resampler: WindowResampler  # from output to working resolution
    band_mixing: np.ndarray  # for Lab-like channels, which all but the flow network take
    flow_normalisation: Normalisation  # for intensities, which the flow network takes
    band_weights: np.ndarray  # (3, bands), from bands to intensities
    gamma: float  # for Lab-like channels
    stride: int  # the network's, in working pixels
    is_skippable: bool  # whether the image has other tiles

    @property
    def is_empty(self) -> bool:
        """Whether it contains only nodata or flat background, so that inference can be skipped."""
        return self.content_window is None

    @cached_property
    def content_window(self) -> Window | None:
        """The padded, stride-aligned bounding box of the content in working pixels, or None.

        It is measured on the tile itself, since an overview would miss an isolated small object.
        """
        raster, shape = self.raster, self.resampler.target.shape
        block_size = max(2, round(_BLOCK_SIZE * raster.shape[1] / shape[1]))
        if not self.is_skippable or min(raster.shape) < block_size:
            return get_full_window(shape)
        content = raster.valid if raster.valid is not None else self._detect_contrast(block_size)
        if not content.any():
            return None
        spans = []
        for axis, size in enumerate(shape):
            extent = np.flatnonzero(content.any(axis=1 - axis))[[0, -1]]
            first, last = (extent * size / content.shape[axis] // self.stride).astype(int).tolist()
            # Pad by one stride before the content, and by two after the stride in which it ends.
            spans.append(slice(max(0, first - 1) * self.stride, (last + 3) * self.stride))
        return spans[0], spans[1]

    def compute_working_image(self) -> WorkingImage:
        """Return all selected bands, normalised and at working resolution."""
        raster, resampler = self.raster, self.resampler
        if resampler.source == resampler.target:
            return normalise_raster(raster, self.normalisation)
        channels, valid = self._compute_working_levels(self.normalisation)
        scale = channels.shape[2] / raster.shape[1]
        return convert_to_lab_units(channels, valid, self.normalisation, scale)

    def compute_working_channels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (3, height, width) Lab-like channels at working resolution, and the valid mask."""
        image = self.compute_working_image()
        lab = convert_to_three_channels(image, self.band_mixing)
        return apply_gamma(lab, self.gamma), image.valid

    def compute_working_intensities(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (3, height, width) intensities at working resolution, and the valid mask."""
        channels, valid = self._compute_working_levels(self.flow_normalisation)
        return convert_to_intensities(channels, valid, self.flow_normalisation, self.band_weights)

    def _compute_working_levels(
        self, normalisation: Normalisation
    ) -> tuple[np.ndarray, np.ndarray | None]:
        raster, resampler = self.raster, self.resampler
        channels = compute_level_channels(raster, normalisation)
        if resampler.source == resampler.target:
            return channels, raster.valid
        return resample_channels(
            channels, raster.valid, resampler.resample_linear, resampler.resample_nearest
        )

    def _detect_contrast(self, block_size: int) -> np.ndarray:
        """Return a mask of the blocks whose neighbourhood is not flat in some band."""
        normalisation, pixels = self.normalisation, self.raster.pixels
        has_contrast = np.zeros([size // block_size for size in self.raster.shape], bool)
        bands = zip(normalisation.bands, normalisation.curves, normalisation.blank, strict=True)
        for band, curve, is_blank in bands:
            if is_blank:
                continue
            means = compute_block_means(pixels[..., band].astype(np.float32), block_size)
            grey_levels = curve.compute_grey_levels(means) + curve.compute_excess(means).astype(
                np.int16
            )
            ranges = cv2.morphologyEx(grey_levels, cv2.MORPH_GRADIENT, _NEIGHBOURHOOD)
            has_contrast |= ranges > _MAX_EMPTY_RANGE
        return has_contrast


def read_tile_input(
    image: Image, statistics: ImageStatistics, grid: TileGrid, tile: Tile
) -> TileInput:
    """Read one tile at output resolution.

    Args:
        image: The image.
        statistics: Its statistics.
        grid: Its tile grid.
        tile: One of `grid.tiles`.
    """
    window = scale_window(tile.output.window, grid.reduction)
    return TileInput(
        raster=image.read(window, grid.reduction, tile.plane),
        normalisation=Normalisation.from_fields(statistics.normalisation),
        resampler=WindowResampler(tile.output, tile.working),
        band_mixing=statistics.band_mixing,
        flow_normalisation=Normalisation.from_fields(statistics.flow_normalisation),
        band_weights=statistics.band_weights,
        # A dark background behind objects is not underexposure.
        gamma=1 if grid.is_object_mode else statistics.gamma,
        stride=grid.stride,
        is_skippable=grid.grid_shape != (1, 1),
    )


def read_preview_image(image: Image, statistics: ImageStatistics, grid: TileGrid) -> WorkingImage:
    """Read the first plane at `grid.preview_shape`, for a selector that needs pixels.

    Args:
        image: The image.
        statistics: Its statistics.
        grid: Its tile grid.
    """
    normalisation, shape = Normalisation.from_fields(statistics.normalisation), grid.preview_shape
    raster = read_reduced(image, compute_reduction(grid.shape, shape))
    level_channels = compute_level_channels(raster, normalisation)
    channels, valid = resize_channels(level_channels, raster.valid, shape)
    return convert_to_lab_units(channels, valid, normalisation, shape[1] / grid.shape[1])
