"""Ground truth from label images, MATLAB files and vector annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from segcore.core.errors import DataError
from segcore.core.image import Image
from segcore.core.label_maps import LabelMap
from segcore.core.labels import LabelPlane, create_label_layer
from segcore.core.lazy_sequence import LazySequence
from segcore.core.raster import Georeference, check_label_shape
from segcore.io.annotations.label_images import (
    LabelImage,
    LabelSource,
    build_foreground_lookup,
    encode_colour,
    read_label_planes,
)
from segcore.io.annotations.matlab import is_matlab, read_label_maps
from segcore.io.formats import VECTOR_SUFFIXES
from segcore.io.sources import ImageSource
from segcore.regions.run_length_maps import (
    apply_lookup,
    build_label_map,
    compute_label_areas,
    label_map_components,
)
from segcore.regions.run_lengths import RunLengths

MIN_ANTIALIASED_VALUES = 12  # a mask with no more distinct values is never rejected

# One annotator's regions, numbered from 1 with void as 0, and a background flag for each label.
type FlaggedRegions = tuple[LabelMap, np.ndarray]


@dataclass(frozen=True)
class Canvas:
    """The image onto which vector annotations are rasterised."""

    shape: tuple[int, int]  # (height, width)
    georeference: Georeference | None = None
    name: str | Path | None = None  # its path, which selects an entry of a COCO file
    plane_axes: Mapping[str, int] = field(default_factory=dict)  # as in `Image`


@dataclass(frozen=True)
class GroundTruth:
    """One plane's ground truth from each annotator. The background, label 0, is a region too."""

    regions: Sequence[LabelMap]  # per annotator: regions from 1, void as 0
    is_background: tuple[np.ndarray, ...]  # per annotator: a flag for each label from 0
    # Per annotator, each label's stored value. None if the values do not identify regions.
    values: tuple[np.ndarray, ...] | None = None

    @cached_property
    def maps(self) -> np.ndarray:
        """All label maps in memory, as (annotators, height, width)."""
        return np.stack([labels[:, :] for labels in self.regions])

    @cached_property
    def instances(self) -> GroundTruth:
        """The same ground truth, with binary masks split into connected components."""
        is_binary = [np.count_nonzero(~flags[1:]) == 1 for flags in self.is_background]
        if not any(is_binary):
            return self
        annotators = zip(self.regions, self.is_background, is_binary, strict=True)
        return _combine_annotators(
            [
                _split_binary_mask(regions, flags) if needs_split else (regions, flags)
                for regions, flags, needs_split in annotators
            ]
        )

    def extract_objects(self, index: int = 0) -> LabelPlane:
        """Convert one annotator's instances to a segmentation.

        Args:
            index: Index of the annotator.

        Returns:
            Objects as 1..N and background as 0. Void pixels are not valid.
        """
        regions, is_background = self.instances.regions[index], self.instances.is_background[index]
        has_void = compute_label_areas(regions)[0]
        valid = apply_lookup(regions, np.arange(len(is_background)) > 0) if has_void else None
        labels = apply_lookup(regions, build_foreground_lookup(is_background))
        return create_label_layer(
            labels, has_background=bool(is_background.any()), valid=valid
        ).get_plane(0)


def read_ground_truth(*sources: LabelSource, **options: Any) -> GroundTruth:
    """Read the ground truth of the first plane.

    Args:
        *sources: Files or label arrays.
        **options: `void`, `classes` and `canvas`, as for `read_ground_truth_planes`.

    Returns:
        The first item of `read_ground_truth_planes`.
    """
    return read_ground_truth_planes(*sources, **options)[0]


def read_ground_truth_planes(
    *sources: LabelSource,
    void: int | None = None,
    classes: bool = False,
    canvas: Canvas | None = None,
) -> Sequence[GroundTruth]:
    """Read ground truth lazily, plane by plane. Label 0 is background unless it is `void`.

    Args:
        *sources: Files or label arrays, each from one or more annotators.
        void: The grey level, or colour as 0xRRGGBB, of pixels to exclude.
        classes: Whether labels are classes, whose connected components become the regions.
        canvas: The annotated image; required for vector annotations.

    Returns:
        The ground truth of each plane.

    Raises:
        DataError: If a source is unreadable, or the sources differ in size or plane count.
    """
    stacks = [stack for source in sources for stack in _read_stacks(source, canvas, classes)]
    if len(set(map(len, stacks))) > 1:
        raise DataError("the ground truths differ in their number of planes")

    @lru_cache(1)
    def read_plane(index: int) -> GroundTruth:
        images = [stack[index] for stack in stacks]
        annotators = [_remove_void(image, void) for image in images]
        if len({regions.shape for regions, _ in annotators}) > 1:
            raise DataError("the ground truths differ in size")
        if classes:
            return _combine_annotators([_split_components(*annotator) for annotator in annotators])
        values = tuple(image.values[~_find_void(image, void)] for image in images)
        return replace(_combine_annotators(annotators), values=values)

    return LazySequence(len(stacks[0]), read_plane)


def read_image_ground_truth(
    image: Image,
    image_source: ImageSource | Path,
    source: LabelSource,
    *,
    void: int | None,
    classes: bool,
) -> Sequence[GroundTruth]:
    """Read an image's ground truth, and check that it fits the image.

    Args:
        image: The opened image.
        image_source: The source of `image`.
        source: The ground truth file.
        void: As for `read_ground_truth_planes`.
        classes: As for `read_ground_truth_planes`.

    Returns:
        The ground truth of each plane.
    """
    path = image_source.path if isinstance(image_source, ImageSource) else image_source
    canvas = Canvas(image.shape, image.georeference, path, image.axes.stack_sizes)
    ground_truths = read_ground_truth_planes(source, void=void, classes=classes, canvas=canvas)
    check_ground_truth_shape(image.shape, image.plane_count, ground_truths)
    return ground_truths


def check_ground_truth_shape(
    shape: tuple[int, int], plane_count: int, ground_truths: Sequence[GroundTruth]
) -> None:
    """Check that ground truth fits an image.

    Args:
        shape: The image's (height, width).
        plane_count: The image's number of planes.
        ground_truths: The ground truth of each plane.

    Raises:
        DataError: If the size or the number of planes differs.
    """
    count = len(ground_truths)
    if count != plane_count:
        hint = (
            "; if it was drawn on a projection, set `planes` to max or mean" if count == 1 else ""
        )
        raise DataError(
            f"the image has {plane_count} planes, but its ground truth has {count}{hint}"
        )
    check_label_shape(shape, ground_truths[0].regions[0], "its ground truth")


def get_first_plane_maps(ground_truths: Sequence[GroundTruth]) -> np.ndarray:
    """Select the first plane's label maps, as a pipeline step.

    Args:
        ground_truths: The ground truth of each plane.

    Returns:
        (annotators, height, width) labels.
    """
    return ground_truths[0].maps


def _read_stacks(
    source: LabelSource, canvas: Canvas | None, classes: bool
) -> list[Sequence[LabelImage]]:
    """Return the label image of each plane, for each annotator in `source`."""
    if is_matlab(source):
        return [read_label_planes(labels) for labels in read_label_maps(source)]
    if not isinstance(source, Path):
        return [read_label_planes(source)]
    if source.suffix.lower() in VECTOR_SUFFIXES:
        if canvas is None:
            raise DataError("vector annotations need the image that they were drawn on")
        return [_rasterise_annotations(source, canvas, classes)]
    planes = read_label_planes(source)
    return [LazySequence(len(planes), lambda index: _reject_antialiased(planes[index]))]


def _combine_annotators(annotators: list[FlaggedRegions]) -> GroundTruth:
    return GroundTruth(*zip(*annotators, strict=True))


def _find_void(image: LabelImage, void: int | None) -> np.ndarray:
    is_void = np.zeros(len(image.values), bool)
    if void is not None:
        colour = int(encode_colour(void >> 16 & 255, void >> 8 & 255, void & 255))
        is_void = np.isin(image.values, [void, colour] if image.rgb and void > 255 else [void])
    is_void[0] = False
    return is_void


def _remove_void(image: LabelImage, void: int | None) -> FlaggedRegions:
    is_void = _find_void(image, void)
    regions = (
        apply_lookup(image.regions, build_foreground_lookup(is_void))
        if is_void.any()
        else image.regions
    )
    return regions, image.is_background[~is_void]


def _split_components(regions: LabelMap, is_background: np.ndarray) -> FlaggedRegions:
    components, source_labels = label_map_components(regions)
    return components, is_background[source_labels]


def _split_binary_mask(regions: LabelMap, is_background: np.ndarray) -> FlaggedRegions:
    """Label 8-connected foreground components, as Fiji and scikit-image do."""
    components, source_labels = label_map_components(
        apply_lookup(regions, build_foreground_lookup(is_background)), diagonal=True
    )
    background_label = np.int32(len(source_labels))

    def label_window(window: Any) -> np.ndarray:
        return np.where(is_background.take(regions[window]), background_label, components[window])

    flags = np.arange(background_label + is_background.any()) == background_label
    return build_label_map(label_window, components.shape), flags


def _rasterise_annotations(source: Path, canvas: Canvas, classes: bool) -> Sequence[LabelImage]:
    """Rasterise each plane's polygons, numbered by instance or, with `classes`, by class."""
    import shapely

    from segcore.io.annotations.files import read_shapes
    from segcore.io.annotations.shapes import Role

    shapes = read_shapes(source, canvas.name).transform_to_pixels(canvas.shape, canvas.georeference)
    values = np.arange(len(shapes.names))
    if classes:
        values = np.unique([name or "" for name in shapes.names], return_inverse=True)[1]
    # Background is rasterised as 0, void as 1 and regions from 2.
    values = np.select(
        [shapes.roles == Role.BACKGROUND, shapes.roles == Role.VOID], [0, 1], values + 2
    )
    is_polygon = shapely.area(shapes.geometries) > 0
    has_class = np.array([classes and name is not None for name in shapes.names], bool)
    is_included = is_polygon & ((shapes.roles != Role.PARENT) | has_class)

    # Annotations of a single plane do not imply that all other planes are empty.
    plane_axes = canvas.plane_axes if (shapes.positions != shapes.positions[:1]).any() else {}

    @lru_cache(1)
    def rasterise_plane(plane: int) -> LabelImage:
        selected = is_included & shapes.match_plane(plane, plane_axes)
        polygons = shapes.select_subset(selected)
        raster = build_label_map(partial(polygons.rasterise, values=values[selected]), canvas.shape)
        is_present = compute_label_areas(raster) > 0
        has_no_polygon = len(values) and not is_polygon.any()
        if has_no_polygon or (values[selected].any() and not is_present[1:].any()):
            raise DataError(
                "none of its shapes is a polygon that lies on the image; check their CRS"
            )
        is_present[1:2] = False
        lookup = np.cumsum(is_present, dtype=np.int32) * is_present
        label_values = np.append(0, (np.flatnonzero(is_present) - 1).clip(0))
        return LabelImage(apply_lookup(raster, lookup), label_values)

    return LazySequence(shapes.count_planes(plane_axes), rasterise_plane)


def _reject_antialiased(image: LabelImage) -> LabelImage:
    """Return `image`, unless many values lack uniform 2×2 blocks, as after antialiasing or JPEG."""
    labels = image.regions
    if not isinstance(labels, np.ndarray) or min(labels.shape) < 2:
        return image
    if len(image.values) <= MIN_ANTIALIASED_VALUES:
        return image
    top_left = labels[:-1, :-1]
    is_uniform = (
        (top_left == labels[1:, :-1]) & (top_left == labels[:-1, 1:]) & (top_left == labels[1:, 1:])
    )
    areas, runs = RunLengths(labels).areas, RunLengths(top_left, is_uniform)
    uniform_areas = np.bincount(
        runs.labels, runs.lengths * runs.sample_starts(is_uniform), len(areas)
    )
    is_thin = (10 * uniform_areas < areas)[1:]
    # Integer labels that are thin over most of the image are an over-segmentation.
    is_edge_artefact = image.rgb or 2 * areas[1:][is_thin].sum() < labels.size
    if is_edge_artefact and is_thin.sum() >= max(MIN_ANTIALIASED_VALUES, len(is_thin) / 2):
        raise DataError(
            f"the mask shows anti-aliasing or lossy compression: {is_thin.sum()} of its "
            f"{len(is_thin)} values occur only in isolated pixels or thin lines; "
            "export it with hard edges as PNG"
        )
    return image
