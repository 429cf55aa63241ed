"""COCO instance annotation reader."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import shapely
from shapely import Geometry

from segcore.core.errors import DataError
from segcore.io.annotations.geometry import make_polygon, merge_geometries, vectorise_mask
from segcore.io.annotations.shapes import Annotation, Role, Shapes

SPLIT_NAME = re.compile(r"(train|val|test)(?:ing|id|idation)?[-_]?\d*", re.IGNORECASE)

type Json = dict[str, Any]
type PathParts = tuple[str, ...]  # from the file name up to the outermost directory


class CocoIndex:
    """A COCO document, indexed by image file name and image ID.

    Args:
        document: The parsed JSON, with `images` and `annotations`.
    """

    def __init__(self, document: Json) -> None:
        self.entries = [(_split_path(entry["file_name"]), entry) for entry in document["images"]]
        self.entries_by_stem: dict[str, list[tuple[PathParts, Json]]] = {}
        for parts, entry in self.entries:
            self.entries_by_stem.setdefault(_get_stem(parts[0]), []).append((parts, entry))
        self.directories = _collect_directories(parts for parts, _ in self.entries)
        self.annotations_by_id: dict[Any, list[Json]] = {}
        for annotation in document["annotations"]:
            self.annotations_by_id.setdefault(annotation["image_id"], []).append(annotation)
        self.class_names = {item["id"]: item["name"] for item in document.get("categories", ())}

    def find_listed_images(self, image_stems: Iterable[str]) -> set[str]:
        """Find the images that have an entry.

        Args:
            image_stems: Relative paths of all images, without suffixes.

        Returns:
            Those with an entry of the same stem whose path does not name another image.
        """
        paths = {stem: _split_path(stem) for stem in image_stems}
        image_directories = _collect_directories(paths.values())
        return {
            stem
            for stem, parts in paths.items()
            for entry_parts, _ in self.entries_by_stem.get(parts[0], ())
            if not self._is_other_image(entry_parts, parts, image_directories)
        }

    def parse_shapes(self, image: str | Path | None) -> Shapes:
        """Convert one image's annotations to shapes. Crowds are void.

        Args:
            image: The image's path, or None if the document has a single entry.

        Returns:
            The annotations in pixel space.

        Raises:
            DataError: If no entry or several match, or the annotations are not instances.
        """
        entries = self._match_entries(_split_path(image)) if image else self.entries
        if len(entries) != 1:
            raise DataError(f"the COCO file has {len(entries)} entries for this image; expected 1")
        [(_, entry)] = entries
        annotations = (
            Annotation(
                _build_geometry(annotation),
                self.class_names.get(annotation.get("category_id")),
                Role.VOID if annotation.get("iscrowd") else Role.OBJECT,
            )
            for annotation in self.annotations_by_id.get(entry["id"], ())
        )
        image_shape = entry.get("height"), entry.get("width")
        return Shapes.from_annotations(annotations, shape=image_shape if all(image_shape) else None)

    def _match_entries(self, image: PathParts) -> list[tuple[PathParts, Json]]:
        """Return the entries with the image's stem that share its longest path suffix."""
        if _get_stem(image[0]) not in self.entries_by_stem:  # `cat.jpg.tif` labels `cat.jpg`
            image = (_get_stem(image[0]), *image[1:])
        candidates = self.entries_by_stem.get(_get_stem(image[0]), [])
        entries = [item for item in candidates if not self._is_other_image(item[0], image)]
        if candidates and not entries:
            file_name = candidates[0][1]["file_name"]
            raise DataError(f"the COCO file lists {file_name}, which is in another directory")
        for depth in range(1, len(image) + 1):
            entries = [item for item in entries if item[0][:depth] == image[:depth]] or entries
        return entries

    def _is_other_image(
        self,
        entry: PathParts,
        image: PathParts,
        image_directories: Collection[tuple[int, str]] = (),
    ) -> bool:
        """Whether the innermost directories that differ distinguish two images of one name.

        A difference alone is not enough, since datasets are moved and tools prefix `file_name`.
        """
        for depth, (listed, actual) in enumerate(zip(entry[1:], image[1:], strict=False)):
            if listed != actual:
                splits = {
                    match[1].lower()
                    for name in (listed, actual)
                    if (match := SPLIT_NAME.fullmatch(name))
                }
                return (
                    len(splits) == 2
                    or (depth, actual) in self.directories
                    or (depth, listed) in image_directories
                )
        return False


def _split_path(path: str | Path) -> PathParts:
    return PurePosixPath(str(path).replace("\\", "/")).parts[::-1]


def _get_stem(file_name: str) -> str:
    return PurePosixPath(file_name).stem


def _collect_directories(paths: Iterable[PathParts]) -> set[tuple[int, str]]:
    """Return each directory name with its depth above the file."""
    return {directory for parts in paths for directory in enumerate(parts[1:])}


def _build_geometry(annotation: Json) -> Geometry:
    if "segments_info" in annotation:
        raise DataError("COCO panoptic JSON is not supported; use its PNG label images instead")
    segmentation = annotation.get("segmentation")
    if not segmentation:
        if "bbox" not in annotation:
            raise DataError("a COCO annotation has neither `segmentation` nor `bbox`")
        x, y, width, height = annotation["bbox"]
        return shapely.box(x, y, x + width, y + height)
    if isinstance(segmentation, list):
        return merge_geometries([make_polygon(points) for points in segmentation])
    counts = segmentation["counts"]
    run_lengths = _decompress_run_lengths(counts) if isinstance(counts, str) else counts
    return _vectorise_runs(np.array(run_lengths, np.int64), segmentation["size"][0])


def _vectorise_runs(run_lengths: np.ndarray, height: int) -> Geometry:
    """Trace column-major runs that alternate 0 and 1, allocating only their bounding box."""
    foreground_lengths = run_lengths[1::2]
    skipped_counts = np.cumsum(run_lengths)[1::2] - np.cumsum(foreground_lengths)
    flat_indices = skipped_counts.repeat(foreground_lengths) + np.arange(foreground_lengths.sum())
    if not len(flat_indices):
        return shapely.MultiPolygon()
    x, y = np.divmod(flat_indices, height)
    mask = np.zeros((np.ptp(y) + 1, np.ptp(x) + 1), bool)
    mask[y - y.min(), x - x.min()] = True
    return vectorise_mask(mask, x.min(), y.min())


def _decompress_run_lengths(text: str) -> list[int]:
    """Decode signed varints of five bits per character, each a delta to the run two before."""
    run_lengths: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - ord("0")
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            if code & 16:  # the sign bit
                value -= 1 << shift
            run_lengths.append(value + (run_lengths[-2] if len(run_lengths) > 2 else 0))
            value = shift = 0
    return run_lengths
