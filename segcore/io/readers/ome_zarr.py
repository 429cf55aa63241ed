"""Reader for OME-Zarr 0.1 to 0.6 in a local directory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.storage import LocalStore

from segcore.core.errors import DataError
from segcore.core.units import parse_pixel_size, to_micrometres, to_seconds
from segcore.io.formats import read_zarr_attributes
from segcore.io.readers.frames import DecodedFrame
from segcore.io.readers.stored_image import StoredImage, wrap_array

_SUPPORTED_VERSIONS = re.compile(r"0\.[1-6](?!\d)")
_RGB_COLOURS = ["FF0000", "00FF00", "0000FF"]
_GENERIC_CHANNEL_LABEL = re.compile(r"r|g|b|red|green|blue|(channel|ch?)?[\s:_\d]*", re.IGNORECASE)

type Attributes = dict[str, Any]


class SpatialAxis(NamedTuple):
    """An axis other than the channels', with its mapping from indices to coordinates."""

    code: str  # "T", "Z", "Q", "Y" or "X"
    description: Attributes  # its entry in `axes`
    scale: float
    translation: float


@contextmanager
def open_zarr(path: Path) -> Iterator[dict[str, StoredImage]]:
    """Open the first multiscale image of an OME-Zarr group.

    Args:
        path: The group's directory.

    Yields:
        The image, under the empty scene name.

    Raises:
        DataError: The group is not an image, or its version or axes are not supported.
    """
    attributes = read_zarr_attributes(path)
    if not attributes.get("multiscales"):
        raise DataError(
            "the directory is not an OME-Zarr image; for a plate, specify the directory of one "
            "field, and pass a directory of images to `segcore run`"
        )
    multiscale = attributes["multiscales"][0]
    version = str(attributes.get("version") or multiscale.get("version") or "0.4")
    if not _SUPPORTED_VERSIONS.match(version):
        raise DataError(f"OME-Zarr version {version} is not supported; convert it to 0.5 or 0.6")
    axes, transforms = _read_coordinate_system(multiscale)
    axis_codes = "".join(map(_get_axis_code, axes))
    channels = attributes.get("omero", {}).get("channels", ())
    # A LocalStore resolves every path below its root, and never as a URL.
    with LocalStore(path.absolute(), read_only=True) as store:
        levels = [_open_level(store, dataset["path"]) for dataset in multiscale["datasets"]]
        base = levels[0]
        if base.ndim != len(axes) or not {"Y", "X"} <= set(axis_codes):
            raise DataError(
                f"the OME-Zarr axes {[axis['name'] for axis in axes]} must include y and x, "
                f"and match the array shape {base.shape}"
            )
        scales = dict(zip(axis_codes, _multiply_scales(transforms, len(axes)), strict=True))
        units = dict(zip(axis_codes, (axis.get("unit") for axis in axes), strict=True))
        y, x, z = (to_micrometres(scales.get(code), units.get(code)) for code in "YXZ")
        non_spatial = [index for index, code in enumerate(axis_codes) if code not in "YX"]
        chunk_sizes = dict(zip(axis_codes, base.chunks, strict=True))
        is_rgb = base.dtype == np.uint8 and _has_rgb_channels(channels)
        is_rgb = is_rgb and dict(zip(axis_codes, base.shape, strict=True)).get("C") == 3
        stored = wrap_array(
            # A level that is also downsampled along Z has no counterpart of each plane.
            [a for a in levels if all(a.shape[i] == base.shape[i] for i in non_spatial)],
            axis_codes,
            block_shape=(chunk_sizes["Y"], chunk_sizes["X"]),
            thread_safe=True,
            interpret=partial(DecodedFrame, rgb=is_rgb),
            pixel_size=parse_pixel_size(y, x, "um"),
            plane_steps={"Z": z, "T": to_seconds(scales.get("T"), units.get("T"))},
            band_names=[] if is_rgb else [channel.get("label") for channel in channels],
        )
        yield {"": stored}


def read_spatial_axes(attributes: Attributes) -> list[SpatialAxis]:
    """List the axes of an image's full resolution, without the channels'.

    Args:
        attributes: The result of `read_zarr_attributes` for an image that `open_zarr` accepts.
    """
    axes, transforms = _read_coordinate_system(attributes["multiscales"][0])
    scales, translations = np.ones(len(axes)), np.zeros(len(axes))
    for transform in transforms:
        for step in transform.get("transformations", [transform]):
            scales = scales * step.get("scale", 1)
            translations = translations * step.get("scale", 1) + step.get("translation", 0)
    return [
        SpatialAxis(code, {"type": "time" if code == "T" else "space"} | axis, scale, translation)
        for axis, scale, translation in zip(
            axes, scales.tolist(), translations.tolist(), strict=True
        )
        if (code := _get_axis_code(axis)) != "C"
    ]


def _open_level(store: LocalStore, array_path: str) -> zarr.Array:
    array = zarr.open_array(store, path=array_path, mode="r")
    metadata: Any = array.metadata.to_dict()
    # Versions 0.2 and 0.3 nest their chunks in directories, and early writers did not declare it.
    # zarr would find no chunk and return the fill value.
    if metadata.get("dimension_separator") == "." and array.ndim > 1:
        directory = store.root / array.path
        if any((directory / str(index)).is_dir() for index in range(min(array.cdata_shape[0], 64))):
            return zarr.Array.from_dict(array.store_path, metadata | {"dimension_separator": "/"})
    return array


def _read_coordinate_system(multiscale: Attributes) -> tuple[list[Attributes], list[Attributes]]:
    """Return the axes, and the transforms from the full-resolution array to their units."""
    transforms = multiscale["datasets"][0].get("coordinateTransformations", [])
    if systems := multiscale.get("coordinateSystems"):
        # From 0.6, a dataset's transform names its output system, and the transforms of the
        # multiscale lead to further systems.
        output = transforms[0].get("output") if transforms else None
        name = output.get("name") if isinstance(output, dict) else output
        return next((s for s in systems if s["name"] == name), systems[0])["axes"], transforms
    # Up to 0.2 the axes are implicit, and in 0.3 they are strings.
    axes = [{"name": a} if isinstance(a, str) else a for a in multiscale.get("axes", "tczyx")]
    return axes, transforms + multiscale.get("coordinateTransformations", [])


def _get_axis_code(axis: Attributes) -> str:
    name = axis["name"].upper()
    code = {"channel": "C", "time": "T"}.get(axis.get("type", ""))
    return code or (name if name in ("T", "C", "Z", "Y", "X") else "Q")


def _multiply_scales(transforms: list[Attributes], axis_count: int) -> np.ndarray:
    """Return the combined scale of each axis, or NaN if a transform has no inline scale."""
    scales = np.ones(axis_count)
    for transform in transforms:
        if transform.get("type") == "sequence":
            scales *= _multiply_scales(transform["transformations"], axis_count)
        elif transform.get("type") not in ("identity", "translation"):
            scales *= transform.get("scale", np.nan)
    return scales


def _has_rgb_channels(channels: list[Attributes]) -> bool:
    """Return whether the channels are displayed as red, green and blue, and name no stain."""
    colours = [str(channel.get("color")).upper().removeprefix("#") for channel in channels]
    labels = (str(channel.get("label") or "") for channel in channels)
    return colours == _RGB_COLOURS and all(map(_GENERIC_CHANNEL_LABEL.fullmatch, labels))
