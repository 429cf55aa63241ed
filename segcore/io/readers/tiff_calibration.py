"""Pixel size, Z step, frame interval, band names and data bar of each TIFF variant."""

import re
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import RESUNIT, TiffFile

from segcore.core.units import parse_pixel_size, to_micrometres, to_seconds

TESCAN_TAG = 50431
# Programs write 72 to 600 dpi into any image, so the baseline resolution tags are a calibration
# only if they give a smaller pixel.
MAX_BASELINE_PIXEL_SIZE = 20  # µm
_RESOLUTION_UNITS = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "cm",
    RESUNIT.MILLIMETER: "mm",
    RESUNIT.MICROMETER: "um",
}

type Metadata = dict[str, Any]  # fields of `StoredImage`


def read_calibration(tiff: TiffFile, series: Any, ome_image: Element | None) -> Metadata:
    """Read the calibration of one series.

    Args:
        tiff: The open file.
        series: One of its `tifffile.TiffPageSeries`.
        ome_image: The OME `Image` element that describes `series`, if any.

    Returns:
        Those of `pixel_size` (height and width in µm), `plane_steps` (Z in µm, T in seconds),
        `band_names`, `scales` and `offsets` that the file declares.
    """
    page = series.keyframe
    if ome_image is not None:
        metadata = _read_ome_calibration(next(ome_image.iterfind("{*}Pixels")))
        if tiff.is_micromanager:  # its resolution tags are placeholders if it has no calibration
            return metadata
    elif tiff.is_imagej:
        metadata = _read_imagej_calibration(tiff.imagej_metadata or {}, page)
    elif tiff.is_lsm:
        metadata = _read_lsm_calibration(tiff.lsm_metadata or {})
    elif series.kind == "qpi":
        metadata = {"band_names": [_read_qptiff_band_name(channel) for channel in series]}
    else:
        metadata = {"pixel_size": _read_vendor_pixel_size(tiff, page)}
    if not metadata.get("pixel_size") and (unit := _RESOLUTION_UNITS.get(page.resolutionunit)):
        size = _read_resolution_tags(page, unit, unit)
        metadata["pixel_size"] = size if size and max(size) < MAX_BASELINE_PIXEL_SIZE else None
    return metadata


def read_data_bar_height(tiff: TiffFile, page: Any) -> int:
    """Read the height of the data bar that an electron microscope appended to the image.

    Args:
        tiff: The open file.
        page: The image's key `tifffile.TiffPage`.

    Returns:
        The number of rows at the bottom of `page` that are not image data; 0 if there are none.
    """
    height = _read_tescan_header(page).get("ImageStripSize", 0)
    if page.is_fei:
        sections = tiff.fei_metadata or {}
        scan = sections.get("Image", {})
        # DatabarHeight is also set in files that were saved without the bar.
        if "ResolutionY" not in scan:
            height = sections.get("PrivateFei", {}).get("DatabarHeight", 0)
        elif scan.get("ResolutionX", page.imagewidth) == page.imagewidth:
            height = page.imagelength - scan["ResolutionY"]
    return int(height) if str(height).isdecimal() and int(height) < page.imagelength else 0


def _read_resolution_tags(page: Any, y_unit: Any, x_unit: Any) -> tuple[float, float] | None:
    """Return the pixel size in µm from the tags that give pixels per unit."""

    def read_spacing(tag_name: str, unit: Any) -> float | None:
        ratio = page.tags.valueof(tag_name)
        is_valid = isinstance(ratio, tuple) and len(ratio) == 2 and ratio[0]
        return to_micrometres(ratio[1] / ratio[0], unit) if is_valid else None

    height, width = read_spacing("YResolution", y_unit), read_spacing("XResolution", x_unit)
    return parse_pixel_size(height, width, "um")


def _get_median_interval(timestamps: Any) -> float | None:
    return to_seconds(np.median(np.diff(timestamps)), "s") if len(timestamps) > 1 else None


def _read_ome_calibration(pixels: Element) -> Metadata:
    x, y, z = (
        to_micrometres(pixels.get(name), pixels.get(name + "Unit", "um"))
        for name in ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ")
    )
    interval = to_seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    return {
        "pixel_size": parse_pixel_size(y, x, "um"),
        "plane_steps": {"Z": z, "T": interval or _get_median_interval(_read_ome_times(pixels))},
        "band_names": [channel.get("Name") for channel in pixels.iterfind("{*}Channel")],
    }


def _read_ome_times(pixels: Element) -> list[float]:
    """Return the `DeltaT` of each time point's first plane, in seconds and ascending."""
    return sorted(
        to_seconds(plane.get("DeltaT"), plane.get("DeltaTUnit", "s")) or 0
        for plane in pixels.iterfind("{*}Plane[@DeltaT][@TheZ='0'][@TheC='0']")
    )


def _read_imagej_calibration(properties: dict[str, Any], page: Any) -> Metadata:
    unit = properties.get("unit")
    # Micro-Manager declares "um" but gives pixels per centimetre, and ImageJ reads it that way.
    x_unit = "cm" if unit == "um" and page.resolutionunit == RESUNIT.CENTIMETER else unit
    # ImageJ omits a spacing of 1, and ignores the sign.
    spacing = str(properties.get("spacing", 1)).removeprefix("-")
    metadata: Metadata = {
        "pixel_size": _read_resolution_tags(page, properties.get("yunit", x_unit), x_unit),
        "plane_steps": {
            "Z": to_micrometres(spacing, properties.get("zunit", unit)),
            "T": to_seconds(properties.get("finterval"), properties.get("tunit", "s")),
        },
    }
    # Slice labels are channel names only if they repeat with the channels. Those that
    # Bio-Formats generates start with "c:1/2".
    channel_count, labels = properties.get("channels", 1), properties.get("Labels")
    if channel_count > 1 and isinstance(labels, list):
        names = [label.partition("\n")[0] for label in labels]
        is_periodic = names == names[:channel_count] * (len(names) // channel_count)
        if is_periodic and not names[0].startswith("c:"):
            metadata["band_names"] = names[:channel_count]
    # Calibration function 0 is linear; ImageJ uses it for signed 16-bit values.
    if properties.get("cf") == 0 and "c1" in properties:
        metadata["scales"] = [properties["c1"]] * channel_count
        metadata["offsets"] = [properties.get("c0", 0)] * channel_count
    return metadata


def _read_lsm_calibration(info: dict[str, Any]) -> Metadata:
    interval = _get_median_interval(info.get("TimeStamps", ()))
    return {
        "pixel_size": parse_pixel_size(info.get("VoxelSizeY"), info.get("VoxelSizeX"), "m"),
        "plane_steps": {
            "Z": to_micrometres(info.get("VoxelSizeZ"), "m"),
            "T": interval or to_seconds(info.get("TimeIntervall"), "s"),
        },
        "band_names": info.get("ChannelColors", {}).get("ColorNames", ()),
    }


def _read_qptiff_band_name(page: Any) -> str | None:
    """Return the page's biomarker or, without one, the name of its filter or fluorophore."""
    try:
        description = ElementTree.fromstring(page.description)
    except ElementTree.ParseError:
        return None
    names = (description.findtext(tag, "").strip() for tag in ("Biomarker", "Name"))
    return next(filter(None, names), None)


def _read_tescan_header(page: Any) -> dict[str, str]:
    """Return the `key=value` lines of the Tescan tag, in which binary blocks precede the text."""
    content = page.tags.valueof(TESCAN_TAG, b"")
    text = content.decode("latin-1") if isinstance(content, bytes) else str(content)
    return dict(re.findall(r"(PixelSize[XY]|ImageStripSize)=([-+.\deE]+)", text))


def _read_vendor_pixel_size(tiff: TiffFile, page: Any) -> tuple[float, float] | None:
    # Aperio's software writes the decimal separator of the system locale.
    if page.is_svs and (match := re.search(r"\|\s*MPP\s*=\s*([-+.,\deE]+)", page.description)):
        return parse_pixel_size(None, match[1].replace(",", "."), "um")
    if plane := (tiff.metaseries_metadata or {}).get("PlaneInfo"):
        y, x, unit, state = (
            plane.get(f"spatial-calibration-{key}") for key in ("y", "x", "units", "state")
        )
        return None if state is False else parse_pixel_size(y, x, unit)
    if page.is_fei and (scan := (tiff.fei_metadata or {}).get("Scan")):
        return parse_pixel_size(scan.get("PixelHeight"), scan.get("PixelWidth"), "m")
    if page.is_sem and len(size := (tiff.sem_metadata or {}).get("ap_image_pixel_size", ())) == 3:
        return parse_pixel_size(None, size[1], size[2])
    if header := _read_tescan_header(page):
        return parse_pixel_size(header.get("PixelSizeY"), header.get("PixelSizeX"), "m")
    if isinstance(header := page.tags.valueof("OlympusSIS"), dict):
        return parse_pixel_size(header.get("pixelsizey"), header.get("pixelsizex"), "m")
    return None
