"""Reading any tool's results as candidates and label layers, so that the same code scores them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segcore.core.candidates import Candidates, Selection, select_lowest, select_nearest_level
from segcore.core.errors import DataError
from segcore.core.image import Image
from segcore.core.label_maps import LabelMap
from segcore.core.labels import LabelLayer, create_label_layer
from segcore.core.raster import Raster, Window, check_label_shape
from segcore.io.annotations.ground_truth import Canvas, read_ground_truth
from segcore.io.annotations.label_images import (
    LabelImage,
    LabelSource,
    build_foreground_lookup,
    read_label_image,
    read_label_planes,
)
from segcore.io.annotations.matlab import is_matlab, is_plane, read_variables
from segcore.io.formats import VECTOR_SUFFIXES
from segcore.io.label_files import read_label_layer
from segcore.io.sources import ImageSource
from segcore.regions.adjacency import find_borders
from segcore.regions.labels import build_merge_lookup, label_components
from segcore.regions.run_length_maps import apply_lookup, build_label_map, compute_label_areas
from segcore.regions.run_lengths import RunLengths

UCM_THRESHOLDS = np.arange(1, 100) / 100  # those of the Berkeley benchmark
TYPICAL_REGION_COUNT = 16  # about what annotators draw on a BSDS500 photo


@dataclass(frozen=True, kw_only=True)
class PolygonCandidates(Candidates):
    """One candidate of rasterised polygons, whose numbers are the same on every image."""

    label_values: np.ndarray  # (regions,) ascending: the polygons' `label`s, or positions from 1


def read_candidates(source: LabelSource) -> Candidates:
    """Read a result as candidates.

    Args:
        source: A label image or array, or a `.mat` file with Berkeley's `segs` or `ucm2`.

    Returns:
        For a label image, one candidate. Its 0 is background unless the file declares it as nodata:
        only nodata is 0 in the base map, and background is a base region that the lookup maps to 0.
        Berkeley's formats have neither. Their levels are the positions in `segs`, from 1, or the
        thresholds of `ucm2`.
    """
    if not is_matlab(source):
        return _build_single_candidate(read_label_image(source))
    variables = read_variables(source)
    if "ucm2" in variables:
        return _convert_contour_map(variables["ucm2"])
    if "segs" in variables:
        segs = variables["segs"]
        return _convert_label_maps(segs if isinstance(segs, list) else [segs])
    raise DataError("the MATLAB file holds neither `segs` nor `ucm2`")


def read_image_candidates(
    image: Image, image_source: ImageSource, source: Path
) -> Candidates | PolygonCandidates:
    """Read an image's result, which may be polygons, as candidates.

    Args:
        image: The image, onto whose grid polygons are projected and rasterised.
        image_source: The source of `image`, whose name selects the entry of a COCO file.
        source: A file of polygons, or any file that `read_candidates` takes.

    Returns:
        As `read_candidates`. Polygons give `PolygonCandidates`, in which the rest is background.
        For a stack, the one candidate is its first plane.
    """
    if _is_label_stack(image, source):
        return _build_single_candidate(read_label_planes(source)[0])
    if source.suffix.lower() not in VECTOR_SUFFIXES:
        return read_candidates(source)
    return _read_polygons(source, Canvas(image.shape, image.georeference, image_source.path))


def select_imported_candidate(candidates: Candidates, level: float | None = None) -> Selection:
    """Select one of another tool's candidates.

    Args:
        candidates: The result of `read_candidates`.
        level: The candidate with the nearest level is selected. None selects the region count
            nearest `TYPICAL_REGION_COUNT`, since tools scale their levels differently.
    """
    if level is not None:
        return select_nearest_level(candidates, level)
    ratios = np.maximum(candidates.region_counts, 1) / TYPICAL_REGION_COUNT
    return select_lowest(candidates, np.abs(np.log(ratios)))


def convert_to_segmentation(
    candidates: Candidates, selection: Selection, image: Image | Raster | None = None
) -> LabelLayer:
    """Convert the selected candidate to a label layer.

    Args:
        candidates: The result of `read_candidates`.
        selection: The selection among them.
        image: The labelled image, whose nodata is excluded from the background.
    """
    has_background = not candidates.lookups[:, 1:].all()
    return _build_layer(candidates.base, selection.lookup, has_background, image)


def read_image_layer(
    image: Image, source: Path, candidates: Candidates, selection: Selection, spatial_axes: str
) -> LabelLayer:
    """Read an image's result as a label layer. A stack is read lazily, and keeps its numbers.

    Args:
        image: The labelled image.
        source: Its result.
        candidates: The result of `read_image_candidates`.
        selection: The selection among them.
        spatial_axes: "ZYX" if one numbering runs through the planes of a volume, or else "YX".
    """
    if isinstance(candidates, PolygonCandidates):
        layer = convert_to_segmentation(candidates, selection, image)
        return replace(layer, label_values=[candidates.label_values])
    if not _is_label_stack(image, source):
        return convert_to_segmentation(candidates, selection, image)
    template = create_label_layer([], image, has_background=True, spatial_axes=spatial_axes)
    return read_label_layer(source, template)


def convert_label_image(label_image: LabelImage, image: Image | Raster | None = None) -> LabelLayer:
    """Convert one plane of a label image to a label layer, with its regions numbered 1..N.

    Args:
        label_image: The result of `read_label_image`.
        image: The labelled image, whose nodata is excluded from the background.
    """
    lookup = build_foreground_lookup(label_image.is_background)
    return _build_layer(label_image.regions, lookup, bool(label_image.is_background.any()), image)


def read_segmentation(source: Path, image: Image | Raster | None = None) -> LabelLayer:
    """Read a label image of any size as a label layer, with the file's numbers.

    Args:
        source: A file with one plane of labels.
        image: The labelled image, whose nodata is excluded from the background.
    """
    label_image = read_label_image(source)
    values = label_image.values[1:][~label_image.is_background[1:]]
    return replace(convert_label_image(label_image, image), label_values=[values])


def _read_polygons(source: Path, canvas: Canvas) -> PolygonCandidates:
    from segcore.io.annotations.files import read_shapes  # loads Shapely and GDAL

    polygons = read_ground_truth(source, canvas=canvas)
    assert polygons.values
    lookup = build_foreground_lookup(polygons.is_background[0])
    values = polygons.values[0][lookup > 0]  # positions in the file, from 1
    if (labels := read_shapes(source, canvas.name).labels) is not None:
        values, ranks = np.unique(labels[values - 1], return_inverse=True)
        lookup[lookup > 0] = ranks + 1
    base = polygons.regions[0][:, :]
    return PolygonCandidates(base, lookup[None], np.ones(1), label_values=values)


def _is_label_stack(image: Image, source: Path) -> bool:
    is_raster = source.suffix.lower() not in VECTOR_SUFFIXES and not is_matlab(source)
    return is_raster and image.plane_count > 1


def _build_single_candidate(label_image: LabelImage) -> Candidates:
    lookup = build_foreground_lookup(label_image.is_background)
    return Candidates(label_image.regions[:, :], lookup[None], np.ones(1))


def _build_layer(
    base: LabelMap, lookup: np.ndarray, has_background: bool, image: Image | Raster | None
) -> LabelLayer:
    """Nodata is where `base` is 0, and where the image has nodata outside every region."""
    layer = create_label_layer(apply_lookup(base, lookup), image, has_background=has_background)
    if layer.axes.plane_count > 1:
        raise DataError(
            f"the image is a stack of {layer.axes.plane_count} planes, but its result has one"
        )
    check_label_shape(layer.plane_shape, base, "its result")
    if image is None and not compute_label_areas(base)[0]:
        return layer
    plane = layer.get_plane(0)

    def compute_valid_mask(window: Window) -> np.ndarray:
        valid, image_valid = base[window] > 0, plane.read_valid_mask(window)
        return valid if image_valid is None else valid & (image_valid | (plane.labels[window] > 0))

    return replace(layer, valid_masks=[build_label_map(compute_valid_mask, base.shape)])


def _is_finite_plane(array: np.ndarray) -> bool:
    return is_plane(array) and bool(np.isfinite(array).all())


def _convert_label_maps(maps: list[np.ndarray]) -> Candidates:
    """Build candidates whose base map has a region for each distinct combination of labels."""
    if not all(map(_is_finite_plane, maps)) or len({labels.shape for labels in maps}) != 1:
        raise DataError("`segs` must be a cell array of label matrices, all of one size")
    runs = RunLengths(*maps)
    run_labels = np.stack(
        [np.unique(runs.sample_starts(labels), return_inverse=True)[1] for labels in maps]
    )
    combinations, inverse = np.unique(run_labels, axis=1, return_inverse=True)
    base = runs.decode(inverse.ravel().astype(np.int32) + 1)
    lookups = np.pad(combinations + 1, ((0, 0), (1, 0))).astype(np.int32, order="C")
    return Candidates(base, lookups, np.arange(1, len(maps) + 1))


def _convert_contour_map(ucm2: np.ndarray) -> Candidates:
    """Threshold an ultrametric contour map, whose pixels are at odd indices and borders between."""
    has_odd_sizes = _is_finite_plane(ucm2) and all(size % 2 for size in ucm2.shape)
    if not has_odd_sizes or min(ucm2.shape) < 3:
        raise DataError("`ucm2` must be a matrix of twice the image's size plus one")
    if ucm2.min() < 0 or ucm2.max() > 1 + 1e-6:
        raise DataError(f"`ucm2` must lie within 0 to 1, not {ucm2.min():g} to {ucm2.max():g}")
    is_interior = ucm2 <= UCM_THRESHOLDS[0]
    is_interior[1::2, 1::2], is_interior[::2, ::2] = True, False
    base = label_components(is_interior[1:-1, 1:-1])[::2, ::2].copy()
    borders = find_borders(base)
    rows, columns = np.divmod(borders.pixels, base.shape[1])
    strengths = ucm2[rows.sum(axis=1) + 1, columns.sum(axis=1) + 1]
    min_strengths = np.full(len(borders.edges), np.inf)
    np.minimum.at(min_strengths, borders.edge_of_pair, strengths)
    region_count = int(base.max())
    lookups = [
        build_merge_lookup(region_count, borders.edges[min_strengths <= threshold])
        for threshold in UCM_THRESHOLDS
    ]
    return Candidates(base, np.stack(lookups), UCM_THRESHOLDS)
