import numpy as np
import pytest
from PIL import Image
from skimage.draw import disk

import segcore
from layers import create_measured_layer
from segcore.core.candidates import Candidates
from segcore.core.labels import create_label_layer
from segcore.core.raster import Georeference, Raster
from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.io.imported_labels import (
    convert_to_segmentation,
    read_candidates,
    select_imported_candidate,
)
from segcore.io.writers.labels import write_labels
from segcore.metrics.dataset import (
    choose_ranking_score,
    compute_level_curves,
    create_accumulator,
    sum_accumulators,
    summarise_scores,
)
from segcore.metrics.image import score_files, score_plane
from segcore.metrics.objects import count_object_matches, is_instance_ground_truth
from segcore.metrics.scores import OBJECT_SCORES
from segcore.regions.labels import relabel_sequential

SHAPE = (60, 80)
STRIPES = np.tile(np.arange(4).repeat(20), (60, 1))


def create_discs(seed=0, jitter=0):
    """Twelve discs, which `jitter` moves and resizes."""
    rng, labels = np.random.default_rng(seed), np.zeros(SHAPE, np.int32)
    for label, grid_index in enumerate(np.ndindex(3, 4), start=1):
        *shift, growth = rng.uniform(-jitter, jitter, 3)
        labels[disk(np.array(grid_index) * 20 + 10 + shift, 6 + growth / 2, shape=SHAPE)] = label
    return relabel_sequential(labels)


def count_by_brute_force(labels, true_labels, valid, void):
    labels, true_labels = labels[valid], true_labels[valid]
    predicted = [labels == label for label in np.unique(labels) if label]
    true = [true_labels == label for label in np.unique(true_labels) if label not in (0, void)]
    if labels.all() and void != 0 and not true_labels.all():
        predicted.pop(int(np.argmax([region.sum() for region in predicted])))
    predicted = [region for region in predicted if (true_labels[region] == void).mean() <= 0.5]
    matched = sum((a & b).sum() / (a | b).sum() > 0.5 for a in predicted for b in true)
    return [matched, len(true), len(predicted), abs(len(predicted) - len(true))]


def compute_object_row(*arguments, **options):
    row = segcore.evaluate(*arguments, boundaries=False, **options)
    return [row[name] for name in OBJECT_SCORES]


@pytest.mark.parametrize("void", [None, 0, 5])
@pytest.mark.parametrize("has_background", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_counts_agree_with_a_direct_computation(seed, has_background, void):
    true_labels, valid = create_discs(), np.ones(SHAPE, bool)
    valid[:, : 9 * seed] = False
    base = relabel_sequential((create_discs(seed, jitter=4) + (not has_background)) * valid)
    base_labels = np.arange(base.max() + 1, dtype=np.int32)
    coarser = [(base_labels + 1) // 2, relabel_sequential(base_labels * (base_labels % 3 > 0))][
        has_background
    ]
    candidates = Candidates(base, np.stack([base_labels, coarser]), np.arange(2))
    result, ground_truth = (
        create_label_layer(base, has_background=has_background, valid=valid).get_plane(0),
        read_ground_truth(true_labels, void=void),
    )
    scores = score_plane(result, candidates, ground_truth, boundaries="none")
    expected = [
        count_by_brute_force(candidates[index], true_labels, valid, void) for index in range(2)
    ]
    assert scores.sweep["object_counts"].tolist() == expected
    assert scores.object_counts.tolist() == expected[0]
    assert count_object_matches(result, ground_truth).tolist() == expected[0]


def test_an_overlap_of_exactly_a_half_is_no_match():
    assert compute_object_row([[0, 1, 0, 0, 2, 2, 0]], [[[0, 1, 1, 0, 2, 2, 2]]]) == [
        0.5,
        0.5,
        0.5,
        0,
    ]


def test_one_object_of_twelve_has_low_recall():
    true_labels = create_discs()
    assert compute_object_row(true_labels * (true_labels == 1), true_labels) == pytest.approx(
        [2 / 13, 1, 1 / 12, 11 / 12]
    )
    assert segcore.evaluate(true_labels * (true_labels == 1), true_labels)["pri"] < 0.7


def test_empty_images():
    empty = create_discs() * 0
    assert compute_object_row(empty, empty) == compute_object_row(empty + 1, empty) == [1, 1, 1, 0]
    assert compute_object_row(empty, create_discs()) == [0, 1, 0, 1]
    assert compute_object_row(create_discs(), empty) == [0, 0, 1, 12]


def test_binary_mask_is_split_into_connected_components():
    mask = (create_discs() > 0) * np.uint8(255)
    for labels, true_labels in (
        (create_discs(), mask),
        (mask, create_discs()),
        (mask > 0, mask > 0),
    ):
        assert (
            compute_object_row(labels, true_labels)
            == compute_object_row(labels, true_labels, void=0)
            == [1, 1, 1, 0]
        )
    assert compute_object_row(create_discs(), mask, classes=True) == [1, 1, 1, 0]


def test_background_is_one_region_for_the_other_scores():
    labels, true_labels = create_discs(1, jitter=3), create_discs()
    assert segcore.evaluate(labels, true_labels) == segcore.evaluate(labels + 1, true_labels)


def test_dataset_pools_objects_and_count_errors_do_not_cancel():
    few, all_twelve = create_discs() * (create_discs() <= 3), create_discs()
    pairs = [(few, all_twelve), (all_twelve, few), (few, few)]
    total = sum_accumulators(create_accumulator(score_files(*pair)[1]) for pair in pairs)
    row = summarise_scores(total)
    assert [row[name] for name in OBJECT_SCORES] == [0.5, 0.5, 0.5, 1]
    assert compute_level_curves(total)["f1"] == row["oracle_ods_f1"] == 0.5


@pytest.mark.parametrize(
    "georeference", [None, Georeference(None, (2.0, 0.0, 9.0, 0.0, -2.0, 9.0))]
)
@pytest.mark.parametrize("nodata", [0, 25])
@pytest.mark.parametrize("content", ["objects", "no objects", "only objects", "regions"])
def test_an_exported_file_scores_as_its_run_did(tmp_path, content, nodata, georeference):
    valid = np.broadcast_to(np.arange(80) >= nodata, SHAPE)
    raster = Raster(np.zeros((*SHAPE, 1)), valid if nodata else None, False, georeference)
    labels = {"objects": create_discs(2, jitter=3), "no objects": create_discs() * 0}.get(
        content, create_discs() + 1
    )
    result = create_measured_layer(
        raster, relabel_sequential(labels * valid), has_background=content != "regions"
    ).get_plane(0)
    ground_truth, path = read_ground_truth(create_discs()), tmp_path / "labels.tif"
    expected = score_plane(
        result, Candidates.from_labels(result.labels), ground_truth, boundaries="selected"
    ).to_row()
    write_labels(path, result.layer)
    Image.fromarray(create_discs().astype(np.uint8)).save(tmp_path / "truth.png")
    assert segcore.evaluate(path, tmp_path / "truth.png") == expected
    assert segcore.evaluate(np.ma.array(result.labels, mask=~valid), create_discs()) == expected

    # In a bare array, only the image distinguishes nodata from background.
    np.save(tmp_path / "bare.npy", result.labels)
    for candidates in map(read_candidates, (path, tmp_path / "bare.npy")):
        imported = convert_to_segmentation(
            candidates, select_imported_candidate(candidates), raster
        ).get_plane(0)
        assert (
            score_plane(imported, candidates, ground_truth, boundaries="selected").to_row()
            == expected
        )


@pytest.mark.parametrize(
    ("true_labels", "void", "expected"),
    [
        (create_discs(), None, True),
        (create_discs() > 0, None, True),
        (create_discs(), 0, True),
        (np.pad(np.ones((50, 50), int), 5), None, True),
        (create_discs() * 0, None, None),
        (STRIPES, None, False),
        (STRIPES + 1, None, False),
        (STRIPES // 2, None, False),
        (STRIPES, 0, False),
    ],
)
def test_instance_ground_truth_is_detected(true_labels, void, expected):
    assert is_instance_ground_truth(read_ground_truth(true_labels, void=void)) is expected


def test_ground_truth_type_determines_the_ranking_score():
    def summarise_rows(*label_maps):
        return [
            summarise_scores(
                sum_accumulators(
                    create_accumulator(score_files(STRIPES, true_labels)[1])
                    for true_labels in label_maps
                )
            )
        ]

    assert (
        choose_ranking_score(summarise_rows(create_discs(), create_discs() * 0, create_discs() * 0))
        == "f1"
    )
    assert choose_ranking_score(summarise_rows(create_discs(), STRIPES, STRIPES)) == "covering"
    assert choose_ranking_score([{"covering": ""}, {"covering": "0", "object_truth": "1"}]) == "f1"
    assert choose_ranking_score([{"covering": np.nan}, {}]) is None
