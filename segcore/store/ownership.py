"""Distinguishing segcore's files from the user's, which are never deleted or overwritten."""

import logging
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO

from segcore.core.errors import UsageError
from segcore.store import journal
from segcore.store.export_formats import COMPARTMENTS, EXPORTS
from segcore.store.files import (
    acquire_lock,
    hash_file,
    hash_path,
    is_file,
    read_json,
    wrap_write_errors,
    write_atomically,
    write_json,
)
from segcore.store.layout import (
    INTERNAL_EXPORTS,
    ORIGINAL_TABLES,
    SET_ASIDE,
    SUMMARY_FILES,
    TABLES,
    OutputLayout,
)
from segcore.store.migrations import format1

log = logging.getLogger(__name__)

# While a GeoPackage is open, SQLite keeps committed edits or rollback data in these files.
_JOURNAL_SUFFIXES = ("-wal", "-shm", "-journal")
# GIS programs apply these to any file of that name: statistics, overviews and a validity mask.
_VIEWER_SUFFIXES = (".aux.xml", ".ovr", ".ovr.aux.xml", ".msk")


def check_owner(layout: OutputLayout, images: str) -> None:
    """Reject an output directory with other images' results, or with files a run would replace.

    Args:
        layout: The output directory.
        images: The path of this run's images, or "the demo".
    """
    if layout.root.is_file():
        raise UsageError(f"output: {layout.root} is a file. Name a directory.")
    if layout.owner.exists() and (owner := os.fsdecode(layout.owner.read_bytes())) != images:
        raise UsageError(
            f"{layout.root} holds the results for {owner}, not for {images}. Choose another "
            f"output directory or, if those images have moved, delete {layout.owner}."
        )
    names = []
    if not (layout.run.exists() or format1.has_run(layout)):
        names = [*(f"{name}.csv" for name in ORIGINAL_TABLES), "regions.csv", "report.html"]
    if not layout.state.exists():
        logs = ("snakemake", "demo", "encoder", "fit", "tables", "finish", "verify")
        names += [f"logs/{name}.log" for name in logs]
    if conflicts := [name for name in names if (layout.root / name).exists()]:
        raise UsageError(
            f"{layout.root / conflicts[0]} was not written by segcore, and a run would replace it. "
            "Move it, or choose another output directory."
        )


def lock_output_directory(layout: OutputLayout) -> IO[str]:
    """Lock `layout` against other runs until the returned file is closed."""
    try:
        return acquire_lock(layout.state / "lock", wait=False)
    except BlockingIOError:
        raise UsageError(
            f"Another run is using {layout.root}. Wait for it, or choose another output directory."
        ) from None


def list_run_methods(layout: OutputLayout) -> set[str]:
    """Return the name of every method that was ever run in the output directory `layout`."""
    if layout.methods.exists():
        return set(read_json(layout.methods))
    records = journal.read_records(*layout.list_journals())
    return {method for image_records in records.values() for _, method in image_records.exports}


def list_generated_paths(layout: OutputLayout) -> set[str]:
    """Return the paths that runs wrote in `layout`, which may also contain the user's images."""
    names = [f"{name}/{method}" for method in list_run_methods(layout) for name in EXPORTS]
    paths = [
        layout.root / name
        for name in (*names, *SUMMARY_FILES, SET_ASIDE, *INTERNAL_EXPORTS.values())
    ]
    for pattern in ("cache/*/[0-9a-f][0-9a-f]", "logs/**/*.log", "models/*.npz"):
        paths += layout.root.glob(pattern)
    for method in list_run_methods(layout):
        paths += (directory / method for directory in layout.root.glob(f"{COMPARTMENTS}/*/"))
    return set(map(str, paths))


def is_edited(path: Path, sha256: str) -> bool:
    """Check whether an export was modified, or is open in a program that can modify it.

    Args:
        path: An existing export, which may be a directory.
        sha256: The hash that the file had when segcore wrote it.

    Returns:
        True if the hash differs or the file has an SQLite journal.
    """
    has_journal = any(is_file(f"{path}{suffix}") for suffix in _JOURNAL_SUFFIXES)
    return has_journal or hash_path(path) != sha256


def find_sidecars(path: Path) -> list[Path]:
    """List the files that other programs have created for an export.

    Args:
        path: The export, which need not exist.

    Returns:
        Its SQLite journals, statistics and overviews. They would corrupt a replacement.
    """
    names = (f"{path}{suffix}" for suffix in (*_JOURNAL_SUFFIXES, *_VIEWER_SUFFIXES))
    return [Path(name) for name in names if is_file(name)]


def set_aside(layout: OutputLayout, path: Path, run_id: str, *, edited: bool = False) -> Path:
    """Move a file and its sidecars to the same relative path below set-aside/<run_id>.

    Args:
        layout: The output directory.
        path: The file. If it is missing, only its sidecars are moved.
        run_id: The ID of this invocation.
        edited: Whether to log that the user's edits were moved.

    Returns:
        The file's new path.
    """
    target = layout.root / SET_ASIDE / run_id / path.relative_to(layout.root)
    with wrap_write_errors(target, named_by_user=True):
        target.parent.mkdir(parents=True, exist_ok=True)
        for file in filter(os.path.lexists, [path, *find_sidecars(path)]):
            shutil.move(file, target.with_name(file.name))
    if edited:
        log.info("%s was edited, so it is kept as %s", path, target)
    return target


def remove_empty_directories(layout: OutputLayout, path: Path) -> None:
    """Remove the empty ancestors of `path` below the root of `layout`."""
    with suppress(OSError):  # stops at the first that is not empty
        for directory in path.relative_to(layout.root).parents[:-1]:
            (layout.root / directory).rmdir()


def publish_file(layout: OutputLayout, source: Path, directory: Path, run_id: str) -> bool:
    """Copy a file into the output directory. An edited file or an earlier model is set aside.

    Args:
        layout: The output directory.
        source: The file to copy.
        directory: The destination directory.
        run_id: The ID of this invocation.

    Returns:
        Whether the destination was missing or had other content.
    """
    target, sha256 = directory / source.name, hash_file(source)
    existing_sha256 = hash_file(target) if target.exists() else None
    write_json(layout.checksum_records / sha256, None)
    if existing_sha256 == sha256:
        return False
    if existing_sha256 and not (layout.checksum_records / existing_sha256).exists():
        set_aside(layout, target, run_id, edited=True)
    elif existing_sha256 and directory == layout.models:  # other runs may depend on it
        log.info("The earlier %s is kept as %s.", target.name, set_aside(layout, target, run_id))
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)
    return True


def remove_unused_tables(layout: OutputLayout, published: Collection[str], run_id: str) -> None:
    """Delete the tables of earlier runs that this run does not write. Edited ones are set aside.

    Args:
        layout: The output directory.
        published: The names of this run's tables.
        run_id: The ID of this invocation.
    """
    for name in TABLES:
        path, marker = layout.root / f"{name}.csv", layout.published_tables / name
        if name in published:
            write_json(marker, None)
            continue
        if is_file(path) and (layout.checksum_records / hash_file(path)).exists():
            path.unlink()
        elif is_file(path) and (name in ORIGINAL_TABLES or marker.exists()):  # else the user's own
            set_aside(layout, path, run_id, edited=True)
        marker.unlink(missing_ok=True)
