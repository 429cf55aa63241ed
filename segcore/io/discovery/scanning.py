"""Listing the input files in a directory."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from segcore.core.errors import UsageError
from segcore.io.formats import (
    SCENE_SEPARATOR,
    SCENE_SUFFIXES,
    ZARR_METADATA_FILES,
    is_inert_sidecar,
    is_sidecar,
    is_zarr_image,
    list_sidecar_names,
)
from segcore.store.files import get_stat_signature, hash_json, is_file, sum_file_sizes
from segcore.store.layout import STATE_DIRECTORY, OutputLayout
from segcore.store.ownership import list_generated_paths
from segcore.store.records import ImageParts

# Operating systems and NAS servers keep thumbnails and deleted files in these.
IGNORED_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_MAX_LISTED_NAMES = 5  # skipped files


@dataclass
class Listing:
    """The selected files below `root`, by relative path, and the names of the skipped ones."""

    root: Path
    stat_signatures: dict[str, str] = field(default_factory=dict)
    sidecars: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    real_directories: set[str] = field(default_factory=set)  # that contain the selected files
    composite_files: dict[str, dict[str, str]] = field(default_factory=dict)  # see `add_composite`
    parts: dict[str, ImageParts] = field(default_factory=dict)  # by image name
    notes: list[str] = field(default_factory=list)

    def add_composite(
        self, name: str, files: dict[str, str], image_count: int = 1, **parts: Unpack[ImageParts]
    ) -> None:
        """Add an image that consists of several files, or is part of one.

        Args:
            name: The image name.
            files: The stat signatures of its files, by path.
            image_count: The number of images that share the files. The image's own signature
                starts with its fraction of their size.
            **parts: The roles of the files.
        """
        size = sum_file_sizes(files.values()) // image_count
        self.stat_signatures[name] = f"{size}:{hash_json(files)}"
        self.composite_files[name], self.parts[name] = files, parts

    def get_files(self, name: str) -> dict[str, str]:
        """Return the stat signatures of the files of `name`, by path, with the sidecars last."""
        if name in self.composite_files:
            return self.composite_files[name]
        files = {name: self.stat_signatures[name]}
        if self.sidecars:
            directory, slash, base = name.rpartition("/")
            sibling_names = (directory + slash + sidecar for sidecar in list_sidecar_names(base))
            files |= {path: self.sidecars[path] for path in sibling_names if path in self.sidecars}
        return files

    def list_notes(self) -> list[str]:
        """Return the sentences about this directory for the run's summary."""
        if not self.skipped:
            return self.notes
        return [f"Other files in {self.root}, not read: {self.describe_skipped()}.", *self.notes]

    def describe_skipped(self) -> str:
        """Return the number of skipped files for each suffix, and the first names."""
        counts = Counter(get_suffix(name) or "without suffix" for name in self.skipped)
        suffix_counts = ", ".join(f"{count} {suffix}" for suffix, count in counts.items())
        ellipsis = ", …" if len(self.skipped) > _MAX_LISTED_NAMES else ""
        return f"{suffix_counts} ({', '.join(self.skipped[:_MAX_LISTED_NAMES])}{ellipsis})"


def scan_directory(
    path: Path,
    suffixes: Collection[str],
    setting: str,
    excluded: Iterable[Path] = (),
    sibling_names: Iterable[str] = (),
) -> Listing:
    """List a directory recursively, omitting hidden files and segcore's results.

    Args:
        path: A directory, or a single file.
        suffixes: The lower-case suffixes to select.
        setting: The name of the setting that gave `path`, for error messages.
        excluded: Paths to omit.
        sibling_names: If `path` is a file, other files in its directory to include.

    Returns:
        The files, sorted by name.

    Raises:
        UsageError: If `path` cannot be listed, or no file is selected.
    """
    require_path(path, setting)
    is_directory = path.is_dir() and not is_zarr_image(path)
    listing = Listing(path if is_directory else path.parent)
    try:
        if is_directory:
            entries = list(_walk_directory(path, set(map(str, excluded))))
        else:
            names = {path.name, *sibling_names}
            names.update(*[list_sidecar_names(name) for name in names])
            candidates = (path.parent / name for name in names)
            files = (file for file in candidates if is_file(file) or file == path)
            entries = [(file.name, os.path.realpath(file)) for file in files]
    except OSError as error:
        raise UsageError(f"{setting}: cannot list {error.filename}: {error.strerror}.") from None
    for name, real_path in sorted(entries):
        if name.endswith("/") or (not is_directory and path.is_dir()):
            if ".zarr" in suffixes:
                _add_zarr_image(listing, name.removesuffix("/"), Path(real_path))
        # A dangling link may be a whole directory of images, so it is listed and then fails.
        elif get_suffix(name) in suffixes or not (get_suffix(name) or Path(real_path).exists()):
            listing.stat_signatures[name] = get_stat_signature(real_path)
            listing.real_directories.add(real_path.rpartition("/")[0])
        elif is_sidecar(name.rpartition("/")[2]):
            if not is_inert_sidecar(listing.root / name):
                listing.sidecars[name] = get_stat_signature(real_path)
        else:
            listing.skipped.append(name)
    if not listing.stat_signatures:
        skipped_note = (
            f" Other files there: {listing.describe_skipped()}." if listing.skipped else ""
        )
        examples = ", ".join(item for item in (".jpg", ".png", ".tif") if item in suffixes)
        raise UsageError(
            f"{setting}: {path} holds no file that is read, such as {examples}.{skipped_note}"
        )
    return listing


def _add_zarr_image(listing: Listing, name: str, directory: Path) -> None:
    """Metadata files come first. The `labels` group holds results, and is not part of the image."""
    names = []
    for parent, subdirectories, files in os.walk(directory):
        relative_parent = Path(parent).relative_to(directory)
        subdirectories[:] = sorted(set(subdirectories) - {"labels"})
        names += [
            str(relative_parent / file)
            for file in sorted(files, key=lambda f: (f not in ZARR_METADATA_FILES, f))
        ]
    signatures = {f"{name}/{item}": get_stat_signature(directory / item) for item in names}
    listing.add_composite(name, signatures, chunks=hash_json(names))
    listing.real_directories.add(str(directory))


def require_path(path: Path, setting: str) -> None:
    """Raise a `UsageError` that names `setting` if `path` does not exist."""
    if not path.exists():
        raise UsageError(f"{setting}: {path} does not exist. Name a directory or a file.")


def _walk_directory(
    directory: Path, excluded: set[str], prefix: str = ""
) -> Iterator[tuple[str, str]]:
    """Yield each file's or Zarr image's relative and real path. Follows links, but not cycles."""
    directory = directory.resolve()
    excluded = excluded | {str(directory)}
    if (directory / STATE_DIRECTORY).is_dir():
        excluded |= list_generated_paths(OutputLayout(directory))
    for entry in list(os.scandir(directory)):
        real_path = os.path.realpath(entry) if entry.is_symlink() else entry.path
        if (
            entry.name.startswith(".")
            or entry.name in IGNORED_DIRECTORIES
            or entry.path in excluded
        ):
            continue
        # `entry.is_dir` raises on a link loop, or on a link whose target cannot be reached.
        if Path(real_path).is_dir() if entry.is_symlink() else entry.is_dir():
            if is_zarr_image(Path(real_path)):
                yield f"{prefix}{entry.name}/", real_path
            elif real_path not in excluded:
                yield from _walk_directory(Path(real_path), excluded, f"{prefix}{entry.name}/")
        elif entry.is_symlink() or entry.is_file():  # a dangling or looping link is a failure row
            yield prefix + entry.name, real_path


def get_suffix(name: str) -> str:
    """Return the lower-case suffix of the path `name` with its dot, or an empty string."""
    _, dot, extension = name.rpartition(".")
    return dot + extension.lower() if dot and "/" not in extension else ""


def get_stem(name: str) -> str:
    """Return the path `name` without its suffix: `a#2` for the scene `a.czi#2`."""
    file, separator, scene = name.rpartition(SCENE_SEPARATOR)
    if file.lower().endswith(SCENE_SUFFIXES) and not get_suffix(scene):
        return get_stem(file) + separator + scene
    return name.rpartition(".")[0] if get_suffix(name) else name
