"""Training records: an image and the flow network's targets in 8 bytes a pixel."""

import cv2
import numpy as np
from numba import njit
from scipy import ndimage
from skimage.measure import label

from segcore.models.flows import NOMINAL_DIAMETER
from segcore.regions.shape import compute_typical_diameter

INTENSITY_OFFSET, INTENSITY_GAIN = 0.1, 200  # byte = (intensity + offset) * gain
DIAMETER_STEPS = 7  # quantisation steps per octave
MAX_WEIGHT = 3  # the loss weight of a fully annotated pixel


def build_record(image: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the targets of one image.

    Args:
        image: (H, W, 1 or 3) intensities in about [0, 1].
        labels: (H, W) instance labels, with 0 for background.
        weights: (H, W) integer loss weights from 0 (void) to `MAX_WEIGHT`.

    Returns:
        (H, W, 8) uint8: three intensities, foreground, dy, dx, boundary, and a byte that holds
        the log diameter in its upper 6 bits and the weight in its lower 2.
    """
    # Crops are sampled with reflection, so an instance at the border joins its mirror image.
    margin = int(np.clip(2 * measure_label_diameter(labels), 8, max(labels.shape)))
    padded = label(np.pad(labels, margin, "symmetric"), connectivity=2)
    interior = (slice(margin, -margin), slice(margin, -margin))
    diameters = 2 * np.sqrt(np.bincount(padded.ravel()).clip(1) / np.pi)
    codes = (DIAMETER_STEPS * np.log2(diameters)).round().clip(0, 63).astype(np.uint8)
    visible = np.zeros(len(diameters), bool)
    visible[padded[interior]] = True
    flows = compute_flows(padded * visible[padded])
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))

    record = np.empty((*labels.shape, 8), np.uint8)
    record[..., :3] = ((image + INTENSITY_OFFSET) * INTENSITY_GAIN + 0.5).clip(0, 255)
    record[..., 3] = 255 * (labels > 0)
    record[..., 4:6] = flows[interior] * 127 + 128.5
    record[..., 6] = 255 * (
        cv2.morphologyEx(labels.astype(np.float32), cv2.MORPH_GRADIENT, cross) > 0
    )
    record[..., 7] = 4 * codes[padded[interior]] + weights
    return record


def measure_label_diameter(labels: np.ndarray) -> float:
    """Return the diameter-weighted geometric mean of the equivalent diameters, in pixels.

    Args:
        labels: Instance labels, with 0 for background. Without instances the result is nominal.
    """
    areas = np.bincount(labels.ravel())[1:]
    return compute_typical_diameter(areas) if areas.any() else NOMINAL_DIAMETER


def compute_flows(labels: np.ndarray) -> np.ndarray:
    """Compute the normalised gradient of heat that diffuses from each instance's centre.

    Args:
        labels: (H, W) labels of connected instances, with 0 for background.

    Returns:
        (H, W, 2) float32 unit vectors (dy, dx), and zeros on the background.
    """
    flows = np.zeros((*labels.shape, 2), np.float32)
    for index, box in enumerate(ndimage.find_objects(labels), 1):
        if box is not None:
            _write_instance_flows(labels[box] == index, box[0].start, box[1].start, flows)
    return flows


@njit(cache=True, nogil=True)
def _write_instance_flows(mask: np.ndarray, top: int, left: int, flows: np.ndarray) -> None:
    """Gauss-Seidel sweeps in alternating directions, with zero heat outside `mask`."""
    rows, columns = np.nonzero(mask)
    height, stride = mask.shape[0] + 2, mask.shape[1] + 2
    indices = (rows + 1) * stride + columns + 1
    source = indices[np.argmin((rows - rows.mean()) ** 2 + (columns - columns.mean()) ** 2)]
    heat = np.zeros(height * stride)
    for sweep in range(min((height + stride) // 2 + 8, 80)):
        heat[source] += 1
        for i in indices if sweep % 2 else indices[::-1]:
            above, below = i - stride, i + stride
            total = heat[above - 1] + heat[above] + heat[above + 1] + heat[i]
            total += heat[below - 1] + heat[below] + heat[below + 1]
            heat[i] = (total + heat[i - 1] + heat[i + 1]) * (1 / 9)
    for position, i in enumerate(indices):
        dy, dx = heat[i + stride] - heat[i - stride], heat[i + 1] - heat[i - 1]
        length = np.hypot(dy, dx) + 1e-300
        flows[top + rows[position], left + columns[position], 0] = dy / length
        flows[top + rows[position], left + columns[position], 1] = dx / length
