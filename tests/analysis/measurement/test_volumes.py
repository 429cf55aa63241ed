import numpy as np
import pytest
from skimage.measure import regionprops

import segcore
from segcore.core import label_maps


def draw_ellipsoid(radii, spacing):
    coordinates = [
        np.arange(-radius - 2 * step, radius + 2 * step, step) + 0.13
        for radius, step in zip(radii, spacing, strict=True)
    ]
    grids = np.meshgrid(*coordinates, indexing="ij")
    distances = sum((grid / radius) ** 2 for grid, radius in zip(grids, radii, strict=True))
    return (distances < 1).astype(int)


@pytest.mark.parametrize("anisotropy", [1, 3, 10])
def test_a_ball_has_its_analytic_volume_and_surface_area(anisotropy):
    ball = draw_ellipsoid((15, 15, 15), (0.5 * anisotropy, 0.5, 0.5))
    table = segcore.measure_regions(ball, pixel_size="0.5 um", z_step=f"{0.5 * anisotropy} um")
    (row,) = table.to_dict("records")
    assert row["volume_um3"] == pytest.approx(4 / 3 * np.pi * 15**3, rel=0.04)
    assert row["surface_area_um2"] == pytest.approx(4 * np.pi * 15**2, rel=0.04)
    assert row["sphericity"] > 0.97
    assert row["equivalent_diameter_um"] == pytest.approx(30, rel=0.02)
    assert row["equivalent_diameter_px"] == pytest.approx(60, rel=0.02)
    assert not row["touches_edge"]


def test_a_prolate_spheroid_has_its_analytic_sphericity():
    eccentricity = np.sqrt(1 - 1 / 9)
    area = 2 * np.pi * 8**2 * (1 + 3 * np.arcsin(eccentricity) / eccentricity)
    table = segcore.measure_regions(draw_ellipsoid((8, 24, 8), (1, 1, 1)), axes="ZYX")
    expected = 4 * np.pi * (8 * 8 * 24) ** (2 / 3) / area
    assert table["sphericity"].item() == pytest.approx(expected, rel=0.02)
    assert "volume_um3" not in table


def test_rows_equal_scikit_image_for_any_window_size(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 0, 3, 9, 40], (2, 3, 4, 4)).repeat(2, 1).repeat(5, 2).repeat(5, 3)
    image = rng.integers(0, 999, labels.shape).astype(np.uint16)
    settings = {"axes": "TZYX", "pixel_size": "2 um", "z_step": "5 um"}
    table = segcore.measure_regions(labels, image, **settings)
    for row in table.itertuples():
        regions = regionprops(labels[row.t], image[row.t])
        (expected,) = (region for region in regions if region.label == row.label)
        assert (row.volume_px, row.volume_um3) == (expected.area, 20 * expected.area)
        centroid = row.centroid_z_um / 5, row.centroid_y_um / 2, row.centroid_col
        assert centroid == pytest.approx(expected.centroid)
        assert (row.bbox_min_z, row.bbox_max_z) == expected.bbox[::3]
        assert (row.mean_1, row.std_1) == pytest.approx(
            (expected.intensity_mean, expected.intensity_std)
        )
    assert len(table) == 6
    monkeypatch.setattr(label_maps, "WINDOW_SIZE", 7)
    np.testing.assert_allclose(segcore.measure_regions(labels, image, **settings), table)
    assert "area_px" in segcore.measure_regions(labels, image, planes="each", **settings)
