"""Remove local directory names from the page, so that it can be shared."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

_ABSOLUTE_PARENT_PATH = re.compile(r"""(?<![^\s'"(=])~?(?:/[^\s/'"]+)+/(?=[^\s/])""")


def iter_paths(value: Any) -> Iterator[str]:
    """Yield the strings that are paths outside the working directory.

    Args:
        value: Settings, as arbitrarily nested dictionaries and lists.
    """
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from iter_paths(item)
    elif isinstance(value, str) and value.startswith(("/", "~", "../")) and PurePath(value).name:
        yield value


def redact_paths(text: str, known_paths: Iterable[str]) -> str:
    """Replace each known or absolute path by its last component.

    Args:
        text: A message or setting value.
        known_paths: Paths to match literally. Other paths are found only if they have no spaces.

    Returns:
        The redacted text.
    """
    for path in sorted(known_paths, key=len, reverse=True):
        text = text.replace(path, PurePath(path).name)
    return _ABSOLUTE_PARENT_PATH.sub("", text)
