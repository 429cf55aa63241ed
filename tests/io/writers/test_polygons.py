import json
import shutil
import subprocess

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from rasterio import Affine, features, warp
from scipy.ndimage import gaussian_filter
from skimage.measure import label

from export_fixtures import LABELS, NESTED, RASTER, ROTATED, georeference_raster, read_polygons
from layers import create_measured_layer
from segcore import DataError
from segcore.core import label_maps
from segcore.core.raster import Raster
from segcore.io.writers.geojson import write_polygons
from segcore.io.writers.geopackage import write_geopackage


@pytest.mark.parametrize(
    "regions", [LABELS, LABELS % 3, NESTED], ids=["connected", "scattered", "nested"]
)
@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        (None, None),
        (None, ROTATED),
        ("EPSG:32633", ROTATED),
        ("EPSG:4326", (0.5, 0.0, 10.0, 0.0, 0.5, 40.0)),
        ("EPSG:32660", (5000.0, 0.0, 700_000.0, 0.0, -5000.0, 2_000_000.0)),  # across 180°
        ("EPSG:32601", (5000.0, 0.0, 110_000.0, 0.0, -5000.0, 2_000_000.0)),  # from its east
    ],
)
def test_polygons_form_a_valid_coverage_of_the_regions(path, window_size, regions, crs, transform):
    write_polygons(
        path,
        create_measured_layer(
            georeference_raster(crs, transform) if transform else RASTER, regions
        ),
    )
    shapes = read_polygons(path)
    assert shapely.is_valid(shapes).all()
    assert shapely.coverage_is_valid(shapes)
    parts = shapely.get_parts(shapes)
    holes = [hole for part in parts for hole in part.interiors]
    assert all(part.exterior.is_ccw for part in parts)
    assert holes
    assert not any(hole.is_ccw for hole in holes)
    if crs:
        shapes = [warp.transform_geom("EPSG:4326", crs, shape) for shape in shapes]
    affine = rasterio.Affine(*transform or (1, 0, 0, 0, 1, 0))
    labelled_shapes = [(shape, number) for number, shape in enumerate(shapes, start=1)]
    assert np.array_equal(
        features.rasterize(labelled_shapes, regions.shape, transform=affine), regions
    )


def test_long_borders_leave_no_gap_after_reprojection(path):
    regions = np.ones((300, 300), np.int32)
    regions[151:, :103], regions[151:, 103:] = 2, 3
    transform = (1000.0, 0.0, 350_000.0, 0.0, -1000.0, 8_000_000.0)
    raster = georeference_raster(
        "EPSG:32633", transform, Raster(regions[..., None], None, rgb=False)
    )
    write_polygons(path, create_measured_layer(raster, regions))
    shapes = read_polygons(path)
    union = shapely.union_all(shapes)
    assert (union.geom_type, len(union.interiors)) == ("Polygon", 0)
    assert union.area == pytest.approx(shapely.area(shapes).sum(), rel=1e-12)
    (longitude,), (latitude,) = warp.transform("EPSG:32633", "EPSG:4326", [500_000], [7_849_500])
    assert shapes[0].contains(shapely.Point(longitude, latitude))
    assert shapes[0].boundary.distance(shapely.Point(longitude, latitude)) < 0.006


@pytest.mark.parametrize("pixel_size", [10, 50_000], ids=["polynomial", "PROJ"])
def test_wgs84_vertices_match_proj(path, pixel_size):
    transform = (pixel_size, 0, 300_000, 0, -pixel_size, 6_000_000)
    write_polygons(
        path, create_measured_layer(georeference_raster("EPSG:32633", transform), NESTED)
    )
    longitudes, latitudes = shapely.get_coordinates(read_polygons(path)).T
    x, y = np.array(warp.transform("EPSG:4326", "EPSG:32633", longitudes, latitudes))
    pixels = np.array([x - 300_000, 6_000_000 - y]) / pixel_size
    assert np.abs(pixels - pixels.round()).max() * pixel_size < 1e-4  # metres


def test_map_measurements_agree_with_the_polygons(path):
    write_polygons(path, create_measured_layer(georeference_raster(None, ROTATED), LABELS))
    first, shape = json.loads(path.read_text())["features"][0]["properties"], read_polygons(path)[0]
    assert first["area_map"] == pytest.approx(shape.area)
    assert [first["centroid_map_x"], first["centroid_map_y"]] == pytest.approx(
        shape.centroid.coords[0], abs=1e-3
    )


def test_qupath_properties_are_written(path):
    result = create_measured_layer(RASTER, NESTED, has_background=True)
    write_polygons(path, result.with_columns({"class_name": np.array(["rim", "core"])}))
    actual = json.loads(path.read_text())["features"][1]["properties"]
    assert (actual["name"], actual["objectType"]) == ("2", "detection")
    assert actual["classification"] == {"name": "core"}
    assert actual["measurements"]["area_px"] == actual["area_px"] == np.sum(NESTED == 2)


@pytest.mark.parametrize("count", [0, 2, LABELS.max()])
def test_geopackage_round_trips_and_is_reproducible(tmp_path, path, window_size, count):
    regions = LABELS * (count >= LABELS)
    result = create_measured_layer(georeference_raster("EPSG:32633", ROTATED), regions)
    write_geopackage(path, result.with_columns({"name": np.full(count, "é")}))
    assert list(tmp_path.iterdir()) == [path]
    write_geopackage(
        second_path := tmp_path / "a.gpkg", result.with_columns({"name": np.full(count, "é")})
    )
    assert path.read_bytes() == second_path.read_bytes()
    metadata, _, wkb, columns = pyogrio.raw.read(second_path)
    table, shapes = dict(zip(metadata["fields"], columns, strict=True)), shapely.from_wkb(wkb)
    assert (metadata["crs"], table["name"].tolist()) == ("EPSG:32633", ["é"] * count)
    np.testing.assert_allclose(shapely.area(shapes), table["area_m2"])
    actual, labelled_shapes = np.zeros_like(regions), zip(shapes, table["label"], strict=True)
    assert np.array_equal(
        features.rasterize(labelled_shapes, out=actual, transform=Affine(*ROTATED)), regions
    )
    if shutil.which("ogrinfo"):
        ogrinfo = subprocess.run(
            ["ogrinfo", "-al", "-so", second_path], capture_output=True, text=True
        )
        assert f"Feature Count: {count}" in ogrinfo.stdout
        assert not ogrinfo.stderr


@pytest.mark.parametrize("size", [2048, 32])
@pytest.mark.parametrize("blur", [0, 3])
def test_simplified_neighbours_have_no_gaps_or_overlaps(path, monkeypatch, size, blur):
    monkeypatch.setattr(label_maps, "WINDOW_SIZE", size)
    noise = gaussian_filter(np.random.default_rng(1).random((3, 70, 90)), (0, blur, blur))
    regions = label(noise.argmax(axis=0) + 1, connectivity=1).astype(np.int32)
    write_polygons(path, create_measured_layer(None, regions))
    exact = read_polygons(path)
    write_polygons(path, create_measured_layer(None, regions), simplify=2)
    shapes = read_polygons(path)
    assert shapely.is_valid(shapes).all()
    assert shapely.coverage_is_valid(shapes)
    assert shapely.area(shapes).sum() == shapely.union_all(shapes).area == regions.size
    if blur:
        assert shapely.count_coordinates(shapes) < shapely.count_coordinates(exact) / 2
        assert np.median(shapely.hausdorff_distance(shapes, exact)) < 2


def test_images_beyond_the_earth_limb_or_on_another_planet(path):
    regions = np.pad(np.ones((10, 10), np.int32), ((10, 10), (15, 15)))
    earth_disc = georeference_raster(
        "+proj=geos +h=35785831 +datum=WGS84", (28e4, 0, -56e5, 0, -28e4, 42e5)
    )
    write_polygons(path, result := create_measured_layer(earth_disc, regions))
    west, _, east, _ = read_polygons(path)[0].bounds
    assert 10 < east == pytest.approx(-west)
    assert "area_m2" not in result.regions
    mars = create_measured_layer(
        georeference_raster("IAU_2015:49910", (10, 0, 0, 0, -10, 0)), regions
    )
    assert mars.regions["area_m2"] == 10_000
    with pytest.raises(DataError, match="cannot be converted to WGS84"):
        write_polygons(path, mars)


def test_geopackage_rejects_too_many_columns(path):
    cube = create_measured_layer(
        Raster(np.zeros((1, 1, 400)), None, False), np.ones((1, 1), np.int32)
    )
    with pytest.raises(DataError, match="too many bands"):
        write_geopackage(path, cube)
