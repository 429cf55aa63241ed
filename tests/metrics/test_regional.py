import numpy as np
import pytest
from PIL import Image
from scipy.optimize import linear_sum_assignment
from skimage.metrics import variation_of_information
from sklearn.metrics import rand_score
from sklearn.metrics.cluster import contingency_matrix

import segcore
from segcore.metrics.regional import compute_regional_scores
from segcore.regions.overlaps import compute_overlaps


def score_labels(labels, *ground_truths):
    return segcore.evaluate(np.ma.masked_equal(labels, 0), ground_truths, void=0, boundaries=False)


def test_scores_match_a_hand_computed_case():
    scores = score_labels([[1, 1, 1, 2]], [[1, 1, 2, 2]])
    assert scores["pri"] == pytest.approx(3 / 6)
    assert scores["vi"] == pytest.approx(0.5 + 0.75 * (np.log2(3) - 2 / 3))
    assert scores["covering"] == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert (scores["cs"], scores["co"]) == (0, 75)


@pytest.mark.parametrize("seed", range(20))
def test_a_sweep_agrees_with_the_libraries(seed):
    rng = np.random.default_rng(seed)
    base = rng.integers(0, 30, (6, 5)).repeat(3, axis=0).repeat(4, axis=1)
    ground_truths = rng.integers(0, 7, (3, 9, 4)).repeat(2, axis=1).repeat(5, axis=2)
    lookups = np.array([[0, *rng.integers(1, count + 1, 29)] for count in (25, 6, 2)])
    scores = vars(compute_regional_scores(compute_overlaps(base, ground_truths), lookups))
    for index, lookup in enumerate(lookups):
        pairs = [(lookup[base][base * t > 0], t[base * t > 0]) for t in ground_truths]
        covered = 0
        for predicted, true in pairs:
            table = contingency_matrix(predicted, true)
            overlap = table / (table.sum(axis=1)[:, None] + table.sum(axis=0) - table)
            covered += overlap.max(axis=0) @ table.sum(axis=0)
        assert scores["pri"][index] == pytest.approx(np.mean([rand_score(*p) for p in pairs]))
        bits = [variation_of_information(*pair).sum() for pair in pairs]
        assert scores["vi"][index] == pytest.approx(np.mean(bits))
        assert scores["covering"][index] == pytest.approx(covered / sum(len(t) for _, t in pairs))


@pytest.mark.parametrize("seed", range(20))
def test_texture_scores_use_the_matching_of_least_difference(seed):
    rng = np.random.default_rng(seed)
    # Runs of very different lengths, so that some matches have no overlap and none tie.
    predicted, true = (
        np.searchsorted(np.sort(rng.random(rng.integers(2, 9))) ** 3, np.linspace(0, 1, 50_000)) + 1
        for _ in range(2)
    )
    table = contingency_matrix(predicted, true)
    rows, columns = linear_sum_assignment(table.sum(1)[:, None] + table.sum(0) - 2 * table)
    assert score_labels(predicted[None], true[None])["co"] == pytest.approx(
        table[rows, columns].sum() / 500
    )


def test_one_pixel_is_perfect_and_no_pixel_is_unscored():
    assert score_labels([[1]], [[1]]) == {
        "pri": 1,
        "vi": 0,
        "covering": 1,
        "cs": 100,
        "ca": 100,
        "co": 100,
        **{"f1": 1, "precision": 1, "recall": 1, "count_error": 0},
    }
    assert np.isnan(list(score_labels([[0, 1]], [[1, 0]]).values())).all()


def test_many_regions_on_both_sides():
    y, x = np.mgrid[:600, :600]
    scores = score_labels(y // 2 * 300 + x // 2 + 1, y // 6 * 100 + x // 6 + 1)
    assert scores["vi"] == pytest.approx(np.log2(9))
    assert scores["covering"] == pytest.approx(1 / 9)
    assert scores["co"] == pytest.approx(100 / 9)


def test_published_texture_scores(test_data):
    def read_labels(path):
        return np.unique(Image.open(path).convert("L"), return_inverse=True)[1] + 1

    ground_truth = read_labels(test_data / "outex/gt.png")
    rows = [
        score_labels(read_labels(path), ground_truth)
        for path in test_data.glob("outex/published/PCA-MS/*.png")
    ]
    means = [round(np.mean([row[name] for row in rows]), 2) for name in ("cs", "ca", "co")]
    assert means == [80.6, 82.73, 89.24]
