"""Instances from a flow field (Stringer et al., Nature Methods 2021), and their confidences.

The flow is a vector at each pixel that points towards the centre of its instance. Following it from
a pixel gives a trajectory, and a sink is a cluster of pixels in which trajectories end.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numba import njit

from segcore.models.inputs import STRIDE
from segcore.models.predictor import Predictor, compute_sigmoid
from segcore.regions.labels import build_merge_lookup

FOREGROUND, DY, DX, BOUNDARY, LOG_DIAMETER = range(5)  # the output channels of `FlowNet`
NOMINAL_DIAMETER = 28  # pixels; `LOG_DIAMETER` is relative to this

_MIN_FOREGROUND_LOGIT = -0.3
_MIN_AREA = 10  # pixels
_REJECTED_LOGIT = -10  # the confidence of an instance below `_MIN_AREA`
_SCORE_GAIN, _NEUTRAL_SCORE = 12, 0.33  # logits per unit of score, and the score of logit 0
_DEFICIT_GAIN, _TOLERATED_DEFICIT = 3, 0.4  # logits per unit of deficit beyond the tolerated one
_LOOKUP_DISTANCE = 2  # pixels along a unit flow vector, at which resizing reads a label
_FULL_STEP_LENGTH = 0.5  # a flow vector at least this long gives an Euler step of one pixel
_DOUBLINGS = 7  # of the step map, which integrates 2**7 Euler steps
_MIN_SINK_COUNT = 3  # trajectories that end in one pixel
_MAX_MERGED_BOUNDARY = 0.3  # instances merge across a border of lower mean boundary probability


def predict_flows(network: Predictor, intensities: np.ndarray) -> np.ndarray:
    """Run `FlowNet` on an image of any size.

    Args:
        network: The network.
        intensities: (3, H, W) float32 from `convert_to_intensities`.

    Returns:
        (5, H, W) network outputs.
    """
    height, width = intensities.shape[1:]
    padding = [(0, 0), (0, -height % STRIDE), (0, -width % STRIDE)]
    return network.predict_maps(np.pad(intensities, padding, "symmetric"))[0][:, :height, :width]


def decode_flows(outputs: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Group the foreground pixels by the sink that their trajectories reach.

    Args:
        outputs: (5, H, W) network outputs.
        valid: (H, W) mask of the pixels that may belong to an instance.

    Returns:
        (H, W) int32 labels, with 0 for background.
    """
    foreground = valid & (outputs[FOREGROUND] > _MIN_FOREGROUND_LOGIT)
    endpoints = _follow_flows(outputs[DY], outputs[DX], foreground)
    counts = np.bincount(endpoints, minlength=foreground.size).reshape(foreground.shape)
    sinks = cv2.dilate((counts >= _MIN_SINK_COUNT).view(np.uint8), np.ones((2, 2), np.uint8))
    labels = np.zeros(foreground.shape, np.int32)
    labels[foreground] = cv2.connectedComponents(sinks)[1].ravel()[endpoints]
    return _merge_weak_borders(labels, outputs[BOUNDARY])


def compute_confidences(labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Score how likely each instance is to be one true object.

    Regression shortens a flow vector where the network is unsure of the centre, so the main
    evidence is the mean length of the vectors.

    Args:
        labels: (H, W) labels from `decode_flows`.
        outputs: (5, H, W) network outputs.

    Returns:
        The confidence logit of each label from 0.
    """
    indices = np.flatnonzero(labels)
    pixel_labels = labels.ravel()[indices]
    foreground, dy, dx, _, log_diameter = outputs.reshape(5, -1).take(indices, axis=1)
    areas = np.bincount(pixel_labels, minlength=1).clip(1)

    def compute_means(values: np.ndarray) -> np.ndarray:
        return np.bincount(pixel_labels, values, len(areas)) / areas

    score = compute_means(compute_sigmoid(foreground)) * compute_means(np.sqrt(dy**2 + dx**2))
    # The deficit is log(predicted diameter / measured diameter). It is high for part of an object.
    diameters = np.sqrt(areas * (4 / np.pi))
    deficit = compute_means(log_diameter) - np.log(diameters / NOMINAL_DIAMETER)
    penalty = _DEFICIT_GAIN * (deficit - _TOLERATED_DEFICIT).clip(0)
    logits = _SCORE_GAIN * (score - _NEUTRAL_SCORE) - penalty
    return np.where(areas >= _MIN_AREA, logits, _REJECTED_LOGIT)


def resize_instances(
    labels: np.ndarray, outputs: np.ndarray, resize: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Resize labels with subpixel outlines.

    Each new pixel takes the label that lies `_LOOKUP_DISTANCE` along its interpolated flow.

    Args:
        labels: (H, W) labels from `decode_flows`.
        outputs: (5, H, W) network outputs.
        resize: Interpolates an (H, W) float32 array to the new size.

    Returns:
        Labels at the new size.
    """
    height, width = labels.shape
    rows = resize(
        np.arange(height, dtype=np.float32)[:, None] + 0.5 + _LOOKUP_DISTANCE * outputs[DY]
    )
    columns = resize(np.arange(width, dtype=np.float32) + 0.5 + _LOOKUP_DISTANCE * outputs[DX])
    foreground = resize(outputs[FOREGROUND]) > _MIN_FOREGROUND_LOGIT
    resized = np.zeros(foreground.shape, np.int32)
    resized[foreground] = labels[
        rows[foreground].clip(0, height - 1).astype(np.int32),
        columns[foreground].clip(0, width - 1).astype(np.int32),
    ]
    return resized


@njit(cache=True, nogil=True)
def _follow_flows(dy: np.ndarray, dx: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """Return the flat index at which each foreground pixel's trajectory ends, in raster order.

    The map of one Euler step is composed with itself, so each pass doubles the step count.
    """
    height, width = foreground.shape
    rows, columns = np.nonzero(foreground)
    shifts = np.zeros((height + 1, width + 1, 2), np.float32)  # padded for the interpolation
    for i in range(len(rows)):
        y, x = rows[i], columns[i]
        length = max(np.sqrt(dy[y, x] ** 2 + dx[y, x] ** 2), _FULL_STEP_LENGTH)
        shifts[y, x, 0] = min(max(dy[y, x] / length, -y), height - 1 - y)
        shifts[y, x, 1] = min(max(dx[y, x] / length, -x), width - 1 - x)
    doubled = np.zeros_like(shifts)
    for _ in range(_DOUBLINGS):
        for i in range(len(rows)):
            y, x = rows[i], columns[i]
            end_y = min(max(y + shifts[y, x, 0], 0), height - 1)
            end_x = min(max(x + shifts[y, x, 1], 0), width - 1)
            top, left = int(end_y), int(end_x)
            down, right = end_y - top, end_x - left
            for axis in range(2):
                upper = (1 - right) * shifts[top, left, axis] + right * shifts[top, left + 1, axis]
                lower = (1 - right) * shifts[top + 1, left, axis]
                lower += right * shifts[top + 1, left + 1, axis]
                doubled[y, x, axis] = shifts[y, x, axis] + (1 - down) * upper + down * lower
        shifts, doubled = doubled, shifts
    endpoints = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        y, x = rows[i], columns[i]
        row = min(max(y + round(shifts[y, x, 0]), 0), height - 1)
        endpoints[i] = row * width + min(max(x + round(shifts[y, x, 1]), 0), width - 1)
    return endpoints


def _merge_weak_borders(labels: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """Merge adjacent labels whose shared border has a low mean probability in `boundary`.

    This rejoins the parts of a long instance, whose flows may have several sinks.
    """
    count = int(labels.max()) + 1
    codes, logits = [], []  # a code is the lower label * count + the higher label
    for before, after in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        on_border = (labels[before] != labels[after]) & (labels[before] > 0) & (labels[after] > 0)
        pairs = np.sort([labels[before][on_border], labels[after][on_border]], axis=0)
        codes.append(pairs[0].astype(np.int64) * count + pairs[1])
        logits.append(np.maximum(boundary[before][on_border], boundary[after][on_border]))
    borders, indices, lengths = np.unique(
        np.concatenate(codes), return_inverse=True, return_counts=True
    )
    strengths = (
        np.bincount(indices, compute_sigmoid(np.concatenate(logits)), len(borders)) / lengths
    )
    weak = borders[strengths < _MAX_MERGED_BOUNDARY]
    return build_merge_lookup(count - 1, np.column_stack(np.divmod(weak, count))).take(labels)
