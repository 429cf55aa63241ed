"""Opening a label file whose planes another program may have stored as colour samples.

By default tifffile, and so napari, writes a stack of three or four planes as a planar RGB(A) image.
"""

from pathlib import Path

import numpy as np
import tifffile

from segcore.core.axes import Axes
from segcore.core.image import Image
from segcore.io.formats import identify_format
from segcore.io.images import open_image
from segcore.io.readers.dispatch import wrap_decoder_errors
from segcore.io.sources import ImageSource


def read_sample_planes(path: Path, axes: Axes) -> np.ndarray | None:
    """Read a TIFF file whose samples are the planes of an image.

    Args:
        path: A label file.
        axes: The axes of the labelled image.

    Returns:
        The (planes, height, width) labels, or None for any other file.
    """
    if axes.shape[-3:-2] not in ((3,), (4,)) or path.suffix.lower() not in (".tif", ".tiff"):
        return None
    if identify_format(path) != "TIFF":
        return None
    with wrap_decoder_errors("TIFF", path), tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        if series.shape == axes.shape and series.axes.endswith("SYX"):
            return series.asarray().reshape(-1, *axes.plane_shape)
    return None


def open_label_file(path: Path, axes: Axes) -> Image:
    """Open a label file as an image.

    Args:
        path: The label file.
        axes: The axes of the labelled image.
    """
    planes = read_sample_planes(path, axes)
    return open_image(path if planes is None else ImageSource(planes, axes="TYX"))
