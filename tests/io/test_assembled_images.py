"""Images that `metadata.pattern` and `mosaic` assemble from several files."""

import json

import numpy as np
import pytest
import rasterio
import tifffile
from affine import Affine

from segcore.core.errors import DataError, UsageError
from segcore.io.discovery.images import list_images
from segcore.io.discovery.pairing import pair_files
from segcore.io.discovery.scanning import scan_directory
from segcore.io.images import open_image
from segcore.io.sources import build_source_from_record
from segcore.store.records import SourceRecord

PIXELS = np.random.default_rng(0).integers(1, 999, (2, 3, 20, 30, 2), np.uint16)  # TZYXC
PATTERN = r"(?P<well>[AB]\d)_t(?P<t>\d+)_z(?P<z>\d+)_(?P<channel>DAPI|GFP)"


def open_listed(listing, name, **settings):
    record = SourceRecord(listing.get_files(name), "", listing.parts.get(name))
    return open_image(build_source_from_record(listing.root, record), **settings)


def write_series(directory, well):
    directory.mkdir(exist_ok=True)
    for index, (t, z, channel) in enumerate(np.ndindex(2, 3, 2)):
        name = f"{well}_t{t}_z{z + 9}_{['DAPI', 'GFP'][channel]}-{index}.tif"
        tifffile.imwrite(directory / name, PIXELS[t, z, ..., channel])


def test_pattern_assembles_time_z_and_channels(tmp_path):
    for directory in "plate1", "plate2":
        write_series(tmp_path / directory, "A1")
    listing = list_images(tmp_path, None, [], PATTERN)
    names = list(listing.stat_signatures)
    assert names == ["plate1/A1_t0_z9_DAPI-0.tif", "plate2/A1_t0_z9_DAPI-0.tif"]
    image = open_listed(listing, names[0])
    assert (image.axes.names, image.band_names) == ("TZYX", ("DAPI", "GFP"))
    planes = [image.read(plane=index).pixels for index in range(6)]
    assert np.array_equal(planes, PIXELS.reshape(6, 20, 30, 2))
    projected = open_listed(listing, names[0], planes="max").read(plane=1).pixels
    assert np.array_equal(projected, PIXELS[1].max(axis=0))


def test_missing_different_and_colliding_files_are_named(tmp_path):
    for well in "A1", "B1":
        write_series(tmp_path, well)
    (tmp_path / "A1_t0_z10_GFP-3.tif").unlink()
    tifffile.imwrite(tmp_path / "B1_t0_z10_GFP-3.tif", PIXELS[0, 0, ..., 0].astype(np.float32))
    listing = list_images(tmp_path, None, [], PATTERN)
    with pytest.raises(DataError, match="t 0, z 10, channel GFP is missing"):
        open_listed(listing, "A1_t0_z9_DAPI-0.tif")
    with pytest.raises(DataError, match=r"B1_t0_z10.*float32"):
        open_listed(listing, "B1_t0_z9_DAPI-0.tif").read(plane=1)
    with pytest.raises(UsageError, match="the same values"):
        list_images(tmp_path, None, [], "(?P<channel>DAPI|GFP)")


@pytest.mark.parametrize("values", [["-2", "-1", "0"], ["0.25", "0.5", "0.75"], ["0", "3", "7"]])
def test_planes_are_in_numeric_order(tmp_path, values):
    for value, pixels in zip(values, PIXELS[0, ..., 0], strict=True):
        tifffile.imwrite(tmp_path / f"z{value}.tif", pixels)
    listing = list_images(tmp_path, None, [], r"z(?P<z>.+)\.tif")
    image = open_listed(listing, *listing.stat_signatures)
    planes = [image.read(plane=index).pixels for index in range(3)]
    assert np.array_equal(planes, PIXELS[0, ..., :1])


def test_a_gap_that_all_stacks_share_is_an_error_along_z_only(tmp_path):
    for value in 1, 2, 4:
        tifffile.imwrite(tmp_path / f"{value}.tif", PIXELS[0, 0, ..., 0])
    assert open_listed(list_images(tmp_path, None, [], r"(?P<t>\d)"), "1.tif").plane_count == 3
    with pytest.raises(DataError, match="z 3 is missing"):
        open_listed(list_images(tmp_path, None, [], r"(?P<z>\d)"), "1.tif")


@pytest.mark.parametrize("pattern", [r"(?P<well>A\d)", r"(?P<well>A\d)_w(?P<channel>\d)"])
def test_thumbnails_are_skipped(tmp_path, pattern):
    for name in "A1_w1.tif", "A1_w1_thumb.tif":
        tifffile.imwrite(tmp_path / name, PIXELS[0, 0, ..., 0])
    assert list(list_images(tmp_path, None, [], pattern).stat_signatures) == ["A1_w1.tif"]


def write_tile(path, rows, columns, bands=slice(None), x_offset=0):
    pixels = np.moveaxis(PIXELS[0, 0, rows, columns, bands], -1, 0)
    transform = Affine(10, 0, 5e5 + 10 * columns.start + x_offset, 0, -10, 6e6 - 10 * rows.start)
    profile = dict(zip(("count", "height", "width"), pixels.shape, strict=True))
    with rasterio.open(
        path, "w", "GTiff", dtype="uint16", crs="EPSG:32632", transform=transform, **profile
    ) as file:
        file.write(pixels)


@pytest.mark.parametrize("tokens", [None, ["_B1", "_B2"]])
def test_mosaic_joins_adjacent_and_overlapping_files(tmp_path, tokens):
    windows = {"a": np.s_[8:20, 12:30], "b": np.s_[0:8, 0:30], "c": np.s_[6:15, 0:14]}
    for name, window in (windows | {"shifted": np.s_[0:8, 0:30]}).items():
        for index, token in enumerate(tokens or [""]):
            bands = slice(index, index + 1 if tokens else None)
            write_tile(tmp_path / f"{name}{token}.tif", *window, bands, 305 * (name == "shifted"))
    listing = list_images(tmp_path, tokens, [], mosaic=True)
    assert list(listing.stat_signatures) == ["a_mosaic.tif", "shifted.tif"]
    assert "such as shifted.tif" in listing.notes[0]
    image, expected_valid = open_listed(listing, "a_mosaic.tif"), np.ones((20, 30), bool)
    expected_valid[15:, :12] = False
    assert np.array_equal(image.read(np.s_[5:11, 9:20]).pixels, PIXELS[0, 0, 5:11, 9:20])
    assert np.array_equal(image.read().valid, expected_valid)
    assert np.array_equal(image.read().pixels[expected_valid], PIXELS[0, 0][expected_valid])
    assert tuple(image.georeference.transform) == (10, 0, 5e5, 0, -10, 6e6)


def test_mosaic_never_mixes_dates(tmp_path):
    for date in "may", "june":
        write_tile(tmp_path / f"{date}_a.tif", *np.s_[0:20, 0:15])
        write_tile(tmp_path / f"{date}_b.tif", *np.s_[0:20, 15:30])
    with pytest.raises(UsageError, match="show the same area"):
        list_images(tmp_path, None, [], mosaic=True)
    listing = list_images(tmp_path, None, [], "(?P<date>may|june)", mosaic=True)
    assert list(listing.stat_signatures) == ["june_a_mosaic.tif", "may_a_mosaic.tif"]


def test_one_geojson_serves_all_images_only_in_map_coordinates(tmp_path):
    def pair_point(coordinates, **header):
        feature = {"type": "Feature", "geometry": {"type": "Point", "coordinates": coordinates}}
        path = tmp_path / "marks.geojson"
        path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]} | header))
        return pair_files(["a.tif", "b.tif"], scan_directory(path, {".geojson"}, "marks"), "marks")

    crs = {"type": "name", "properties": {"name": "EPSG:32632"}}
    assert len(pair_point([5e5, 6e6], crs=crs)) == len(pair_point([9.5, 52.1])) == 2
    with pytest.raises(UsageError, match="matches an image"):
        pair_point([400, 300])
