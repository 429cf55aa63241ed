import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import segcore
from segcore.store.tables import read_table

NUCLEI = np.kron(np.arange(1, 22).reshape(3, 7), np.pad(np.ones((4, 4)), 3)).astype(np.uint8)


def run_evaluate(directory, results, ground_truth, *options):
    for name, labels in results.items():
        for subdirectory, content in (("predicted", labels), ("truth", ground_truth)):
            (directory / subdirectory).mkdir(exist_ok=True)
            Image.fromarray(content).save(directory / subdirectory / name)
    command = [sys.executable, "-m", "segcore", "evaluate", "predicted", "truth", "--cores", "1"]
    return subprocess.run([*command, *options], cwd=directory, capture_output=True, text=True)


def test_the_command_and_python_agree(tmp_path):
    results = {"all.png": NUCLEI, os.fsdecode(b"\xe9.png"): NUCLEI * (NUCLEI == 1)}
    process = run_evaluate(tmp_path, results, NUCLEI, "--output", "out")
    assert process.returncode == 0, process.stderr
    rows = read_table(tmp_path / "out/per_image.csv").to_dict("records")
    assert [(row["image"], row["regions"]) for row in rows] == [*zip(results, (21, 1), strict=True)]
    for row in rows:
        scores = segcore.evaluate(results[row["image"]], NUCLEI)
        assert scores == pytest.approx({name: row[name] for name in scores}, rel=1e-5)
    for table in ("scores", "levels"):
        pooled = read_table(tmp_path / f"out/{table}.csv").loc[0, ["f1", "recall", "count_error"]]
        assert pooled.tolist() == pytest.approx([44 / 64, 22 / 42, 20 / 42], rel=1e-5)


@pytest.mark.parametrize(
    ("ground_truth", "message"), [(NUCLEI * 0, "Nothing was scored"), (NUCLEI[1:], "70×29")]
)
def test_command_fails_if_nothing_is_scored(tmp_path, ground_truth, message):
    process = run_evaluate(tmp_path, {"a.png": NUCLEI}, ground_truth, "--void", "0")
    assert process.returncode
    assert message in process.stderr
    assert "Traceback" not in process.stderr
