"""Size limits for algorithms whose cost can be quadratic in the number of superpixels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from segcore.core.errors import DataError

if TYPE_CHECKING:  # The settings modules import MAX_SUPERPIXELS and must not import NumPy.
    from segcore.preprocessing.working_image import WorkingImage

MAX_SUPERPIXELS = 10_000


def check_image_size(
    image: WorkingImage, *, max_megapixels: float, method_name: str
) -> WorkingImage:
    """Reject an oversized image before its superpixels are computed.

    Args:
        image: The working image.
        max_megapixels: The maximum size of the working image.
        method_name: The name to use in the error message.

    Returns:
        `image`, unchanged.

    Raises:
        DataError: If the image is larger than `max_megapixels`.
    """
    megapixels = image.valid.size / 1e6
    if megapixels > max_megapixels:
        raise DataError(
            f"{method_name} supports at most {max_megapixels:g} megapixels and "
            f"{MAX_SUPERPIXELS:,} superpixels, but the working image has {megapixels:.2f} "
            "megapixels: lower working_megapixels"
        )
    return image


def check_superpixel_count(superpixel_count: int, method_name: str) -> None:
    """Reject an image with more than `MAX_SUPERPIXELS` superpixels.

    Args:
        superpixel_count: The number of superpixels in the image.
        method_name: The name to use in the error message.

    Raises:
        DataError: If the limit is exceeded.
    """
    if superpixel_count > MAX_SUPERPIXELS:
        raise DataError(
            f"{method_name} supports at most {MAX_SUPERPIXELS:,} superpixels, but this image has "
            f"{superpixel_count:,}: lower working_megapixels or make the superpixels larger"
        )
