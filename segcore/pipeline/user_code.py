"""The digest of the code that a user's function can run, found without importing it.

It covers the function, the top-level definitions that it names, directly or through the user's
other modules, and those modules' statements with side effects. Editing any other definition leaves
it unchanged. Of an installed library, only the import name is reported.
"""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from segcore.core.errors import UsageError, format_unknown_name
from segcore.pipeline.code_digests import hash_syntax_tree
from segcore.store.files import hash_file, hash_json

# Code that names one of these can reach any definition of its module.
_DYNAMIC_REFERENCES = (["eval"], ["exec"], ["globals"], ["sys", "modules"])
_IMPORT_PATTERN = re.compile(rb"\n *(?:from|import) (\w+)")
_INSTALL_DIRECTORIES = frozenset({"site-packages", "dist-packages"})
_DEFINITION_TYPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class UserCode:
    """What a function's results depend on.

    Attributes:
        digest: The hash of the reachable syntax trees.
        libraries: The import names of the reachable installed packages.
    """

    digest: str
    libraries: tuple[str, ...]


def scan_user_code(function: str, directory: str) -> UserCode:
    """Hash the code that a function can run.

    Args:
        function: "module:name". If its package is installed, all of its source files count.
        directory: The directory that is searched before `sys.path`.

    Raises:
        UsageError: The module or the name does not exist, or a module has a syntax error.
    """
    module_name, _, name = function.partition(":")
    package = module_name.partition(".")[0]
    if package in sys.stdlib_module_names:
        raise UsageError(f"function: Python has a module '{package}' of its own. Rename yours.")
    scanner = _Scanner(directory, package)
    module = scanner.load_module(module_name)
    if module is None:
        raise UsageError(
            f"function: there is no module '{module_name}' in {directory}, nor is it installed."
        )
    names, root = {*module.definitions, *module.imports}, name.partition(".")[0]
    for statement in module.statements:  # those that are defined inside `if` or `try`
        if isinstance(statement, ast.If | ast.Try | ast.With):
            nodes = (node for node in ast.walk(statement) if isinstance(node, ast.stmt))
            names.update(*map(_list_bound_names, nodes))
    if not module.binary_digest and names.isdisjoint({root, "*", "__getattr__"}):
        raise UsageError(format_unknown_name(f"function of {module_name}", root, sorted(names)))
    if not _INSTALL_DIRECTORIES.isdisjoint(module.path.parts):
        return _scan_installed_package(scanner.load_module(package) or module)
    scanner.visit_path(f"{module_name}.{name}")
    return scanner.build_result()


def _scan_installed_package(package: _Module) -> UserCode:
    """Hash every source file, since a reinstalled package often keeps its version."""
    files = sorted(
        path
        for root in package.directories
        for path in Path(root).rglob("*.py")
        if "tests" not in path.relative_to(root).parts
    ) or [package.path]
    imports = {  # parsing a package as large as scikit-image would take seconds
        name.decode()
        for path in files
        for name in _IMPORT_PATTERN.findall(b"\n" + path.read_bytes())
    }
    libraries = sorted({package.name, *imports} - sys.stdlib_module_names)
    return UserCode(hash_json(list(map(hash_file, files))), tuple(libraries))


class _Module:
    """The top-level statements of one module, indexed by the names that they bind."""

    def __init__(self, name: str, spec: ModuleSpec) -> None:
        self.name, self.directories = name, list(spec.submodule_search_locations or ())
        self.path = Path(spec.origin or "")
        self.statements: list[ast.stmt] = []
        self.binary_digest: str | None = None
        if spec.origin and spec.origin.endswith(".py"):
            try:
                body = ast.parse(Path(spec.origin).read_bytes(), spec.origin).body
            except (OSError, SyntaxError) as error:
                raise UsageError(f"function: cannot read {spec.origin}: {error}") from None
            self.statements = [statement for statement in body if not _is_inert(statement)]
        elif spec.origin and spec.has_location:
            self.binary_digest = hash_file(Path(spec.origin))
        self.definitions: dict[str, list[ast.stmt]] = defaultdict(list)
        self.imports: dict[str, list[str]] = defaultdict(list)  # dotted paths, by local name
        self.imported_modules: list[str] = []
        for statement in self.statements:
            mutated_names = self.definitions.keys() & _list_method_receivers(statement)
            for bound_name in (*_list_bound_names(statement), *mutated_names):
                self.definitions[bound_name].append(statement)
            for node in ast.walk(statement):
                self._index_import(node)

    def _index_import(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                path = alias.name if alias.asname else package
                self.imports[alias.asname or package].append(path)
                self.imported_modules.append(alias.name)
        elif isinstance(node, ast.ImportFrom):
            package = self.name if self.directories else self.name.rpartition(".")[0]
            with suppress(ImportError):  # a relative import outside a package
                origin = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    self.imports[alias.asname or alias.name].append(f"{origin}.{alias.name}")
                    self.imported_modules += [origin, f"{origin}.{alias.name}"]


class _Scanner:
    """A traversal from dotted paths to the statements that they depend on."""

    def __init__(self, directory: str, own_package: str) -> None:
        self._directory, self._own_package = directory, own_package
        self._modules: dict[str, _Module | None] = {}
        self._entered_modules: set[str] = set()
        self._visited_paths: set[str] = set()
        self._statements: set[ast.stmt] = set()
        self._bindings: set[tuple[str, str, str]] = set()  # module, local name, imported path
        self._libraries: set[str] = set()

    def build_result(self) -> UserCode:
        digests = {}
        for name in sorted(self._entered_modules):
            module = self._modules[name]
            assert module
            reached = [
                statement for statement in module.statements if statement in self._statements
            ]
            if reached or module.binary_digest:
                digests[name] = module.binary_digest or hash_syntax_tree(ast.Module(reached, []))
        libraries = tuple(sorted(self._libraries - sys.stdlib_module_names))
        return UserCode(hash_json([digests, sorted(self._bindings)]), libraries)

    def load_module(self, name: str) -> _Module | None:
        """Parse a module. Return None if it is a library's, or does not exist."""
        if name not in self._modules:
            parent_name, _, tail = name.rpartition(".")
            if parent_name:
                parent = self.load_module(parent_name)
                spec = PathFinder.find_spec(tail, parent.directories) if parent else None
            else:
                spec = self._find_package(name)
            self._modules[name] = _Module(name, spec) if spec else None
        return self._modules[name]

    def visit_path(self, path: str) -> None:
        """Include what a dotted path, such as "helpers.smooth", depends on."""
        if path in self._visited_paths:
            return
        self._visited_paths.add(path)
        parts = path.split(".")
        if parts[0] == self._own_package or not self.load_module(parts[0]):
            self._libraries.add(parts[0])
        for depth in range(1, len(parts) + 1):
            if not (module := self._enter_module(".".join(parts[:depth]))):
                return
            if depth < len(parts):
                self._visit_name(module, parts[depth:])
            else:
                self._visit_whole_module(module)

    def _find_package(self, name: str) -> ModuleSpec | None:
        if name != self._own_package and name in (*sys.stdlib_module_names, "segcore"):
            return None
        spec = PathFinder.find_spec(name, [self._directory, *sys.path])
        if spec is None or spec.origin is None:  # an editable install has a finder of its own
            with suppress(ValueError):
                spec = find_spec(name) or spec
        if spec is None or name == self._own_package:
            return spec
        location = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        return spec if _INSTALL_DIRECTORIES.isdisjoint(Path(location).parts) else None

    def _enter_module(self, name: str) -> _Module | None:
        """Include the side effects of importing a module."""
        module = self.load_module(name)
        if module and name not in self._entered_modules:
            self._entered_modules.add(name)
            for statement in module.statements:
                if self._has_side_effects(module, statement):
                    self._visit_statement(module, statement)
            for imported in module.imported_modules:
                self._enter_module(imported)
        return module

    def _has_side_effects(self, module: _Module, statement: ast.stmt) -> bool:
        """A decorator of the user's own may register the definition, where no name refers to it."""
        if not isinstance(statement, _DEFINITION_TYPES):
            is_import = isinstance(statement, ast.Import | ast.ImportFrom)
            return not (is_import or _list_bound_names(statement))
        return any(
            name in module.definitions
            or any(self.load_module(path.split(".")[0]) for path in module.imports.get(name, ()))
            for decorator in statement.decorator_list
            for name, *_ in _iter_references(getattr(decorator, "func", decorator))
        )

    def _visit_whole_module(self, module: _Module) -> None:
        for name in [*module.definitions, *module.imports]:
            self._visit_name(module, [name])

    def _visit_statement(self, module: _Module, statement: ast.stmt) -> None:
        if statement not in self._statements:
            self._statements.add(statement)
            for reference in _iter_references(statement):
                if reference[:2] in _DYNAMIC_REFERENCES:
                    self._visit_whole_module(module)
                self._visit_name(module, reference)

    def _visit_name(self, module: _Module, reference: Sequence[str]) -> None:
        name, *attributes = reference
        for statement in module.definitions.get(name, ()):
            self._visit_statement(module, statement)
        is_submodule = module.directories and self.load_module(f"{module.name}.{name}")
        stars = () if is_submodule else module.imports.get("*", ())
        star_paths = [path.removesuffix("*") + name for path in stars]
        for path in (*module.imports.get(name, ()), *star_paths):
            self._bindings.add((module.name, name, path))
            # `from .name import name` in a package rebinds the submodule's name.
            is_cyclic = path.startswith(f"{module.name}.{name}.")
            self.visit_path(path if is_cyclic else ".".join([path, *attributes]))


def _is_inert(statement: ast.stmt) -> bool:
    """Whether it is a docstring, or a block that runs only when the module is a script."""
    if isinstance(statement, ast.If) and not statement.orelse:
        return ast.unparse(statement.test) == "__name__ == '__main__'"
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _list_bound_names(statement: ast.stmt) -> list[str]:
    """Return the names that a plain definition or assignment binds, and otherwise none."""
    match statement:
        case ast.Assign([ast.Name("_")]):  # evaluated for its side effects
            return []
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]):
            return [name]
        case ast.Assign([ast.Tuple(targets)]) if all(type(item) is ast.Name for item in targets):
            return list(map(ast.unparse, targets))
    return []


def _list_method_receivers(statement: ast.stmt) -> list[str]:
    """Return the names that an assignment may mutate, as `keys = model.load(path)` does `model`."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    return [
        name
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        for name, *_ in _iter_references(node.func)
    ]


def _iter_references(node: ast.AST) -> Iterator[list[str]]:
    """Yield each name below `node` with its attributes, such as ["np", "linalg", "norm"]."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield [node.id, *attributes]
    for child in ast.iter_child_nodes(node):
        yield from _iter_references(child)
