"""Region adjacency graphs.

A graph is a sorted (edges, 2) array of label pairs, with the lower label first in each pair.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit


@dataclass(frozen=True)
class Borders:
    """The region adjacency graph of a label map, with the pixel pairs along each border."""

    edges: np.ndarray  # (edges, 2) int32
    pixels: np.ndarray  # (pairs, 2) int32 flat indices, the earlier pixel first
    edge_of_pair: np.ndarray  # (pairs,) int32

    @cached_property
    def lengths(self) -> np.ndarray:
        """The length of each border in pixel pairs, of shape (edges,)."""
        return np.bincount(self.edge_of_pair, minlength=len(self.edges))

    def sum_along(self, values: np.ndarray) -> np.ndarray:
        """Sum a per-pixel map along each border.

        Args:
            values: (height, width) map. Each pixel pair contributes the mean of its two values.

        Returns:
            (edges,) float64 sums.
        """
        return _sum_pixel_pairs(values.ravel(), self.pixels, self.edge_of_pair, len(self.edges)) / 2


def find_borders(labels: np.ndarray, *, diagonal: bool = False) -> Borders:
    """Find the borders between adjacent regions.

    Args:
        labels: (height, width) label map. Label 0 (nodata) is adjacent to no region.
        diagonal: Use 8-adjacency instead of 4-adjacency.

    Returns:
        The edges of the adjacency graph, and the pixel pairs of each edge.
    """
    labels = np.ascontiguousarray(labels, np.int32)
    offsets = [(0, 1), (1, 0), (1, 1), (1, -1)][: 4 if diagonal else 2]
    pixels = np.concatenate([_find_border_pixels(labels, *offset) for offset in offsets])
    edges, edge_of_pair = deduplicate_edges(labels.take(pixels))
    return Borders(edges, pixels, edge_of_pair)


def deduplicate_edges(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Build a graph from label pairs, dropping duplicates and self-loops.

    `deduplicate_edges(lookup[edges])` gives the graph after a merge.

    Args:
        pairs: (pairs, 2) labels, in any order.

    Returns:
        The (edges, 2) graph, and the (pairs,) edge index of each pair, which is -1 for a self-loop.
    """
    pairs = np.ascontiguousarray(pairs, np.int32).reshape(-1, 2)
    return _deduplicate_edges(pairs, int(pairs.max(initial=0)) + 1)


# These kernels are branchless: they write every candidate and advance the output index only for
# those that are kept, which is faster than an unpredictable branch. Unsigned indices avoid Numba's
# check for negative indices.


@njit(cache=True, nogil=True)
def _find_border_pixels(labels: np.ndarray, dy: int, dx: int) -> np.ndarray:
    """Return the flat indices of pixel pairs at offset (dy, dx) with different non-zero labels."""
    height, width = labels.shape
    first_pixels, count = np.empty(labels.size, np.uint32), np.uint64(0)
    for y in range(height - dy):
        row, shifted_row = labels[y, max(0, -dx) :], labels[y + dy, max(0, dx) :]
        for x in range(width - abs(dx)):
            first_pixels[count] = y * width + max(0, -dx) + x
            count += np.uint64(row[x] != shifted_row[x])
    flat_labels, pixels, pair_count = labels.ravel(), np.empty((count, 2), np.int32), np.uint64(0)
    for first in first_pixels[:count]:
        second = np.uint32(first + dy * width + dx)
        pixels[pair_count, 0], pixels[pair_count, 1] = first, second
        pair_count += np.uint64(flat_labels[first] != 0 and flat_labels[second] != 0)
    return pixels[:pair_count]


@njit(cache=True, nogil=True)
def _deduplicate_edges(pairs: np.ndarray, label_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Radix-sort the pairs and number the unique ones. All labels are below `label_count`."""
    low, high = np.empty(len(pairs), np.uint32), np.empty(len(pairs), np.uint32)
    edge_of_pair = np.empty(len(pairs), np.int32)
    order, count = np.empty(len(pairs), np.uint32), np.uint64(0)
    for pair in range(len(pairs)):
        first, second = pairs[pair, 0], pairs[pair, 1]
        low[pair], high[pair], edge_of_pair[pair] = min(first, second), max(first, second), -1
        order[count] = pair
        count += np.uint64(first != second)

    edges, edge, previous_key = np.empty((count, 2), np.int32), -1, -1
    for pair_index in _sort_by_key(
        low, _sort_by_key(high, order[:count], label_count), label_count
    ):
        key = int(low[pair_index] * label_count + high[pair_index])
        edge, previous_key = edge + (key != previous_key), key
        edges[edge, 0], edges[edge, 1] = low[pair_index], high[pair_index]
        edge_of_pair[pair_index] = edge
    return edges[: edge + 1].copy(), edge_of_pair


@njit(cache=True, nogil=True)
def _sort_by_key(keys: np.ndarray, order: np.ndarray, key_count: int) -> np.ndarray:
    """Reorder the indices `order` by `keys`. Keys are labels, so a stable counting sort applies."""
    offsets, sorted_order = np.zeros(key_count + 1, np.uint32), np.empty_like(order)
    for index in order:
        offsets[keys[index] + 1] += 1
    for key in range(key_count):
        offsets[key + 1] += offsets[key]
    for index in order:
        sorted_order[offsets[keys[index]]] = index
        offsets[keys[index]] += 1
    return sorted_order


@njit(cache=True, nogil=True)
def _sum_pixel_pairs(
    values: np.ndarray, pixels: np.ndarray, edge_of_pair: np.ndarray, edge_count: int
) -> np.ndarray:
    sums = np.zeros(edge_count)
    for pair in range(len(pixels)):
        sums[edge_of_pair[pair]] += values[pixels[pair, 0]] + values[pixels[pair, 1]]
    return sums
