"""GDAL's `.aux.xml` sidecars (PAM), without the statistics that viewers cache in them."""

import json
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

PAM_SUFFIX = ".aux.xml"

_IGNORED_ELEMENTS = {"Histograms", "GDALRasterAttributeTable", "CategoryNames"}
# The metadata that GDAL acts on: ESRI's georeferencing, external overviews and a nodata colour.
_RELEVANT_DOMAINS = {"xml:esri", "overviews"}
_RELEVANT_KEYS = {"nodata_values"}
_NUMERIC_ELEMENTS = {"GeoTransform", "NoDataValue", "Offset", "Scale"}


def is_statistics_only(path: Path) -> bool:
    """Check whether a file is a PAM sidecar that has no effect on how its image is read.

    Args:
        path: Any file. It is opened only if its suffix is `.aux.xml`.

    Returns:
        True if it holds only cached data, such as statistics and histograms.
    """
    if not path.name.endswith(PAM_SUFFIX):
        return False
    try:
        return not _list_relevant_elements(path.read_bytes())
    except OSError, ElementTree.ParseError, LookupError, ValueError:
        return False  # the reader reports it


def normalize_pam(content: bytes) -> bytes:
    """Return a canonical form that stays the same when GDAL adds statistics to the file.

    Args:
        content: The bytes of a `.aux.xml` file.

    Returns:
        The georeferencing and band properties, or `content` if it is not well-formed XML.
    """
    try:
        elements = _list_relevant_elements(content)
    except ElementTree.ParseError, LookupError, ValueError:
        return content
    entries = ([band, *map(_normalize_element, element.iter())] for band, element in elements)
    return "\n".join(sorted(map(json.dumps, entries))).encode()


def _list_relevant_elements(content: bytes) -> list[tuple[str, ElementTree.Element]]:
    """Return (band number, element) pairs. The band number is empty for the dataset."""
    elements: list[tuple[str, ElementTree.Element]] = []
    for child in ElementTree.fromstring(content):
        is_band = child.tag == "PAMRasterBand"
        band = child.get("band", "") if is_band else ""
        for element in child if is_band else [child]:
            if element.tag == "Metadata":
                if element.get("domain", "").lower() in _RELEVANT_DOMAINS:
                    elements.append((band, element))
                else:
                    items = (
                        item for item in element if item.get("key", "").lower() in _RELEVANT_KEYS
                    )
                    elements += ((band, item) for item in items)
            elif element.tag not in _IGNORED_ELEMENTS:
                elements.append((band, element))
    return elements


def _normalize_element(element: ElementTree.Element) -> list[object]:
    """GDAL reformats numbers and the CRS whenever it rewrites the file."""
    text = (element.text or "").strip()
    with suppress(ValueError):
        if element.tag in _NUMERIC_ELEMENTS:
            return [element.tag, [float(number) for number in text.split(",")]]
        if element.tag == "SRS":
            from rasterio import CRS

            authority, _, code = text.partition(":")
            crs = CRS.from_epsg(int(code)) if authority == "EPSG" else CRS.from_wkt(text)
            return [element.tag, crs.to_wkt()]
    return [element.tag, sorted(element.items()), text]
