import numpy as np
import pytest
import rasterio

from segcore.core.errors import DataError
from segcore.io.band_files import find_unselected_bands, group_band_files, guess_band_tokens
from segcore.io.images import open_image
from segcore.io.sources import build_source_from_arguments

VALUES = np.random.default_rng(0).integers(1, 9000, (2, 60, 90), np.uint16)


def write_band(path, values, pixel_size=10, west=500_000, scale=1.0):
    georeference = {
        "crs": "EPSG:32633",
        "transform": rasterio.Affine(pixel_size, 0, west, 0, -pixel_size, 4e6),
    }
    size = {"height": len(values), "width": values.shape[1], "count": 1, "dtype": values.dtype}
    with rasterio.open(path, "w", nodata=0, **size, **georeference) as file:
        file.write(values, 1)
        file.scales = [scale]
    return path


def open_band_files(path, tokens):
    return open_image(build_source_from_arguments(path, None, None, tokens, None))


def test_coarser_band_is_upsampled_to_the_finest_grid(tmp_path):
    coarse = VALUES[1, :20, :30] * (np.arange(30) > 4)
    write_band(tmp_path / "s_B04.tif", VALUES[0], scale=1e-4)
    image = open_band_files(write_band(tmp_path / "s_B11.tif", coarse, 30), ["_B11", "_B04"])
    expected = np.dstack([np.kron(coarse, np.ones((3, 3))), VALUES[0]])
    raster = image.read(np.s_[7:50, 10:])
    assert np.array_equal(raster.pixels, expected[7:50, 10:])
    assert np.array_equal(raster.valid, expected[7:50, 10:, 0] > 0)
    assert (image.band_names, image.scales) == (("B11", "B04"), (1, 1e-4))
    assert image.georeference.transform[0] == 10


def test_missing_or_misaligned_bands_are_rejected(tmp_path):
    first = write_band(tmp_path / "s_B04.tif", VALUES[0])
    with pytest.raises(DataError, match="_B03 is missing"):
        open_band_files(first, ["_B04", "_B03"])
    write_band(tmp_path / "s_B03.tif", VALUES[1], west=500_100)
    with pytest.raises(DataError, match="same area"):
        open_band_files(first, ["_B04", "_B03"])


@pytest.mark.parametrize(
    ("names", "tokens", "image"),
    [
        (["d/x_B1.tif", "d/x_B11.tif"], ["_B1", "_B11"], "d/x.tif"),
        (["x_B8.jp2", "x_B8A.jp2"], ["_B8", "_B8A"], "x.jp2"),
        (["s/B04.jp2", "s/B03.jp2"], ["b04", "b03"], "s/bands.jp2"),
        (["r1-ch1sk1.tiff", "r1-ch2sk1.tiff"], ["ch1", "ch2"], "r1-sk1.tiff"),
        (["x_B04_10m.jp2", "x_B11_20m.jp2"], ["B04_10m", "B11_20m"], "x.jp2"),
        (["a_r_rep1.png", "a_g_rep1.png"], ["_r", "_g"], "a_rep1.png"),
        (["a_rep1_r.png", "a_rep1_g.png"], ["_r", "_g"], "a_rep1.png"),
        (["row_r_r.png", "row_r_g.png"], ["_r", "_g"], "row_r.png"),
        (["a_r_g.png", "a_g_g.png"], ["_r", "_g"], "a_g.png"),
        (["a_DAPI01.tif", "a_GFP01.tif"], ["_DAPI", "_GFP"], "a01.tif"),
        (["wellRed.tif", "wellGreen.tif"], ["red", "green"], "well.tif"),
    ],
)
def test_band_files_are_grouped_under_one_image_name(names, tokens, image):
    ((group, files),) = group_band_files([*names, "other.png"], tokens).items()
    assert (group.name, files) == (image, dict(zip(tokens, names, strict=True)))


@pytest.mark.parametrize(
    ("tokens", "stems"),
    [
        (["_r", "_g", "_b"], "a_rep1 a_rain a_gain a_r1 b_bé"),
        (["red", "green"], "infrared evergreen reduced"),
        (["_w1", "_w2"], "a_w10 a_w20"),
        (["1", "2"], "a11 a12"),
    ],
)
def test_token_does_not_match_inside_a_word_or_number(tokens, stems):
    assert group_band_files([f"{stem}.tif" for stem in stems.split()], tokens) == {}


def test_unselected_bands_are_distinguished_from_other_images():
    groups = group_band_files(["x1_B04.tif"], ["_B04"])
    names = ["x1_B8A.tif", "x1_TCI.tif", "x10_B05.tif", "x1_B05_old.tif", "x1.tif"]
    assert find_unselected_bands(names, groups, "_B04") == {"x1_B8A.tif", "x1_TCI.tif"}


@pytest.mark.parametrize(
    ("stems", "tokens"),
    [
        ("T32_B02 T32_B03 T32_B8A T32_TCI", ["_B02", "_B03", "_B8A"]),
        ("B02 B03", ["B02", "B03"]),
        ("p_B02_s1_w1 p_B02_s1_w2 p_C02_s1_w1 p_C02_s1_w2", ["_w1", "_w2"]),
        ("a_DAPI a_GFP b_DAPI b_GFP", ["_DAPI", "_GFP"]),
        ("p_A01 p_A02 p_B01 p_B02", []),
        ("p_B01 p_B02 p_C01 p_C02 p_D01 p_D02", []),
        ("c1 c2 c3", []),
        ("car_red house_blue cat", []),
    ],
)
def test_band_tokens_are_guessed_only_if_unambiguous(stems, tokens):
    assert guess_band_tokens([f"{stem}.tif" for stem in stems.split()]) == tokens
