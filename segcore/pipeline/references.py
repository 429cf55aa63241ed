"""References to functions whose modules are not imported until they are called.

Planning must import no algorithm, yet editors and mypy should see each step's function. A module
that builds steps therefore imports their functions like this:

    if TYPE_CHECKING:
        from segcore.methods.gest.rag import build_weighted_graph
    else:
        defer_imports(globals())
"""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeGuard


@dataclass(frozen=True, order=True)
class FunctionReference:
    """A module-level function, by name. It can be pickled, compared and called.

    Attributes:
        module: The absolute name of the module.
        name: The name of the function in that module.
    """

    module: str
    name: str

    @staticmethod
    def from_function(function: Callable[..., Any]) -> FunctionReference:
        """Return the reference to `function`, which is a module-level function or a reference."""
        if isinstance(function, FunctionReference):
            return function
        return FunctionReference(function.__module__, function.__qualname__)

    def load_function(self) -> Callable[..., Any]:
        """Import the module and return the function."""
        return getattr(import_module(self.module), self.name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.load_function()(*arguments, **keywords)

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


def defer_imports(namespace: dict[str, Any]) -> None:
    """Bind each name that a module imports under `if TYPE_CHECKING:` to a `FunctionReference`.

    Args:
        namespace: The module's `globals()`. Its block holds only absolute `from` imports.
    """
    source = Path(namespace["__file__"]).read_text(encoding="utf-8")
    header = source[: source.index("defer_imports(globals())")] + "pass"
    for statement in _iter_type_checking_imports(ast.parse(header)):
        for alias in statement.names:
            reference = FunctionReference(str(statement.module), alias.name)
            namespace[alias.asname or alias.name] = reference


def is_type_checking_block(node: ast.AST) -> TypeGuard[ast.If]:
    """Return whether `node` is the statement `if TYPE_CHECKING:`."""
    return isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"


def _iter_type_checking_imports(module: ast.Module) -> Iterator[ast.ImportFrom]:
    for block in filter(is_type_checking_block, module.body):
        yield from (node for node in block.body if isinstance(node, ast.ImportFrom))
