"""Matching of the user's class annotations ("marks") to the regions that they overlap."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from segcore.analysis.classification.class_maps import (
    UNLABELLED,
    ClassMap,
    normalise_class_name,
    read_class_maps,
)
from segcore.analysis.classification.features import RegionFeatures
from segcore.core.errors import prefix_errors
from segcore.core.label_maps import LabelMap, encode_pairs
from segcore.core.labels import LabelLayer
from segcore.io.sources import ImageSource
from segcore.regions.overlaps import compute_overlaps
from segcore.regions.run_length_maps import apply_lookup, label_map_components


@dataclass(frozen=True)
class AnnotatedFeatures(RegionFeatures):
    """One row per pair of a region and a class annotated on it. `weights` are sample weights."""

    names: list[str]  # all classes in the file, including those that overlap no region
    classes: np.ndarray  # indices into `names`
    annotation_ids: np.ndarray  # equal for the rows of one connected annotation
    notes: list[str]


def find_annotated_regions(
    source: Path, image: ImageSource | Path, segmentation: LabelLayer, features: RegionFeatures
) -> AnnotatedFeatures:
    """Read an image's annotations, and select the features of the annotated regions.

    Args:
        source: The annotation file: a label image or a vector file.
        image: The image's source, by which vector annotations are located.
        segmentation: The image's regions.
        features: The features of all those regions.

    Returns:
        One row per pair of a region and a class annotated on it.

    Raises:
        DataError: `source` is unreadable or does not match the image.
    """
    assert segmentation.image, "the label layer has no image"
    with prefix_errors(f"its marks, {source.name}"):
        class_maps = read_class_maps(source, segmentation.image, image)
    names = sorted(
        {
            name
            for class_map in class_maps
            for name in class_map.names
            if normalise_class_name(name) != UNLABELLED
        }
    )
    plane_rows, frame_offsets, annotation_count = [], np.cumsum([0, *features.counts]), 0
    for plane, class_map in enumerate(class_maps):
        regions, classes, annotation_ids, pixels = _intersect_annotations(
            segmentation.get_plane(plane).labels, class_map, names
        )
        annotation_ids += annotation_count
        annotation_count = int(annotation_ids.max(initial=annotation_count)) + 1
        region_offset = frame_offsets[segmentation.plane_frame_indices[plane]]
        plane_rows.append([regions + region_offset, classes, annotation_ids, pixels])
    regions, classes, annotation_ids, pixels = map(np.concatenate, zip(*plane_rows, strict=True))
    annotation_ids = np.unique(annotation_ids, return_inverse=True)[1]
    # Down-weight regions that an annotation barely overlaps, and the correlated regions of a long
    # stroke.
    region_counts = np.bincount(annotation_ids)[annotation_ids]
    mean_overlap = np.bincount(annotation_ids, pixels)[annotation_ids] / region_counts
    weights = np.minimum(pixels / mean_overlap, 1) / np.sqrt(region_counts)
    annotated = replace(features, table=features.table[regions - 1], weights=weights)
    return AnnotatedFeatures(
        **vars(annotated),
        names=names,
        classes=classes,
        annotation_ids=annotation_ids,
        notes=class_maps[0].notes,
    )


def _intersect_annotations(
    labels: LabelMap, class_map: ClassMap, names: list[str]
) -> tuple[np.ndarray, ...]:
    """Return the label, class index, annotation ID and pixel count of each region-class overlap."""
    lookup = np.array(
        [0, *(names.index(name) + 1 if name in names else 0 for name in class_map.names)]
    )
    strokes, classes = label_map_components(apply_lookup(class_map.labels, lookup))
    table = compute_overlaps(labels, [strokes])
    entry_strokes = table.entry_columns
    pairs, entry_pairs = np.unique(
        encode_pairs(classes[entry_strokes] - 1, table.regions), return_inverse=True
    )
    # Strokes that share a region form one annotation, such as the pixels of a diagonal line.
    node_count = len(pairs) + len(classes)
    links = sparse.coo_array(
        (np.ones(len(entry_pairs)), (entry_pairs, len(pairs) + entry_strokes)),
        (node_count, node_count),
    )
    annotation_ids = connected_components(links, directed=False)[1][: len(pairs)].astype(np.int64)
    return (
        pairs & 0xFFFFFFFF,
        pairs >> 32,
        annotation_ids,
        np.bincount(entry_pairs, table.pixels, len(pairs)),
    )
