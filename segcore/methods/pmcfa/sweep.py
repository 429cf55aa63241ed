"""One PMCFA segmentation for each number of regions, and model selection among them."""

import numpy as np

from segcore.core.blas import limit_blas_threads
from segcore.core.candidates import Candidates, Selection, select_lowest
from segcore.methods.pmcfa.blocks import Blocks, compute_mallows_distances
from segcore.methods.pmcfa.boundaries import compute_edge_indicator, compute_weighted_borders
from segcore.methods.pmcfa.channels import Channels
from segcore.methods.pmcfa.classes import fit_class_histograms
from segcore.methods.pmcfa.growing import flood_pixels, grow_classes, reseed_regions
from segcore.methods.pmcfa.merging import merge_to_count
from segcore.methods.pmcfa.models import compute_bin_costs, compute_channel_histograms
from segcore.methods.pmcfa.voting import Election
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.adjacency import find_borders
from segcore.regions.graph import split_disconnected_regions
from segcore.regions.labels import find_representative_pixels, label_components, relabel_sequential

# Classes in addition to the requested regions. Merging can repair a texture that is split between
# two classes, but no step can recover a texture that has no class.
EXTRA_CLASSES = 5
# The complexity of one region, as a boundary length in units of the square root of the area.
REGION_PENALTY = 4.5


def sweep_region_counts(
    image: WorkingImage,
    channels: Channels,
    blocks: Blocks,
    election: Election,
    *,
    min_regions: int,
    max_regions: int,
) -> Candidates:
    """Segment the image once for each number of regions K.

    The candidate for a given K does not depend on `min_regions` or `max_regions`.

    Args:
        image: The working image.
        channels: Its quantised features.
        blocks: Its blocks.
        election: The representative blocks.
        min_regions: The smallest K.
        max_regions: The largest K.

    Returns:
        Candidates in order of decreasing K, with the curves "misfit" (the mean negative log
        likelihood per cell) and "complexity" (of the boundaries).
    """
    levels = np.arange(max_regions, min_regions - 1, -1)
    edge_indicator = compute_edge_indicator(channels)
    elected = election.representatives[: max_regions + EXTRA_CLASSES]
    distances = compute_mallows_distances(
        blocks.histograms[elected], blocks.histograms, blocks.bin_widths
    )
    with limit_blas_threads():
        label_maps = [
            _segment_with_count(image, channels, blocks, distances, edge_indicator, k)
            for k in levels.tolist()
        ]
        mean_nll, complexity = np.transpose(
            [_compute_criteria(labels, channels, edge_indicator) for labels in label_maps]
        )
    return Candidates(
        *_intersect_label_maps(label_maps), levels, {"misfit": mean_nll, "complexity": complexity}
    )


def select_by_likelihood(candidates: Candidates, *, boundary_weight: float) -> Selection:
    """Select the candidate that minimises misfit + `boundary_weight` × complexity.

    Args:
        candidates: The result of `sweep_region_counts`.
        boundary_weight: The weight of the boundary complexity.
    """
    curves = candidates.curves
    return select_lowest(candidates, curves["misfit"] + boundary_weight * curves["complexity"])


def _segment_with_count(
    image: WorkingImage,
    channels: Channels,
    blocks: Blocks,
    distances: np.ndarray,
    edge_indicator: np.ndarray,
    region_count: int,
) -> np.ndarray:
    """Return a uint8 map: 0 on nodata, 1 on outlier patches, 2 on unflooded pixels, regions from 3.

    At most `region_count` regions are flooded. `distances` is the (representatives, blocks) matrix
    of Mallows distances.
    """
    labels = np.zeros(image.shape, np.uint8)
    if len(distances) > 1:
        assignments = distances[: region_count + EXTRA_CLASSES].argmin(axis=0)
        class_histograms = fit_class_histograms(blocks, assignments, channels.weights)
        cell_labels = grow_classes(channels, class_histograms, blocks.size)
        cell_labels = merge_to_count(
            cell_labels, channels, edge_indicator, region_count, blocks.size
        )
        if 1 < cell_labels.max() <= region_count:
            seeds, elevation = reseed_regions(cell_labels, channels)
            labels = flood_pixels(seeds, elevation, image.valid & ~channels.outlier_patches)
    return np.where(channels.outlier_patches, np.uint8(1), (labels + 2) * image.valid)


def _compute_criteria(
    labels: np.ndarray, channels: Channels, edge_indicator: np.ndarray
) -> tuple[float, float]:
    """Return the mean negative log likelihood and the boundary complexity, both scale-invariant."""
    cell_labels = relabel_sequential(labels[::2, ::2] * channels.valid)
    counts = compute_channel_histograms(cell_labels, channels)[1:]
    area = int(np.count_nonzero(cell_labels)) or 1
    lengths = compute_weighted_borders(cell_labels, edge_indicator)[1] / area**0.5
    mean_nll = (counts * compute_bin_costs(counts, channels.weights)).sum() / area
    return mean_nll, lengths.sum() + REGION_PENALTY * len(counts)


def _intersect_label_maps(label_maps: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the coarsest common refinement of `label_maps`, and a lookup over it for each map."""
    base = np.zeros(label_maps[0].shape, np.int32)
    for labels in label_maps:
        base = label_components(base << 8 | labels)
    pixel_indices, edges = find_representative_pixels(base), find_borders(base).edges
    lookups = [
        split_disconnected_regions(labels.take(pixel_indices), edges) for labels in label_maps
    ]
    return base, np.stack(lookups)
