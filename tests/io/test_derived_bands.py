import numpy as np
import pytest
from skimage.color import rgb_from_hdx

import segcore
from segcore.config.pipelines import build_segmentation_steps, split_settings
from segcore.core.bands import resolve_bands
from segcore.core.errors import DataError
from segcore.core.image import Image
from segcore.core.raster import Raster
from segcore.io.derived_bands import append_derived_bands
from segcore.io.images import open_image
from segcore.pipeline.cache_keys import compute_signature


def create_image(pixels, **metadata):
    return Image.from_raster(Raster(np.array(pixels), None, False, **metadata))


def test_bands_are_found_by_number_or_by_name():
    image = create_image(np.zeros((1, 1, 3)), band_names=("DNA", "488", "Actin"))
    assert resolve_bands(image, ["actin", 488, "band1", 2]) == [3, 2, 1, 2]
    with pytest.raises(DataError, match="unknown band 'GFP'; the bands are DNA, 488, Actin"):
        resolve_bands(image, ["GFP"])


def test_expression_receives_physical_values_and_undefined_pixels_are_nodata():
    pixels = np.uint16([[[30, 10], [10, 30], [5, 5]]])
    image = create_image(pixels, band_names=("N", "R"), scales=(2, 2), offsets=(-10, -10))
    derived = append_derived_bands(image, {"total": "N + R", "ndvi": "(N - R) / total"}, None)
    raster = derived.read()
    np.testing.assert_allclose(raster.pixels[0, :2, 3], [2 / 3, -2 / 3])
    assert raster.valid.tolist() == [[True, True, False]]
    assert raster.band_names == ("N", "R", "total", "ndvi")
    with pytest.raises(DataError, match="has the name of another band"):
        append_derived_bands(image, {"n": "R"}, None)


def test_stains_recover_the_optical_densities_that_were_mixed():
    densities = np.array([[[0, 0], [0.5, 0], [0, 0.3], [0.4, 0.6]]])
    vectors = rgb_from_hdx[:2] / np.linalg.norm(rgb_from_hdx[:2], axis=1, keepdims=True)
    rgb = np.tile(np.rint(255 * 10 ** -(densities @ vectors)), (8, 2, 1)).astype(np.uint8)
    raster = open_image(rgb, stains="H-DAB").read()
    np.testing.assert_allclose(raster.pixels[:1, :4, 3:], densities, atol=0.02)
    with pytest.raises(DataError, match="8-bit RGB"):
        open_image(rgb[..., 0], stains="H-E")


def test_segmentation_key_has_only_the_derived_bands_that_it_uses():
    def compute_key(**changes):
        expressions = {"total": "red + blue", "ratio": "red / total", "other": "dab"} | changes
        values = {"bands": ["ratio"], "stains": changes.get("other") and "h-dab"}
        settings = split_settings("objects", values | {"derived_bands": expressions}, "objects")
        return compute_signature(build_segmentation_steps(*settings).segmentation)

    assert compute_key() == compute_key(other="2 * dab") != compute_key(total="red + green")


def test_named_and_derived_bands_select_what_is_segmented():
    pixels = np.full((40, 40, 2), 50, np.uint16)
    pixels[20:, :, 0] = pixels[:, 20:, 1] = 200
    options = {"band_names": ["DNA", "GFP"], "axes": "YXC", "min_size": 200, "sigma": 0}
    for bands in (["gfp"], ["doubled"]):
        labels = segcore.segment(
            pixels, "felzenszwalb", bands=bands, derived_bands={"doubled": "2 * GFP"}, **options
        )
        assert labels[5, 5] == labels[35, 5] != labels[5, 35] == labels[35, 35]
