"""The region table: size, shape, position and intensity, defined as in scikit-image."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from segcore.analysis.measurement.convex_hulls import (
    ConvexHulls,
    HullSides,
    compute_hull_sides,
    merge_window_hulls,
)
from segcore.analysis.measurement.feret_diameters import compute_feret_diameters
from segcore.analysis.measurement.moments import (
    HALO,
    MAX,
    MIN,
    SQUARED_DEVIATION,
    SUM,
    Moments,
    compute_window_moments,
    extract_sorted_runs,
    find_labels_beside_nodata,
)
from segcore.analysis.measurement.volumes import compute_volume_columns, scan_volume
from segcore.analysis.size_distributions import compute_edge_weights
from segcore.core.georeferencing import PixelMetric, compute_pixel_metric, transform_to_crs
from segcore.core.image import Image
from segcore.core.label_maps import list_occupied_windows, read_with_halo
from segcore.core.labels import LabelFrame, LabelLayer, LabelPlane, Table
from segcore.core.lazy_sequence import LazySequence
from segcore.core.parallel import parallel_map
from segcore.core.raster import Window

SIGNIFICANT_DIGITS = 12  # so that no export shows the rounding errors of the sums
MAX_CACHED_TABLE_BYTES = 2**28  # for one layer; further frames are measured on every pass
_UNIT_METRIC = np.array([1.0, 1.0, 0.0])  # the metric tensor for lengths in pixels


class _PlaneScan(NamedTuple):
    """The sums over one plane, with a row for each label 1..N."""

    moments: Moments
    hulls: ConvexHulls
    touches_nodata: np.ndarray
    has_labelled_nodata: bool  # imported and edited labels may cover the image's nodata


def measure_layer(layer: LabelLayer) -> LabelLayer:
    """Add lazily computed region tables to a layer.

    A frame is measured when its table is first read. The result is cached, so all exports that
    take the returned layer share it.

    Args:
        layer: The labels. Intensities are measured if it has an image.

    Returns:
        A copy of `layer` with `tables`.
    """
    cached_tables: dict[int, Table] = {}
    measured_bytes = 0

    @lru_cache(1)  # the current frame is cached even beyond the limit
    def get_table(frame_index: int) -> Table:
        nonlocal measured_bytes
        if frame_index in cached_tables:
            return cached_tables[frame_index]
        table = compute_region_table(LabelFrame(layer, frame_index))
        measured_bytes += sum(column.nbytes for column in table.values())
        if measured_bytes <= MAX_CACHED_TABLE_BYTES:
            cached_tables[frame_index] = table
        return table

    return layer.with_tables(LazySequence(layer.frame_count, get_table))


def compute_region_table(frame: LabelFrame) -> Table:
    """Measure the regions of one frame, window by window.

    Args:
        frame: A plane or a volume.

    Returns:
        The columns of docs/exports.md, with a row for each label 1..N. A label that does not occur
        has an area of 0. Intensities exclude nodata, and are NaN for a region without data.
    """
    table = {name: np.full(frame.region_count, index) for name, index in frame.position.items()}
    table["label"] = frame.label_values
    columns, moments = _measure_volume(frame) if frame.layer.is_volume else _measure_plane(frame)
    shape = [axis.size for axis in frame.layer.axes if axis.name in frame.layer.spatial_axes]
    table |= columns | {"edge_weight": compute_edge_weights(columns, shape)}
    if image := frame.layer.image:
        for band, name in enumerate(get_band_column_names(image)):
            table |= _add_suffix(_compute_intensity_columns(moments, image, band), name)
    return {name: _round_significant(column) for name, column in table.items()}


def _measure_volume(frame: LabelFrame) -> tuple[Table, Moments]:
    """Return the geometric columns of a volume, and the moments of its valid voxels."""
    scan = scan_volume(frame)
    return compute_volume_columns(scan, frame.layer.axes), scan.valid_moments


def _measure_plane(frame: LabelFrame) -> tuple[Table, Moments]:
    """Return the geometric columns of a plane, and the moments of its valid pixels."""
    (plane,) = frame.iter_planes()
    image, region_count = plane.image, frame.region_count
    georeference = image.georeference if image else None
    metric = compute_pixel_metric(plane.shape, georeference, frame.layer.axes.pixel_size)
    scan = _scan_plane(plane, region_count, metric)
    moments = scan.moments

    table = {"area_px": moments.areas}
    table |= _compute_position_columns(moments, image)
    table |= _compute_size_columns(moments, scan.hulls, metric)
    table["solidity"] = moments.areas / np.maximum(scan.hulls.areas, 1)
    touches_edge = scan.touches_nodata | _find_regions_at_edge(table, plane.shape)
    table["touches_edge"] = touches_edge.astype(np.int64)
    if scan.has_labelled_nodata:
        moments = _scan_plane(plane, region_count, None, exclude_nodata=True).moments
    return table, moments


def get_band_column_names(image: Image) -> list[str]:
    """Return the suffix of each band's columns.

    Args:
        image: The measured image.

    Returns:
        The band's name if that is unique, and otherwise its name (if any) and its number from 1.
    """
    names = ["".join(filter(str.isprintable, name)).strip() for name in image.band_names or ()]
    names = [f"band{name}" if name.isdigit() else name for name in names] or [""] * image.band_count
    counts = Counter(name.casefold() for name in names)
    return [
        name if name and counts[name.casefold()] == 1 else f"{name}_{number}".removeprefix("_")
        for number, name in enumerate(names, start=1)
    ]


def _scan_plane(
    plane: LabelPlane,
    region_count: int,
    metric: PixelMetric | None,
    *,
    exclude_nodata: bool = False,
) -> _PlaneScan:
    """Sum over a plane's windows. `exclude_nodata` sets the labels at the image's nodata to 0."""
    image = plane.image
    band_count = image.band_count if image else 0

    def scan_window(window: Window) -> tuple[np.ndarray, Moments, HullSides, np.ndarray, bool]:
        padded = read_with_halo(plane.labels, window, HALO)
        origin = window[0].start, window[1].start
        runs = extract_sorted_runs(padded)
        pixels, valid = np.empty((0, 0, band_count), np.uint8), None
        if image and len(runs):
            raster = image.read(window, plane=plane.index)
            pixels, valid = raster.pixels, raster.valid
        interior = padded[HALO:-HALO, HALO:-HALO]
        covers_nodata = valid is not None and bool(np.any((interior != 0) & ~valid))
        if exclude_nodata and covers_nodata:
            interior *= valid
            runs = extract_sorted_runs(padded)
        if plane.valid is not None or (not len(runs) and padded.any()):
            valid = plane.read_valid_mask(window)
        labels, moments = compute_window_moments(padded, runs, pixels, origin, metric)
        cut_labels = find_labels_beside_nodata(padded, valid)
        return labels, moments, compute_hull_sides(runs, origin), cut_labels, covers_nodata

    total, hulls = Moments.create_empty(region_count, band_count), []
    touches_nodata, has_labelled_nodata = np.zeros(region_count, bool), False
    # A window without regions may hold the nodata that cuts a region of the next window.
    windows = list_occupied_windows(plane.labels, margin=0 if plane.all_valid else 1)
    for labels, moments, hull_sides, cut_labels, covers_nodata in parallel_map(
        scan_window, windows
    ):
        total.accumulate_rows(labels - 1, moments)
        hulls.append(hull_sides)
        touches_nodata[cut_labels - 1] = True
        has_labelled_nodata |= covers_nodata
    return _PlaneScan(
        total, merge_window_hulls(hulls, region_count), touches_nodata, has_labelled_nodata
    )


def _find_regions_at_edge(table: Table, shape: tuple[int, ...]) -> np.ndarray:
    """Return whether each region's bounding box reaches the edge of a plane of `shape`."""
    is_at_edge = np.zeros(len(table["area_px"]), bool)
    for axis, size in zip(("row", "col"), shape, strict=True):
        is_at_edge |= (table[f"bbox_min_{axis}"] == 0) | (table[f"bbox_max_{axis}"] == size)
    return is_at_edge & (table["area_px"] > 0)


def _compute_position_columns(moments: Moments, image: Image | None) -> Table:
    """Compute centroids and bounding boxes, and map coordinates if `image` is georeferenced."""
    rows, columns = moments.centroids
    coordinates = moments.statistics[:, :2].T
    starts, stops = coordinates[MIN].astype(np.int64), coordinates[MAX].astype(np.int64) + 1
    table = {"centroid_row": rows, "centroid_col": columns}
    table |= {"bbox_min_row": starts[0], "bbox_min_col": starts[1]}
    table |= {"bbox_max_row": stops[0], "bbox_max_col": stops[1]}
    if image and image.georeference:
        a, b, _, d, e, _ = image.georeference.transform
        x, y = transform_to_crs(image.georeference, columns + 0.5, rows + 0.5)
        table["area_map"] = moments.areas * abs(a * e - b * d)
        table |= {"centroid_map_x": x, "centroid_map_y": y}
    return table


def _compute_size_columns(
    moments: Moments, hulls: ConvexHulls, metric: PixelMetric | None
) -> Table:
    """Compute lengths in pixels and in the unit of `metric`, and the shape factors."""
    tensor = _UNIT_METRIC
    lengths = _compute_lengths(moments, hulls, moments.areas, tensor)
    table = _add_suffix(lengths, "px")
    if metric:
        rows, columns = moments.centroids
        areas = moments.physical_areas
        if metric.is_uniform:
            areas = moments.areas * metric.compute_pixel_areas(rows, columns)
        tensor = metric.interpolate_metric(rows, columns)
        lengths = _compute_lengths(moments, hulls, areas, tensor)
        table |= {f"area_{metric.unit}2": areas} | _add_suffix(lengths, metric.unit)
    major, minor = lengths["major_axis"], lengths["minor_axis"]
    axis_ratio = np.divide(minor, major, out=np.ones(len(major)), where=major > 0)
    perimeters = np.where(lengths["perimeter"] > 0, lengths["perimeter"], np.nan)
    return table | {
        "eccentricity": np.sqrt(1 - axis_ratio**2),
        "circularity": (np.pi * lengths["equivalent_diameter"] / perimeters) ** 2,
        "orientation": _compute_orientations(moments, tensor),
    }


def _compute_orientations(moments: Moments, tensor: np.ndarray) -> np.ndarray:
    """Compute the angle in radians from the row axis to the major axis, in (-π/2, π/2]."""
    g_xx, g_yy, _ = tensor
    yy, xx = moments.statistics[:, :2, SQUARED_DEVIATION].T
    # Rounding errors must not decide the sign for a symmetric region.
    sine, cosine = (
        np.where(np.abs(value) > 1e-10 * (g_yy * yy + g_xx * xx), value, 0)
        for value in (2 * np.sqrt(g_xx * g_yy) * moments.cross_deviations, g_yy * yy - g_xx * xx)
    )
    is_isotropic = (sine == 0) & (cosine == 0)
    return np.where(is_isotropic, -np.pi / 4, np.arctan2(sine, cosine) / 2)  # as scikit-image


def _compute_lengths(
    moments: Moments, hulls: ConvexHulls, areas: np.ndarray, tensor: np.ndarray
) -> Table:
    """Compute lengths under a metric `tensor`, whose components are those of `PixelMetric`.

    The major and minor axes are those of the ellipse with the region's second moments.
    """
    g_xx, g_yy, g_xy = tensor
    diagonal_length = (np.sqrt(g_xx + g_yy + 2 * g_xy) + np.sqrt(g_xx + g_yy - 2 * g_xy)) / 2
    horizontal, vertical, diagonal = moments.perimeter_steps.T
    perimeter = horizontal * np.sqrt(g_xx) + vertical * np.sqrt(g_yy) + diagonal * diagonal_length
    central_moments = *moments.statistics[:, :2, SQUARED_DEVIATION].T, moments.cross_deviations
    yy, xx, yx = np.array(central_moments) / np.maximum(moments.areas, 1)
    # The eigenvalues of the tensor times the covariance are half_trace ± half_gap.
    half_trace = (g_xx * xx + g_yy * yy) / 2 + g_xy * yx
    off_diagonal_product = (g_xx * yx + g_xy * yy) * (g_xy * xx + g_yy * yx)
    half_gap = np.sqrt(np.maximum((g_xx * xx - g_yy * yy) ** 2 / 4 + off_diagonal_product, 0))
    feret_max, feret_min = compute_feret_diameters(hulls, tensor)
    return {
        "perimeter": perimeter,
        "equivalent_diameter": np.sqrt(4 / np.pi * areas),
        "major_axis": 4 * np.sqrt(np.maximum(half_trace + half_gap, 0)),
        "minor_axis": 4 * np.sqrt(np.maximum(half_trace - half_gap, 0)),
        "feret_max": feret_max,
        "feret_min": feret_min,
    }


def _compute_intensity_columns(moments: Moments, image: Image, band: int) -> Table:
    """Compute one band's statistics, with the file's scale and offset applied."""
    scale = image.scales[band] if image.scales else 1
    offset = image.offsets[band] if image.offsets else 0
    statistics = moments.statistics[:, 2 + band].T  # after the row and column coordinates
    areas = np.maximum(moments.areas, 1)
    minimum, maximum = statistics[[MIN, MAX] if scale >= 0 else [MAX, MIN]] * scale + offset
    exact = {"min": minimum, "max": maximum}
    exact["sum"] = statistics[SUM] * scale + offset * moments.areas
    if image.dtype.kind != "f" and image.dtype.itemsize <= 4 and (scale, offset) == (1, 0):
        exact = {name: column.astype(np.int64) for name, column in exact.items()}
    std = np.sqrt(np.maximum(statistics[SQUARED_DEVIATION], 0) / areas) * abs(scale)
    table = {"mean": statistics[SUM] / areas * scale + offset, "std": std} | exact
    if not moments.areas.all():
        for name in "mean", "std", "min", "max":
            table[name] = np.where(moments.areas > 0, table[name], np.nan)
    return table


def _add_suffix(table: Table, suffix: str) -> Table:
    return {f"{name}_{suffix}": column for name, column in table.items()}


def _round_significant(column: np.ndarray) -> np.ndarray:
    """Round a float column to `SIGNIFICANT_DIGITS`."""
    if column.dtype.kind != "f":
        return column
    with np.errstate(all="ignore"):
        decimals = SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.abs(column)))
        power = 10.0**decimals
        is_exact_power = (decimals >= 0) & (decimals <= 22)  # in float64
        return np.where(is_exact_power, np.rint(column * power) / power, column)
