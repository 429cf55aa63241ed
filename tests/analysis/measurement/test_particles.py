import numpy as np
import pytest
from scipy import ndimage
from skimage import draw, measure

import segcore
from segcore.analysis.size_distributions import compute_size_percentiles, measure_intercepts
from segcore.core import label_maps
from segcore.core.labels import create_label_layer


@pytest.fixture(params=[2048, 23], ids=["one window", "many windows"])
def window_size(request, monkeypatch):
    monkeypatch.setattr(label_maps, "WINDOW_SIZE", request.param)


def create_blobs():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(90, 110)), 1.5)
    labels = measure.label(noise > 0.08)
    return np.where(labels == 9, 2, labels)  # label 2 is disconnected, and 9 is absent


def test_shapes_agree_with_scikit_image(window_size):
    labels = create_blobs()
    table, regions = segcore.measure_regions(labels), measure.regionprops(labels)
    for row, region in zip(table.itertuples(), regions, strict=True):
        assert row.feret_max_px == pytest.approx(region.feret_diameter_max)
        if region.perimeter:
            assert row.circularity == pytest.approx(4 * np.pi * region.area / region.perimeter**2)
        if region.eccentricity > 1e-3:
            assert np.sin(row.orientation - region.orientation) == pytest.approx(0, abs=1e-8)


def test_min_feret_is_the_narrowest_projection_of_the_outline(window_size):
    labels, angles = create_blobs(), np.linspace(0, np.pi, 3601)
    table = segcore.measure_regions(labels)
    for label, width in zip(table["label"], table["feret_min_px"], strict=True):
        outline = np.vstack(measure.find_contours(np.pad(labels == label, 1), 0.5))
        projections = outline @ [np.cos(angles), np.sin(angles)]
        assert width == pytest.approx(np.ptp(projections, axis=0).min(), abs=0.03)


@pytest.mark.parametrize("angle", [0, 0.4, -1.1])
def test_ellipse_of_known_size(angle):
    labels = np.zeros((200, 200), int)
    labels[draw.ellipse(100.3, 99.6, 80, 30, rotation=angle)] = 1
    (row,) = segcore.measure_regions(labels, pixel_size="0.5 um").itertuples()
    assert (row.feret_max_um, row.feret_min_um) == pytest.approx((80, 30), abs=0.55)
    assert row.orientation == pytest.approx(angle, abs=0.01)


def test_edge_weights_recover_the_true_distribution():
    # Every position of a small and of a large square in which it overlaps the image.
    tables = []
    for size in 2, 9:
        positions = list(np.ndindex(16 + size - 1, 16 + size - 1))
        planes = np.zeros((len(positions), 16 + 2 * size, 16 + 2 * size), int)
        for plane, (top, left) in zip(planes, positions, strict=True):
            plane[top + 1 : top + 1 + size, left + 1 : left + 1 + size] = 1
        planes = planes[:, size:-size, size:-size]
        is_whole = planes.sum(axis=(1, 2)) == size**2  # the others weigh 0, like those at the edge
        tables.append(segcore.measure_regions(planes[is_whole]))
    assert [table["edge_weight"].sum() for table in tables] == pytest.approx([256, 256])


def test_percentiles_by_number_and_by_volume():
    table = {"equivalent_diameter_px": np.array([1.0, 2, 3, 50])}
    result = compute_size_percentiles(table | {"edge_weight": np.array([6.0, 2, 1, 0])})
    assert list(result.values()) == [1, 1, 3, 1, 3, 3]  # the volumes are 6, 16 and 27
    assert list(result)[::3] == ["d10_number_px", "d10_volume_px"]
    assert compute_size_percentiles(table | {"edge_weight": np.zeros(4)}) == {}


def test_grain_size_of_a_grid_that_the_edge_and_nodata_cut(window_size):
    rows, columns = np.indices((81, 121)) + 7
    labels = (1 + rows // 20 * 10 + columns // 20).astype(np.int32)
    valid = columns < 7 + 101
    layer = create_label_layer(labels * valid, valid=valid)
    result = measure_intercepts(layer.iter_planes(), (2, 2))
    assert result["mean_intercept_um"] == pytest.approx(40)
    assert result["astm_grain_size"] == pytest.approx(6)  # table 4 of ASTM E112


@pytest.mark.parametrize("row_repeats", [1, 4])
def test_mean_intercept_is_independent_of_the_pixel_aspect_ratio(row_repeats):
    rows, columns = np.indices((81, 121)) + 7
    labels = (1 + rows // 10 * 10 + columns // 40).astype(np.int32)  # grains of 10 by 40 µm
    layer = create_label_layer(labels.repeat(row_repeats, axis=0))
    result = measure_intercepts(layer.iter_planes(), (1 / row_repeats, 1))
    assert result["mean_intercept_um"] == pytest.approx(2 / (1 / 10 + 1 / 40), rel=0.01)
