"""GeoTIFF tags for files that tifffile writes, with the whole georeference inside the file."""

from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
from tifffile import TIFF, TiffFile

from segcore.core.errors import DataError
from segcore.core.raster import Georeference

GEO_KEY_TAGS = {"GeoKeyDirectoryTag": "H", "GeoDoubleParamsTag": "d", "GeoAsciiParamsTag": "s"}
MODEL_TYPE_KEY, RASTER_TYPE_KEY, CITATION_KEY = 1024, 1025, 3073
USER_DEFINED, PIXEL_IS_AREA = 32767, 1
MAX_CITATION_BYTES = 2399  # the longest citation that GDAL reads

type Tags = dict[str, tuple[str, Any]]  # by tifffile's tag name: a `struct` format and the values


def build_geotiff_tags(georeference: Georeference) -> Tags:
    """Encode a georeference as TIFF tags.

    Args:
        georeference: The transform and optional CRS.

    Returns:
        The model transform tags, and the CRS as GeoKeys or else as a WKT citation.
    """
    a, b, c, d, e, f = georeference.transform
    tags: Tags = {"ModelTransformationTag": ("d", (a, b, 0, c, d, e, 0, f, *[0] * 7, 1))}
    if b == d == 0 and e < 0 < a:  # north up
        tags = {
            "ModelPixelScaleTag": ("d", (a, -e, 0)),
            "ModelTiepointTag": ("d", (0, 0, 0, c, f, 0)),
        }
    if georeference.crs:
        tags |= _encode_geo_keys(georeference.crs) or _encode_citation_keys(georeference.crs)
    return tags


def has_geo_keys(wkt: str) -> bool:
    """Test whether GDAL stores a CRS inside a GeoTIFF.

    Args:
        wkt: The CRS.

    Returns:
        False for one that GDAL would move to a sidecar, such as a rotated pole.
    """
    return bool(_encode_geo_keys(wkt))


@cache
def _encode_geo_keys(wkt: str) -> Tags:
    """Return the GeoKey tags that GDAL writes for a CRS, or no tags if they do not preserve it."""
    from rasterio import CRS, Affine, MemoryFile

    with MemoryFile() as memory:
        profile = {"height": 1, "width": 1, "count": 1, "dtype": "uint8"}
        memory.open(driver="GTiff", crs=wkt, transform=Affine.scale(2, -2), **profile).close()
        content = memory.read()
    with MemoryFile(content) as memory, memory.open() as dataset:
        stored, expected = dataset.crs, CRS.from_wkt(wkt)
    # Equal PROJ parameters suffice, since GeoKeys omit details such as the axis order.
    if not stored or (stored != expected and stored.to_dict() != expected.to_dict()):
        return {}
    tags: Tags = {}
    with TiffFile(BytesIO(content)) as tiff:
        for tag in tiff.pages.first.tags:
            data_format = GEO_KEY_TAGS.get(tag.name)
            if data_format == "s":  # copied as bytes, since the keys hold byte offsets into it
                tags[tag.name] = "s", content[tag.valueoffset :][: tag.count - 1]
            elif data_format:
                tags[tag.name] = data_format, np.atleast_1d(tag.value).tolist()
    return tags


def _encode_citation_keys(wkt: str) -> Tags:
    """Return tags with the CRS as WKT in a citation, an Esri convention that GDAL reads."""
    citation = _format_citation(wkt)
    keys = [
        *(1, 1, 0, 3),  # the directory's version, and the number of keys
        *(MODEL_TYPE_KEY, 0, 1, USER_DEFINED),
        *(RASTER_TYPE_KEY, 0, 1, PIXEL_IS_AREA),
        *(CITATION_KEY, TIFF.TAGS["GeoAsciiParamsTag"], len(citation), 0),
    ]
    return {"GeoKeyDirectoryTag": ("H", keys), "GeoAsciiParamsTag": ("s", citation)}


def _format_citation(wkt: str) -> bytes:
    """Format a CRS. One above `MAX_CITATION_BYTES` keeps its parameters but not its names."""
    from rasterio import CRS

    citation = f"ESRI PE String = {wkt}|".encode()
    if len(citation) > MAX_CITATION_BYTES and (parameters := CRS.from_wkt(wkt).to_dict()):
        citation = f"ESRI PE String = {CRS.from_dict(parameters).to_wkt()}|".encode()
    if len(citation) > MAX_CITATION_BYTES:
        raise DataError("the image's CRS is too long for a GeoTIFF; reproject the image")
    return citation
