import re

import numpy as np
import pytest

import segcore


def test_tables_give_detail_as_the_report_does(project):
    project.add_ground_truth("a.png")
    project.run_jobs(methods=["learned"], evaluation={"boundaries": "none"})
    run = segcore.open_run(project.output)
    result = run.result("a.png", "learned")
    # Candidates go from fine to coarse, so `detail` falls.
    assert np.allclose(run.levels["level"], 1 - result.candidates.levels)
    assert run.levels["level"].is_monotonic_decreasing

    [best] = run.scores["oracle_ods_covering_level"]
    report = (project.output / "report.html").read_text()
    assert float(re.search(r"learned=\{detail: ([\d.]+)\}", report)[1]) == best
    labels = segcore.segment(project.images / "a.png", detail=best)
    covering = segcore.evaluate(labels, result.truths, boundaries=False)["covering"]
    assert covering == pytest.approx(run.scores["oracle_ods_covering"][0])
