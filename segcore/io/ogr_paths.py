"""Paths for pyogrio, which parses every path as a URI and has no way to escape one."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from segcore.core.errors import UsageError
from segcore.io.formats import find_sidecars

# `!` delimits an archive, and `;` and `?` the URI's parameters. Control characters are dropped,
# and bytes that are not UTF-8 (surrogates) are rejected.
_URI_SYNTAX = re.compile(r"[!;?\t\r\n\udc80-\udcff]|^//")


@contextmanager
def alias_path(path: Path) -> Iterator[Path]:
    """Provide a path to a vector file that pyogrio passes to GDAL unchanged.

    Args:
        path: The file to read or create.

    Yields:
        The absolute path or, if it contains URI syntax, a temporary symbolic link to it.
    """
    path = path.absolute()
    if not _URI_SYNTAX.search(str(path)):
        yield path
        return
    with TemporaryDirectory() as directory:
        if _URI_SYNTAX.search(directory):
            raise UsageError(f"Set TMPDIR to a path without `!`, `;` or `?`; got {directory}.")
        files_by_suffix = {file.suffix.lower(): file for file in (*find_sidecars(path), path)}
        for suffix, file in files_by_suffix.items():
            Path(directory, f"layer{suffix}").symlink_to(file)
        alias = Path(directory, f"layer{path.suffix.lower()}")
        yield alias
        if not alias.is_symlink():  # pyogrio replaces an existing file that it cannot open
            shutil.move(alias, path)
