"""The size, shape and position of objects in 3D, accumulated two planes at a time.

Surface area follows the Cauchy-Crofton formula over the 13 directions to a voxel's neighbours
(Lehmann and Legland, Insight Journal 2012). Counting voxel faces would overestimate a ball by half.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product

import numpy as np
from numba import njit

from segcore.analysis.measurement.moments import (
    HALO,
    MAX,
    MIN,
    Moments,
    compute_window_moments,
    extract_sorted_runs,
    find_labels_beside_nodata,
)
from segcore.core.axes import Axes
from segcore.core.label_maps import is_empty, list_windows, read_with_halo
from segcore.core.labels import LabelFrame, LabelPlane, Table
from segcore.core.parallel import parallel_map
from segcore.core.raster import Window

# (13, 3) steps along Z, Y and X: one of each pair of opposite neighbours.
_DIRECTIONS = np.array(list(product((-1, 0, 1), repeat=3))[14:])


@dataclass(frozen=True)
class VolumeScan:
    """The sums over one volume, with a row for each label 1..N.

    Attributes:
        moments: The sums over rows, columns and bands. Its `areas` count voxels.
        valid_moments: The same without the image's nodata, which imported labels may cover.
        z_sums: (regions,) sums of the voxels' Z indices.
        z_ranges: (2, regions) first Z index, and last Z index plus 1.
        surface_areas: (regions,) in the square of the unit of `Axes.voxel_size`.
        touches_nodata: (regions,) whether a voxel is next to nodata in its plane.
    """

    moments: Moments
    valid_moments: Moments
    z_sums: np.ndarray
    z_ranges: np.ndarray
    surface_areas: np.ndarray
    touches_nodata: np.ndarray


def scan_volume(frame: LabelFrame) -> VolumeScan:
    """Sum over the voxels of each region.

    Args:
        frame: A frame whose planes lie along Z.

    Returns:
        The sums. A label that does not occur has zeros.
    """
    count, image = frame.region_count, frame.layer.image
    band_count = image.band_count if image else 0
    scan = VolumeScan(
        Moments.create_empty(count, band_count),
        Moments.create_empty(count, band_count),
        np.zeros(count),
        np.zeros((2, count), np.int64),
        np.zeros(count),
        np.zeros(count, bool),
    )
    weights = _compute_crofton_weights(frame.layer.axes.voxel_size or (1, 1, 1))
    previous = None
    for z, plane in enumerate(frame.iter_planes()):
        scan_window = partial(_scan_window, plane, previous, weights)
        for result in parallel_map(scan_window, list_windows(plane.shape)):
            if result is None:
                continue
            (labels, moments), (valid_labels, valid_moments), areas, cut_labels = result
            rows = labels - 1
            scan.z_ranges[0, rows[scan.moments.areas[rows] == 0]] = z
            scan.z_ranges[1, rows] = z + 1
            scan.z_sums[rows] += z * moments.areas
            scan.surface_areas[rows] += areas
            scan.touches_nodata[cut_labels - 1] = True
            scan.moments.accumulate_rows(rows, moments)
            scan.valid_moments.accumulate_rows(valid_labels - 1, valid_moments)
        previous = plane
    return scan


def compute_volume_columns(scan: VolumeScan, axes: Axes) -> Table:
    """Compute the columns that do not depend on intensities.

    Args:
        scan: The result of `scan_volume`.
        axes: The layer's axes. Without all three spacings there are no columns in µm, and
            `sphericity` assumes cubic voxels.

    Returns:
        The columns of docs/guide-volumes.md from `volume_px` to `touches_edge`.
    """
    voxel_counts, voxel_size = scan.moments.areas, axes.voxel_size
    centroids = [scan.z_sums / np.maximum(voxel_counts, 1), *scan.moments.centroids]
    coordinates = scan.moments.statistics[:, :2].T
    starts = np.vstack([scan.z_ranges[0], coordinates[MIN]]).astype(np.int64)
    stops = np.vstack([scan.z_ranges[1], coordinates[MAX] + 1]).astype(np.int64)
    table = {"volume_px": voxel_counts}
    for prefix, values in ("centroid", centroids), ("bbox_min", starts), ("bbox_max", stops):
        table |= zip((f"{prefix}_z", f"{prefix}_row", f"{prefix}_col"), values, strict=True)
    volumes = voxel_counts * np.prod(voxel_size or 1.0)
    diameters = np.cbrt(6 / np.pi * volumes)
    table["equivalent_diameter_px"] = diameters / np.sqrt(np.prod((voxel_size or (1, 1, 1))[1:]))
    if voxel_size:
        table |= {"volume_um3": volumes, "surface_area_um2": scan.surface_areas}
        table["equivalent_diameter_um"] = diameters
        for axis, centroid, spacing in zip("zyx", centroids, voxel_size, strict=True):
            table[f"centroid_{axis}_um"] = centroid * spacing
    # The estimate for an object of a few voxels can fall below the area of the equal ball.
    table["sphericity"] = np.minimum(np.pi * diameters**2 / scan.surface_areas.clip(1e-300), 1)
    shape = np.array([axes.stack_sizes["Z"], *axes.plane_shape])[:, None]
    is_at_edge = ((starts == 0) | (stops == shape)).any(axis=0) & (voxel_counts > 0)
    return table | {"touches_edge": (is_at_edge | scan.touches_nodata).astype(np.int64)}


def _scan_window(
    plane: LabelPlane, previous: LabelPlane | None, weights: np.ndarray, window: Window
) -> tuple[tuple[np.ndarray, Moments], tuple[np.ndarray, Moments], np.ndarray, np.ndarray] | None:
    """Return labels and moments with and without nodata, surface areas, and labels at nodata."""
    if plane.all_valid and is_empty(plane.labels, window):
        return None
    padded = read_with_halo(plane.labels, window, HALO)
    if not padded.any():
        return None
    pixels, valid = np.empty((0, 0, 0), np.uint8), None
    if plane.image:
        raster = plane.image.read(window, plane=plane.index)
        pixels, valid = raster.pixels, raster.valid

    def compute_moments(labels: np.ndarray) -> tuple[np.ndarray, Moments]:
        origin = window[0].start, window[1].start
        return compute_window_moments(labels, extract_sorted_runs(labels), pixels, origin, None)

    result = valid_result = compute_moments(padded)
    if valid is not None:
        valid_result = compute_moments(padded * np.pad(valid, HALO))
    above = read_with_halo(previous.labels, window, HALO) if previous else np.zeros_like(padded)
    areas = _sum_surface_areas(np.stack([padded, above]), result[0], _DIRECTIONS, weights)
    valid = valid if plane.valid is None else plane.read_valid_mask(window)
    return result, valid_result, areas, find_labels_beside_nodata(padded, valid)


@lru_cache(8)
def _compute_crofton_weights(voxel_size: tuple[float, float, float]) -> np.ndarray:
    """Return the surface area that one chord along each of `_DIRECTIONS` stands for."""
    from scipy.spatial import SphericalVoronoi

    lengths = np.linalg.norm(_DIRECTIONS * voxel_size, axis=1)
    # The clipping keeps the directions numerically distinct at any anisotropy.
    steps = _DIRECTIONS * np.clip(voxel_size, max(voxel_size) / 1000, None)
    units = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    solid_angles = SphericalVoronoi(np.vstack([units, -units])).calculate_areas()
    return 4 * solid_angles[: len(units)] / (2 * np.pi) * np.prod(voxel_size) / lengths


@njit(cache=True, nogil=True)
def _sum_surface_areas(
    planes: np.ndarray, labels: np.ndarray, directions: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Sum the weights of the chords that start in `planes[0]`. `planes[1]` is the one before it."""
    areas, index = np.zeros(len(labels)), np.int64(0)
    for y in range(HALO, planes.shape[1] - HALO):
        for x in range(HALO, planes.shape[2] - HALO):
            label = planes[0, y, x]
            if label:
                if labels[index] != label:
                    index = np.searchsorted(labels, label)
                for direction in range(len(directions)):
                    step = directions[direction]
                    if planes[step[0], y - step[1], x - step[2]] != label:
                        areas[index] += weights[direction]
    return areas
