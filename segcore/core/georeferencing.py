"""Conversion of pixel coordinates to map coordinates, to WGS84, and to physical lengths."""

import math
from dataclasses import dataclass

import numpy as np

from segcore.core.errors import DataError
from segcore.core.raster import Georeference, Shape

EQUATOR_RADIUS, FLATTENING = 6_378_137.0, 1 / 298.257223563  # of WGS84; the radius is in metres
MAX_SCALE_ERROR = 0.005  # up to this distortion, as in UTM, a projection's nominal scale is used
# The grid on which a varying scale is evaluated: its spacing in metres, and its nodes per axis.
NODE_SPACING, MAX_NODE_COUNT = 20_000, 129


@dataclass(frozen=True)
class PixelMetric:
    """The physical size of pixels, which may vary over a georeferenced image.

    Attributes:
        unit: "um" or "m".
        tensors: (3, node rows, node columns) metric tensors in `unit`². The components are the dot
            products xx, yy and xy of one-pixel steps along X and Y. The nodes are evenly spaced
            from the first pixel to the last.
        shape: The image's (height, width) in pixels.
    """

    unit: str
    tensors: np.ndarray
    shape: Shape

    @property
    def is_uniform(self) -> bool:
        """Whether all pixels have the same size."""
        return self.tensors[0].size == 1

    def interpolate_metric(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Evaluate the metric tensor at pixel positions.

        Args:
            rows: (n,) row coordinates.
            columns: (n,) column coordinates.

        Returns:
            (3, n) components, or (3, 1) if the metric is uniform.
        """
        if self.is_uniform:
            return self.tensors[:, 0]
        return np.stack([self._interpolate_nodes(nodes, rows, columns) for nodes in self.tensors])

    def compute_pixel_areas(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Compute the area of one pixel at pixel positions.

        Args:
            rows: (n,) row coordinates.
            columns: (n,) column coordinates.

        Returns:
            (n,) areas in `unit`², or (1,) if the metric is uniform.
        """
        xx, yy, xy = self.tensors
        areas = np.sqrt(np.maximum(xx * yy - xy**2, 0))
        return areas[0] if self.is_uniform else self._interpolate_nodes(areas, rows, columns)

    def _interpolate_nodes(
        self, nodes: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        from scipy.ndimage import map_coordinates

        scales = (np.array(nodes.shape) - 1) / np.maximum(np.array(self.shape) - 1, 1)
        return map_coordinates(nodes, scales[:, None] * [rows, columns], order=1, mode="nearest")


def compute_pixel_metric(
    shape: Shape, georeference: Georeference | None, pixel_size: tuple[float, float] | None
) -> PixelMetric | None:
    """Compute the physical size of an image's pixels.

    Args:
        shape: The image's (height, width) in pixels.
        georeference: Its georeference, if any.
        pixel_size: A pixel's (height, width) in µm. It overrides the scale of `georeference`.

    Returns:
        The size in metres for an image with a CRS and otherwise in µm, or None if it is unknown.
    """
    has_crs = bool(georeference and georeference.crs)
    if pixel_size:
        height, width = np.divide(pixel_size, 1e6 if has_crs else 1)
        tensors = _build_tensors(np.array([width, 0]), np.array([0, height]))
        return PixelMetric("m" if has_crs else "um", tensors, shape)
    if not (georeference and has_crs):
        return None
    map_tensors = _compute_map_tensors(shape, georeference)
    return None if map_tensors is None else PixelMetric("m", map_tensors, shape)


def transform_to_crs(
    georeference: Georeference, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Convert pixel coordinates to the image's CRS.

    Args:
        georeference: The image's georeference.
        x: Distances from the image's left edge, in pixels.
        y: Distances from its top edge, of the same shape.

    Returns:
        The map coordinates x and y.
    """
    a, b, c, d, e, f = georeference.transform
    return a * x + b * y + c, d * x + e * y + f


def transform_to_wgs84(georeference: Georeference, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Convert pixel coordinates to WGS84.

    Args:
        georeference: The image's georeference, with a CRS.
        x: Distances from the image's left edge, in pixels.
        y: Distances from its top edge, of the same shape.

    Returns:
        (2, *x.shape) longitudes and latitudes in degrees.

    Raises:
        DataError: The CRS or one of the points cannot be converted.
    """
    from rasterio import warp

    map_x, map_y = transform_to_crs(georeference, x.ravel(), y.ravel())
    try:
        degrees = np.array(warp.transform(georeference.crs, "EPSG:4326", map_x, map_y))
    except MemoryError, OSError:
        raise
    except Exception as error:  # GDAL's errors have no public class
        raise DataError(f"the image's CRS cannot be converted to WGS84: {error}") from error
    if not np.isfinite(degrees).all():
        raise DataError("part of the image has no longitude and latitude in its CRS")
    return degrees.reshape(2, *x.shape)


def _build_tensors(x_step: np.ndarray, y_step: np.ndarray) -> np.ndarray:
    """Build metric tensors from one-pixel steps, whose vector components are on the first axis."""
    products = x_step * x_step, y_step * y_step, x_step * y_step
    return np.stack([np.atleast_2d(product.sum(axis=0)) for product in products])


def _compute_map_tensors(shape: Shape, georeference: Georeference) -> np.ndarray | None:
    """Return the CRS's nominal metric if that is accurate, and otherwise the ellipsoid's."""
    from rasterio import CRS

    crs = CRS.from_wkt(georeference.crs)
    a, b, _, d, e, _ = georeference.transform
    nominal = None
    if not crs.is_geographic:
        nominal = _build_tensors(np.array([a, d]), np.array([b, e])) * crs.units_factor[1] ** 2
    if not (crs.is_geographic or crs.is_projected):  # a local engineering CRS
        return nominal
    try:
        transform_to_wgs84(georeference, *np.array([shape[::-1]]).T / 2)
    except DataError:  # the CRS of another planet
        return nominal
    try:
        coarse = _compute_ellipsoid_tensors(shape, georeference, [3, 3])
        if nominal is not None:
            max_difference = 2 * MAX_SCALE_ERROR * nominal.max()  # tensors are squared lengths
            if np.abs(coarse - nominal).max() < max_difference:
                return nominal
        extents = np.sqrt(coarse[[1, 0]].max(axis=(1, 2))) * shape
        node_counts = [min(2 + int(extent / NODE_SPACING), MAX_NODE_COUNT) for extent in extents]
        return _compute_ellipsoid_tensors(shape, georeference, node_counts)
    except DataError:  # the image extends past the Earth's limb, where the scale is unbounded
        return None


def _compute_ellipsoid_tensors(
    shape: Shape, georeference: Georeference, node_counts: list[int]
) -> np.ndarray:
    """Evaluate the metric on the WGS84 ellipsoid, at `node_counts` rows and columns of nodes."""
    centres = (
        np.linspace(0.5, size - 0.5, count) for size, count in zip(shape, node_counts, strict=True)
    )
    y, x = np.meshgrid(*centres, indexing="ij")
    edge_midpoints = np.stack([x - 0.5, x + 0.5, x, x]), np.stack([y, y, y - 0.5, y + 0.5])
    longitudes, latitudes = np.radians(transform_to_wgs84(georeference, *edge_midpoints))
    left, right, top, bottom = _convert_to_geocentric(longitudes, latitudes).swapaxes(0, 1)
    return _build_tensors(right - left, bottom - top)


def _convert_to_geocentric(longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
    """Convert radians to Earth-centred metres, which have no antimeridian or pole singularity."""
    axis_ratio_squared = math.pow(1 - FLATTENING, 2)
    normal_radius = EQUATOR_RADIUS / np.sqrt(1 - (1 - axis_ratio_squared) * np.sin(latitude) ** 2)
    axis_distance = normal_radius * np.cos(latitude)
    z = normal_radius * axis_ratio_squared * np.sin(latitude)
    return np.stack([axis_distance * np.cos(longitude), axis_distance * np.sin(longitude), z])
