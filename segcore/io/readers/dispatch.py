"""Selection of a reader by file signature, and conversion of decoder errors to `ReadError`."""

import errno
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segcore.core.errors import DataError, ReadError, format_unknown_name
from segcore.core.raster import Window
from segcore.io.formats import identify_format
from segcore.io.readers.stored_image import StoredImage


def open_file(path: Path, scene: str | int | None = None, *, indices: bool = False) -> StoredImage:
    """Open an image file without decoding its pixels.

    Args:
        path: The file, or an OME-Zarr directory.
        scene: A scene's name or one-based index. Required if the file has several scenes.
        indices: Whether a palette image must be read as indices instead of colours.

    Returns:
        The image. Its readers are safe to call from any thread or forked process.
    """
    file = _FileHandle(path, scene, indices)
    stored = file.get_image()
    readers: dict[str, Any] = {
        name: partial(file.call_reader, name)
        for name in ("read_frame", "read_mask", "read_nodata_mask")
        if getattr(stored, name)
    }
    return replace(stored, **readers)


def list_scene_names(path: Path) -> list[str]:
    """List the scenes of a multi-scene file.

    Args:
        path: The file.

    Returns:
        The scene names, or an empty list if the file holds a single image.
    """
    format_name = identify_format(path)
    with wrap_decoder_errors(format_name, path):
        if format_name == "TIFF":
            from segcore.io.readers.tiff import count_declared_images

            if count_declared_images(path) < 2:  # the usual case, and ten times as fast to detect
                return []
        with _open_scenes(path, format_name, indices=False) as scenes:
            return list(scenes) if len(scenes) > 1 else []


@contextmanager
def wrap_decoder_errors(format_name: str, path: Path) -> Iterator[None]:
    """Convert decoder exceptions to `ReadError`. Memory, import and system I/O errors propagate.

    Args:
        format_name: The file's format, for the message.
        path: The file. Its directory is removed from the message.
    """
    try:
        yield
    except MemoryError, ImportError:
        raise
    except DataError as error:
        raise ReadError(str(error)) from error
    except Exception as error:
        # Decoders raise OSError too, with no errno, or EINVAL for a seek to a corrupt offset.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        # rasterio puts GDAL's message in the chained exception.
        root_error = error.__cause__ if "previous exception" in str(error) else error
        cause = (
            str(root_error).replace(str(path.absolute()), path.name).strip() or type(error).__name__
        )
        raise ReadError(f"damaged or unsupported {format_name} file: {cause}") from error


class _FileHandle:
    """A file that stays open while referenced. Each process opens it, as forks share offsets."""

    def __init__(self, path: Path, scene: str | int | None, indices: bool) -> None:
        self.path, self.scene, self.indices = path, scene, indices
        self.format_name = identify_format(path)
        self._images_by_pid: dict[int, StoredImage] = {}
        self._exit_stack, self._lock = ExitStack(), threading.Lock()
        weakref.finalize(self, self._exit_stack.close)

    def get_image(self) -> StoredImage:
        if os.getpid() not in self._images_by_pid:
            with wrap_decoder_errors(self.format_name, self.path):
                scenes = self._exit_stack.enter_context(
                    _open_scenes(self.path, self.format_name, self.indices)
                )
            self._images_by_pid[os.getpid()] = _select_scene(scenes, self.scene)
        return self._images_by_pid[os.getpid()]

    def call_reader(
        self, reader_name: str, position: tuple[int, ...], level: int, window: Window
    ) -> np.ndarray:
        with self._lock:
            stored = self.get_image()
        lock = nullcontext() if stored.thread_safe else self._lock
        with lock, wrap_decoder_errors(self.format_name, self.path):
            return getattr(stored, reader_name)(position, level, window)


def _select_scene(scenes: dict[str, StoredImage], scene: str | int | None) -> StoredImage:
    names = list(scenes)
    if not names:
        raise DataError("the file holds no image; it may be truncated")
    if scene is None and len(names) > 1:
        raise DataError(
            f"the file holds {len(names)} scenes or pages of separate images; save each on its "
            f"own or, in Python, choose one with scene=1 to {len(names)}"
        )
    if scene is None or (isinstance(scene, int) and 0 < scene <= len(names)):
        return scenes[names[(scene or 1) - 1]]
    if scene not in scenes:
        raise DataError(format_unknown_name("scene", scene, names))
    return scenes[str(scene)]


def _open_scenes(
    path: Path, format_name: str, indices: bool
) -> AbstractContextManager[dict[str, StoredImage]]:
    """Open a file's images by scene name, importing only the library that its format needs."""
    match format_name:
        case "TIFF":
            from segcore.io.readers.tiff import open_tiff

            return open_tiff(path)
        case "JPEG 2000" | "VRT":
            from segcore.io.readers.gdal import open_raster

            return open_raster(path, format_name)
        case "Zarr":
            from segcore.io.readers.ome_zarr import open_zarr

            return open_zarr(path)
        case "CZI":
            from segcore.io.readers.czi import open_czi

            return open_czi(path)
        case "DICOM":
            from segcore.io.readers.dicom import open_dicom

            return open_dicom(path)
        case "FITS":
            from segcore.io.readers.fits import open_fits

            return open_fits(path)
        case "LIF":
            from segcore.io.readers.lif import open_lif

            return open_lif(path)
        case "MRC":
            from segcore.io.readers.mrc import open_mrc

            return open_mrc(path)
        case "ND2":
            from segcore.io.readers.nd2 import open_nd2

            return open_nd2(path)
        case _:
            from segcore.io.readers.photos import open_photo

            return open_photo(path, format_name, indices)
