"""Every figure that Berkeley's MATLAB benchmark printed for its five sample images."""

import numpy as np
import pytest

from segcore.core.labels import create_label_layer
from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.io.imported_labels import read_candidates
from segcore.metrics.dataset import (
    compute_level_curves,
    create_accumulator,
    find_best_boundary_f,
    sum_accumulators,
    summarise_scores,
)
from segcore.metrics.image import score_plane

BOUNDARY = ("boundary_recall", "boundary_precision", "boundary_f")


@pytest.fixture(scope="module")
def image_scores(test_data):
    scores = []
    for path in sorted(test_data.glob("bsds-bench/segs/*.mat")):
        candidates = read_candidates(path)
        ground_truth = read_ground_truth(test_data / "bsds-bench/groundTruth" / path.name)
        scores.append(
            score_plane(
                create_label_layer(candidates[0]).get_plane(0),
                candidates,
                ground_truth,
                boundaries="sweep",
            )
        )
    return scores


@pytest.fixture
def assert_published(test_data):
    def assert_published(name, values):
        published = np.loadtxt(test_data / f"bsds-bench/expected/eval_{name}.txt")
        np.testing.assert_allclose(
            values, published, rtol=0, atol=0.002 if "bdry" in name else 5e-6
        )

    return assert_published


def test_scores_of_each_level_match_the_benchmark(image_scores, assert_published):
    curves = compute_level_curves(sum_accumulators(map(create_accumulator, image_scores)))
    for name, columns in {"RI_VOI_thr": ("pri", "vi"), "cover_th": ("covering",)}.items():
        assert_published(name, np.transpose([curves[column] for column in ("level", *columns)]))
    assert_published("bdry_thr", np.transpose([curves[column] for column in ("level", *BOUNDARY)]))


def test_dataset_scores_match_the_benchmark(image_scores, assert_published):
    row = summarise_scores(sum_accumulators(map(create_accumulator, image_scores)))

    def get_oracle_scores(*names):
        return [row[f"oracle_{name}"] for name in names]

    assert_published(
        "RI_VOI",
        get_oracle_scores(
            "ods_pri_level", "ods_pri", "ois_pri", "ods_vi_level", "ods_vi", "ois_vi"
        ),
    )
    assert_published(
        "cover",
        get_oracle_scores("ods_covering_level", "ods_covering", "ois_covering", "best_covering"),
    )
    best = [f"{scale}_{name}" for scale in ("ods", "ois") for name in BOUNDARY]
    assert_published("bdry", get_oracle_scores("ods_boundary_f_level", *best, "boundary_ap"))


def test_scores_of_each_image_match_the_benchmark(image_scores, assert_published):
    covering, boundary = [], []
    for image_number, scores in enumerate(image_scores, 1):
        curves = scores.compute_curves() | {"level": scores.levels}
        index = curves["covering"].argmax()
        covering.append(
            [
                image_number,
                *(curves[name][index] for name in ("level", "covering", "reverse_covering")),
            ]
        )
        best = find_best_boundary_f(curves)
        boundary.append([image_number, *(best[name] for name in ("boundary_f_level", *BOUNDARY))])
    assert_published("cover_img", covering)
    assert_published("bdry_img", boundary)
