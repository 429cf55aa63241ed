"""Superpixels from a user's function or label file, at the working resolution."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from segcore.core.bands import Band
from segcore.core.image import Image
from segcore.core.raster import check_label_shape
from segcore.io.annotations.label_images import read_label_image
from segcore.methods.function.calls import UserFunction, select_bands
from segcore.preprocessing.resampling import resize_nearest
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.labels import Superpixels, label_components
from segcore.tiling.grid import compute_reduction
from segcore.tiling.sampling import read_reduced


def compute_function_superpixels(
    image: Image, working_image: WorkingImage, function: UserFunction, bands: Sequence[Band] | None
) -> Superpixels:
    """Call a function on the file's pixel values, downsampled to the working resolution.

    Args:
        image: The opened image.
        working_image: Provides the shape and the valid pixels.
        function: The user's function. Its label 0 is a superpixel too.
        bands: Band numbers from 1 or names, or None for all.
    """
    shape = working_image.shape
    pixels = select_bands(read_reduced(image, compute_reduction(image.shape, shape)), bands)
    if pixels.shape[:2] != shape:
        resized = [
            cv2.resize(band.astype(np.float32), shape[::-1], interpolation=cv2.INTER_AREA)
            for band in np.moveaxis(pixels, 2, 0)
        ]
        means = np.dstack(resized)
        pixels = (means if pixels.dtype.kind == "f" else means.round()).astype(pixels.dtype)
    return _convert_to_superpixels(function.compute_labels(pixels), working_image)


def read_superpixels(image: Image, working_image: WorkingImage, source: Path) -> Superpixels:
    """Read a label image, and downsample it to the working resolution.

    Args:
        image: The opened image, whose size the file must have.
        working_image: Provides the shape and the valid pixels.
        source: The label file. Its label 0 is a superpixel too.
    """
    labels = read_label_image(source).regions
    check_label_shape(image.shape, labels, "its superpixel file")
    return _convert_to_superpixels(resize_nearest(labels[:, :], working_image.shape), working_image)


def _convert_to_superpixels(labels: np.ndarray, working_image: WorkingImage) -> Superpixels:
    return Superpixels(label_components((labels + 1) * working_image.valid))
