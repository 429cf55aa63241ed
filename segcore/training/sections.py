"""Training examples from stacks: planes, and for a volume also its XZ and YZ sections."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from segcore.core.image import Image
from segcore.core.lazy_sequence import select_items
from segcore.core.raster import Raster, compute_nearest_indices
from segcore.io.annotations.ground_truth import GroundTruth
from segcore.metrics.volumes import concatenate_ground_truth

SECTION_SEPARATOR = "/"  # between a stack's SHA-256 and the name of one of its sections
_PLANE_COUNT, _SIDE_SECTION_COUNT = 16, 8  # of a stack; the latter along each of Y and X
_MIN_SIDE_HEIGHT = 16  # pixels
_MAX_ANISOTROPY = 20


def iter_training_examples(
    images: Iterable[tuple[str, Image, Sequence[GroundTruth]]],
) -> Iterator[tuple[str, Raster, GroundTruth]]:
    """Yield each 2D image, and evenly spaced annotated sections of each stack.

    Args:
        images: Each image's SHA-256, the opened image, and the ground truth of each plane.

    Yields:
        The key, pixels and ground truth of an example. The key of a 2D image is its SHA-256.
    """
    for digest, image, ground_truths in images:
        if image.plane_count == 1:
            yield digest, image.read(), ground_truths[0]
            continue
        counts = [np.count_nonzero(~plane.is_background[0][1:]) for plane in ground_truths]
        for plane in _select_evenly(np.flatnonzero(counts), _PLANE_COUNT):
            key = f"{digest}{SECTION_SEPARATOR}plane {plane}"
            yield key, image.read(plane=plane), ground_truths[plane]
        if image.axes.voxel_size:
            frames = image.axes.group_planes("Z")
            planes = frames[np.take(counts, frames).sum(axis=1).argmax()].tolist()
            for name, raster, ground_truth in _iter_side_sections(image, planes, ground_truths):
                yield f"{digest}{SECTION_SEPARATOR}{name}", raster, ground_truth


def _iter_side_sections(
    image: Image, planes: list[int], ground_truths: Sequence[GroundTruth]
) -> Iterator[tuple[str, Raster, GroundTruth]]:
    """Yield XZ and YZ sections with square pixels, if the ground truth is labelled in 3D."""
    assert image.axes.voxel_size
    z_step, *pixel_size = image.axes.voxel_size
    volume = concatenate_ground_truth(select_items(ground_truths, planes))
    if volume is None:
        return
    regions, is_background, height = volume.regions[0], volume.is_background[0], image.shape[0]
    is_object = ~is_background & (np.arange(len(is_background)) > 0)

    def read_labels(z: int) -> np.ndarray:
        return regions[z * height : (z + 1) * height, :]

    occupied = np.zeros(image.shape, bool)
    for z in range(len(planes)):
        occupied |= is_object.take(read_labels(z))
    for axis in (0, 1):
        anisotropy = min(z_step / pixel_size[1 - axis], _MAX_ANISOTROPY)
        section_height = round(len(planes) * anisotropy)
        indices = _select_evenly(np.flatnonzero(occupied.any(axis=1 - axis)), _SIDE_SECTION_COUNT)
        if section_height < _MIN_SIDE_HEIGHT or not indices:
            continue
        pixel_rows, label_rows = [], []
        for z, plane in enumerate(planes):
            raster = image.read(plane=plane)
            valid = np.ones(image.shape, bool) if raster.valid is None else raster.valid
            values = np.where(valid[..., None], raster.pixels, 0)
            pixel_rows.append(np.moveaxis(values, axis, 0)[indices].astype(np.float32))
            label_rows.append(np.moveaxis(read_labels(z) * valid, axis, 0)[indices])
        rows = compute_nearest_indices(len(planes), section_height)
        sections = zip(indices, np.stack(pixel_rows, 1), np.stack(label_rows, 1), strict=True)
        for index, pixels, labels in sections:
            size = pixels.shape[1], section_height
            pixels = np.dstack([cv2.resize(band, size) for band in np.moveaxis(pixels, 2, 0)])
            present, labels = np.unique(np.append(0, labels[rows]), return_inverse=True)
            ground_truth = GroundTruth(
                [labels[1:].reshape(size[::-1]).astype(np.int32)], (is_background[present],)
            )
            yield f"{'YX'[axis]} {index}", replace(raster, pixels=pixels, valid=None), ground_truth


def _select_evenly(indices: np.ndarray, max_count: int) -> list[int]:
    step = max(1, math.ceil(len(indices) / max_count))
    return indices[step // 2 :: step].tolist()
