import struct

import mrcfile
import numpy as np
import pytest

from segcore.core.errors import DataError
from segcore.io.images import open_image, read_raster

STACK = np.random.default_rng(0).integers(1, 4000, (3, 32, 48), np.uint16)


def patch_header(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def test_pixels_outlive_the_image(tmp_path):
    mrcfile.write(tmp_path / "a.mrc", STACK, voxel_size=1.7)
    image = open_image(tmp_path / "a.mrc")
    assert (image.axes.stack_sizes, image.pixel_size) == ({"Z": 3}, (1.7e-4, 1.7e-4))
    pixels = image.read(plane=1).pixels
    del image
    assert np.array_equal(pixels[..., 0], STACK[1])


@pytest.mark.parametrize(
    ("axis_order", "pixel_size", "z_step"),
    [
        ((1, 2, 3), (0.002, 0.001), 0.003),
        ((2, 1, 3), (0.001, 0.002), 0.003),
        ((3, 1, 2), (0.001, 0.003), 0.002),
        ((0, 0, 0), (0.002, 0.001), 0.003),
    ],
)
def test_spacing_follows_the_axis_mapping(tmp_path, axis_order, pixel_size, z_step):
    mrcfile.write(path := tmp_path / "a.mrc", STACK, voxel_size=(10, 20, 30))
    patch_header(path, 64, struct.pack("<3i", *axis_order))
    image = open_image(path)
    assert (image.pixel_size, image.axes.stack_spacing) == (pixel_size, {"Z": z_step})


@pytest.mark.parametrize(
    ("offset", "data", "expected"),
    [
        (152, b"", -56),
        (152, b"IMOD\0\0\0\0", 200),
        (152, b"IMOD\1\0\0\0", -56),
        (76, struct.pack("<2f", 100, 200), 200),
    ],
    ids=["MRC2014", "IMOD unsigned", "IMOD signed", "unsigned header range"],
)
def test_signedness_of_bytes(tmp_path, offset, data, expected):
    mrcfile.write(path := tmp_path / "a.mrc", np.array([[100, -56]] * 2, np.int8))
    patch_header(path, offset, data)
    assert read_raster(path).pixels[0, :, 0].tolist() == [100, expected]


def test_an_unsupported_mode_is_named(tmp_path):
    mrcfile.write(path := tmp_path / "a.mrc", STACK)
    patch_header(path, 12, struct.pack("<i", 101))
    with pytest.raises(DataError, match=r"mode 101.*4-bit"):
        open_image(path)
