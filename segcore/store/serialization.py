"""The JSON form of the records. Stored keys keep their released spelling, and occur only here.

A journal line is `[image, field, value]`, with these fields. A null value removes the field.

    source <name>           a source record
    row <method>            [cache key, row of per_image.csv]
    <directory> <method>    [cache key, SHA-256 of the export, settings ID, stat signature]
"""

from typing import Any

from segcore.store.records import (
    ExportId,
    ExportRecord,
    ImageRecords,
    IndexEntry,
    MethodMetadata,
    RowRecord,
    RunMetadata,
    SourceRecord,
)

type JsonObject = dict[str, Any]
type JournalRecord = SourceRecord | ExportRecord | RowRecord

RUN_FORMAT = 2

# The stored key of each field.
_RUN_KEYS = {
    "settings": "settings",
    "versions": "versions",
    "source_directories": "folders",
    "methods": "methods",
    "index_shards": "parts",
    "manifest_path": "manifest",
    "run_id": "token",
    "notes": "notes",
    "image_count": "images",
    "downsampled_count": "reduced",
    "result_counts": "work",
    "set_aside_counts": "set aside",
    "metadata_columns": "metadata columns",
    "ranking_score": "ranking",
    "last_stage": "last stage",
}
_METHOD_KEYS = {
    "image_settings": "analysis",
    "labels_directory": "labels",
    "step_ids_by_role": "roles",
    "step_ids_by_stage": "stages",
    "export_directories": "exports",
    "origin": "origin",
    "spatial_axes": "spatial axes",
}


def encode_run(metadata: RunMetadata) -> JsonObject:
    """Convert run metadata to JSON.

    Args:
        metadata: A finished run.

    Returns:
        The content of run.json.
    """
    methods = {name: _get_fields(item, _METHOD_KEYS) for name, item in metadata.methods.items()}
    return _get_fields(metadata, _RUN_KEYS) | {"methods": methods, "format": RUN_FORMAT}


def decode_run(data: JsonObject) -> RunMetadata | None:
    """Invert `encode_run`.

    Args:
        data: The content of run.json.

    Returns:
        The metadata, or None if its format is newer than `RUN_FORMAT`.
    """
    if data["format"] > RUN_FORMAT:
        return None
    methods = {
        name: MethodMetadata(**_rename_keys(item, _METHOD_KEYS))
        for name, item in data["methods"].items()
    }
    return RunMetadata(**_rename_keys(data | {"methods": methods}, _RUN_KEYS))


def encode_sources(sources: dict[str, SourceRecord]) -> JsonObject:
    """Convert an image's source records to JSON.

    Args:
        sources: The records by source name.

    Returns:
        Their stored form.
    """
    return {name: _encode_source(source) for name, source in sources.items()}


def decode_sources(data: JsonObject) -> dict[str, SourceRecord]:
    """Invert `encode_sources`.

    Args:
        data: The stored form.

    Returns:
        The records by source name.
    """
    return {name: _decode_source(source) for name, source in data.items()}


def encode_index_entry(entry: IndexEntry) -> JsonObject:
    """Convert an index entry to JSON.

    Args:
        entry: The files of one image.

    Returns:
        Its stored form.
    """
    return {"sources": encode_sources(entry.sources), "artifacts": entry.artifact_paths}


def decode_index_entry(data: JsonObject) -> IndexEntry:
    """Invert `encode_index_entry`.

    Args:
        data: The stored form.

    Returns:
        The files of one image.
    """
    return IndexEntry(decode_sources(data["sources"]), data["artifacts"])


def encode_journal_field(key: str | ExportId, record: JournalRecord | None) -> tuple[str, Any]:
    """Convert a record to the field and value of a journal line.

    Args:
        key: The source name, the export ID, or the method name of a row.
        record: The record, or None to remove an export's.

    Returns:
        The field name and its JSON value.
    """
    match record:
        case SourceRecord():
            return f"source {key}", _encode_source(record)
        case RowRecord():
            return f"row {key}", [record.cache_key, record.values]
        case ExportRecord():
            optional = record.settings_id, record.stat_signature
            return " ".join(key), [record.cache_key, record.sha256, *optional]
    return " ".join(key), None


def apply_journal_field(records: ImageRecords, field: str, value: Any) -> None:
    """Apply one journal line to an image's records, in place.

    Args:
        records: The state before the line.
        field: The line's field name.
        value: Its JSON value.
    """
    prefix, _, name = field.partition(" ")
    if prefix == "source":
        records.sources[name] = _decode_source(value)
    elif prefix == "row":
        records.rows[name] = RowRecord(*value)
    elif value is None:
        records.exports.pop((prefix, name), None)
    else:
        cache_key, sha256, *optional = value
        records.exports[prefix, name] = ExportRecord(sha256, cache_key, *optional)


def _encode_source(source: SourceRecord) -> JsonObject:
    data: JsonObject = {"stamps": source.stat_signatures, "digest": source.digest}
    if source.parts:
        data["parts"] = source.parts
    if source.formats is not None:
        data["formats"] = source.formats
    return data


def _decode_source(data: JsonObject) -> SourceRecord:
    return SourceRecord(data["stamps"], data["digest"], data.get("parts"), data.get("formats"))


def _get_fields(record: object, stored_keys: dict[str, str]) -> JsonObject:
    return {key: getattr(record, name) for name, key in stored_keys.items()}


def _rename_keys(data: JsonObject, stored_keys: dict[str, str]) -> JsonObject:
    return {name: data[key] for name, key in stored_keys.items() if key in data}
