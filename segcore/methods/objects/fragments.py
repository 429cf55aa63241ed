"""Split `ObjectNet`'s maps into fragments, and compute the scorers' features for them."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from segcore.core.raster import list_row_strips
from segcore.models.inputs import compute_contrast_channels
from segcore.models.predictor import Predictor, compute_sigmoid
from segcore.preprocessing.resampling import Resize, resize_channel
from segcore.regions.adjacency import find_borders
from segcore.regions.graph import RegionGraph
from segcore.regions.rounds import order_endpoints_by_area
from segcore.regions.run_lengths import RunLengths
from segcore.regions.statistics import compute_moments, sum_rows_by_label
from segcore.regions.superpixels.watershed import label_watershed_basins

_MIN_PROBABILITY = 0.2  # of the foreground
_NEIGHBOURHOOD = np.ones((9, 9), np.uint8)

# The columns of a fragment's row. Each is a sum, and column 0 is the area.
_MAPS, _SQUARES = np.s_[1:5], np.s_[5:9]  # the four maps, and their squares
_POSITIONS = np.s_[9:14]  # y, x, y², x² and xy
_BORDER = np.s_[14:18]  # along its border with the background: the length, and three maps
_IMAGE_EDGE = 18  # the length along the image edge


def predict_object_maps(lab: np.ndarray, network: Predictor) -> np.ndarray:
    """Run `ObjectNet` on an image.

    Args:
        lab: (3, height, width) channels in Lab units, at working resolution.
        network: The model's network.

    Returns:
        (4, height, width) float32: the foreground probability, the depth (the normalised distance
        to the outline), the outline probability, and the logarithm of the object's diameter.
    """
    maps = network.predict_maps(compute_contrast_channels(lab))[0]
    for rows in list_row_strips(maps.shape[1:]):
        maps[:3, rows] = compute_sigmoid(maps[:3, rows])
    return maps[:, : lab.shape[1], : lab.shape[2]]


@dataclass(frozen=True)
class ObjectFragments:
    """Watershed basins of the predicted depth. Most objects are one, and elongated ones several."""

    labels: np.ndarray  # 0 for background and nodata
    graph: RegionGraph  # sums in working pixels; a border's row is its length, then three maps

    @classmethod
    def from_maps(
        cls, maps: np.ndarray, valid: np.ndarray, resize: Resize | None = None
    ) -> ObjectFragments:
        """Compute the fragments at the resolution of `valid`.

        Args:
            maps: The result of `predict_object_maps`.
            valid: The validity mask, at any resolution.
            resize: Resamples a map to that resolution, which gives smoother outlines than
                resampling labels. By default, `resize_channel`.
        """
        foreground, depth, outline, _ = maps
        # The threshold is half the local maximum, so a low-confidence object keeps its size.
        margin = foreground - np.maximum(
            cv2.dilate(foreground, _NEIGHBOURHOOD) / 2, _MIN_PROBABILITY
        )
        elevation = cv2.GaussianBlur(0.3 * outline - depth, (3, 3), 0)
        scale = (foreground.size / valid.size) ** 0.5
        if foreground.shape != valid.shape:
            resize = resize or partial(resize_channel, shape=valid.shape)
            margin, elevation = resize(margin), resize(elevation)
            maps = np.stack([resize(channel) for channel in maps])
        no_channels = maps[:0]  # the watershed uses the elevation alone
        labels = label_watershed_basins(elevation, no_channels, valid & (margin > 0), edge_weight=0)
        return cls(labels, _build_graph(labels, maps, scale))


def compute_pair_features(graph: RegionGraph) -> np.ndarray:
    """Compute the merge scorer's input.

    Args:
        graph: The fragments' graph, or a contraction of it.

    Returns:
        (edges, 45) features of the border, the smaller region, the larger one, and their union.
    """
    smaller, larger = order_endpoints_by_area(graph)
    rows = _add_shared_borders(graph)
    union = rows[smaller] + rows[larger]
    union[:, _BORDER] -= 2 * graph.borders
    lengths = graph.borders[:, :1]
    border_values = graph.borders[:, 1:] / lengths
    first, second = _compute_shape_features(rows[smaller]), _compute_shape_features(rows[larger])
    contact = [lengths / rows[end, _BORDER][:, :1] for end in (smaller, larger)]
    depth_differences = [border_values[:, 1:2] - shape[:, 2:3] for shape in (first, second)]
    border = [
        np.log(lengths),
        border_values,
        _compute_logit(border_values[:, 2:]),
        *contact,
        *depth_differences,
    ]
    return np.hstack([*border, first, second, _compute_shape_features(union)])


def compute_object_features(graph: RegionGraph) -> np.ndarray:
    """Compute the confidence scorer's input.

    Args:
        graph: The graph of the merged fragments.

    Returns:
        (regions + 1, 17) features, from label 0.
    """
    rows = _add_shared_borders(graph)
    outline = rows[:, _BORDER][:, :1] + rows[:, _IMAGE_EDGE, None] + 0.1
    contact_fractions = graph.regions[:, [_BORDER.start, _IMAGE_EDGE]] / outline
    shape = _compute_shape_features(rows)
    return np.hstack(
        [
            shape,
            contact_fractions,
            _compute_logit(shape[:, 1:2]),
            _compute_map_stds(rows)[:, [0, 3]],
        ]
    )


def _build_graph(labels: np.ndarray, maps: np.ndarray, scale: float) -> RegionGraph:
    count = int(labels.max())
    borders = find_borders(labels + 1)  # so that the background has borders too
    border_values = scale * np.column_stack([borders.lengths, *map(borders.sum_along, maps[:3])])
    is_shared = borders.edges[:, 0] > 1
    background_sums = np.zeros((count + 1, 4))
    background_sums[borders.edges[~is_shared, 1] - 1] = border_values[~is_shared]
    edge_labels = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    sums = [compute_moments(labels, maps, count), _sum_coordinates(labels, scale)]
    regions = np.column_stack(
        [
            scale**2 * np.hstack(sums),
            background_sums,
            scale * np.bincount(edge_labels, minlength=count + 1),
        ]
    )
    return RegionGraph(borders.edges[is_shared] - 1, regions, border_values[is_shared])


def _sum_coordinates(labels: np.ndarray, scale: float) -> np.ndarray:
    """Sum y, x, y², x² and xy over each label's pixels, as squares of the edge length `scale`."""
    runs = RunLengths(labels)
    rows, first = np.divmod(runs.starts, labels.shape[1])
    y, x, length = scale * rows, scale * (first + (runs.lengths - 1) / 2), scale * runs.lengths
    means = np.column_stack([y, x, y**2 + scale**2 / 12, x**2 + length**2 / 12, x * y])
    return sum_rows_by_label(means * runs.lengths[:, None], runs.labels)


def _add_shared_borders(graph: RegionGraph) -> np.ndarray:
    """Return the regions' rows, with their borders to other regions added to `_BORDER`."""
    rows = graph.regions.copy()
    rows[:, _BORDER] += graph.sum_incident_edges(graph.borders)
    return rows


def _compute_shape_features(rows: np.ndarray) -> np.ndarray:
    area = np.maximum(rows[:, 0], 1e-3)
    foreground, depth, outline, log_diameter = (rows[:, _MAPS] / area[:, None]).T
    y, x, yy, xx, xy = (rows[:, _POSITIONS] / area[:, None]).T
    y_variance, x_variance, covariance = yy - y * y, xx - x * x, xy - x * y
    ellipse = np.sqrt(np.maximum(y_variance * x_variance - covariance**2, 1e-8))
    length = np.maximum(rows[:, _BORDER.start], 0.1)
    columns = [
        np.log(area),
        foreground,
        depth,
        outline,
        np.log(area) / 2 - log_diameter,  # relative to the predicted diameter
        _compute_map_stds(rows)[:, 1],
        np.log(area / ellipse),  # maximal for a solid ellipse
        np.log(np.maximum(y_variance + x_variance, 1e-4) / ellipse),
        np.log((length + rows[:, _IMAGE_EDGE]) / np.sqrt(area)),
    ]
    return np.column_stack([*columns, rows[:, _BORDER][:, 1:] / length[:, None]])


def _compute_map_stds(rows: np.ndarray) -> np.ndarray:
    area = np.maximum(rows[:, :1], 1e-3)
    return np.sqrt(np.maximum(rows[:, _SQUARES] / area - (rows[:, _MAPS] / area) ** 2, 0))


def _compute_logit(probability: np.ndarray) -> np.ndarray:
    return np.log((probability + 1e-3) / (1.001 - probability.clip(0, 1)))
