import socket
from contextlib import suppress

import numpy as np
import pytest
import tifffile

from segcore.core.errors import DataError
from segcore.io.images import open_image, read_raster
from segcore.io.readers.vrt import list_vrt_members

TILE = np.random.default_rng(0).integers(1, 255, (20, 30), np.uint8)


def format_source(name, left=0):
    return (
        f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>'
        '<SrcRect xOff="0" yOff="0" xSize="30" ySize="20"/>'
        f'<DstRect xOff="{left}" yOff="0" xSize="30" ySize="20"/></SimpleSource>'
    )


def write_vrt(path, content, band_attributes="", metadata=""):
    path.write_text(
        '<VRTDataset rasterXSize="70" rasterYSize="20"><SRS>EPSG:32633</SRS>'
        f"<GeoTransform>500000, 10, 0, 4000000, 0, -10</GeoTransform>{metadata}"
        f'<VRTRasterBand dataType="Byte" band="1" {band_attributes}><NoDataValue>0</NoDataValue>'
        f"<Description>red</Description><Scale>0.5</Scale>{content}</VRTRasterBand></VRTDataset>"
    )
    return path


def test_mosaic_with_gap_and_nested_vrt(tmp_path):
    (tmp_path / "sub").mkdir()
    tifffile.imwrite(tmp_path / "a & b.tif", TILE)
    tifffile.imwrite(tmp_path / "sub/c.tif", ~TILE)
    write_vrt(tmp_path / "sub/inner.vrt", format_source("c.tif"))
    path = write_vrt(
        tmp_path / "m.vrt", format_source("a &amp; b.tif") + format_source("sub/inner.vrt", 40)
    )
    image = open_image(path).read(np.s_[:, 20:])
    assert np.array_equal(image.pixels[..., 0], np.hstack([TILE, 0 * TILE[:, :10], ~TILE])[:, 20:])
    assert np.array_equal(image.valid, image.pixels[..., 0] > 0)
    assert (image.band_names, image.scales, image.offsets) == (("red",), (0.5,), (0,))
    assert [file.name for file in list_vrt_members(path)] == ["a & b.tif", "inner.vrt", "c.tif"]


def test_missing_or_cyclic_source_is_rejected(tmp_path):
    with pytest.raises(DataError, match=r"gone\.tif is missing"):
        read_raster(write_vrt(tmp_path / "m.vrt", format_source("gone.tif")))
    with pytest.raises(DataError, match="cycle"):
        read_raster(write_vrt(tmp_path / "m.vrt", format_source("m.vrt")))
    assert list_vrt_members(tmp_path / "m.vrt") == []


@pytest.fixture
def server_url(monkeypatch):
    """Yield the URL of a local test server, and assert that it receives no connection."""
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    monkeypatch.setenv("no_proxy", "*")  # otherwise a request would go to a proxy
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "content",
    [
        format_source("{}"),
        format_source("/vsicurl/{}"),
        format_source("inner.vrt"),
        format_source("service.tif"),
        format_source("{}").lower(),
        '<SimpleSource SourceFilename="{}"/>',
    ],
)
def test_source_url_is_not_opened(tmp_path, server_url, content):
    write_vrt(tmp_path / "inner.vrt", format_source(server_url))
    (tmp_path / "service.tif").write_text(f"<GDAL_WMTS><GetCapabilitiesUrl>{server_url}")
    with pytest.raises(DataError, match="VRT"):
        read_raster(write_vrt(tmp_path / "m.vrt", content.format(server_url)))


@pytest.mark.parametrize("prefix", ["", "/vsicurl/"])
@pytest.mark.parametrize("file_name", ["a.tif.ovr", "a.tif.msk", "a.tif.aux.xml", "m.vrt"])
def test_url_in_sidecar_or_metadata_is_not_opened(tmp_path, server_url, prefix, file_name):
    tifffile.imwrite(tmp_path / "a.tif", TILE)
    item = f'<MDI key="OVERVIEW_FILE">{prefix}{server_url}</MDI>'
    overview_metadata = f'<Metadata domain="OVERVIEWS">{item}</Metadata>'
    flags = '<Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
    write_vrt(tmp_path / file_name, format_source(prefix + server_url), metadata=flags)
    if file_name.endswith("xml"):
        (tmp_path / file_name).write_text(f"<PAMDataset>{overview_metadata}</PAMDataset>")
    downsampled_source = format_source("a.tif").replace(
        'xSize="30" ySize="20"/></', 'xSize="15" ySize="10"/></'
    )
    write_vrt(
        tmp_path / "m.vrt", downsampled_source, metadata=overview_metadata * (file_name == "m.vrt")
    )
    for name in ("m.vrt", "a.tif"):
        with suppress(DataError):
            assert read_raster(tmp_path / name).shape[0] == 20


def test_derived_band_is_rejected(tmp_path):
    with pytest.raises(DataError, match="plain mosaic"):
        read_raster(
            write_vrt(tmp_path / "m.vrt", "", band_attributes='subClass="VRTDerivedRasterBand"')
        )


def test_palettes_alpha_and_bands_of_different_types(tmp_path):
    def read_bands(*bands):
        tags = "".join(
            f'<VRTRasterBand dataType="{data_type}" band="{n}">'
            f"{content}{format_source(name)}</VRTRasterBand>"
            for n, (name, data_type, content) in enumerate(bands, start=1)
        )
        path = tmp_path / "m.vrt"
        path.write_text(f'<VRTDataset rasterXSize="30" rasterYSize="20">{tags}</VRTDataset>')
        return read_raster(path)

    tifffile.imwrite(tmp_path / "a.tif", indices := (TILE > 99).astype(np.uint8))
    tifffile.imwrite(tmp_path / "b.tif", TILE * np.uint16(200))
    mixed = read_bands(("a.tif", "Byte", ""), ("b.tif", "UInt16", ""))
    assert np.array_equal(mixed.pixels, np.dstack([indices, TILE * np.uint16(200)]))
    entries = '<Entry c1="1" c2="2" c3="3" c4="255"/><Entry c1="9" c2="8" c3="7" c4="255"/>'
    palette = f"<ColorInterp>Palette</ColorInterp><ColorTable>{entries}</ColorTable>"
    colours = np.array([[1, 2, 3], [9, 8, 7]])
    assert np.array_equal(read_bands(("a.tif", "Byte", palette)).pixels, colours[indices])
    with_alpha = read_bands(
        ("a.tif", "Byte", ""), ("a.tif", "Byte", "<ColorInterp>Alpha</ColorInterp>")
    )
    assert np.array_equal(with_alpha.valid, indices)


@pytest.mark.parametrize(
    ("data_type", "nodata_values", "is_rgb", "expected_valid"),
    [
        ("Int16", (0, -9999, 5), False, [False, False, False, True]),
        ("Int16", (None, -9999, None), False, [False, True, False, True]),
        ("Float32", (0, -9999.9, None), False, [False, False, False, True]),
        ("Byte", (255, 0, 255), True, [False, True, True, True]),
    ],
)
def test_per_band_nodata(tmp_path, data_type, nodata_values, is_rgb, expected_valid):
    """Column 0 is nodata in all bands, column 1 in the first and column 2 in the second."""
    bands = ""
    for index, nodata in enumerate(nodata_values):
        pixels = TILE.astype({"Byte": "uint8"}.get(data_type, data_type.lower())).clip(9)
        content = f"<ColorInterp>{('Red', 'Green', 'Blue')[index]}</ColorInterp>" if is_rgb else ""
        if nodata is not None:
            pixels[:, [0, index + 1] if index < 2 else 0] = nodata
            content += f"<NoDataValue>{nodata}</NoDataValue>"
        tifffile.imwrite(tmp_path / f"{index}.tif", pixels)
        content += format_source(f"{index}.tif")
        bands += f'<VRTRasterBand dataType="{data_type}">{content}</VRTRasterBand>'
    path = tmp_path / "m.vrt"
    path.write_text(f'<VRTDataset rasterXSize="30" rasterYSize="20">{bands}</VRTDataset>')
    assert read_raster(path).valid[:, :4].tolist() == [expected_valid] * 20
    assert read_raster(path, nodata=np.nan).valid is None
