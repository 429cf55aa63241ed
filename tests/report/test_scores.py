"""The report of a run with ground truth."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from scipy.ndimage import maximum_filter

import segcore
from segcore.report.page import write_report
from segcore.report.ranking import compute_bootstrap_interval, rank_methods


def render_summary(run, directory):
    write_report(run, directory / "report.html")
    summary = re.search(r"<h1>.*?</p>", (directory / "report.html").read_text("utf-8"), re.DOTALL)
    return " ".join(re.sub("<.*?>", "", summary[0]).split())


def test_headline_names_best_method_and_image_names_are_escaped(
    stripes_output, stripe_image_names, page_loader
):
    page = page_loader(stripes_output / "report.html")
    assert page.inner_text("h1") == "theirs performed best, with a covering of 0.583"
    assert "leads finest by 0.292" in page.inner_text(".subtitle")
    assert page.locator("article h3").all_inner_texts() == [
        *stripe_image_names,
        "b/wrong_shape.png",
    ]
    assert page.locator("#directory-scores tbody th").all_inner_texts() == ["a/", "b/"]
    assert page.locator(".sweep").count() == 1


@pytest.mark.parametrize(
    ("image_scores", "headline"),
    [
        ([0.1, 0.1, 0.6], "Neither theirs nor finest is clearly better"),
        ([0.2, 0.3, 0.9], "theirs scored highest, with a covering of 0.583"),
        ([0.4, 0.4, 0.4], "Neither theirs nor finest is clearly better"),
    ],
)
def test_headline_reflects_paired_comparison(stripes_output, tmp_path, image_scores, headline):
    run = segcore.open_run(stripes_output)
    rows = run.per_image.dropna(subset="covering")
    run.per_image.loc[rows.index, "covering"] = np.column_stack([image_scores, [0.4] * 3]).ravel()
    text = render_summary(run, tmp_path)
    assert text.startswith(headline)
    assert "by −" not in text


@pytest.mark.parametrize(
    ("overrides", "headline"),
    [
        ({"covering": 0.583}, "theirs and finest are tied"),
        ({"covering": 0.9, "scored": 1}, "theirs reached a covering of 0.583"),
    ],
)
def test_tie_requires_equal_scores_on_comparable_images(
    stripes_output, tmp_path, overrides, headline
):
    run = segcore.open_run(stripes_output)
    run.scores.loc[run.scores["method"] == "finest", [*overrides]] = [*overrides.values()]
    assert render_summary(run, tmp_path).startswith(headline)


def test_object_ground_truth_ranks_by_f1(tmp_path, cli_runner, page_loader):
    spots = np.kron(np.arange(1, 10).reshape(3, 3), np.pad(np.ones((4, 4)), 10))
    wide = maximum_filter(spots, 2)
    wide[:24, :24] = 1  # one large error, which lowers covering more than an empty result does
    label_maps = {"images": spots * 20, "truth": spots, "wide": wide, "blank": 0 * spots}
    for directory, labels in label_maps.items():
        (tmp_path / directory).mkdir()
        for name, content in (("spots.png", labels), ("empty.png", 0 * labels)):
            Image.fromarray(content.astype(np.uint8)).save(tmp_path / directory / name)
    variants = {name: {"from": name} for name in ("blank", "wide")}
    output = cli_runner(
        tmp_path, {"ground_truth": "truth", "methods": [*variants], "variants": variants}
    )
    assert segcore.open_run(output).scores.set_index("method")["covering"].idxmax() == "blank"
    page = page_loader(output / "report.html")
    assert page.inner_text("h1") == "wide scored highest, with an F1 of 0.889"
    assert page.locator(".ground-truth .caption").all_inner_texts() == ["9 objects", "0 objects"]
    assert "F1 0.89" in page.locator("[data-method=wide]").first.inner_text()
    for row in segcore.open_run(output).per_image.to_dict("records"):
        exported = output / "labels" / row["method"] / f"{row['image']}.tif"
        scores = segcore.evaluate(exported, tmp_path / "truth" / row["image"])
        assert scores == pytest.approx({name: row[name] for name in scores}, rel=1e-5)


def test_scores_on_training_images_are_marked(stripes_output, tmp_path):
    run = segcore.open_run(stripes_output)
    assert "†" not in (stripes_output / "report.html").read_text(encoding="utf-8")
    run.per_image.loc[0, "fitted_on"] = True
    write_report(run, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("fitted on this image") == 1


@pytest.mark.parametrize("count", [30, 3000])
def test_bootstrap_interval_agrees_with_scipy(count):
    values = np.random.default_rng(0).exponential(size=count)
    expected = stats.bootstrap(
        [values], np.mean, n_resamples=2000, method="percentile", random_state=0
    )
    tolerance = 0.3 * expected.standard_error
    assert compute_bootstrap_interval(values) == pytest.approx(
        expected.confidence_interval, abs=tolerance
    )


def test_a_method_scored_on_few_images_cannot_rank_first():
    scores = pd.DataFrame({"method": [*"abc"], "scored": [3, 99, 100], "covering": [0.9, 0.6, 0.5]})
    assert rank_methods(scores, "covering")["method"].tolist() == [*"bca"]
