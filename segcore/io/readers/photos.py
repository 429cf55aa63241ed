"""Reader for JPEG, PNG, BMP, WebP, GIF, AVIF, PNM and HEIC files, and for Pillow images."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from segcore.core.errors import DataError
from segcore.core.raster import Window
from segcore.io.formats import find_sidecars
from segcore.io.readers.frames import DecodedFrame
from segcore.io.readers.jpeg import decode_jpeg
from segcore.io.readers.stored_image import StoredImage

_PILLOW_PLUGINS = {"PNM": "Ppm", "WebP": "WebP"}  # other plugins have the format's name
_ARRAY_MODES = ("1", "L", "LA", "I", "F", "RGB", "RGBA")

# libpng logs warnings for valid files too, such as every interlaced one.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


@contextmanager
def open_photo(path: Path, format_name: str, indices: bool) -> Iterator[dict[str, StoredImage]]:
    """Open a file in a photo format, with the georeference and mask of its sidecars.

    Args:
        path: The file.
        format_name: Its format, as `identify_format` returns it.
        indices: Whether to read a palette image as indices instead of colours.

    Yields:
        The file's only image, under the empty scene name.
    """
    with path.open("rb") as file:
        stored = (
            _open_heic(file) if format_name == "HEIC" else _open_pillow(file, format_name, indices)
        )
        if not find_sidecars(path) or format_name in ("HEIC", "AVIF"):
            yield {"": stored}
            return
        from segcore.io.readers.gdal import Dataset

        with Dataset(path, format_name) as dataset:
            yield {"": dataset.add_metadata(stored)}


def open_pillow_image(image: Image.Image) -> StoredImage:
    """Wrap the current frame of a Pillow image.

    Args:
        image: An image of any mode.

    Returns:
        The image, with its palette applied and its transparency and orientation declared.
    """
    # Pillow applies a TIFF's orientation on loading, and `size` already reflects it.
    orientation = 1 if image.format == "TIFF" else _read_orientation(image)
    has_plain_alpha = image.format in (None, "TIFF") and image.mode in ("LA", "RGBA")
    return _build_stored_image(
        image.size,
        lambda _: _convert_to_samples(image),
        orientation=orientation,
        is_alpha_certain=not has_plain_alpha,
    )


def _open_pillow(file: BinaryIO, format_name: str, indices: bool) -> StoredImage:
    # `Image.open` would import more plugins and apply Pillow's own size limit.
    plugin = _PILLOW_PLUGINS.get(format_name, format_name.title())
    image = getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")(file)
    header_size, frame_count = file.tell(), getattr(image, "n_frames", 1)
    # All frames need the same bands, and a later one may have more colours or be transparent.
    animation_mode = "LA" if image.mode in ("1", "L", "LA") and format_name != "GIF" else "RGBA"

    def decode_frame(frame_index: int) -> np.ndarray:
        if frame_count > 1:
            image.seek(frame_index)
            return np.asarray(image if image.mode == "I;16" else image.convert(animation_mode))
        if indices and image.mode in ("P", "1"):
            return np.asarray(image)
        file.seek(0)
        if format_name == "PNG":  # Pillow would reduce 16-bit colour to 8 bits
            return imagecodecs.png_decode(file.read())
        if format_name == "PNM" and image.mode != "1":  # Pillow would rescale to the dtype's range
            return _decode_pnm(file.read())
        if format_name == "WebP":  # in half of Pillow's time
            return imagecodecs.webp_decode(file.read())
        if format_name == "JPEG":
            samples = decode_jpeg(file.read(), image.mode, header_size)
            if samples is not None and image.mode != "CMYK":
                return samples
        return _convert_to_samples(image)

    outer_axes = [("T", frame_count)]
    return _build_stored_image(
        image.size, decode_frame, orientation=_read_orientation(image), outer_axes=outer_axes
    )


def _decode_pnm(content: bytes) -> np.ndarray:
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise DataError("the PNM file is damaged or truncated")
    return cv2.cvtColor(samples, cv2.COLOR_BGR2RGB) if samples.ndim == 3 else samples


def _open_heic(file: BinaryIO) -> StoredImage:
    from pi_heif import open_heif

    # Only the primary image is read. libheif applies its orientation.
    image = open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    return _build_stored_image(image.size, lambda _: np.array(image)[:, : image.size[0]])


def _build_stored_image(
    size: tuple[int, int],
    decode_frame: Callable[[int], np.ndarray],
    is_alpha_certain: bool = True,
    **header: Any,
) -> StoredImage:
    def read_frame(position: tuple[int, ...], level: int, window: Window) -> np.ndarray:
        frame_index = position[0] if position else 0  # T is the only outer axis
        return decode_frame(frame_index)[window]

    interpret = partial(_interpret_samples, is_alpha_certain=is_alpha_certain)
    return StoredImage(
        level_shapes=[(size[1], size[0])], read_frame=read_frame, interpret=interpret, **header
    )


def _convert_to_samples(image: Image.Image) -> np.ndarray:
    if image.format == "BMP" and image.mode == "RGBA" and not image.getchannel("A").getbbox():
        image = image.convert("RGB")  # many programs leave the fourth byte at 0
    elif image.has_transparency_data and image.mode not in ("LA", "RGBA", "I;16"):
        image = image.convert("LA" if image.mode[0] in "1L" else "RGBA")
    elif image.mode.split(";")[0] not in _ARRAY_MODES:
        image = image.convert("RGB")
    return np.asarray(image.convert("L") if image.mode == "1" else image)


def _read_orientation(image: Image.Image) -> int:
    try:
        # The base class reads the header alone, where the PNG plugin would decode the pixels.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except SyntaxError:  # viewers ignore a corrupt EXIF block
        return 1


def _interpret_samples(samples: np.ndarray, is_alpha_certain: bool) -> DecodedFrame:
    """Interpret samples as grey or RGB with optional alpha; these formats hold nothing else."""
    band_count = samples.shape[2]
    alpha_band = -1 if band_count in (2, 4) else None
    return DecodedFrame(
        samples, band_count >= 3, alpha_band=alpha_band, is_alpha_certain=is_alpha_certain
    )
