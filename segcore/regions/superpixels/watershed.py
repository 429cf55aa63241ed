"""Watershed segmentation by steepest descent, in time linear in the number of pixels."""

import numpy as np
from numba import njit


def label_watershed_basins(
    elevation: np.ndarray, channels: np.ndarray, valid: np.ndarray, *, edge_weight: float
) -> np.ndarray:
    """Link each pixel to its lowest 4-neighbour, and label the resulting catchment basins.

    Args:
        elevation: (height, width) surface, such as a gradient magnitude.
        channels: (channels, height, width) image values. There may be no channels.
        valid: (height, width) bool mask, false on nodata.
        edge_weight: A neighbour's elevation is raised by this times its L1 distance in `channels`.
            Filtering makes a ridge wider than one pixel; this term splits it exactly at the image
            edge.

    Returns:
        (height, width) int32 label map of 4-connected basins in raster order, with 0 on nodata.
    """
    masked_elevation = np.where(valid, elevation, np.inf).astype(np.float32, order="C", copy=False)
    channels = np.ascontiguousarray(channels, np.float32)
    sinks = _find_sinks(
        _find_lowest_neighbours(masked_elevation, channels, np.float32(edge_weight))
    )
    return _label_in_raster_order(sinks, valid.ravel()).reshape(valid.shape)


@njit(cache=True, nogil=True)
def _find_lowest_neighbours(
    elevation: np.ndarray, channels: np.ndarray, edge_weight: np.float32
) -> np.ndarray:
    """Return the flat index of each pixel's lowest neighbour. Ties go up, then left."""
    height, width = elevation.shape
    successors = np.empty(elevation.size, np.uint32)
    costs, min_costs = np.empty(width, np.float32), np.empty(width, np.float32)
    offsets = np.empty(width, np.int32)
    for y in range(height):
        for x in range(width):
            min_costs[x], offsets[x] = np.inf, 0
        for dy, dx in ((-1, 0), (0, -1), (0, 1), (1, 0)):
            if not 0 <= y + dy < height:
                continue
            start, size, offset = max(0, -dx), width - abs(dx), np.int32(dy * width + dx)
            row, neighbour_row = elevation[y, start:], elevation[y + dy, start + dx :]
            for x in range(size):
                costs[x] = neighbour_row[x]
            for channel in range(len(channels)):
                values = channels[channel, y, start:]
                neighbour_values = channels[channel, y + dy, start + dx :]
                for x in range(size):
                    costs[x] += edge_weight * abs(values[x] - neighbour_values[x])
            row_min_costs, row_offsets = min_costs[start:], offsets[start:]
            for x in range(size):
                is_lower = (costs[x] < row_min_costs[x]) & (row[x] < np.inf)
                row_min_costs[x] = costs[x] if is_lower else row_min_costs[x]
                row_offsets[x] = offset if is_lower else row_offsets[x]
        for x in range(width):
            successors[y * width + x] = y * width + x + offsets[x]
    return successors


@njit(cache=True, nogil=True)
def _find_sinks(successors: np.ndarray) -> np.ndarray:
    """Replace each pixel's successor, in place, with the sink at which its path ends."""
    # Pointer jumping halves each path per pass, and collapses the cycle at its end to one pixel.
    changed_bits = 1  # an integer, because a bool makes the compiled loop twice as slow
    while changed_bits:
        changed_bits = 0
        for pixel in range(len(successors)):
            second_successor = successors[successors[pixel]]
            changed_bits |= second_successor ^ successors[pixel]
            successors[pixel] = second_successor
    return successors


@njit(cache=True, nogil=True)
def _label_in_raster_order(sinks: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Label basins from 1, ordered by their first pixel. A nodata pixel is its own sink."""
    first_pixels, labels, count = np.empty_like(sinks), np.empty(len(sinks), np.int32), 0
    for pixel in range(len(sinks) - 1, -1, -1):
        first_pixels[sinks[np.uint64(pixel)]] = pixel
    for pixel in range(len(sinks)):
        count += valid[pixel] & (first_pixels[sinks[pixel]] == pixel)
        labels[pixel] = valid[pixel] * count
    for pixel in range(len(sinks)):
        labels[pixel] = labels[first_pixels[sinks[pixel]]]
    return labels
