"""The export formats. They are separate from the schema so that jobs need not load pydantic."""

from typing import NamedTuple


class ExportFormat(NamedTuple):
    """How an export's files are named. config/exports.py builds the step that writes them."""

    suffix: str
    is_directory: bool = False  # whether an image's export is a directory of files


COMPARTMENTS = "compartments"  # has a directory of label files for each compartment
EXPORTS = {
    "labels": ExportFormat(".tif"),
    "overlays": ExportFormat(".jpg"),
    "measurements": ExportFormat(".csv"),
    "polygons": ExportFormat(".geojson"),
    "geopackage": ExportFormat(".gpkg"),
    "classes": ExportFormat(".tif"),  # always written if the setting `classes` is used
    "graph": ExportFormat(".graphml"),
    "zarr": ExportFormat(".ome.zarr", is_directory=True),
    "tracks": ExportFormat(".tif"),  # always written if the setting `tracking` is used
    "ctc": ExportFormat("_RES", is_directory=True),
    "geff": ExportFormat(".geff", is_directory=True),
}
