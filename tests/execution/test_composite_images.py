"""Images that are several files, or part of one."""

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import segcore
from segcore.core.errors import UsageError

METHOD = "felzenszwalb"
RED, GREEN = (np.indices((40, 60))[axis] // 20 * 90 + 9 for axis in (0, 1))
RED, GREEN = RED.astype(np.uint8), GREEN.astype(np.uint8)


@pytest.fixture
def project(project):
    project.images = project.directory / "scenes"
    project.images.mkdir()
    settings = {"methods": [METHOD], "exports": ["labels"], METHOD: {"min_size": 9, "sigma": 0}}
    project.config |= {"images": str(project.images), **settings}
    return project


def count_regions(project, **config):
    project.run_jobs("tables", **config)
    return {row["image"]: int(row["regions"]) for row in project.read_table("per_image")}


def test_each_scene_is_an_image_with_its_own_ground_truth(project):
    with tifffile.TiffWriter(project.images / "plate.ome.tif") as file:
        file.write(RED, metadata={"Name": "A1"})
        file.write(GREEN, metadata={"Name": "../B2"})
    (project.directory / "truth").mkdir()
    Image.fromarray(RED).save(project.directory / "truth/plate.ome#A1.png")
    region_counts = count_regions(project, ground_truth="truth")
    assert region_counts == {"plate.ome.tif#A1": 2, "plate.ome.tif#___B2": 3}
    assert [row["pri"] for row in project.read_table("per_image")] == ["1", ""]
    output_text = project.run_cli("evaluate", project.output / "labels" / METHOD, "truth")
    assert output_text.split()[:4] == ["images", "1", "pri", "1"]
    project.prune()
    result = segcore.open_run(project.output).result("plate.ome.tif#___B2", METHOD)
    assert np.array_equal(result.picture.pixels[..., 0], GREEN)
    path, settings = project.images / "plate.ome.tif", project.config[METHOD]
    assert np.array_equal(segcore.segment(path, METHOD, scene=2, **settings), result.labels)


def test_band_files_are_suggested_and_then_joined(project):
    for name, band in {"s_B04": RED, "s_B03": GREEN, "s_B05": RED, "t_B04": RED}.items():
        tifffile.imwrite(project.images / f"{name}.tif", band)
    assert "band_files: [_B03, _B04, _B05]" in project.build_plan()[0].notes[0]
    assert count_regions(project, band_files=["_B04", "_B03"]) == {"s.tif": 6}
    (failure,) = project.read_table("failures")
    assert failure["image"] == "t.tif" and "_B03 is missing" in failure["reason"]
    tifffile.imwrite(project.images / "s_B03.tif", RED)
    assert count_regions(project, band_files=["_B04", "_B03"]) == {"s.tif": 2}
    image_path = str(project.images / "s_B03.tif")
    assert list(
        project.build_plan(images=image_path, output="one", band_files="_B04,_B03")[1][0]
    ) == ["s.tif"]
    with pytest.raises(UsageError, match="no file's name"):
        project.build_plan(band_files=["_w1", "_w2"])


def test_vrt_and_zarr_members_are_hashed_but_not_listed(project):
    tifffile.imwrite(project.images / "tile.tif", RED)
    (project.images / "m.vrt").write_text(
        '<VRTDataset rasterXSize="60" rasterYSize="40"><VRTRasterBand dataType="Byte">'
        "<SimpleSource>"
        "<SourceFilename>tile.tif</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
    )
    group = zarr.open_group(project.images / "plate.zarr", mode="w").create_group("A/1/0")
    group.attrs["multiscales"] = [{"axes": ["y", "x"], "datasets": [{"path": "0"}]}]
    array = group.create_array("0", data=RED, chunks=(20, 20))
    assert count_regions(project) == {"m.vrt": 2, "plate.zarr/A/1/0": 2}
    array[:] = GREEN
    tifffile.imwrite(project.images / "tile.tif", GREEN)
    assert count_regions(project) == {"m.vrt": 3, "plate.zarr/A/1/0": 3}
    image_path = str(project.images / "plate.zarr/A/1/0")
    assert list(project.build_plan(images=image_path, output="one")[1][0]) == ["0"]


def test_a_mask_is_a_file_or_a_directory(project):
    (project.images / "masks").mkdir()
    for name in ("a.png", "b.png"):
        Image.fromarray(GREEN).save(project.images / name)
    Image.fromarray(GREEN > 9).save(mask := project.images / "masks/a.png")
    assert count_regions(project, mask=str(mask)) == {"a.png": 2, "b.png": 2}
    Image.fromarray(GREEN > 99).save(mask)
    assert count_regions(project, mask=str(mask.parent)) == {"a.png": 1}
    assert np.array_equal(project.read_labels("a.png", METHOD), GREEN > 99)
    (failure,) = project.read_table("failures")
    assert failure["image"] == "b.png" and "`mask` directory has no file" in failure["reason"]
    assert project.list_files("labels/*/*") == [f"labels/{METHOD}/a.png.tif"]
    Image.fromarray(GREEN > 0).save(mask.with_name("b_mask.png"))
    assert count_regions(project, mask=str(mask.parent)) == {"a.png": 1, "b.png": 3}


@pytest.mark.parametrize("setting", ["mask", "ground_truth"])
def test_a_looping_link_among_paired_files_fails_only_its_image(project, setting):
    (directory := project.directory / "paired").mkdir()
    for path in (project.images / "a.png", project.images / "b.png", directory / "a.png"):
        Image.fromarray(RED).save(path)
    for name in ("b.png", "coco.json"):
        (directory / name).symlink_to(name)
    assert count_regions(project, **{setting: str(directory)})["a.png"] == 2
    assert [row["image"] for row in project.read_table("failures")] == ["b.png"]


def test_a_replicate_is_not_a_band_file(project):
    for stem in ("a_r", "a_g", "a_rep1", "b_rep1_r", "b_rep1_g"):
        Image.fromarray(GREEN if stem.endswith("_g") else RED).save(project.images / f"{stem}.png")
    region_counts = count_regions(project, band_files=["_r", "_g"])
    assert region_counts == {"a.png": 6, "a_rep1.png": 2, "b_rep1.png": 6}


def test_each_looping_or_dangling_link_is_one_failure(project):
    Image.fromarray(RED).save(project.images / "a.png")
    links = {name: name for name in ("self.png", "self.vrt", "self.ome.tif", "self.zarr", "self")}
    links |= {"b.png": "c.png", "c.png": "b.png", "d.png": "absent.png", "e.png": "a.png/child"}
    for name, target in (links | {"cycle": ".", "notes.txt": "notes.txt"}).items():
        (project.images / name).symlink_to(target)
    assert count_regions(project) == {"a.png": 2}
    assert sorted(row["image"] for row in project.read_table("failures")) == sorted(links)


def test_an_unsupported_image_fails_unless_a_supported_duplicate_exists(project):
    Image.fromarray(RED).save(project.images / "a.png")
    for name in ("a.CR2", "b.CR2"):
        (project.images / name).write_bytes(b"II*\0")
    assert count_regions(project) == {"a.png": 2}
    (failure,) = project.read_table("failures")
    assert failure["image"] == "b.CR2" and "camera RAW" in failure["reason"]
