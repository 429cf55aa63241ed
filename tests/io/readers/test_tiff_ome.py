"""OME-TIFF and Micro-Manager: multi-file data sets, companion files and incomplete headers."""

import json
import struct
import tracemalloc

import numpy as np
import pytest
import tifffile

from segcore.core.errors import DataError
from segcore.io.discovery.images import list_images
from segcore.io.images import open_image, read_raster
from segcore.io.readers.dispatch import list_scene_names
from segcore.io.sources import ImageSource

PAGES = np.random.default_rng(0).integers(1, 255, (12, 32, 48), np.uint8)


def format_tiff_data(file_name=None, **attributes):
    uuid = f'<UUID FileName="{file_name}">urn:uuid:{file_name}</UUID>' if file_name else ""
    text = " ".join(f'{key}="{value}"' for key, value in attributes.items())
    return f"<TiffData {text}>{uuid}</TiffData>"


def format_image(content, name="a", **attributes):
    sizes = {"SizeX": 48, "SizeY": 32, "SizeC": 2, "SizeZ": 1, "SizeT": 1}
    attributes = {"DimensionOrder": "XYCZT", "PhysicalSizeX": 0.5} | sizes | attributes
    text = " ".join(f'{key}="{value}"' for key, value in attributes.items() if value is not None)
    channels = '<Channel Name="DAPI"/><Channel Name="GFP"/>'
    return f'<Image Name="{name}"><Pixels Type="uint8" {text}>{channels}{content}</Pixels></Image>'


def format_header(content, file_name=None):
    uuid = f' UUID="urn:uuid:{file_name}"' if file_name else ""
    return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"{uuid}>{content}</OME>'


def write_ome(path, pages, content):
    header = format_header(content, path.name)
    with tifffile.TiffWriter(path, kind="generic") as writer:
        for index, page in enumerate(pages):
            writer.write(page, description=None if index else header)
    return path


def write_micromanager(path, pages, content):
    """Write a Micro-Manager stack of two channels, with its index map and ImageJ description."""
    summary = json.dumps({"MicroManagerVersion": "2.0", "Channels": 2, "Frames": 1}).encode()
    data = bytearray(40) + summary + bytes(len(summary) % 2)
    ifd_link, index_map = 4, []
    for index, page in enumerate(pages):

        def append_block(content):
            data.extend(content + bytes(len(content) % 2))
            return len(data) - len(content) - len(content) % 2

        texts = [format_header(content), "ImageJ=1.53c\nimages=99\nchannels=2\nunit=um\n"]
        tags = [(256, 4, 1, 48), (257, 4, 1, 32), (258, 3, 1, 8), (262, 3, 1, 1)]
        tags += [(270, 2, len(text), append_block(text.encode())) for text in texts if index == 0]
        resolution = append_block(struct.pack("<II", 20_000, 1))
        tags += [(273, 4, 1, append_block(page.tobytes())), (278, 4, 1, 32), (279, 4, 1, page.size)]
        tags += [(282, 5, 1, resolution), (283, 5, 1, resolution), (296, 3, 1, 3)]
        tags += [(51123, 2, 16, append_block(b'{"Camera":"ab"}\0'))]
        entries = b"".join(struct.pack("<HHII", *tag) for tag in tags)
        offset = append_block(struct.pack("<H", len(tags)) + entries + bytes(4))
        struct.pack_into("<I", data, ifd_link, offset)
        ifd_link = len(data) - 4
        index_map += [index % 2, 0, 0, index // 2, offset]
    data[:4] = b"II*\0"
    offsets = (54773648, len(data), 483765892, 0, 99384722, 0, 2355492, len(summary))
    struct.pack_into("<8I", data, 8, *offsets)
    path.write_bytes(data + np.array([3453623, len(pages), *index_map], "<u4").tobytes())
    return path


def assert_calibrated_channels(source, expected_pages):
    image = open_image(source)
    assert (image.pixel_size, image.band_names) == ((0.5, 0.5), ("DAPI", "GFP"))
    assert image.plane_count == 1
    assert np.array_equal(image.read().pixels, np.dstack(expected_pages))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.ome.tif"


def test_micromanager_positions_in_one_file_are_scenes(path):
    images = (format_image(format_tiff_data(IFD=2 * i, PlaneCount=2), f"Pos{i}") for i in (0, 1))
    write_micromanager(path, PAGES[:4], "".join(images))
    with tifffile.TiffFile(path) as tiff:
        assert tiff.series[0].kind == "mmstack"
    assert list_scene_names(path) == ["Pos0", "Pos1"]
    assert_calibrated_channels(ImageSource(path, "Pos1"), PAGES[2:4])


def test_micromanager_positions_in_separate_files_are_separate_images(tmp_path):
    names = ["Pos0.ome.tif", "Pos1.ome.tif"]
    content = "".join(format_image(format_tiff_data(name, PlaneCount=2), name) for name in names)
    for name, pages in zip(names, (PAGES[:2], PAGES[2:4]), strict=True):
        assert list_scene_names(write_micromanager(tmp_path / name, pages, content)) == []
        assert_calibrated_channels(tmp_path / name, pages)


def test_renamed_micromanager_file(path):
    write_micromanager(path, PAGES[:2], format_image(format_tiff_data("old.ome.tif")))
    assert_calibrated_channels(path, PAGES[:2])


def test_uncalibrated_micromanager_file_has_no_pixel_size(path):
    write_micromanager(path, PAGES[:2], format_image(format_tiff_data(), PhysicalSizeX=None))
    assert open_image(path).pixel_size is None


@pytest.mark.parametrize("metadata_name", ["a.companion.ome", "master.ome.tif"])
def test_binary_only_file_uses_its_metadata_file(path, metadata_name):
    content = format_image(format_tiff_data(path.name, PlaneCount=2))
    write_ome(path, PAGES[:2], f'<BinaryOnly MetadataFile="{metadata_name}"/>')
    with pytest.raises(DataError, match=f"{metadata_name}.*is missing"):
        open_image(path)
    if metadata_name.endswith(".ome"):
        path.with_name(metadata_name).write_text(format_header(content))
    else:
        other = format_image(format_tiff_data(metadata_name, PlaneCount=2), "b", PhysicalSizeX=9)
        write_ome(path.with_name(metadata_name), PAGES[2:4], other + content)
    assert_calibrated_channels(path.rename(path.with_name("renamed.ome.tif")), PAGES[:2])


def test_metadata_file_is_not_read_from_another_directory(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "a.ome").write_text(format_header(format_image(format_tiff_data())))
    path = tmp_path / "images/a.ome.tif"
    with pytest.raises(DataError, match="is missing"):
        open_image(write_ome(path, PAGES[:2], '<BinaryOnly MetadataFile="../a.ome"/>'))


@pytest.mark.parametrize("lists_missing_pages", [False, True])
@pytest.mark.parametrize(
    ("page_count", "expected_axes"),
    [(2, {}), (5, {"Z": 2}), (7, {"Z": 3}), (12, {"T": 2, "Z": 3})],
)
def test_aborted_acquisition_has_its_complete_planes(
    path, page_count, expected_axes, lists_missing_pages
):
    tiff_data = format_tiff_data(IFD=0, PlaneCount=24 if lists_missing_pages else page_count)
    write_ome(path, PAGES[:page_count], format_image(tiff_data, SizeZ=3, SizeT=4))
    image = open_image(path)
    assert (image.axes.stack_sizes, image.band_names) == (expected_axes, ("DAPI", "GFP"))
    for plane in range(image.plane_count):
        assert np.array_equal(image.read(plane=plane).pixels, np.dstack(PAGES[2 * plane :][:2]))


def test_aborted_acquisition_with_z_before_channels(path):
    content = format_image(format_tiff_data(), DimensionOrder="XYZCT", SizeZ=2, SizeT=5)
    image = open_image(write_ome(path, PAGES[:9], content))
    assert image.axes.stack_sizes == {"T": 2, "Z": 2}
    assert np.array_equal(image.read(plane=3).pixels, np.dstack(PAGES[[5, 7]]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_tiff_data(PlaneCount=2) + format_tiff_data(IFD=2, PlaneCount=2, FirstZ=2), "stack"),
        (format_tiff_data(PlaneCount=2), "2 of the file's 4 pages"),
    ],
)
def test_missing_planes_are_rejected_unless_trailing(path, content, message):
    with pytest.raises(DataError, match=message):
        open_image(write_ome(path, PAGES[:4], format_image(content, SizeZ=3)))


def test_truncated_copy_is_not_read_as_aborted_acquisition(path):
    content = write_ome(path, PAGES[:6], format_image(format_tiff_data(), SizeZ=3)).read_bytes()
    with tifffile.TiffFile(path) as tiff:
        last_ifd_offset = tiff.pages[-1].offset
    for length in (*range(500, len(content), 397), *range(last_ifd_offset - 3, len(content))[:200]):
        path.write_bytes(content[:length])
        with pytest.raises(DataError):
            read_raster(path, planes="max")


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"SizeZ": 10**9}, "1,000,000,000 planes are above the limit"),
        ({"SizeZ": 10**5, "SizeT": 10**4}, "1,000,000,000 planes are above the limit"),
        ({"SizeC": 10**9}, "1,000,000,000 bands are above the limit"),
        ({"SizeC": 10**4, "SizeT": 10**5}, "stores only 2"),
    ],
)
def test_huge_header_is_rejected_without_allocation(path, sizes, message):
    image = format_image(format_tiff_data(PlaneCount=10**9), **sizes)
    write_ome(path, PAGES[:2], 2 * image)
    assert list(list_images(path.parent, None, ()).stat_signatures) == [path.name]
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=message):
            open_image(path)
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


def test_frame_interval_from_plane_timestamps(path):
    planes = "".join(
        f'<Plane TheT="{t}" TheZ="0" TheC="{c}" DeltaT="{1500 * t + 9 * c}" DeltaTUnit="ms"/>'
        for t, c in np.ndindex(3, 2)
    )
    write_ome(path, PAGES[:6], format_image(format_tiff_data() + planes, SizeT=3))
    assert open_image(path).axes.stack_spacing == {"T": 1.5}


@pytest.mark.parametrize("suffix", ["tif", "btf", "tf2", "tf8"])
def test_scan_splits_scenes_for_each_suffix(tmp_path, suffix):
    images = (format_image(format_tiff_data(IFD=2 * i, PlaneCount=2), "AB"[i]) for i in (0, 1))
    name = write_ome(tmp_path / f"a.ome.{suffix}", PAGES[:4], "".join(images)).name
    assert list(list_images(tmp_path, None, ()).stat_signatures) == [f"{name}#A", f"{name}#B"]


def test_companion_file_is_part_of_the_cache_key(path):
    write_ome(path, PAGES[:2], '<BinaryOnly MetadataFile="a.companion.ome"/>')
    path.with_name("damaged.ome.tif").write_bytes(b"II*")
    signatures = set()
    for pixel_size in (0.5, 0.25):
        image = format_image(format_tiff_data(path.name), PhysicalSizeX=pixel_size)
        path.with_name("a.companion.ome").write_text(format_header(image))
        listing = list_images(path.parent, None, ())
        signatures.add(listing.stat_signatures[path.name])
    assert (len(signatures), listing.skipped) == (2, [])
