"""Digests of the code that a module can run: its syntax tree, its imports and their libraries."""

import ast
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import cache_from_source, resolve_name
from pathlib import Path
from typing import Any

from segcore.pipeline.references import is_type_checking_block
from segcore.store.files import hash_file, hash_json

LIBRARY_ROOT = Path(__file__).parents[2]

# Directories of files that are as much a module's code as its source is.
_DATA_DIRECTORIES = {"segcore.models.onnx_runtime": "segcore/models/graphs"}

# Installing one of these must not invalidate results that never used it, so only the steps that
# name it in their `Dependencies` are keyed on its version.
OPTIONAL_LIBRARIES = frozenset(
    {"gensim", "huggingface_hub", "onnx", "onnxscript", "safetensors", "torch", "transformers"}
    | {"xarray"}
)

PHOTO_FORMATS = ("AVIF", "BMP", "GIF", "HEIC", "JPEG", "PNG", "PNM", "WebP")
# The module that reads each format of `identify_format`.
READER_MODULES = {
    file_format: f"segcore.io.readers.{module}"
    for file_format, module in {
        **dict.fromkeys(PHOTO_FORMATS, "photos"),
        "CZI": "czi",
        "DICOM": "dicom",
        "FITS": "fits",
        "JPEG 2000": "gdal",
        "LIF": "lif",
        "MRC": "mrc",
        "ND2": "nd2",
        "TIFF": "tiff",
        "VRT": "gdal",
        "Zarr": "ome_zarr",
    }.items()
}
# These import a reader only when its format occurs, so the image's key covers it instead.
_READER_DISPATCHERS = ("segcore.io.readers.dispatch", "segcore.io.images")


@cache
def hash_code(module: str) -> str:
    """Return a digest of `list_dependencies(module)`."""
    return hash_json(list_dependencies(module))


@cache
def list_dependencies(module: str) -> dict[str, str]:
    """List the code that a module imports, directly or not, except readers and optional libraries.

    Args:
        module: An absolute module name.

    Returns:
        The syntax digest of each segcore module, and the version of each library, by name.
    """
    dependencies: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        if package != "segcore":
            if package not in OPTIONAL_LIBRARIES:
                dependencies |= get_library_versions(package)
        elif name not in dependencies and (scanned := _scan_module(name)):
            dependencies[name], imports = scanned
            pending += imports
    return dict(sorted(dependencies.items()))


@cache
def get_library_versions(package: str) -> dict[str, str]:
    """Return the version of each installed distribution that provides the import name `package`."""
    # The first on the path is the one imported, so it must overwrite the others.
    records = (distribution.metadata for distribution in reversed(_index_distributions()[package]))
    return {record["Name"]: record["Version"] for record in records}


def iter_imports(node: ast.AST, package: str) -> Iterator[str]:
    """Yield the absolute name of everything that is imported at run time below a node.

    Args:
        node: A module's syntax tree, or a statement in it.
        package: The package of that module, against which relative imports are resolved.
    """
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        origin = resolve_name("." * node.level + (node.module or ""), package)
        yield from (origin, *(f"{origin}.{alias.name}" for alias in node.names))
    elif not isinstance(node, ast.expr):
        children = node.orelse if is_type_checking_block(node) else ast.iter_child_nodes(node)
        for child in children:
            yield from iter_imports(child, package)


def hash_syntax_tree(tree: ast.AST) -> str:
    """Return a digest of `tree` that ignores docstrings, comments and formatting."""
    tokens: list[str] = []
    pending: list[Any] = [tree]
    while pending:  # several times faster than hashing `ast.dump`
        node = pending.pop()
        if type(node) is ast.Name:  # these two are most nodes, and need only one token
            tokens.append(f"${node.id}")
        elif type(node) is ast.Constant:
            tokens.append(f"={node.value!r}")
        elif isinstance(node, ast.AST):
            tokens.append(type(node).__name__)
            pending += [getattr(node, name) for name in node._fields]
        elif isinstance(node, list):
            if node and isinstance(node[0], ast.stmt):
                node = [statement for statement in node if not _is_docstring(statement)]
            tokens.append(f"[{len(node)}")
            pending += node
        else:
            tokens.append(repr(node))
    return hashlib.sha256("\n".join(tokens).encode()).hexdigest()


def _is_docstring(node: Any) -> bool:
    """A statement that is only a constant has no effect, wherever it stands."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@cache
def _index_distributions() -> dict[str, list[metadata.Distribution]]:
    """Index by import name. `packages_distributions` parses every path, ten times slower."""
    distributions = defaultdict(list)
    for distribution in metadata.distributions():
        paths = distribution.read_text("top_level.txt") or distribution.read_text("RECORD") or ""
        for package in set(re.findall(r"\n(\w+)(?=[/.\n])", f"\n{paths}\n")):
            distributions[package].append(distribution)
    return distributions


@cache
def _scan_module(module: str) -> tuple[str, list[str]] | None:
    """Return a module's digest and imports, or None for a package or a module's attribute."""
    path = LIBRARY_ROOT / (module.replace(".", "/") + ".py")
    if not path.is_file():
        return None
    digest, imports = _scan_source(path, module.rpartition(".")[0])
    if module in _DATA_DIRECTORIES:
        data_files = sorted((LIBRARY_ROOT / _DATA_DIRECTORIES[module]).iterdir())
        digest = hash_json([digest, *map(hash_file, data_files)])
    if module in _READER_DISPATCHERS:
        imports = [name for name in imports if name not in READER_MODULES.values()]
    return digest, imports


def _scan_source(path: Path, package: str) -> tuple[str, list[str]]:
    """Parsing dominates the time to plan a small run, so results are cached beside the bytecode."""
    source = path.read_bytes()
    checksum = hashlib.sha256(_SCANNER_SOURCE + source).hexdigest()
    cache_path = Path(cache_from_source(str(path))).with_suffix(".json")
    with suppress(OSError, ValueError):  # missing, or another process is writing it
        cached_checksum, digest, imports = json.loads(cache_path.read_bytes())
        if cached_checksum == checksum:
            return digest, imports
    tree = ast.parse(source, path)
    digest, imports = hash_syntax_tree(tree), list(iter_imports(tree, package))
    with suppress(OSError):  # a read-only installation
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(json.dumps([checksum, digest, imports]))
    return digest, imports


_SCANNER_SOURCE = Path(__file__).read_bytes()
