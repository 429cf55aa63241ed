import numpy as np
import pytest
import rasterio

import segcore
from segcore.core.errors import DataError
from segcore.io.images import open_image

xarray = pytest.importorskip("xarray")

VALUES = np.random.default_rng(0).integers(1, 100, (2, 3, 2, 8, 10), np.int16)  # TZCYX


@pytest.mark.parametrize("attribute", ["_FillValue", "missing_value", "nodata"])
def test_nodata_is_kept_unless_the_setting_replaces_it(attribute):
    values = np.repeat([[-9999, 5, 7]], 8, axis=0).repeat(8, axis=1)
    array = xarray.DataArray(values, attrs={attribute: -9999})
    assert np.array_equal(segcore.segment(array, "felzenszwalb") == 0, values == -9999)
    assert np.array_equal(segcore.segment(array, "felzenszwalb", nodata=7) == 0, values == 7)


def test_dimensions_and_coordinates_give_axes_spacing_and_band_names():
    coordinates = {
        "time": np.array(["2024-01-01T00:00", "2024-01-01T00:05"], "datetime64[s]"),
        "z": ("z", [0, 2, 4], {"units": "um"}),
        "channel": ["DAPI", "GFP"],
        "y": ("y", np.arange(8) * 500, {"units": "nm"}),
        "x": ("x", np.arange(10) * 0.25, {"units": "micrometer"}),
    }
    array = xarray.DataArray(VALUES, coordinates, list(coordinates))
    image = open_image(array)
    assert (image.axes.stack_sizes, image.axes.stack_spacing) == (
        {"T": 2, "Z": 3},
        {"T": 300, "Z": 2},
    )
    assert (image.pixel_size, image.band_names) == ((0.5, 0.25), ("DAPI", "GFP"))
    assert np.array_equal(image.read(plane=5).pixels, np.dstack(VALUES[1, 2]))
    assert segcore.segment(array.transpose("x", "y", "channel", ...)).shape == (10, 8, 2, 3)
    assert open_image(array.isel(x=[0, 1, 9])).pixel_size is None  # unevenly spaced


def test_sliced_array_keeps_its_crs_and_transform():
    wkt = rasterio.CRS.from_epsg(32633).to_wkt()
    coordinates = {
        "y": 4_000_000 - 10 * (np.arange(8) + 0.5),
        "x": 500_000 + 10 * (np.arange(10) + 0.5),
        "spatial_ref": ((), 0, {"crs_wkt": wkt, "GeoTransform": "500000 10 0 4000000 0 -10"}),
    }
    array = xarray.DataArray(VALUES[0, 0], coordinates, ("band", "y", "x"))
    georeference = open_image(array[:, 2:, 4::2]).georeference
    assert (georeference.crs, georeference.transform) == (wkt, (20, 0, 500_035, 0, -10, 3_999_980))


def test_unrecognised_dimensions_need_axes():
    array = xarray.DataArray(VALUES[0, 0], dims=("sample", "y", "x"))
    with pytest.raises(DataError, match=r"'sample'.*name its axes"):
        segcore.segment(array, "felzenszwalb")
    assert segcore.segment(array, "felzenszwalb", axes="CYX").shape == (8, 10)
