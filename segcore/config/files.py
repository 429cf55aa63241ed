"""Reading a config file."""

from pathlib import Path
from typing import Any

import yaml

from segcore.core.errors import UsageError

MAX_DEPTH = 50
# Both apply after aliases are expanded.
MAX_NODE_COUNT = 100_000
MAX_CHARACTER_COUNT = 10_000_000


def read_config(path: Path) -> dict[str, Any]:
    """Read the settings in a YAML file.

    Args:
        path: The file, in UTF-8 or in UTF-16 with a byte order mark.

    Returns:
        The settings as typed, not yet validated.

    Raises:
        UsageError: The file is unreadable, is not a YAML mapping, or fails `check_yaml`.
    """
    try:
        text = path.read_bytes()
        check_yaml(text, str(path))
        content = yaml.safe_load(text) or {}
    except UsageError:
        raise
    except (OSError, ValueError, yaml.YAMLError) as error:  # ValueError: a date such as 2024-13-01
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise UsageError(f"Cannot read {path}: {cause}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} should hold lines of the form `key: value`.")
    return content


def check_yaml(text: str | bytes, source: str) -> None:
    """Check a document's structure without constructing its values.

    Args:
        text: The YAML document.
        source: The file or option that it came from, for error messages.

    Raises:
        UsageError: It has a duplicate key or a recursive alias, or exceeds this module's limits.
        yaml.YAMLError: It is not well-formed.
    """
    depth_message = f"{source} is nested more than {MAX_DEPTH} levels deep."
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except RecursionError:
        raise UsageError(depth_message) from None
    node_count = character_count = 0
    pending: list[tuple[yaml.Node, tuple[yaml.Node, ...]]] = [(root, ())] if root else []
    while pending:
        node, ancestors = pending.pop()
        if node in ancestors:
            line = node.start_mark.line + 1
            raise UsageError(f"{source}: the value in line {line} contains an alias of itself.")
        if len(ancestors) > MAX_DEPTH:
            raise UsageError(depth_message)
        if isinstance(node, yaml.ScalarNode):
            children = []
            character_count += len(node.value)
        elif isinstance(node, yaml.MappingNode):
            _reject_duplicate_keys(node, source)
            children = [child for pair in node.value for child in pair]
        else:
            children = node.value
        node_count += len(children)
        if node_count > MAX_NODE_COUNT or character_count > MAX_CHARACTER_COUNT:
            raise UsageError(
                f"{source} expands to more than {MAX_NODE_COUNT:,} values or "
                f"{MAX_CHARACTER_COUNT:,} characters. Check its aliases (`*name`)."
            )
        lineage = (*ancestors, node)
        pending += ((child, lineage) for child in children)


def _reject_duplicate_keys(node: yaml.MappingNode, source: str) -> None:
    """PyYAML would silently keep the last one."""
    lines: dict[str, int] = {}
    for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
        line = key.start_mark.line + 1
        if key.value in lines:
            raise UsageError(
                f"{source} has `{key.value}` twice, in lines {lines[key.value]} and {line}. "
                "Keep one, and put all its settings there."
            )
        lines[key.value] = line
