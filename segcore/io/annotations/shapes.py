"""Vector annotations, their transformation to pixel coordinates, and their rasterisation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, partial
from math import prod
from typing import Any, Literal, NamedTuple, Self
from unicodedata import normalize

import numpy as np
import shapely
from rasterio import CRS, Affine, features, warp

from segcore.core.errors import DataError
from segcore.core.raster import Georeference

WGS84 = "EPSG:4326"
SEGMENTS_PER_EDGE = 64  # along the image's edge; a straight line in one CRS is a curve in another
UNSPECIFIED = -1  # a plane index that the file does not give


class Role(IntEnum):
    """What the area of an annotation means."""

    OBJECT = 0
    VOID = 1  # excluded from evaluation
    BACKGROUND = 2
    PARENT = 3  # a region that contains objects, and is not an instance itself


class PlanePosition(NamedTuple):
    """Zero-based indices of the plane that an annotation belongs to."""

    z: int = UNSPECIFIED
    t: int = UNSPECIFIED
    page: int = UNSPECIFIED  # index among all planes, for files that name no axis


class Annotation(NamedTuple):
    """One shape as a format's reader returns it."""

    geometry: shapely.Geometry | None
    class_name: Any = None  # text, a number, or None or NaN if missing
    role: Role = Role.OBJECT
    position: PlanePosition = PlanePosition()
    label: Any = None  # the attribute `label`, which segcore's exports have


@dataclass(frozen=True)
class Shapes:
    """A file's annotations, as parallel arrays.

    In pixel space, x runs right and y down from the image's top left corner.
    """

    geometries: np.ndarray  # (n,) Shapely geometries
    names: list[str | None]  # class names
    roles: np.ndarray  # (n,) `Role` values
    positions: np.ndarray  # (n, 3) `PlanePosition` values
    space: Literal["pixel", "map", "unknown"] = "pixel"
    crs: str | None = None  # in map space; None means the image's CRS
    shape: tuple[int, int] | None = None  # (height, width) of the annotated image, if declared
    labels: np.ndarray | None = None  # (n,) the attribute `label`, if it identifies every shape

    @classmethod
    def from_annotations(cls, annotations: Iterable[Annotation], **metadata: Any) -> Self:
        """Collect annotations, omitting those without a geometry.

        Args:
            annotations: The file's annotations in order.
            **metadata: `space`, `crs` and `shape`.

        Returns:
            The annotations, with class names as NFC-normalised text.
        """
        kept = [annotation for annotation in annotations if annotation.geometry is not None]
        return cls(
            np.array([annotation.geometry for annotation in kept], object),
            [_format_class_name(annotation.class_name) for annotation in kept],
            np.array([annotation.role for annotation in kept], int),
            np.array([annotation.position for annotation in kept], int).reshape(-1, 3),
            labels=_collect_labels(kept),
            **metadata,
        )

    def select_subset(self, selected: np.ndarray) -> Self:
        """Filter the annotations.

        Args:
            selected: (n,) bool, True for each annotation to keep.

        Returns:
            The selected annotations in their original order.
        """
        return replace(
            self,
            geometries=self.geometries[selected],
            names=[self.names[index] for index in np.flatnonzero(selected)],
            roles=self.roles[selected],
            positions=self.positions[selected],
            labels=None if self.labels is None else self.labels[selected],
        )

    def count_planes(self, plane_axes: Mapping[str, int]) -> int:
        """Count the planes that these annotations describe.

        Args:
            plane_axes: Length of each of the image's T, Z and Q axes, outermost first.

        Returns:
            The image's plane count, or 1 if no annotation specifies a plane.
        """
        return prod(plane_axes.values()) if (self.positions != UNSPECIFIED).any() else 1

    def match_plane(self, plane: int, plane_axes: Mapping[str, int]) -> np.ndarray:
        """Find the annotations of one plane. Indices on a projected axis are ignored.

        Args:
            plane: Index of the plane.
            plane_axes: Length of each of the image's T, Z and Q axes, outermost first.

        Returns:
            (n,) bool, True where the position is that plane's or is unspecified.

        Raises:
            DataError: If a position lies outside the image's axes.
        """
        matches = np.ones(len(self.names), bool)
        plane_count = self.count_planes(plane_axes)
        if plane_count == 1:
            return matches
        z, t, page = self.positions.T
        current = dict(
            zip(plane_axes, np.unravel_index(plane, [*plane_axes.values()]), strict=True)
        )
        # Each constraint is an axis name, the annotations' indices, the plane's index and a length.
        constraints: list[tuple[str, np.ndarray, Any, int]] = [("plane", page, plane, plane_count)]
        if set(plane_axes) == {"Q"}:  # viewers present undeclared pages as either Z or T
            if z.max() > 0 and t.max() > 0:
                raise DataError("the shapes have Z and T positions, but the image has neither axis")
            constraints.append(("plane", np.maximum(z, t), plane, plane_count))
        else:
            constraints.append(("T", t, current.get("T", 0), plane_axes.get("T", 1)))
            if "Z" in plane_axes:
                constraints.append(("Z", z, current["Z"], plane_axes["Z"]))
        for axis, indices, index, length in constraints:
            if indices.max() >= length:
                raise DataError(
                    f"a shape has {axis} index {indices.max()}, "
                    f"but the image's last is {length - 1}"
                )
            matches &= (indices == index) | (indices == UNSPECIFIED)
        return matches

    def transform_to_pixels(
        self, shape: tuple[int, int], georeference: Georeference | None
    ) -> Self:
        """Transform the geometries to an image's pixel coordinates.

        Args:
            shape: The image's (height, width).
            georeference: The image's georeference, if it has one.

        Returns:
            The same annotations in pixel space.

        Raises:
            DataError: If the declared image size differs, or the CRS cannot be converted.
        """
        if self.shape not in (None, shape):
            raise DataError(
                f"the image is {shape[1]}×{shape[0]} pixels, "
                f"but its shapes were drawn on one of {self.shape[1]}×{self.shape[0]}"
            )
        geometries, crs = self.geometries, self.crs
        if self.space == "pixel" or not len(geometries):
            return replace(self, space="pixel", shape=shape)
        west, south, east, north = shapely.total_bounds(geometries)
        if georeference is None:
            if crs:
                raise DataError("the shapes have a CRS, but the image is not georeferenced")
            if north <= 0:  # QGIS displays an image without a georeference at negative y
                geometries = shapely.transform(geometries, lambda points: points * (1, -1))
        else:
            if self.space == "unknown" and max(-west, east) <= 360 and max(-south, north) <= 90:
                crs = WGS84 if georeference.crs else None
            affine, image_crs = Affine(*georeference.transform), georeference.crs
            if crs and image_crs and CRS.from_user_input(crs) != CRS.from_wkt(image_crs):
                bounds = _compute_padded_bounds(shape, affine)
                geometries = _reproject_geometries(geometries, crs, image_crs, bounds)
            geometries = shapely.transform(geometries, partial(_apply_affine, ~affine))
        return replace(self, geometries=geometries, space="pixel", crs=None, shape=shape)

    def rasterise(
        self, window: tuple[slice, slice] | None = None, values: np.ndarray | None = None
    ) -> np.ndarray:
        """Rasterise the geometries, with smaller ones on top of larger ones.

        A polygon sets the pixels whose centres it covers; a line or point those that it hits.

        Args:
            window: Rows and columns to rasterise; the whole image by default.
            values: (n,) value of each geometry. By default its index plus 1, or 0 if its role
                is background.

        Returns:
            (height, width) int32, with 0 where no geometry lies.
        """
        assert self.space == "pixel" and self.shape, "call `transform_to_pixels` first"
        rows, columns = window or (slice(None), slice(None))
        (top, bottom, _), (left, right, _) = map(slice.indices, (rows, columns), self.shape)
        raster = np.zeros((bottom - top, right - left), np.int32)
        indices = np.sort(self._spatial_index.query(shapely.box(left, top, right, bottom)))
        indices = indices[np.argsort(-shapely.area(self.geometries[indices]), kind="stable")]
        if indices.size and raster.size:
            if values is None:
                pixel_values = (indices + 1) * (self.roles[indices] != Role.BACKGROUND)
            else:
                pixel_values = np.asarray(values)[indices]
            pairs = zip(self.geometries[indices], pixel_values.tolist(), strict=True)
            features.rasterize(pairs, out=raster, transform=Affine.translation(left, top))
        return raster

    @cached_property
    def _spatial_index(self) -> shapely.STRtree:
        return shapely.STRtree(self.geometries)


def _collect_labels(annotations: list[Annotation]) -> np.ndarray | None:
    """Return the annotations' labels if they are distinct positive int32 values, or else None."""
    labels = [annotation.label for annotation in annotations]
    is_valid = all(type(label) is int and 0 < label < 2**31 for label in labels)
    return np.array(labels, np.int32) if is_valid and len(set(labels)) == len(labels) else None


def _format_class_name(value: Any) -> str | None:
    if value is None or value != value or value == "":
        return None
    return f"{value:.15g}" if isinstance(value, float) else normalize("NFC", str(value))


def _apply_affine(affine: Affine, points: np.ndarray) -> np.ndarray:
    return points @ [[affine.a, affine.d], [affine.b, affine.e]] + (affine.c, affine.f)


def _compute_padded_bounds(shape: tuple[int, int], affine: Affine) -> np.ndarray:
    """Return the (west, south, east, north) bounds of the image plus padding, in map units."""
    padding = 1 + max(shape) / SEGMENTS_PER_EDGE
    box = shapely.box(-padding, -padding, shape[1] + padding, shape[0] + padding)
    return shapely.bounds(shapely.transform(box, partial(_apply_affine, affine)))


def _reproject_geometries(
    geometries: np.ndarray, source_crs: str, target_crs: str, bounds: np.ndarray
) -> np.ndarray:
    """Clip to `bounds` and reproject: distant points may lie outside `target_crs`'s domain."""

    def project_points(points: np.ndarray) -> np.ndarray:
        return np.column_stack(warp.transform(source_crs, target_crs, *points.T))

    try:
        west, south, east, north = warp.transform_bounds(target_crs, source_crs, *bounds)
        east += 360 * (east < west)  # across the antimeridian
        shifts = (-360, 0, 360) if CRS.from_user_input(source_crs).is_geographic else (0,)
        boxes = [shapely.box(west + shift, south, east + shift, north) for shift in shifts]
        shapely.prepare(clip_region := shapely.union_all(boxes))
        geometries, outside = geometries.copy(), ~shapely.contains(clip_region, geometries)
        repaired = shapely.make_valid(geometries[outside])
        geometries[outside] = shapely.intersection(repaired, clip_region)
        max_length = max(east - west, north - south) / SEGMENTS_PER_EDGE
        return shapely.transform(shapely.segmentize(geometries, max_length), project_points)
    except MemoryError, OSError:
        raise
    except Exception as error:  # GDAL's errors have no public class
        raise DataError(f"the shapes cannot be converted to the image's CRS: {error}") from error
