"""The axes and metadata of an `xarray.DataArray`, by the CF conventions and those of rioxarray."""

import sys
from typing import Any

import numpy as np

from segcore.core.errors import DataError
from segcore.core.raster import Georeference
from segcore.core.units import parse_pixel_size, to_micrometres, to_seconds

_AXIS_BY_DIMENSION = {
    name: axis
    for axis, names in {
        "X": "x lon longitude easting col cols column columns width",
        "Y": "y lat latitude northing row rows height",
        "Z": "z depth slice",
        "T": "t time frame",
        "C": "c s channel channels band bands wavelength variable rgb",
    }.items()
    for name in names.split()
}
# Only in `attrs`: xarray moves a value to `encoding` once it has replaced it by NaN.
_NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "fill_value", "nodata", "nodatavals")
_SPACING_TOLERANCE = 0.05  # of a step; float32 coordinates are rounded


def is_data_array(value: object) -> bool:
    """Test for an `xarray.DataArray` without importing xarray.

    Args:
        value: Any object.

    Returns:
        Whether `value` is a DataArray.
    """
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray)


def get_dimension_axes(array: Any) -> list[str | None]:
    """Map dimension names to axes.

    Args:
        array: An `xarray.DataArray`.

    Returns:
        For each dimension, a letter of "TZCYX", or None if its name is not recognised.
    """
    return [_AXIS_BY_DIMENSION.get(str(name).lower()) for name in array.dims]


def read_metadata(array: Any, axes: str) -> dict[str, Any]:
    """Read the nodata value, spacing, georeference, band names, scale and offset.

    Args:
        array: An `xarray.DataArray`.
        axes: One letter of "TZCYX" for each of its dimensions.

    Returns:
        Fields of `StoredImage`, with lengths in µm and times in seconds.
    """
    dimensions = dict(zip(axes, array.dims, strict=True))
    coordinates = {axis: array[name] for axis, name in dimensions.items() if name in array.coords}
    steps = {axis: _get_step(values) for axis, values in coordinates.items() if axis != "C"}
    spacing = {
        axis: _convert_step(step, coordinates[axis], axis) for axis, step in steps.items() if step
    }
    band_count = array.shape[axes.index("C")] if "C" in axes else 1
    nodata_values = (array.attrs.get(name) for name in _NODATA_ATTRIBUTES)
    nodata = next((value for value in nodata_values if value is not None), None)
    return {
        "nodata": None if nodata is None else np.ravel(nodata).tolist()[0],
        "georeference": _read_georeference(array, coordinates, steps),
        "pixel_size": parse_pixel_size(spacing.get("Y"), spacing.get("X"), "um"),
        "plane_steps": {axis: spacing.get(axis) for axis in "TZ"},
        "band_names": _read_band_names(array, coordinates.get("C")),
        "scales": np.resize(array.attrs.get("scale_factor", 1), band_count).tolist(),
        "offsets": np.resize(array.attrs.get("add_offset", 0), band_count).tolist(),
    }


def _get_step(coordinate: Any) -> float | None:
    """The signed step of an evenly spaced coordinate: in its own units, or seconds for dates."""
    values = np.asarray(coordinate)
    if len(values) < 2 or values.dtype.kind not in "iufmM":
        return None
    is_time = values.dtype.kind in "mM"
    values = (values - values[0]) / np.timedelta64(1, "s") if is_time else values.astype(float)
    expected, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    return float(step) if np.abs(values - expected).max() < _SPACING_TOLERANCE * abs(step) else None


def _convert_step(step: float, coordinate: Any, axis: str) -> float | None:
    unit = "s" if coordinate.dtype.kind in "mM" else coordinate.attrs.get("units")
    return (to_seconds if axis == "T" else to_micrometres)(abs(step), unit)


def _read_georeference(
    array: Any, coordinates: dict[str, Any], steps: dict[str, float | None]
) -> Georeference | None:
    name = array.attrs.get("grid_mapping") or array.encoding.get("grid_mapping") or "spatial_ref"
    mapping = array.coords[name].attrs if name in array.coords else {}
    crs = mapping.get("crs_wkt") or mapping.get("spatial_ref") or array.attrs.get("crs")
    if not crs:
        return None
    from rasterio import CRS

    try:
        wkt = CRS.from_user_input(crs).to_wkt()
    except ValueError as error:
        raise DataError(f"the DataArray's CRS is invalid: {error}") from error
    # Coordinates are pixel centres. They follow slicing, which leaves `GeoTransform` outdated.
    if (x_step := steps.get("X")) and (y_step := steps.get("Y")):
        left = float(coordinates["X"][0]) - x_step / 2
        top = float(coordinates["Y"][0]) - y_step / 2
        return Georeference(wkt, (x_step, 0.0, left, 0.0, y_step, top))
    if "GeoTransform" in mapping and not coordinates.keys() & {"X", "Y"}:  # a rotated grid
        c, a, b, f, d, e = map(float, mapping["GeoTransform"].split())
        return Georeference(wkt, (a, b, c, d, e, f))
    return None


def _read_band_names(array: Any, coordinate: Any) -> list[str]:
    if coordinate is not None and coordinate.dtype.kind in "OUT":
        return [str(name) for name in coordinate.to_numpy()]
    descriptions = array.attrs.get("long_name")  # rioxarray's, one for each band
    return list(descriptions) if isinstance(descriptions, tuple | list) else []
