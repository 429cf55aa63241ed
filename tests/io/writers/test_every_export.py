import json
import math
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import networkx as nx
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import shapely
import tifffile
from rasterio import features
from scipy.ndimage import gaussian_filter
from skimage.measure import label, regionprops_table

from export_fixtures import LABELS, NESTED, RASTER, ROTATED, georeference_raster, read_polygons
from layers import create_measured_layer
from segcore.analysis.measurement import region_table
from segcore.core import label_maps, parallel
from segcore.core.axes import Axis
from segcore.core.image import Image
from segcore.core.raster import Raster
from segcore.io.images import open_image
from segcore.io.writers.geojson import write_polygons
from segcore.io.writers.geopackage import write_geopackage
from segcore.io.writers.labels import write_labels
from segcore.io.writers.overlays import write_overlay
from segcore.io.writers.tables import write_graph, write_measurements

EXPORTS = [write_graph, write_labels, write_measurements, write_overlay, write_polygons]


def test_graph_has_measurements_and_border_lengths(path, monkeypatch):
    monkeypatch.setattr(label_maps, "WINDOW_SIZE", 2)
    regions = np.array([[1, 1, 2, 0, 4], [3, 3, 2, 0, 4]], np.int32)
    write_graph(
        path,
        create_measured_layer(Raster(regions[..., None] * 10, regions > 0, rgb=False), regions),
    )
    actual = nx.read_graphml(path, node_type=int)
    assert sorted(actual.edges(data="border_px")) == [(1, 2, 1), (1, 3, 2), (2, 3, 1)]
    assert dict(actual.nodes(data="mean_1")) == {1: 10, 2: 20, 3: 30, 4: 40}


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 70_000), (5, 5)])
@pytest.mark.parametrize("region", [0, 1])
def test_degenerate_images_produce_exactly_one_file(path, export, shape, region):
    regions = np.full(shape, region, np.int32)
    export(
        path, create_measured_layer(Raster(np.zeros((*shape, 1)), regions > 0, rgb=False), regions)
    )
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_size > 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("export", EXPORTS)
def test_a_full_disk_raises(export):
    for raster in (RASTER, georeference_raster("EPSG:32633", ROTATED)):
        with pytest.raises(OSError, match="No space"):
            export(Path("/dev/full"), create_measured_layer(raster, LABELS))


def test_the_regions_are_measured_once_for_all_exports(path, monkeypatch):
    measure = Mock(wraps=region_table.compute_region_table)
    monkeypatch.setattr(region_table, "compute_region_table", measure)
    result = create_measured_layer(RASTER, LABELS)
    for export in EXPORTS:
        export(path, result)
    assert measure.call_count == 1


@pytest.mark.parametrize("count", [0, 2])
def test_background_has_no_row_polygon_or_node(path, count):
    objects = np.array([[0, 0, 0, 0], [1, 0, 2, 0]], np.int32) * bool(count)
    result = create_measured_layer(
        Raster(objects[..., None] + 5, None, False), objects, has_background=True
    )
    write_measurements(path, result)
    assert pd.read_csv(path)["mean_1"].tolist() == [6, 7][:count]
    write_polygons(path, result)
    assert [shape.area for shape in read_polygons(path)] == [1] * count
    write_graph(path, result)
    graph = nx.read_graphml(path)
    assert (len(graph.nodes), len(graph.edges)) == (count, 0)


@pytest.mark.parametrize("axes", ["TZYX", "QYX", "YX"])
def test_labels_keep_the_axes_and_the_calibration(tmp_path, path, axes):
    shape = {"TZYX": (2, 3), "QYX": (6,), "YX": ()}[axes]
    stack = np.reshape(
        [np.minimum(LABELS, n + 1) for n in range(math.prod(shape))], (*shape, 30, 40)
    )
    image = replace(
        Image.from_raster(replace(RASTER, pixel_size=(0.5, 0.25))),
        stack_axes=tuple(
            Axis(name, size, {"T": 60.0, "Z": 3.0}.get(name) if "Z" in axes else None)
            for name, size in zip(axes, shape, strict=False)
        ),
    )
    result = create_measured_layer(image, list(stack.reshape(-1, 30, 40)))
    write_labels(path, result)
    assert np.array_equal(tifffile.imread(path), stack)
    reopened = open_image(path)
    assert (reopened.axes.stack_sizes, reopened.axes.stack_spacing) == (
        image.axes.stack_sizes,
        image.axes.stack_spacing,
    )
    assert reopened.pixel_size == pytest.approx((0.5, 0.25))
    if axes == "TZYX":
        write_measurements(path, result)
        assert pd.read_csv(path).iloc[-1][["plane", "t", "z", "label"]].tolist() == [5, 1, 2, 6]
        write_graph(path, result)
        assert nx.read_graphml(path).nodes["5-6"]["z"] == 2
        write_polygons(path, result)
        assert json.loads(path.read_text())["features"][-1]["geometry"]["plane"]["t"] == 1
        write_overlay(path, result)
        assert PIL.Image.open(path).size == (3 * 48 - 8, 2 * 38 - 8)


@pytest.mark.parametrize("seed", range(12))
def test_random_labels_round_trip_at_any_window_size(path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(label_maps, "WINDOW_SIZE", int(rng.choice([3, 8, 16])))
    noise = gaussian_filter(rng.random((3, *rng.integers(15, 30, 2))), (0, *[seed % 2] * 2))
    regions = label(noise.argmax(axis=0), connectivity=2) if seed % 3 else noise.argmax(axis=0)
    result = create_measured_layer(None, regions.astype(np.int32))
    expected = regionprops_table(regions, properties=["solidity", "perimeter"])
    np.testing.assert_allclose(result.regions["solidity"], expected["solidity"])
    np.testing.assert_allclose(result.regions["perimeter_px"], expected["perimeter"])
    for simplify in (10, 0):
        write_polygons(path, result, simplify=simplify)
        shapes = read_polygons(path)
        assert shapely.is_valid(shapes).all()
        assert shapely.coverage_is_valid(shapes)
    rasterised = features.rasterize(
        zip(shapes, result.regions["label"], strict=True), regions.shape
    )
    assert np.array_equal(rasterised, regions)


@pytest.mark.parametrize("export", [*EXPORTS, write_geopackage])
def test_output_is_identical_at_any_thread_count(tmp_path, monkeypatch, export):
    monkeypatch.setattr(label_maps, "WINDOW_SIZE", 256)
    regions = LABELS.repeat(10, axis=0).repeat(15, axis=1)
    raster = georeference_raster("EPSG:32633", ROTATED, Raster(regions[..., None] % 7, None, False))
    for count in (1, 3):
        with parallel.set_thread_count(count):
            export(tmp_path / str(count), create_measured_layer(raster, regions))
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_text_columns_are_escaped_in_every_plane(path):
    image = replace(Image.from_raster(RASTER), stack_axes=(Axis("T", 2),))
    names = [np.array(["<a>", "%s"]), np.array(["b & c", "d"])]
    stack = create_measured_layer(image, [NESTED, NESTED]).with_columns(
        *({"class_name": n} for n in names)
    )
    write_graph(path, stack)
    actual = nx.read_graphml(path).nodes(data="class_name")
    assert dict(actual) == {"0-1": "<a>", "0-2": "%s", "1-1": "b & c", "1-2": "d"}
