"""With `classes`, an explicit setting selects the cut even if it equals its default."""

import json
from argparse import Namespace
from pathlib import Path

import pytest
import yaml

from segcore.cli.launch import _merge_config
from segcore.config.parsing import parse_settings
from segcore.config.pipelines import build_pipelines
from segcore.config.schema import METHODS, Settings

DEFAULTS_FILE = Path(__file__).parents[2] / "config.yaml"
DEFAULTS = yaml.safe_load(DEFAULTS_FILE.read_text())
REGION_METHODS = [name for name in METHODS if name != "objects"]


@pytest.fixture
def pipeline_factory(tmp_path):
    def create_pipelines(*files, overrides=()):
        paths = [tmp_path / f"{index}.yaml" for index in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            path.write_text(yaml.safe_dump(content))
        options = Namespace(command="run", configfile=paths, method=REGION_METHODS)
        vars(options).update(dict.fromkeys(("images", "truth", "output", "seed")))
        options.config = ["classes={count: 2}", *overrides]
        return build_pipelines(parse_settings(Settings, _merge_config(options)), tmp_path)

    return create_pipelines


def get_chosen_runs(pipelines):
    return [name for name, pipeline in pipelines.items() if not pipeline.origin["fine"]]


@pytest.mark.parametrize("method", REGION_METHODS)
def test_every_explicit_default_selects_the_cut(pipeline_factory, method):
    for key in DEFAULTS[method].keys() & METHODS[method].cut_settings:
        section = {key: DEFAULTS[method][key]}
        assert get_chosen_runs(pipeline_factory(DEFAULTS, {method: section})) == [method]
        overrides = [f"{method}={json.dumps(section)}"]
        assert get_chosen_runs(pipeline_factory(DEFAULTS, overrides=overrides)) == [method]


def test_a_copy_of_the_defaults_chooses_only_what_it_changes(pipeline_factory):
    assert get_chosen_runs(pipeline_factory(DEFAULTS)) == []
    changed = DEFAULTS | {"learned": DEFAULTS["learned"] | {"detail": 0.7}}
    assert get_chosen_runs(pipeline_factory(changed)) == ["learned"]


def test_variants_choose_and_inherit_a_default(pipeline_factory):
    variants = {
        "plain": {"method": "learned"},
        "own": {"method": "learned", "detail": 0.5},
        "grid": {"method": "learned", "grid": {"detail": [0.5]}},
        "heir": {"method": "deep"},
    }
    pipelines = pipeline_factory({"variants": variants, "deep": {"detail": 0.5}})
    assert set(get_chosen_runs(pipelines)) == {"deep", "own", "grid-detail=0.5", "heir"}


@pytest.mark.parametrize(
    ("content", "expected"), [(DEFAULTS, 100), ({"felzenszwalb": {"min_size": 1000}}, 1000)]
)
def test_an_explicit_min_size_survives_the_fine_cut(pipeline_factory, content, expected):
    assert (
        pipeline_factory(content)["felzenszwalb"].steps["candidates"].settings["min_size"]
        == expected
    )


def test_snakemake_distinguishes_its_layers(project):
    """`pmcfa` has only the defaults of config.yaml, and `redundancy` those of a copy."""
    (project.directory / "copy.yaml").write_text(
        yaml.safe_dump({"redundancy": DEFAULTS["redundancy"]})
    )
    command = project.build_command(
        methods=["learned", "gest", "redundancy", "pmcfa"], classes={"count": 2}, gest={"k": "auto"}
    )
    snakefile = project.directory / "Snakefile"
    snakefile.write_text(
        f"include: {str(project.checkout / 'Snakefile')!r}\n"
        "print({name: item.origin['fine'] for name, item in engine.plan.pipelines.items()})\n"
    )
    command[command.index("--snakefile") + 1] = str(snakefile)
    output = project.run_process(
        [*command, "copy.yaml", "--list-target-rules", "--config", "learned={detail: 0.5}"]
    )
    assert "{'learned': False, 'gest': False, 'redundancy': True, 'pmcfa': True}" in output
