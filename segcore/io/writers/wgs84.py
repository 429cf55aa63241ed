"""Transformation of outlines from pixel coordinates to WGS84 longitude and latitude.

A polynomial that is fitted to PROJ replaces it wherever the fit is accurate to `MAX_FIT_ERROR`.
PROJ on every vertex adds 0.05 CPU seconds per megapixel at 1,300 regions per megapixel, and 11 s
for a 121-megapixel scene of 301,000 regions. That is 8 to 14% of the 79 s that a whole scene's run
takes.
"""

from contextlib import suppress
from typing import Self

import numpy as np
from numba import njit
from numpy.polynomial.polynomial import polyvander2d

from segcore.core.errors import DataError
from segcore.core.georeferencing import transform_to_wgs84
from segcore.core.raster import Georeference, Shape
from segcore.io.writers.outlines import Outlines

DECIMALS = 10  # of a degree, which is about 0.01 mm
POLYNOMIAL_DEGREE = 6
NODES_PER_AXIS = 24
MAX_FIT_ERROR = 2e-10  # degrees, or about 0.02 mm


class Wgs84Transform:
    """A pixel-to-WGS84 transform whose longitudes are continuous across the image.

    Longitudes continue past 180° east, so the antimeridian splits no region.

    Args:
        georeference: The image's georeference, with a geographic or projected CRS.
        shape: The image's (height, width).
    """

    def __init__(self, georeference: Georeference, shape: Shape) -> None:
        self._georeference, self._central_longitude = georeference, 0.0
        self._size = np.array(shape[::-1], float)  # (width, height)
        self._coefficients: np.ndarray | None = None
        with suppress(DataError):  # the image may extend past the limb, although its regions do not
            centre = self._size[:, None] / 2
            self._central_longitude = transform_to_wgs84(georeference, *centre)[0, 0]
            self._coefficients = self._fit_polynomial()

    @classmethod
    def from_georeference(cls, georeference: Georeference | None, shape: Shape) -> Self | None:
        """Create the transform if the image has a geographic or projected CRS.

        Args:
            georeference: The image's georeference, if any.
            shape: The image's (height, width).

        Returns:
            The transform, or None for an image with no CRS or a local one.
        """
        if georeference is None or georeference.crs is None:
            return None
        from rasterio import CRS

        crs = CRS.from_wkt(georeference.crs)
        return cls(georeference, shape) if crs.is_geographic or crs.is_projected else None

    def transform_outlines(self, outlines: Outlines) -> Outlines:
        """Transform every vertex, with the polynomial if it fits and otherwise with PROJ.

        Args:
            outlines: Outlines in pixel coordinates.

        Returns:
            The outlines with x as longitude and y as latitude, in degrees.
        """
        if self._coefficients is None:
            points = np.column_stack(tuple(self._transform_points(*outlines.points.T)))
        else:
            points = _evaluate_polynomial(self._coefficients, outlines.points, *self._size)
        return outlines.with_points(points.round(DECIMALS, out=points))

    def _transform_points(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        degrees = transform_to_wgs84(self._georeference, x, y)
        degrees[0] -= 360 * np.round((degrees[0] - self._central_longitude) / 360.001)
        return degrees

    def _fit_polynomial(self) -> np.ndarray | None:
        """Fit PROJ's result at Chebyshev nodes, in coordinates from -1 to 1 across the image.

        Returns:
            (2, powers of x, powers of y) coefficients, or None if `MAX_FIT_ERROR` is exceeded.
        """
        nodes = np.cos(np.linspace(0, np.pi, NODES_PER_AXIS))
        x, y = (values.ravel() for values in np.meshgrid(nodes, nodes))
        width, height = self._size
        exact = self._transform_points((x + 1) / 2 * width, (y + 1) / 2 * height).T
        if exact[:, 0].min() < -180.001:  # continue east of 180° instead of west of -180°
            self._central_longitude += 360
            exact[:, 0] += 360
        powers = polyvander2d(x, y, [POLYNOMIAL_DEGREE] * 2)
        coefficients = np.linalg.lstsq(powers, exact)[0]
        if np.abs(powers @ coefficients - exact).max() >= MAX_FIT_ERROR:
            return None
        return np.ascontiguousarray(coefficients.T).reshape(2, POLYNOMIAL_DEGREE + 1, -1)


@njit(cache=True, nogil=True)
def _evaluate_polynomial(
    coefficients: np.ndarray, points: np.ndarray, width: float, height: float
) -> np.ndarray:
    """Return (points, 2) longitudes and latitudes by Horner's method."""
    degrees = np.empty(points.shape)
    for index in range(len(points)):
        x, y = 2 * points[index, 0] / width - 1, 2 * points[index, 1] / height - 1
        for axis in range(2):
            total = 0.0
            for x_power in range(POLYNOMIAL_DEGREE, -1, -1):
                y_sum = 0.0
                for y_power in range(POLYNOMIAL_DEGREE, -1, -1):
                    y_sum = y_sum * y + coefficients[axis, x_power, y_power]
                total = total * x + y_sum
            degrees[index, axis] = total
    return degrees
