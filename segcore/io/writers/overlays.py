"""JPEG writer for overlays of region borders on the image."""

import math
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from imagecodecs import jpeg8_encode

from segcore.core.bands import Band
from segcore.core.label_maps import resize_label_map
from segcore.core.labels import LabelLayer
from segcore.preprocessing.display import draw_borders, draw_outlines, render_plane

MAX_SIZE = 16_384  # the edge length in pixels that browsers and viewers reliably open
MAX_PIXELS, REDUCED_PIXELS = 2**26, 2**24  # a larger image is downsampled to the second
MAX_PANELS, PANEL_SIZE, PANEL_GAP = 9, 2048, 8
# Cyan, orange, red, blue and white. None is the colour of the regions' borders.
COMPARTMENT_COLOURS = [(0, 220, 255), (255, 140, 0), (255, 40, 40), (70, 90, 255), (255, 255, 255)]


def write_overlay(
    path: Path,
    segmentation: LabelLayer,
    *,
    bands: Sequence[Band] | None = None,
    intensity_range: Sequence[float] | None = None,
    fills: Sequence[np.ndarray] | None = None,
    **compartments: LabelLayer,
) -> None:
    """Write an overlay at full resolution, up to a size limit. A stack becomes a montage.

    Args:
        path: The output file.
        segmentation: The labels, with their image.
        bands: The band numbers from 1 or names to display, or None for the default.
        intensity_range: The values to display as black and white, or None to estimate them.
        fills: For each frame, (labels + 1, 3) uint8 colours that tint the regions instead.
        **compartments: Further layers, which are outlined in `COMPARTMENT_COLOURS` in this order.
    """
    image, pixel_count = segmentation.image, math.prod(segmentation.plane_shape)
    assert image, "an overlay needs the image"
    max_size = MAX_SIZE if image.plane_count == 1 else PANEL_SIZE
    if pixel_count > MAX_PIXELS:
        reduction = math.ceil(math.sqrt(pixel_count / REDUCED_PIXELS))
        max_size = min(max_size, math.ceil(max(image.shape) / reduction))
    panels = []
    panel_count = min(image.plane_count, MAX_PANELS)
    for plane_index in np.linspace(0, image.plane_count - 1, panel_count).round().astype(int):
        rendered = render_plane(
            image, plane_index, max_size, bands=bands, intensity_range=intensity_range
        )
        plane = segmentation.get_plane(plane_index)
        labels = resize_label_map(plane.labels, rendered.shape[:2])
        # In reverse, so that a compartment's outline covers those of the ones derived from it.
        for layer, colour in reversed(list(zip(compartments.values(), cycle(COMPARTMENT_COLOURS)))):
            outlined = resize_label_map(layer.get_plane(plane_index).labels, rendered.shape[:2])
            draw_outlines(rendered, outlined, colour)
        if fills is not None:
            fill = fills[plane.frame.index].take(labels, axis=0)
            tinted = cv2.addWeighted(rendered, 0.55, fill, 0.45, 0)
            cv2.copyTo(tinted, (labels > 0).view(np.uint8), rendered)
        else:
            draw_borders(rendered, labels)
        panels.append(rendered)
    # Chroma subsampling would blur the colour of thin lines.
    path.write_bytes(
        jpeg8_encode(_build_montage(panels), level=85, subsampling="444", optimize=False)
    )


def _build_montage(panels: list[np.ndarray]) -> np.ndarray:
    if len(panels) == 1:
        return panels[0]
    column_count = math.ceil(math.sqrt(len(panels)))
    blanks = [np.zeros_like(panels[0])] * (-len(panels) % column_count)
    padded = [np.pad(panel, ((0, PANEL_GAP), (0, PANEL_GAP), (0, 0))) for panel in panels + blanks]
    rows = [
        np.hstack(padded[first : first + column_count])
        for first in range(0, len(padded), column_count)
    ]
    return np.ascontiguousarray(np.vstack(rows)[:-PANEL_GAP, :-PANEL_GAP])
