"""SLIC superpixels (Achanta et al., TPAMI 2012)."""

from itertools import product

import numpy as np
from numba import njit

from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.labels import Superpixels, label_components
from segcore.regions.merging import merge_labels
from segcore.regions.statistics import compute_moments

# The 3×3 neighbourhood as (dy, dx). The centre comes first, so that it wins ties.
_NEIGHBOUR_OFFSETS = np.array(list(product((0, -1, 1), repeat=2)))


def compute_slic_superpixels(
    image: WorkingImage,
    *,
    cell_size: int,
    compactness: float,
    iterations: int = 5,
    move_seeds: bool = True,
) -> Superpixels:
    """Cluster pixels by local k-means, initialised on a grid of square cells.

    The squared distance is colour distance² + (compactness × spatial distance / cell_size)².
    Connected components smaller than half a cell merge with their most similar neighbour.

    Args:
        image: The working image.
        cell_size: The grid interval (the paper's S), in working pixels.
        compactness: The weight of the spatial distance (the paper's m), in Lab units.
        iterations: The number of k-means iterations.
        move_seeds: Move the initial centres to the lowest gradient nearby. If false, they are the
            means of the cells.

    Returns:
        The superpixels, with label 0 on nodata.
    """
    coordinates = np.indices(image.shape, np.float32)
    features = np.concatenate([coordinates, image.channels])
    cell_rows, cell_columns = (
        np.arange(size, dtype=np.int32) * max(round(size / cell_size), 1) // size
        for size in image.shape
    )
    labels = (cell_rows[:, None] * (cell_columns[-1] + 1) + cell_columns + 1) * image.valid
    cell_count = int(labels.max())
    for iteration in range(iterations):
        moment_table = compute_moments(labels, features, cell_count)[1:]
        moment_table = moment_table[moment_table[:, 0] > 0]
        centres = (moment_table[:, 1 : 1 + len(features)] / moment_table[:, :1]).astype(np.float32)
        if move_seeds and iteration == 0:
            centres = move_to_lowest_gradient(features, image.valid, centres)
        min_distances = np.where(image.valid, np.float32(np.inf), np.float32(-1))
        _assign_pixels(
            features, centres, cell_size, (compactness / cell_size) ** 2, min_distances, labels
        )
    components = label_components(labels)
    return Superpixels(merge_labels(components, image.channels, min_size=cell_size**2 / 2))


def move_to_lowest_gradient(
    features: np.ndarray, valid: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """Move each centre to the pixel of lowest gradient in its 3×3 neighbourhood.

    A centre is unchanged if nodata or the image edge leaves the gradient undefined throughout.

    Args:
        features: (2 + channels, height, width) y, x and colour of each pixel.
        valid: (height, width) bool mask, false on nodata.
        centres: (centres, 2 + channels) y, x and colour of each centre.

    Returns:
        The new centres, of the same shape, each with the features of its pixel.
    """
    padded_valid = np.pad(valid, 2)
    y, x = (
        np.rint(centres[:, axis, None]).astype(int) + _NEIGHBOUR_OFFSETS[:, axis] for axis in (0, 1)
    )
    gradient, has_gradient = np.zeros(y.shape, np.float32), padded_valid[y + 2, x + 2]
    for dy, dx in (0, 1), (1, 0):
        neighbours = [(y + sign * dy, x + sign * dx) for sign in (1, -1)]
        after, before = (features[2:, v % len(valid), u % valid.shape[1]] for v, u in neighbours)
        gradient += np.square(after - before).sum(axis=0)
        has_gradient &= np.all([padded_valid[v + 2, u + 2] for v, u in neighbours], axis=0)
    movable = np.flatnonzero(has_gradient.any(axis=1))
    lowest = movable, np.where(has_gradient, gradient, np.inf).argmin(axis=1)[movable]
    moved_centres = centres.copy()
    moved_centres[movable] = features[:, y[lowest], x[lowest]].T
    return moved_centres


@njit(cache=True, fastmath={"contract"})
def _assign_pixels(
    features: np.ndarray,
    centres: np.ndarray,
    search_radius: int,
    spatial_weight: float,
    min_distances: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Assign each pixel to the nearest centre, updating `labels` and `min_distances` in place.

    Distances are squared. Nodata has a negative `min_distances`, so it is never assigned.
    """
    height, width = labels.shape
    weight = np.float32(spatial_weight)
    distances = np.empty(2 * search_radius, np.float32)
    for centre in range(len(centres)):
        centre_y, centre_x = centres[centre, 0], centres[centre, 1]
        top, left = int(centre_y) + 1 - search_radius, int(centre_x) + 1 - search_radius
        start = np.uint64(max(left, 0))
        window_width = np.uint64(min(left + 2 * search_radius, width) - max(left, 0))
        label = np.int32(centre + 1)
        for y in range(max(top, 0), min(top + 2 * search_radius, height)):
            dy = np.float32(y) - centre_y
            for i in range(window_width):
                dx = features[1, y, start + i] - centre_x
                distances[i] = weight * (dy * dy + dx * dx)
            for feature in range(2, len(features)):
                colour = centres[centre, feature]
                for i in range(window_width):
                    difference = features[feature, y, start + i] - colour
                    distances[i] += difference * difference
            for i in range(window_width):
                old_distance, old_label = min_distances[y, start + i], labels[y, start + i]
                labels[y, start + i] = label if distances[i] < old_distance else old_label
                min_distances[y, start + i] = min(distances[i], old_distance)
