"""The files that release 6f31ab6 wrote must stay usable.

format2_run.zip holds two generated images with ground truth and class annotations, a config file,
and the output directory of `segcore run images --configfile settings.yaml` without its logs,
report and pickled plan. One label file was edited afterwards. Never regenerate it with newer code.
"""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import segcore
from segcore.config.files import read_config

METHODS = ["learned", "felzenszwalb"]
EDITED_FILE = "labels/learned/a.png.tif"
READ_WITHOUT_FCNTL = """
import sys
sys.modules["fcntl"] = None
import segcore
run = segcore.open_run(sys.argv[1])
result = run.result("a.png", "learned")
print(len(run.per_image), result.labels.shape, result.picture.shape, result.candidates[0].shape)
"""


@pytest.fixture
def project(project):
    with zipfile.ZipFile(Path(__file__).with_name("format2_run.zip")) as archive:
        archive.extractall(project.directory)
    for name in ("run.json", "owner"):
        path = project.output / ".segcore" / name
        path.write_text(path.read_text().replace("<directory>", str(project.directory)))
    project.images = project.directory / "images"
    project.config = read_config(project.directory / "settings.yaml")
    return project


def read_label_images(project, pattern):
    return {name: tifffile.imread(project.output / name) for name in project.list_files(pattern)}


def test_every_table_and_result_is_readable(project):
    before = project.get_write_times("")
    run = segcore.open_run(project.output)
    assert run.methods == METHODS
    assert len(run.regions) == run.per_image["regions"].sum()
    assert run.scores["mean_iou"].round(3).tolist() == [1, 0.228]
    assert run.class_accuracy["accuracy"].tolist() == [1, 1, 1, 0]
    assert set(run.classes["class"]) == {1, 2}
    assert run.failures.empty and not run.levels.empty
    for row in run.per_image.itertuples():
        result = run.result(row.image, row.method)
        assert np.array_equal(result.labels, project.read_labels(row.image, row.method))
        assert result.selection.lookup[result.candidates.base].max() == row.regions
        assert result.scores.pri == pytest.approx(row.pri, abs=1e-5)
        assert result.truths.shape == (1, *result.picture.shape)
        assert all(path.is_file() for path in result.artifacts.values())
    project.prune()
    assert project.get_write_times("") == before


def test_reading_needs_no_fcntl_and_takes_no_lock(project):
    command = [sys.executable, "-c", READ_WITHOUT_FCNTL, project.output]
    assert subprocess.check_output(command, text=True) == "4 (48, 48) (48, 48) (48, 48)\n"
    assert not project.list_files("**/*lock")


def test_an_upgrade_keeps_edits_and_reproduces_the_other_results(project):
    polygons = project.output / "polygons/felzenszwalb/b.png.geojson"
    polygons.write_text("edited")
    patterns = "labels/*/*.tif", "classes/felzenszwalb/*.tif"  # the other classes follow the edit
    expected_images = [read_label_images(project, pattern) for pattern in patterns]
    assert list(map(len, expected_images)) == [4, 2]
    expected_scores = segcore.open_run(project.output).scores[["method", "pri", "mean_iou"]]
    before = project.get_write_times("labels")
    project.run_jobs()

    assert not project.list_files("set-aside/**/*.tif")
    assert polygons.read_text() == "edited"
    unchanged = before.items() & project.get_write_times("labels").items()
    assert [path for path, _ in unchanged] == [project.output / EDITED_FILE]
    actual_images = [read_label_images(project, pattern) for pattern in patterns]
    np.testing.assert_equal(actual_images, expected_images)
    assert segcore.open_run(project.output).per_image["edited"].sum() == 1
    scores = segcore.open_run(project.output).scores[expected_scores.columns]
    pd.testing.assert_frame_equal(scores, expected_scores, atol=1e-5)

    project.run_jobs("export", learned={"regions": 3})
    assert len(project.list_files(f"set-aside/*/{EDITED_FILE}")) == 1


@pytest.mark.parametrize("change", ["image", "setting", "classes"])
def test_an_upgrade_with_a_changed_input_sets_the_edit_aside(project, change):
    expected = (project.output / EDITED_FILE).read_bytes()
    if change == "image":
        Image.open(project.images / "b.png").save(project.images / "a.png")
    elif change == "setting":
        project.config["learned"] = {"regions": 3}
    else:
        del project.config["classes"]
    project.run_jobs("export", methods=["learned"], exports=["labels"])
    [preserved] = project.output.glob(f"set-aside/*/{EDITED_FILE}")
    assert preserved.read_bytes() == expected != (project.output / EDITED_FILE).read_bytes()


def test_the_saved_classifier_gives_the_same_class_maps(project):
    expected = read_label_images(project, "classes/learned/*")
    classes = {"model": str(project.output / "models/classes-learned.npz")}
    project.output = project.directory / "new"
    project.run_jobs(
        "export", output="new", methods=["learned"], exports=["labels"], classes=classes
    )
    np.testing.assert_equal(read_label_images(project, "classes/learned/*"), expected)
