import cv2
import numpy as np
import pytest

from segcore.core.raster import get_full_window
from segcore.preprocessing.resampling import resize_nearest
from segcore.tiling.grid import PlacedWindow, TileGrid, compute_reduction
from segcore.tiling.resampling import WindowResampler

SIZES = [((700, 901), (700, 901)), ((700, 901), (495, 637)), ((300, 333), (900, 999))]


@pytest.mark.parametrize(("shape", "working_shape"), [*SIZES, ((1, 4000), (1, 4000))])
def test_interiors_partition_the_image_and_windows_are_stride_aligned(shape, working_shape):
    grid, tile_labels = (
        TileGrid(shape, working_shape, tile_size=128, halo=64, plane_count=2),
        np.zeros((2, *shape)),
    )
    for label, tile in enumerate(grid.tiles, 1):
        assert not tile_labels[tile.plane][tile.interior].any()
        tile_labels[tile.plane][tile.interior] = label
        assert all(span.start % grid.stride == 0 for span in tile.working.window)
    assert tile_labels.all()
    rows, columns = np.arange(0, shape[0], 3), np.arange(50, 300)
    for tile_index, window in grid.find_intersecting_tiles(rows, columns, 1):
        assert (tile_labels[1][np.ix_(rows[window[0]], columns[window[1]])] == tile_index + 1).all()


@pytest.mark.parametrize(("shape", "working_shape"), SIZES[1:])
def test_window_resampling_matches_opencv_on_the_whole_image(shape, working_shape):
    channel = np.random.default_rng(0).random(shape, np.float32)
    interpolation = cv2.INTER_AREA if working_shape < shape else cv2.INTER_LINEAR
    expected = cv2.resize(channel, working_shape[::-1], interpolation=interpolation)
    for tile in TileGrid(shape, working_shape, tile_size=192, halo=32).tiles:
        resampler, inner = WindowResampler(tile.output, tile.working), np.s_[3:-3, 3:-3]
        window, target = channel[tile.output.window], tile.working.window
        assert np.allclose(
            resampler.resample_linear(window)[inner], expected[target][inner], atol=2e-3
        )
        nearest = resize_nearest(channel, working_shape)[target]
        assert np.array_equal(resampler.resample_nearest(window)[inner], nearest[inner])


def test_touches_image_edge_is_false_for_inner_edges():
    assert PlacedWindow((9, 9), get_full_window((9, 9))).touches_image_edge.all()
    assert PlacedWindow((9, 9), np.s_[0:4, 2:9]).touches_image_edge.tolist() == [
        [True, False],
        [False, True],
    ]


@pytest.mark.parametrize(
    ("shape", "working_shape", "reduction"),
    [
        ((6000, 8000), (474, 632), 1),
        ((30000, 40000), (474, 632), 8),
        ((30000, 40000), (15000, 20000), 1),
        ((30000, 40000), (7500, 10000), 2),
    ],
)
def test_reduction_applies_only_to_large_images_with_large_regions(shape, working_shape, reduction):
    assert compute_reduction(shape, working_shape) == reduction
