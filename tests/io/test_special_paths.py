"""Characters that are URI syntax to pyogrio or rasterio are ordinary characters in a path."""

import gc
import os
import shutil
import tempfile

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
import tifffile

from export_fixtures import LABELS, RASTER
from layers import create_measured_layer
from segcore.io.annotations.files import read_shapes
from segcore.io.images import read_raster
from segcore.io.writers.geopackage import write_geopackage

NAMES = ["new!", "a;b", "x.zip!y", "why?", "tab\t#%20", os.fsdecode(b"caf\xe9")]


@pytest.mark.parametrize("name", NAMES)
def test_a_geopackage_is_written_to_its_path(tmp_path, monkeypatch, name):
    segmentation = create_measured_layer(RASTER, LABELS)
    monkeypatch.chdir(tmp_path)
    expected, path = tmp_path / "expected.gpkg", tmp_path / name / f"{name}.gpkg"
    path.parent.mkdir()
    write_geopackage(expected, segmentation)
    write_geopackage(path, segmentation)
    assert path.read_bytes() == expected.read_bytes()
    assert set(tmp_path.rglob("*")) == {expected, path.parent, path}


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".zip"])
@pytest.mark.parametrize("name", NAMES)
def test_shapes_are_read_from_their_path(tmp_path, name, suffix):
    source_directory = tmp_path / "plain"
    source_directory.mkdir()
    box = shapely.box(0, 0, 2, 3)
    pyogrio.raw.write(
        source_directory / f"a{suffix.replace('.zip', '.shp')}",
        shapely.to_wkb([box]),
        [np.array(["field"], object)],
        ["class"],
        geometry_type="Polygon",
        crs="EPSG:32633",
    )
    if suffix == ".zip":
        shutil.move(shutil.make_archive(tmp_path / "a", "zip", source_directory), source_directory)
    (tmp_path / name).mkdir()
    for file in source_directory.iterdir():
        shutil.copy(file, tmp_path / name / f"{name}{file.suffix}")
    shapes = read_shapes(tmp_path / name / f"{name}{suffix}")
    assert shapes.geometries[0].equals(box)
    assert (shapes.names, shapes.crs) == (["field"], "EPSG:32633")


@pytest.mark.parametrize("name", NAMES)
def test_a_geotiff_is_read_from_its_path(tmp_path, name):
    transform = rasterio.Affine(10, 0, 500_000, 0, -10, 0)
    profile = {"dtype": "uint8", "crs": "EPSG:32633", "transform": transform}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 8, 8, 1, **profile) as dataset:
        dataset.write(np.eye(8, dtype=np.uint8), 1)
    (tmp_path / name).mkdir()
    path = (tmp_path / "a.tif").rename(tmp_path / name / f"{name}.tif")
    assert read_raster(path).georeference.transform == tuple(transform)[:6]


def test_gdal_reads_sidecars_and_vrt_sources_in_a_non_utf8_directory(tmp_path, monkeypatch):
    directory, temporary_directory = tmp_path / NAMES[-1], tmp_path / "temporary"
    directory.mkdir()
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    pixels = np.eye(8, dtype=np.uint8) * 9
    tifffile.imwrite(directory / "a.tif", pixels)
    (directory / "a.tif.aux.xml").write_text(
        "<PAMDataset><GeoTransform>5, 2, 0, 7, 0, -2</GeoTransform></PAMDataset>"
    )
    (directory / "a.vrt").write_text(
        '<VRTDataset rasterXSize="8" rasterYSize="8"><VRTRasterBand dataType="Byte" band="1">'
        '<SimpleSource><SourceFilename relativeToVRT="1">a.tif</SourceFilename></SimpleSource>'
        "</VRTRasterBand></VRTDataset>"
    )
    assert read_raster(directory / "a.tif").georeference.transform == (2, 0, 5, 0, -2, 7)
    assert np.array_equal(read_raster(directory / "a.vrt").pixels[..., 0], pixels)
    gc.collect()
    assert not list(temporary_directory.iterdir())
