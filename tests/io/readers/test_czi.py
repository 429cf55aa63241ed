import czifile
import numpy as np
import pytest

from instrument_files import write_czi
from segcore.core.errors import DataError
from segcore.io.images import open_image, read_raster
from segcore.io.readers.dispatch import list_scene_names, open_file
from segcore.io.sources import ImageSource

STACK = np.random.default_rng(0).integers(1, 4000, (3, 2, 32, 48), np.uint16)  # ZCYX
TILE = STACK[0, 0]
METADATA = """
<Scaling><Items>
  <Distance Id="X"><Value>2e-7</Value></Distance>
  <Distance Id="Y"><Value>3e-7</Value></Distance>
  <Distance Id="Z"><Value>1e-6</Value></Distance>
</Items></Scaling>
<Information><Image><Dimensions>
  <Channels><Channel Name="DAPI"/><Channel Name="GFP"/></Channels>
  <S><Scenes><Scene Index="0" Name="A1"/><Scene Index="1" Name="B2"/></Scenes></S>
</Dimensions></Image></Information>
"""


@pytest.mark.parametrize("zstd", [False, True])
def test_scenes_have_channels_planes_and_calibration(tmp_path, zstd):
    subblocks = [
        (STACK[z, c] + scene, {"X": 100 * scene, "Y": -7, "Z": z, "C": c, "S": scene})
        for scene, z, c in np.ndindex(2, 3, 2)
    ]
    write_czi(path := tmp_path / "a.czi", subblocks, METADATA, zstd)
    assert list_scene_names(path) == ["A1", "B2"]
    with pytest.raises(DataError, match="2 scenes"):
        open_image(path)
    image = open_image(ImageSource(path, "B2"))
    assert (image.axes.stack_sizes, image.axes.stack_spacing) == ({"Z": 3}, {"Z": 1})
    assert (image.pixel_size, image.band_names) == ((0.3, 0.2), ("DAPI", "GFP"))
    assert np.array_equal(image.read(plane=2).pixels, np.dstack(STACK[2]) + 1)


def test_bgr_samples_are_returned_as_rgb(tmp_path):
    rgb = np.dstack(STACK[:, 0] // 16).astype(np.uint8)
    write_czi(tmp_path / "a.czi", [(rgb[..., ::-1], {})])
    image = read_raster(tmp_path / "a.czi")
    assert image.rgb and np.array_equal(image.pixels, rgb)


def test_mosaic_gaps_are_nodata_and_the_higher_tile_index_is_on_top(tmp_path):
    subblocks = [(TILE + 1, {"X": 30, "Y": 15, "M": 1}), (TILE, {"X": -10, "Y": -5, "M": 0})]
    write_czi(path := tmp_path / "a.czi", subblocks)
    expected = np.zeros((52, 88), np.uint16)
    expected[:32, :48], expected[20:, 40:] = TILE, TILE + 1
    assert np.array_equal(czifile.imread(path), expected)
    for window in (np.s_[0:52, 0:88], np.s_[10:40, 35:60], np.s_[40:50, 0:9]):
        raster = open_file(path).read_window(0, 0, window)
        assert np.array_equal(raster.samples[..., 0], expected[window])
        assert np.array_equal(raster.mask, expected[window] > 0)


def test_each_scene_has_only_its_own_planes_and_channels(tmp_path):
    subblocks = [(STACK[z, c], {"Z": z, "C": c, "S": 0}) for z, c in np.ndindex(3, 2)]
    write_czi(path := tmp_path / "a.czi", [*subblocks, (TILE, {"Z": 1, "C": 1, "S": 1})], METADATA)
    image = open_image(ImageSource(path, 2))
    assert (image.plane_count, image.band_names) == (1, ("GFP",))
    assert np.array_equal(image.read().pixels[..., 0], TILE)


def test_a_plane_that_was_not_acquired_is_nodata(tmp_path):
    write_czi(tmp_path / "a.czi", [(TILE, {"T": t, "Z": z}) for t, z in [(0, 0), (0, 1), (1, 0)]])
    image = open_image(tmp_path / "a.czi")
    assert image.axes.stack_sizes == {"T": 2, "Z": 2}
    assert image.read(plane=2).valid is None and not image.read(plane=3).valid.any()


@pytest.mark.parametrize("name", ["one_plane.czi", "two_scenes.czi"])
def test_instrument_files_match_czifile(test_data, name):
    path = test_data / "cases/microscope" / name
    with czifile.CziFile(path) as file:
        for index, scene in enumerate(file.scenes.values()):
            image = open_image(ImageSource(path, index + 1))
            planes = [image.read(plane=plane).pixels for plane in range(image.plane_count)]
            assert np.array_equal(np.squeeze(planes), scene.asarray())
