import numpy as np
import pytest
import tifffile

import segcore
from segcore.config.parsing import parse_settings
from segcore.config.schema import Settings
from segcore.core.errors import UsageError


@pytest.fixture
def assay(project):
    """Three square nuclei, the first at the edge, whose labels are imported."""
    labels, pixels = np.zeros((40, 90), np.uint16), np.full((2, 40, 90), 10, np.uint16)
    labels[:6, :6], labels[15:21, 30:36], labels[12:24, 60:72] = 1, 2, 3
    pixels[1] = np.array([10, 20, 50, 10])[labels]
    for name, array in ("images", pixels), ("nuclei", labels):
        (project.directory / name).mkdir()
        tifffile.imwrite(project.directory / name / "a.tif", array, photometric="minisblack")
    project.config |= {
        "images": "images",
        "methods": ["nuclei"],
        "variants": {"nuclei": {"from": "nuclei"}},
        "planes": "bands",
        "band_names": ["DNA", "GFP"],
        "bands": ["DNA"],
        "derived_bands": {"excess": "GFP - DNA", "inverse": "1 / excess"},
        "compartments": {"ring": {"expand": 1}},
        "columns": {"ratio": "mean_GFP / ring_mean_GFP"},
        "filter": "not touches_edge",
        "classes": {"rules": {"positive": "ratio > 2", "bright": "mean_excess > 5"}},
    }
    return project


@pytest.mark.parametrize("name", ["z", "Method", "confidence", "track_id"])
def test_reserved_column_name_is_rejected(name):
    with pytest.raises(UsageError, match=f"'{name}' is a reserved column"):
        parse_settings(Settings, {"columns": {name: "area_px"}})


def test_share_of_a_plane_is_by_area_despite_a_volume_column(assay):
    assay.run_jobs(columns={"ratio": "mean_GFP / 10", "volume_um3": "area_px ** 1.5"})
    assert segcore.open_run(assay.output).classes["share"].tolist() == [0.2, 0, 0.8]


def test_filter_that_removes_every_region_leaves_no_class_fraction(assay):
    exports = ["labels", "overlays", "measurements", "polygons", "geopackage", "graph"]
    assay.run_jobs(filter="area_px > 1000", exports=exports)
    run = segcore.open_run(assay.output)
    assert run.per_image["regions"].tolist() == [0]
    assert run.classes["regions"].tolist() == [0, 0]
    assert run.classes["fraction_by_count"].isna().all()
    assert not tifffile.imread(assay.output / "labels/nuclei/a.tif.tif").any()


def test_analyses_apply_in_order_and_rerun_without_segmenting(assay):
    assay.run_jobs()
    run = segcore.open_run(assay.output)
    columns = ["label", "ring_area_px", "mean_excess", "ratio", "class_name"]
    expected = [[2, 24, 40, 5, "positive"], [3, 48, 0, 1, "unclassified"]]
    assert run.regions[columns].to_numpy().tolist() == expected
    np.testing.assert_allclose(run.regions["mean_inverse"], [1 / 40, np.nan])
    assert run.per_image["regions"].tolist() == [2]
    assert run.classes["fraction_by_count"].tolist() == [0.5, 0, 0.5]
    assert run.classes["share"].tolist() == [0.2, 0, 0.8]
    for directory in "labels", "compartments/ring":
        labels = tifffile.imread(assay.output / directory / "nuclei/a.tif.tif")
        assert np.unique(labels).tolist() == [0, 2, 3]

    before = assay.get_write_times()
    with pytest.raises(UsageError, match="1 of 1 image failed"):
        assay.run_jobs(compartments={"rim": {"expand": 2}}, columns={"ratio": "mean_GPF"})
    assert not assay.count_new_artifacts(before)
    assert not assay.list_files("compartments/ring/**/*")
    (failure,) = assay.read_table("failures")
    assert "columns.ratio: unknown column 'mean_GPF'; the columns are" in failure["reason"]
    assert "rim_mean_GFP" in failure["reason"]


@pytest.mark.parametrize("depth", [1, 4], ids=["planes", "volumes"])
def test_analyses_of_a_time_series_agree_with_its_label_files(project, depth):
    """Object 1 is too dim to pass the filter, and the last frame is empty."""
    labels = np.zeros((3, depth, 40, 60), np.uint16)
    labels[:2, :, 5:10, 5:10], labels[:2, :, 20:26, 30:36] = 1, 2
    pixels = np.array([10, 20, 50], np.uint16)[labels]
    for name, array in ("images", pixels), ("nuclei", labels):
        (project.directory / name).mkdir()
        tifffile.imwrite(
            project.directory / name / "a.tif", array, imagej=True, metadata={"axes": "TZYX"}
        )
    project.run_jobs(
        images="images",
        methods=["nuclei"],
        variants={"nuclei": {"from": "nuclei"}},
        derived_bands={"doubled": "2 * band1"},
        compartments={"ring": {"expand": 1}, "cell": {"grow": "doubled"}, "foci": {"spots": 1}},
        columns={"ratio": "mean_doubled / ring_mean_doubled"},
        filter="ratio > 3",
        classes={"rules": {"plain": "foci_count == 0"}},
        tracking=True,
        exports=["labels", "overlays", "zarr", "polygons", "graph", "ctc"],
    )
    regions = segcore.open_run(project.output).regions
    columns = ["t", "label", "ratio", "class_name", "track_id"]
    assert regions[columns].to_numpy().tolist() == [[t, 2, 5, "plain", 1] for t in (0, 1)]
    for directory, number in {
        "labels": 2,
        "compartments/cell": 2,
        "classes": 1,
        "tracks": 1,
    }.items():
        exported = tifffile.imread(project.output / directory / "nuclei/a.tif.tif")
        assert np.unique(exported).tolist() == [0, number]
        assert (exported.reshape(labels.shape)[labels == 2] == number).all()


def test_a_ring_is_rejected_if_no_method_leaves_a_background(project):
    with pytest.raises(UsageError, match=r"compartments\.ring.*Use the method `objects`"):
        project.build_plan(compartments={"ring": {"expand": 2}})
