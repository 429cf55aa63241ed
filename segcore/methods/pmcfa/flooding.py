"""Priority multi-class flooding: each class grows over its own elevation map, from one queue."""

import numpy as np
from numba import int64, njit

ELEVATION_LEVELS = 256


def flood_classes(seeds: np.ndarray, elevation: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Grow the seeds of all classes over the valid pixels.

    The cost of a path is its maximum on the elevation map of the class that follows it. A pixel
    goes to the class with the cheapest path through that class's own pixels; ties are resolved
    first in, first out. Seeds never change, and every connected component of the result contains a
    seed.

    Args:
        seeds: (height, width) classes 1..K, with 0 for unlabelled pixels.
        elevation: (height, width, K) uint8 elevation map of each class.
        valid: (height, width) bool mask of the pixels to flood.

    Returns:
        (height, width) int16 classes, with 0 on invalid pixels and those that no seed can reach.
    """
    labels = np.full(seeds.shape, -1, np.int16)
    np.copyto(labels, seeds, where=valid)
    unlabelled = labels == 0
    # An unlabelled pixel is enqueued at most once by each of its four neighbours.
    queue = np.empty((ELEVATION_LEVELS + 4 * np.count_nonzero(unlabelled), 4), np.uint32)
    queue[:ELEVATION_LEVELS] = 0
    min_levels = unlabelled * np.uint16(ELEVATION_LEVELS)
    _flood_in_place(labels, np.ascontiguousarray(elevation, np.uint8), min_levels, queue)
    return np.maximum(labels, 0)


@njit(cache=True)
def _flood_in_place(
    labels: np.ndarray, elevation: np.ndarray, min_levels: np.ndarray, queue: np.ndarray
) -> None:
    # A bucket queue: each level has a linked list of entries (y, x, class, next row), whose head is
    # row `level` of `queue`. An entry that is not below its pixel's `min_levels` could never label
    # the pixel, and is not enqueued.
    tails = np.arange(ELEVATION_LEVELS, dtype=np.uint32)

    def enqueue_pixel(queue_size: int, level: int, y: int, x: int, label: int) -> int:
        level = max(level, elevation[y, x, label - 1])
        if level >= min_levels[y, x]:
            return queue_size
        queue[queue_size, 0], queue[queue_size, 1] = y, x
        queue[queue_size, 2], queue[queue_size, 3] = label, 0
        queue[tails[level], 3] = queue_size
        tails[level], min_levels[y, x] = queue_size, level
        return queue_size + 1

    queue_size = ELEVATION_LEVELS
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            if labels[y, x] == 0:
                for next_y, next_x in _list_neighbours(y, x, labels.shape):
                    if labels[next_y, next_x] > 0:
                        queue_size = enqueue_pixel(queue_size, 0, y, x, labels[next_y, next_x])
    for level in range(ELEVATION_LEVELS):
        entry = queue[level, 3]
        while entry:
            y, x, label = queue[entry, 0], queue[entry, 1], queue[entry, 2]
            if labels[y, x] == 0:
                labels[y, x] = label
                for next_y, next_x in _list_neighbours(y, x, labels.shape):
                    queue_size = enqueue_pixel(queue_size, level, next_y, next_x, label)
            entry = queue[entry, 3]


@njit(cache=True, locals={"y": int64, "x": int64})
def _list_neighbours(y: int, x: int, shape: tuple) -> tuple:
    """Return the 4-neighbours in raster order. One outside the image is replaced by (y, x)."""
    below, right = min(y + 1, shape[0] - 1), min(x + 1, shape[1] - 1)
    return (max(y - 1, 0), x), (y, max(x - 1, 0)), (y, right), (below, x)
