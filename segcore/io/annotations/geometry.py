"""Geometry constructors shared by the annotation readers."""

import numpy as np
import shapely
from numpy.typing import ArrayLike
from rasterio import Affine, features
from shapely import Geometry

QUADRANT_SEGMENTS = 32  # line segments that approximate a quarter circle


def make_polygon(points: ArrayLike) -> Geometry:
    """Build a polygon from its vertices.

    Args:
        points: (x, y) pairs, nested or flat.

    Returns:
        The polygon, or a multipoint if there are fewer than three vertices.
    """
    vertices = np.reshape(points, (-1, 2))
    return shapely.Polygon(vertices) if len(vertices) > 2 else shapely.MultiPoint(vertices)


def merge_geometries(geometries: list[Geometry]) -> Geometry:
    """Combine the parts of one object.

    Args:
        geometries: The parts, which may be invalid or overlap.

    Returns:
        Their union. A single part is returned unchanged.
    """
    if len(geometries) == 1:
        return geometries[0]
    return shapely.union_all(shapely.make_valid(geometries))


def vectorise_mask(mask: np.ndarray, left: int, top: int) -> Geometry:
    """Trace a binary mask along its pixel edges.

    Args:
        mask: (height, width) bool.
        left: Image column of the mask's first column.
        top: Image row of the mask's first row.

    Returns:
        A multipolygon in image pixels.
    """
    outlines = features.shapes(mask.astype(np.uint8), mask, transform=Affine.translation(left, top))
    return shapely.MultiPolygon([shapely.geometry.shape(outline) for outline, _ in outlines])
