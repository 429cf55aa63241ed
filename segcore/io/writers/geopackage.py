"""GeoPackage writer for region outlines and measurements, in the image's CRS."""

import warnings
from pathlib import Path

import numpy as np
import pyogrio
import shapely

from segcore.core.errors import DataError
from segcore.core.labels import LabelLayer, LabelPlane, Table
from segcore.io.ogr_paths import alias_path
from segcore.io.writers.outlines import Outlines, trace_outlines

LAYER_NAME = "regions"
MAX_COLUMNS = 1998  # SQLite's limit, minus the key and geometry columns
GEOPACKAGE_VERSION = "1.2"  # newer versions add nothing needed here, and older GIS programs warn


def write_geopackage(path: Path, segmentation: LabelLayer, *, simplify: float = 0) -> None:
    """Write one layer of multipolygons, in pixel coordinates if the image is not georeferenced.

    Args:
        path: The output file.
        segmentation: The measured labels.
        simplify: The simplification tolerance in pixels; 0 follows the pixel edges.
    """
    georeference = segmentation.image.georeference if segmentation.image else None
    crs = georeference.crs if georeference else None
    # A fixed timestamp makes equal regions give identical files.
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2000-01-01T00:00:00.000Z"})

    def encode_batch(batch: Outlines) -> tuple[np.ndarray, np.ndarray]:
        geometries = batch.transform_to_map(georeference).to_geometries()
        return shapely.to_wkb(geometries), batch.labels - 1

    is_created = False
    for plane in segmentation.iter_planes():
        table = _get_attributes(plane)
        for wkb, rows in trace_outlines(plane, encode_batch, simplify=simplify):
            _write_features(path, wkb, table, rows, crs, append=is_created)
            is_created = True
    if not is_created:
        _write_features(path, np.empty(0, object), table, np.empty(0, int), crs, append=False)


def _get_attributes(plane: LabelPlane) -> Table:
    """Return the plane's region table. A volume's has no Z index, which each outline needs."""
    table = plane.regions
    if not plane.layer.is_volume:
        return table
    return {"z": np.full(len(table["label"]), plane.position["z"])} | table


def _write_features(
    path: Path, wkb: np.ndarray, table: Table, rows: np.ndarray, crs: str | None, *, append: bool
) -> None:
    if len(table) > MAX_COLUMNS:
        raise DataError("the image has too many bands for a GeoPackage's columns; export polygons")
    columns = [values[rows] for values in table.values()]
    columns = [values.astype(object) if values.dtype.kind == "U" else values for values in columns]
    try:
        # GDAL warns of a missing CRS, and of the temporary name that an export is written under.
        with warnings.catch_warnings(action="ignore"), alias_path(path) as alias:
            pyogrio.raw.write(
                alias,
                wkb,
                columns,
                list(table),
                layer=LAYER_NAME,
                driver="GPKG",
                geometry_type="MultiPolygon",
                crs=crs,
                append=append,
                dataset_options=None if append else {"VERSION": GEOPACKAGE_VERSION},
            )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(f"the GeoPackage cannot be written: {error}") from error
