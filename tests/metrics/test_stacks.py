import numpy as np
import pytest
import tifffile

import segcore
from segcore.config.parsing import parse_settings
from segcore.config.pipelines import build_pipelines
from segcore.config.schema import Settings
from segcore.pipeline.steps import GROUND_TRUTH, IMAGE, compute_step
from segcore.training.synthetic.nuclei import generate_nuclei

SQUARES = np.kron(np.arange(1, 7).reshape(2, 3), np.pad(np.ones((4, 4)), 3)).astype(np.uint8)
GROUND_TRUTH_LABELS = np.stack([SQUARES, SQUARES * (SQUARES < 4), SQUARES * 0])
PREDICTED = np.stack([SQUARES * (SQUARES > 2), SQUARES, SQUARES * 0])


def test_objects_are_pooled_over_planes_and_region_scores_averaged(tmp_path):
    scores = segcore.evaluate(PREDICTED, GROUND_TRUTH_LABELS)
    assert [scores[name] for name in ("precision", "recall", "count_error")] == pytest.approx(
        [7 / 10, 7 / 9, 5 / 9]
    )
    planes = list(map(segcore.evaluate, PREDICTED, GROUND_TRUTH_LABELS))
    for name in ("pri", "vi", "covering", "cs"):
        assert scores[name] == pytest.approx(np.mean([plane[name] for plane in planes]))
    tifffile.imwrite(tmp_path / "predicted.tif", PREDICTED, imagej=True, metadata={"axes": "TYX"})
    np.save(tmp_path / "true.npy", GROUND_TRUTH_LABELS)
    assert segcore.evaluate(tmp_path / "predicted.tif", tmp_path / "true.npy") == scores


def test_planes_that_are_all_void_do_not_count():
    only_first = GROUND_TRUTH_LABELS * np.array([1, 0, 0])[:, None, None]
    assert segcore.evaluate(PREDICTED, only_first, void=0) == segcore.evaluate(
        PREDICTED[0], GROUND_TRUTH_LABELS[0], void=0
    )


@pytest.mark.parametrize(
    ("ground_truth", "message"),
    [(GROUND_TRUTH_LABELS[0], "has 1; .*`planes`"), (GROUND_TRUTH_LABELS[:2], "has 2$")],
)
def test_ground_truth_must_have_every_plane(ground_truth, message):
    with pytest.raises(segcore.DataError, match=f"3 planes, but its ground truth {message}"):
        segcore.evaluate(PREDICTED, ground_truth)


def test_a_run_scores_a_stack_at_every_level(tmp_path):
    frames, ground_truths = zip(
        *(generate_nuclei(9, seed=n, size=160, diameter=24) for n in range(2)), strict=True
    )
    inputs = {IMAGE: tmp_path / "movie.tif", GROUND_TRUTH: tmp_path / "truth.tif"}
    tifffile.imwrite(inputs[IMAGE], np.stack(frames))
    tifffile.imwrite(inputs[GROUND_TRUTH], np.stack(ground_truths) - 1)
    steps = build_pipelines(parse_settings(Settings, {"methods": ["objects"]}), tmp_path)[
        "objects"
    ].steps
    scores, selection = (compute_step(steps[role], inputs) for role in ("scores", "selection"))
    assert scores.object_counts[1] == 18
    assert scores.to_row()["f1"] > 0.9
    for name in ("f1", "covering"):
        assert scores.compute_curves()[name][selection.index] == pytest.approx(
            scores.to_row()[name]
        )


def test_a_variant_that_projects_is_scored_by_one_plane(tmp_path):
    inputs = {IMAGE: tmp_path / "stack.tif", GROUND_TRUTH: tmp_path / "truth.tif"}
    tifffile.imwrite(inputs[IMAGE], GROUND_TRUTH_LABELS[:2] * 40)
    tifffile.imwrite(inputs[GROUND_TRUTH], SQUARES)
    variants = {"flat": {"method": "felzenszwalb", "planes": "max", "min_size": 4, "sigma": 0}}
    run = build_pipelines(
        parse_settings(Settings, {"methods": ["flat"], "variants": variants}), tmp_path
    )["flat"]
    assert compute_step(run.steps["scores"], inputs).object_counts[1] == 6
