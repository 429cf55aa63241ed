"""ImageJ ROI reader."""

import re
from functools import reduce
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import shapely
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi
from shapely import Geometry

from segcore.core.errors import DataError
from segcore.io.annotations.geometry import QUADRANT_SEGMENTS, make_polygon
from segcore.io.annotations.shapes import Annotation, PlanePosition, Shapes

LINE_TYPES = (ROI_TYPE.LINE, ROI_TYPE.FREELINE, ROI_TYPE.POLYLINE, ROI_TYPE.ANGLE)
OVERLAY_SUBTYPES = (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE)  # rectangles that select nothing
STACK_ROI_NAME = re.compile(r"(\d{4,6})-\d{4,6}-\d{4,6}")  # the ROI Manager's slice-y-x
SAMPLES_PER_SPLINE_SEGMENT = 32


def read_roi_records(path: Path) -> list[bytes]:
    """Read the encoded ROIs of a file.

    Args:
        path: Any file.

    Returns:
        The content of a `.roi` file, or of each in a `.zip` archive. Empty for other files.
    """
    if path.suffix.lower() != ".zip":
        return [path.read_bytes()] if path.suffix.lower() == ".roi" else []
    with ZipFile(path) as archive:
        names = (name for name in archive.namelist() if not name.startswith("__MACOSX"))
        return [archive.read(name) for name in names if name.lower().endswith(".roi")]


def parse_rois(records: list[bytes]) -> Shapes:
    """Convert ROIs to shapes, omitting text and image overlays.

    Args:
        records: The content of each `.roi` file.

    Returns:
        The annotations in pixel space, with each ROI's name as its class.
    """
    return Shapes.from_annotations(
        Annotation(_build_geometry(roi), roi.name, position=_get_position(roi))
        for roi in map(ImagejRoi.frombytes, records)
        if roi.subtype not in OVERLAY_SUBTYPES
    )


def _get_position(roi: ImagejRoi) -> PlanePosition:
    """Convert ImageJ's one-based indices, in which 0 means every plane."""
    if roi.c_position or roi.z_position or roi.t_position:
        return PlanePosition(roi.z_position - 1, roi.t_position - 1)
    match = STACK_ROI_NAME.match(roi.name)
    return PlanePosition(page=(roi.position or (int(match[1]) if match else 0)) - 1)


def _build_geometry(roi: ImagejRoi) -> Geometry:
    if roi.roitype == ROI_TYPE.OVAL or (roi.roitype == ROI_TYPE.RECT and roi.rounded_rect_arc_size):
        return _build_rounded_rectangle(roi)
    try:
        paths = roi.coordinates(multi=True)
    except NotImplementedError as error:
        raise DataError(
            f"the composite ROI {roi.name!r} has Bézier curves, which are not supported; "
            "export it as a mask"
        ) from error
    is_line = roi.roitype in LINE_TYPES
    if roi.options & ROI_OPTIONS.SPLINE_FIT and len(paths[0]) > 2:
        paths = [_interpolate_spline(paths[0], is_closed=not is_line)]
    if roi.roitype == ROI_TYPE.POINT:  # points and lines are relative to pixel centres
        return shapely.MultiPoint(paths[0] + 0.5)
    if is_line:
        return shapely.LineString(paths[0] + 0.5)
    polygons = (shapely.make_valid(make_polygon(points)) for points in paths)
    return reduce(shapely.symmetric_difference, polygons)


def _build_rounded_rectangle(roi: ImagejRoi) -> Geometry:
    """Build a rectangle with elliptical corners. An oval is one whose corners meet."""
    if roi.subpixelrect:
        origin, size = np.array([(roi.xd, roi.yd), (roi.widthd, roi.heightd)])
    else:
        origin, size = np.array([(roi.left, roi.top), (roi.right - roi.left, roi.bottom - roi.top)])
    arc_size = size if roi.roitype == ROI_TYPE.OVAL else np.minimum(size, roi.rounded_rect_arc_size)
    unit_circle = shapely.get_coordinates(shapely.Point(1, 1).buffer(1, QUADRANT_SEGMENTS))
    corner_origins = origin + (size - arc_size) * np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    points = corner_origins[:, None] + unit_circle * arc_size / 2
    return shapely.MultiPoint(points.reshape(-1, 2)).convex_hull


def _interpolate_spline(nodes: np.ndarray, is_closed: bool) -> np.ndarray:
    """Sample a cubic spline whose knot spacing is the square root of the node distance."""
    from scipy.interpolate import CubicSpline

    nodes = np.array([*nodes, nodes[0]] if is_closed else nodes, float)
    knot_steps = np.sqrt(np.hypot(*np.diff(nodes, axis=0).T)).clip(0.001)  # as in ImageJ
    knots = np.append(0, np.cumsum(knot_steps))
    spline = CubicSpline(knots, nodes, bc_type="periodic" if is_closed else "natural")
    return spline(np.linspace(0, knots[-1], SAMPLES_PER_SPLINE_SEGMENT * len(knot_steps) + 1))
