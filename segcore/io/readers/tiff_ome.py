"""Reduction of an OME-TIFF's XML header to the images and planes that one file stores.

Given the original header, tifffile opens every file that it references, allocates a list entry
for each declared plane and fills missing planes with zeros. The reduced header avoids all three.
"""

import math
from collections import Counter
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tifffile import TiffFile

from segcore.core.errors import DataError
from segcore.core.limits import check_size
from segcore.io.formats import identify_format

MULTI_FILE_MESSAGE = "some planes of the image are stored in other files; save it as a single file"


def find_metadata_file(path: Path) -> Path | None:
    """Return the file that holds the OME-XML of a `BinaryOnly` OME-TIFF.

    Args:
        path: A TIFF file.

    Returns:
        The companion file or master OME-TIFF, which may not exist, or None if `path` names none.
    """
    with TiffFile(path) as tiff:
        xml = tiff.ome_metadata or ""
    root = _parse_xml(xml) if "BinaryOnly" in xml else None
    return None if root is None else _get_metadata_path(root, path)


def read_local_header(tiff: TiffFile, path: Path) -> Element | None:
    """Read the OME header and remove the images that are stored in other files.

    Args:
        tiff: The open file.
        path: Its path, which locates a companion file and identifies the file in the header.

    Returns:
        The `OME` element, without file references. None if the file has no well-formed OME-XML.

    Raises:
        DataError: The companion file is unusable, or no image is stored entirely in this file.
    """
    root = _parse_xml(tiff.ome_metadata or "")
    if root is None:
        return None
    file_uuid = _normalize_uuid(root.get("UUID"))
    if metadata_path := _get_metadata_path(root, path):
        if not metadata_path.is_file() and len(tiff.pages) == 1:
            return None  # a single page has no dimension order to lose
        root = _read_metadata_file(metadata_path)
    images = [image for image in root.iterfind("{*}Image") if _list_tiff_data(image)]
    references = root.findall("{*}Image/{*}Pixels/{*}TiffData/{*}UUID")
    local_references = _select_local_references(references, file_uuid, path)
    local_images = []
    for image in images:
        if local_references.issuperset(image.iterfind("{*}Pixels/{*}TiffData/{*}UUID")):
            local_images.append(image)
        elif not local_references.isdisjoint(image.iter()):
            raise DataError(MULTI_FILE_MESSAGE)
    if metadata_path and not local_images:
        raise DataError(f"the OME metadata file {metadata_path.name} does not describe this file")
    if images and not local_images:
        raise DataError(MULTI_FILE_MESSAGE)
    for image in local_images:
        for tiff_data in _list_tiff_data(image):
            del tiff_data[:]
    root[:] = [*local_images, *root.findall("{*}StructuredAnnotations")]
    return root


def trim_to_stored_planes(root: Element, tiff: TiffFile) -> bool:
    """Check the declared sizes, and shorten the images of an aborted acquisition in place.

    Args:
        root: The result of `read_local_header`.
        tiff: The open file.

    Returns:
        Whether the header declared planes that the file does not store.

    Raises:
        DataError: An image exceeds the band or plane limit, or lacks planes before its end.
    """
    page_count, referenced_count, is_trimmed = len(tiff.pages), 0, False
    for image in root.findall("{*}Image"):
        pixels = next(image.iterfind("{*}Pixels"))
        sizes = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in "TZCYX"}
        plane_count = sizes["T"] * sizes["Z"]
        check_size(sizes["Y"], sizes["X"], sizes["C"], plane_count, max_megapixels=math.inf)
        runs = [(data, _get_ifd_range(data, page_count)) for data in _list_tiff_data(image)]
        runs = [(data, ifds) for data, ifds in runs if ifds]
        stored_count = sum(len(ifds) for _, ifds in runs)
        referenced_count += stored_count
        for data, ifds in runs:
            data.set("PlaneCount", str(len(ifds)))
            data.attrib.pop("NumPlanes", None)
        _replace_tiff_data(pixels, [data for data, _ in runs])
        if not runs:
            root.remove(image)
            is_trimmed = True
            continue
        page = tiff.pages[runs[0][1].start].aspage()
        sizes["C"] = max(sizes["C"] // page.samplesperpixel, 1)
        if (page.imagelength, page.imagewidth) != (sizes["Y"], sizes["X"]):
            root.remove(image)  # an editor cropped or resized the pages and kept the header
        elif stored_count < plane_count * sizes["C"]:
            _trim_image(pixels, sizes, runs)
            is_trimmed = True
    if is_trimmed and referenced_count < page_count:
        raise DataError(
            "the OME header declares more planes than it locates, and references only "
            f"{referenced_count} of the file's {page_count} pages; export the image again"
        )
    return is_trimmed


def _parse_xml(xml: str | bytes) -> Element | None:
    try:
        return ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        return None


def _get_metadata_path(root: Element, path: Path) -> Path | None:
    """Return the `MetadataFile`, which is looked up only in the directory of `path`."""
    binary_only = root.find("{*}BinaryOnly")
    if binary_only is None:
        return None
    return path.parent / PureWindowsPath(binary_only.get("MetadataFile", "")).name


def _read_metadata_file(path: Path) -> Element:
    if not path.is_file():
        raise DataError(
            f"the OME metadata file {path.name}, which assigns the pages to channels and planes, "
            "is missing; copy it to the image's directory"
        )
    if path.suffix.lower() not in (".ome", ".xml") and identify_format(path) == "TIFF":
        with TiffFile(path) as master:
            root = _parse_xml(master.ome_metadata or "")
    else:
        root = _parse_xml(path.read_bytes())
    if root is None:
        raise DataError(f"the OME metadata file {path.name} does not contain well-formed OME-XML")
    return root


def _normalize_uuid(text: str | None) -> str:
    return (text or "").strip().lower()


def _select_local_references(references: list[Element], file_uuid: str, path: Path) -> set[Element]:
    """Return the `UUID` elements that refer to `path`, by UUID or else by file name."""
    if file_uuid and (matches := {e for e in references if _normalize_uuid(e.text) == file_uuid}):
        return matches
    file_names = {element.get("FileName", "").lower() for element in references}
    if len(file_names) == 1 and not (path.parent / references[0].get("FileName", "")).is_file():
        # A renamed single-file data set. Micro-Manager writes no UUID on the root element.
        return set(references) if len({element.text for element in references}) == 1 else set()
    own_names = {path.name.lower(), path.resolve().name.lower()}
    return {element for element in references if element.get("FileName", "").lower() in own_names}


def _list_tiff_data(image: Element) -> list[Element]:
    return image.findall("{*}Pixels/{*}TiffData")


def _replace_tiff_data(pixels: Element, tiff_data: list[Element]) -> None:
    pixels[:] = [*(child for child in pixels if not child.tag.endswith("TiffData")), *tiff_data]


def _get_ifd_range(tiff_data: Element, page_count: int) -> range:
    """Return the existing IFDs of a `TiffData`: by default one with `IFD`, and all without."""
    start = max(int(tiff_data.get("IFD", 0)), 0)
    default_count = 1 if "IFD" in tiff_data.attrib else page_count
    count = int(tiff_data.get("PlaneCount", tiff_data.get("NumPlanes", default_count)))
    return range(start, min(start + (count or page_count), page_count))


def _trim_image(pixels: Element, sizes: dict[str, int], runs: list[tuple[Element, range]]) -> None:
    """Keep the complete time points or, if the first is incomplete, its complete Z planes."""
    axis_order = pixels.get("DimensionOrder", "XYCZT")[2:]  # fastest-varying first
    ifds_by_position = {}
    for tiff_data, ifds in runs:
        position = {axis: int(tiff_data.get(f"First{axis}", 0)) for axis in axis_order}
        if not all(0 <= position[axis] < sizes[axis] for axis in axis_order):
            continue
        for ifd in ifds:
            ifds_by_position[position["T"], position["Z"], position["C"]] = ifd
            for axis in axis_order:
                position[axis] = (position[axis] + 1) % sizes[axis]
                if position[axis]:
                    break
            else:
                break  # past the last declared plane

    time_count = _count_complete([t for t, _, _ in ifds_by_position], sizes["Z"] * sizes["C"])
    z_count: int | None = sizes["Z"]
    if time_count == 0:
        time_count, z_count = 1, _count_complete([z for _, z, _ in ifds_by_position], sizes["C"])
    if time_count is None or not z_count:
        raise DataError(
            f"the OME header declares {sizes['T']} time points of {sizes['Z']} Z planes in "
            f"{sizes['C']} channels, but the file stores only {len(ifds_by_position)} of these "
            "pages, which do not form a complete stack; export the complete channels or planes"
        )
    pixels.attrib |= {"SizeT": str(time_count), "SizeZ": str(z_count)}
    tiff_data_elements = [
        Element(runs[0][0].tag, IFD=str(ifd), FirstT=str(t), FirstZ=str(z), FirstC=str(c))
        for (t, z, c), ifd in ifds_by_position.items()
        if t < time_count and z < z_count
    ]
    _replace_tiff_data(pixels, tiff_data_elements)


def _count_complete(indices: list[int], pages_per_index: int) -> int | None:
    """Count the leading indices that have all their pages; None if pages follow a gap."""
    page_counts, complete_count = Counter(indices), 0
    while page_counts[complete_count] == pages_per_index:
        complete_count += 1
    return complete_count if max(indices, default=0) <= complete_count else None
