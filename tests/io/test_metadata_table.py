import openpyxl
import pytest

from segcore.core.errors import UsageError
from segcore.io.metadata_table import build_row_key, read_metadata_table

EXPECTED = {"A1": ["µ drug", "0.5"], "B10": ["µ drug", "10"]}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("well,drug,dose\nA01,µ drug,0.5\nB10,µ drug,10\n", "utf-8"),
        ("Well;drug;dose\r\nA1;µ drug;0,5\r\nb10;µ drug;10\r\n;;\r\n", "cp1252"),
        ('Well\n\n"WELL ", drug, dose,\nA01, µ drug, 0.5,\nB10, µ drug, 10,\n', "utf-8-sig"),
        ("drug\twell\tdose\nµ drug\tA 01\t0.5\nµ drug\tB010\t10\n", "utf-16"),
    ],
)
def test_text_as_spreadsheets_save_it(tmp_path, text, encoding):
    (tmp_path / "plate.csv").write_bytes(text.encode(encoding))
    table = read_metadata_table(tmp_path / "plate.csv", ["well", "site"])
    assert (table.key_columns, table.value_columns) == (["well"], ["drug", "dose"])
    assert table.rows == EXPECTED


def test_workbook_with_a_title_sheet_merged_cells_and_distant_formatting(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in ["Well", "drug", "dose"], ["A1", "µ drug", 0.5], ["B10", None, 10.0]:
        sheet.append(row)
    sheet.merge_cells("B2:B3")
    sheet.merge_cells("F7:G9")  # empty
    sheet["E2"] = "a comment without a heading"
    sheet["Z1048576"].number_format = "0.0"
    workbook.save(tmp_path / "plate.xlsx")
    assert read_metadata_table(tmp_path / "plate.xlsx", ["well"]).rows == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "well,drug\nA1,x\nA01,y\n", "row 3 repeats A01"),
        ("a.csv", ",1,2\nA,x,y\n", "no row has a heading"),
        ("a.csv", "well,dose\nA1,0,5\n", "row 2 has more cells"),
        ("a.csv", "well,dose,dose\nA1,1,2\n", "two columns"),
        ("a.xlsx", "well,dose\n", "not a zip file"),
    ],
)
def test_ambiguous_tables_are_rejected(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        read_metadata_table(tmp_path / name, ["well"])


def test_only_leading_zeros_are_ignored():
    assert build_row_key(["a010", "00"]) == "A10 0"
    assert build_row_key(["0.05", "01,05", "p.01"]) == "0.05 1,05 P.1"
