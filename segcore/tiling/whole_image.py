"""Input and output for the methods that do not use tiles, in bounded memory at any file size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segcore.core.bands import Band
from segcore.core.candidates import Candidates, Selection
from segcore.core.errors import StackError
from segcore.core.image import Image
from segcore.preprocessing.resampling import compute_downscale_factor, scale_shape
from segcore.preprocessing.working_image import WorkingImage, prepare_image
from segcore.regions.upsampling.labels import upsample_labels
from segcore.tiling.grid import compute_reduction
from segcore.tiling.lazy_labels import LazyLabels, UpsampledLabels
from segcore.tiling.sampling import read_reduced


def read_working_image(
    image: Image,
    *,
    megapixels: float | None,
    bands: Sequence[Band] | None = None,
    intensity_range: Sequence[float] | None = None,
) -> WorkingImage:
    """Read and normalise an image, from a pyramid level if it is very large.

    Args:
        image: The image.
        megapixels: The maximum working size, or None for no limit.
        bands: The setting `bands`, or None for all.
        intensity_range: The fixed (low, high) range in source units, or None to estimate it.

    Raises:
        StackError: If the image has several planes.
    """
    if image.plane_count > 1:
        raise StackError(
            f"this method takes one plane, and the image has {image.plane_count}; use `learned` or "
            "`objects`, or set `planes` to max or mean to project Z, or to bands"
        )
    scale = compute_downscale_factor(image.shape, megapixels)
    reduction = compute_reduction(image.shape, scale_shape(image.shape, scale))
    raster = read_reduced(image, reduction)
    working_image = prepare_image(
        raster, bands=bands, intensity_range=intensity_range, megapixels=megapixels
    )
    return replace(working_image, scale=working_image.scale / reduction)


def build_full_size_labels(
    image: Image,
    candidates: Candidates,
    selection: Selection,
    bands: Sequence[Band] | None = None,
    intensity_range: Sequence[float] | None = None,
) -> list[np.ndarray | LazyLabels]:
    """Upsample the selected segmentation to source resolution, for export and scoring.

    Args:
        image: The image, whose edges guide the upsampling.
        candidates: The candidates, at working resolution.
        selection: The selected segmentation.
        bands: As in `read_working_image`.
        intensity_range: As in `read_working_image`.

    Returns:
        A list with the (height, width) labels of the only plane.
    """
    reduction = compute_reduction(image.shape, candidates.base.shape)
    working_labels = selection.lookup.take(candidates.base)
    labels = upsample_labels(working_labels, read_reduced(image, reduction), bands, intensity_range)
    return [labels if reduction == 1 else UpsampledLabels(image, reduction, labels)]
