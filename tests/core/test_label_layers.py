from dataclasses import replace
from unittest.mock import Mock

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import tifffile

from segcore.analysis.measurement import region_table
from segcore.analysis.measurement.region_table import measure_layer
from segcore.core.axes import Axes, Axis
from segcore.core.labels import create_label_layer
from segcore.core.lazy_sequence import LazySequence
from segcore.io.images import open_image
from segcore.io.imported_labels import read_segmentation
from segcore.io.sources import ImageSource
from segcore.io.writers.labels import write_labels
from segcore.io.writers.tables import write_graph, write_measurements

# Two volumes of two planes. In the first, label 1 runs through both planes.
VOLUMES = np.array([[[[1, 1, 0]], [[1, 2, 2]]], [[[0, 0, 0]], [[0, 1, 0]]]], np.int32)


def create_stack_layer(labels=VOLUMES, axes="TZYX", **options):
    image = open_image(ImageSource(labels.astype(np.uint8), axes=axes))
    return create_label_layer(list(labels.reshape(-1, 1, 3)), image, has_background=True, **options)


def test_axes_report_names_shape_spacing_and_units():
    axes = Axes.from_plane_shape((4, 5), (0.5, 0.25), [Axis("T", 2, 60), Axis("Z", 3)])
    assert (axes.names, axes.shape, axes.plane_count) == ("TZYX", (2, 3, 4, 5), 6)
    assert axes.spacing == {"T": 60, "Y": 0.5, "X": 0.25}
    assert [axis.unit for axis in axes] == ["s", "um", "um", "um"]
    assert axes.locate_plane(5) == {"T": 1, "Z": 2}
    assert axes.group_planes("Z").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert axes.group_planes("T").tolist() == [[0, 3], [1, 4], [2, 5]]


def test_each_plane_is_a_frame_if_z_is_a_batch_axis():
    layer = measure_layer(create_stack_layer())
    assert [frame.region_count for frame in layer.iter_frames()] == [1, 2, 0, 1]
    columns = [layer.regions[name].tolist() for name in ("plane", "t", "z", "label", "area_px")]
    assert columns == [[0, 1, 1, 3], [0, 0, 0, 1], [0, 1, 1, 1], [1, 1, 2, 1], [2, 1, 2, 1]]


@pytest.mark.parametrize(
    ("labels", "axes", "expected_frames"),
    [(VOLUMES, "TZYX", [0, 0, 1, 1]), (VOLUMES.swapaxes(0, 1), "ZTYX", [0, 1, 0, 1])],
)
def test_volume_has_one_numbering_through_its_planes(labels, axes, expected_frames):
    layer = create_stack_layer(labels, axes, spatial_axes="ZYX")
    assert [plane.frame.index for plane in layer.iter_planes()] == expected_frames
    frames = [(frame.position, frame.region_count) for frame in layer.iter_frames()]
    assert frames == [({"t": 0}, 2), ({"t": 1}, 1)]


def test_writers_give_one_row_and_one_node_per_object_of_a_volume(tmp_path):
    tables = [
        {"t": np.full(count, t), "label": np.arange(count) + 1} for t, count in enumerate((2, 1))
    ]
    layer = create_stack_layer(spatial_axes="ZYX").with_tables(tables)
    write_labels(tmp_path / "labels.tif", layer)
    write_measurements(tmp_path / "table.csv", layer)
    write_graph(tmp_path / "graph.graphml", layer)
    assert np.array_equal(tifffile.imread(tmp_path / "labels.tif").ravel(), VOLUMES.ravel())
    assert pd.read_csv(tmp_path / "table.csv").to_numpy().tolist() == [[0, 1], [0, 2], [1, 1]]
    graph = nx.read_graphml(tmp_path / "graph.graphml")
    assert list(graph) == ["0-1", "0-2", "1-1"]
    assert list(graph.edges(data="border_px")) == [("0-1", "0-2", 2)]  # one along X, one along Z


def test_layer_with_a_shared_numbering_has_rows_for_absent_labels():
    nuclei = create_label_layer(np.array([[1, 2, 3]], np.int32))
    foci = replace(nuclei, name="foci", label_maps=[np.array([[0, 2, 0]])], region_counts=[3])
    table = measure_layer(foci).regions
    assert (table["area_px"].tolist(), table["touches_edge"].tolist()) == ([0, 1, 0], [0, 1, 0])


@pytest.mark.parametrize(("max_bytes", "expected_count"), [(2**20, 4), (0, 8)])
def test_tables_are_computed_lazily_and_cached_up_to_the_limit(
    monkeypatch, max_bytes, expected_count
):
    spy = Mock(wraps=region_table.compute_region_table)
    monkeypatch.setattr(region_table, "compute_region_table", spy)
    monkeypatch.setattr(region_table, "MAX_CACHED_TABLE_BYTES", max_bytes)
    layer = measure_layer(create_stack_layer())
    extended = layer.with_columns(*({"class": np.ones(count)} for count in (1, 2, 0, 1)))
    assert spy.call_count == 0
    assert extended.regions.keys() - layer.regions.keys() == {"class"}
    assert spy.call_count == expected_count


def test_planes_are_read_only_on_access():
    read_plane = Mock(return_value=VOLUMES[0, 1])
    layer = create_label_layer(LazySequence(4, read_plane), create_stack_layer().image)
    assert [plane.position["plane"] for plane in layer.iter_planes()] == [0, 1, 2, 3]
    assert layer.get_plane(2).max_label == 2
    read_plane.assert_called_once_with(2)


@pytest.mark.parametrize("nodata", [np.nan, -9999])
def test_intensities_exclude_the_nodata_that_imported_labels_cover(tmp_path, nodata):
    tifffile.imwrite(tmp_path / "labels.tif", np.array([[1, 1, 1, 2]], np.uint8))
    image = open_image(np.array([[2, 4, nodata, nodata]], np.float32), nodata=-9999)
    table = measure_layer(read_segmentation(tmp_path / "labels.tif", image)).regions
    actual = [table[name] for name in ("area_px", "mean_1", "min_1", "sum_1")]
    np.testing.assert_array_equal(actual, [[3, 1], [3, np.nan], [2, np.nan], [6, 0]])
