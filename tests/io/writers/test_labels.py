from dataclasses import replace

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter

from export_fixtures import LABELS, RASTER, ROTATED, georeference_raster
from layers import create_measured_layer
from segcore.core.labels import create_label_layer
from segcore.io.writers import cog
from segcore.io.writers.labels import write_labels


@pytest.mark.parametrize(("count", "dtype"), [(300, np.uint16), (65_536, np.uint32)])
def test_dtype_holds_every_label(path, count, dtype):
    labels = np.arange(1, count + 1, dtype=np.int32).reshape(4, -1)
    write_labels(path, create_label_layer(labels))
    with Image.open(path) as image:
        assert np.array_equal(image, labels)
        assert image.tag_v2[258] == (np.iinfo(dtype).bits,)
        assert image.tag_v2[42113] == "0"


@pytest.mark.parametrize("crs", ["EPSG:32633", None])
def test_labels_keep_their_georeference(path, crs):
    write_labels(path, create_measured_layer(georeference_raster(crs, ROTATED), LABELS))
    with rasterio.open(path) as dataset:
        assert (dataset.crs, dataset.transform[:6], dataset.nodata) == (crs, ROTATED, 0)
        assert np.array_equal(dataset.read(1), LABELS)


@pytest.mark.parametrize("has_background", [False, True])
@pytest.mark.parametrize(
    "crs",
    [
        "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=39.25 +lon_0=198 +R=6371229",
        "+proj=eqearth +lon_0=11 +datum=WGS84",
        "+proj=healpix +ellps=WGS84",
    ],
)
def test_a_crs_that_geotiff_keys_cannot_hold_stays_in_the_file(path, crs, has_background):
    raster = georeference_raster(crs, ROTATED)
    write_labels(path, create_measured_layer(raster, LABELS, has_background))
    assert list(path.parent.iterdir()) == [path]
    with rasterio.open(path) as dataset:
        assert dataset.crs == rasterio.CRS.from_wkt(raster.georeference.crs)
        assert dataset.transform[:6] == ROTATED
        assert np.array_equal(dataset.read(1), LABELS)
        assert np.array_equal(dataset.read_masks(1) > 0, raster.valid)


def test_a_long_crs_keeps_its_parameters(path):
    crs = rasterio.CRS.from_string("+proj=eqearth +lon_0=11 +datum=WGS84")
    long_wkt = crs.to_wkt().replace("unknown", "name " * 500, 1)
    write_labels(path, create_measured_layer(georeference_raster(long_wkt, ROTATED), LABELS))
    with rasterio.open(path) as dataset:
        assert dataset.crs == crs


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("raster", [RASTER, georeference_raster("EPSG:32633", ROTATED)])
def test_background_is_not_declared_as_nodata(path, raster):
    objects = LABELS * (LABELS < 9)
    write_labels(path, create_measured_layer(raster, objects, has_background=True))
    assert np.array_equal(tifffile.imread(path), objects)
    with rasterio.open(path) as dataset:
        assert dataset.nodata is None
        assert np.array_equal(dataset.read_masks(1) > 0, raster.valid)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("has_background", [False, True])
@pytest.mark.parametrize("is_georeferenced", [False, True])
def test_large_labels_are_tiled_with_overviews(
    path, large_labels, is_georeferenced, has_background
):
    raster, regions = large_labels
    raster = (
        georeference_raster("EPSG:32633", ROTATED, raster)
        if is_georeferenced
        else replace(raster, pixel_size=(2, 2))
    )
    write_labels(path, create_measured_layer(raster, regions, has_background))
    assert np.array_equal(tifffile.imread(path), regions)
    with rasterio.open(path) as dataset:
        assert (dataset.block_shapes, dataset.overviews(1)) == ([(256, 256)], [2, 4, 8])
        assert (dataset.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG") == is_georeferenced
        assert np.array_equal(dataset.read(1), regions)
        assert np.array_equal(
            dataset.read_masks(1) > 0, raster.valid if has_background else regions > 0
        )
    for level, step in enumerate([2, 4, 8]):
        with rasterio.open(path, overview_level=level) as dataset:
            overview = dataset.read(1)
        assert np.isin(overview, regions).all()
        # The sampled pixel may lie anywhere in an overview pixel, so borders are excluded.
        is_interior = minimum_filter(regions, 2 * step + 1) == maximum_filter(regions, 2 * step + 1)
        centres = np.ix_(
            *(
                ((np.arange(size) + 0.5) * full_size / size).astype(int)
                for size, full_size in zip(overview.shape, regions.shape, strict=True)
            )
        )
        assert is_interior[centres].any()
        assert (overview == regions[centres])[is_interior[centres]].all()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("raster", [RASTER, georeference_raster("EPSG:32633", ROTATED)])
def test_a_lookup_is_written_with_its_palette(path, raster):
    lookup, colours = np.arange(LABELS.max() + 1) % 3, np.eye(3, dtype=np.uint8) * 200
    write_labels(path, create_measured_layer(raster, LABELS), lookups=[lookup], colours=colours)
    with rasterio.open(path) as dataset:
        assert (dataset.dtypes, dataset.colormap(1)[2]) == (("uint8",), (0, 0, 200, 255))
        assert np.array_equal(dataset.read(1), LABELS % 3)


def test_bigtiff_cog_keeps_its_overviews_and_mask(path, large_labels, monkeypatch):
    monkeypatch.setitem(cog._COG_OPTIONS, "bigtiff", "yes")
    raster, regions = large_labels
    write_labels(
        path,
        create_measured_layer(georeference_raster("EPSG:32633", ROTATED, raster), regions, True),
    )
    with tifffile.TiffFile(path) as tiff, rasterio.open(path) as dataset:
        assert (tiff.is_bigtiff, dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"]) == (True, "COG")
        assert (dataset.crs, dataset.overviews(1)) == ("EPSG:32633", [2, 4, 8])
        assert np.array_equal(dataset.read(1), regions)
        assert np.array_equal(dataset.read_masks(1) > 0, raster.valid)
