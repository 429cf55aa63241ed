import sys
from contextlib import nullcontext
from types import SimpleNamespace

import mrcfile
import numpy as np
import pydicom
import pytest
import rasterio
import tifffile
from PIL import Image

from instrument_files import write_czi, write_lif
from segcore.core.errors import DataError
from segcore.io.images import open_image, read_raster
from segcore.io.readers.dispatch import list_scene_names
from segcore.io.sources import ImageSource

STACK = np.random.default_rng(0).integers(1, 4000, (3, 2, 32, 48), np.uint16)  # ZCYX
GREY, RGB = STACK[0, 0], np.dstack(STACK[:, 0] // 16).astype(np.uint8)
ND2_SIGNATURE = b"\xda\xce\xbe\x0a"


def write_dicom(path):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(STACK[:, 0], "MONOCHROME2", 16)
    dataset.save_as(path, enforce_file_format=True)


def write_fits(path):
    fits = pytest.importorskip("astropy.io.fits")
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(GREY), fits.ImageHDU(0 * GREY)]).writeto(path)


def write_jpeg2000(path):
    Image.fromarray(RGB).save(path)


def test_nd2_positions_with_a_mock_library(tmp_path, monkeypatch):
    """No library writes ND2, so this checks only that frames are indexed as nd2 documents."""
    frames = np.stack([STACK, STACK + 1], axis=1)  # ZPCYX
    volume = SimpleNamespace(axesCalibrated=(True, True, False))
    channels = [SimpleNamespace(channel=SimpleNamespace(name=name), volume=volume) for name in "AB"]
    file = SimpleNamespace(
        sizes=dict(zip("ZPCYX", frames.shape, strict=True)),
        read_frame=lambda index: frames.reshape(6, 2, 32, 48)[index],
        voxel_size=lambda: (0.2, 0.3, 1),
        is_legacy=False,
        experiment=[],
        metadata=SimpleNamespace(channels=channels),
    )
    monkeypatch.setitem(sys.modules, "nd2", SimpleNamespace(ND2File=lambda _: nullcontext(file)))
    (tmp_path / "a.nd2").write_bytes(ND2_SIGNATURE)
    image = open_image(ImageSource(tmp_path / "a.nd2", 2))
    assert (image.pixel_size, image.band_names, image.axes.stack_spacing) == (
        (0.3, 0.2),
        ("A", "B"),
        {},
    )
    assert np.array_equal(image.read(plane=1).pixels, np.dstack(STACK[1]) + 1)


def test_a_missing_extra_raises_an_import_error_that_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nd2", None)
    (tmp_path / "a.nd2").write_bytes(ND2_SIGNATURE)
    with pytest.raises(ImportError, match=r"ND2.*instruments"):
        open_image(tmp_path / "a.nd2")


def test_fits_unsigned_values_are_stored_with_an_offset(tmp_path):
    write_fits(tmp_path / "a.fits")
    image = read_raster(tmp_path / "a.fits")
    assert np.array_equal(image.pixels[..., 0] * image.scales[0] + image.offsets[0], GREY)


@pytest.mark.parametrize("suffix", ["jp2", "j2k"])
def test_jpeg2000_rgb(tmp_path, suffix):
    write_jpeg2000(tmp_path / f"a.{suffix}")
    image = read_raster(tmp_path / f"a.{suffix}")
    assert image.rgb and np.array_equal(image.pixels, RGB)


def test_twelve_bit_pgm_is_not_rescaled(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5\n48 32\n4095\n" + GREY.astype(">u2").tobytes())
    assert np.array_equal(read_raster(tmp_path / "a.pgm").pixels[..., 0], GREY)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kept_fraction", [0.03, 0.33])
@pytest.mark.parametrize(
    ("suffix", "write_file"),
    [
        ("czi", lambda path: write_czi(path, [(GREY, {"Z": z}) for z in range(6)])),
        ("lif", lambda path: write_lif(path, [("a", RGB.transpose(2, 0, 1), "ZYX", {})])),
        ("mrc", lambda path: mrcfile.write(path, STACK[:, 0])),
        ("dcm", write_dicom),
        ("fits", write_fits),
        ("jp2", write_jpeg2000),
    ],
)
def test_truncated_files_are_rejected(tmp_path, suffix, write_file, kept_fraction):
    path = tmp_path / f"a.{suffix}"
    write_file(path)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(DataError):
        read_raster(ImageSource(path, 1), planes="max")


OME = {"PhysicalSizeX": 200, "PhysicalSizeXUnit": "nm", "Channel": {"Name": ["DAPI", "GFP"]}}
IMAGEJ = {"unit": "micron", "Labels": ["DAPI", "GFP"] * 3}


@pytest.mark.parametrize(("dialect", "metadata"), [("ome", OME), ("imagej", IMAGEJ)])
def test_tiff_calibration_and_band_names(tmp_path, dialect, metadata):
    options = {dialect: True, "resolution": (5, 5), "metadata": {"axes": "ZCYX"} | metadata}
    tifffile.imwrite(tmp_path / "a.tif", STACK, **options)
    image = open_image(tmp_path / "a.tif")
    assert (image.pixel_size, image.band_names) == ((0.2, 0.2), ("DAPI", "GFP"))
    assert image.read(None, 2).pixel_size == (0.4, 0.4)


@pytest.mark.parametrize(
    ("resolution", "unit", "expected"),
    [(20_000, "CENTIMETER", (0.5, 0.5)), (300, "INCH", None), (72 / 2.54, "CENTIMETER", None)],
)
def test_print_resolution_is_not_a_pixel_size(tmp_path, resolution, unit, expected):
    tifffile.imwrite(tmp_path / "a.tif", GREY, resolution=(resolution,) * 2, resolutionunit=unit)
    assert open_image(tmp_path / "a.tif").pixel_size == expected


def test_geotiff_names_and_scales_exclude_the_alpha_band(tmp_path):
    options = {"dtype": "uint16", "transform": rasterio.Affine.scale(10), "alpha": "yes"}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 48, 32, 2, **options) as file:
        file.write(np.stack([GREY, np.full_like(GREY, 65_535)]))
        file.descriptions, file.scales, file.offsets = ["nir", None], [1e-4, 1], [-0.1, 0]
    image = read_raster(tmp_path / "a.tif")
    assert (image.band_names, image.scales, image.offsets) == (("nir",), (1e-4,), (-0.1,))


def test_fei_pixel_size_and_imagej_linear_calibration(tmp_path):
    metadata = b"[Scan]\r\nPixelWidth=2.5e-009\r\nPixelHeight=2.5e-009\r\n"
    tifffile.imwrite(tmp_path / "a.tif", GREY, extratags=[(34682, "s", 0, metadata)])
    assert open_image(tmp_path / "a.tif").pixel_size == (0.0025, 0.0025)
    calibration = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite(tmp_path / "b.tif", GREY, imagej=True, metadata=calibration)
    assert open_image(tmp_path / "b.tif").offsets == (-32768,)


def test_band_names_must_match_the_band_count():
    with pytest.raises(DataError, match="2 names, but the image has 3 bands"):
        read_raster(RGB, band_names=["a", "b"])


@pytest.mark.parametrize("preview", [RGB[::4, ::4], RGB], ids=["thumbnail", "display copy"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_main_page_is_read_instead_of_its_preview(tmp_path, preview, order):
    for page in [GREY, preview][::order]:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    assert np.array_equal(read_raster(tmp_path / "a.tif").pixels[..., 0], GREY)


def test_a_second_image_is_never_dropped(tmp_path):
    for page in (GREY, GREY[:30, :40]):
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    with pytest.raises(DataError, match="2 scenes or pages"):
        read_raster(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("name", "scene", "shape", "plane_axes", "pixel_size"),
    [
        ("companions/olympus_SIS.tif", None, (101, 112, 1), {}, 2.393e-5),
        ("companions/child_ifd.tiff", None, (32, 32, 3), {}, None),
        ("formats/small.svs", None, (16, 16, 3), {}, 0.499),
        ("formats/sugarshack.mpo", None, (480, 640, 3), {}, None),
        ("formats/avif_named.jpg", None, (200, 300, 3), {}, None),
        ("microscope/z_stack.tif", None, (263, 263, 1), {"Z": 6}, 0.0852),
        ("microscope/two_channels.tif", None, (214, 226, 2), {}, None),
        ("microscope/one_plane.czi", None, (325, 475, 1), {}, 1.0833),
        ("microscope/two_scenes.czi", 2, (251, 251, 1), {"Z": 2}, 0.1956),
        ("microscope/sweep.lif", "x_y_z_t_lambdaEmi", (64, 64, 10), {"T": 2, "Z": 11}, 0.1048),
    ],
)
def test_real_files(test_data, name, scene, shape, plane_axes, pixel_size):
    image = open_image(ImageSource(test_data / "cases" / name, scene))
    assert (image.read().pixels.shape, image.axes.stack_sizes) == (shape, plane_axes)
    assert image.pixel_size == (pixel_size and pytest.approx((pixel_size,) * 2, rel=1e-3))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dicom_ultrasound.dcm", {"pixel_size": (200, 200)}),
        ("dicom_per_frame_slope.dcm", {"disc_values": [200, 2000, 20_000]}),
        ("dicom_modality_lut.dcm", {"disc_values": [40_000]}),
        ("dicom_dose.dcm", {"disc_values": [2]}),
        ("dicom_padding_range.dcm", {"nodata_count": 512}),
        ("dicom_monochrome1.dcm", {"disc_values": [200]}),
        ("dicom_deflated.dcm", {"disc_values": [200]}),
        ("dicom_no_preamble.dcm", {"disc_values": [200]}),
        ("mrc_imod_unsigned.mrc", {"disc_values": [200]}),
        ("mrc_axes_swapped.mrc", {"pixel_size": (0.001, 0.002)}),
        ("mosaic_gap.czi", {"nodata_count": 1024}),
        ("uneven_scenes.czi", {"scene_count": 2, "plane_count": 1}),
        ("lif_xzy.lif", {"plane_count": 3, "pixel_size": (2, 0.5)}),
        ("lif_xz_and_xy.lif", {"scene_count": 2}),
        ("lif_same_names.lif", {"scene_count": 3}),
    ],
)
def test_metadata_cases(test_data, name, expected):
    path = test_data / "cases/metadata" / name
    scene_count = len(list_scene_names(path)) or 1
    image = open_image(ImageSource(path, scene_count))
    planes = [image.read(plane=index) for index in range(image.plane_count)]
    actual = {
        "scene_count": scene_count,
        "plane_count": image.plane_count,
        "pixel_size": image.pixel_size,
        "nodata_count": 0 if planes[0].valid is None else np.count_nonzero(~planes[0].valid),
        "disc_values": [plane.pixels.max() * (image.scales or [1])[0] for plane in planes],
    }
    assert {key: actual[key] for key in expected} == expected
