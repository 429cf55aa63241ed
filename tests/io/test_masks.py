import json

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import warp

from segcore.core.errors import DataError
from segcore.io.images import open_image
from segcore.io.sources import ImageSource

UTM = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)
INSIDE = np.zeros((80, 120), bool)
INSIDE[16:48, 24:96] = True


def write_geotiff(path, values, transform=UTM, crs="EPSG:32633"):
    shape = values.shape[::-1]
    with rasterio.open(path, "w", "GTiff", *shape, 1, crs, transform, "uint8") as file:
        file.write(values.astype(np.uint8), 1)
        file.build_overviews([2, 4])
    return path


def write_polygon_mask(directory):
    ring = [[500_240, 3_999_840], [500_960, 3_999_840], [500_960, 3_999_520], [500_240, 3_999_520]]
    shape = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    (directory / "m.geojson").write_text(json.dumps(warp.transform_geom(32633, 4326, shape)))
    return directory / "m.geojson"


def write_png_mask(directory):
    Image.fromarray(INSIDE).save(directory / "m.png")
    return directory / "m.png"


def write_coarse_mask(directory):
    shifted = rasterio.Affine(40, 0, 500_080, 0, -40, 4_000_000)
    return write_geotiff(directory / "m.tif", INSIDE[::4, 8:100:4], shifted)


def write_reprojected_mask(directory):
    crs = "+proj=tmerc +lon_0=15 +k=0.9996 +datum=WGS84"  # the zone, less its false easting
    return write_geotiff(
        directory / "m.tif", INSIDE, rasterio.Affine(10, 0, 0, 0, -10, 4_000_000), crs
    )


@pytest.mark.parametrize(
    "mask",
    [
        write_polygon_mask,
        write_png_mask,
        write_coarse_mask,
        write_reprojected_mask,
        lambda _: INSIDE,
    ],
)
def test_outside_is_nodata_in_every_window_and_level(tmp_path, mask):
    path = write_geotiff(tmp_path / "a.tif", np.full(INSIDE.shape, 7))
    image = open_image(ImageSource(path, mask=mask(tmp_path)))
    assert not image.all_valid
    for window in (np.s_[:, :], np.s_[20:60, 50:], np.s_[60:, 110:]):
        raster = image.read(window)
        assert np.array_equal(raster.valid, INSIDE[window])
        assert (raster.pixels[raster.valid] == 7).all()
    assert np.array_equal(image.read(None, 4).valid, INSIDE[::4, ::4])


def test_mask_with_incompatible_size_or_crs_is_rejected(tmp_path):
    with pytest.raises(DataError, match="the mask is 80×120"):
        open_image(ImageSource(np.ones(INSIDE.shape), mask=INSIDE.T))
    with pytest.raises(DataError, match=r"m\.geojson.*not georeferenced"):
        path = write_polygon_mask(tmp_path)
        crs = {"crs": {"properties": {"name": "EPSG:4326"}}}
        path.write_text(json.dumps(json.loads(path.read_text()) | crs))
        open_image(ImageSource(np.ones(INSIDE.shape), mask=path))


@pytest.mark.parametrize("name", ["palette.png", "palette.tif", "painted.png"])
def test_mask_uses_indices_and_alpha_instead_of_colours(tmp_path, name):
    inside = np.eye(4, dtype=np.uint8)
    mask = Image.fromarray(np.dstack([0 * inside, 255 * inside]) if "paint" in name else inside)
    if "palette" in name:
        mask.putpalette([255, 255, 255, 0, 0, 0])
    mask.save(tmp_path / name)
    image = open_image(ImageSource(np.ones((4, 4)), mask=tmp_path / name))
    assert np.array_equal(image.read().valid, inside)
