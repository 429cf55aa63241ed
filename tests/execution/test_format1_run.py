"""An output directory that version 0.1.0 wrote must stay usable.

format1_run.zip holds one generated image, its truth, and the output of the four default methods
without the logs and report. Never regenerate it with newer code.
"""

import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from skimage.graph import RAG

import segcore


@pytest.fixture
def output(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("format1_run.zip")) as archive:
        archive.extractall(tmp_path)
    placeholders = {"<folder>": tmp_path, "<checkout>": Path(__file__).parents[2]}
    for path in (tmp_path / "out/.segcore" / name for name in ("plan.json", "owner")):
        for placeholder, value in placeholders.items():
            path.write_text(path.read_text().replace(placeholder, str(value)))
    return tmp_path / "out"


def test_stored_graphs_match_their_superpixels(output):
    run = segcore.open_run(output)
    for method in ("gest", "redundancy"):
        graph = run.result("a.png", method).load_graph()
        superpixels = graph.graph["superpixels"]
        assert dict(graph.nodes(data="area_px")) == Counter(superpixels.ravel().tolist())
        expected = RAG(superpixels, connectivity=2 if method == "gest" else 1)
        assert set(map(frozenset, graph.edges)) == set(map(frozenset, expected.edges))


def test_every_table_and_result_is_readable(output):
    run = segcore.open_run(output)
    tables = run.per_image, run.scores, run.failures, run.repeats, run.levels, run.delta_k
    assert [len(table) > 0 for table in tables] == [1, 1, 0, 0, 1, 1]
    assert run.methods == ["gest", "redundancy", "pmcfa", "learned"]
    for method, row in run.per_image.set_index("method").iterrows():
        result = run.result("a.png", method)
        assert all(path.is_file() for path in result.artifacts.values())
        exported = tifffile.imread(output / "labels" / method / "a.png.tif")
        assert np.array_equal(result.labels, exported)
        assert result.candidates[result.selection.index].shape == result.picture.shape
        assert result.truths.shape == (1, 48, 48)
        assert result.scores.to_row()["pri"] == pytest.approx(row["pri"], abs=1e-5)
        assert (result.agreement is not None) == (method == "redundancy")


def test_prune_deletes_nothing(project, output):
    before = project.get_write_times("")
    project.prune()
    assert project.get_write_times("") == before


def test_an_upgrade_keeps_edits_and_replaces_other_exports(project, output):
    project.images = project.directory / "images"
    project.config["images"] = str(project.images)
    (output / "labels/learned/a.png.tif").write_text("corrected")
    others = project.get_write_times("labels/gest")
    project.run_jobs("tables", methods=["learned", "pmcfa"])
    assert not project.list_files("set-aside/**/*.*")
    assert (output / "labels/learned/a.png.tif").read_text() == "corrected"
    assert project.get_write_times("labels/gest") == others
    project.assert_labels_match_api("pmcfa")
    assert segcore.open_run(output).methods == ["learned", "pmcfa"]


def test_labels_are_available_without_an_export(output):
    exported = tifffile.imread(output / "labels/gest/a.png.tif")
    result = segcore.open_run(output).result("a.png", "gest")
    result._method = replace(result._method, labels_directory=None)
    assert np.array_equal(result.labels, exported)
    assert np.array_equal(result.labels_in(np.s_[:9, 5:]), exported[:9, 5:])
    assert result.segmentation.region_count == exported.max()
    with pytest.raises(segcore.UsageError, match=r"Did you mean 'a\.png'"):
        segcore.open_run(output).result("A.jpg", "gest")
