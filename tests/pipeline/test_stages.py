"""Every step must match its function's signature, and every rule its stage and its comment."""

import inspect
import re
from annotationlib import Format, get_annotations
from collections import defaultdict
from dataclasses import fields
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import pytest

from segcore.config.parsing import parse_settings
from segcore.config.pipelines import build_pipelines, build_segmentation_steps, split_settings
from segcore.config.schema import METHODS, Settings
from segcore.pipeline.stages import STAGES, Scope
from segcore.pipeline.steps import Dependencies, Editable
from segcore.training.steps import build_fit_step, run_fitting

ROOT = Path(__file__).parents[2]
RULE_SOURCE = "\n\n".join(path.read_text() for path in (ROOT / "rules").glob("*.smk"))
RULE_PATTERN = r"(?P<comment>(?:#.*\n)+)(?:use rule (?P<base>\w+) as|rule) (?P<name>\w+).*\n(?P<body>(?: .*\n)+)"  # noqa: E501
RULES = {
    match["name"].removesuffix("_shard"): match for match in re.finditer(RULE_PATTERN, RULE_SOURCE)
}

VARIANTS = {
    **{f"default_{name}": {"method": name} for name in METHODS},
    **{f"redundant_{name}": {"method": name, "select": "redundancy"} for name in ("gest", "deep")},
    "fixed_k": {"method": "gest", "k": 5, "superpixels": "slic", "merge": False},
    "skip_gram": {"method": "gest", "embedding": "gensim"},
    "global_merge": {"method": "redundancy", "delta2": [0, 3]},
    "counted": {"method": "learned", "regions": 5, "min_size": 9},
    "imported": {"from": "labels"},
    "own_method": {"function": "skimage.segmentation:slic"},
    "own_superpixels": {"method": "gest", "superpixels": {"function": "skimage.segmentation:slic"}},
    "imported_superpixels": {"method": "gest", "superpixels": {"from": "labels"}},
}
EXPORTS = ["labels", "overlays", "measurements", "polygons", "geopackage", "graph", "ctc", "geff"]
CLASS_MODES = [{}, {"count": 3}, {"examples": "annotations"}, {"model": "classes.npz"}]
JOB_ARGUMENTS = {"path", "checkpoints", "threads"}


def iter_reachable_steps(step):
    yield step
    for parent in step.parents.values():
        yield from iter_reachable_steps(parent)


@pytest.fixture
def all_steps(monkeypatch):
    monkeypatch.setattr("segcore.methods.gest.settings.find_spec", lambda name: True)
    outputs = []
    for classes in CLASS_MODES:
        config = {"variants": VARIANTS, "exports": EXPORTS, "classes": classes, "tracking": True}
        for pipeline in build_pipelines(parse_settings(Settings, config), ROOT).values():
            outputs += pipeline.steps.values()
    for method in ("objects", "learned", "deep"):
        outputs.append(build_fit_step(parse_settings(Settings, {"fit": {"method": method}})))
    return {step for output in outputs for step in iter_reachable_steps(output) if step.function}


def test_arguments_of_every_step_bind_to_its_function(all_steps):
    errors = set()
    for step in all_steps:
        function = step.load_function()
        if function is run_fitting and find_spec("torch"):
            function = import_module("segcore.training.fitting").fit_examples
        signature = inspect.signature(function, annotation_format=Format.STRING)
        names = {name for name, v in step.arguments.items() if not isinstance(v, Dependencies)}
        names |= JOB_ARGUMENTS & signature.parameters.keys()
        names |= {"source"} if isinstance(step, Editable) else set()
        try:
            signature.bind(**dict.fromkeys(names))
        except TypeError as error:
            errors.add(f"{step.function}: {error}")
    assert sorted(errors) == []


def test_every_registered_stage_is_used(all_steps):
    assert {step.stage for step in all_steps} - {None} == STAGES.keys()


def test_the_artifacts_page_lists_the_fields_of_every_stage(all_steps):
    stored = defaultdict(set)
    for step in (step for step in all_steps if step.stage):
        result_type = get_annotations(step.load_function(), format=Format.FORWARDREF)["return"]
        for member in get_args(result_type) or [result_type]:
            stored[step.stage].update(field.name for field in fields(member))
    for section in (ROOT / "docs/artifacts.md").read_text().split("\n### ")[1:]:
        stages = re.findall(r"`(\w+)`", section.partition("\n")[0])
        first_column = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
        listed = set(re.findall(r"`(\w+)`", first_column))
        assert listed == set().union(*map(stored.pop, stages)), stages
    assert not stored


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_rule_matches_its_stage(stage):
    rule = RULES[stage.name]
    assert rule["name"] == stage.name + ("" if stage.scope is Scope.SET else "_shard")
    assert rule["base"] == ("demo" if stage.scope is Scope.SET else "index")
    assert set(re.findall(r'engine\.\w+\("(\w+)"\)', rule["body"])) == {stage.name}
    # `objects` takes PyTorch and a GPU only with `device: cuda`. The registry has the other case.
    body = re.sub(r"\S+ if engine\.uses_gpu\S+ else", "", rule["body"])
    environment = re.search(r"envs/(\w+)\.yaml", body + RULES[rule["base"]]["body"])[1]
    assert environment == stage.environment
    assert (ROOT / f"envs/{environment}.yaml").is_file()
    assert ("engine.gpu" in body) == stage.uses_torch


def iter_setting_names(step):
    """Yield the settings of a step, and of the uncached ancestors that its job recomputes."""
    names = step.arguments.keys() - step.parents.keys()
    yield from ("model" if name == "model_path" else name for name in names)
    for parent in step.parents.values():
        if not parent.stage:
            yield from iter_setting_names(parent)


@pytest.mark.parametrize("method", METHODS)
def test_rule_comments_name_the_settings_of_their_steps(method):
    settings = set(METHODS[method].model_fields)
    selection = build_segmentation_steps(*split_settings(method, {}, method)).selection
    steps = [step for step in selection.iter_ancestors() if step.stage]
    words = {step: set(re.findall(r"\w+", RULES[step.stage]["comment"])) for step in steps}
    assert settings <= set().union(*words.values())
    for step in steps:
        assert settings & set(iter_setting_names(step)) <= words[step], step.stage
