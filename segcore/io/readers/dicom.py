"""DICOM reader. Each file is an image, and its frames are planes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

from segcore.core.errors import DataError
from segcore.core.raster import Window
from segcore.core.units import parse_pixel_size, to_micrometres, to_seconds
from segcore.io.readers.dicom_jpeg import register_plugin
from segcore.io.readers.frames import DecodedFrame
from segcore.io.readers.stored_image import StoredImage

# (row, column) spacing in mm, in order of preference.
SPACING_KEYWORDS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "ImagePlanePixelSpacing",
    "NominalScannedPixelSpacing",
)
ULTRASOUND_CENTIMETRES = 3  # a value of Physical Units X Direction and Y Direction
# By (is implicit VR, is little endian), for files without File Meta Information.
NATIVE_SYNTAXES: dict[Any, uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


@contextmanager
def open_dicom(path: Path) -> Iterator[dict[str, StoredImage]]:
    """Open a DICOM file, with or without its preamble.

    A rescale that all frames share becomes the image's scale and offset. Per-frame rescales,
    a Modality LUT, a palette and the inversion of MONOCHROME1 are applied to the pixels.

    Args:
        path: The file.

    Yields:
        The image under the empty name.
    """
    dataset, pixel_source = _read_dataset(path)
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    _check_supported(dataset, frame_count)
    frame_attributes = _collect_frame_attributes(dataset)
    rescales = [_get_rescale(attributes) for attributes in frame_attributes]
    has_frame_rescales = len(set(rescales)) > 1
    scale, offset = (1.0, 0.0) if has_frame_rescales else rescales[0]
    photometric = dataset.PhotometricInterpretation
    is_rgb = photometric == "PALETTE COLOR" or dataset.get("SamplesPerPixel") == 3
    plugin = register_plugin(dataset.file_meta.TransferSyntaxUID)

    @lru_cache(1)  # shared by `read_frame` and `read_mask`
    def decode_frame(index: int) -> np.ndarray:
        return pixel_array(pixel_source, index=index, decoding_plugin=plugin)

    def read_frame(position: tuple[int, ...], level: int, window: Window) -> np.ndarray:
        values = _map_stored_values(decode_frame(position[0])[window], dataset)
        if has_frame_rescales:
            slope, intercept = rescales[position[0]]
            return (values * slope + intercept).astype(np.float32)
        return values

    padding, padding_limit = dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit")

    def read_mask(position: tuple[int, ...], level: int, window: Window) -> np.ndarray:
        low, high = sorted([padding, padding if padding_limit is None else padding_limit])
        values = np.atleast_3d(decode_frame(position[0])[window])
        return np.asarray(((values < low) | (values > high)).any(axis=2))

    # Padding refers to stored values, so it is a nodata value only if those are returned as is.
    needs_mask = padding is not None and (
        padding_limit is not None
        or has_frame_rescales
        or photometric in ("MONOCHROME1", "PALETTE COLOR")
        or "ModalityLUTSequence" in dataset
    )
    pixel_sizes = {_get_pixel_size(attributes) for attributes in frame_attributes}
    z_step, t_step = _get_z_step(frame_attributes[0]), to_seconds(dataset.get("FrameTime"), "ms")
    is_time_series = t_step or "FrameTimeVector" in dataset
    stored = StoredImage(
        level_shapes=[(dataset.Rows, dataset.Columns)],
        read_frame=read_frame,
        sample_count=3 if is_rgb else 1,
        outer_axes=[("T" if is_time_series else "Z" if z_step else "Q", frame_count)],
        decodes_all_planes=pixel_source is dataset,
        interpret=partial(DecodedFrame, rgb=is_rgb),
        read_mask=read_mask if needs_mask else None,
        nodata=None if needs_mask else padding,
        pixel_size=pixel_sizes.pop() if len(pixel_sizes) == 1 else None,
        plane_steps={"Z": z_step, "T": t_step},
        scales=[scale],
        offsets=[offset],
    )
    yield {"": stored}


def _read_dataset(path: Path) -> tuple[Dataset, Dataset | Path]:
    """Return the header and the source of frames: `path` if pydicom can seek to them."""
    dataset = dcmread(path, stop_before_pixels=True, force=True)
    if "Rows" not in dataset:
        raise DataError("the file is not a DICOM image: it has no Rows attribute")
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if dataset.preamble and syntax not in (None, uid.DeflatedExplicitVRLittleEndian):
        return dataset, path
    dataset = dcmread(path, force=True)
    dataset.file_meta.TransferSyntaxUID = syntax or NATIVE_SYNTAXES[dataset.original_encoding]
    return dataset, dataset


def _check_supported(dataset: Dataset, frame_count: int) -> None:
    matrix_shape = dataset.get("TotalPixelMatrixRows"), dataset.get("TotalPixelMatrixColumns")
    if all(matrix_shape) and (frame_count > 1 or matrix_shape != (dataset.Rows, dataset.Columns)):
        raise DataError("tiled DICOM whole-slide images are not supported; export it as OME-TIFF")
    if dataset.file_meta.TransferSyntaxUID in uid.MPEGTransferSyntaxes:
        raise DataError("DICOM video (MPEG or HEVC) is not supported; export its frames as TIFF")


def _collect_frame_attributes(dataset: Dataset) -> list[dict[str, Any]]:
    """Return attributes by keyword for each frame, or once if there are no per-frame groups."""

    def flatten_groups(groups: Dataset) -> dict[str, Any]:
        sequences = (group.value for group in groups if group.VR == "SQ" and not group.is_private)
        return {
            element.keyword: element.value for items in sequences if items for element in items[0]
        }

    shared = {element.keyword: element.value for element in dataset if not element.is_private}
    for groups in dataset.get("SharedFunctionalGroupsSequence") or ():
        shared |= flatten_groups(groups)
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or ()
    return [shared | flatten_groups(groups) for groups in per_frame] or [shared]


def _map_stored_values(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Apply the palette or Modality LUT, and invert MONOCHROME1 within its bit depth."""
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(values, dataset)
    bit_depth = dataset.get("BitsStored")
    if lookup_tables := dataset.get("ModalityLUTSequence"):
        # Widened, because pydicom computes table indices in the array's own dtype.
        values = apply_modality_lut(values.astype(np.int32), dataset)
        bit_depth = lookup_tables[0].LUTDescriptor[2]
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        return (2**bit_depth - 1 if values.dtype.kind == "u" else -1) - values
    return values


def _get_rescale(attributes: dict[str, Any]) -> tuple[float, float]:
    """Return the slope and intercept. A Modality LUT replaces both."""
    if attributes.get("ModalityLUTSequence"):
        return 1.0, 0.0
    slope = attributes.get("DoseGridScaling") or attributes.get("RescaleSlope") or 1
    return float(slope), float(attributes.get("RescaleIntercept") or 0)


def _get_pixel_size(attributes: dict[str, Any]) -> tuple[float, float] | None:
    """Return (height, width) in µm. Ultrasound regions count only if their spacings agree."""
    for keyword in SPACING_KEYWORDS:
        if spacing := attributes.get(keyword):
            return parse_pixel_size(spacing[0], spacing[1], "mm")
    region_sizes = {
        parse_pixel_size(abs(region.PhysicalDeltaY), abs(region.PhysicalDeltaX), "cm")
        for region in attributes.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == ULTRASOUND_CENTIMETRES
        and region.get("PhysicalUnitsYDirection") == ULTRASOUND_CENTIMETRES
    }
    return region_sizes.pop() if len(region_sizes) == 1 else None


def _get_z_step(attributes: dict[str, Any]) -> float | None:
    """Return the distance between frames in µm."""
    dose_offsets = np.atleast_1d(attributes.get("GridFrameOffsetVector", ()))
    if len(dose_offsets) > 1:
        return to_micrometres(np.ptp(dose_offsets) / (len(dose_offsets) - 1), "mm")
    step = attributes.get("SpacingBetweenSlices") or attributes.get("SliceThickness") or 0
    return to_micrometres(abs(step), "mm")
