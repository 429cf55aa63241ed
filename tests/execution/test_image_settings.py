"""Settings that say how to read an image, from the file to the exports."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from skimage.draw import disk

import segcore
from segcore.io.images import open_image

METHOD = "felzenszwalb"
HALVES = np.repeat([[10, 200]], 40, axis=0).repeat(30, axis=1).astype(np.uint8)


def run_image(project, name, method=METHOD, **settings):
    """Run on one file of the project's directory, and return its measurements."""
    settings |= {METHOD: {"min_size": 9, "sigma": 0}, "methods": [method]}
    project.run_jobs("tables", images=str(project.directory / name), **settings)
    assert project.read_table("failures") == []
    return pd.read_csv(project.output / "measurements" / method / f"{name}.csv")


def test_pixel_size_and_band_names_replace_the_files(project):
    metadata = {"axes": "CYX", "PhysicalSizeX": 5, "PhysicalSizeY": 5, "Channel": {"Name": [*"ab"]}}
    tifffile.imwrite(project.directory / "a.ome.tif", np.stack([HALVES] * 2), metadata=metadata)
    assert run_image(project, "a.ome.tif")["area_um2"].tolist() == [1200 * 25] * 2
    settings = {"pixel_size": "0.5 um", "band_names": ["DAPI", "GFP"]}
    exports = ["labels", "measurements", "polygons"]
    table = run_image(project, "a.ome.tif", exports=exports, **settings)
    assert table["area_um2"].tolist() == [300, 300]
    assert list(table.filter(like="mean_")) == ["mean_DAPI", "mean_GFP"]
    assert open_image(project.output / f"labels/{METHOD}/a.ome.tif.tif").pixel_size == (0.5, 0.5)
    polygons = json.loads((project.output / f"polygons/{METHOD}/a.ome.tif.geojson").read_text())
    assert polygons["features"][0]["properties"]["area_um2"] == 300


def test_pixel_size_and_nodata_replace_a_geotiffs(project):
    transform = rasterio.Affine(10, 0, 500_000, 0, -10, 4e6)
    profile = {"dtype": "uint8", "nodata": 10, "crs": "EPSG:32633", "transform": transform}
    with rasterio.open(project.directory / "a.tif", "w", "GTiff", 60, 40, 1, **profile) as file:
        file.write(HALVES, 1)
    table = run_image(project, "a.tif", nodata=200, pixel_size="1 m")
    assert table[["area_m2", "mean_1"]].to_numpy().tolist() == [[1200, 10]]
    assert float(project.read_table("per_image")[0]["area_share"]) == 1
    with rasterio.open(project.output / f"labels/{METHOD}/a.tif.tif") as file:
        assert file.transform == transform
        assert np.array_equal(file.read(1), HALVES == 10)
    assert np.array_equal(
        segcore.segment(project.directory / "a.tif", nodata=200) == 0, HALVES == 200
    )
    assert segcore.segment(project.directory / "a.tif", nodata=np.nan).all()


def test_a_projection_has_a_row_and_a_page_for_each_time_point(project):
    stack = np.zeros((2, 3, 40, 60), np.uint8)
    stack[0, 1], stack[1, 2] = HALVES, HALVES // 2
    tifffile.imwrite(project.directory / "a.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    table = run_image(project, "a.tif", "learned", planes="max", learned={"regions": 2})
    assert "z" not in table
    assert table[["t", "max_1"]].to_numpy().tolist() == [[0, 10], [0, 200], [1, 5], [1, 100]]
    assert open_image(project.output / "labels/learned/a.tif.tif").axes.stack_sizes == {"T": 2}


@pytest.mark.parametrize("tile_size", ["auto", 64])
def test_a_mask_cuts_objects_and_is_left_out_of_the_area_share(project, tile_size):
    pixels = np.random.default_rng(0).normal(30, 3, (128, 256))
    for row in (32, 96):
        for column in (32, 80, 128, 200):
            pixels[disk((row, column), 13)] += 150
    mask = np.indices(pixels.shape)[1] < 128
    tifffile.imwrite(project.directory / "a.tif", pixels.astype(np.uint8))
    tifffile.imwrite(project.directory / "mask.tif", mask.astype(np.uint8))
    settings = {"mask": "mask.tif", "tile_size": tile_size, "objects": {"region_size": 26}}
    table = run_image(project, "a.tif", "objects", **settings).sort_values("centroid_col")
    assert table["touches_edge"].tolist() == [0, 0, 0, 0, 1, 1]
    area_share = float(project.read_table("per_image")[0]["area_share"])
    assert area_share == pytest.approx(table["area_px"].sum() / mask.sum())
