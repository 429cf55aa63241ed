"""Evaluation of one image against its ground truth, with all metrics."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from segcore.core.bands import Band
from segcore.core.candidates import Candidates
from segcore.core.label_maps import LabelMap
from segcore.core.labels import LabelLayer, LabelPlane
from segcore.core.lazy_sequence import LazySequence, select_items
from segcore.core.raster import compute_nearest_indices
from segcore.io.annotations.ground_truth import (
    Canvas,
    GroundTruth,
    check_ground_truth_shape,
    read_ground_truth_planes,
)
from segcore.io.annotations.label_images import (
    LabelImage,
    LabelSource,
    group_volume_planes,
    read_label_planes,
)
from segcore.io.annotations.matlab import is_matlab
from segcore.io.imported_labels import (
    convert_label_image,
    convert_to_segmentation,
    read_candidates,
    select_imported_candidate,
)
from segcore.metrics.boundary import count_boundary_matches, is_resolved
from segcore.metrics.objects import (
    build_sweep,
    count_object_matches,
    count_sweep_matches,
    is_instance_ground_truth,
)
from segcore.metrics.regional import compute_regional_scores
from segcore.metrics.scores import Scores, pool_scores
from segcore.metrics.texture import compute_texture_scores
from segcore.metrics.volumes import (
    concatenate_frame,
    concatenate_ground_truth,
    protect_single_object,
)
from segcore.preprocessing.resampling import resize_nearest
from segcore.regions.overlaps import compute_overlaps
from segcore.regions.run_length_maps import build_label_map
from segcore.regions.upsampling.labels import upsample_labels

Boundaries = Literal["none", "selected", "sweep"]

MAX_SNAPPED_PIXELS = 2**26  # above this, candidates are upsampled by nearest neighbour


def score_files(
    result: LabelSource,
    *ground_truths: LabelSource,
    level: float | None = None,
    void: int | None = None,
    classes: bool = False,
    boundaries: Boundaries = "selected",
    axes: str | None = None,
) -> tuple[float, Scores]:
    """Score a result that any tool produced.

    Args:
        result: A label image or array, or a MATLAB file of candidates.
        *ground_truths: Ground truth files or arrays.
        level: The level at which to select from a MATLAB file, or None for the default.
        void: The ground truth value to exclude, if any.
        classes: Whether ground truth labels are classes, whose components become the regions.
        boundaries: As for `score_plane`.
        axes: The result's axes, as for `group_volume_planes`. A Z stack is scored as a volume if
            the result and the ground truth are both labelled in 3D.

    Returns:
        The result's mean region count per plane or volume, and its pooled scores.
    """
    if is_matlab(result):
        candidates = read_candidates(result)
        selection = select_imported_candidate(candidates, level)
        plane = convert_to_segmentation(candidates, selection).get_plane(0)
        plane_count, shape, georeference = 1, plane.shape, None
    else:
        images = read_label_planes(result)
        images = LazySequence(len(images), lru_cache(1)(images.__getitem__))
        plane_count, shape = len(images), (images[0].regions.shape[0], images[0].regions.shape[1])
        georeference = images[0].georeference
    path = result if isinstance(result, Path) else None
    truths = read_ground_truth_planes(
        *ground_truths,
        void=void,
        classes=classes,
        canvas=Canvas(shape, georeference, path, {"Q": plane_count}),
    )
    check_ground_truth_shape(shape, plane_count, truths)
    if is_matlab(result):
        scores = score_plane(plane, candidates, truths[0], boundaries=boundaries)
        return plane.frame.region_count, scores

    groups = group_volume_planes(result, axes) if plane_count > 1 else np.zeros((1, 1), int)
    frames = [
        frame
        for indices in groups.tolist()
        for frame in _score_label_images(
            select_items(images, indices), select_items(truths, indices), boundaries
        )
    ]
    counts, frame_scores = zip(*frames, strict=True)
    return counts[0] if len(counts) == 1 else float(np.mean(counts)), pool_scores(frame_scores)


def _score_label_images(
    images: Sequence[LabelImage], ground_truths: Sequence[GroundTruth], boundaries: Boundaries
) -> list[tuple[int, Scores]]:
    """Return the region count and scores of a volume or, unless both are 3D, of each plane."""
    planes = LazySequence(len(images), lambda z: convert_label_image(images[z]).get_plane(0))

    def read_instances(z: int) -> GroundTruth:
        image = images[z]
        return GroundTruth([image.regions], (image.is_background,), (image.values,))

    volume = len(images) > 1 and concatenate_ground_truth(LazySequence(len(images), read_instances))
    if volume and (volume_truth := concatenate_ground_truth(ground_truths)):
        objects = volume.extract_objects()
        pairs = zip(planes, ground_truths, strict=True)
        scores = _score_volume(objects, None, volume_truth, pairs, boundaries=boundaries)
        return [(objects.max_label, scores)]
    return [
        (plane.frame.region_count, score_plane(plane, None, ground_truth, boundaries=boundaries))
        for plane, ground_truth in zip(planes, ground_truths, strict=True)
    ]


def _score_volume(
    volume: LabelPlane,
    candidates: Candidates | None,
    ground_truth: GroundTruth,
    planes: Iterable[tuple[LabelPlane, GroundTruth]],
    *,
    boundaries: Boundaries,
) -> Scores:
    """Score a concatenated volume. Boundaries are matched within each of `planes`."""
    scores = score_plane(protect_single_object(volume), candidates, ground_truth, boundaries="none")
    # Packed cells do not touch the background, but labels in 3D are instances nonetheless.
    scores = replace(scores, object_truth=None if scores.object_truth is None else True)
    if boundaries == "none":
        return scores
    candidates = candidates if boundaries == "sweep" else None
    pooled = pool_scores(
        [score_plane(plane, candidates, truth, boundaries=boundaries) for plane, truth in planes]
    )
    sweep = {name: counts for name, counts in pooled.sweep.items() if name == "boundary_counts"}
    return replace(scores, boundary_counts=pooled.boundary_counts, sweep=scores.sweep | sweep)


def score_planes(
    segmentation: LabelLayer,
    candidates: Candidates,
    ground_truths: Sequence[GroundTruth],
    **settings: Any,
) -> Scores:
    """Score every frame of a layer: a volume in 3D, if its ground truth is labelled in 3D.

    Args:
        segmentation: The selected labels.
        candidates: The candidates from which they were selected.
        ground_truths: The ground truth of each plane.
        **settings: Keyword arguments of `score_plane`.

    Returns:
        The scores, pooled over frames.
    """
    scores = []
    for frame in segmentation.iter_frames():
        truths = select_items(ground_truths, segmentation.frame_plane_indices[frame.index].tolist())
        pairs = zip(frame.iter_planes(), truths, strict=True)
        if segmentation.is_volume and (volume_truth := concatenate_ground_truth(truths)):
            volume, boundaries = concatenate_frame(frame), settings["boundaries"]
            scores += [
                _score_volume(volume, candidates, volume_truth, pairs, boundaries=boundaries)
            ]
        else:
            scores += (score_plane(plane, candidates, truth, **settings) for plane, truth in pairs)
    return pool_scores(scores)


def score_plane(
    plane: LabelPlane,
    candidates: Candidates | None,
    ground_truth: GroundTruth,
    *,
    boundaries: Boundaries,
    bands: Sequence[Band] | None = None,
    intensity_range: Sequence[float] | None = None,
) -> Scores:
    """Score one plane and its candidates.

    Args:
        plane: The selected labels, at full resolution.
        candidates: The candidates, possibly at the working resolution; or None.
        ground_truth: The plane's ground truth.
        boundaries: Whose boundaries to score: "none", the "selected" labels or the whole "sweep".
        bands: The one-based bands that guide the upsampling of candidates.
        intensity_range: The intensity range for that upsampling.

    Returns:
        The scores of the selected labels and of each candidate.
    """
    if not is_resolved(ground_truth.regions[0], plane.frame.region_count):
        boundaries = "none"

    selected = build_sweep(plane)
    table = compute_overlaps(selected.base, ground_truth.regions)
    regional = compute_regional_scores(table, selected.partitions)
    if plane.frame.region_count == 1:
        object_counts = count_object_matches(plane, ground_truth)
    else:
        object_counts = count_sweep_matches(selected, ground_truth, table)[0]
    boundary_counts = None
    if boundaries != "none":
        boundary_counts = count_boundary_matches(
            selected.base, selected.partitions, ground_truth.regions
        )[0]

    # A single candidate is the segmentation itself.
    all_candidates, candidate_scores = selected, regional
    candidate_object_counts = object_counts[None]
    if candidates and len(candidates) > 1:
        all_candidates = build_sweep(
            plane, *_upsample_candidates(candidates, plane, bands, intensity_range)
        )
        base_table = compute_overlaps(all_candidates.base, ground_truth.regions)
        candidate_scores = compute_regional_scores(base_table, all_candidates.partitions)
        candidate_object_counts = count_sweep_matches(all_candidates, ground_truth, base_table)
    sweep = {
        name: getattr(candidate_scores, name)
        for name in ("pri", "vi", "covering", "reverse_covering")
    }
    sweep["object_counts"] = candidate_object_counts
    if boundaries == "sweep":
        sweep["boundary_counts"] = count_boundary_matches(
            all_candidates.base, all_candidates.partitions, ground_truth.regions
        )
    return Scores(
        pri=float(regional.pri[0]),
        vi=float(regional.vi[0]),
        covering=float(regional.covering[0]),
        **compute_texture_scores(table),
        boundary_counts=boundary_counts,
        true_pixels=regional.true_pixels,
        best_covering=candidate_scores.best_covering,
        levels=candidates.levels if candidates else np.ones(1),
        sweep=sweep,
        object_counts=object_counts,
        object_truth=is_instance_ground_truth(ground_truth),
    )


def _upsample_candidates(
    candidates: Candidates,
    plane: LabelPlane,
    bands: Sequence[Band] | None,
    intensity_range: Sequence[float] | None,
) -> tuple[LabelMap, np.ndarray]:
    """Return the candidates' base map at full resolution, and the lookups over it."""
    labels, image, shape = plane.labels, plane.image, plane.shape
    working_base, lookups = candidates.base, candidates.lookups
    if hasattr(labels, "get_all_cuts"):  # a tiled label map
        return labels.get_all_cuts()
    if image is None or working_base.shape == shape:
        return working_base, lookups
    if math.prod(shape) > MAX_SNAPPED_PIXELS:
        rows, columns = map(compute_nearest_indices, working_base.shape, shape)
        nearest = build_label_map(
            lambda window: working_base[rows[window[0]]][:, columns[window[1]]], shape
        )
        return nearest, lookups
    raster = image.read()
    base = upsample_labels(working_base, raster, bands, intensity_range)
    if raster.valid is not None or base.size < working_base.size:
        # Upsampling may split or drop regions, so each takes the label of its largest overlap.
        overlaps = compute_overlaps(resize_nearest(working_base, shape), [base])
        lookups = lookups[:, overlaps.find_largest_overlaps()]
    return base, lookups
