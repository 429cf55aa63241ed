"""Bands that are computed from an image's own bands, pixel by pixel."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from segcore.core.bands import Band, get_band_numbers_by_name, resolve_bands
from segcore.core.errors import DataError, prefix_errors
from segcore.core.expressions import find_name, parse_expression
from segcore.core.image import Image
from segcore.core.raster import Raster, Window
from segcore.core.stains import STAIN_BANDS, separate_stains


def append_derived_bands(image: Image, expressions: Mapping[str, str], stains: str | None) -> Image:
    """Append the stains' optical densities, and then a band for each expression.

    Args:
        image: The image. Expressions receive its values with any scale and offset applied.
        expressions: By band name, an expression of the image's bands and the earlier new ones.
        stains: A key of `STAIN_BANDS`, or None.

    Returns:
        A floating-point image. A pixel at which a new band is undefined is nodata.

    Raises:
        DataError: A name is unknown or already in use, or `stains` is set without 8-bit RGB.
    """
    if stains and not (image.rgb and image.dtype == np.uint8):
        raise DataError(
            "`stains` needs an 8-bit RGB image, whose white is 255; for other images, compute "
            "optical densities with log10 in `derived_bands`"
        )
    new_names = (*(STAIN_BANDS[stains] if stains else ()), *expressions)
    numbers, source_names = get_band_numbers_by_name(image), set[str]()
    available_names = list(numbers)
    for name in new_names:
        if name.casefold() in map(str.casefold, available_names):
            raise DataError(f"the derived band '{name}' has the name of another band")
        with prefix_errors(f"derived_bands.{name}"):
            for variable in parse_expression(expressions.get(name, "0")).names:
                source_names.add(find_name(variable, available_names, "band"))
        available_names.append(name)
    dtype = np.result_type(image.dtype, np.float32)
    scales = image.scales or (1.0,) * image.band_count
    offsets = image.offsets or (0.0,) * image.band_count

    def read_level(plane: int, level: int, window: Window) -> Raster:
        source = image.read_level(plane, level, window) if level else image.read(window, 1, plane)
        pixels = np.empty((*source.shape, image.band_count + len(new_names)), dtype)
        pixels[..., : image.band_count] = source.pixels
        bands = separate_stains(source.pixels, stains) if stains else {}
        for name in source_names & numbers.keys():
            index = numbers[name] - 1
            bands[name] = pixels[..., index] * scales[index] + offsets[index]
        valid = np.ones(source.shape, bool) if source.valid is None else source.valid.copy()
        for index, name in enumerate(new_names, image.band_count):
            if name in expressions:
                bands[name] = parse_expression(expressions[name]).evaluate(bands, "band")
            pixels[..., index] = bands[name]
            is_defined = np.isfinite(pixels[..., index])
            pixels[~is_defined, index] = 0
            valid &= is_defined
        return Raster(pixels, valid, source.rgb)

    return replace(
        image,
        read_level=read_level,
        band_names=(*(image.band_names or ("",) * image.band_count), *new_names),
        scales=(*scales, *(1.0,) * len(new_names)) if image.scales else None,
        offsets=(*offsets, *(0.0,) * len(new_names)) if image.offsets else None,
    )


def extract_band(image: Image, band: Band, setting: str = "bands") -> Image:
    """Return a view of one band of an image.

    Args:
        image: The image.
        band: A band number from 1, or a name.
        setting: The setting that `band` came from, for error messages.
    """
    (number,) = resolve_bands(image, [band], setting)
    selected = slice(number - 1, number)

    def read_level(plane: int, level: int, window: Window) -> Raster:
        source = image.read_level(plane, level, window) if level else image.read(window, 1, plane)
        return Raster(source.pixels[..., selected], source.valid, False)

    return replace(
        image,
        read_level=read_level,
        band_names=image.band_names and image.band_names[selected],
        scales=image.scales and image.scales[selected],
        offsets=image.offsets and image.offsets[selected],
    )
