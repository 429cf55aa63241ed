"""Reader for label images, in which each integer value or colour identifies a region."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segcore.core.axes import Axes, Axis
from segcore.core.errors import DataError
from segcore.core.label_maps import LabelMap
from segcore.core.lazy_sequence import LazySequence
from segcore.core.limits import MAX_IMAGE_MEGAPIXELS
from segcore.core.raster import Georeference, Window, get_full_window
from segcore.io.decoding import check_header
from segcore.io.readers.arrays import open_array
from segcore.io.readers.dispatch import open_file, wrap_decoder_errors
from segcore.io.readers.frames import DecodedFrame
from segcore.io.readers.stored_image import StoredImage
from segcore.regions.run_length_maps import (
    MAX_DENSE_PIXELS,
    apply_lookup,
    concatenate_window_labels,
)
from segcore.regions.run_lengths import RunLengths

TRANSPARENT = np.iinfo(np.int64).min
MAX_DECODED_MEGAPIXELS = 2000  # decoded at once; only a corrupt header exceeds it
_MAX_COLOUR_BANDS = 4  # a longer last axis of an array is the column axis

type LabelSource = Path | np.ndarray


@dataclass(frozen=True)
class LabelImage:
    """Labels 1..N in ascending order of stored value, with nodata as 0 and orientation applied."""

    regions: LabelMap
    values: np.ndarray  # for each label from 0: its stored value, or its `encode_colour` code
    rgb: bool = False
    georeference: Georeference | None = None

    @property
    def is_background(self) -> np.ndarray:
        """A flag per label: transparent if any pixel is (black is then an object), else value 0."""
        flags = self.values == (TRANSPARENT if TRANSPARENT in self.values else 0)
        flags[0] = False
        return flags


def read_label_image(source: LabelSource) -> LabelImage:
    """Read a single-plane label image.

    Args:
        source: A file, or a (height, width) array.

    Returns:
        Its labels.

    Raises:
        DataError: The source has several planes.
    """
    planes = read_label_planes(source)
    if len(planes) > 1:
        raise DataError(f"the label image has {len(planes)} planes; expected 1")
    return planes[0]


def read_label_planes(source: LabelSource) -> Sequence[LabelImage]:
    """Read a label image lazily, plane by plane. A palette file is read as indices.

    Args:
        source: A file, or a (height, width) or (planes, height, width) array of whole numbers.

    Returns:
        The labels of each plane.
    """
    stored = _open_source(source)
    is_plain = stored.band_count == stored.orientation == 1
    is_windowed = is_plain and stored.block_shape and math.prod(stored.shape) > MAX_DENSE_PIXELS
    check_header(
        stored if is_windowed else replace(stored, block_shape=None),
        MAX_DECODED_MEGAPIXELS,
        MAX_IMAGE_MEGAPIXELS,
    )

    def read_plane(index: int) -> LabelImage:
        if is_windowed:
            ranked = _rank_codes(
                lambda window: _extract_codes(stored.read_window(index, 0, window)), stored.shape
            )
            return LabelImage(*ranked, georeference=stored.georeference)
        frame = stored.read_window(index, 0, get_full_window(stored.shape))
        return _convert_frame(frame.split_alpha(frame.find_alpha_band("auto")))

    return LazySequence(math.prod(stored.plane_axes.values()), read_plane)


def group_volume_planes(source: LabelSource, axes: str | None = None) -> np.ndarray:
    """Group the planes of a label image that differ only in Z.

    Args:
        source: A file or an array.
        axes: Its axes, ending in YX, such as "TZYX". By default a file's own; an array has no Z.

    Returns:
        (groups, planes per group) indices into the result of `read_label_planes`.

    Raises:
        DataError: `axes` does not name each axis once.
    """
    sizes = {name: size for name, size in _open_source(source).plane_axes.items() if size > 1}
    if axes:
        shape = tuple(sizes.values()) if isinstance(source, Path) else source.shape[:-2]
        if axes.upper() not in ("YX", "ZYX", "TYX", "TZYX", "ZTYX") or len(axes) != len(shape) + 2:
            raise DataError(
                f"`axes` is {axes!r}, but the labels have {len(shape) + 2} axes, "
                'of which Y and X must be the last, as in "ZYX" or "TZYX"'
            )
        sizes = dict(zip(axes.upper(), shape, strict=False))
    stack = [Axis(*item) for item in sizes.items()]
    return Axes.from_plane_shape((1, 1), stack=stack).group_planes("Z")


def build_foreground_lookup(is_background: np.ndarray) -> np.ndarray:
    """Build a lookup table that removes the background labels.

    Args:
        is_background: (labels + 1,) bool.

    Returns:
        (labels + 1,) int32: 0 for label 0 and for background, and 1..N for the others in order.
    """
    is_object = ~is_background
    is_object[0] = False
    return np.cumsum(is_object, dtype=np.int32) * is_object


def encode_colour(
    red: np.ndarray | int, green: np.ndarray | int, blue: np.ndarray | int
) -> np.ndarray:
    """Pack RGB components into one integer. A grey colour is encoded as its grey level.

    Args:
        red: Values of up to 16 bits, of any shape.
        green: As `red`.
        blue: As `red`.

    Returns:
        int64 codes of the same shape.
    """
    red, green, blue = (np.asarray(band, np.int64) for band in (red, green, blue))
    return np.where(
        (red == green) & (red == blue), red, ((1 << 16 | red) << 16 | green) << 16 | blue
    )


def _open_source(source: LabelSource) -> StoredImage:
    if isinstance(source, Path) and source.suffix.lower() != ".npy":
        return open_file(source, indices=True)
    array = _read_npy(source) if isinstance(source, Path) else source
    if array.ndim > 2 and array.shape[-1] > _MAX_COLOUR_BANDS:
        return open_array(array.reshape(-1, *array.shape[-2:]), "TYX")
    if array.ndim != 2 and not isinstance(source, Path):
        raise DataError(
            f"labels have the shape (height, width) or (planes, height, width), not {array.shape}"
        )
    return open_array(array)


def _convert_frame(frame: DecodedFrame) -> LabelImage:
    codes, valid = _extract_codes(frame)
    codes = frame.apply_orientation(codes)
    valid = None if valid is None else frame.apply_orientation(valid)
    ranked = _rank_codes(
        lambda window: (codes[window], None if valid is None else valid[window]), codes.shape
    )
    return LabelImage(*ranked, frame.rgb, frame.georeference)


def _rank_codes(
    read_codes: Callable[[Window], tuple[np.ndarray, np.ndarray | None]], shape: tuple[int, ...]
) -> tuple[LabelMap, np.ndarray]:
    """Relabel each window's codes by rank. Return the label map and the code of each label."""

    def rank_window(window: Window) -> tuple[np.ndarray, np.ndarray]:
        codes, valid = read_codes(window)
        runs = RunLengths(codes) if valid is None else RunLengths(codes, valid)
        valid_runs = np.s_[:] if valid is None else runs.sample_starts(valid)
        run_labels = np.zeros(len(runs.starts), np.int32)
        values, ranks = np.unique(runs.labels[valid_runs], return_inverse=True)
        run_labels[valid_runs] = ranks + 1
        return runs.decode(run_labels), values.astype(np.int64)

    regions, values = concatenate_window_labels(rank_window, shape)
    if isinstance(regions, np.ndarray):
        return regions, values
    distinct, ranks = np.unique(values[1:], return_inverse=True)
    return apply_lookup(regions, np.append(0, ranks + 1)), np.append(0, distinct)


def _extract_codes(frame: DecodedFrame) -> tuple[np.ndarray, np.ndarray | None]:
    """Return one code per pixel for its value or colour, and the valid mask."""
    valid = frame.compute_valid_mask()
    samples = frame.samples if valid is None else np.where(valid[..., None], frame.samples, 0)
    if (samples[..., 1:] == samples[..., :1]).all():
        codes = samples[..., 0]
        if codes.dtype.kind == "f" and (codes != np.rint(codes)).any():
            raise DataError("labels must be whole numbers, but the file holds fractions")
    elif samples.shape[2] == 3 and samples.dtype.kind in "iu":
        codes = encode_colour(*np.moveaxis(samples, 2, 0))
    else:
        raise DataError(
            f"a label image has one band or whole-number RGB colours, "
            f"not {samples.shape[2]} bands of {samples.dtype}"
        )
    if frame.opaque is None or frame.opaque.all():
        return codes, valid
    codes = np.where(frame.opaque, codes.astype(np.int64), TRANSPARENT)
    return codes, None if valid is None else valid | ~frame.opaque


def _read_npy(path: Path) -> np.ndarray:
    with path.open("rb") as file, wrap_decoder_errors("NumPy", path):
        try:
            array = np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise DataError(
                "the .npy file is a pickle, which is never loaded since it could run any code; "
                "export its masks as PNG or TIFF (in Cellpose: File > Save masks as PNG/tif), "
                "or save the label array alone with numpy.save"
            ) from None
    while array.ndim > 2 and len(array) == 1:  # a network's output has batch and channel axes
        array = array[0]
    return array
