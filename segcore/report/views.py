"""The views of an image: full resolution if it is small, else an overview and a few crops."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from segcore.core.image import Image
from segcore.core.label_maps import LabelMap, sample_label_map
from segcore.core.raster import (
    Shape,
    Window,
    compute_nearest_indices,
    get_full_window,
    get_window_shape,
)
from segcore.preprocessing.resampling import resize_nearest, scale_shape

# An image within both limits is shown at full resolution.
MAX_FULL_RESOLUTION_PIXELS = 1_500_000
MAX_FULL_RESOLUTION_EDGE = 8192
OVERVIEW_SIZE = 768  # the longer edge, in pixels
CROP_SIZE = 512
MAX_PLANES = 3
# By title, each crop's quantile of boundary density, among the grid cells that have boundaries.
CROP_QUANTILES = {"Typical crop": 0.5, "Densest crop": 1, "Sparse crop": 0.1}


@dataclass(frozen=True)
class View:
    """A window of one plane, at a display resolution."""

    title: str
    plane: int
    window: Window  # in source pixels
    shape: Shape  # (height, width) as displayed

    @property
    def is_downsampled(self) -> bool:
        """Whether the view has fewer pixels than its window."""
        return self.shape != get_window_shape(self.window)

    @property
    def source_indices(self) -> list[np.ndarray]:
        """The source row of each displayed row, and the source column of each displayed column."""
        return [
            span.start + compute_nearest_indices(span.stop - span.start, size)
            for span, size in zip(self.window, self.shape, strict=True)
        ]

    def sample_labels(self, labels: LabelMap) -> np.ndarray:
        """Return the labels in the view, as an array of `shape`.

        Args:
            labels: The label map of the whole plane, at source resolution.
        """
        if self.is_downsampled:
            return sample_label_map(labels, *self.source_indices)
        return labels[self.window]

    def read_labels(self, label_image: Image) -> np.ndarray:
        """Read the labels in the view, as an array of `shape`.

        Args:
            label_image: An open label file. An overview is read from its coarsest pyramid level
                that has enough resolution.
        """
        level, window = 0, self.window
        if self.is_downsampled:
            level = sum(max(shape) >= max(self.shape) for shape in label_image.level_shapes) - 1
            window = get_full_window(label_image.level_shapes[level])
        labels = label_image.read_level(self.plane, level, window).pixels[..., 0]
        return resize_nearest(labels, self.shape)


def select_plane_views(image: Image) -> list[View]:
    """Return a view of the whole image or, for a stack, of its first, middle and last plane.

    Args:
        image: The source image.
    """
    shape = image.shape
    if math.prod(shape) > MAX_FULL_RESOLUTION_PIXELS or max(shape) > MAX_FULL_RESOLUTION_EDGE:
        shape = scale_shape(shape, OVERVIEW_SIZE / max(shape))
    planes = np.unique(np.linspace(0, image.plane_count - 1, MAX_PLANES).astype(int)).tolist()
    window = get_full_window(image.shape)
    return [
        View(f"Plane {plane}" if image.plane_count > 1 else "Overview", plane, window, shape)
        for plane in planes
    ]


def select_crop_views(overview: View, labels: np.ndarray) -> list[View]:
    """Select full-resolution crops by the density of region boundaries.

    Args:
        overview: The downsampled view of a whole plane.
        labels: The labels in that view, of shape `overview.shape`.

    Returns:
        Up to one distinct view for each of `CROP_QUANTILES`.
    """
    full_shape = np.array(get_window_shape(overview.window))
    crop_shape = np.minimum(full_shape, CROP_SIZE)
    grid_shape = np.minimum(np.ceil(full_shape / crop_shape).astype(int), labels.shape)
    is_boundary = (labels != np.roll(labels, 1, axis=0)) | (labels != np.roll(labels, 1, axis=1))
    is_boundary[0] = False
    is_boundary[:, 0] = False
    density = cv2.resize(
        is_boundary.astype(np.float32), grid_shape[::-1].tolist(), interpolation=cv2.INTER_AREA
    )
    nonempty_count = int(np.count_nonzero(density)) or 1
    cells = np.argsort(density, axis=None, kind="stable")[-nonempty_count:]
    views_by_cell: dict[int, View] = {}
    for title, quantile in CROP_QUANTILES.items():
        cell = cells[round(quantile * (len(cells) - 1))]
        centre = (np.array(np.unravel_index(cell, density.shape)) + 0.5) * full_shape / grid_shape
        starts = np.clip(centre - crop_shape / 2, 0, full_shape - crop_shape).astype(int)
        rows, columns = map(slice, starts.tolist(), (starts + crop_shape).tolist())
        window = rows, columns
        view = View(title, overview.plane, window, get_window_shape(window))
        views_by_cell.setdefault(cell, view)
    return list(views_by_cell.values())
