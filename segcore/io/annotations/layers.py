"""GeoPackage and shapefile reader."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import shapely

from segcore.core.errors import DataError
from segcore.io.annotations.shapes import Annotation, Shapes
from segcore.io.ogr_paths import alias_path

CLASS_FIELDS = ("classification", "class_name", "class", "name", "label")  # in order of preference


def read_layer(path: Path) -> Shapes:
    """Read the only geometry layer of a file.

    Args:
        path: A GeoPackage, or a shapefile that may be zipped.

    Returns:
        Its features in map space.

    Raises:
        DataError: If the file has no geometry layer, or several.
    """
    import pyogrio

    with alias_path(path) as alias:
        layers = [name for name, geometry_type in pyogrio.list_layers(alias) if geometry_type]
        if len(layers) != 1:
            raise DataError(
                f"{path.name} must hold one layer of shapes, but has {layers or 'none'}"
            )
        with warnings.catch_warnings(action="ignore"):  # about M coordinates or unclosed rings
            metadata, _, wkb, columns = pyogrio.raw.read(alias, layers[0], force_2d=True)
    columns_by_field = dict(zip(metadata["fields"], columns, strict=True))
    names = columns_by_field.get(find_class_field(columns_by_field), np.full(len(wkb), None))
    crs = None if "undefined" in str(metadata["crs"])[:40].lower() else metadata["crs"]
    labels = columns_by_field.get("label", np.full(len(wkb), None))
    rows = zip(shapely.from_wkb(wkb), names.tolist(), labels.tolist(), strict=True)
    annotations = (Annotation(geometry, name, label=label) for geometry, name, label in rows)
    return Shapes.from_annotations(annotations, space="map", crs=crs)


def find_class_field(fields: Iterable[str]) -> str | None:
    """Select the attribute that holds class names.

    Args:
        fields: The features' attribute names.

    Returns:
        The first of `CLASS_FIELDS` among them, ignoring case, or None.
    """
    by_lowercase = {field.lower(): field for field in fields}
    return next((by_lowercase[field] for field in CLASS_FIELDS if field in by_lowercase), None)
