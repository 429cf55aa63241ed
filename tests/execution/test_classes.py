"""Classes from files to files."""

import shutil

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

import segcore
from segcore.execution.job import Job
from segcore.execution.plan import JobId

COLOURS = np.array([[0, 0, 0], [30, 70, 40], [160, 90, 90], [210, 210, 170]])
GROUND_TRUTH = {
    name: np.kron(
        np.roll([[1, 2, 3, 1], [3, 1, 2, 2], [2, 3, 1, 3]], shift, 1), np.ones((30, 30), int)
    )
    for shift, name in enumerate(["a.png", "b.png", "day 1/c.png"])
}


def save_image(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values.astype(np.uint8)).save(path)


def add_annotations(project, name, template=None):
    annotations = np.zeros((90, 120))
    annotations[15::30, 15::30] = 10 * GROUND_TRUTH[template or name][15::30, 15::30]
    save_image(project.directory / "marks" / name, annotations)
    project.config["classes"] = {"examples": "marks"}


def read_class_map(project, name, method="learned"):
    return tifffile.imread(project.output / "classes" / method / f"{name}.tif")


@pytest.fixture
def project(project):
    for seed, (name, truth) in enumerate(GROUND_TRUTH.items()):
        save_image(project.images / name, np.random.default_rng(seed).normal(COLOURS[truth], 4))
    return project


def test_added_annotations_recompute_only_the_classifier(project):
    add_annotations(project, "a.png")
    add_annotations(project, "gone.png", template="a.png")
    for name, truth in GROUND_TRUTH.items():
        save_image(project.directory / "truth" / name, 10 * truth)
    project.config |= {"ground_truth": "truth", "shard_size": 2}
    output = project.run_snakemake(cores=2)
    assert "match no image, and were not used: gone.png" in output
    assert "on the annotations: 10 (100%), 20 (100%), 30 (100%)" in output
    is_correct = [
        read_class_map(project, name) == 10 * truth for name, truth in GROUND_TRUTH.items()
    ]
    assert np.mean(is_correct) > 0.98
    assert 0.96 < float(project.read_table("scores")[0]["mean_iou"]) <= np.mean(is_correct)
    table = segcore.open_run(project.output).classes.set_index(["image", "class"])
    assert table.loc[("b.png", 20), "area_px"] == np.sum(read_class_map(project, "b.png") == 20)
    first = project.read_table("regions")[0]
    assert (
        int(first["class"])
        == read_class_map(project, "a.png")[project.read_labels("a.png") == 1][0]
    )

    before, labels = project.get_write_times(), project.get_write_times("labels")
    add_annotations(project, "b.png")
    project.run_jobs()
    assert project.count_new_artifacts(before) == {"describe": 1, "classifier": 1, "evaluate": 3}
    assert project.get_write_times("labels") == labels
    assert [row["marks"] for row in project.read_table("class_accuracy")] == ["8"] * 3


def test_a_clustering_classifier_applies_to_another_directory(project):
    project.config |= {"methods": ["learned", "felzenszwalb", "redundancy"]}
    project.run_jobs(classes={"count": 2})
    before = project.get_write_times()
    project.run_jobs(classes={"count": 3})
    assert project.count_new_artifacts(before) == {"classifier": 3}
    for method in project.config["methods"]:
        assert np.mean(read_class_map(project, "b.png", method) == GROUND_TRUTH["b.png"]) > 0.9, (
            method
        )

    model, expected = (
        project.output / "models/classes-learned.npz",
        read_class_map(project, "b.png"),
    )
    model.unlink()
    project.run_jobs(classes={"count": 3})
    (scenes := project.directory / "scenes").mkdir()
    georeference = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 0)}
    with rasterio.open(
        scenes / "b.tif", "w", "GTiff", 120, 90, 3, dtype="uint8", **georeference
    ) as file:
        file.write(np.moveaxis(np.asarray(Image.open(project.images / "b.png")), 2, 0))
    project.output = project.directory / "later"
    project.config = {"images": str(scenes), "output": str(project.output), "methods": ["learned"]}
    project.run_jobs(classes={"model": str(model)})
    with rasterio.open(project.output / "classes/learned/b.tif.tif") as file:
        assert np.array_equal(file.read(1), expected)
        assert (file.crs, file.transform) == (georeference["crs"], georeference["transform"])
        row = project.read_table("classes")[0]
        assert "#" + bytes(file.colormap(1)[1][:3]).hex() == row["colour"]
    assert float(row["area_m2"]) == pytest.approx(100 * int(row["area_px"]), rel=0.01)


@pytest.mark.parametrize(
    ("config", "settings"),
    [({"classes": {"count": 2, "fine": False}}, {}), ({"learned": {"regions": 9}}, {"regions": 9})],
)
def test_an_explicit_cut_is_kept(project, config, settings):
    project.run_jobs(**{"classes": {"count": 2}} | config)
    project.assert_labels_match_api(**settings)


def test_imported_objects_keep_their_outlines(project):
    for name, truth in GROUND_TRUTH.items():
        objects = np.kron(np.arange(1, 13).reshape(3, 4), np.pad(np.ones((20, 20), int), 5))
        save_image(project.directory / "theirs" / name, objects * (truth > 1))
    variants = {"theirs": {"from": "theirs"}}
    project.run_jobs(methods=["theirs"], variants=variants, classes={"count": 2})
    assert np.array_equal(read_class_map(project, name, "theirs"), (truth - 1) * (objects > 0))


def test_invalid_annotations_fail_only_their_image(project):
    add_annotations(project, "a.png")
    save_image(project.directory / "marks/b.png", np.ones((5, 5)))
    with pytest.raises(segcore.UsageError, match="failed; see"):
        project.run_jobs()
    assert project.read_table("failures")[0]["reason"].startswith(
        "its marks, b.png: the image is 120×90"
    )
    assert len(project.list_files("classes/**/*.tif")) == 3

    (project.directory / "marks/a.png").unlink()
    with pytest.raises(segcore.UsageError, match=r"no region is marked(.|\n)*its marks, b.png"):
        project.run_jobs()
    shutil.move(project.directory / "marks/b.png", project.directory / "marks/z.png")
    with pytest.raises(segcore.UsageError, match=r"classes\.examples: no file .* 'z\.png'"):
        project.run_jobs()


def test_the_fit_reads_a_bounded_number_of_images(project, monkeypatch):
    monkeypatch.setattr("segcore.analysis.classification.settings.SAMPLED_IMAGES", 2)
    project.run_jobs(classes={"count": 3})
    plan, _ = project.build_plan(classes={"count": 3})
    job = Job(plan, JobId("classifier"), threads=1)
    digests = sorted(sources["image"].digest for sources in job.images.values())
    assert (
        sorted(digest for digest, _ in job.iter_set_results(job.steps[0].parents["images"]))
        == digests[:2]
    )
    assert len(project.list_files("classes/**/*.tif")) == 3
