import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from skimage import data

import segcore

COINS = data.coins()[:200, :260]


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("objects", {"detail": 0.1}),
        ("objects", {"min_size": 1500}),
        ("learned", {"detail": 0.9}),
        ("learned", {"regions": 7}),
        ("redundancy", {}),
    ],
)
def test_select_labels_equals_segment_and_runs_no_network(method, settings, monkeypatch):
    expected = segcore.segment(COINS, method, tile_size=128, **settings)
    prediction = segcore.Segmenter(method, tile_size=128).predict(COINS)
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", None)
    assert np.array_equal(prediction.select_labels(**settings), expected)


def test_an_override_does_not_persist():
    prediction = segcore.Segmenter(regions=9).predict(COINS)
    assert prediction.select_labels(regions=3).max() == 3
    assert prediction.select_labels().max() == 9


def test_select_labels_rejects_a_setting_that_changes_the_candidates():
    prediction = segcore.Segmenter("objects").predict(COINS)
    with pytest.raises(segcore.UsageError, match=r"region_size=10.*predict again"):
        prediction.select_labels(region_size=10)
    with pytest.raises(segcore.UsageError, match="Did you mean 'detail'"):
        prediction.select_labels(details=1)


@pytest.mark.parametrize("method", ["objects", "learned"])
def test_labels_do_not_depend_on_the_core_count(method):
    one, three = (segcore.segment(COINS, method, tile_size=64, cores=count) for count in (1, 3))
    assert np.array_equal(one, three)


@pytest.mark.parametrize(("method", "total"), [("objects", 3), ("felzenszwalb", 1)])
def test_progress_counts_from_zero_to_the_total(method, total):
    image, axes = (np.stack([COINS] * total), "TYX") if total > 1 else (COINS, None)
    calls = []
    segcore.segment(image, method, axes=axes, progress=lambda *call: calls.append(call))
    assert calls == [(completed, total) for completed in range(total + 1)]


def test_an_exception_in_the_callback_cancels_the_prediction():
    def cancel(completed, total):
        if completed == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        segcore.Segmenter("objects", cores=2, tile_size=64).predict(COINS, progress=cancel)


def test_typed_settings_select_the_method():
    segmenter = segcore.Segmenter(segcore.LearnedSettings(regions=5), seed=3)
    assert (segmenter.settings.regions, segmenter.image_settings.seed) == (5, 3)
    assert segmenter.predict(COINS).select_labels().max() == 5


@pytest.mark.parametrize("settings", [{"cores": 0}, {"cores": "many"}, {"model": "missing.npz"}])
def test_the_constructor_rejects_invalid_settings(settings):
    with pytest.raises(segcore.UsageError, match=next(iter(settings))):
        segcore.Segmenter("objects", **settings)


def test_public_names_are_imported_on_first_use():
    script = """
import sys, segcore
assert "numpy" not in sys.modules
assert all(getattr(segcore, name) for name in segcore.__all__)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
