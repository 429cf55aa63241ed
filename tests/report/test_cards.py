"""The gallery: zoom, tooltips and the candidate slider, by mouse, keyboard and touch."""

import base64
import io
import re
import shlex

import numpy as np
from PIL import Image
from skimage import data

import segcore
from segcore.methods.model_based.settings import WEIGHTS_DIRECTORY

YELLOW, MAGENTA = [255, 235, 0], [255, 60, 220]
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


def read_canvas(panel):
    panel.page.evaluate("new Promise(requestAnimationFrame)")
    url = panel.locator("canvas").evaluate("canvas => canvas.toDataURL()")
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"))


def find_outline_columns(panel, colour=YELLOW):
    """Return the columns at which the canvas's middle row has `colour`."""
    rgb = read_canvas(panel)
    return np.flatnonzero((rgb[len(rgb) // 2] == colour).all(axis=1))


def find_card(page, name):
    card = page.locator("article").filter(has=page.get_by_role("heading", name=name))
    card.scroll_into_view_if_needed()
    return card


def test_slider_shows_each_candidate_with_its_score_and_option(stripes_output, page_loader):
    page = page_loader(stripes_output / "report.html")
    panel = page.locator("[data-method=theirs]").first

    def assert_candidate(region_count, level):
        assert len(find_outline_columns(panel)) == region_count - 1
        text = panel.inner_text()
        assert f"{region_count} regions" in text
        assert f"Covering {1 / region_count + 1e-9:.2f}" in text
        assert f'--config "variants={{theirs: {{level: {level}}}}}"' in text

    assert_candidate(4, 2)
    panel.get_by_role("slider").press("ArrowRight")
    assert_candidate(2, 3)
    panel.locator(".track").click(position={"x": 2, "y": 10})
    assert_candidate(8, 1)
    panel.get_by_text("Reset to the result").click()
    assert_candidate(4, 2)
    # The selection criterion is omitted, since it is only the distance from `level`.
    assert panel.locator(".legend span").all_inner_texts() == ["count", "Covering"]


def test_rerun_with_displayed_option_selects_displayed_candidate(tmp_path, cli_runner, page_loader):
    coins = data.coins()[100:260, 20:220]
    for directory, content in {"images": coins, "truth": coins // 128}.items():
        (tmp_path / directory).mkdir()
        Image.fromarray(content).save(tmp_path / directory / "coins.png")
    variants = {
        "few": {"method": "learned", "regions": 3, "min_size": 400},
        "grid": {"method": "learned", "grid": {"detail": [0.4]}},
        "wide": {"method": "redundancy", "delta1": [6, 9.6], "delta2": [0, 9]},
    }
    methods = ["learned", "objects", "gest", "pmcfa", "redundancy", *variants]
    # The default model is sure of every coin, so its candidates would not differ.
    objects = {"min_size": 900, "model": str(WEIGHTS_DIRECTORY / "watershed.npz")}
    settings = {"methods": methods, "variants": variants, "objects": objects}
    scoring = {"ground_truth": "truth", "evaluation": {"boundaries": "none"}}
    output = cli_runner(tmp_path, settings | scoring)
    page, options, expected = page_loader(output / "report.html"), [], []
    assert "selection criterion" not in page.inner_text("[data-method=learned]")
    curves = page.locator("[data-method=wide] .legend span").all_inner_texts()
    assert {"selection criterion", "VI to ground truth"} < {*curves}
    for name, result in segcore.open_run(output).results("coins.png").items():
        counts = result.candidates.region_counts
        index = int(np.argmax(np.abs(counts - result.labels.max()) * (counts < 100)))
        panel = page.locator(f"[data-method='{name}']")
        panel.get_by_role("slider").fill(str(index))
        assert panel.locator(".caption").inner_text().split()[0] == str(counts[index])
        assert counts[index] != result.labels.max(), name
        options += shlex.split(panel.locator("code").inner_text())
        expected.append(result.candidates[index])
    rerun_results = segcore.open_run(cli_runner(tmp_path, settings, *options)).results("coins.png")
    for (name, result), labels in zip(rerun_results.items(), expected, strict=True):
        assert result.labels.max() == labels.max(), name
        assert np.array_equal(result.selection.lookup[result.candidates.base], labels), name


def test_zoom_and_pan_are_synchronised_across_panels(stripes_output, page_loader):
    page = page_loader(stripes_output / "report.html")
    card = find_card(page, "b/other.png")
    ground_truth, result = card.locator(".ground-truth"), card.locator("[data-method=theirs]")
    before = find_outline_columns(result)
    result.locator(".frame").hover()
    page.mouse.wheel(0, -1)  # scrolls the page
    assert np.array_equal(find_outline_columns(result), before)
    result.locator(".frame").dblclick()
    page.mouse.down()
    page.mouse.move(*(result.bounding_box()[axis] + 90 for axis in "xy"))
    page.mouse.up()
    after = find_outline_columns(result)
    assert len(after) == 2 and abs(np.diff(after)[0] - 2 * np.diff(before)[0]) <= 2
    assert np.array_equal(find_outline_columns(ground_truth, MAGENTA), after)
    page.get_by_label("Overlay the ground truth").check()
    assert np.array_equal(find_outline_columns(result, MAGENTA) + 1, find_outline_columns(result))


def test_tooltip_shows_measurements_and_class(wells_output, page_loader):
    page = page_loader(wells_output / "report.html")
    panel = find_card(page, "treated/small.png").locator(".result")
    frame = panel.locator(".frame")
    red, _, blue = read_canvas(panel).astype(int).transpose(2, 0, 1)
    row, column = np.argwhere(red > blue + 50).min(axis=0) + 5  # the first square of class 1
    frame.hover(position={"x": int(column), "y": int(row)})
    tooltip = " ".join(page.inner_text("#tooltip").split())
    assert tooltip.startswith("Label 2 Class Class 1")
    assert "Area, µm² 64 Diameter, µm 9.03" in tooltip and tooltip.endswith("Mean of band 1 100")


def test_stack_has_plane_views_and_large_image_has_crops(large_output, page_loader):
    page = page_loader(large_output / "report.html")
    stack, strip = find_card(page, "stack.tif"), find_card(page, "strip.png")
    assert stack.locator(".result .caption").inner_text() == "9 in view"
    assert stack.locator(".slider").is_hidden()
    stack.get_by_label("Plane 0").check()
    assert stack.locator(".result .caption").inner_text() == "3 in view"
    assert stack.locator(".slider").is_visible()
    strip.get_by_label("Typical crop").check()
    first, last = map(int, re.search(r"columns (\d+)–(\d+)", strip.inner_text()).groups())
    assert first < 6048 < last == first + 511
    assert len(find_outline_columns(strip.locator(".result"))) == 6
    assert not page.locator(".links a").count()  # nothing was exported


def test_all_controls_are_keyboard_accessible(stripes_output, page_loader):
    page = page_loader(stripes_output / "report.html")
    page.evaluate("addEventListener('focusin', ({target}) => target.dataset.reached = 1)")
    controls = ":is(a, button, select, summary, .frame, input:not([type=radio]), input:checked)"
    for _ in range(page.locator(f"{controls}:visible").count()):
        page.keyboard.press("Tab")
    unreached = page.locator(f"{controls}:visible:not([data-reached])")
    assert not unreached.evaluate_all("unreached => unreached.map(control => control.outerHTML)")
    panel = page.locator("[data-method=theirs]").first
    for key in ["+", "+", *["Shift+ArrowRight"] * 16]:
        panel.locator(".frame").press(key)
    assert page.inner_text("#tooltip b") == "4"


def test_mobile_layout_fits_and_vertical_swipe_does_not_move_slider(stripes_output, page_loader):
    page = page_loader(stripes_output / "report.html", **PHONE)
    right_edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(page.locator("td, .frame, .chart").evaluate_all(right_edges)) <= 360
    track, devtools_session = page.locator(".track").first, page.context.new_cdp_session(page)

    def swipe_track(step_x, step_y):
        track.evaluate("track => track.scrollIntoView({block: 'center'})")
        x, y = (track.bounding_box()[axis] + 12 for axis in "xy")
        for step, event_type in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
            point = {"x": x + step * step_x, "y": y + step * step_y}
            touch = {"type": event_type, "touchPoints": [] if event_type == "touchEnd" else [point]}
            devtools_session.send("Input.dispatchTouchEvent", touch)
        return track.locator("input").input_value()

    assert (swipe_track(20, 1), swipe_track(1, -30)) == ("2", "2")


def test_printing_redraws_all_cards_and_omits_file_links(wells_output, page_loader):
    page = page_loader(wells_output / "report.html", viewport={"width": 900, "height": 300})
    page.get_by_label("Outlines").check()
    pdf = page.pdf()
    outlined = [
        (read_canvas(panel) == YELLOW).all(axis=2).any() for panel in page.locator(".result").all()
    ]
    assert outlined.count(False) == 1 and len(outlined) == 14
    assert b"/Image" in pdf and b"file:" not in pdf
