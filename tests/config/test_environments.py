"""Library versions enter cache keys, so a job's environment must match the main process's."""

import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
PYTHON_VERSION = (CHECKOUT / ".python-version").read_text().strip()
CONSTRAINTS = dict(
    line.split("==") for line in (CHECKOUT / "envs/constraints.txt").read_text().splitlines()
)


def get_requirements(extras):
    optional = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    requirements = map(Requirement, PROJECT["dependencies"] + optional)
    return {canonicalize_name(each.name): each.specifier for each in requirements}


def read_environment_pins(name):
    *conda, pip = yaml.safe_load((CHECKOUT / "envs" / name).read_text())["dependencies"]
    pins = [line.replace("==", "=").split("=") for line in conda + pip["pip"] if line != "pip"]
    return {canonicalize_name(package): version for package, version in pins}


def test_constraints_satisfy_every_requirement():
    assert PYTHON_VERSION in SpecifierSet(PROJECT["requires-python"])
    for name, specifier in get_requirements(PROJECT["optional-dependencies"]).items():
        assert CONSTRAINTS[name] in specifier, name


@pytest.mark.parametrize(
    ("name", "extras"), [("segcore.yaml", ["instruments"]), ("deep.yaml", ["instruments", "deep"])]
)
def test_conda_environment_pins_every_library_at_its_constraint(name, extras):
    pins = read_environment_pins(name)
    assert pins.pop("python") == PYTHON_VERSION
    # Only conda-forge builds gensim, so constraints.txt has no entry for it.
    assert pins.pop("gensim") == read_environment_pins("segcore.yaml")["gensim"]
    assert pins == {package: CONSTRAINTS[package] for package in pins}
    # Jobs do not import Snakemake.
    expected = {each for each in get_requirements(extras) if not each.startswith("snakemake")}
    assert expected <= set(pins)
