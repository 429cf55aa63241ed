"""GDAL-based reading of JPEG 2000 and VRT, and of any file's georeference, nodata and mask."""

import os
import re
import shutil
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self

import affine
import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioIOError

from segcore.core.errors import DataError
from segcore.core.raster import Georeference, Shape, Window, get_window_shape
from segcore.io.formats import find_gdal_attachments, find_sidecars, is_world_file
from segcore.io.readers.frames import DecodedFrame
from segcore.io.readers.stored_image import FrameReader, StoredImage
from segcore.io.readers.vrt import sanitize_vrt

_DRIVERS = {"TIFF": "GTiff", "JPEG 2000": "JP2OpenJPEG"}  # other drivers have the format's name
_GDAL_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # the directory may contain 100,000 files
    "GDAL_GEOREF_SOURCES": "PAM,INTERNAL,WORLDFILE",  # only the files that `find_sidecars` lists
    "GDAL_CACHEMAX": 192 * 2**20,
    "GDAL_NUM_THREADS": "1",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",  # in addition to the checks in `_open_handle`
}
_OPEN_LOCK = threading.Lock()  # `catch_warnings` replaces the process-wide warning filters
_NON_UTF8_BYTE = re.compile("[\udc80-\udcff]")  # as `os.fsdecode` escapes it
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


@contextmanager
def open_raster(path: Path, format_name: str) -> Iterator[dict[str, StoredImage]]:
    """Open a file whose pixels GDAL decodes.

    Args:
        path: The file.
        format_name: "JPEG 2000" or "VRT".

    Yields:
        The file's only image, under the empty scene name.
    """
    with Dataset(path, format_name) as dataset:
        with dataset.acquire_handle() as handle:
            factors = (1, *handle.overviews(1))
            level_shapes = [(-(-handle.height // f), -(-handle.width // f)) for f in factors]
            palette = None
            if handle.colorinterp[0] == ColorInterp.palette:
                palette = np.array([*handle.colormap(1).values()], np.uint8)[:, :3]
            # A raw JPEG 2000 codestream cannot declare its colour space.
            is_rgb = format_name == "JPEG 2000" and handle.dtypes == ("uint8",) * 3
            stored = StoredImage(
                level_shapes=level_shapes,
                read_frame=dataset.create_frame_reader(level_shapes),
                sample_count=handle.count,
                block_shape=handle.block_shapes[0],
                thread_safe=True,
                interpret=partial(DecodedFrame, rgb=is_rgb, palette=palette),
            )
        yield {"": dataset.add_metadata(stored)}


class Dataset:
    """A pool of GDAL handles to one file, with one handle for each concurrent reader.

    Args:
        path: The file.
        format_name: Its format, as `identify_format` returns it.
    """

    def __init__(self, path: Path, format_name: str) -> None:
        self._alias_directories: list[str] = []
        self._owner_pid = os.getpid()
        self._format_name, self._sidecars = format_name, find_sidecars(path)
        self._decoder_applies_palette = format_name not in ("TIFF", "JPEG 2000", "VRT")
        self._idle_handles: list[rasterio.DatasetReader] = []
        for sidecar in self._sidecars:
            sidecar.open("rb").close()  # GDAL silently ignores a sidecar without read permission
        try:
            is_vrt = format_name == "VRT"
            self._dataset_name = (
                sanitize_vrt(path, self._validate_source) if is_vrt else self._alias_path(path)
            )
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the handles and remove any temporary links."""
        for handle in self._idle_handles:
            handle.close()
        if os.getpid() == self._owner_pid:  # a forked child must not remove its parent's links
            for directory in self._alias_directories:
                shutil.rmtree(directory, ignore_errors=True)

    @contextmanager
    def acquire_handle(self) -> Iterator[rasterio.DatasetReader]:
        """Yield a handle for the exclusive use of the calling thread."""
        with rasterio.Env(**_GDAL_OPTIONS):
            with _OPEN_LOCK:
                if self._idle_handles:
                    handle = self._idle_handles.pop()
                else:
                    handle = _open_handle(self._dataset_name, self._format_name)
            try:
                yield handle
            finally:
                self._idle_handles.append(handle)

    def add_metadata(self, stored: StoredImage) -> StoredImage:
        """Add the metadata that GDAL reads from the file and its sidecars.

        Args:
            stored: The image as its decoder describes it.

        Returns:
            A copy with the georeference, mask, nodata value, band names, scales and offsets.
        """
        with self.acquire_handle() as handle:
            metadata = self._describe_mask(handle, stored) | self._describe_nodata(handle, stored)
            metadata["interpret"] = partial(_interpret_bands, stored.interpret, handle.colorinterp)
            transform = handle.transform
            if transform.is_identity:
                transform = self._read_world_file()
            if transform:
                crs = handle.crs or self._read_prj_file()
                georeference = Georeference(crs.to_wkt() if crs else None, tuple(transform)[:6])
                # The transform refers to the pixels as stored, so the orientation tag is ignored.
                metadata |= {"georeference": georeference, "orientation": 1}
            if any(handle.descriptions):
                metadata["band_names"] = handle.descriptions
            if any(handle.offsets) or set(handle.scales) != {1}:
                metadata |= {"scales": handle.scales, "offsets": handle.offsets}
            return replace(stored, **metadata)

    def create_frame_reader(self, level_shapes: Sequence[Shape]) -> FrameReader:
        """Return a function that decodes windows with GDAL.

        Args:
            level_shapes: The (height, width) of each pyramid level.

        Returns:
            A `FrameReader` that returns (height, width, bands) arrays.
        """

        def read_frame(_: tuple[int, ...], level: int, window: Window) -> np.ndarray:
            with self.acquire_handle() as handle:
                options = _get_read_options(handle, level_shapes[level], window)
                if len(set(handle.dtypes)) == 1:
                    return np.moveaxis(handle.read(**options), 0, 2)
                options["out_dtype"] = np.result_type(*handle.dtypes)
                return np.dstack([handle.read(band, **options) for band in handle.indexes])

        return read_frame

    def _alias_path(self, path: Path) -> Path:
        """Return `path`, or a temporary link to it if it is not UTF-8, which rasterio requires."""
        path = path.absolute()
        if not _NON_UTF8_BYTE.search(str(path)):
            return path
        directory = tempfile.mkdtemp(prefix="segcore-")
        self._alias_directories.append(directory)
        files = {path, *find_sidecars(path), *find_gdal_attachments(path)}
        aliases = {file: Path(directory, _NON_UTF8_BYTE.sub("_", file.name)) for file in files}
        for file, alias in aliases.items():
            alias.symlink_to(file)
        return aliases[path]

    def _validate_source(self, source: Path | str, format_name: str) -> Path | str:
        """Check that GDAL opens a VRT source, and return its dataset name."""
        dataset_name = self._alias_path(source) if isinstance(source, Path) else source
        with rasterio.Env(**_GDAL_OPTIONS), _OPEN_LOCK:
            _open_handle(dataset_name, format_name).close()
        return dataset_name

    def _describe_mask(self, handle: rasterio.DatasetReader, stored: StoredImage) -> dict[str, Any]:
        """Return `read_mask` if the file has a mask band, combined with the decoder's own mask."""
        flags = handle.mask_flag_enums
        # A band without flags has a mask of its own.
        bands = [band for band in handle.indexes if not flags[band - 1]]
        if flags[0] == [MaskFlags.per_dataset]:
            bands.append(1)

        def read_mask(position: tuple[int, ...], level: int, window: Window) -> np.ndarray:
            masks = [stored.read_mask(position, level, window)] if stored.read_mask else []
            with self.acquire_handle() as handle:
                options = _get_read_options(handle, stored.level_shapes[level], window)
                masks += [handle.read_masks(band, **options) > 0 for band in bands]
            return reduce(np.logical_and, masks)

        return {"read_mask": read_mask} if bands else {}

    def _describe_nodata(
        self, handle: rasterio.DatasetReader, stored: StoredImage
    ) -> dict[str, Any]:
        """Return `nodata` if one value applies to all bands, and otherwise `read_nodata_mask`."""
        if handle.colorinterp[0] == ColorInterp.palette and self._decoder_applies_palette:
            return {}
        # NODATA_VALUES is a colour key: GDAL masks the pixels that match it in all bands.
        has_colour_key = set(handle.mask_flag_enums[0]) == {MaskFlags.per_dataset, MaskFlags.nodata}
        values = {
            band: handle.nodatavals[band - 1]
            for band, colour in zip(handle.indexes, handle.colorinterp, strict=True)
            if colour != ColorInterp.alpha or band == 1
        }
        is_uniform = len(set(map(repr, values.values()))) == 1  # repr makes NaN equal to itself
        if is_uniform and not has_colour_key:
            return {"nodata": handle.nodata}
        values = {band: value for band, value in values.items() if value is not None}
        # A colour is nodata only if all its components match; otherwise one band is sufficient.
        combine = np.logical_or if handle.colorinterp[:3] == _RGB else np.logical_and

        def read_nodata_mask(_: tuple[int, ...], level: int, window: Window) -> np.ndarray:
            with self.acquire_handle() as handle:
                options = _get_read_options(handle, stored.level_shapes[level], window)
                if has_colour_key:
                    return handle.read_masks(1, **options) > 0
                return reduce(combine, (handle.read(b, **options) != v for b, v in values.items()))

        return {"read_nodata_mask": read_nodata_mask}

    def _read_world_file(self) -> rasterio.Affine | None:
        """Read a world file that GDAL ignores: that of a WebP, or one with a byte order mark."""
        for sidecar in filter(is_world_file, self._sidecars):
            try:
                return affine.loadsw(sidecar.read_text("utf-8-sig", "replace"))
            except ValueError as error:
                message = (
                    f"{sidecar.name} is not a valid world file of six numbers; repair or remove it"
                )
                raise DataError(message) from error
        return None

    def _read_prj_file(self) -> rasterio.CRS | None:
        """Read the CRS from an Esri .prj file, which GDAL ignores."""
        for sidecar in self._sidecars:
            if sidecar.suffix.lower() == ".prj":
                try:
                    return rasterio.CRS.from_wkt(sidecar.read_text("utf-8-sig", "replace").strip())
                except CRSError as error:
                    message = f"{sidecar.name} does not contain a CRS in WKT; repair or remove it"
                    raise DataError(message) from error
        return None


def _open_handle(dataset_name: Path | str, format_name: str) -> rasterio.DatasetReader:
    """Open a dataset if its masks and overviews are local TIFFs; GDAL would follow URLs in them."""
    for attachment in find_gdal_attachments(dataset_name) if isinstance(dataset_name, Path) else ():
        try:
            _open_handle(attachment, "TIFF").close()
        except RasterioIOError as error:
            message = f"{attachment.name} is not a valid TIFF file; repair or remove it"
            raise DataError(message) from error
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        handle = rasterio.open(dataset_name, driver=_DRIVERS.get(format_name, format_name.upper()))
    if "OVERVIEW_FILE" in map(str.upper, handle.tags(ns="OVERVIEWS")):
        handle.close()
        raise DataError("the metadata item OVERVIEW_FILE is not supported; remove it")
    return handle


def _get_read_options(
    handle: rasterio.DatasetReader, level_shape: Shape, window: Window
) -> dict[str, Any]:
    """Return the `read` arguments for a level's window; `out_shape` selects the overview."""
    (top, bottom), (left, right) = (
        (span.start * size / level_size, span.stop * size / level_size)
        for span, size, level_size in zip(window, handle.shape, level_shape, strict=True)
    )
    source_window = rasterio.windows.Window(left, top, right - left, bottom - top)
    return {"window": source_window, "out_shape": get_window_shape(window)}


def _interpret_bands(
    interpret: Callable[[np.ndarray], DecodedFrame],
    colours: tuple[ColorInterp, ...],
    samples: np.ndarray,
) -> DecodedFrame:
    """Apply the decoder's `interpret`, then GDAL's colour interpretation of the bands."""
    frame = interpret(samples)
    has_same_bands = len(colours) == frame.samples.shape[2]
    if frame.alpha_band is None and has_same_bands and ColorInterp.alpha in colours[1:]:
        frame = replace(frame, alpha_band=colours.index(ColorInterp.alpha))
    return replace(frame, rgb=frame.rgb or colours[:3] == _RGB)
