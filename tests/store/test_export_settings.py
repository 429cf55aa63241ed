"""Telling a change of settings from a change of release."""

import pytest

from segcore.store.export_settings import ExportSettings


def create_settings(defaults=(), overrides=(), model_hashes=()):
    return ExportSettings(dict(defaults) | dict(overrides), list(defaults), list(model_hashes))


@pytest.mark.parametrize(
    ("previous", "current", "expected"),
    [
        pytest.param({}, {"defaults": {"k": 1}}, True, id="added setting"),
        pytest.param({"overrides": {"k": 2}}, {}, True, id="removed setting"),
        pytest.param({"defaults": {"k": 1}}, {"defaults": {"k": 2}}, True, id="new default"),
        pytest.param({"defaults": {"k": 1}}, {"overrides": {"k": 1}}, True, id="pinned default"),
        pytest.param({}, {"overrides": {"k": 2}}, False, id="added setting in use"),
        pytest.param({"defaults": {"k": 1}}, {"overrides": {"k": 2}}, False, id="new override"),
        pytest.param({"overrides": {"k": 2}}, {"defaults": {"k": 1}}, False, id="reset"),
        pytest.param({"model_hashes": "a"}, {"model_hashes": "b"}, False, id="refitted model"),
    ],
)
def test_only_the_users_changes_count(previous, current, expected):
    assert create_settings(**current).is_equivalent(create_settings(**previous)) == expected
