"""Particle size distributions and grain size, unbiased by the regions that the image edge cuts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from segcore.core.label_maps import list_occupied_windows
from segcore.core.labels import LabelPlane, Table
from segcore.core.parallel import parallel_map
from segcore.core.raster import Window

PERCENTILES = (10, 50, 90)
LENGTH_UNITS = ("um", "m", "px")  # in order of preference


def compute_edge_weights(table: Table, shape: Sequence[int]) -> np.ndarray:
    """Compute Miles-Lantuéjoul weights, which make up for omitting the regions at the edge.

    A large region is more likely to be cut. Its weight is the inverse of the probability that its
    bounding box, at a random position, avoids the outermost pixels.

    Args:
        table: A frame's bounding boxes and `touches_edge`.
        shape: The frame's (height, width) or (depth, height, width), in pixels.

    Returns:
        (regions,) weights above 1, or 0 for a region that touches the edge.
    """
    weights = 1.0 - table["touches_edge"]
    for axis, size in zip(("z", "row", "col")[-len(shape) :], shape, strict=True):
        extents = table[f"bbox_max_{axis}"] - table[f"bbox_min_{axis}"]
        weights *= size / np.maximum(size - extents - 1, 1)
    return weights


def compute_size_percentiles(table: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Compute D10, D50 and D90 of the equivalent diameter, by number and by volume.

    Args:
        table: Regions with `edge_weight` and equivalent diameters, of any number of images.

    Returns:
        Values such as "d50_number_um" and "d50_volume_um", in the first of `LENGTH_UNITS` that
        every region has. Empty if no region is clear of the edge.
    """
    for unit in LENGTH_UNITS if "edge_weight" in table else ():
        diameters = table.get(f"equivalent_diameter_{unit}")
        if diameters is None or np.isnan(diameters).any():
            continue
        is_counted = (table["edge_weight"] > 0) & (diameters > 0)
        diameters, weights = diameters[is_counted], table["edge_weight"][is_counted]
        result: dict[str, float] = {}
        for basis, power in (("number", 0), ("volume", 3)) if is_counted.any() else ():
            values = np.percentile(
                diameters, PERCENTILES, method="inverted_cdf", weights=weights * diameters**power
            )
            names = (f"d{percentile}_{basis}_{unit}" for percentile in PERCENTILES)
            result |= dict(zip(names, values.tolist(), strict=True))
        return result
    return {}


def measure_intercepts(
    planes: Iterable[LabelPlane], pixel_size: tuple[float, float] | None
) -> dict[str, float]:
    """Apply Heyn's lineal intercept procedure of ASTM E112, with every row and column as a line.

    An intercept that ends at the image edge or at nodata counts as half. Background is a second
    phase, and adds no length. Rows and columns are weighted by their spacing, so that both
    directions have the same length of lines whatever the aspect ratio of a pixel.

    Args:
        planes: The labelled planes.
        pixel_size: A pixel's (height, width) in µm, if known.

    Returns:
        The result of `describe_intercepts`.
    """
    totals = np.zeros((2, 2), np.int64)
    for plane in planes:
        windows = list_occupied_windows(plane.labels, margin=1)
        for counts in parallel_map(partial(_count_line_ends, plane), windows):
            totals += counts
    steps = np.array(pixel_size or (1, 1))  # along the columns and along the rows
    weights = steps[::-1] / steps.mean()
    length, intercept_count = (totals[:, 0] * steps) @ weights / 2, totals[:, 1] @ weights / 2
    return describe_intercepts(float(length), float(intercept_count), "um" if pixel_size else "px")


def describe_intercepts(length: float, intercept_count: float, unit: str) -> dict[str, float]:
    """Compute the mean intercept and the grain size number.

    Args:
        length: The length of the test lines within regions, in `unit`.
        intercept_count: The number of intercepts along them.
        unit: "um" or "px".

    Returns:
        "intercepts", "mean_intercept_<unit>" and, for µm, "astm_grain_size". Empty if there is no
        intercept.
    """
    if not intercept_count:
        return {}
    mean_intercept = length / intercept_count
    result = {"intercepts": intercept_count, f"mean_intercept_{unit}": mean_intercept}
    if unit == "um":  # E112 defines G = 0 by a mean intercept of 320 µm
        result["astm_grain_size"] = 2 * math.log2(320 / mean_intercept)
    return result


def _count_line_ends(plane: LabelPlane, window: Window) -> np.ndarray:
    """Count over the pairs of adjacent valid pixels whose first pixel is in `window`.

    Returns:
        For vertical and for horizontal pairs: their labelled pixels, each of which is half a step
        of a line, and those among them at which an intercept ends.
    """
    rows, columns = (
        slice(span.start, min(span.stop + 1, size))
        for span, size in zip(window, plane.shape, strict=True)
    )
    labels, valid = plane.labels[rows, columns], plane.read_valid_mask((rows, columns))
    height, width = (span.stop - span.start for span in window)
    is_labelled, counts = labels != 0, np.zeros((2, 2), np.int64)
    pairs = (np.s_[:-1, :width], np.s_[1:, :width]), (np.s_[:height, :-1], np.s_[:height, 1:])
    for axis, (first, second) in enumerate(pairs):
        differs = labels[first] != labels[second]
        for is_counted in is_labelled[first], is_labelled[second]:
            if valid is not None:
                is_counted = is_counted & valid[first] & valid[second]
            counts[axis] += np.count_nonzero(is_counted), np.count_nonzero(is_counted & differs)
    return counts
