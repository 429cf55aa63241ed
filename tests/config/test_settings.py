from pathlib import Path

import pytest
import yaml

from segcore import UsageError
from segcore.config.files import read_config
from segcore.config.parsing import parse_settings
from segcore.config.pipelines import build_pipelines
from segcore.config.schema import Settings

ROOT = Path(__file__).parents[2]


def parse_pipelines(**config):
    return build_pipelines(parse_settings(Settings, config), ROOT)


def test_config_file_lists_every_setting_at_its_default():
    listed = yaml.safe_load((ROOT / "config.yaml").read_text())
    defaults = Settings().model_dump(mode="json") | {"output": "results"}
    assert listed == defaults


def test_the_papers_config_is_valid():
    pytest.importorskip("gensim")
    assert len(parse_pipelines(**yaml.safe_load((ROOT / "benchmarks/papers.yaml").read_text()))) > 5


def test_command_line_strings_are_coerced(tmp_path):
    typed = {"methods": "gest,learned", "limit": "null", "bands": "2", "images": "~/photos"}
    typed |= {"gest": {"k": "5"}, "pmcfa": None, "evaluation": {"classes": "false"}}
    settings = parse_settings(Settings, typed | {"output": "out"}, base=tmp_path)
    assert settings.methods == ["gest", "learned"]
    assert (settings.limit, settings.bands, settings.gest.k) == (None, [2], 5)
    assert settings.evaluation.classes is False
    assert (settings.images, settings.output) == (Path.home() / "photos", tmp_path / "out")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"imgaes": "x"}, "Did you mean 'images'"),
        ({"pmcfa": {"max_region": 3}}, "Unknown pmcfa setting 'max_region'.*'max_regions'"),
        ({"images": 20240115}, r"write \./ before"),
        ({"gest": {"k": "many"}}, "gest.k cannot be 'many'.*'auto'"),
        ({"exports": ["label"]}, "exports cannot be 'label'.*'labels'"),
        ({"working_megapixels": 1e-9}, "working_megapixels cannot be 1e-09"),
        ({"max_megapixels": 1e30}, "max_megapixels cannot be"),
        ({"bands": [10**9]}, "bands cannot be"),
        ({"fit": {"effort": 1e9}}, "fit.effort cannot be"),
        ({"fit": {"method": "gest"}}, "Unknown fit.method 'gest'"),
        ({"bands": [1, True]}, "bands cannot be .*true or false"),
        ({"variants": {"v": {"method": "gest", "grid": {"k": [True]}}}}, "v.k cannot be True"),
        ({"variants": {"v": {"method": "gest", "seeds": True}}}, "v.seeds cannot be True"),
        ({"intensity_range": [5, 1]}, "low below high"),
        ({"variants": {"../up": {"method": "gest"}}}, "variants cannot be '../up'"),
        ({"variants": {"gest": {"method": "gest"}}}, "has a method's name"),
        ({"variants": {"v": {"method": "gest", "sede": 1}}}, "Did you mean 'seed'"),
        ({"variants": {"v": {"k": 1}}}, "v.method is missing"),
        ({"detail": 0.7}, r"belongs under objects or learned or deep, .*objects: \{detail: 0.7\}"),
        ({"intensity_range": [5]}, "too few values"),
        ({"variants": {"v": {"method": "gest", "grid": {"k": []}}}}, "lists no values"),
    ],
)
def test_invalid_settings_raise_a_message_with_the_cause(config, message):
    with pytest.raises(UsageError, match=message):
        parse_pipelines(**config)


def test_true_is_rejected_for_every_non_boolean_setting():
    defaults = Settings().model_dump()
    cases = [(name, {name: True}, value) for name, value in defaults.items()]
    for name, section in defaults.items():
        if isinstance(section, dict):
            cases += [(f"{name}.{k}", {name: {k: True}}, value) for k, value in section.items()]
    for name, config, default in cases:
        if not isinstance(default, bool) and name != "alpha":
            with pytest.raises(UsageError, match=f"^{name} cannot be .?True"):
                parse_settings(Settings, config)


def test_keywords_are_case_insensitive_but_names_and_paths_are_not(tmp_path):
    typed = {"methods": "GeST,Mine", "variants": {"Mine": {"method": "gest"}}, "images": "A"}
    typed |= {"exports": ["Labels"], "device": "CPU", "alpha": "Auto", "gest": {"k": "AUTO"}}
    typed |= {"evaluation": {"boundaries": "None"}, "fit": {"method": "Deep"}}
    settings = parse_settings(Settings, typed, base=tmp_path)
    assert (settings.methods, settings.images) == (["gest", "Mine"], tmp_path / "A")
    assert (settings.exports, settings.device, settings.alpha) == (["labels"], "cpu", "auto")
    assert (settings.gest.k, settings.evaluation.boundaries) == ("auto", "none")
    assert settings.fit.method == "deep"


def test_variants_run_in_addition_to_methods_unless_some_are_named():
    variants = {"a": {"method": "gest"}, "b": {"method": "gest", "grid": {"k": [2, 3]}}}
    assert list(parse_pipelines(methods="pmcfa", variants=variants)) == [
        "pmcfa",
        "a",
        "b-k=2",
        "b-k=3",
    ]
    assert list(parse_pipelines(methods="a", variants=variants)) == ["a"]


@pytest.mark.parametrize(("method", "count"), [("gest", {"k": 8}), ("learned", {"regions": 12})])
def test_agreement_is_measured_only_where_redundancy_selects(method, count):
    def list_roles(**settings):
        return parse_pipelines(methods=method, **{method: {"select": "redundancy"} | settings})[
            method
        ].steps

    assert "agreement" in list_roles()
    assert "agreement" not in list_roles(**count)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "objects: {detail: 0.7}\nseed: 1\nobjects: {min_size: 4}",
            "`objects` twice, in lines 1 and 3",
        ),
        ("gest:\n  k: 1\n  k: 2", "`k` twice, in lines 2 and 3"),
        ("gest:\n\tk: 1", "at line 2"),
        ("images photos", "key: value"),
    ],
)
def test_duplicate_keys_and_malformed_yaml_are_rejected(tmp_path, text, message):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_config(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks_and_crlf_are_accepted(tmp_path, encoding):
    (path := tmp_path / "mine.yaml").write_text("pixel_size: 2 µm\n", encoding, newline="\r\n")
    assert read_config(path) == {"pixel_size": "2 µm"}
    path.write_text("# nothing yet", encoding)
    assert read_config(path) == {}
