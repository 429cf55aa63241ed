"""The sections that need no ground truth: statistics, outliers, image table and failures."""

import shutil
from urllib.parse import unquote_to_bytes

import numpy as np
import pandas as pd
import pytest

import segcore
from segcore.report import diagnostics, gallery
from segcore.report.method_results import MethodResults
from segcore.report.page import write_report
from segcore.report.redaction import redact_paths


def read_table_cells(page, selector):
    rows = page.locator(f"{selector} tbody tr").all()
    return [[text.strip() for text in row.locator("th, td").all_inner_texts()] for row in rows]


def test_counts_sizes_and_classes_by_directory(wells_output, page_loader):
    page = page_loader(wells_output / "report.html")
    assert page.inner_text("h1") == "82 regions in 14 images"
    # A square of 20 µm has the area of a circle of 22.6, and one of 32 µm that of 36.1.
    assert "22.6 µm" in page.inner_text(".tiles")
    control, treated = read_table_cells(page, ".directories")
    assert control[:5] == ["control/", "7", "54", "7.71 ± 3.4", "22.6"]
    assert treated[:5] == ["treated/", "7", "28", "4 ± 0", "36.1"]
    assert [cell.split() for cell in (control[-1], treated[-1])] == [
        ["89%", "11%"],
        ["75%", "25%"],
    ]
    dim, bright = read_table_cells(page, ".classes")
    assert (dim[2:4], bright[2:4]) == (["81%", "69"], ["19%", "13"])


def test_outliers_within_their_directory_are_listed_first(wells_output, page_loader):
    page = page_loader(wells_output / "report.html")
    assert page.locator("article h3").all_inner_texts()[:2] == [
        "treated/small.png",
        "control/empty.png",
    ]
    small, empty = page.locator("article .reasons").all_inner_texts()
    assert small.startswith("Median diameter 9.03 µm (typically 36.1 µm)")
    assert empty == "No regions"


def test_per_image_statistics_match_region_measurements(wells_output):
    run = segcore.open_run(wells_output)
    row = run.per_image.set_index("image").loc["control/1.png"]
    assert row["area_share"] == pytest.approx(900 / 96**2, rel=1e-4)
    assert row["mean_intensity"] == pytest.approx((250 + 8 * 100) / 9, rel=1e-4)
    medians = run.regions.groupby("image")["equivalent_diameter_um"].median()
    assert row["median_diameter_um"] == pytest.approx(medians["control/1.png"], rel=1e-4)


def test_every_link_target_exists(stripes_output, page_loader):
    page = page_loader(stripes_output / "report.html")
    links = {a.get_attribute("href") for a in page.locator("a:not([href^='#'])").all()}
    paths = {stripes_output / unquote_to_bytes(link).decode() for link in links}
    assert {*stripes_output.glob("[lom]*/*/?/*.png.*")} < paths
    assert all(path.is_file() for path in paths)


def test_an_image_without_a_card_opens_from_its_overlay(wells_output, page_loader, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_CARDS", 1)
    write_report(segcore.open_run(wells_output), wells_output / "short.html")
    page = page_loader(wells_output / "short.html")
    page.get_by_role("link", name="Search").press("Enter")
    page.keyboard.type("TREAT 3")
    assert [row[0] for row in read_table_cells(page, "#image-table")] == ["treated/3.png"]
    page.keyboard.press("Enter")
    page.wait_for_selector("dialog .frame:focus")
    link = page.locator("dialog a", has_text="classes")
    assert link.get_attribute("href") == "classes/external/treated/3.png.tif"


def test_search_finds_any_of_100_000_images(wells_output, page_loader, monkeypatch):
    run, existing_name = segcore.open_run(wells_output), "control/1.png"
    names = [f"plate {n % 500}/{n}.png" for n in range(99_999)] + ["caf\udce9.png"]
    rows = run.per_image[run.per_image["image"] == existing_name]
    run.per_image = rows.iloc[[0] * len(names)].assign(image=np.array(names, object))
    run.classes = run.classes[:0]
    run.per_image.iloc[77_777, run.per_image.columns.get_loc("regions")] = 90
    results, get_export_path = run.results(existing_name), MethodResults.get_export_path
    run.results = lambda image: results
    monkeypatch.setattr(
        MethodResults,
        "get_export_path",
        lambda method, export_format, _: get_export_path(method, export_format, existing_name),
    )
    write_report(run, wells_output / "many.html")
    assert (wells_output / "many.html").stat().st_size < 1_000_000
    page = page_loader(wells_output / "many.html")
    assert page.inner_text("article h3") == "plate 277/77777.png"
    assert "random sample of 1,000 images" in page.inner_text("#statistics")
    for query, path in {"321.png": "plate%20321/321.png", "caf": "caf%e9.png"}.items():
        page.fill("#search", query)
        assert (
            page.get_attribute("#image-table .links a", "href") == f"overlays/external/{path}.jpg"
        )


def test_standalone_copy_has_a_date_and_no_broken_link_or_private_path(
    stripes_output, tmp_path, page_loader
):
    copy = shutil.copy(stripes_output / "report.html", tmp_path)
    text = (tmp_path / copy).read_text(encoding="utf-8")
    assert stripes_output.parent.name not in text
    assert str(stripes_output.parents[1]) not in text
    page = page_loader(tmp_path / copy)
    assert pd.Timestamp(page.get_attribute("time", "datetime")).year >= 2025
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
    assert page.is_visible(".standalone-notice")


def test_failures_have_remedies_and_skipped_files_are_listed(stripes_output, page_loader):
    page = page_loader(stripes_output / "report.html")
    rows = {(row[0], row[1]): row for row in read_table_cells(page, "#failures")}
    broken, wrong_shape = rows["<b>broken.png", "read"], rows["b/wrong_shape.png", "evaluate"]
    assert broken[3].startswith("Replace the file")
    assert wrong_shape[2].startswith("its ground truth, b/wrong_shape.png")
    assert "replace the ground truth" in wrong_shape[3]
    assert "notes.docx" in page.inner_text("#notes")


def test_remedy_in_error_message_overrides_default():
    cause, remedy = diagnostics.split_reason("read", "9 planes are above the limit; split the file")
    assert (cause, remedy) == ("9 planes are above the limit", "Split the file.")


def test_paths_are_redacted_to_their_last_component():
    text = "no file in /home/A Name/truth matches; see '/mnt/lab/x.log', ~/a/b.tif or day/1/c.png"
    expected = "no file in truth matches; see 'x.log', b.tif or day/1/c.png"
    assert redact_paths(text, ["/home/A Name/truth"]) == expected
