"""The `index` job: hashing a shard's input files, so that cache keys depend on content."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from segcore.core.errors import DataError, describe_error
from segcore.execution.edits import register_edits
from segcore.execution.job import Job
from segcore.execution.manifests import Failure, read_members
from segcore.io.formats import ZARR_METADATA_FILES, identify_format
from segcore.pipeline.steps import EXAMPLES, GROUND_TRUTH, IMAGE, Source
from segcore.store import journal
from segcore.store.files import get_stat_signature, hash_files
from segcore.store.records import ExportRecord, ImageParts, SourceRecord, StatSignatures


def run_index_job(job: Job) -> None:
    """Record the digest of every input of the shard of `job`, including edited label files."""
    plan = job.plan
    step_ids = {step.name: name for step, name in plan.step_ids.items() if isinstance(step, Source)}
    directories = {source: Path(path) for source, path in plan.source_directories.items()}
    optional_sources = {GROUND_TRUTH.name, EXAMPLES.name}
    with journal.edit_journal(job.journal_path) as records:
        for image, files in read_members(plan.get_manifest_path(job.id, ".members")).items():
            job.images[image] = {}
            absent_optional_sources = optional_sources - files.matches.keys()
            for source in sorted(step_ids.keys() - absent_optional_sources):
                directory, previous = directories[source], records[image].sources.get(source)
                parts = files.parts if source == IMAGE.name else None
                try:
                    record = _hash_source(directory, files.matches.get(source, []), parts, previous)
                except (DataError, OSError) as error:
                    reason = f"{source}: {describe_error(error)}"
                    is_permanent = isinstance(error, DataError)
                    failure = Failure(image, "index", reason, (step_ids[source],), is_permanent)
                    job.record_failures([failure])
                    continue
                job.images[image][source] = record
                if source == IMAGE.name and previous and _has_changed(directory, previous, record):
                    # This also invalidates edits, and the exports of methods that are not run.
                    for export, exported in records[image].exports.items():
                        outdated = records[image].exports[export] = ExportRecord(exported.sha256)
                        journal.append_record(job.journal_path, image, export, outdated)
                if record != previous:
                    journal.append_record(job.journal_path, image, source, record)
        register_edits(job, records)
    job.reused_count = len(job.images)
    job.write_manifest(sources=job.images)


def _hash_source(
    directory: Path,
    matches: list[StatSignatures],
    parts: ImageParts | None,
    previous: SourceRecord | None,
) -> SourceRecord:
    """Hash a file with its sidecars, unless their stat signatures equal those of `previous`."""
    if not matches:
        raise DataError(f"no file in {directory} matches this image")
    if len(matches) > 1:
        names = " and ".join(next(iter(files)) for files in matches)
        raise DataError(f"{names} each match this image; keep one")
    signatures = {name: get_stat_signature(directory / name) for name in matches[0]}
    if (
        previous
        and previous.parts == parts
        and list(previous.stat_signatures.items()) == list(signatures.items())
    ):
        if previous.formats is None:
            return replace(previous, formats=_identify_formats(directory, signatures))
        return previous
    digest = hash_files((directory / name for name in signatures), parts)
    return SourceRecord(signatures, digest, parts, _identify_formats(directory, signatures))


def _identify_formats(directory: Path, names: Iterable[str]) -> list[str]:
    """Return the image formats of these files, whose readers are part of the cache keys."""
    formats = set()
    for path in (directory / name for name in names):
        with suppress(DataError):  # a sidecar or polygons, or a file that reading will reject
            formats.add("Zarr" if path.name in ZARR_METADATA_FILES else identify_format(path))
    return sorted(formats)


def _has_changed(directory: Path, previous: SourceRecord, current: SourceRecord) -> bool:
    """Whether the content differs. Earlier releases hashed `.aux.xml` sidecars differently."""
    if previous.digest == current.digest:
        return False
    new_files = current.stat_signatures.keys() - previous.stat_signatures.keys()
    try:
        return bool(
            new_files or previous.parts != current.parts or not previous.is_unchanged(directory)
        )
    except OSError:
        return True
