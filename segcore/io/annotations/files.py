"""Format detection for annotation files."""

import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from segcore.core.errors import DataError
from segcore.io.annotations.coco import CocoIndex
from segcore.io.annotations.geojson import parse_geojson
from segcore.io.annotations.imagej import parse_rois, read_roi_records
from segcore.io.annotations.labelme import parse_labelme
from segcore.io.annotations.layers import read_layer
from segcore.io.annotations.shapes import Shapes
from segcore.io.readers.dispatch import wrap_decoder_errors


def read_shapes(path: Path, image: str | Path | None = None) -> Shapes:
    """Read a GeoJSON, LabelMe, COCO, ImageJ, GeoPackage or shapefile annotation file.

    Args:
        path: The file.
        image: Path of the annotated image, which selects an entry of a COCO file.

    Returns:
        The annotations, in the file's coordinate space.

    Raises:
        DataError: If the file is damaged, or its format is not supported.
    """
    suffix = path.suffix.lower()
    path.open("rb").close()  # GDAL would report a permission error as a damaged file
    with wrap_decoder_errors(suffix, path):
        if suffix not in (".json", ".geojson"):
            records = read_roi_records(path)
            return parse_rois(records) if records else read_layer(path)
        document = _load_document(path)
        if isinstance(document, CocoIndex):
            return document.parse_shapes(image)
        if reason := _explain_unsupported(document):
            raise DataError(reason)
        is_labelme = isinstance(document, dict) and "shapes" in document
        return parse_labelme(document) if is_labelme else parse_geojson(document)


def find_listed_images(path: Path, image_stems: Iterable[str]) -> set[str]:
    """Find the images that a COCO file lists.

    Args:
        path: A JSON file.
        image_stems: Relative paths of the images, without suffixes.

    Returns:
        The listed members of `image_stems`; empty if the file is not readable as COCO.
    """
    document = _try_load_document(path)
    return document.find_listed_images(image_stems) if isinstance(document, CocoIndex) else set()


def explain_unsupported_format(path: Path) -> str | None:
    """Recognise a JSON annotation format that is not supported.

    Args:
        path: A JSON file.

    Returns:
        A message that names the format, or None for any other file.
    """
    return _explain_unsupported(_try_load_document(path))


def _explain_unsupported(document: Any) -> str | None:
    first_item = document[0] if isinstance(document, list) and document else document
    keys = set(first_item) if isinstance(first_item, dict) else set()
    if "data" in keys and keys & {"annotations", "completions", "predictions"}:
        return "Label Studio JSON is not supported; export the project in COCO format"
    if keys >= {"image_id", "category_id"}:
        return (
            "COCO results files are not supported, as they have no image file names; "
            "use a COCO file with `images` and `annotations`"
        )
    return None


def _try_load_document(path: Path) -> Any:
    try:
        with wrap_decoder_errors("JSON", path):
            return _load_document(path)
    except DataError:
        return None


def _load_document(path: Path) -> Any:
    status = path.stat()
    return _parse_document(path, status.st_mtime_ns, status.st_size)


@lru_cache(1)  # one COCO file serves every image
def _parse_document(path: Path, *stat_signature: int) -> Any:
    document = json.loads(path.read_bytes())
    is_coco = isinstance(document, dict) and document.keys() >= {"annotations", "images"}
    return CocoIndex(document) if is_coco else document
