"""Plan the blocks of a volume, and segment one of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.ndimage import gaussian_filter

from segcore.core.image import Image
from segcore.methods.objects.volume.instances import (
    VolumeMaps,
    average_sections,
    compute_volume_confidences,
    decode_volume,
    resize_volume_labels,
)
from segcore.methods.objects.volume.sections import (
    SECTION_ALGORITHMS,
    predict_sections,
    resize_first_axis,
    resize_section,
)
from segcore.methods.objects.volume.statistics import VolumeStatistics
from segcore.models.model import Model
from segcore.models.spec import TARGET_DIAMETER
from segcore.tiling.blocks import BlockGrid
from segcore.tiling.fragments import InstanceFragments, extract_instance_fragments
from segcore.tiling.grid import Tile, TileGrid

WORKING_DIAMETER = 16  # voxels; an axis on which objects are longer is downsampled
_DENOISING = 0.05  # the largest standard deviation of a Gaussian filter, in object diameters
_HALO = 1.25  # object diameters
# Limits on a block with its halo, and so on the memory of a process.
_MAX_WORKING_VOXELS, _MAX_SOURCE_VOXELS, _MAX_SECTION_DIAMETERS = 6e6, 32e6, 64
_ANISOTROPY_RANGE = (0.01, 100)
_MAX_THIN_PLANES, _MAX_THIN_DIAMETERS = 3, 0.6  # the depth of a thin stack is within either limit
# Objects extend through all planes below this `estimate_depth_variation`, up to this plane count.
_MIN_DEPTH_VARIATION, _MAX_UNIFORM_PLANES = 0.1, 32


@dataclass(frozen=True)
class BlockInput:
    """One block of an image, which is read plane by plane."""

    image: Image
    statistics: VolumeStatistics
    grid: BlockGrid
    block: Tile

    @property
    def working_diameters(self) -> np.ndarray:
        """The typical object's extent along Z, Y and X, in working voxels."""
        sizes = [span.stop - span.start for span in self.block.output.window]
        return np.multiply(self.grid.diameters, self.grid.get_working_shape(self.block)) / sizes

    @property
    def noise(self) -> float:
        """The result of `VolumeStatistics.estimate_noise`."""
        return self.statistics.estimate_noise(self.grid.diameters[2])

    @property
    def is_thin(self) -> bool:
        """Whether the stack is thinner than its objects, which XZ and YZ sections then miss."""
        depth, diameters = self.grid.shape[0], self.grid.diameters
        return depth <= max(_MAX_THIN_PLANES, _MAX_THIN_DIAMETERS * diameters[0]) or (
            depth <= _MAX_UNIFORM_PLANES
            and self.statistics.estimate_depth_variation(diameters[2]) < _MIN_DEPTH_VARIATION
        )

    def read_working_volume(self, model: Model) -> np.ndarray:
        """Return the (1 or 3, depth, height, width) input of `model`, at working resolution."""
        convert_plane = SECTION_ALGORITHMS[model.spec.architecture].convert_plane
        window: Sequence[slice] = self.block.output.window
        planes = self.grid.frame_plane_indices[self.block.plane]
        gains = self.statistics.compute_gains(planes, self.grid.diameters[0])[window[0]]
        depth, *shape = self.grid.get_working_shape(self.block)
        channel_count = 1 if len(self.statistics.normalisation["bands"]) == 1 else 3
        volume = np.empty((channel_count, len(gains), *shape), np.float32)
        for z, (plane, gain) in enumerate(zip(planes[window[0]].tolist(), gains, strict=True)):
            raster = self.image.read((window[1], window[2]), plane=plane)
            channels = convert_plane(raster, self.statistics, gain)
            volume[:, z] = [resize_section(channel, shape) for channel in channels[:channel_count]]
        sigma = _DENOISING * self.noise * self.working_diameters
        return np.stack(
            [gaussian_filter(resize_first_axis(channel, depth), sigma) for channel in volume]
        )

    def clear_nodata(self, labels: np.ndarray) -> None:
        """Set the block's (depth, height, width) source labels to 0 at the image's nodata."""
        if self.image.all_valid:
            return
        window: Sequence[slice] = self.block.output.window
        planes = self.grid.frame_plane_indices[self.block.plane, window[0]]
        for plane, plane_labels in zip(planes.tolist(), labels, strict=True):
            if (valid := self.image.read((window[1], window[2]), plane=plane).valid) is not None:
                plane_labels *= valid


def plan_blocks(
    image: Image, statistics: VolumeStatistics, grid: TileGrid, tile_size: Literal["auto"] | int
) -> BlockGrid:
    """Choose the working resolution and the blocks of an image with a Z axis.

    Args:
        image: The image. Without its voxel size, the anisotropy is estimated.
        statistics: Its statistics.
        grid: The tiles of one plane, for the object diameter.
        tile_size: The maximum edge length of a block's interior in source voxels, or "auto".
    """
    diameter = grid.source_diameter or TARGET_DIAMETER
    if voxel_size := image.axes.voxel_size:
        spacing = np.clip(voxel_size / np.sqrt(math.prod(voxel_size[1:])), *_ANISOTROPY_RANGE)
    else:
        spacing = np.array([statistics.estimate_anisotropy(diameter), 1, 1])
    diameters, frames = diameter / spacing, image.axes.group_planes("Z")
    shape = np.array([frames.shape[1], *image.shape])
    scale = np.minimum(WORKING_DIAMETER / diameters, 1)

    # Shrink a cube, measured in object diameters, until the block that it cuts out fits.
    edge = float(_MAX_SECTION_DIAMETERS)
    while True:
        padded = np.minimum(shape, np.ceil(edge * diameters))
        working_count = np.prod(padded * scale)
        if working_count <= _MAX_WORKING_VOXELS and np.prod(padded) <= _MAX_SOURCE_VOXELS:
            break
        edge *= 0.95
    halo = np.ceil(min(_HALO, edge / 5) * diameters)
    block_shape = np.where(padded == shape, shape, (padded - 2 * halo).clip(1))
    if tile_size != "auto":
        block_shape = block_shape.clip(1, tile_size)
    return BlockGrid(
        shape=tuple(shape.tolist()),
        frame_plane_indices=frames,
        block_shape=tuple(block_shape.astype(int).tolist()),
        halo=tuple(halo.astype(int).tolist()),
        diameters=tuple(diameters.tolist()),
        scale=tuple(scale.tolist()),
        preview_shape=min(grid.preview_shape, image.shape, key=math.prod),
    )


def predict_block(block_input: BlockInput, model: Model, device: str) -> VolumeMaps | None:
    """Run a model's network on the sections of a block.

    Args:
        block_input: The block.
        model: A model for `objects`.
        device: The setting `device`.

    Returns:
        The averaged predictions at working resolution, or None if the block is flat.
    """
    volume, diameters = block_input.read_working_volume(model), block_input.working_diameters
    if not np.ptp(volume, axis=(1, 2, 3)).any():
        return None
    axes = range(1 if block_input.is_thin else 3)
    predictions = (predict_sections(volume, axis, diameters, model, device) for axis in axes)
    brightness, noise = volume.mean(axis=0), block_input.noise
    return average_sections(predictions, brightness, diameters, noise, is_thin=block_input.is_thin)


def segment_block(
    maps: VolumeMaps | None, block_input: BlockInput, model: Model
) -> InstanceFragments:
    """Convert a block's predictions to instances of any confidence.

    Args:
        maps: The result of `predict_block`.
        block_input: The block.
        model: The model that made the predictions.
    """
    block, diameters = block_input.block, block_input.working_diameters
    if maps is None:
        return InstanceFragments.create_uniform(block, 0, confidence=np.zeros(1))
    labels = decode_volume(maps, diameters, is_thin=block_input.is_thin)
    confidence = compute_volume_confidences(labels, maps, diameters)
    shape = [span.stop - span.start for span in block.output.window]
    labels = resize_volume_labels(labels, maps, shape)
    block_input.clear_nodata(labels)
    return extract_instance_fragments(block, labels, confidence)
