"""The limits on an image's size, which are checked from its header."""

from segcore.core.errors import DataError
from segcore.core.raster import BANDS_PER_PIXEL, count_megapixels

MAX_IN_MEMORY_MEGAPIXELS = 250  # of one read
MAX_IMAGE_MEGAPIXELS = 20_000  # of all planes together
MAX_BANDS = 10_000
MAX_PLANES = 100_000


def resolve_size_limits(max_megapixels: float | str) -> tuple[float, float]:
    """Return the limits in megapixels on one read, and on the whole image.

    Args:
        max_megapixels: "auto" for the defaults, or a number that replaces both.
    """
    if isinstance(max_megapixels, str):
        return MAX_IN_MEMORY_MEGAPIXELS, MAX_IMAGE_MEGAPIXELS
    return max_megapixels, max_megapixels


def check_size(
    height: int, width: int, band_count: int = 1, plane_count: int = 1, *, max_megapixels: float
) -> None:
    """Raise `DataError` if an image is empty or exceeds a limit.

    Args:
        height: In pixels.
        width: In pixels.
        band_count: At most `MAX_BANDS`.
        plane_count: At most `MAX_PLANES`.
        max_megapixels: The limit on all planes together, as `count_megapixels` counts them.
    """
    if height * width * band_count * plane_count <= 0:
        raise DataError("the image has no pixels")
    for count, limit, noun in (band_count, MAX_BANDS, "bands"), (plane_count, MAX_PLANES, "planes"):
        if count > limit:
            raise DataError(f"{count:,} {noun} are above the limit of {limit:,}; split the file")
    megapixels = plane_count * count_megapixels(height, width, band_count)
    if megapixels <= max_megapixels:
        return
    factors = []
    if band_count > BANDS_PER_PIXEL:
        factors.append(f"{band_count} bands")
    if plane_count > 1:
        factors.append(f"{plane_count} planes")
    size = f"{width} × {height} pixels"
    if factors:
        size += f" in {' and '.join(factors)} counts as {round(megapixels, 2):g} megapixels, which"
    raise DataError(
        f"{size} is above the limit of {max_megapixels:g} megapixels; "
        "raise `max_megapixels` if there is memory and time for it"
    )
