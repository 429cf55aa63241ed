import numpy as np
import pytest

from segcore.methods.gest.appearance import TEXTURE_COLUMNS, build_appearance_graph
from segcore.methods.gest.contrast import compute_contrast, merge_low_contrast
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.graph import RegionGraph
from segcore.regions.labels import Superpixels

ROWS, COLUMNS = np.indices((60, 120))
STRIPE_LABELS = (COLUMNS // 30 + 1).astype(np.int32)


def build_stripe_graph(*channels):
    image = WorkingImage(np.array(channels, np.float32), STRIPE_LABELS > 0, len(channels) == 3, 1.0)
    return build_appearance_graph(image, Superpixels(STRIPE_LABELS))


def test_contrast_matches_the_documented_formula():
    # Two regions of equal area, with mean colours 100 apart and colour histograms that overlap by
    # half.
    regions = np.zeros((3, 7 + TEXTURE_COLUMNS), np.float32)
    regions[1, :8] = 100, 0, 0, 0, 50, 50, 0, 100
    regions[2, :8] = 100, 6000, 8000, 0, 0, 50, 50, 100
    border = 20 * np.array([[1, 0.5, 0.1, 4, 2]])
    region_term = ((0.55 + 0.5) * 0.5 * 0.1 * 4) ** 0.5 * (0.025 * 0.5 * 0.5 / 2) ** 0.25
    actual = compute_contrast(RegionGraph(np.array([[1, 2]]), regions, border))
    assert actual == pytest.approx([240 * region_term + 0.36 * 2**4 * 0.25**0.25], rel=1e-4)


def test_a_colour_between_two_bins_is_interpolated_linearly():
    regions = build_stripe_graph(np.full(STRIPE_LABELS.shape, 55)).regions
    assert regions[1, 4:-TEXTURE_COLUMNS] / regions[1, 0] == pytest.approx([0.8, 0.2], abs=1e-3)


@pytest.mark.parametrize(
    "channels",
    [
        [COLUMNS / 2 + 8 * (COLUMNS >= 60)],
        [50 + 20 * np.sin(np.where(COLUMNS >= 60, ROWS, COLUMNS) * np.pi / 3)],
        [50 + COLUMNS / 10, np.where(COLUMNS >= 60, 60, 50), np.full(STRIPE_LABELS.shape, 60)],
    ],
    ids=["weak edge in a ramp", "texture orientation", "two saturated reds"],
)
def test_merging_preserves_the_border_between_distinct_halves(channels):
    assert merge_low_contrast(build_stripe_graph(*channels), 4.25)[1:].tolist() == [1, 1, 2, 2]
