"""The scorer's features for pairs of adjacent regions."""

from math import log, sqrt

import numpy as np
from numba import njit

from segcore.methods.learned.superpixel_features import EDGE_FEATURES, SuperpixelFeatures
from segcore.regions.graph import RegionGraph
from segcore.regions.rounds import order_endpoints_by_area

_MAX_REFERENCE_AREA = 300_000  # working pixels; region areas are relative to the reference area
_REFERENCE_DIAMETERS = 10  # in object mode, the reference area's edge length in diameters
_LENGTH_AND_MAPS = slice(1 + EDGE_FEATURES.index("log_gradient"))
_NOT_COMPARED = ("frame", "inside", "squares")


class PairFeatureExtractor:
    """Builds the superpixels' region graph, and computes features for any contraction of it.

    Args:
        superpixels: The superpixels' measurements.
    """

    def __init__(self, superpixels: SuperpixelFeatures) -> None:
        means = {name: values.astype(np.float32) for name, values in superpixels.means.items()}
        rms_colour = np.hypot(means["colour"], means["colour_std"])
        means["squares"] = _compute_squared_norms(rms_colour, means["texture"], means["embedding"])
        frequencies = {name: n / n.sum(1, keepdims=True) for name, n in superpixels.counts.items()}
        groups = means | frequencies
        stops = 1 + np.cumsum([values.shape[1] for values in groups.values()])
        self._columns = {
            name: slice(stop - values.shape[1], stop)
            for (name, values), stop in zip(groups.items(), stops, strict=True)
        }
        self._histograms = slice(stops[len(means) - 1], None)
        compared = (v for name, v in self._columns.items() if name not in _NOT_COMPARED)
        self._compared = np.array([(columns.start, columns.stop) for columns in compared])

        areas, lengths = superpixels.areas[:, None], superpixels.lengths[:, None]
        regions = np.hstack([np.ones_like(areas), *groups.values()], dtype=np.float32) * areas
        borders = (
            np.hstack([np.ones_like(lengths), superpixels.edge_features], dtype=np.float32)
            * lengths
        )
        self.graph = RegionGraph(superpixels.edges, regions.astype("f4"), borders.astype("f4"))
        self.mean_log_gradient = float(
            get_edge_feature(self.graph, "log_gradient") @ lengths[:, 0] / max(lengths.sum(), 1)
        )
        self.object_diameter = diameter = superpixels.object_diameter
        max_area = (_REFERENCE_DIAMETERS * diameter) ** 2 if diameter else _MAX_REFERENCE_AREA
        self.reference_area = float(min(areas[1:].sum(), max_area))

    def compute_features(self, graph: RegionGraph) -> np.ndarray:
        """Compute the scorer's input.

        Args:
            graph: `self.graph`, or a contraction of it.

        Returns:
            (edges, features) float32. For `learned` a row has 12 means along the border, 4 contact
            features, 9 differences, and 30 values each for the smaller and the larger region.
        """
        endpoints, lengths = order_endpoints_by_area(graph), graph.borders[:, :1]
        rows = graph.regions / np.maximum(graph.regions[:, :1], 1)
        # The Euclidean distance between square roots of frequencies is the Hellinger distance.
        np.sqrt(rows[:, self._histograms], out=rows[:, self._histograms])
        colour, frame, inside, texture, embedding, squares = (
            rows[:, self._columns[name]]
            for name in ("colour", "frame", "inside", "texture", "embedding", "squares")
        )

        distances = np.log(_compute_squared_distances(rows, endpoints, self._compared) + 0.002)
        border_sums = graph.sum_incident_edges(
            np.hstack([graph.borders[:, _LENGTH_AND_MAPS], distances * lengths])
        )
        shapes, perimeters = _compute_shape_features(
            graph.regions, frame, border_sums, self.reference_area
        )
        variances = np.maximum(squares - _compute_squared_norms(colour, texture, embedding), 0)
        appearance = [colour, texture[:, ::4], np.log(inside + 0.001), np.log(variances + 0.05)]
        border_means = border_sums[:, 1:] / np.maximum(border_sums[:, :1], 1)
        regions = np.concatenate([shapes, *appearance, border_means], axis=1)

        edge_means = graph.borders[:, 1:] / lengths
        contact = _compute_contact_features(
            graph.regions, graph.borders, endpoints, perimeters, self.reference_area
        )
        colour_differences = np.subtract(*colour.take(endpoints, axis=0))
        differences = [distances, np.log(np.abs(colour_differences) + 0.3)]
        return np.concatenate(
            [edge_means, contact, *differences, *regions.take(endpoints, axis=0)], axis=1
        )

    def compute_merge_weights(self, graph: RegionGraph) -> np.ndarray:
        """Return, for each edge of `graph`, about its smaller region's fraction of the image."""
        first, second = graph.regions[:, 0].take(graph.edges.T)
        return np.minimum(first * second / (first + second) / self.reference_area, 0.25)


def get_edge_feature(graph: RegionGraph, name: str) -> np.ndarray:
    """Return the (edges,) means of the feature `name`, one of `EDGE_FEATURES`, in `graph`."""
    return graph.borders[:, 1 + EDGE_FEATURES.index(name)] / graph.borders[:, 0]


@njit(cache=True)
def _compute_shape_features(
    regions: np.ndarray, frame: np.ndarray, border_sums: np.ndarray, reference_area: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each region's size, compactness and contact with the image edge; and its perimeter."""
    shapes, perimeters = np.empty((len(regions), 5), np.float32), np.empty(len(regions))
    for region, row in enumerate(shapes):
        area = max(regions[region, 0], 1)
        frame_length = frame[region, 0] * area
        perimeters[region] = perimeter = max(border_sums[region, 0] + frame_length, 1)
        row[0] = log(min(area, reference_area))
        row[1] = sqrt(min(area / reference_area, 1))
        row[2] = log(perimeter / sqrt(area))
        row[3] = frame_length / perimeter
        row[4] = sqrt(min(frame_length / (4 * sqrt(reference_area)), 1))
    return shapes, perimeters


@njit(cache=True)
def _compute_contact_features(
    regions: np.ndarray,
    borders: np.ndarray,
    endpoints: np.ndarray,
    perimeters: np.ndarray,
    reference_area: float,
) -> np.ndarray:
    """Return each border's length: absolute, and relative to its regions' size and perimeters."""
    contact = np.empty((len(borders), 4), np.float32)
    for edge, row in enumerate(contact):
        length, smaller, larger = borders[edge, 0], endpoints[0, edge], endpoints[1, edge]
        row[0] = log(min(length, 4 * sqrt(reference_area)))
        row[1] = log(length / sqrt(regions[smaller, 0]))
        row[2] = length / perimeters[smaller]
        row[3] = length / perimeters[larger]
    return contact


@njit(cache=True, fastmath=True)
def _compute_squared_distances(
    rows: np.ndarray, pairs: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return the squared distances between `pairs` of rows, within each group of columns."""
    distances = np.empty((pairs.shape[1], len(groups)), np.float32)
    for pair in range(len(distances)):
        first, second = rows[pairs[0, pair]], rows[pairs[1, pair]]
        for group in range(len(groups)):
            total = np.float32(0)
            for column in range(np.uint64(groups[group, 0]), np.uint64(groups[group, 1])):
                total += (first[column] - second[column]) ** 2
            distances[pair, group] = total
    return distances


@njit(cache=True)
def _compute_squared_norms(
    colour: np.ndarray, texture: np.ndarray, embedding: np.ndarray
) -> np.ndarray:
    """Return the squared norms of lightness, chroma, texture and embedding, for their variances."""
    squares = np.zeros((len(colour), 4), np.float32)
    for region in range(len(colour)):
        for channel in range(3):
            squares[region, min(channel, 1)] += colour[region, channel] ** 2
        for channel in range(texture.shape[1]):
            squares[region, 2] += texture[region, channel] ** 2
        for channel in range(embedding.shape[1]):
            squares[region, 3] += embedding[region, channel] ** 2
    return squares
