"""The slider that steps through an image's candidate segmentations: its curves and label maps."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from segcore.core.raster import compute_nearest_indices
from segcore.image_result import Result
from segcore.report.blobs import BlobStore, PackedLabels
from segcore.report.candidate_options import CandidateOptions
from segcore.report.charts import Axis, format_line_path
from segcore.report.ranking import SCORES
from segcore.report.views import View


@dataclass(frozen=True)
class CandidateSlider:
    """The values shown for each candidate. Every list has one item per candidate."""

    selected_index: int
    is_exact: bool  # False if the result lies between candidates and `selected_index` is nearest
    option_keys: list[str]  # into `CandidateOptions.registered_options`
    region_counts: list[int]
    scores: dict[str, list[float]]
    curve_paths: dict[str, str]  # SVG paths by legend label


@dataclass(frozen=True)
class PackedCandidates:
    """The candidates within a view: candidate `i` is `lookups[i][base]`."""

    base: PackedLabels  # (height, width)
    lookups: PackedLabels  # (candidate_count, base_region_count)


def build_slider(
    result: Result, score_names: list[str], options: CandidateOptions
) -> CandidateSlider:
    """Build the slider of one panel.

    Args:
        result: One method's result for one image.
        score_names: The displayed scores that the image has. The first gets a curve.
        options: The method's candidate options, in which every level is registered.
    """
    candidates, selection = result.candidates, result.selection
    all_scores = result.scores.compute_curves() if score_names and result.scores else {}
    scores = {name: all_scores[name] for name in score_names if name in all_scores}
    counts = candidates.region_counts
    curves = {"count": np.log1p(counts)}
    if scores:
        first_name = next(iter(scores))
        curves[SCORES[first_name].label] = scores[first_name]
    if not any(_is_distance_to_target(selection.curve, x) for x in (candidates.levels, counts)):
        curves["selection criterion"] = selection.curve
    if scores and result.agreement:
        curves["VI to image"] = result.agreement.to_image
        curves["VI to ground truth"] = pd.DataFrame(result.agreement.to_truths).mean().to_numpy()
    return CandidateSlider(
        selected_index=int(selection.index),
        is_exact=np.array_equal(selection.lookup, candidates.lookups[selection.index]),
        option_keys=[options.register_option(level) for level in candidates.levels.tolist()],
        region_counts=counts.tolist(),
        scores={name: np.nan_to_num(curve).round(3).tolist() for name, curve in scores.items()},
        curve_paths={
            label: format_line_path(curve, Axis.from_values(curve, margin=0.15))
            for label, curve in curves.items()
            if len(np.unique(curve[np.isfinite(curve)])) > 1
        },
    )


def pack_candidates(result: Result, view: View, blobs: BlobStore) -> PackedCandidates:
    """Sample the base map in a view, and keep the lookup columns of its visible regions.

    Args:
        result: One method's result for one image.
        view: The window and resolution to sample.
        blobs: Receives the binary data.
    """
    candidates = result.candidates
    rows, columns = (
        compute_nearest_indices(working_size, full_size)[indices]
        for working_size, full_size, indices in zip(
            candidates.base.shape, result.opened.shape, view.source_indices, strict=True
        )
    )
    base = candidates.base.take(rows, axis=0).take(columns, axis=1)
    is_visible = np.zeros(candidates.lookups.shape[1], bool)
    is_visible[base] = True
    is_visible[0] = True
    return PackedCandidates(
        base=blobs.add_labels((np.cumsum(is_visible, dtype=np.int32) - 1).take(base)),
        lookups=blobs.add_labels(_relabel_by_first_member(candidates.lookups[:, is_visible])),
    )


def _is_distance_to_target(curve: np.ndarray, values: np.ndarray) -> bool:
    """Check whether `curve` is merely `abs(values - target)` for some setting `target`."""
    targets = values[0] - curve[0], values[0] + curve[0]
    return any(np.allclose(curve, np.abs(values - target)) for target in targets)


def _relabel_by_first_member(lookups: np.ndarray) -> np.ndarray:
    """Label each region by its first base region, so that a merge recolours no other region."""
    descending_members = np.arange(lookups.shape[1])[::-1]
    first_members = np.zeros(int(lookups.max()) + 1, np.int32)
    relabelled = np.empty_like(lookups)
    for row, lookup in zip(relabelled, lookups, strict=True):
        first_members[lookup[::-1]] = descending_members
        row[:] = first_members[lookup]
    return relabelled
