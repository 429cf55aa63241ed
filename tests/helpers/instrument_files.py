"""Writers of minimal CZI and LIF files, which no installed library can write."""

import struct

import imagecodecs
import numpy as np

CZI_PIXEL_TYPES = {("uint8", 2): 0, ("uint16", 2): 1, ("uint8", 3): 3}
LIF_DIMENSION_IDS = {"X": 1, "Y": 2, "Z": 3, "T": 4, "λ": 5, "M": 10}


def write_czi(path, subblocks, xml="", zstd=False):
    """Write `subblocks`: pairs of a (height, width[, BGR]) array and its start on each axis."""

    def pack_segment(name, body):
        body += bytes(-len(body) % 32)
        return struct.pack("<16sqq", name, len(body), len(body)) + body

    header_size, content, directory = 32 + 512, b"", b""
    for pixels, starts in subblocks:
        sizes = {"X": pixels.shape[1], "Y": pixels.shape[0]}
        starts = {"X": 0, "Y": 0, "C": 0} | starts
        pixel_type, offset = (
            CZI_PIXEL_TYPES[pixels.dtype.name, pixels.ndim],
            header_size + len(content),
        )
        entry = struct.pack("<2siqii6xi", b"DV", pixel_type, offset, 0, 5 * zstd, len(starts))
        for axis, start in starts.items():
            size = sizes.get(axis, 1)
            entry += struct.pack("<4siifi", axis.encode(), start, size, 0, size)
        data = imagecodecs.zstd_encode(pixels.tobytes()) if zstd else pixels.tobytes()
        subblock_header = (struct.pack("<iiq", 0, 0, len(data)) + entry).ljust(256, b"\0")
        content += pack_segment(b"ZISRAWSUBBLOCK", subblock_header + data)
        directory += entry
    metadata_offset = header_size + len(content)
    document = f"<ImageDocument><Metadata>{xml}</Metadata></ImageDocument>".encode()
    content += pack_segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(document), 0) + document)
    header = struct.pack("<ii44xqqiq", 1, 0, header_size + len(content), metadata_offset, 0, 0)
    content += pack_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(subblocks)) + directory)
    path.write_bytes(pack_segment(b"ZISRAWFILE", header.ljust(512, b"\0")) + content)


def write_lif(path, series):
    """Write `series`: tuples of a name, a uint8 array, its axes and their steps in SI units."""
    elements, blocks = "", b""
    for index, (name, pixels, axes, steps) in enumerate(series):
        pixels = np.ascontiguousarray(pixels)
        sizes = dict(zip(axes, pixels.shape, strict=True))
        strides = dict(zip(axes, pixels.strides, strict=True))
        channels = "".join(
            '<ChannelDescription DataType="0" ChannelTag="0" Resolution="8" Min="0" Max="255" '
            'NameOfMeasuredQuantity="" Unit="" IsLUTInverted="0" BitInc="0" '
            f'LUTName="LUT{channel}" BytesInc="{channel * strides.get("C", 0)}"/>'
            for channel in reversed(range(sizes.pop("C", 1)))
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{LIF_DIMENSION_IDS[axis]}" NumberOfElements="{size}" '
            f'Origin="0" Length="{steps.get(axis, 0) * (size - 1)}" '
            f'Unit="{"s" if axis == "T" else "m"}" BitInc="0" BytesInc="{strides[axis]}"/>'
            for axis, size in sizes.items()
        )
        block_id = f"MemBlock_{index}"
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{pixels.nbytes}" MemoryBlockID="{block_id}"/></Element>'
        )
        blocks += struct.pack(
            "<IIBQBI", 0x70, 14 + 2 * len(block_id), 0x2A, pixels.nbytes, 0x2A, len(block_id)
        )
        blocks += block_id.encode("utf-16-le") + pixels.tobytes()
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project">'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 5 + 2 * len(xml), 0x2A, len(xml))
    path.write_bytes(header + xml.encode("utf-16-le") + blocks)
