import numpy as np
import pytest
import rasterio
import tifffile
from affine import Affine

import segcore
from segcore.core.errors import UsageError
from segcore.execution.jobs import tables
from segcore.store.layout import OutputLayout
from segcore.store.ownership import check_owner, remove_unused_tables

PATTERN = r"(?P<well>[A-P]\d\d)_s(?P<site>\d)_w(?P<channel>\d)"
SQUARE_SIZES = {"A01_s1": [4, 6], "A01_s2": [10], "A02_s1": [], "B01_s1": [5], "B02_s1": [3]}


@pytest.fixture
def plate(project):
    """Images of two channels with imported labels. B01_s2 and B02_s1 lack a channel."""
    images, labels = project.directory / "plate", project.directory / "theirs"
    images.mkdir(), labels.mkdir()
    for name, sizes in (SQUARE_SIZES | {"B01_s2": []}).items():
        plane = np.zeros((20, 40), np.uint16)
        for label, size in enumerate(sizes, start=1):
            plane[2 : 2 + size, 12 * label : 12 * label + size] = label
        tifffile.imwrite(labels / f"{name}_w1.tif", plane)
        for channel in (1,) if name in ("B01_s2", "B02_s1") else (1, 2):
            tifffile.imwrite(images / f"{name}_w{channel}.tif", plane * 10 * channel)
    table = project.directory / "plate.csv"
    table.write_text("Well;drug;label\nA1;None;-0,5\nA2;=x;1\nB1;=x;2\nB2;y;3\nC1;y;4\n")
    project.config |= {
        "images": str(images),
        "methods": ["theirs"],
        "exports": ["measurements"],
        "variants": {"theirs": {"from": str(labels)}},
        "metadata": {"pattern": PATTERN, "table": str(table), "group_by": ["well"]},
    }
    return project


def test_plate(plate):
    plate.run_jobs("tables", classes={"rules": {"large": "area_px > 20"}})
    run = segcore.open_run(plate.output)
    groups = run.groups.set_index("well")
    assert groups["images"].to_dict() == {"A01": 2, "A02": 1, "B01": 2, "B02": 1}
    assert groups["failed_images"].tolist() == [0, 0, 1, 1]
    np.testing.assert_equal(groups["count"].tolist(), [3, 0, 1, np.nan])
    np.testing.assert_equal(groups["median_area_px"].tolist(), [36, np.nan, 25, np.nan])
    np.testing.assert_allclose(groups["fraction_large"], [2 / 3, np.nan, 1, np.nan])
    assert groups.loc["A01", "mean_intercept_px"] == pytest.approx((16 + 36 + 100) / (4 + 6 + 10))
    assert groups.loc["A01", "d50_volume_px"] == pytest.approx(np.sqrt(400 / np.pi))
    assert groups["drug"].tolist() == ["None", "=x", "=x", "y"] and "site" not in groups
    columns = ["well", "site", "drug", "metadata_label", "label", "mean_2"]
    assert run.regions[columns].to_numpy()[1].tolist() == ["A01", 1, "None", -0.5, 2, 40]
    assert run.per_image["well"].tolist() == ["A01", "A01", "A02", "B01"]
    for name in "regions", "per_image", "groups":
        assert {row["drug"] for row in plate.read_table(name)} >= {"None", "'=x"}


def test_a_new_plate_map_or_grouping_reruns_only_the_tables(plate):
    plate.run_jobs("tables")
    (plate.directory / "plate.csv").write_text("well,drug\nA01,a\nA02,b\nB01,a\n")
    assert [job.rule for job in plate.run_jobs("tables")] == ["tables"]
    plate.config["metadata"]["group_by"] = ["drug"]
    assert [job.rule for job in plate.run_jobs("tables")] == ["tables"]
    counts = {row["drug"]: row["count"] for row in plate.read_table("groups")}
    assert counts == {"a": "4", "b": "0", "": ""}

    del plate.config["metadata"]["group_by"]
    plate.run_jobs("tables")
    expected = ["failures.csv", "per_image.csv", "regions.csv", "scores.csv"]
    assert plate.list_files("*.csv") == expected and not plate.list_files("set-aside/**")
    run = segcore.open_run(plate.output)
    assert run.groups.empty and list(run.levels) == ["method", "level"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pattern": "(?P<well>Z)"}, "matches no image. The names look like 'A01_s1_w1.tif'"),
        ({"pattern": "(?P<well>"}, "not a regular expression"),
        ({"pattern": r"_(?P<well>s\d)"}, "its well is like 'A1', and the images' like 'S1'"),
        ({"group_by": ["drugs"]}, "Did you mean 'drug'"),
    ],
)
def test_wrong_metadata_is_rejected_before_any_job(plate, changes, message):
    with pytest.raises(UsageError, match=message):
        plate.build_plan(metadata=plate.config["metadata"] | changes)


def test_a_plate_map_at_the_path_of_an_output_is_rejected(plate):
    plate.output.mkdir()
    path = (plate.directory / "plate.csv").copy(plate.output / "groups.csv")
    with pytest.raises(UsageError, match="is the path of an output file"):
        plate.build_plan(metadata=plate.config["metadata"] | {"table": str(path)})


def test_files_omitted_from_the_region_table_are_all_counted(plate, monkeypatch):
    paths = [f"{index}.csv" for index in range(7)]
    monkeypatch.setattr(tables, "write_regions", lambda path, *_: path.touch() or paths)
    monkeypatch.setattr(tables, "write_report", lambda _, path: path.touch())
    plate.run_jobs("tables")
    assert "3.csv, 4.csv and 2 more." in OutputLayout(plate.output).run.read_text()


def test_a_mosaic_has_the_metadata_of_its_members(project):
    (directory := project.directory / "tiles").mkdir()
    profile = {"width": 8, "height": 8, "count": 1, "dtype": "uint8", "crs": "EPSG:32632"}
    for index in 0, 1:
        transform = Affine(10, 0, 5e5 + 80 * index, 0, -10, 6e6)
        rasterio.open(directory / f"{index}_may.tif", "w", transform=transform, **profile).close()
    metadata = {"pattern": r"_(?P<date>[a-z]+)\.tif"}
    plan, _ = project.build_plan(images=str(directory), mosaic=True, metadata=metadata)
    assert plan.metadata.values == {"0_may_mosaic.tif": ["may"]}


def test_an_unused_table_is_set_aside_only_if_a_run_wrote_it(tmp_path):
    layout, path = OutputLayout(tmp_path), tmp_path / "groups.csv"
    path.write_text("the user's")
    check_owner(layout, "images")
    remove_unused_tables(layout, [], "first")
    assert path.exists()
    remove_unused_tables(layout, ["groups"], "second")
    remove_unused_tables(layout, [], "third")
    assert (tmp_path / "set-aside/third/groups.csv").read_text() == "the user's"
