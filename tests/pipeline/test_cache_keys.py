"""A cache key changes when the result can change, and for no other reason."""

import ast
import shutil
from importlib import metadata
from pathlib import Path

import pytest

from segcore.config.parsing import parse_settings
from segcore.config.pipelines import build_pipelines
from segcore.config.schema import Settings
from segcore.execution.planner.planning import build_plan
from segcore.pipeline import cache_keys, code_digests
from segcore.pipeline.cache_keys import compute_signature, hash_readers
from segcore.training.steps import build_fit_step

PACKAGE = Path(__file__).parents[2] / "segcore"
CACHED_FUNCTIONS = (
    compute_signature,
    code_digests.hash_code,
    code_digests.list_dependencies,
    code_digests._scan_module,
)
SOURCE = "def scale(value):\n    return [value * 2, 'a']\n"


def clear_caches():
    for function in CACHED_FUNCTIONS:
        function.cache_clear()


@pytest.fixture(autouse=True)
def empty_caches():
    yield
    clear_caches()


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    ignore = shutil.ignore_patterns("weights", "*.pyc", "*.nbc", "*.nbi")
    shutil.copytree(PACKAGE, tmp_path / "segcore", ignore=ignore)
    monkeypatch.setattr(code_digests, "LIBRARY_ROOT", tmp_path)
    return tmp_path / "segcore"


def append_code(path, code):
    path.write_text(path.read_text() + code)


def compute_signatures(**config):
    """Return the signature of each method's labels, and of `fit`."""
    clear_caches()
    config = {"methods": ["gest", "learned", "objects", "deep"]} | config
    settings = parse_settings(Settings, config)
    pipelines = build_pipelines(settings, Path.cwd())
    steps = {name: pipeline.exports["labels"] for name, pipeline in pipelines.items()}
    steps["fit"] = build_fit_step(settings)
    return {name: compute_signature(step) for name, step in steps.items()}


def list_changed(before, after):
    return {name for name in before if before[name] != after[name]}


def hash_source(source):
    return code_digests.hash_syntax_tree(ast.parse(source))


def test_digest_ignores_comments_docstrings_and_formatting():
    documented = (
        '"""Module."""\n# Comment.\ndef scale(\n  value,\n):\n  """Doc."""\n'
        '  return [(value * 2), "a"]  # Why.\n'
    )
    assert hash_source(documented) == hash_source(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [("2", "3"), ("2", "2.0"), ("2", "'2'"), ("*", "+"), ("'a'", "a"), ("value *", "other *")],
)
def test_digest_covers_constants_names_and_operators(old, new):
    assert hash_source(SOURCE.replace(old, new)) != hash_source(SOURCE)


def test_digest_covers_nesting():
    assert hash_source("if a:\n  b()\n  c()") != hash_source("if a:\n  b()\nc()")


def test_only_a_change_of_code_invalidates_the_steps_that_run_it(package_copy):
    before = compute_signatures()
    append_code(package_copy / "methods/gest/rag.py", '# Comment.\n"""Docstring."""\n')
    assert compute_signatures() == before
    append_code(package_copy / "methods/gest/rag.py", "LIMIT = 1\n")
    assert list_changed(before, compute_signatures()) == {"gest"}


@pytest.mark.parametrize("module", ["tiling/stitching", "tiling/lazy_labels", "training/trainer"])
def test_fit_is_keyed_on_the_code_that_training_and_validation_run(package_copy, module):
    before = compute_signatures()
    append_code(package_copy / f"{module}.py", "LIMIT = 1\n")
    assert "fit" in list_changed(before, compute_signatures())


@pytest.mark.parametrize(
    ("library", "expected_steps", "expected_formats"),
    [
        ("nd2", set(), {"ND2"}),
        ("astropy", set(), {"FITS"}),
        ("xarray", set(), set()),
        ("gensim", set(), set()),
        ("torch", {"deep", "fit"}, set()),
        ("transformers", {"deep"}, set()),
    ],
)
def test_installing_an_extra_invalidates_only_its_users(
    monkeypatch, library, expected_steps, expected_formats
):
    steps, readers = compute_signatures(), hash_readers()
    get_versions = code_digests.get_library_versions

    def get_changed_versions(package):
        return {library: "999"} if package == library else get_versions(package)

    for module in (code_digests, cache_keys):
        monkeypatch.setattr(module, "get_library_versions", get_changed_versions)
    assert list_changed(steps, compute_signatures()) == expected_steps
    assert list_changed(readers, hash_readers()) == expected_formats


def test_reader_table_lists_every_reader_that_is_dispatched():
    tree = ast.parse((PACKAGE / "io/readers/dispatch.py").read_text())
    (match,) = [node for node in ast.walk(tree) if isinstance(node, ast.Match)]
    expected = {}
    for case in match.cases:
        patterns = [node for node in ast.walk(case.pattern) if isinstance(node, ast.Constant)]
        formats = [node.value for node in patterns] or code_digests.PHOTO_FORMATS
        expected |= dict.fromkeys(formats, case.body[0].module)
    assert expected == code_digests.READER_MODULES


@pytest.fixture
def hardware(tmp_path, monkeypatch):
    """A directory that stands in for /dev and /proc, without a GPU or bfloat16."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(cache_keys, "has_gpu_driver", (tmp_path / "nvidiactl").exists)
    monkeypatch.setattr(cache_keys, "find_spec", lambda name: True)
    monkeypatch.setattr(cache_keys, "CPU_INFO_FILE", tmp_path / "cpuinfo")
    return tmp_path


def test_device_and_precision_key_the_steps_that_run_pytorch(hardware):
    float32 = compute_signatures()
    assert compute_signatures(device="cpu") == float32
    cuda = compute_signatures(device="cuda")
    assert list_changed(float32, cuda) == {"deep", "fit", "objects"}

    (hardware / "cpuinfo").write_text("flags : avx2 avx512_bf16")
    bfloat16 = compute_signatures()
    assert list_changed(float32, bfloat16) == {"deep", "fit"}

    (hardware / "nvidiactl").touch()
    assert list_changed(compute_signatures(), cuda) == {"objects"}  # its `auto` is the CPU
    assert compute_signatures(device="cpu") == bfloat16


def test_a_cluster_gpu_request_is_keyed_as_cuda(hardware):
    def compute_planned_signature(**config):
        config |= {"methods": ["deep"], "output": str(hardware / "results")}
        plan, _ = build_plan(parse_settings(Settings, config), hardware)
        return plan.signatures[plan.pipelines["deep"].segmentation.candidates]

    assert compute_planned_signature(gpu=1) == compute_planned_signature(device="cuda")
    assert compute_planned_signature(gpu=1) != compute_planned_signature()


def test_imports_at_any_depth_are_found_unless_only_type_checkers_run_them():
    source = (
        "from . import a\nfrom ..b import c\ndef f():\n    import numpy.linalg\n'import text'\n"
        "if TYPE_CHECKING:\n    import typed\nelse:\n    import deferred"
    )
    imports = set(code_digests.iter_imports(ast.parse(source), "segcore.x.y"))
    assert imports >= {"segcore.x.y.a", "segcore.x.b", "numpy.linalg", "deferred"}
    assert not imports & {"text", "typed"}


def test_library_versions_match_importlib():
    dependencies = code_digests.list_dependencies("segcore.io.images")
    assert dependencies["pillow"] == metadata.version("pillow")
    assert "segcore.io.readers.dispatch" in dependencies
    distributions = metadata.packages_distributions()
    for package in ("cv2", "numpy", "scipy", "skimage", "h5py", "yaml", "pywt", "json"):
        assert code_digests.list_dependencies(package).keys() == set(distributions.get(package, ()))
