"""Summary statistics of one image's regions, by which the images of a run are compared."""

import math
from itertools import islice
from typing import Any

import numpy as np

from segcore.analysis.size_distributions import compute_size_percentiles, measure_intercepts
from segcore.core.candidates import Candidates
from segcore.core.label_maps import is_empty, list_windows
from segcore.core.labels import LabelFrame, LabelLayer, LabelPlane, get_pixel_counts
from segcore.core.parallel import parallel_map
from segcore.core.raster import Window, get_window_shape

MAX_SAMPLED_FRAMES = 16  # evenly spaced; bounds the measuring that only the summary needs
MEDIAN_COLUMNS = {  # a column of the region table, and the name of its median
    "equivalent_diameter_px": "median_diameter_px",
    "equivalent_diameter_um": "median_diameter_um",
    "equivalent_diameter_m": "median_diameter_m",
    "solidity": "median_solidity",
    "volume_um3": "median_volume_um3",
    "sphericity": "median_sphericity",
}


def summarise_regions(
    segmentation: LabelLayer, candidates: Candidates, classes: Any = None
) -> dict[str, Any]:
    """Compute an image's row of per_image.csv.

    Args:
        segmentation: A measured layer with its image.
        candidates: The candidates that it was selected from, for their working scale.
        classes: The image's rows of classes.csv, if any.

    Returns:
        Values by column name, and `classes` under "classes". The region counts cover all frames,
        and the other statistics at most `MAX_SAMPLED_FRAMES`. Undefined values are omitted.
    """
    stride = math.ceil(segmentation.frame_count / MAX_SAMPLED_FRAMES)
    tables, planes, covered_count, valid_count = [], [], 0, 0
    for frame in islice(segmentation.iter_frames(), 0, None, stride):
        tables.append(frame.regions)
        planes += [plane.index for plane in frame.iter_planes()]
        covered, valid = _count_frame_pixels(frame)
        covered_count, valid_count = covered_count + covered, valid_count + valid

    def concatenate_column(name: str) -> np.ndarray:
        return np.concatenate([table[name] for table in tables])

    areas = np.concatenate([get_pixel_counts(table) for table in tables])
    statistics: dict[str, Any] = {"area_share": covered_count / max(valid_count, 1)}
    if areas.any():
        for name, median_name in MEDIAN_COLUMNS.items():
            if name in tables[0]:
                statistics[median_name] = np.median(concatenate_column(name))
        band_means = [concatenate_column(name) for name in tables[0] if name.startswith("mean_")]
        means = np.mean(band_means, axis=0)
        has_data = ~np.isnan(means)
        if has_data.any():
            statistics["mean_intensity"] = np.average(means[has_data], weights=areas[has_data])
        pixel_size = segmentation.axes.pixel_size
        if segmentation.has_background or pixel_size:  # particles or grains, and not a photo
            names = (name for name in tables[0] if name.startswith(("equivalent_", "edge_")))
            statistics |= compute_size_percentiles(
                {name: concatenate_column(name) for name in names}
            )
            if not segmentation.is_volume:
                statistics |= measure_intercepts(map(segmentation.get_plane, planes), pixel_size)
    row = _count_regions(segmentation)
    row["working_scale"] = float(candidates.compute_working_scale(segmentation.plane_shape))
    anisotropy = getattr(candidates, "anisotropy", None)
    if anisotropy and not segmentation.axes.voxel_size:
        row["assumed_anisotropy"] = round(anisotropy, 1)
    row |= {name: float(value) for name, value in statistics.items() if np.isfinite(value)}
    if classes:
        row["classes"] = classes
    return row


def _count_regions(layer: LabelLayer) -> dict[str, Any]:
    """Several frames give their mean count: their sum would count an object once in each."""
    counts = [frame.region_count for frame in layer.iter_frames()]
    if len(counts) == 1:
        return {"regions": counts[0]}
    return {
        "regions": round(sum(counts) / len(counts), 2),
        "frames": len(counts),
        "min_regions": min(counts),
        "max_regions": max(counts),
    }


def _count_frame_pixels(frame: LabelFrame) -> tuple[int, int]:
    """Return the number of valid pixels in regions, and of all valid pixels."""
    area = int(get_pixel_counts(frame.regions).sum())
    if not frame.layer.has_background and not all(plane.all_valid for plane in frame.iter_planes()):
        return area, area  # label 0 is nodata
    labelled_nodata_count, valid_count = np.sum(
        [_count_plane_pixels(plane) for plane in frame.iter_planes()], axis=0
    )
    return area - int(labelled_nodata_count), int(valid_count)


def _count_plane_pixels(plane: LabelPlane) -> tuple[int, int]:
    """Count the labelled nodata pixels, which imported labels may have, and the valid pixels."""
    if plane.all_valid:
        return 0, math.prod(plane.shape)
    labels = plane.labels

    def count_window_pixels(window: Window) -> tuple[int, int]:
        valid = plane.read_valid_mask(window)
        if valid is None:
            return 0, math.prod(get_window_shape(window))
        at_nodata = () if is_empty(labels, window) else labels[window][~valid]
        return int(np.count_nonzero(at_nodata)), int(np.count_nonzero(valid))

    counts = np.sum(list(parallel_map(count_window_pixels, list_windows(plane.shape))), axis=0)
    return int(counts[0]), int(counts[1])
