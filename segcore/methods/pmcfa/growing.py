"""Seeded region growing: seed where one model is clearly the most likely, and flood the rest."""

import cv2
import numpy as np
from numba import njit

from segcore.methods.pmcfa.channels import Channels
from segcore.methods.pmcfa.flooding import ELEVATION_LEVELS, flood_classes
from segcore.methods.pmcfa.models import compute_cell_costs, compute_channel_histograms
from segcore.regions.labels import (
    find_representative_pixels,
    label_components,
    mask_largest_per_group,
)

# As fractions of the block size: the window over which costs are averaged, the minimum distance
# from a seed to another class, and the square root of the minimum seed area.
SEED_WINDOW = 0.2
SEED_MARGIN = 0.03
MIN_SEED_SIZE = 0.1
# In cells: the Gaussian smoothing of class costs and of region costs, and the width of the border
# zone that is excluded from a region's model.
CLASS_SIGMA = 1.0
REGION_SIGMA = 1.6
BORDER_MARGIN = 3


def grow_classes(channels: Channels, counts: np.ndarray, block_size: float) -> np.ndarray:
    """Seed each class where it is the most likely, and flood the remaining cells.

    Args:
        channels: The quantised features.
        counts: (classes, channels, bins) histograms of the classes.
        block_size: The edge length of a block, in cells.

    Returns:
        (rows, columns) label map of the connected components of the classes. A component of valid
        cells without a seed gets label 0.
    """
    costs = compute_cell_costs(channels, counts)
    window = [
        min(int(SEED_WINDOW * block_size), length) | 1 for length in channels.valid.shape[::-1]
    ]
    best_class = _find_best_models(cv2.blur(costs, window).reshape(costs.shape))
    is_interior = _find_interior(best_class, max(round(SEED_MARGIN * block_size), 1))
    components = label_components(best_class * (is_interior & channels.valid))
    is_large = np.bincount(components.ravel()) >= (MIN_SEED_SIZE * block_size) ** 2
    is_large[0] = False
    elevation = _compute_elevation(_blur_costs(costs, CLASS_SIGMA), ELEVATION_LEVELS)
    seeds = best_class * is_large.take(components)
    return label_components(flood_classes(seeds, elevation, channels.valid))


def reseed_regions(labels: np.ndarray, channels: Channels) -> tuple[np.ndarray, np.ndarray]:
    """Compute seeds and elevation maps that refine borders, using one model per region.

    Each region gets one connected seed, so flooding preserves the number of regions.

    Args:
        labels: (rows, columns) label map of cells, with K regions.
        channels: The quantised features.

    Returns:
        The (rows, columns) seeds, and the (rows, columns, K) uint8 elevation maps.
    """
    # Cells near a border mix both regions. Including them in a model would move the border
    # outwards.
    interiors = _restrict_to_mask(labels, _find_interior(labels, BORDER_MARGIN))
    counts = compute_channel_histograms(interiors, channels)[1:]
    costs = _blur_costs(compute_cell_costs(channels, counts), REGION_SIGMA)
    fits_own_model = _find_best_models(costs) == interiors
    components = label_components(_restrict_to_mask(interiors, fits_own_model))
    component_regions = labels.take(find_representative_pixels(components))
    component_regions[0] = 0
    seed_labels = component_regions * mask_largest_per_group(
        np.bincount(components.ravel()), component_regions
    )
    return seed_labels.take(components), _compute_elevation(costs, ELEVATION_LEVELS)


def flood_pixels(seeds: np.ndarray, elevation: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Upsample seeds and elevation maps from cells to pixels, and flood at that resolution.

    Args:
        seeds: (rows, columns) labels 1..K, with 0 for unlabelled cells.
        elevation: (rows, columns, K) uint8 elevation maps.
        valid: (height, width) bool mask of the pixels to flood.

    Returns:
        (height, width) uint8 labels, with 0 where no seed reaches.
    """
    height, width = valid.shape
    seeds = cv2.resize(seeds, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    elevation = np.atleast_3d(
        cv2.resize(elevation, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR)
    )
    labels = flood_classes(seeds[:height, :width], elevation[:height, :width], valid)
    return labels.astype(np.uint8)


def _restrict_to_mask(labels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Set `labels` to 0 outside `mask`, except for regions that this would erase entirely."""
    masked = labels * mask
    is_erased = np.bincount(masked.ravel(), minlength=labels.max() + 1) == 0
    return np.where(is_erased.take(labels), labels, masked)


def _find_interior(labels: np.ndarray, margin: int) -> np.ndarray:
    """Return the mask of the cells with no other label within `margin` cells."""
    footprint = np.ones((2 * margin + 1,) * 2, np.uint8)
    return cv2.morphologyEx(labels.astype(np.uint8), cv2.MORPH_GRADIENT, footprint) == 0


def _blur_costs(costs: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(costs, (2 * round(2.5 * sigma) + 1,) * 2, sigma).reshape(costs.shape)


@njit(cache=True)
def _find_best_models(costs: np.ndarray) -> np.ndarray:
    """Return each cell's lowest-cost model, from 1. NumPy's argmin is slow on a short last axis."""
    best_models = np.empty(costs.shape[:2], np.int32)
    for y in range(costs.shape[0]):
        for x in range(costs.shape[1]):
            best_model, min_cost = 0, costs[y, x, 0]
            for model in range(costs.shape[2]):
                best_model = model if costs[y, x, model] < min_cost else best_model
                min_cost = min(min_cost, costs[y, x, model])
            best_models[y, x] = best_model + 1
    return best_models


@njit(cache=True)
def _compute_elevation(costs: np.ndarray, level_count: int) -> np.ndarray:
    """Quantise each model's negative log odds against the most likely model.

    The square root gives finer quantisation where the models are nearly tied.
    """
    elevation = np.empty(costs.shape, np.uint8)
    for y in range(costs.shape[0]):
        for x in range(costs.shape[1]):
            min_cost = costs[y, x, 0]
            for model in range(costs.shape[2]):
                min_cost = min(min_cost, costs[y, x, model])
            for model in range(costs.shape[2]):
                level = np.float32(40) * np.sqrt(costs[y, x, model] - min_cost)
                elevation[y, x, model] = np.uint8(min(level, np.float32(level_count - 1)))
    return elevation
