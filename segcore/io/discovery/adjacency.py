"""Finding the georeferenced images that adjoin on one pixel grid, for the setting `mosaic`."""

import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from segcore.core.errors import DataError, UsageError
from segcore.io.discovery.file_series import (
    MOSAIC_NAME_SUFFIX,
    list_pattern_columns,
    match_image_name,
)
from segcore.io.discovery.scanning import Listing, get_stem, get_suffix
from segcore.io.images import open_image
from segcore.io.sources import build_source_from_record
from segcore.store.records import SourceRecord

MAX_GRID_OFFSET = 0.01  # in pixels; coordinates in files are rounded
MAX_OVERLAP = 0.9  # of both images; beyond it they are two dates or bands of one scene

type Boxes = dict[str, list[int]]  # by image name: top, left, bottom and right, in pixels


def group_mosaics(images: Listing, pattern: re.Pattern[str]) -> None:
    """Replace each set of adjacent images by one, named `<first>_mosaic`.

    Args:
        images: The listing, which is modified in place.
        pattern: `metadata.pattern`. Only images with equal metadata are joined.

    Raises:
        UsageError: Two images of one mosaic show the same area.
    """
    groups: dict[Hashable, dict[str, SourceRecord]] = {}
    for name in images.stat_signatures:
        record = SourceRecord(images.get_files(name), "", images.parts.get(name))
        match = match_image_name(pattern, name, record.stat_signatures)
        metadata = tuple(match and match[column] for column in list_pattern_columns(pattern))
        groups.setdefault(metadata, {})[name] = record
    single_names = set(images.stat_signatures)
    for records in groups.values():
        for boxes in list(iter_adjacent_sets(images.root, records)):
            files: dict[str, str] = {}
            members, file_indices = [], dict[str, int]()
            for name, box in boxes.items():
                record = records[name]
                indices = [
                    file_indices.setdefault(file, len(file_indices))
                    for file in record.stat_signatures
                ]
                members.append([box, indices, record.parts])
                files |= record.stat_signatures
                del images.stat_signatures[name]
            first_name = next(iter(boxes))
            name = f"{get_stem(first_name)}{MOSAIC_NAME_SUFFIX}{get_suffix(first_name)}"
            is_name_taken = any(name in group for group in groups.values())
            images.add_composite(first_name if is_name_taken else name, files, mosaic=members)
            single_names -= boxes.keys()
    if single_names:
        images.notes.append(
            f"mosaic: {len(single_names)} images, such as {min(single_names)}, were segmented "
            "alone. None adjoins them with the same CRS, pixel grid, bands and metadata."
        )


def iter_adjacent_sets(directory: Path, records: Mapping[str, SourceRecord]) -> Iterator[Boxes]:
    """Yield each set of two or more images that are connected by shared edges or overlaps.

    Args:
        directory: The directory that the records' file names are relative to.
        records: The files of each image. Unreadable images are omitted.

    Yields:
        The images' boxes, relative to the top left corner of the set.

    Raises:
        UsageError: Two images of one set show the same area.
    """
    for grid in _place_on_grids(directory, records):
        names, boxes = np.array(list(grid), object), np.array(list(grid.values()))
        polygons = shapely.box(*boxes.T)
        first, second = shapely.STRtree(polygons).query(polygons, "intersects")
        shared, areas = (
            shapely.intersection(polygons[first], polygons[second]),
            shapely.area(polygons),
        )
        is_repeat = shapely.area(shared) > MAX_OVERLAP * np.maximum(areas[first], areas[second])
        is_link = (shapely.length(shared) > 0) & ~is_repeat
        links = coo_array((is_link[is_link], (first[is_link], second[is_link])), (len(names),) * 2)
        components = connected_components(links, directed=False)[1]
        is_conflict = is_repeat & (first < second) & (components[first] == components[second])
        for index in np.flatnonzero(is_conflict):
            raise UsageError(
                f"mosaic: {names[first[index]]} and {names[second[index]]} show the same area. "
                "Join them with band_files, or separate dates by a group of metadata.pattern."
            )
        for component in np.flatnonzero(np.bincount(components) > 1):
            selected = boxes[components == component]
            selected -= np.tile(selected[:, :2].min(axis=0), 2)
            yield dict(zip(names[components == component], selected.tolist(), strict=True))


def _place_on_grids(directory: Path, records: Mapping[str, SourceRecord]) -> list[Boxes]:
    """Group the images by CRS, pixel grid and bands, with boxes in the pixels of each grid."""
    grids: dict[Hashable, list[tuple[np.ndarray, Boxes]]] = {}
    for name, record in records.items():
        with suppress(DataError, OSError, ImportError):  # reported when the image is read
            image = open_image(build_source_from_record(directory, record))
            if not image.georeference or Affine(*image.georeference.transform).is_degenerate:
                continue
            layout = image.band_count, image.dtype, image.scales, image.offsets, image.stack_axes
            candidates = grids.setdefault((image.georeference.crs, image.band_names, layout), [])
            transform = np.reshape([*image.georeference.transform, 0, 0, 1], (3, 3))
            height, width = image.shape
            corners = np.array([[0, width, 0], [0, 0, height], [1, 1, 1]])
            for inverse, boxes in [*candidates, (np.linalg.inv(transform), {})]:
                offsets = (inverse @ transform @ corners - corners)[:2]
                left, top = np.rint(offsets[:, 0]).astype(int).tolist()
                if np.abs(offsets - [[left], [top]]).max() <= MAX_GRID_OFFSET:
                    if not boxes:
                        candidates.append((inverse, boxes))
                    boxes[name] = [top, left, top + height, left + width]
                    break
    return [boxes for candidates in grids.values() for _, boxes in candidates]
