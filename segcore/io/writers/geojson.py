"""GeoJSON (RFC 7946) writer for region outlines, with the properties that QuPath reads."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import orjson

from segcore.core.labels import LabelLayer, LabelPlane
from segcore.io.writers.outlines import Outlines, trace_outlines
from segcore.io.writers.tables import extract_rows
from segcore.io.writers.wgs84 import Wgs84Transform

VERTEX_SPACING = 32  # pixels; a straight edge of the image is a curve in longitude and latitude
MAX_QUPATH_ANNOTATIONS = 1000  # many more slow QuPath down, unlike detections


def write_polygons(path: Path, segmentation: LabelLayer, *, simplify: float = 0) -> None:
    """Write one feature per region, in WGS84 if the image has a geographic or projected CRS.

    Adjacent regions share every vertex, so reprojection opens no gap between them.

    Args:
        path: The output file.
        segmentation: The measured labels.
        simplify: The simplification tolerance in pixels; 0 follows the pixel edges.
    """
    georeference = segmentation.image.georeference if segmentation.image else None
    to_wgs84 = Wgs84Transform.from_georeference(georeference, segmentation.plane_shape)
    spacing = min(VERTEX_SPACING, max(1, max(segmentation.plane_shape) // 16)) if to_wgs84 else None
    coordinate_space = b"wgs84" if to_wgs84 else b"map" if georeference else b"pixel"

    def encode_batch(plane: LabelPlane, batch: Outlines) -> bytes:
        batch = (
            to_wgs84.transform_outlines(batch) if to_wgs84 else batch.transform_to_map(georeference)
        )
        features = _build_features(plane, batch, for_qupath=georeference is None)
        return b",\n".join(
            orjson.dumps(feature, option=orjson.OPT_SERIALIZE_NUMPY) for feature in features
        )

    with path.open("wb") as file:
        file.write(
            b'{"type":"FeatureCollection","coordinate_space":"%s","features":[' % coordinate_space
        )
        separator = b"\n"
        for plane in segmentation.iter_planes():
            for text in trace_outlines(
                plane, partial(encode_batch, plane), spacing=spacing, simplify=simplify
            ):
                file.writelines((separator, text))
                separator = b",\n"
        file.write(b"\n]}\n")


def _build_features(plane: LabelPlane, batch: Outlines, *, for_qupath: bool) -> Iterator[dict]:
    table, position = plane.regions, plane.position
    rings = [batch.points[start:stop] for start, stop in pairwise(batch.rings.tolist())]
    polygons = [rings[start:stop] for start, stop in pairwise(batch.polygons.tolist())]
    rows = extract_rows(table, batch.labels - 1)
    numeric_columns = [name for name, values in table.items() if values.dtype.kind in "iuf"]
    is_annotation = not plane.has_background and plane.frame.region_count <= MAX_QUPATH_ANNOTATIONS
    for row, (start, stop) in zip(rows, pairwise(batch.regions.tolist()), strict=True):
        properties = dict(zip(table, row, strict=True))
        geometry: dict[str, Any] = {"type": "Polygon", "coordinates": polygons[start]}
        if stop - start > 1:
            geometry = {"type": "MultiPolygon", "coordinates": polygons[start:stop]}
        if for_qupath:
            properties |= {
                "objectType": "annotation" if is_annotation else "detection",
                "name": str(properties["label"]),
                "measurements": {name: properties[name] for name in numeric_columns},
            }
            if name := properties.get("class_name") or properties.get("class"):
                properties["classification"] = {"name": str(name)}
            if position:  # QuPath's reader treats undeclared pages as time points
                time = position.get("t", 0 if "z" in position else position["plane"])
                geometry["plane"] = {"c": -1, "z": position.get("z", 0), "t": time}
        yield {"type": "Feature", "properties": properties, "geometry": geometry}
