"""The records that an output directory stores. `serialization.py` maps them to JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from segcore.core.errors import DataError
from segcore.store.files import get_stat_signature, hash_files

type StatSignatures = dict[str, str]  # by file path, relative to the source directory
type ExportId = tuple[str, str]  # the export directory, such as "labels", and the method name


class ImageParts(TypedDict, total=False):
    """The roles of an image's files. It is hashed into the digest, so its keys never change."""

    scene: str  # the scene of a multi-scene file
    bands: list[list[Any]]  # [filename token, file index or None] for each band
    mask: int | None  # the file index of the mask; None if the image lacks its mask
    series_axes: list[list[Any]]  # [name, values] for t, z and channel in `metadata.pattern`
    series_files: list[int | None]  # the file index for each combination of those, in C order
    mosaic: list[list[Any]]  # [box, file indices, parts or None] for each member
    chunks: str  # a hash of a Zarr image's file names


@dataclass(slots=True)
class SourceRecord:
    """The files of one input of an image, such as the image itself or its ground truth."""

    stat_signatures: StatSignatures  # the primary file first, then sidecars, bands and mask
    digest: str  # of the files' content
    parts: ImageParts | None = None  # None if the image is simply the primary file
    formats: list[str] | None = None  # of its image files; earlier releases recorded none

    @property
    def primary_file(self) -> str:
        """The path of the first file, relative to the source directory."""
        return next(iter(self.stat_signatures))

    def is_unchanged(self, directory: Path) -> bool:
        """Check whether the files still have the recorded content.

        Args:
            directory: The source directory.

        Returns:
            True if the stat signatures match or, failing that, the digest.

        Raises:
            OSError: If a file cannot be read.
        """
        signatures = {name: get_stat_signature(directory / name) for name in self.stat_signatures}
        if signatures == self.stat_signatures:
            return True
        paths = [directory / name for name in signatures]
        # Earlier releases recorded the digest without normalization.
        return any(
            hash_files(paths, self.parts, normalize=normalize) == self.digest
            for normalize in (True, False)
        )

    def check_unchanged(self, directory: Path) -> None:
        """Prevent new file content from being combined with results of the old content.

        Args:
            directory: The source directory.

        Raises:
            DataError: If the content has changed.
        """
        if not self.is_unchanged(directory):
            raise DataError(f"{self.primary_file} has changed since the run began; run again")


@dataclass(slots=True)
class ExportRecord:
    """An exported file, as segcore wrote it."""

    sha256: str
    cache_key: str | None = None  # None while it is written, and after the image has changed
    settings_id: str | None = None  # see export_settings.py; earlier releases recorded none
    stat_signature: str | None = None  # of the file when it was last known to have `sha256`


@dataclass(slots=True)
class RowRecord:
    """The row of per_image.csv for one image and method."""

    cache_key: str
    values: dict[str, Any]  # by column


@dataclass(slots=True)
class ImageRecords:
    """The journal's state for one image."""

    sources: dict[str, SourceRecord] = field(default_factory=dict)  # by source name
    exports: dict[ExportId, ExportRecord] = field(default_factory=dict)
    rows: dict[str, RowRecord] = field(default_factory=dict)  # by method name

    def __iter__(self) -> Iterator[tuple[str | ExportId, SourceRecord | ExportRecord | RowRecord]]:
        yield from self.sources.items()
        yield from self.exports.items()
        yield from self.rows.items()


@dataclass(slots=True)
class IndexEntry:
    """The files of one image in a finished run."""

    sources: dict[str, SourceRecord]  # by source name
    artifact_paths: dict[str, str]  # by step ID, relative to the output directory


@dataclass(frozen=True)
class MethodMetadata:
    """One method or variant of a finished run."""

    image_settings: dict[str, Any]  # the general settings that it read images with
    labels_directory: str | None  # None in format 1, unless labels were exported
    step_ids_by_role: dict[str, str]  # of the cached steps, by a role such as "candidates"
    step_ids_by_stage: dict[str, str]  # of the cached steps that the labels depend on
    export_directories: list[str] = field(default_factory=list)
    # The `name` of the method or variant, its `method` and `settings`, and whether classes made
    # its cut `fine`. Empty for imported labels, and in format 1.
    origin: dict[str, Any] = field(default_factory=dict)
    spatial_axes: str = "YX"  # "ZYX" if it labels a Z stack as one volume


@dataclass(frozen=True)
class RunMetadata:
    """The content of run.json. Format 1 lacks the fields that have defaults."""

    settings: dict[str, Any]  # as in config.yaml
    versions: dict[str, str]  # by package
    source_directories: dict[str, str]  # by source name
    methods: dict[str, MethodMetadata]
    index_shards: list[str]  # the file stems of the index, by shard index
    manifest_path: str  # of the `tables` job; the file exists until another run begins
    run_id: str | None = None
    notes: list[str] = field(default_factory=list)
    image_count: int = 0
    downsampled_count: int = 0  # images with a working scale below 1
    result_counts: dict[str, dict[str, int]] = field(default_factory=dict)  # by rule and status
    set_aside_counts: dict[str, int] = field(default_factory=dict)  # "stale" and "edited" exports
    metadata_columns: list[str] = field(default_factory=list)  # from the setting `metadata`
    ranking_score: str | None = None  # the column of scores.csv that orders the methods
    last_stage: str | None = None  # the target of a partial run, which has no tables
