"""LabelMe reader."""

from base64 import b64decode
from io import BytesIO
from typing import Any

import numpy as np
import shapely
from shapely import Geometry

from segcore.io.annotations.geometry import (
    QUADRANT_SEGMENTS,
    make_polygon,
    merge_geometries,
    vectorise_mask,
)
from segcore.io.annotations.shapes import Annotation, Role, Shapes

RESERVED_LABELS = {"__ignore__": Role.VOID, "_background_": Role.BACKGROUND}


def parse_labelme(document: dict[str, Any]) -> Shapes:
    """Convert a LabelMe document to shapes.

    Args:
        document: The parsed JSON.

    Returns:
        One annotation per shape, or per group of shapes with equal `label` and `group_id`.
    """
    groups: dict[tuple[str, Any], list[Geometry]] = {}
    for index, shape in enumerate(document["shapes"]):
        group_id = (index,) if shape.get("group_id") is None else shape["group_id"]
        groups.setdefault((shape["label"], group_id), []).append(_build_geometry(shape))
    annotations = []
    for (label, _), geometries in groups.items():
        role = RESERVED_LABELS.get(label, Role.OBJECT)
        class_name = None if role == Role.VOID else label
        annotations.append(Annotation(merge_geometries(geometries), class_name, role))
    image_shape = document.get("imageHeight"), document.get("imageWidth")
    return Shapes.from_annotations(annotations, shape=image_shape if all(image_shape) else None)


def _build_geometry(shape: dict[str, Any]) -> Geometry:
    points = np.array(shape["points"], float)
    match shape.get("shape_type"):
        case "rectangle":
            return shapely.MultiPoint(points).envelope
        case "circle":
            radius = float(np.hypot(*points[1] - points[0]))
            return shapely.Point(points[0]).buffer(radius, QUADRANT_SEGMENTS)
        case "line" | "linestrip":
            return shapely.LineString(points)
        case "point" | "points":
            return shapely.MultiPoint(points)
        case "mask":
            from PIL import Image

            mask = np.asarray(Image.open(BytesIO(b64decode(shape["mask"]))).convert("L")) > 0
            return vectorise_mask(mask, *points[0].astype(int))
    return make_polygon(points)
