"""Interpretation of TIFF samples by their photometric and extra-sample tags."""

from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from segcore.core.errors import DataError
from segcore.io.readers.frames import DecodedFrame

GREYSCALE_MODES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)


def interpret_samples(samples: np.ndarray, page: Any, *, is_intensity: bool) -> DecodedFrame:
    """Apply a page's photometric interpretation to decoded samples.

    Args:
        samples: (height, width, bands), as stored.
        page: The image's key `tifffile.TiffPage`.
        is_intensity: Whether the samples are measured intensities, for which a palette or an
            inversion is only a display setting.

    Returns:
        The samples with their colour model, palette and candidate alpha band.

    Raises:
        DataError: The photometric interpretation is not supported.
    """
    alpha_indices = (
        index - len(page.extrasamples)
        for index, sample_type in enumerate(page.extrasamples)
        if sample_type != EXTRASAMPLE.UNSPECIFIED
    )
    alpha_index = next(alpha_indices, None)
    colour_band_count = samples.shape[2] - len(page.extrasamples)
    mode, palette = page.photometric, None
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)  # decoded to RGB
    is_rgb = mode == PHOTOMETRIC.RGB or (mode == PHOTOMETRIC.YCBCR and is_jpeg)
    if mode == PHOTOMETRIC.SEPARATED and colour_band_count == 4 and samples.dtype.kind == "u":
        samples = np.dstack([_convert_cmyk_to_rgb(samples[..., :4]), samples[..., 4:]])
        is_rgb = True
    elif not is_rgb and mode not in (*GREYSCALE_MODES, PHOTOMETRIC.PALETTE):
        raise DataError(
            f"the TIFF photometric interpretation {getattr(mode, 'name', mode)} is not supported; "
            "save the image as RGB or greyscale"
        )
    elif mode == PHOTOMETRIC.PALETTE and not is_intensity:
        palette = _read_palette(page)
    elif mode == PHOTOMETRIC.MINISWHITE and not is_intensity and samples.dtype.kind in "bu":
        samples = samples.copy()
        samples[..., :alpha_index] ^= samples.dtype.type(2**page.bitspersample - 1)
    return DecodedFrame(
        samples,
        is_rgb and samples.shape[2] >= 3,
        palette=palette,
        alpha_band=alpha_index,
        is_alpha_certain=EXTRASAMPLE.ASSOCALPHA in page.extrasamples or palette is not None,
    )


def _read_palette(page: Any) -> np.ndarray | None:
    """Return the (colours, 3) uint8 palette, or None if it is the identity grey ramp."""
    table = page.colormap.T  # 16-bit by the standard, although some programs write 8-bit values
    palette = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    is_identity = len(palette) == 256 and (np.arange(256) == palette.T).all()
    return None if is_identity else palette


def _convert_cmyk_to_rgb(cmyk: np.ndarray) -> np.ndarray:
    max_value = np.iinfo(cmyk.dtype).max
    brightness = (max_value - cmyk[..., 3:4]).astype(np.uint32)
    rgb = ((max_value - cmyk[..., :3]) * brightness + max_value // 2) // max_value
    return rgb.astype(cmyk.dtype)
