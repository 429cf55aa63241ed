"""Protection of a run's inputs that are located inside its output directory."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath

from segcore.store.export_formats import COMPARTMENTS, EXPORTS
from segcore.store.files import read_json, write_json
from segcore.store.layout import INTERNAL_EXPORTS, SET_ASIDE, STATE_DIRECTORY, OutputLayout
from segcore.store.ownership import list_run_methods


def find_protected_directories(
    layout: OutputLayout, methods: Iterable[str], input_directories: Iterable[str]
) -> set[str]:
    """Select the input directories in which a run or `prune` replaces, moves or deletes files.

    Args:
        layout: The output directory.
        methods: Names of the methods of this run.
        input_directories: Real paths of the directories that directly contain input files.

    Returns:
        Paths relative to the output directory, which stay valid if it is copied or moved.
    """
    managed = [SET_ASIDE, *_list_written_directories({*methods, *list_run_methods(layout)})]
    # An export directory may be a symbolic link to another file system.
    prefixes = {f"{(layout.root / name).resolve()}/": name for name in managed}
    all_prefixes = tuple(prefixes)
    return {
        str(PurePath(name, directory[len(prefix) :]))
        for directory in input_directories
        if f"{directory}/".startswith(all_prefixes)
        for prefix, name in prefixes.items()
        if f"{directory}/".startswith(prefix)
    }


def find_overwritten_directory(methods: Iterable[str], protected: Iterable[str]) -> str | None:
    """Find an input directory that the run would write to.

    Args:
        methods: Names of the methods of this run.
        protected: The result of `find_protected_directories`.

    Returns:
        The first such directory, relative to the output directory, or None.
    """
    prefixes = tuple(f"{name}/" for name in _list_written_directories(methods))
    return min((name for name in protected if f"{name}/".startswith(prefixes)), default=None)


def read_protected_directories(layout: OutputLayout) -> set[str]:
    """Read the input directories of the last run and of any `fit` since.

    Args:
        layout: The output directory.

    Returns:
        Paths relative to the output directory.
    """
    return set(read_json(layout.protected)) if layout.protected.exists() else set()


def write_protected_directories(layout: OutputLayout, protected: set[str], *, append: bool) -> None:
    """Record the input directories for `prune`.

    Args:
        layout: The output directory.
        protected: The result of `find_protected_directories`.
        append: Whether to keep the directories that are already recorded.
    """
    previous = read_protected_directories(layout) if append else set()
    write_json(layout.protected, sorted(previous | protected))


def _list_written_directories(methods: Iterable[str]) -> Iterator[str]:
    yield from (STATE_DIRECTORY, COMPARTMENTS)
    for method in methods:
        yield from (f"{parent}/{method}" for parent in (*EXPORTS, *INTERNAL_EXPORTS.values()))
