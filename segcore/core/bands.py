"""References to bands, which settings give by number or by name."""

from collections.abc import Sequence

from segcore.core.errors import DataError
from segcore.core.expressions import find_name
from segcore.core.image import Image
from segcore.core.raster import Raster

type Band = int | str  # a number from 1, or a name


def get_band_numbers_by_name(image: Image | Raster) -> dict[str, int]:
    """Return the number from 1 of each name by which a band may be referred to.

    Args:
        image: The image or its pixels.

    Returns:
        The bands' own names; "red", "green" and "blue" for a colour image; and "band1", "band2"
        and so on. An earlier one takes precedence.
    """
    band_numbers = range(1, _count_bands(image) + 1)
    numbers: dict[str, int] = {}
    for names in (
        image.band_names or (),
        ("red", "green", "blue") if image.rgb else (),
        [f"band{number}" for number in band_numbers],
    ):
        used_names = {"", *map(str.casefold, numbers)}
        pairs = zip(names, band_numbers, strict=False)
        numbers |= {name: number for name, number in pairs if name.casefold() not in used_names}
    return numbers


def resolve_bands(
    image: Image | Raster, bands: Sequence[Band] | None, setting: str = "bands"
) -> list[int]:
    """Convert references to bands to their numbers.

    Args:
        image: The image or its pixels.
        bands: Band numbers from 1 or names, or None for all bands.
        setting: The setting that `bands` came from, for error messages.

    Returns:
        Band numbers from 1.

    Raises:
        DataError: The image has no such band.
    """
    band_count, numbers = _count_bands(image), get_band_numbers_by_name(image)

    def resolve_band(band: Band) -> int:
        if isinstance(band, str):
            return numbers[find_name(band, numbers, "band")]
        if band <= band_count:
            return band
        if str(band) in numbers:  # a band that is named after its wavelength
            return numbers[str(band)]
        raise DataError(f"`{setting}` asks for band {band}, but the image has {band_count}")

    return [resolve_band(band) for band in bands or range(1, band_count + 1)]


def _count_bands(image: Image | Raster) -> int:
    return image.band_count if isinstance(image, Image) else image.pixels.shape[2]
