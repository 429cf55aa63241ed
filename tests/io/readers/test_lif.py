import liffile
import numpy as np
import pytest

from instrument_files import write_lif
from segcore.core.errors import DataError
from segcore.io.images import open_image, read_raster
from segcore.io.readers.dispatch import list_scene_names
from segcore.io.sources import ImageSource

STACK = np.random.default_rng(0).integers(0, 256, (3, 8, 12), np.uint8)
STEPS = {"X": 5e-7, "Y": 1e-6, "Z": 2e-6, "T": 4}


@pytest.mark.parametrize(
    ("axes", "pixel_size", "plane_steps"),
    [("ZYX", (1, 0.5), {"Z": 2}), ("YZX", (2, 0.5), {"Z": 1}), ("TZX", (2, 0.5), {"T": 4})],
)
def test_planes_are_the_scanned_sections(tmp_path, axes, pixel_size, plane_steps):
    write_lif(tmp_path / "a.lif", [("a", STACK, axes, STEPS)])
    image = open_image(tmp_path / "a.lif")
    assert (image.pixel_size, image.axes.stack_spacing) == (pixel_size, plane_steps)
    assert np.array_equal([image.read(plane=plane).pixels[..., 0] for plane in range(3)], STACK)


@pytest.mark.parametrize(("axes", "pixels"), [("CYX", STACK), ("YCX", STACK.swapaxes(0, 1))])
def test_channels_and_their_names_follow_storage_order(tmp_path, axes, pixels):
    write_lif(tmp_path / "a.lif", [("a", pixels, axes, STEPS)])
    image = read_raster(tmp_path / "a.lif")
    assert image.band_names == ("LUT0", "LUT1", "LUT2")
    assert np.array_equal(image.pixels, np.dstack(STACK))


def test_wavelengths_interleaved_by_line_are_bands(tmp_path):
    write_lif(tmp_path / "a.lif", [("a", STACK.swapaxes(0, 1), "YλX", STEPS | {"λ": 1e-8})])
    assert np.array_equal(read_raster(tmp_path / "a.lif").pixels, np.dstack(STACK))


def test_no_series_is_dropped_for_its_name_or_scan_mode(tmp_path):
    series = [("a", STACK[index], axes, STEPS) for index, axes in enumerate(["YX", "ZX", "TX"])]
    write_lif(path := tmp_path / "a.lif", series)
    images = [read_raster(ImageSource(path, name)) for name in list_scene_names(path)]
    assert np.array_equal([image.pixels[..., 0] for image in images], STACK)
    assert [image.pixel_size for image in images] == [(1, 0.5), (2, 0.5), None]


def test_each_mosaic_tile_is_a_scene(tmp_path):
    write_lif(path := tmp_path / "a.lif", [("a", STACK, "MYX", STEPS)])
    assert np.array_equal(read_raster(ImageSource(path, "a 3")).pixels[..., 0], STACK[2])


def test_a_file_of_one_dimensional_scans_is_rejected(tmp_path):
    write_lif(tmp_path / "a.lif", [("a", STACK[0, 0], "X", STEPS)])
    with pytest.raises(DataError, match="one-dimensional"):
        open_image(tmp_path / "a.lif")


def test_a_spectral_scan_matches_liffile(test_data):
    path = test_data / "cases/microscope/sweep.lif"
    plane = open_image(ImageSource(path, 3)).read(plane=11 + 4)
    assert np.array_equal(plane.pixels, np.dstack(liffile.imread(path, 2)[1, :, 4]))
    assert plane.band_names[:2] == ("550nm", "555nm")
