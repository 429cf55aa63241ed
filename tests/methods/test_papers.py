"""The papers' settings in benchmarks/papers.yaml, and the valid ranges of their methods."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from skimage import color, data

import segcore
from segcore.core.errors import UsageError
from segcore.core.raster import Raster
from segcore.methods.felzenszwalb.settings import FelzenszwalbSettings
from segcore.methods.gest.settings import GestSettings
from segcore.methods.pmcfa.settings import PmcfaSettings
from segcore.methods.redundancy.settings import RedundancySettings
from segcore.preprocessing.working_image import prepare_image

PAPER_CONFIG = yaml.safe_load((Path(__file__).parents[2] / "benchmarks/papers.yaml").read_text())
SETTINGS = [
    (method.__name__.lower().removesuffix("settings"), name)
    for method in (GestSettings, RedundancySettings, PmcfaSettings, FelzenszwalbSettings)
    for name in method.model_fields
]


def segment_with_paper_settings(method, pixels, **settings):
    settings |= {"intensity_range": PAPER_CONFIG["intensity_range"]}
    return segcore.segment(pixels, method, **PAPER_CONFIG[method] | settings)


def create_grey_stripes(*values):
    return np.array([values], np.uint8).repeat(32, 0).repeat(32, 1)


def test_paper_intensity_range_gives_cie_lab():
    pixels = data.astronaut()[::4, ::4] // 2 + 40
    image = prepare_image(
        Raster(pixels, None, True), intensity_range=PAPER_CONFIG["intensity_range"]
    )
    assert np.abs(image.channels.transpose(1, 2, 0) - color.rgb2lab(pixels)).max() < 0.1


@pytest.mark.parametrize(("delta1", "expected"), [(1.4, [1, 2, 3]), (1.8, [1, 1, 2])])
def test_redundancy_thresholds_are_in_lab_units(delta1, expected):
    # These greys have a lightness of 42.4, 44.0 and 50.4.
    labels = segment_with_paper_settings(
        "redundancy", create_grey_stripes(100, 104, 120), delta1=[delta1, delta1]
    )
    assert np.array_equal(labels, create_grey_stripes(*expected))


def test_gest_clusters_may_be_disconnected():
    pytest.importorskip("gensim")
    labels = segment_with_paper_settings(
        "gest", create_grey_stripes(60, 200, 60), k=2, features="colour"
    )
    assert np.array_equal(labels, create_grey_stripes(1, 2, 1))


@pytest.mark.parametrize(("method", "name"), SETTINGS)
def test_out_of_range_settings_are_rejected_by_name(method, name):
    limit = 10**8 if name == "min_size" else 10**6
    for value in limit, -limit, float("inf"), [0, limit], [limit]:
        with pytest.raises(UsageError, match=rf"{method}\.{name}"):
            segcore.segment(np.zeros((4, 4)), method, **{name: value})
