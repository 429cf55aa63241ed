import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from segcore.config import pipelines
from segcore.config.parsing import parse_settings
from segcore.config.schema import METHODS, Settings
from segcore.pipeline.pipelines import REGIONS
from segcore.pipeline.steps import (
    EXAMPLES,
    GROUND_TRUTH,
    IMAGE,
    Dependencies,
    Device,
    EachTile,
    Scope,
    Step,
    Unkeyed,
    compute_step,
)


def collect_arguments(**arguments):
    return arguments


def build_pipelines(**config):
    return pipelines.build_pipelines(parse_settings(Settings, config), Path.cwd())


def test_steps_are_immutable():
    step = Step("select", collect_arguments, image=IMAGE, level=1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        step.stage = None
    for mapping in (step.arguments, step.parents):
        with pytest.raises(TypeError):
            mapping["image"] = GROUND_TRUTH


def test_replace_arguments_returns_a_new_step():
    step = Step(None, collect_arguments, image=IMAGE)
    assert step.scope is Scope.IMAGE
    tile = EachTile(IMAGE)
    changed = step.replace_arguments(image=tile)
    assert (changed.scope, changed.parents) == (Scope.TILE, {"image": tile})
    assert (step.scope, step.parents) == (Scope.IMAGE, {"image": IMAGE})


@pytest.mark.parametrize(
    ("stage", "message"), [("selcet", "not in STAGES"), ("objects", "has scope TILE")]
)
def test_unregistered_stage_and_wrong_scope_are_rejected(stage, message):
    with pytest.raises(ValueError, match=message):
        Step(stage, collect_arguments, image=IMAGE)


def test_function_receives_unwrapped_values_and_no_dependencies():
    wrapped = {"limit": Unkeyed(3), "device": Device("cpu"), "dependencies": Dependencies()}
    step = Step(None, collect_arguments, image=IMAGE, model=Path("a.npz"), **wrapped)
    expected = {"image": "cat.png", "model": Path("a.npz"), "limit": 3, "device": "cpu"}
    assert compute_step(step, {IMAGE: "cat.png"}) == expected


@pytest.mark.parametrize("source", [IMAGE, GROUND_TRUTH, EXAMPLES])
def test_sources_keep_their_identity_when_pickled(source):
    assert pickle.loads(pickle.dumps(source)) is source


def test_building_pipelines_imports_no_algorithm():
    script = f"""
import pathlib, sys
from segcore.config.pipelines import Settings, build_pipelines
from segcore.training.steps import build_fit_step
settings = Settings(methods={list(METHODS)}, classes={{"count": 3}})
steps = [build_fit_step(settings)]
for pipeline in build_pipelines(settings, pathlib.Path.cwd()).values():
    steps += pipeline.steps.values()
modules = {{s.function.module for step in steps for s in step.iter_ancestors() if s.stage}}
assert len(modules) > 20
print(sorted(sys.modules.keys() & {{*modules, "numba", "cv2", "scipy", "torch"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_exports_read_the_output_of_an_appended_analysis(monkeypatch):
    def add_column(inputs, context):
        table = Step(None, collect_arguments, table=inputs.tables[REGIONS])
        return inputs.with_steps(tables={REGIONS: table})

    list_analyses = pipelines.list_analyses
    monkeypatch.setattr(pipelines, "list_analyses", lambda s: [*list_analyses(s), add_column])
    pipeline = build_pipelines(methods="learned", classes={"count": 3})["learned"]
    table = pipeline.exports["measurements"].parents["segmentation"]
    assert table.function.name == "collect_arguments"
    assert table.parents["table"].function.name == "add_class_columns"
    assert pipeline.exports["labels"].parents["segmentation"] is pipeline.segmentation.segmentation


def test_tiled_methods_list_their_artifacts_under_the_documented_names():
    steps = build_pipelines(methods="learned")["learned"].steps_by_stage
    assert steps["merge"] is steps["stitch"]
    assert steps["superpixels"] is steps["agglomerate"]
