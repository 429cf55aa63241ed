"""A user's function as a whole method, which labels each plane at full resolution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segcore.core.bands import Band
from segcore.core.candidates import Candidates, Selection
from segcore.core.image import Image
from segcore.core.labels import LabelLayer, create_label_layer
from segcore.core.limits import check_size
from segcore.methods.function.calls import UserFunction, select_bands


@dataclass(frozen=True, kw_only=True)
class FunctionCandidates(Candidates):
    """One candidate for the first plane, in which background is a base region, and the rest."""

    other_planes: np.ndarray  # (planes - 1, height, width) int32 labels
    has_background: bool


def segment_planes(
    image: Image, function: UserFunction, *, bands: Sequence[Band] | None, background: bool
) -> FunctionCandidates:
    """Call a function on each plane.

    Args:
        image: The image. The labels of all its planes must fit the limit on one read.
        function: The user's function.
        bands: Band numbers from 1 or names, or None for all.
        background: Whether the function's label 0 is background, and not a region.

    Returns:
        Each plane's regions numbered 1..N, with 0 on background and nodata.
    """
    check_size(*image.shape, plane_count=image.plane_count, max_megapixels=image.max_megapixels)
    planes = np.empty((image.plane_count, *image.shape), np.int32)
    has_background = False
    for index in reversed(range(image.plane_count)):  # which leaves the first plane's `valid`
        raster = image.read(plane=index)
        valid = np.ones(image.shape, bool) if raster.valid is None else raster.valid
        labels = (function.compute_labels(select_bands(raster, bands)) + (not background)) * valid
        is_used = np.bincount(labels.ravel()) > 0
        is_used[0] = False
        planes[index] = np.cumsum(is_used, dtype=np.int32)[labels]
        has_background |= bool(np.any(valid & (labels == 0)))
    lookup = np.arange(planes[0].max() + 1, dtype=np.int32)
    is_background = valid & (planes[0] == 0)
    base = np.where(is_background, np.int32(len(lookup)), planes[0])
    lookups = np.pad(lookup, (0, int(is_background.any())))[None]
    return FunctionCandidates(
        base, lookups, np.ones(1), other_planes=planes[1:], has_background=has_background
    )


def build_function_layer(
    image: Image, candidates: FunctionCandidates, selection: Selection
) -> LabelLayer:
    """Convert a function's result to a label layer.

    Args:
        image: The image.
        candidates: The result of `segment_planes`.
        selection: The selection of its only candidate.
    """
    planes = [selection.lookup.take(candidates.base), *candidates.other_planes]
    return create_label_layer(planes, image, has_background=candidates.has_background)
