"""The HDF5 file of a cached result."""

import json

import h5py
import numpy as np

from segcore.core.candidates import Candidates
from segcore.store import artifacts


def test_a_corrupt_artifact_is_never_read_as_other_data(tmp_path):
    base = np.arange(3000, dtype=np.int32).reshape(50, 60)
    curves = {"z": np.array([0.5, np.nan]), "a": np.zeros((0, 2), np.float32)}
    original = Candidates(base, -base[:2], np.array([True, False]), curves)
    path = tmp_path / "a.h5"
    artifacts.write_artifact(path, tmp_path, artifacts.Artifact(vars(original), {}))

    def describe_arrays(candidates):
        arrays = [candidates.base, candidates.lookups, *candidates.curves.values()]
        return [(a.dtype, a.shape, a.tobytes()) for a in arrays], [*candidates.curves]

    assert describe_arrays(Candidates(**artifacts.read_artifact(path).fields)) == describe_arrays(
        original
    )
    content = path.read_bytes()
    for position in range(0, len(content), 97):
        path.write_bytes(content[:position])
        assert artifacts.read_artifact(path) is None
        path.write_bytes(
            content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        )
        result = artifacts.read_artifact(path)
        assert result is None or describe_arrays(Candidates(**result.fields)) == describe_arrays(
            original
        )


def test_an_artifact_is_plain_hdf5(tmp_path):
    rng = np.random.default_rng(0)
    fields = {
        "large": rng.integers(0, 300, (90, 70)).T,
        "flags": rng.random(5000) < 0.5,
        "halves": rng.random((40, 9, 8)).astype(np.float16),
        "scalar": np.array(-3),
        "none": np.zeros((0, 2), np.int32),
    }
    artifacts.write_artifact(tmp_path / "a.h5", tmp_path, artifacts.Artifact(fields, {"k": "é"}))
    result = artifacts.read_artifact(tmp_path / "a.h5").fields
    with h5py.File(tmp_path / "a.h5") as file:
        assert file.userblock_size == 0
        assert json.loads(file.attrs["origin"]) == {"k": "é"}
        assert file["data/large"].dtype == np.uint16
        for name, array in fields.items():
            np.testing.assert_array_equal(file["data"][name][()], array)
            np.testing.assert_array_equal(result[name], array, strict=True)
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["data/scalar"][()] = -4
    assert artifacts.read_artifact(tmp_path / "a.h5").fields["scalar"] == -4
