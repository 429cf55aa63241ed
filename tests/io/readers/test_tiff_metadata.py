"""Calibration, band names and data bars of the vendor variants of TIFF."""

from operator import attrgetter

import numpy as np
import pytest
import tifffile

from segcore.core.errors import DataError
from segcore.io.images import open_image, read_raster
from segcore.io.readers.dispatch import list_scene_names
from segcore.io.sources import ImageSource

PAGES = np.random.default_rng(0).integers(1, 255, (4, 32, 48), np.uint8)
GREY_RAMP = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))
GREEN_RAMP = GREY_RAMP * np.array([[0], [1], [0]], np.uint16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def write_page(path, pixels=PAGES[0], tag=None, **options):
    extratags = [(tag[0], "B", len(tag[1]), tag[1])] if tag else []
    tifffile.imwrite(path, pixels, metadata=None, extratags=extratags, **options)
    return path


def write_lsm(path, pages, page_options, **fields):
    """Write (channels, height, width) pages, each followed by its thumbnail."""
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    dimensions = {"DimensionX": 48, "DimensionY": 32, "DimensionZ": 1, "DimensionTime": 1}
    voxel_size = {"VoxelSizeX": 5e-7, "VoxelSizeY": 5e-7, "VoxelSizeZ": 2e-6}
    header = {"MagicNumber": 67127628, "StructureSize": info.nbytes}
    for key, value in (header | dimensions | voxel_size | fields).items():
        info[key] = value
    info["DimensionChannels"] = len(pages[0])
    with tifffile.TiffWriter(path, kind="generic") as writer:
        for page in pages:
            extratags = [(34412, "B", info.nbytes, info.tobytes())]
            writer.write(page.squeeze(), extratags=extratags, **page_options)
            writer.write(PAGES[:3, :4, :6], subfiletype=1, photometric="rgb", planarconfig=2)
    return path


@pytest.mark.parametrize(
    ("properties", "resolution", "expected_size", "expected_z_step"),
    [
        ({"unit": "um"}, (2, 4), (0.25, 0.5), 1),
        ({"unit": "um", "yunit": "nm", "zunit": "mm", "spacing": 2}, (2, 0.002), (0.5, 0.5), 2000),
        ({"unit": "inch", "spacing": -0.001}, (1000, 1000), (25.4, 25.4), 25.4),
        ({"unit": "pixel"}, (1, 1), None, None),
    ],
)
def test_imagej_units(path, properties, resolution, expected_size, expected_z_step):
    metadata = {"axes": "ZYX"} | properties
    tifffile.imwrite(path, PAGES, kind="imagej", resolution=resolution, metadata=metadata)
    image = open_image(path)
    assert (image.pixel_size, image.axes.stack_spacing.get("Z")) == (expected_size, expected_z_step)


def test_imagej_resolution_per_centimetre_with_unit_um(path):
    options = {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}
    write_page(path, description="ImageJ=1.53c\nunit=um\n", **options)
    assert open_image(path).pixel_size == (0.5, 0.5)


def test_imagej_header_of_a_billion_planes_is_rejected(path):
    write_page(path, description=f"ImageJ=1.53c\nimages={10**9}\nslices={10**9}\n")
    with pytest.raises(DataError, match="truncated"):
        open_image(path)


def test_ome_imperial_units(path):
    metadata = {"PhysicalSizeX": 0.001, "PhysicalSizeXUnit": "in"}
    tifffile.imwrite(path, PAGES[0], kind="ome", metadata=metadata)
    assert open_image(path).pixel_size == (25.4, 25.4)


@pytest.mark.parametrize(("state", "expected"), [("on", (0.75, 0.5)), ("off", None)])
def test_metaseries_pixel_size(path, state, expected):
    values = [("state", "bool", state), ("x", "float", 0.5), ("y", "float", 0.75)]
    properties = "".join(
        f'<prop id="spatial-calibration-{key}" type="{value_type}" value="{value}"/>'
        for key, value_type, value in [*values, ("units", "string", "um")]
    )
    description = f"<MetaData><PlaneInfo>{properties}</PlaneInfo></MetaData>"
    write_page(path, description=description, software="MetaSeries")
    assert open_image(path).pixel_size == expected


@pytest.mark.parametrize("field", ["MPP = 0.2527", "MPP = 0,2527|Left = 1,5", "MPP=2.527e-1"])
def test_aperio_pixel_size_in_any_locale(path, field):
    write_page(path, description=f"Aperio Image Library v12\r\n48x32|AppMag = 40|{field}")
    assert open_image(path).pixel_size == (0.2527, 0.2527)


FEI_SCAN = (
    b"[Scan]\r\nPixelWidth=1e-008\r\nPixelHeight=1e-008\r\n[PrivateFei]\r\nDatabarHeight=6\r\n"
)
TESCAN_SCAN = b"\xff\x4f\0\x01PixelSizeX=10.0e-9\nPixelSizeY=10.0e-9\n"


@pytest.mark.parametrize(
    ("tag", "bar_height"),
    [
        ((34682, FEI_SCAN + b"[Image]\r\nResolutionX=48\r\nResolutionY=26\r\n"), 6),
        ((34682, FEI_SCAN + b"[Image]\r\nResolutionX=48\r\nResolutionY=32\r\n"), 0),
        ((34682, FEI_SCAN), 6),
        ((50431, TESCAN_SCAN + b"ImageStripSize=6\n"), 6),
        ((50431, TESCAN_SCAN + b"ImageStripSize=0\n"), 0),
    ],
    ids=["fei", "fei without bar", "fei without resolution", "tescan", "tescan without bar"],
)
def test_sem_data_bar_is_nodata(path, tag, bar_height):
    image = open_image(write_page(path, tag=tag))
    assert image.pixel_size == (0.01, 0.01)
    valid = image.read(np.s_[20:32, 5:9]).valid
    if bar_height:
        assert valid.tolist() == [[row < 32 - bar_height] * 4 for row in range(20, 32)]
    else:
        assert valid is None


def test_qptiff_band_names_prefer_the_biomarker(path):
    fields = ["<Name>DAPI</Name>", "<Name>Opal 520</Name><Biomarker>CD8</Biomarker>"]
    with tifffile.TiffWriter(path, kind="generic") as writer:
        for page, content in zip(PAGES, fields, strict=False):
            root = "PerkinElmer-QPI-ImageDescription"
            description = f'<?xml version="1.0" encoding="utf-16"?><{root}>{content}</{root}>'
            writer.write(page, description=description, software="PerkinElmer-QPI")
    assert open_image(path).band_names == ("DAPI", "CD8")


@pytest.mark.parametrize(
    ("colormap", "tag"),
    [(GREY_RAMP, None), (GREEN_RAMP, (34118, b"AP_WD\r\nWD = 5 mm\r\n"))],
    ids=["identity", "zeiss sem"],
)
def test_display_palette_leaves_one_band(path, colormap, tag):
    write_page(path, tag=tag, colormap=colormap)
    assert np.array_equal(read_raster(path).pixels, PAGES[0, ..., None])


def test_lsm_palette_is_ignored(path):
    image = open_image(write_lsm(path, PAGES[:, None], {"colormap": GREEN_RAMP}, DimensionZ=4))
    assert (image.axes.stack_spacing, image.pixel_size) == ({"Z": 2}, (0.5, 0.5))
    assert np.array_equal(image.read(plane=3).pixels, PAGES[3, ..., None])


def test_lsm_samples_are_channels_and_not_rgba(path):
    channels = np.concatenate([PAGES[:3], np.where(PAGES[3:] > 99, np.uint8(255), np.uint8(0))])
    options = {"photometric": "rgb", "planarconfig": "separate"}
    write_lsm(path, [channels] * 2, options, ScanType=3, DimensionTime=2, TimeIntervall=30)
    image = open_image(path)
    assert image.axes.stack_spacing == {"T": 30}
    assert np.array_equal(image.read().pixels, np.dstack(channels))
    assert not image.read().rgb


def test_lsm_positions_are_scenes(tmp_path):
    path = write_lsm(tmp_path / "a.lsm", PAGES[:, None], {}, DimensionZ=2, DimensionP=2)
    assert list_scene_names(path) == ["1", "2"]
    image = open_image(ImageSource(path, 2))
    assert image.axes.stack_sizes == {"Z": 2}
    assert np.array_equal(image.read(plane=0).pixels[..., 0], PAGES[2])


def test_lsm_xz_scan_is_rejected_by_name(path):
    with pytest.raises(DataError, match="XZ scans"):
        open_image(write_lsm(path, PAGES[:1, None], {}, ScanType=1, DimensionZ=32))


TWO_STAINS = {"band_count": 2, "plane_count": 1, "band_names": ("DAPI", "GFP"), "size": 0.5}
SHARED_CASES = {
    "mmsingle_MMStack_Pos0.ome.tif": TWO_STAINS,
    "mmone_MMStack.ome.tif": TWO_STAINS | {"scene_count": 2},
    "mm_MMStack_Pos0.ome.tif": TWO_STAINS | {"scene_count": 1},
    "mm_MMStack_Pos1.ome.tif": TWO_STAINS | {"scene_count": 1},
    "binaryonly.ome.tif": TWO_STAINS,
    "ome_aborted.ome.tif": TWO_STAINS | {"plane_count": 2},
    "two_series.ome.tf8": {"scene_count": 2},
    "ome_inch.ome.tif": {"size": 25.4},
    "imagej_yunit.tif": {"size": 0.5},
    "imagej_inch.tif": {"size": 42.3333},
    "imagej_unit_step.tif": {"axes.stack_spacing": {"Z": 1}},
    "metaseries.tif": {"size": 0.7032},
    "aperio_comma.svs": {"size": 0.2527},
    "tescan.tif": {"size": 0.01, "nodata_count": 16 * 96},
    "fei_databar.tif": {"size": 0.01, "nodata_count": 16 * 96},
    "markers.qptiff": {"band_names": ("DAPI", "CD8", "PanCK")},
    "zeiss_sem.tif": {"band_count": 1, "max": 200},
    "lsm_palette.lsm": {"band_count": 1, "max": 200},
    "lsm_4_channels.lsm": {"band_count": 4, "axes.stack_spacing": {"Z": 2}},
    "zarr_v02_nested.zarr": {"max": 200},
    "zarr_rgb.zarr": {"band_count": 3, "rgb": True},
    "zarr_v06.zarr": {"max": 200, "size": 0.5},
    "vrt/band_nodata.vrt": {"nodata_count": 1152},
    "nodata_values.tif": {"nodata_count": 768},
}


@pytest.mark.parametrize("name", SHARED_CASES)
def test_metadata_cases(test_data, name):
    path = test_data / "cases/metadata" / name
    image = open_image(ImageSource(path, 1))
    plane = image.read()
    actual = {
        key: attrgetter(key)(image)
        for key in ("band_count", "plane_count", "band_names", "axes.stack_spacing")
    }
    actual |= {
        "size": image.pixel_size and round(float(np.sqrt(np.prod(image.pixel_size))), 4),
        "scene_count": len(list_scene_names(path)) or 1,
        "nodata_count": 0 if plane.valid is None else np.count_nonzero(~plane.valid),
        "max": plane.pixels.max(),
        "rgb": plane.rgb,
    }
    assert {key: actual[key] for key in SHARED_CASES[name]} == SHARED_CASES[name]
