"""Validation of a VRT as a mosaic of local image files, and listing of its source files.

GDAL opens whatever a VRT references, including URLs, databases and code. It therefore receives
only a sanitised copy of the XML, in which each source is a validated absolute path.
"""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

from segcore.core.errors import DataError, prefix_errors
from segcore.io.formats import find_gdal_attachments, find_sidecars, identify_format

SOURCE_FORMATS = ("TIFF", "JPEG 2000", "JPEG", "PNG", "BMP", "WebP", "GIF", "VRT")
MAX_NESTING_DEPTH = 4
# GDAL ignores letter case, and treats an attribute like an element of the same name.
_FORBIDDEN_NAMES = {"subclass", "sourcedataset", "openoptions", "arraysource", "group"}
_SOURCE_TAG = "sourcefilename"

# Takes a file or a nested VRT's XML, and its format name. Returns the GDAL dataset name.
type SourceValidator = Callable[[Path | str, str], Path | str]


def sanitize_vrt(path: Path, validate_source: SourceValidator, depth: int = 0) -> str:
    """Return a VRT's XML with each source replaced by a validated local dataset.

    Args:
        path: The VRT file.
        validate_source: Called once for each distinct source; raises to reject it.
        depth: The number of VRTs that enclose this one.

    Returns:
        XML that GDAL can open as a dataset name. Nested VRTs are inlined.

    Raises:
        DataError: The VRT is not a plain mosaic of local files in `SOURCE_FORMATS`.
    """
    if depth > MAX_NESTING_DEPTH:
        raise DataError(f"VRTs are nested more than {MAX_NESTING_DEPTH} levels deep, or in a cycle")
    root = _parse_vrt(path)
    sanitize_source = cache(partial(_sanitize_source, path, validate_source, depth))
    for element in root.iter():
        _check_allowed(element)
        if element.tag.lower() == _SOURCE_TAG:
            dataset_name = sanitize_source(element.text or "")
            element.clear()
            element.attrib, element.text = {"relativeToVRT": "0"}, dataset_name
    return ElementTree.tostring(root, "unicode")


def list_vrt_members(path: Path) -> list[Path]:
    """List the local files that a VRT depends on, skipping any VRT that cannot be parsed.

    Args:
        path: The VRT file.

    Returns:
        The real paths of its direct and nested sources, with their sidecars, masks and overviews.
    """
    dependencies: dict[Path, None] = {}
    root_path = path.resolve()
    queue = deque([root_path])
    while queue:
        vrt_path = queue.popleft()
        with suppress(DataError, OSError):
            elements = _parse_vrt(vrt_path).iter()
            names = dict.fromkeys(e.text or "" for e in elements if e.tag.lower() == _SOURCE_TAG)
            for source in filter(None, (_resolve_source(name, vrt_path) for name in names)):
                if source not in dependencies and source != root_path:
                    dependencies |= dict.fromkeys(
                        [source, *find_sidecars(source), *find_gdal_attachments(source)]
                    )
                    if source.suffix.lower() == ".vrt":
                        queue.append(source)
    return list(dependencies)


def _parse_vrt(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(path.read_bytes())
    except (ElementTree.ParseError, LookupError) as error:
        raise DataError(f"damaged VRT file {path.name}: {error}") from error


def _check_allowed(element: ElementTree.Element) -> None:
    attributes = {key.lower() for key, value in element.items() if value != "VRTSourcedRasterBand"}
    names = {element.tag.lower(), *attributes}
    if names & _FORBIDDEN_NAMES or _SOURCE_TAG in attributes or "{" in element.tag:
        raise DataError(
            "only plain mosaic VRTs are supported, not warped or derived ones; "
            "convert the file with gdal_translate"
        )


def _resolve_source(name: str, vrt_path: Path) -> Path | None:
    # Relative to the VRT's directory even where GDAL would use the arbitrary working directory.
    source = os.path.realpath(vrt_path.resolve().parent / name.strip())
    return Path(source) if os.path.isfile(source) else None  # noqa: PTH113 (name may be too long)


def _sanitize_source(
    vrt_path: Path, validate_source: SourceValidator, depth: int, name: str
) -> str:
    source = _resolve_source(name, vrt_path)
    if source is None:
        raise DataError(f"the VRT source {name} is missing, or is not a local file")
    with prefix_errors(f"the VRT source {source.name}"):
        format_name = identify_format(source)
        if format_name not in SOURCE_FORMATS:
            raise DataError(f"{format_name} is not supported in a VRT; convert the file to TIFF")
        is_nested = format_name == "VRT"
        dataset_name = sanitize_vrt(source, validate_source, depth + 1) if is_nested else source
        return str(validate_source(dataset_name, format_name))
