from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import binary_erosion
from skimage.measure import regionprops_table

from export_fixtures import LABELS, NESTED, RASTER, georeference_raster
from layers import create_measured_layer
from segcore.analysis.summary import summarise_regions
from segcore.core.candidates import Candidates
from segcore.core.raster import Raster
from segcore.io.writers.tables import write_measurements


@pytest.fixture
def path(tmp_path):
    return tmp_path / "measurements.csv"


@pytest.mark.parametrize("regions", [LABELS, LABELS % 3, NESTED])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_measurements_agree_with_scikit_image(path, window_size, regions, offset):
    pixels = np.where(regions[..., None] > 0, RASTER.pixels + offset, np.nan)
    write_measurements(path, create_measured_layer(Raster(pixels, regions > 0, rgb=False), regions))
    table = pd.read_csv(path)
    column_prefixes = {
        "label": "label",
        "area": "area_px",
        "centroid": "centroid",
        "bbox": "bbox",
        "perimeter": "perimeter",
        "equivalent_diameter_area": "equivalent",
        "axis_major_length": "major",
        "axis_minor_length": "minor",
        "eccentricity": "eccentricity",
        "solidity": "solidity",
    } | {f"intensity_{name}": name + "_\\d" for name in ("mean", "std", "min", "max")}
    for property_name, prefix in column_prefixes.items():
        expected = pd.DataFrame(regionprops_table(regions, pixels, [property_name]))
        np.testing.assert_allclose(
            table.filter(regex=f"^{prefix}"), expected, 1e-9, 1e-6, err_msg=prefix
        )
    np.testing.assert_allclose(table["sum_2"], table["mean_2"] * table["area_px"])
    border = ~binary_erosion(regions > 0)  # adjacent to nodata or the image edge
    assert set(table["label"][table["touches_edge"] == 1]) == set(regions[border]) - {0}


class SparseLabels(np.ndarray):
    """A label map whose empty windows are skipped, as those of tiles are."""

    def is_empty(self, window):
        return not self[window].any()


@pytest.mark.parametrize("label_type", [np.ndarray, SparseLabels])
def test_nodata_sets_touches_edge_and_is_excluded_from_area_share(window_size, label_type):
    labels = np.zeros((21, 28), np.int32)
    labels[2:5, 10:14], labels[9:12, 10:13], labels[19:, 2:4] = 1, 2, 3
    valid = np.indices(labels.shape)[1] < 14  # ends at a border between windows
    raster = Raster(np.ones((*labels.shape, 1), np.uint8), valid, rgb=False)
    segmentation = create_measured_layer(raster, labels.view(label_type), has_background=True)
    assert segmentation.regions["touches_edge"].tolist() == [1, 0, 1]
    row = summarise_regions(segmentation, Candidates(labels, np.arange(4)[None], np.ones(1)))
    assert row["area_share"] == pytest.approx((12 + 9 + 4) / (21 * 14))


def test_microns_agree_with_scikit_image():
    table = create_measured_layer(replace(RASTER, pixel_size=(0.5, 2.0)), LABELS).regions
    names = ["area", "axis_major_length", "axis_minor_length", "eccentricity"]
    expected = regionprops_table(LABELS, properties=names, spacing=(0.5, 2.0))
    actual = [
        table[name] for name in ("area_um2", "major_axis_um", "minor_axis_um", "eccentricity")
    ]
    np.testing.assert_allclose(actual, list(expected.values()), atol=1e-6)
    box = create_measured_layer(
        replace(RASTER, pixel_size=(0.5, 2.0)), np.ones_like(LABELS)
    ).regions
    assert box["perimeter_um"] == pytest.approx(2 * (29 * 0.5 + 39 * 2))


@pytest.mark.parametrize(
    ("crs", "transform", "area"),
    [
        ("EPSG:32633", (10, 0, 500_000, 0, -10, 6_000_000), 1200 * 100),
        ("EPSG:2263", (10, 0, 1e6, 0, -10, 2e5), 1200 * (12_000 / 3937) ** 2),  # survey feet
        ('LOCAL_CS["site",UNIT["metre",1]]', (2, 0, 0, 0, -2, 0), 1200 * 4),
        # At 60° N a degree is 55,800.0 m wide and 111,412.3 m high.
        ("EPSG:4326", (1e-3, 0, 179.99, 0, -1e-3, 60.015), 1200 * 55.8 * 111.4123),
        ("EPSG:3857", (111.31949, 0, 0, 0, -222.63898, 8_403_077.5), 1200 * 55.8 * 111.4123),
    ],
)
def test_areas_are_geodetically_correct(window_size, crs, transform, area):
    table = create_measured_layer(georeference_raster(crs, transform), np.ones_like(LABELS)).regions
    assert table["area_m2"] == pytest.approx(area, rel=1e-5)


def test_global_raster_has_the_area_of_the_ellipsoid():
    global_raster = georeference_raster(
        "EPSG:4326", (1, 0, -180, 0, -1, 90), Raster(np.zeros((180, 360, 1)), None, False)
    )
    table = create_measured_layer(global_raster, np.ones((180, 360), np.int32)).regions
    assert table["area_m2"] == pytest.approx(510_065_622e6, rel=1e-4)


def test_columns_use_band_names_scales_and_offsets(path):
    pixels, names = np.array([[[10, 1, 1], [30, 1, 1]]], np.uint16), ("a,b", "x", "X")
    raster = Raster(pixels, None, False, band_names=names, scales=(-2, 1, 1), offsets=(5, 0, 0))
    result = create_measured_layer(raster, np.ones((1, 2), np.int32))
    write_measurements(path, result.with_columns({"class_name": np.array(['=1,"b"'])}))
    row = pd.read_csv(path).iloc[0]
    statistics = [row[f"{name}_a,b"] for name in ("mean", "std", "min", "max", "sum")]
    assert statistics == [-35, 20, -55, -15, -70]
    assert (row["sum_x_2"], row["sum_X_3"]) == (2, 2)
    assert list(row.filter(like="mean_").index) == ["mean_a,b", "mean_x_2", "mean_X_3"]
    assert row["class_name"] == """'=1,"b\""""
