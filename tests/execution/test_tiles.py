"""One image in several tiles, through the workflow."""

import logging

import numpy as np
import pytest
import tifffile

import segcore
from segcore.methods.learned import tile
from segcore.training.synthetic.nuclei import generate_nuclei

FRAME = generate_nuclei(70, seed=1, size=560, diameter=24)[0]
SETTINGS = {"region_size": 24}


@pytest.fixture
def project(project):
    tifffile.imwrite(project.images / "slide.tif", FRAME, tile=(128, 128))
    project.config |= {"images": str(project.images / "slide.tif"), "tile_size": 320}
    project.config |= {"learned": SETTINGS, "exports": ["labels"]}
    return project


def test_finished_tiles_are_kept_and_detail_computes_none(project, monkeypatch, caplog):
    find_regions = tile.segment_tile_regions

    def raise_memory_error(**arguments):
        if arguments["tile"] == arguments["grid"].tiles[2]:
            raise MemoryError
        return find_regions(**arguments)

    with monkeypatch.context() as patch, caplog.at_level(logging.INFO, "segcore"):
        patch.setattr(tile, "segment_tile_regions", raise_memory_error)
        with pytest.raises(segcore.UsageError, match="failed; see"):
            project.run_jobs()
    assert "4 of 4 tiles done" in caplog.text
    assert "`tile_size`" in project.read_table("failures")[0]["reason"]

    before = project.get_write_times()
    project.run_jobs(jobs=2, shard_size=1)
    assert project.count_new_artifacts(before).get("agglomerate") == 1
    expected = segcore.segment(FRAME, tile_size=320, **SETTINGS)
    assert np.array_equal(project.read_labels("slide.tif"), expected)
    result = segcore.open_run(project.output).result("slide.tif", "learned")
    assert np.array_equal(result.candidates[result.selection.index], expected)
    assert all(path.is_file() for path in result.artifacts.values())

    project.prune()
    before = project.get_write_times()
    project.run_jobs(learned=SETTINGS | {"detail": 0.8})
    assert not project.count_new_artifacts(before).keys() & {"survey", "agglomerate", "stitch"}
    assert len(project.list_files("cache/agglomerate/*/*")) == 4


def test_the_labels_of_a_stack_are_a_stack(project):
    stack = np.stack([FRAME[:150, :150], FRAME[150:300, :150], FRAME[300:450, :150]])
    tifffile.imwrite(project.images / "slide.tif", stack, imagej=True, metadata={"axes": "TYX"})
    project.run_jobs(methods=["objects"], exports=["labels", "overlays"])
    expected = segcore.segment(stack, "objects", axes="TYX")
    assert np.array_equal(project.read_labels("slide.tif", "objects"), expected)
    mean_count = float(project.read_table("per_image")[0]["regions"])
    assert mean_count == pytest.approx(expected.max(axis=(1, 2)).mean(), abs=0.01)
    assert mean_count > 5
