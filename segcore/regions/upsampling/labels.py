"""Entry point for upsampling labels from the working resolution to the source resolution."""

from collections.abc import Sequence

import numpy as np

from segcore.core.bands import Band
from segcore.core.raster import Raster
from segcore.preprocessing.intensity import estimate_normalisation


def upsample_labels(
    labels: np.ndarray,
    raster: Raster,
    bands: Sequence[Band] | None = None,
    intensity_range: Sequence[float] | None = None,
) -> np.ndarray:
    """Resize labels to the source image, aligning their borders with its edges.

    Regions keep their labels and stay connected. Nodata too thin to appear at the working
    resolution may split a region; the additional fragments get new labels.

    Args:
        labels: (height, width) int32 labels at the working resolution.
        raster: The source image.
        bands: Band numbers from 1 or names, or None for all.
        intensity_range: The normalisation range, or None to estimate it.

    Returns:
        Labels of `raster.shape`, 0 on nodata.
    """
    if labels.shape == raster.shape and not _covers_nodata(labels, raster):
        return labels
    # Imported lazily, so that labels already at the source resolution do not load Numba.
    from segcore.regions.upsampling.deformation import resize_labels

    return resize_labels(labels, raster, estimate_normalisation(raster, bands, intensity_range))


def _covers_nodata(labels: np.ndarray, raster: Raster) -> bool:
    """Test for labels on nodata, which arise where `WorkingImage` filled small holes."""
    return raster.valid is not None and bool(labels[~raster.valid].any())
