"""Region geometry: boundary masks, equivalent diameters and distance transforms."""

import cv2
import numpy as np


def find_boundaries(labels: np.ndarray) -> np.ndarray:
    """Find the pixels that have a 4-neighbour with a different label.

    Args:
        labels: (height, width) label map.

    Returns:
        (height, width) bool mask, two pixels thick along every border.
    """
    is_boundary = np.zeros(labels.shape, bool)
    for first, second in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        differs = labels[first] != labels[second]
        is_boundary[first] |= differs
        is_boundary[second] |= differs
    return is_boundary


def compute_equivalent_diameters(areas: np.ndarray) -> np.ndarray:
    """Return the diameter in pixels of a disc of each area.

    Args:
        areas: Areas in pixels, of any shape.
    """
    return np.sqrt(areas * (4 / np.pi))


def compute_typical_diameter(areas: np.ndarray) -> float:
    """Return the diameter-weighted geometric mean of the equivalent diameters, in pixels.

    The weighting reduces the influence of very small objects.

    Args:
        areas: (objects,) areas in pixels. Zeros are ignored.
    """
    diameters = compute_equivalent_diameters(areas[areas > 0])
    return float(np.exp(np.average(np.log(diameters), weights=diameters)))


def compute_border_distance(labels: np.ndarray) -> np.ndarray:
    """Compute each pixel's distance to the nearest border between labels.

    Args:
        labels: (height, width) label map. The image edge does not count as a border.

    Returns:
        (height, width) float32 distances in pixels.
    """
    distance = cv2.distanceTransform((~find_boundaries(labels)).view(np.uint8), cv2.DIST_L2, 5)
    return np.minimum(distance, max(labels.shape)) + np.float32(0.5)


def compute_normalised_distance(labels: np.ndarray) -> np.ndarray:
    """Compute the distance to the nearest border as a fraction of its maximum in each region.

    Args:
        labels: (height, width) label map.

    Returns:
        (height, width) float32 values in 0..1, with 0 on label 0.
    """
    distance = compute_border_distance(labels) * (labels > 0)
    max_distances = np.full(labels.max() + 1, 0.5, np.float32)
    np.maximum.at(max_distances, labels.ravel(), distance.ravel())
    return distance / max_distances.take(labels)
