"""Finding the inputs of a run that the user's own Snakemake rules generate."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from segcore.io.formats import GROUND_TRUTH_SUFFIXES, IMAGE_SUFFIXES, VECTOR_SUFFIXES

_INPUT_SUFFIXES = tuple(IMAGE_SUFFIXES | GROUND_TRUTH_SUFFIXES | VECTOR_SUFFIXES)


def list_upstream_files(rules: Iterable[Any], sources: Collection[Path], state: Path) -> list[str]:
    """List the outputs of other rules that must exist before the sources are scanned.

    An output with wildcards stands for the matching files among any rule's inputs.

    Args:
        rules: Snakemake's rules.
        sources: The real paths of the images, masks, ground truth, annotations and labels.
        state: The directory of segcore's own declared outputs, which are ignored.

    Returns:
        The paths as the rules spell them: files in a source, and directories in or above one.
    """
    user_rules = [
        rule for rule in rules if not any(Path(path).is_relative_to(state) for path in rule.output)
    ]
    outputs = [path for rule in user_rules for path in rule.output]
    patterns = [path for path in outputs if path.contains_wildcard()]
    candidates = {str(path): path.is_directory for path in outputs if not path.contains_wildcard()}
    for path in (path for rule in user_rules for path in rule.input if _is_literal(path)):
        for pattern in patterns:
            if pattern.match(path):
                candidates[str(path)] = pattern.is_directory
    return [
        path
        for path, is_directory in candidates.items()
        if (is_directory or path.lower().endswith(_INPUT_SUFFIXES))
        and _overlaps_source(Path(path), sources)
    ]


def _is_literal(path: Any) -> bool:
    is_text = isinstance(path, str)  # then it is Snakemake's subclass, with these methods
    return is_text and not (path.is_callable() or path.contains_wildcard())


def _overlaps_source(path: Path, sources: Collection[Path]) -> bool:
    """The file itself may be a link to another directory."""
    location, real_path = path.parent.resolve() / path.name, path.resolve()
    return any(location.is_relative_to(item) or item.is_relative_to(real_path) for item in sources)
