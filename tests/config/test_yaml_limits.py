"""Recursive, deeply nested and exponentially expanding YAML is rejected with a message."""

import pytest

from segcore import UsageError
from segcore.config.files import read_config


def make_alias_chain(template, length):
    lines = (f"a{i + 1}: &a{i + 1} " + template.replace("*", f"*a{i}") for i in range(length))
    return "\n".join(["a0: &a0 {x: 1}", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("seed: 1\ngest: &a {k: *a}", "line 2 contains an alias of itself", id="map"),
        pytest.param("bands: &a [*a]", "alias of itself", id="list"),
        pytest.param("&a {<<: *a}", "alias of itself", id="merge"),
        pytest.param("bands: " + "[" * 5000 + "]" * 5000, "nested", id="deep"),
        pytest.param(make_alias_chain("[*]", 60), "nested", id="deep aliases"),
        pytest.param(make_alias_chain("[*, *, *, *]", 20), "expands", id="exponential"),
        pytest.param(make_alias_chain("{<<: [*, *, *, *]}", 20), "expands", id="merges"),
        pytest.param(f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 2000}]", "expands", id="strings"),
        pytest.param("output: 2024-13-01", "month", id="date"),
        pytest.param("[a]: 1", "unhashable key", id="list as key"),
    ],
)
def test_invalid_structure_is_rejected(tmp_path, text, message):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_config(path)


def test_aliases_and_merge_keys_are_resolved(tmp_path):
    (path := tmp_path / "config.yaml").write_text("a: &a {k: 1, n: 2}\nb: {<<: *a, k: 3}\nc: *a")
    assert read_config(path) == {
        "a": {"k": 1, "n": 2},
        "b": {"k": 3, "n": 2},
        "c": {"k": 1, "n": 2},
    }
