"""`segcore prune`: deleting the results that the last run does not use."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from segcore.core.errors import UsageError
from segcore.pipeline.steps import IMAGE
from segcore.store import journal
from segcore.store.files import delete_path
from segcore.store.layout import SET_ASIDE
from segcore.store.ownership import is_edited, lock_output_directory, remove_empty_directories
from segcore.store.protection import read_protected_directories
from segcore.store.records import IndexEntry
from segcore.store.runs import StoredRun

_ARTIFACT_PATTERN = re.compile(r"([0-9a-f]{32})(\.\d+)?\.h5")


def run_command(options: Namespace) -> int:
    """Delete the unused files of an output directory, or list them.

    Args:
        options: The parsed `output` and `dry_run`.

    Returns:
        The exit status.
    """
    # Opening comes first, so that no lock file is created in a directory that holds no run.
    layout = StoredRun(options.output).layout
    with lock_output_directory(layout):
        unused = _list_unused_files(StoredRun(layout.root))
        byte_count = sum(
            file.stat().st_size
            for path in unused
            for file in (path, *path.rglob("*"))
            if file.is_file()
        )
        for path in unused:
            if options.dry_run:
                print(path.relative_to(layout.root))
            else:
                delete_path(path)
                remove_empty_directories(layout, path)
    verb = "Would delete" if options.dry_run else "Deleted"
    print(f"{verb} {len(unused):,} files ({byte_count / 1e6:,.1f} MB) in {layout.root}.")
    return 0


def _list_unused_files(run: StoredRun) -> list[Path]:
    layout, metadata = run.layout, run.metadata
    if metadata.settings["limit"]:
        raise UsageError(
            "The last run had a limit, so every other image's results would be deleted. "
            "Run without limit, then prune."
        )
    if metadata.last_stage or not (layout.root / metadata.manifest_path).exists():
        raise UsageError("The last run did not finish. Finish it, then prune.")
    directory = Path(metadata.source_directories[IMAGE.name])
    # The recorded images directory may belong to the original of a copied or moved project.
    is_relocated = Path(metadata.settings["output"]) != layout.root
    images, keys = set[str](), set[str]()
    for image, entry in run.iter_image_entries():
        if is_relocated or _has_image_file(directory, image, entry):
            images.add(image)
            keys.update(Path(path).name.partition(".")[0] for path in entry.artifact_paths.values())
    if not images:
        raise UsageError(f"None of the images in {directory} can be found, so nothing was pruned.")
    matches = (
        (path, _ARTIFACT_PATTERN.fullmatch(path.name)) for path in layout.cache.glob("*/*/*.h5")
    )
    artifacts = [path for path, match in matches if match and match[1] not in keys]
    return [*artifacts, *_iter_unused_exports(run, images)]


def _has_image_file(directory: Path, image: str, entry: IndexEntry) -> bool:
    """A scene or a set of band files is identified by its primary file."""
    source = entry.sources.get(IMAGE.name)
    return os.path.lexists(directory / (source.primary_file if source else image))


def _iter_unused_exports(run: StoredRun, images: set[str]) -> Iterator[Path]:
    """Yield the unedited exports that are set aside, or belong to other images or methods."""
    layout = run.layout
    # Exports may be inputs. Runs of earlier releases recorded only the paths in their settings.
    protected = {layout.root / name for name in read_protected_directories(layout)}
    input_paths = _list_input_paths(run)
    for journal_path in layout.list_journals():
        for image, records in journal.read_records(journal_path).items():
            for (directory, method), record in records.exports.items():
                if (
                    image in images
                    and method in run.metadata.methods
                    and SET_ASIDE not in directory
                ):
                    continue
                path = layout.get_export_path(directory, method, image)
                if protected & {path, path.parent} or any(map(path.is_relative_to, input_paths)):
                    continue
                if layout.has_export(directory, method, image) and not is_edited(
                    path, record.sha256
                ):
                    yield path


def _list_input_paths(run: StoredRun) -> list[Path]:
    """Return the run's masks, ground truth and imported labels, at their current paths."""
    settings, directories = run.metadata.settings, run.metadata.source_directories
    names = [path for source, path in directories.items() if source != IMAGE.name]
    paths = [Path(name) for name in (*names, settings.get("mask")) if name]
    return [
        run.layout.root / path.relative_to(settings["output"])
        for path in paths
        if path.is_relative_to(settings["output"])
    ] + paths
