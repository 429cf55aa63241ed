"""Users' functions and label files as methods and superpixels, in the workflow and the API."""

import json
import sys

import numpy as np
import pytest
import rasterio.warp
import tifffile
from PIL import Image

import segcore
from segcore.core.errors import DataError, UsageError
from segcore.methods.function.settings import FunctionCall
from segcore.pipeline.steps import compute_step

MODULE = """
import numpy as np
from own_helpers import get_offset

def stripes(image, count=2):
    columns = np.arange(image.shape[1]) * count // image.shape[1] + get_offset()
    image[:] = 0
    return np.tile(columns, (image.shape[0], 1))

def blocks(image):
    rows, columns = np.indices(image.shape[:2]) // 10
    return rows * 100 + columns

def fail(image):
    return {}["weights"]
"""


@pytest.fixture
def write_modules(project, monkeypatch):
    monkeypatch.chdir(project.directory)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload():
        for name in ("own_methods", "own_helpers"):
            sys.modules.pop(name, None)

    def write(source=MODULE, offset=1):
        (project.directory / "own_methods.py").write_text(source)
        (project.directory / "own_helpers.py").write_text(f"def get_offset(): return {offset}")
        unload()

    write()
    yield write
    unload()


def test_an_edit_reruns_only_the_function_that_it_affects(project, write_modules):
    project.add_ground_truth("a.png")
    project.config["variants"] = {
        "stripes": {"function": "own_methods:stripes", "parameters": {"count": "2"}},
        "blocks": {"method": "gest", "superpixels": {"function": "own_methods:blocks"}},
        "broken": {"function": "own_methods:fail"},
    }
    project.config["methods"] = list(project.config["variants"])
    project.run_jobs("tables")
    run = segcore.open_run(project.output)
    assert run.scores.set_index("method").loc["stripes", "pri"] == 1
    assert set(map(tuple, run.failures[["stage", "reason"]].values)) == {
        ("function", "own_methods:fail raised KeyError: 'weights' (own_methods.py, line 15)")
    }
    graph = run.result("a.png", "blocks").load_graph()
    assert (len(graph), set(graph[1])) == (9 * 12, {2, 13, 14})
    assert (graph.nodes[14]["centroid_row"], graph.nodes[14]["area_px"]) == (14.5, 100)
    assert graph.nodes[14]["embedding"].shape == (16,)
    project.assert_labels_match_api("stripes", "learned", function="own_methods:stripes")
    project.assert_labels_match_api(
        "blocks", "gest", superpixels={"function": "own_methods:blocks"}
    )

    before = project.get_write_times()
    write_modules(offset=0)
    project.run_jobs("tables")
    assert project.count_new_artifacts(before) == {"function": 3, "select": 3, "evaluate": 1}
    assert np.unique(project.read_labels("a.png", "stripes")).tolist() == [0, 1]

    before = project.get_write_times()
    write_modules(MODULE.replace("// 10", "// 15"), offset=0)
    project.run_jobs("tables")
    stages = ("superpixels", "rag", "embeddings", "clusters", "merge", "select")
    assert project.count_new_artifacts(before) == dict.fromkeys(stages, 3) | {"evaluate": 1}


READING_MODULE = """
import numpy as np
OFFSET = int(np.loadtxt("offset.txt"))

def stripes(image, paths):
    count = sum(int(np.loadtxt(path)) for path in paths) + OFFSET
    return np.indices(image.shape[:2])[1] * count // image.shape[1] + 1
"""


def test_a_file_that_a_parameter_names_is_found_and_keyed(project, write_modules, monkeypatch):
    write_modules(READING_MODULE)
    paths = ["first/count.txt", "second/count.txt"]
    for name in ("offset.txt", *paths):
        (project.directory / name).parent.mkdir(exist_ok=True)
        (project.directory / name).write_text("1")
    variants = {"mine": {"function": "own_methods:stripes", "parameters": {"paths": paths}}}
    monkeypatch.chdir(project.images)  # the jobs of `segcore run` also start in another directory
    for count in (1, 4):
        (project.directory / paths[0]).write_text(str(count))
        project.run_jobs("tables", methods=["mine"], variants=variants, limit=1)
        assert project.read_labels("a.png", "mine").max() == count + 2


def test_parameters_from_the_command_line_get_their_types(tmp_path):
    texts = ["3", "-.5", "1e-3", "True", "null", "007", "none"]
    values = {"function": "mine:segment", "parameters": {"values": texts}}
    parsed = FunctionCall.model_validate(values, context=tmp_path).parameters["values"]
    assert repr(parsed) == repr([3, -0.5, 0.001, True, None, "007", "none"])


def test_code_that_is_edited_during_a_run_is_not_cached(project, write_modules):
    variants = {"mine": {"function": "own_methods:stripes"}}
    plan, _ = project.build_plan(methods=["mine"], variants=variants)
    write_modules(offset=5)
    with pytest.raises(UsageError, match="has changed since the run began"):
        compute_step(plan.pipelines["mine"].segmentation.candidates.parents["function"], {})


def test_a_registered_method_takes_a_grid_of_parameters(project, write_modules):
    metadata = project.directory / "own-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: own\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[segcore.methods]\nbars = own_methods:stripes\n")
    sys.path.append(str(project.directory))
    variants = {"many": {"method": "bars", "grid": {"count": [3, 4]}}}
    project.run_jobs("tables", methods=["bars"], variants=variants, limit=1)
    counts = {row["method"]: int(row["regions"]) for row in project.read_table("per_image")}
    assert counts == {"bars": 2, "many-count=3": 3, "many-count=4": 4}
    assert segcore.segment(project.images / "a.png", "bars", parameters={"count": 5}).max() == 5


def test_a_function_labels_each_plane_and_leaves_nodata_out():
    stack = np.zeros((2, 6, 8), np.uint8)
    stack[0, :2, :2], stack[0, 4:, 4:], stack[1, 2:4], stack[:, :, 7] = 9, 9, 9, 255
    labels = segcore.segment(stack, axes="TYX", nodata=255, function=lambda plane: plane == 9)
    expected = (stack == 9).astype(int)
    expected[0, 4:] *= 2
    assert np.array_equal(labels, expected)
    regions = segcore.segment(stack[1], nodata=255, function=np.copy, background=False)
    assert np.array_equal(regions, np.select([stack[1] == 0, stack[1] == 9], [1, 2]))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned None"),
        ((np.ones((4, 5)), 1), "returned a tuple"),
        (np.ones((5, 4)), r"shape \(5, 4\); expected .* \(4, 5\)"),
        (np.full((4, 5), 0.5), "the label 0.5"),
        (np.full((4, 5), -1), "the label -1"),
        (np.full((4, 5), np.nan), "the label nan"),
    ],
)
def test_a_wrong_result_is_described(result, message):
    with pytest.raises(DataError, match=message):
        segcore.segment(np.eye(4, 5), function=lambda image: result)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("own_methods.py:blocks", '"module:name"'),
        ("absent:blocks", "no module 'absent'"),
        ("own_methods:block", "Did you mean 'blocks'"),
    ],
)
def test_a_wrong_name_is_reported_before_any_job(project, write_modules, function, message):
    with pytest.raises(UsageError, match=message):
        project.build_plan(variants={"mine": {"function": function}})


def test_superpixels_are_read_from_files(project):
    blocks = np.kron(np.arange(12, dtype=np.uint8).reshape(3, 4), np.ones((30, 30), np.uint8))
    (directory := project.directory / "blocks").mkdir()
    Image.fromarray(blocks).save(directory / "a.png")
    project.run_jobs("tables", methods=["gest"], gest={"superpixels": {"from": "blocks"}})
    run = segcore.open_run(project.output)
    assert np.array_equal(run.result("a.png", "gest").candidates.base, blocks + 1)
    assert sorted(run.failures["image"]) == ["b.png", "day 1/c.png"]
    labels = segcore.segment(project.images / "a.png", "gest", superpixels={"from": directory})
    assert np.array_equal(labels, project.read_labels("a.png", "gest"))


def test_polygons_are_imported_in_the_order_of_their_file(project):
    def build_feature(left):
        ring = [[left, 10], [left + 20, 10], [left + 20, 40], [left, 40], [left, 10]]
        return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}

    collection = {"type": "FeatureCollection", "features": [build_feature(70), build_feature(5)]}
    (project.directory / "fields").mkdir()
    (project.directory / "fields/a.geojson").write_text(json.dumps(collection))
    project.run_jobs("tables", methods=["fields"], variants={"fields": {"from": "fields"}}, limit=1)
    expected = np.zeros((90, 120))
    expected[10:40, 70:90], expected[10:40, 5:25] = 1, 2
    assert np.array_equal(project.read_labels("a.png", "fields"), expected)


@pytest.mark.parametrize("labels", [(7, 7), (9, 4)])
def test_a_polygon_in_another_crs_has_one_label_on_every_image(project, labels):
    def build_feature(left, label):
        xs, ys = 500_000 + left + np.array([0, 200, 200, 0, 0]), [4900, 4900, 4600, 4600, 4900]
        ring = np.transpose(rasterio.warp.transform("EPSG:32631", "EPSG:4326", xs, ys))
        geometry = {"type": "Polygon", "coordinates": [ring.tolist()]}
        return {"type": "Feature", "geometry": geometry, "properties": {"label": label}}

    features = list(map(build_feature, (50, 600), labels))
    collection = {"type": "FeatureCollection", "features": features}
    (project.directory / "fields.geojson").write_text(json.dumps(collection))
    (project.directory / "scenes").mkdir()
    for name, left in {"june.tif": 500_000, "august.tif": 500_400}.items():
        profile = {"crs": "EPSG:32631", "transform": rasterio.Affine(10, 0, left, 0, -10, 5000)}
        profile |= {"width": 90, "height": 50, "count": 1, "dtype": "uint8"}
        with rasterio.open(project.directory / "scenes" / name, "w", **profile) as file:
            file.write(np.ones((1, 50, 90), np.uint8))
    west, east = labels if labels[0] != labels[1] else (1, 2)
    june, august = np.zeros((2, 50, 90))
    june[10:40, 5:25], june[10:40, 60:80], august[10:40, 20:40] = west, east, east
    project.config |= {"images": "scenes", "exports": ["labels", "geopackage"]}
    sources = {"fields": "fields.geojson", "again": "out/geopackage/fields/june.tif.gpkg"}
    for name, source in sources.items():
        project.run_jobs("tables", methods=[name], variants={name: {"from": source}})
        assert np.array_equal(project.read_labels("june.tif", name), june)
        assert np.array_equal(project.read_labels("august.tif", name), august)
        rows = {(row["image"], int(row["label"])) for row in project.read_table("regions")}
        assert rows == {("august.tif", east), ("june.tif", west), ("june.tif", east)}


@pytest.mark.parametrize("directory", ["plate", "masks"])
def test_cellpose_masks_are_named_after_one_band_file(project, directory):
    plate, masks = project.directory / "plate", project.directory / directory
    for path in (plate, masks):
        path.mkdir(exist_ok=True)
    labels = np.tri(20, 30, dtype=np.uint16)
    for well in ("A01", "A02"):
        for band in (1, 2):
            tifffile.imwrite(plate / f"{well}_w{band}.tif", labels * 100 * band)
        tifffile.imwrite(masks / f"{well}_w1_cp_masks.tif", labels)
        (masks / f"{well}_w1_rois.zip").touch()
        (masks / f"{well}_w1_seg.npy").touch()
    project.run_jobs(
        "tables",
        images="plate",
        band_files=["_w1", "_w2"],
        methods=["cellpose"],
        variants={"cellpose": {"from": directory}},
    )
    assert project.read_table("failures") == []
    means = [(row["image"], float(row["mean_w2"])) for row in project.read_table("regions")]
    assert means == [("A01.tif", 200), ("A02.tif", 200)]


def test_a_function_is_scored_on_every_plane_of_a_stack(project):
    labels = np.zeros((2, 20, 30), np.uint8)
    labels[0, 2:8, 2:8], labels[1, 10:, :9], labels[1, :5, 20:] = 1, 1, 2
    for directory in ("stacks", "truth"):
        (project.directory / directory).mkdir()
        path = project.directory / directory / "a.tif"
        tifffile.imwrite(path, labels, imagej=True, metadata={"axes": "TYX"})
    variants = {"copy": {"function": "numpy:copy"}}
    project.run_jobs(images="stacks", ground_truth="truth", methods=["copy"], variants=variants)
    assert np.array_equal(project.read_labels("a.tif", "copy"), labels)
    assert float(project.read_table("scores")[0]["covering"]) == 1
