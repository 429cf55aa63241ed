"""Arithmetic and comparisons on named arrays, as users type them in settings.

An expression is parsed, checked against a list of permitted syntax, and evaluated by simpleeval
with NumPy's operators. It is never compiled or executed as Python.
"""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from itertools import islice
from typing import Any

import numpy as np

from segcore.core.errors import DataError

MAX_LENGTH = 1000  # characters
MAX_NODE_COUNT = 400  # bounds the evaluator's time and recursion depth
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "max": np.maximum,
    "min": np.minimum,
    "sqrt": np.sqrt,
}
_ARITHMETIC_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_COMPARISON_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_LOGICAL_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}
_OPERATORS = _ARITHMETIC_OPERATORS | _COMPARISON_OPERATORS | _LOGICAL_OPERATORS
_QUOTED_NAME = re.compile(r"`([^`]+)`")
_SYNTAX_HELP = (
    "an expression may contain names, numbers, + - * / ** < <= > >= == != and or not, parentheses, "
    f"and the functions {', '.join(_FUNCTIONS)}; write a name with other characters in `backticks`"
)


@dataclass(frozen=True)
class Expression:
    """A validated expression. Use `parse_expression` to build one.

    Attributes:
        text: The expression as typed.
        names: The names of its variables, in order of first use.
        tree: Its syntax tree, in which comparisons, `and` and `or` are binary operations.
    """

    text: str
    names: tuple[str, ...]
    tree: ast.expr

    def evaluate(self, variables: Mapping[str, np.ndarray], category: str) -> np.ndarray:
        """Evaluate the expression element-wise, in floating point.

        Args:
            variables: Numeric arrays of one shape, by name. Integers are converted to float64.
            category: What error messages call a variable, such as "column".

        Returns:
            An array that broadcasts to that shape: bool for a condition, and otherwise float,
            with NaN where the result is undefined or infinite.

        Raises:
            DataError: A name is not among `variables`.
        """
        from simpleeval import SimpleEval

        arrays = {name: variables[find_name(name, variables, category)] for name in self.names}
        evaluator = SimpleEval(
            operators={node: _wrap_ufunc(ufunc) for node, ufunc in _OPERATORS.items()},
            functions={name: _wrap_ufunc(ufunc) for name, ufunc in _FUNCTIONS.items()},
            names=arrays,
        )
        with np.errstate(all="ignore"):
            result = np.asarray(evaluator.eval(self.text, previously_parsed=self.tree))
        return result if result.dtype == bool else _replace_infinities(result)


@cache
def parse_expression(text: str) -> Expression:
    """Parse and validate an expression.

    Args:
        text: An expression such as "area_um2 > 20 and not touches_edge".

    Raises:
        ValueError: `text` is too long, or has other syntax than arithmetic and comparisons.
    """
    if len(text) > MAX_LENGTH:
        raise ValueError(f"an expression is limited to {MAX_LENGTH} characters")
    quoted_names: dict[str, str] = {}

    def replace_quoted_name(match: re.Match[str]) -> str:
        placeholder = f"__quoted_{len(quoted_names)}"
        quoted_names[placeholder] = match[1]
        return f" {placeholder} "

    source = " ".join(_QUOTED_NAME.sub(replace_quoted_name, text).split())
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError:
        raise ValueError(f"its syntax is invalid: {_SYNTAX_HELP}") from None
    _check_node_count(tree)
    names: dict[str, None] = {}

    def convert_node(node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant(int() | float() as value) if abs(value) < 1e300:
                return ast.Constant(float(value))
            case ast.Name(name):
                name = quoted_names.get(name, name)
                names[name] = None
                return ast.Name(name)
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return ast.UnaryOp(operator, convert_node(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _join_operands(operator, [convert_node(left), convert_node(right)])
            case ast.BoolOp(operator, operands):
                return _join_operands(operator, list(map(convert_node, operands)))
            case ast.Compare(left, operators, others) if {*map(type, operators)} <= {*_OPERATORS}:
                operands = list(map(convert_node, [left, *others]))
                pairs = [_join_operands(op, operands[i : i + 2]) for i, op in enumerate(operators)]
                return _join_operands(ast.And(), pairs)
            case ast.Call(ast.Name(name), arguments, []) if (
                name in _FUNCTIONS and len(arguments) == _FUNCTIONS[name].nin
            ):
                return ast.Call(ast.Name(name), list(map(convert_node, arguments)), [])
        raise ValueError(f"'{ast.unparse(node)}' is not supported: {_SYNTAX_HELP}")

    converted = convert_node(tree)
    _check_node_count(converted)  # `a < b < c` evaluates b twice, so nesting is exponential
    return Expression(text, tuple(names), converted)


def find_name(name: str, choices: Collection[str], category: str) -> str:
    """Match a name, in any letter case if that is unambiguous.

    Args:
        name: The name as typed.
        choices: The valid names.
        category: What error messages call it, such as "band".

    Returns:
        The item of `choices`.

    Raises:
        DataError: There is no match. The message lists `choices`.
    """
    if name in choices:
        return name
    matches = [choice for choice in choices if choice.casefold() == name.casefold()]
    if len(matches) != 1:
        raise DataError(f"unknown {category} '{name}'; the {category}s are {', '.join(choices)}")
    return matches[0]


def convert_to_condition(values: np.ndarray) -> np.ndarray:
    """Interpret numbers as truth values.

    Args:
        values: A numeric or bool array.

    Returns:
        A bool array of that shape, which is False at 0, NaN and infinity.
    """
    return np.isfinite(values) & (values != 0)


def _check_node_count(tree: ast.expr) -> None:
    if any(islice(ast.walk(tree), MAX_NODE_COUNT, None)):
        raise ValueError("the expression has too many terms; split it into several")


def _replace_infinities(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _join_operands(operator: Any, operands: list[ast.expr]) -> ast.expr:
    """Chain binary operations, since simpleeval's own `and` and comparisons need scalars."""
    return reduce(lambda left, right: ast.BinOp(left, operator, right), operands)


def _wrap_ufunc(ufunc: np.ufunc) -> Callable[..., Any]:
    """Return `ufunc` on floats, so that integers cannot overflow and conditions add as 0 and 1.

    Conditions treat infinity as undefined, so `a / b > 1` agrees with a column of `a / b`.
    """

    def convert_operand(value: Any) -> Any:
        if ufunc in _LOGICAL_OPERATORS.values():
            return convert_to_condition(value)
        if isinstance(value, float):
            return value if np.isfinite(value) else np.nan
        if value.dtype.kind != "f":
            return value.astype(np.float64)
        return _replace_infinities(value) if ufunc in _COMPARISON_OPERATORS.values() else value

    return lambda *operands: ufunc(*map(convert_operand, operands))
