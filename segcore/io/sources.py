"""The location of one image's pixels: its files or its array, and its mask."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from segcore.core.errors import UsageError
from segcore.io.band_files import find_sibling_bands
from segcore.io.formats import ZARR_METADATA_FILES
from segcore.io.readers.arrays import resolve_axes
from segcore.store.records import ImageParts, SourceRecord


class FileSeries(NamedTuple):
    """The files that `metadata.pattern` joins."""

    axes: tuple[tuple[str, tuple[str, ...]], ...]  # any of t, z and channel, with their values
    paths: tuple[Path | None, ...]  # in C order of `axes`; None for a missing file


class MosaicMember(NamedTuple):
    """One of the images that `mosaic` joins."""

    source: ImageSource
    box: tuple[int, ...]  # top, left, bottom and right, in the mosaic's pixels


@dataclass(frozen=True)
class ImageSource:
    """The inputs that make up one image.

    Attributes:
        data: A path, an array or a Pillow image.
        scene: One of a file's scenes, by name or by number from 1.
        axes: The axes of an array, such as "ZYX".
        band_files: For each band file, its filename token and its path, or None if it is missing.
        series: Its channel, Z and time files, if it has such.
        mosaic: Its adjacent parts, if it has such.
        mask: A path or an array.
        is_mask_missing: Whether the `mask` directory has no file for this image.
        digest: A hash of all its files, if known. The opened image is then cached.
    """

    data: Any
    scene: str | int | None = None
    axes: str | None = None
    band_files: tuple[tuple[str, Path | None], ...] = ()
    series: FileSeries | None = None
    mosaic: tuple[MosaicMember, ...] = ()
    mask: Any = None
    is_mask_missing: bool = False
    digest: str | None = None

    @property
    def path(self) -> Path | None:
        """The image's path, or None if it is in memory."""
        return Path(self.data) if isinstance(self.data, str | PathLike) else None


def build_source_from_record(directory: Path, record: SourceRecord) -> ImageSource:
    """Build the source of one of a run's images.

    Args:
        directory: The directory that the record's file names are relative to.
        record: The image's record. Its `parts` refer to files by index in `stat_signatures`.
    """
    paths = [directory / name for name in record.stat_signatures]
    return _build_source_from_parts(paths, record.parts or {}, record.digest or None)


def _build_source_from_parts(
    paths: list[Path], parts: ImageParts, digest: str | None
) -> ImageSource:
    def get_path(index: int | None) -> Path | None:
        return None if index is None else paths[index]

    series, members = None, []
    if "series_axes" in parts:
        axes = tuple((name, tuple(values)) for name, values in parts["series_axes"])
        series = FileSeries(axes, tuple(map(get_path, parts["series_files"])))
    for box, indices, member_parts in parts.get("mosaic", ()):
        member = _build_source_from_parts(
            [paths[i] for i in indices], member_parts or ImageParts(), None
        )
        members.append(MosaicMember(member, tuple(box)))
    return ImageSource(
        paths[0].parent if paths[0].name in ZARR_METADATA_FILES else paths[0],
        scene=parts.get("scene"),
        band_files=tuple((token, get_path(index)) for token, index in parts.get("bands", ())),
        series=series,
        mosaic=tuple(members),
        mask=get_path(parts.get("mask")),
        is_mask_missing="mask" in parts and parts["mask"] is None,
        digest=digest,
    )


def build_source_from_arguments(
    image: Any, scene: Any, axes: Any, band_files: list[str] | None, mask: Any
) -> ImageSource:
    """Build a source from the arguments of the Python API.

    Args:
        image: A path, an array, a DataArray or a Pillow image.
        scene: For a path, a scene's name or its number from 1.
        axes: For an array, its axes; None infers them.
        band_files: For a path, the tokens in the names of its band files.
        mask: A path, or an array with Y and X in the same order as `image`.

    Raises:
        UsageError: An argument does not apply to the type of `image`.
    """
    image, mask = (
        Path(value).expanduser() if isinstance(value, str | PathLike) else value
        for value in (image, mask)
    )
    if not isinstance(image, Path):
        if scene is not None or band_files:
            raise UsageError("`scene` and `band_files` need the image as a file's path.")
        if isinstance(image, Image):
            return ImageSource(image, mask=mask)
        axes = resolve_axes(image, axes and str(axes))
        if isinstance(mask, np.ndarray) and mask.ndim > 1 and axes.index("X") < axes.index("Y"):
            mask = mask.swapaxes(0, 1)
        return ImageSource(image, axes=axes, mask=mask)
    if axes:
        raise UsageError("`axes` is for arrays. A file declares its own; see `planes`.")
    names = find_sibling_bands(image, band_files) if band_files else {}
    paths = {token: image.parent / name for token, name in names.items()}
    token_paths = tuple((token, paths.get(token)) for token in band_files or ())
    return ImageSource(image, scene, band_files=token_paths, mask=mask)
