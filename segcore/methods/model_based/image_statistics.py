"""The `survey` stage: the statistics that all tiles of an image share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from segcore.core.bands import Band
from segcore.core.image import Image
from segcore.core.metadata import read_metadata
from segcore.core.raster import Raster, Shape
from segcore.methods.learned.input_channels import compute_colour_statistics
from segcore.methods.model_based.flow_size_estimation import estimate_flow_diameter
from segcore.methods.model_based.size_estimation import (
    PyramidLevel,
    estimate_diameter,
    iter_pyramid_levels,
)
from segcore.models.inputs import convert_to_three_channels, estimate_band_mixing
from segcore.models.model_file import read_model
from segcore.preprocessing.exposure import apply_gamma, estimate_gamma
from segcore.preprocessing.intensity import Normalisation, estimate_normalisation
from segcore.preprocessing.intensity_channels import (
    convert_raster_to_intensities,
    estimate_intensity_mapping,
)
from segcore.preprocessing.working_image import normalise_raster
from segcore.tiling.sampling import ImageSample


@dataclass(frozen=True)
class ImageStatistics:
    """The image-wide parameters that give all tiles the same normalisation and scale."""

    shape: tuple[int, int]  # in source pixels
    plane_count: int
    normalisation: dict[str, Any]  # the fields of a `Normalisation`
    band_mixing: np.ndarray  # from `estimate_band_mixing`
    flow_normalisation: dict[str, Any]  # `normalisation`, adapted to the flow network
    band_weights: np.ndarray  # from `estimate_intensity_mapping`
    gamma: float  # brightens a dark image in whole-image mode
    colours: np.ndarray  # from `compute_colour_statistics`
    bright_colours: np.ndarray  # the same after applying `gamma`
    diameter: float | None  # of the typical object, in source pixels; None for whole-image mode
    metadata: dict[str, Any]  # the fields of an `ImageMetadata`


def compute_image_statistics(
    image: Image,
    size_model_path: Path | None,
    *,
    objects_model: Path | None = None,
    allow_whole_image: bool = True,
    bands: Sequence[Band] | None = None,
    intensity_range: Sequence[float] | None = None,
) -> ImageStatistics:
    """Estimate an image's normalisation, band mixing, exposure and object diameter from a sample.

    Args:
        image: The image.
        size_model_path: The size network's model file, or None.
        objects_model: A model file for `objects`, or None. If it has a flow network, that
            estimates the diameter, and the size network only decides on whole-image mode. Without
            either model, no diameter is estimated.
        allow_whole_image: Whether a photo gets whole-image mode. If False, its parts count as
            objects.
        bands: The setting `bands`, or None for all.
        intensity_range: The fixed (low, high) range in source units, or None to estimate it.
    """
    sample = ImageSample(image)
    normalisation = estimate_normalisation(sample.raster, bands, intensity_range)
    if not (sample.is_whole or intensity_range or all(normalisation.blank)):
        # The sample may have missed the extreme values, which must be compressed and not clipped.
        curves = tuple(replace(curve, outliers=True) for curve in normalisation.curves)
        normalisation = replace(normalisation, curves=curves)
    scale = 1 / sample.reduction if sample.is_whole else 1
    working_image = normalise_raster(sample.raster, normalisation, scale)
    mixing = estimate_band_mixing(working_image)
    lab, valid = convert_to_three_channels(working_image, mixing), working_image.valid

    def convert_raster(raster: Raster) -> np.ndarray:
        return convert_to_three_channels(normalise_raster(raster, normalisation), mixing)

    flow_model = read_model(objects_model, "objects") if objects_model else None
    if flow_model and flow_model.spec.architecture != "flow_unet":
        flow_model = None

    diameter = None
    if size_model_path and (allow_whole_image or not flow_model):
        overviews = (
            [lab]
            if sample.is_whole
            else [convert_raster(sample.read_overview(plane)) for plane in sample.plane_indices]
        )
        diameter = estimate_diameter(
            read_model(size_model_path, "survey").get_network(),
            iter_pyramid_levels(sample, overviews, convert_raster, is_lab=True),
            image.shape,
            allow_whole_image,
        )
    flow_normalisation, band_weights = normalisation, np.zeros((3, 0), np.float32)
    is_watershed_model = objects_model and not flow_model
    if (diameter or not allow_whole_image) and not is_watershed_model:  # else no flow network runs
        flow_normalisation, band_weights = estimate_intensity_mapping(
            sample.raster, normalisation, is_fixed=bool(intensity_range)
        )
    if flow_model and (diameter or not allow_whole_image):
        pyramid = _build_intensity_pyramid(sample, flow_normalisation, band_weights, valid.shape)
        diameter = estimate_flow_diameter(flow_model.get_network(), pyramid) or diameter
    gamma = estimate_gamma(lab[0], valid) if allow_whole_image else 1
    colours = bright_colours = compute_colour_statistics(lab, valid)
    if gamma != 1:
        bright_colours = compute_colour_statistics(apply_gamma(lab, gamma), valid)
    return ImageStatistics(
        shape=image.shape,
        plane_count=image.plane_count,
        normalisation=asdict(normalisation),
        band_mixing=mixing,
        flow_normalisation=asdict(flow_normalisation),
        band_weights=band_weights,
        gamma=gamma,
        colours=colours,
        bright_colours=bright_colours,
        diameter=diameter,
        metadata=read_metadata(image, bands).get_metadata_fields(),
    )


def _build_intensity_pyramid(
    sample: ImageSample, normalisation: Normalisation, band_weights: np.ndarray, shape: Shape
) -> list[PyramidLevel]:
    """Return the flow network's inputs. `shape` is that of the overview of a whole sample."""

    def convert_raster(raster: Raster) -> np.ndarray:
        return convert_raster_to_intensities(raster, normalisation, band_weights, raster.shape)

    overviews = (
        [convert_raster_to_intensities(sample.raster, normalisation, band_weights, shape)]
        if sample.is_whole
        else [convert_raster(sample.read_overview(plane)) for plane in sample.plane_indices]
    )
    return list(iter_pyramid_levels(sample, overviews, convert_raster, is_lab=False))
