"""The files through which jobs communicate.

A job's name includes a hash of its code, so no other version reads them, and they need no
migration.
"""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from segcore.store.files import read_json, write_json
from segcore.store.records import ImageParts, SourceRecord, StatSignatures
from segcore.store.serialization import decode_sources, encode_sources


@dataclass(slots=True)
class ImageFiles:
    """The files that the directory scan found for one image."""

    # By source name: each matching file with its sidecars. More than one match is an error.
    matches: dict[str, list[StatSignatures]]
    parts: ImageParts | None = None


type ShardMembers = dict[str, ImageFiles]  # by image name


@dataclass(frozen=True)
class Failure:
    """A row of failures.csv."""

    image: str
    stage: str
    reason: str
    step_ids: tuple[str, ...]  # the steps whose results later stages will lack
    is_permanent: bool  # whether the data is the cause; if not, the next run retries
    is_stack_error: bool = False  # whether the method takes one plane, and the image has more


@dataclass(frozen=True)
class SetDigest:
    """The content of an `AllImages` step."""

    digest: str
    rule: str  # whose job computed the digest


@dataclass(frozen=True)
class Manifest:
    """The result of a finished job, and the output that Snakemake checks for."""

    run_id: str
    computed_count: int  # results of the job's own rule
    reused_count: int
    counts: dict[str, int]  # computed results by stage, and "stale" and "edited" exports
    failures: list[Failure]
    set_digests: dict[str, SetDigest]  # by step ID
    registered_outputs: dict[str, str | None]  # see `Job.register_output`
    notes: list[str] = field(default_factory=list)  # for the summary and the report
    sources: dict[str, dict[str, SourceRecord]] = field(default_factory=dict)  # by image name
    table_data: dict[str, Any] = field(default_factory=dict)  # see `build_score_tables`
    file_count: int = 0  # current exports, or checked files


def write_manifest(path: Path, manifest: Manifest) -> None:
    """Write a manifest atomically.

    Args:
        path: The JSON file.
        manifest: The content.
    """
    data = {item.name: getattr(manifest, item.name) for item in fields(manifest)}
    data["failures"] = [asdict(failure) for failure in manifest.failures]
    data["set_digests"] = {name: asdict(item) for name, item in manifest.set_digests.items()}
    data["sources"] = {image: encode_sources(item) for image, item in manifest.sources.items()}
    write_json(path, data)


def read_manifest(path: Path) -> Manifest:
    """Return the manifest that `write_manifest` wrote to `path`."""
    data = read_json(path)
    data["failures"] = [
        Failure(**item | {"step_ids": tuple(item["step_ids"])}) for item in data["failures"]
    ]
    data["set_digests"] = {name: SetDigest(**item) for name, item in data["set_digests"].items()}
    data["sources"] = {image: decode_sources(item) for image, item in data["sources"].items()}
    return Manifest(**data)


def encode_members(members: ShardMembers) -> dict[str, Any]:
    """Return a shard's `members` as JSON data, for storing and for hashing."""
    # One list for each field, which allocates nothing for each image.
    return {
        "images": list(members),
        "matches": [files.matches for files in members.values()],
        "parts": [files.parts for files in members.values()],
    }


def read_members(path: Path) -> ShardMembers:
    """Return the shard members that the JSON file at `path` lists."""
    data = read_json(path)
    return dict(zip(data["images"], map(ImageFiles, data["matches"], data["parts"]), strict=True))
