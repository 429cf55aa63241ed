"""Recognising images, ground truths and sidecars by file name and by signature."""

import json
import os
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from segcore.core.errors import DataError
from segcore.store.pam import is_statistics_only

# The image suffixes for which GDAL's sidecars are read.
GDAL_SIDECAR_SUFFIXES = frozenset(
    ".bmp .gif .j2k .jfif .jp2 .jpeg .jpg .png .tif .tiff .webp".split()  # noqa: SIM905
)
SCENE_SEPARATOR = "#"  # between a file's name and its scene's, in an image's name
SCENE_SUFFIXES = (
    *(".czi", ".lif", ".lsm", ".nd2"),
    *(".ome.btf", ".ome.tf2", ".ome.tf8", ".ome.tif", ".ome.tiff"),
)
IMAGE_SUFFIXES = GDAL_SIDECAR_SUFFIXES | {
    *(".avif", ".heic", ".heif", ".hif", ".jpe", ".mpo", ".pbm", ".pgm", ".pnm", ".ppm"),
    *(".btf", ".lsm", ".ndpi", ".qptiff", ".stk", ".svs", ".tf2", ".tf8"),  # TIFF by other names
    *(".czi", ".lif", ".nd2", ".dcm", ".dicom", ".fit", ".fits", ".fts", ".mrc", ".mrcs"),
    *(".j2c", ".jpf", ".jpx", ".vrt", ".zarr"),
}
ZARR_METADATA_FILES = ("zarr.json", ".zattrs")
# Image formats that have no reader. Such a file is reported as a failure, and never skipped.
UNSUPPORTED_FORMATS = {
    f".{suffix}": name
    for name, suffixes in {
        "camera RAW": "arw cr2 cr3 crw dng nef nrw orf pef raf rw2 srw",
        "an editor's format": "psb psd xcf",
        "a microscope's format": "dm3 dm4 dv emd ims oib oif oir vsi zvi",
        "a slide scanner's format": "bif isyntax mrxs scn vms",
        "a compressed map format": "ecw sid",
        "an image format": "exr jxl jxr pcx tga",
    }.items()
    for suffix in suffixes.split()
}
VECTOR_SUFFIXES = frozenset({".geojson", ".gpkg", ".json", ".roi", ".shp", ".zip"})
LABEL_SUFFIXES = frozenset({".bmp", ".gif", ".mat", ".npy", ".png", ".tif", ".tiff"})
GROUND_TRUTH_SUFFIXES = LABEL_SUFFIXES | VECTOR_SUFFIXES


_SIGNATURES = {  # byte offset and alternative signatures; the first match wins
    "DICOM": (128, (b"DICM",)),  # its preamble may be a TIFF header
    "JPEG": (0, (b"\xff\xd8\xff",)),
    "PNG": (0, (b"\x89PNG",)),
    "TIFF": (0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    "MRC": (208, (b"MAP ", b"MAP\0")),
    "BMP": (0, (b"BM",)),
    "WebP": (8, (b"WEBP",)),
    "HEIC": (4, (b"ftyp",)),
    "GIF": (0, (b"GIF87a", b"GIF89a")),
    "PNM": (0, tuple(b"P%d%c" % (digit, space) for digit in range(1, 7) for space in b" \t\r\n")),
    "JPEG 2000": (0, (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")),
    "CZI": (0, (b"ZISRAWFILE",)),
    "ND2": (0, (b"\xda\xce\xbe\x0a",)),
    "LIF": (0, (b"\x70\0\0\0",)),
    "FITS": (0, (b"SIMPLE  =",)),
}
# The formats that may lack a signature.
_FORMATS_BY_SUFFIX = {
    ".mrc": "MRC",
    ".mrcs": "MRC",
    ".dcm": "DICOM",
    ".dicom": "DICOM",
    ".vrt": "VRT",
}


def identify_format(path: Path) -> str:
    """Identify an image's format by its signature or, if it has none, by its suffix.

    Args:
        path: A file, or a Zarr directory.

    Returns:
        The format's name, such as "TIFF".
    """
    if path.is_dir():
        return "Zarr"
    with path.open("rb") as file:
        header = file.read(256)
    suffix = path.suffix.lower()
    if not header:
        raise DataError("the file is empty")
    # The suffix comes first, since a RAW file may be a TIFF whose main image is only a preview.
    if suffix in UNSUPPORTED_FORMATS:
        raise DataError(
            f"{suffix} is {UNSUPPORTED_FORMATS[suffix]} that is not read; export it as TIFF"
        )
    matches = (
        name
        for name, (offset, signatures) in _SIGNATURES.items()
        if header.startswith(signatures, offset)
    )
    format_name = next(matches, None)
    if format_name == "HEIC" and any(brand in header[8:48] for brand in (b"avif", b"avis")):
        return "AVIF"
    if suffix == ".nd2" and format_name == "JPEG 2000":  # the format's first version
        return "ND2"
    if suffix in _FORMATS_BY_SUFFIX and format_name in (None, "LIF"):  # LIF's is just 112
        return _FORMATS_BY_SUFFIX[suffix]
    if format_name is None:
        raise DataError("not an image: the content is of no format that segcore reads")
    return format_name


def read_zarr_attributes(directory: Path) -> dict[str, Any]:
    """Read a Zarr group's OME attributes, in any version of Zarr and of OME-Zarr.

    Args:
        directory: The group.

    Returns:
        The attributes; empty if the group has no metadata file.
    """
    for name in ZARR_METADATA_FILES:
        if (directory / name).is_file():
            attributes = json.loads((directory / name).read_bytes())
            attributes = attributes.get("attributes", attributes)
            return attributes.get("ome", attributes)
    return {}


def is_zarr_image(directory: Path) -> bool:
    """Return whether a Zarr group is an image, and not a plate or another container of images.

    Args:
        directory: The group. One with corrupt metadata counts as an image, so that it is reported.
    """
    try:
        return "multiscales" in read_zarr_attributes(directory)
    except ValueError, AttributeError:
        return True


def find_sidecars(path: Path) -> list[Path]:
    """Find the existing sidecars that affect how a file is read.

    Args:
        path: An image or vector file.
    """
    candidates = (path.with_name(name) for name in list_sidecar_names(path.name))
    files = filter(os.path.isfile, candidates)  # pathlib raises on an overlong name
    return [file for file in files if not is_inert_sidecar(file)]


def is_inert_sidecar(path: Path) -> bool:
    """Check whether a sidecar is one that merely viewing a file creates.

    Args:
        path: An existing sidecar.

    Returns:
        True for a statistics-only `.aux.xml` and for a GeoPackage's empty write-ahead log.
    """
    if not path.name.endswith("-wal"):
        return is_statistics_only(path)
    with suppress(OSError):  # SQLite deletes the log when the last connection closes
        return path.stat().st_size == 0
    return True


def find_gdal_attachments(path: Path) -> list[Path]:
    """Find the external masks and overviews that GDAL opens implicitly with a file.

    Args:
        path: A raster file.
    """
    candidates = (Path(f"{path}{suffix}") for suffix in (".msk", ".MSK", ".ovr", ".OVR"))
    return list(filter(os.path.isfile, candidates))


def list_sidecar_names(file_name: str) -> list[str]:
    """List the possible names of the sidecars that hold a mask, nodata value or georeference.

    Args:
        file_name: The name of an image, or of a vector file, whose components are listed.
    """
    path = PurePath(file_name)
    if path.suffix.lower() == ".gpkg":
        return [f"{file_name}-wal"]  # holds saved edits while the file is open
    if path.suffix.lower() == ".shp":
        return [
            path.stem + suffix for lower in _SHAPEFILE_SUFFIXES for suffix in (lower, lower.upper())
        ]
    if path.suffix.lower() not in GDAL_SIDECAR_SUFFIXES:
        return []
    world = [
        suffix for lower in _list_world_suffixes(path.suffix) for suffix in (lower, lower.upper())
    ]
    return [
        *(file_name + suffix for suffix in (".aux.xml", ".msk", ".MSK")),
        *(file_name.removesuffix(path.suffix) + suffix for suffix in (*world, ".prj", ".PRJ")),
    ]


def is_sidecar(file_name: str) -> bool:
    """Return whether a file only describes another. Overviews count, though they are not read.

    Args:
        file_name: The name, in any letter case.
    """
    return file_name.lower().endswith(_SIDECAR_SUFFIXES)


def is_world_file(path: Path) -> bool:
    """Return whether a path has the suffix of a world file, such as `.tfw`.

    Args:
        path: Any path. It need not exist.
    """
    return path.suffix.lower() in _WORLD_SUFFIXES


def _list_world_suffixes(suffix: str) -> list[str]:
    suffix = suffix.lower()
    return [f".{suffix[1]}{suffix[-1]}w", f"{suffix}w", ".wld"]


_SHAPEFILE_SUFFIXES = (".cpg", ".dbf", ".prj", ".shx")
_WORLD_SUFFIXES = {
    world for suffix in GDAL_SIDECAR_SUFFIXES for world in _list_world_suffixes(suffix)
}
_JOURNAL_SUFFIXES = (".gpkg-wal", ".gpkg-shm", ".gpkg-journal")
_SIDECAR_SUFFIXES = (
    ".aux.xml",
    ".msk",
    ".ovr",
    *_JOURNAL_SUFFIXES,
    *_SHAPEFILE_SUFFIXES,
    *_WORLD_SUFFIXES,
)
