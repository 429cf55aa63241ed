"""File hashes, file locks and atomic writes."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from segcore.core.errors import InvalidFilenameError, UsageError
from segcore.store.pam import PAM_SUFFIX, normalize_pam

TEMPORARY_PATTERN = ".segcore-*.part"
UNREADABLE = "unreadable"  # the stat signature of a missing file

_PATH_CONFLICT = "the path of its export is taken by another file or directory; rename one of them"
_INVALID_CHARACTER = "its name has a character that the output's file system rejects; rename it"
# The errors that are caused by one file's name, and not by the output directory.
_FILENAME_ERRORS = {
    errno.EEXIST: _PATH_CONFLICT,
    errno.EISDIR: _PATH_CONFLICT,
    errno.ENOTDIR: _PATH_CONFLICT,
    errno.ENAMETOOLONG: "its name is too long to add a suffix to; shorten it",
    errno.EILSEQ: _INVALID_CHARACTER,
    errno.EINVAL: _INVALID_CHARACTER,
}


@contextmanager
def wrap_write_errors(path: Path, *, named_by_user: bool = False) -> Iterator[None]:
    """Convert an `OSError` to a `UsageError`, which ends the run.

    Args:
        path: The file that is being written.
        named_by_user: Whether `path` contains an image's name. An error caused by that name
            becomes an `InvalidFilenameError`, which fails that image only.
    """
    try:
        yield
    except OSError as error:
        if named_by_user and error.errno in _FILENAME_ERRORS:
            raise InvalidFilenameError(_FILENAME_ERRORS[error.errno]) from None
        raise UsageError(
            f"Cannot write {path}: {error.strerror or error}. Free disk space or grant write "
            "permission, then run the same command again; finished work is kept."
        ) from None


@contextmanager
def write_atomically(
    path: Path, temporary_directory: Path | None = None, *, named_by_user: bool = False
) -> Iterator[Path]:
    """Write to a temporary file or directory, and rename it on success.

    Args:
        path: The destination. Its directory is created.
        temporary_directory: A directory on the same file system; by default that of `path`.
        named_by_user: See `wrap_write_errors`.

    Yields:
        The temporary path, which does not exist yet.
    """
    name = TEMPORARY_PATTERN.replace("*", os.urandom(12).hex())
    temporary_path = (temporary_directory or path.parent) / name
    with wrap_write_errors(path, named_by_user=named_by_user):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            _replace_path(temporary_path, path)
        except BaseException:
            delete_path(temporary_path)
            raise


def _replace_path(source: Path, target: Path) -> None:
    """A rename cannot replace a directory that has content, so that is renamed first."""
    if target.is_dir() and source.is_dir():
        previous = target.replace(source.with_stem(f"{source.stem}-previous"))
        source.replace(target)
        delete_path(previous)
    else:
        source.replace(target)


def delete_path(path: Path) -> None:
    """Delete a file or a directory tree.

    Args:
        path: The path, which need not exist.
    """
    with wrap_write_errors(path):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def is_file(path: str | Path) -> bool:
    """Return whether `path` is a regular file, without the cost of creating a `Path`."""
    return os.path.isfile(path)  # noqa: PTH113


def write_json(path: Path, content: Any) -> None:
    """Write a JSON file atomically.

    Args:
        path: The destination.
        content: JSON-serializable data.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content))


def read_json(path: Path) -> Any:
    """Return the parsed content of the JSON file at `path`."""
    return json.loads(path.read_bytes())


def hash_json(content: Any) -> str:
    """Return a 32-digit hex digest of JSON-serializable `content`, ignoring key order."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def hash_file(path: Path) -> str:
    """Return the SHA-256 hex digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_path(path: Path) -> str:
    """Return `hash_file(path)` or, for a directory, a digest of its files' names and content."""
    if not path.is_dir():
        return hash_file(path)
    files = filter(is_file, path.rglob("*"))
    return hash_json({file.relative_to(path).as_posix(): hash_file(file) for file in files})


def hash_files(paths: Iterable[Path], parts: Any = None, *, normalize: bool = True) -> str:
    """Hash an image's files.

    Args:
        paths: The image file and its sidecars, bands and mask.
        parts: The roles of those files, as JSON data.
        normalize: Whether to ignore the statistics in `.aux.xml` files.

    Returns:
        A hex digest. For a single file it is the file's SHA-256, which models record.
    """
    hashes = [
        _hash_cached(path, get_stat_signature(path), normalize and path.name.endswith(PAM_SUFFIX))
        for path in paths
    ]
    if parts:
        hashes.append(parts)
    return hash_json(hashes) if len(hashes) > 1 else hashes[0]


@lru_cache(64)
def _hash_cached(path: Path, stat_signature: str, normalize: bool) -> str:
    """Cached because the scenes of a file share that file, and all images may share a mask."""
    if normalize:
        return hashlib.sha256(normalize_pam(path.read_bytes())).hexdigest()
    return hash_file(path)


def get_stat_signature(path: str | Path) -> str:
    """Describe a file by values that change whenever its content may have.

    Args:
        path: The file.

    Returns:
        "size:mtime:ctime" in bytes and nanoseconds, or "unreadable". The ctime detects a
        replacement that has an old mtime.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path per file would double the scan's time)
    except OSError:
        return UNREADABLE
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def sum_file_sizes(stat_signatures: Iterable[str]) -> int:
    """Return the total size in bytes of the readable files with these `stat_signatures`."""
    sizes = (signature.partition(":")[0] for signature in stat_signatures)
    return sum(int(size) for size in sizes if size.isdigit())


def acquire_lock(path: Path, *, wait: bool) -> IO[str]:
    """Take an exclusive lock.

    Args:
        path: The lock file, which is created.
        wait: Whether to block, or else raise `BlockingIOError`, while another process holds it.

    Returns:
        The open file. The lock is released when it is closed or the process ends.
    """
    import fcntl  # Windows lacks it, and reading a run needs no lock

    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise
    except OSError as error:
        raise UsageError(
            f"Cannot lock {path}: {error.strerror}. Put the output on a file system with locks, "
            "such as Lustre mounted with `flock`."
        ) from None
    return file
