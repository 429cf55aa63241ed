"""A shard's state between runs: the hashes of its inputs, its exports and its table rows.

A journal is an append-only file of JSON lines, in which the last line for a field is valid.
Workers append before they rename an export to its final path, so no export is ever unrecorded.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from segcore.store.files import acquire_lock, delete_path, wrap_write_errors, write_atomically
from segcore.store.layout import OutputLayout, get_shard_index
from segcore.store.records import ExportId, ImageRecords
from segcore.store.serialization import JournalRecord, apply_journal_field, encode_journal_field

type Records = dict[str, ImageRecords]  # by image name


def append_record(
    journal_path: Path, image: str, key: str | ExportId, record: JournalRecord | None
) -> None:
    """Set one record of an image.

    Args:
        journal_path: The shard's journal.
        image: The image name.
        key: The source name, the export ID, or the method name of a row.
        record: The record, or None to remove an export's.
    """
    with wrap_write_errors(journal_path), journal_path.open("a") as journal:
        journal.write(_format_line(image, key, record))


def read_records(*journal_paths: Path) -> Records:
    """Replay journals.

    Args:
        *journal_paths: The journals. A missing one counts as empty.

    Returns:
        The records by image name, which default to empty ones.
    """
    records: Records = defaultdict(ImageRecords)
    for path in filter(Path.exists, journal_paths):
        for line in path.read_bytes().splitlines():
            try:
                image, field, value = json.loads(line)
            except ValueError:  # truncated by a crash or a full disk
                continue
            apply_journal_field(records[image], field, value)
    return records


@contextmanager
def edit_journal(journal_path: Path) -> Iterator[Records]:
    """Lock a journal, and compact it on exit.

    The lock makes a job wait for one that has outlived a killed run.

    Args:
        journal_path: The shard's journal.

    Yields:
        The records on entry. Only `append_record` changes the file.
    """
    with acquire_lock(journal_path.with_suffix(".lock"), wait=True):
        yield read_records(journal_path)
        _write_records(journal_path, read_records(journal_path))


def repartition_journals(layout: OutputLayout, shard_count: int) -> None:
    """Redistribute the records if the number of shards has changed.

    Args:
        layout: The output directory.
        shard_count: The new number of shards.
    """
    outdated = [path for path in layout.journals.glob("*") if path.name != str(shard_count)]
    if not outdated:
        return
    shards: list[Records] = [{} for _ in range(shard_count)]
    for image, records in read_records(*layout.list_journals()).items():
        shards[get_shard_index(image, shard_count)][image] = records
    for index, shard in enumerate(shards):
        _write_records(layout.get_journal_path(index, shard_count), shard)
    for directory in outdated:
        delete_path(directory)


def _write_records(journal_path: Path, records: Records) -> None:
    lines = (
        _format_line(image, key, record)
        for image, image_records in records.items()
        for key, record in image_records
    )
    with write_atomically(journal_path) as temporary_path:
        temporary_path.write_text("".join(lines))


def _format_line(image: str, key: str | ExportId, record: JournalRecord | None) -> str:
    # The newline comes first, so that a line never continues a truncated one.
    return "\n" + json.dumps([image, *encode_journal_field(key, record)])
