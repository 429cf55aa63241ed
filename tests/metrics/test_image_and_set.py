import json

import numpy as np
import pytest

import segcore
from segcore.core.candidates import Candidates
from segcore.core.errors import DataError
from segcore.core.labels import create_label_layer
from segcore.core.raster import Raster
from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.metrics.dataset import (
    compute_level_curves,
    create_accumulator,
    sum_accumulators,
    summarise_scores,
)
from segcore.metrics.image import score_plane

STRIPES = np.tile(np.arange(1, 5, dtype=np.int32).repeat(10), (20, 1))
LOOKUPS = np.array([[0, 1, 2, 3, 4], [0, 1, 1, 2, 2], [0, 1, 1, 1, 1]], np.int32)
SWEEP = Candidates(STRIPES, LOOKUPS, np.array([4, 2, 1]))


def score_stripes(*ground_truths, candidates=SWEEP):
    ground_truth = read_ground_truth(*ground_truths, void=0)
    return score_plane(
        create_label_layer(SWEEP[0]).get_plane(0), candidates, ground_truth, boundaries="sweep"
    )


@pytest.mark.parametrize("labels", [SWEEP[0], SWEEP[2]], ids=["stripes", "one region"])
def test_ground_truth_scores_perfectly(labels):
    assert segcore.evaluate(labels, labels[None]) == {
        **dict.fromkeys(("pri", "covering", "boundary_precision", "boundary_recall"), 1),
        **{"boundary_f": 1, "vi": 0, "cs": 100, "ca": 100, "co": 100},
        **{"f1": 1, "precision": 1, "recall": 1, "count_error": 0},
    }


def test_a_size_mismatch_names_both_sizes():
    with pytest.raises(DataError, match=r"40×20 .* 20×40.*transposed"):
        segcore.evaluate(STRIPES, STRIPES.T[None])


@pytest.mark.parametrize("max_snapped_pixels", [10**6, 0])
@pytest.mark.parametrize("has_nodata_row", [False, True])
def test_candidates_are_scored_at_full_size(monkeypatch, has_nodata_row, max_snapped_pixels):
    monkeypatch.setattr("segcore.metrics.image.MAX_SNAPPED_PIXELS", max_snapped_pixels)
    full = STRIPES.repeat(4, axis=0).repeat(4, axis=1)
    valid = np.ones(full.shape, bool)
    valid[41] = not has_nodata_row
    raster = Raster(
        (60 * full[..., None]).astype(np.uint8), valid if has_nodata_row else None, False
    )
    ground_truth = read_ground_truth(LOOKUPS[1][full])
    scores = score_plane(
        create_label_layer(full * valid, raster).get_plane(0),
        SWEEP,
        ground_truth,
        boundaries="none",
    )
    assert scores.compute_curves()["covering"] == pytest.approx([0.5, 1, 0.5])
    assert "boundary_f" not in scores.to_row()


def test_oracle_selects_a_level_per_dataset_or_per_image():
    row = summarise_scores(
        sum_accumulators(
            [
                create_accumulator(score_stripes(SWEEP[0])),
                create_accumulator(score_stripes(SWEEP[1], SWEEP[1])),
            ]
        )
    )
    assert row["vi"] == pytest.approx(0.5)
    assert row["covering"] == pytest.approx((1 + 0.5 + 0.5) / 3)
    assert row["oracle_ods_covering"] == pytest.approx((0.5 + 1 + 1) / 3)
    assert row["oracle_ods_covering_level"] == 2
    assert row["oracle_ois_covering"] == row["oracle_ois_boundary_f"] == 1
    assert row["oracle_vi_at_ois_pri"] == 0


def test_accumulators_sum_through_json_and_skip_unlabelled_images():
    parts = [
        create_accumulator(score_stripes(ground_truth))
        for ground_truth in (SWEEP[1], STRIPES * 0, SWEEP[2])
    ]
    stored = json.loads(json.dumps(sum_accumulators(parts[:2]), default=np.ndarray.tolist))
    assert summarise_scores(sum_accumulators([stored, parts[2]])) == summarise_scores(
        sum_accumulators(parts[::2])
    )
    assert np.isnan(list(score_stripes(STRIPES * 0).to_row().values())).all()


def test_a_shorter_sweep_repeats_its_last_candidate():
    short = Candidates(STRIPES, LOOKUPS[:2], SWEEP.levels[:2])
    curves = compute_level_curves(
        sum_accumulators(
            create_accumulator(score_stripes(SWEEP[1], candidates=candidates))
            for candidates in (short, SWEEP)
        )
    )
    assert curves["level"].tolist() == [4, 2, 1]
    assert curves["covering"] == pytest.approx([0.5, 1, 0.75])
