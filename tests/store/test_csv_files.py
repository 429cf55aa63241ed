import codecs

import numpy as np
import pandas as pd
import pytest

from layers import create_measured_layer
from segcore.core.raster import Raster
from segcore.execution.jobs.summary import _get_class_name
from segcore.io.writers.tables import write_measurements
from segcore.store.region_table import write_regions
from segcore.store.tables import read_table, write_table

NAMES = ["NA", "None", "null", "nan", "007", "True", "µm", "=1", "'=1", "'t Veld", "-"]


def test_numbers_are_not_rounded(tmp_path):
    values = {"area_m2": [123456789.25, np.nan], "centroid_map_y": [6200123.456789, 1e-9]}
    write_table(tmp_path / "table.csv", pd.DataFrame(values))
    lines = (tmp_path / "table.csv").read_text("utf-8-sig").splitlines()
    assert lines[1:] == ["123456789.25,6200123.456789", ",1e-09"]


@pytest.mark.parametrize("column", ["image", "method", "class_name"])
@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(tmp_path, column, name):
    write_table(tmp_path / "table.csv", pd.DataFrame({column: [name], "area_px": [np.nan]}))
    table = read_table(tmp_path / "table.csv")
    assert table[column].tolist() == [name]
    assert table["area_px"].isna().all()


def test_every_writer_emits_one_byte_order_mark(tmp_path):
    labels = np.arange(1, len(NAMES) + 1, dtype=np.int32)[None]
    segmentation = create_measured_layer(
        Raster(labels[..., None].astype(np.uint8), None, False), labels
    )
    paths = [tmp_path / f"{name}.csv" for name in ("measurements", "regions", "table")]
    write_measurements(paths[0], segmentation.with_columns({"class_name": np.array(NAMES)}))
    write_regions(paths[1], [("NA", "m", paths[0]), ("None", "m", paths[0])])
    write_table(paths[2], pd.DataFrame({"image": ["a\rb"]}))
    for path in paths:
        assert path.read_bytes().rfind(codecs.BOM_UTF8) == 0
    regions = read_table(paths[1])
    assert regions["class_name"].tolist() == NAMES * 2
    assert regions["image"].unique().tolist() == ["NA", "None"]
    assert read_table(paths[2]).to_dict("list") == {"image": ["a\rb"]}


def test_a_table_without_a_byte_order_mark_is_read(tmp_path):
    (tmp_path / "table.csv").write_text("image,class_name,area_px\na.png,NA,NA\nb.png,,2\n")
    table = read_table(tmp_path / "table.csv").fillna({"class_name": "", "area_px": -1})
    assert table.to_numpy().tolist() == [["a.png", "NA", -1], ["b.png", "", 2]]


@pytest.mark.parametrize(
    ("cell", "expected"), [("'=1", "=1"), ("''=1", "'=1"), ("'t Veld", "'t Veld"), ("", "3")]
)
def test_the_summary_removes_only_the_formula_escape(cell, expected):
    assert _get_class_name({"class_name": cell, "class": "3"}) == expected
