"""GeoJSON reader, including QuPath's object types and planes."""

from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from segcore.core.errors import DataError
from segcore.io.annotations.layers import find_class_field
from segcore.io.annotations.shapes import WGS84, Annotation, PlanePosition, Role, Shapes

QUPATH_FIELDS = ("objectType", "object_type", "isLocked")
# Before version 0.3, QuPath wrote the type as the feature's `id`.
QUPATH_DETECTION_TYPES = ("cell", "detection", "PathCellObject", "PathDetectionObject")

type Feature = dict[str, Any]


def parse_geojson(document: Any) -> Shapes:
    """Convert a GeoJSON document to shapes.

    Args:
        document: A feature collection, feature or geometry, or QuPath's list of features.

    Returns:
        The features that have a geometry.

    Raises:
        DataError: If the document is not GeoJSON.
    """
    if isinstance(document, list):
        document = {"type": "FeatureCollection", "features": document}
    features = [feature for feature in _list_features(document) if feature["geometry"]]
    fields = {field for feature in features for field in feature["properties"]}
    class_field = find_class_field(fields)
    has_planes = any("plane" in feature["geometry"] for feature in features)
    shapes = Shapes.from_annotations(
        Annotation(
            shapely.geometry.shape(feature["geometry"]),
            _get_class_name(feature["properties"].get(class_field)),
            position=_get_position(feature) if has_planes else PlanePosition(),
            label=feature["properties"].get("label"),
        )
        for feature in features
    )
    is_qupath = not fields.isdisjoint(QUPATH_FIELDS)
    if is_qupath:
        is_parent = _find_parents(shapes, features)
        shapes = replace(shapes, roles=np.where(is_parent, Role.PARENT, Role.OBJECT))
    space = document.get("coordinate_space")  # written by segcore's polygon export
    declared_crs = (document.get("crs") or {}).get("properties", {}).get("name")
    crs = WGS84 if space == "wgs84" else declared_crs
    if crs or space == "map":
        return replace(shapes, space="map", crs=crs)
    return shapes if space == "pixel" or is_qupath else replace(shapes, space="unknown")


def _list_features(document: Any) -> list[Feature]:
    """Return the features, each with `geometry` and `properties` members."""
    items = document.get("features", [document]) if isinstance(document, dict) else [document]
    if not all(isinstance(item, dict) and item.keys() & {"type", "geometry"} for item in items):
        raise DataError("the JSON file is not in GeoJSON, LabelMe or COCO format")
    features = (
        item if "geometry" in item or item["type"] == "Feature" else {"geometry": item}
        for item in items
    )
    return [
        {"geometry": None} | feature | {"properties": feature.get("properties") or {}}
        for feature in features
    ]


def _get_class_name(value: Any) -> Any:
    if isinstance(value, dict):  # QuPath's classification
        return value.get("name") or ": ".join(value.get("names", ()))
    return value


def _get_position(feature: Feature) -> PlanePosition:
    plane = feature["geometry"].get("plane", {})  # QuPath omits the first plane
    return PlanePosition(plane.get("z", 0), plane.get("t", 0))


def _find_parents(shapes: Shapes, features: list[Feature]) -> np.ndarray:
    """Flag annotations that contain a detection, or are unclassified and cover several polygons."""
    is_detection = np.array([_get_object_type(item) in QUPATH_DETECTION_TYPES for item in features])
    geometries, candidates = shapes.geometries, np.flatnonzero(~is_detection)
    areas, is_parent = shapely.area(geometries), np.zeros(len(features), bool)
    if not len(candidates):
        return is_parent
    tree = shapely.STRtree(shapely.point_on_surface(geometries))
    outer, inner = tree.query(geometries[candidates], "contains")
    outer = candidates[outer]
    is_child = (shapes.positions[outer] == shapes.positions[inner]).all(axis=1)
    is_child &= (areas[inner] > 0) & (areas[inner] < areas[outer])
    outer, inner = outer[is_child], inner[is_child]
    is_parent[outer[is_detection[inner]]] = True
    is_covered = shapely.covers(shapely.envelope(geometries[outer]), geometries[inner])
    child_counts = np.bincount(outer[is_covered], minlength=len(features))
    return is_parent | ((child_counts > 1) & [name is None for name in shapes.names])


def _get_object_type(feature: Feature) -> Any:
    properties = feature["properties"]
    return properties.get("objectType") or properties.get("object_type") or feature.get("id")
