import shutil

import numpy as np
import pyogrio
import pytest
import tifffile

import segcore
from tests.helpers.volumes import render_balls


def write_stack(path, array, axes):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, array.astype(np.uint16), imagej=True, metadata={"axes": axes})


@pytest.fixture
def project(project):
    shutil.rmtree(project.images)
    volume, ground_truth = render_balls(4)
    write_stack(project.images / "stack.tif", volume, "ZYX")
    write_stack(project.directory / "truth/stack.tif", ground_truth, "ZYX")
    project.config |= {"methods": ["objects"], "ground_truth": str(project.directory / "truth")}
    return project


def test_a_stack_has_one_row_for_each_object(project):
    spacing = {"pixel_size": "0.5 um", "z_step": "2 um"}
    exports = ["labels", "polygons", "geopackage", "zarr"]
    project.run_jobs(**spacing, classes={"count": 2}, exports=exports)
    assert not project.read_table("failures")
    run = segcore.open_run(project.output)
    assert run.per_image[["regions", "f1"]].to_numpy().tolist() == [[12, 1]]
    assert run.regions["equivalent_diameter_um"].to_numpy() == pytest.approx(8, rel=0.2)
    assert run.classes["regions"].sum() == 12
    assert (project.output / "zarr/objects/stack.tif.ome.zarr/zarr.json").exists()
    expected = segcore.segment(project.images / "stack.tif", "objects", **spacing)
    assert np.array_equal(project.read_labels("stack.tif", "objects"), expected)
    path = project.output / "geopackage/objects/stack.tif.gpkg"
    z_indices, labels = pyogrio.raw.read(path, columns=["z", "label"])[3]
    expected_pairs = zip(np.nonzero(expected)[0], expected[expected > 0], strict=True)
    assert sorted(zip(z_indices, labels, strict=True)) == sorted(set(expected_pairs))


def test_planes_are_counted_separately_and_never_summed(project):
    project.run_jobs(planes="each")
    (row,) = segcore.open_run(project.output).per_image.to_dict("records")
    counts = project.read_labels("stack.tif", "objects").max(axis=(1, 2))
    assert (row["frames"], row["max_regions"]) == (15, counts.max())
    assert row["regions"] == pytest.approx(counts.mean(), abs=0.01)
    assert "per plane or time point in 1 image" in (project.output / "report.html").read_text()
