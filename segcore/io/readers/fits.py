"""FITS reader."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from segcore.core.errors import DataError
from segcore.io.readers import require_instruments_extra
from segcore.io.readers.frames import DecodedFrame
from segcore.io.readers.stored_image import StoredImage, wrap_array


@contextmanager
def open_fits(path: Path) -> Iterator[dict[str, StoredImage]]:
    """Open the first image HDU of a FITS file. Later ones usually hold errors, weights or flags.

    Args:
        path: The file.

    Yields:
        The image under the empty name, with BSCALE and BZERO as its scale and offset.
    """
    with require_instruments_extra("FITS"):
        from astropy.io import fits

    with (
        path.open("rb") as file,
        fits.open(file, memmap=False, do_not_scale_image_data=True) as hdus,
    ):
        hdu = next((hdu for hdu in hdus if hdu.is_image and len(hdu.shape) >= 2), None)
        if hdu is None:
            raise DataError("the FITS file has no image HDU with two or more axes")
        is_rgb = hdu.shape[:-2] == (3,) and "CTYPE3" not in hdu.header
        stored = wrap_array(
            [hdu.section],
            "CYX" if is_rgb else "Q" * (len(hdu.shape) - 2) + "YX",
            interpret=partial(DecodedFrame, rgb=is_rgb),
            nodata=hdu.header.get("BLANK"),
        )
        scales = [float(hdu.header.get("BSCALE", 1))] * stored.band_count
        offsets = [float(hdu.header.get("BZERO", 0))] * stored.band_count
        yield {"": replace(stored, scales=scales, offsets=offsets)}
