"""A stored run: its metadata in run.json, and an index from each image to its files."""

from collections.abc import Iterator
from pathlib import Path

from segcore.core.errors import UsageError
from segcore.store.files import delete_path, read_json, write_json
from segcore.store.layout import OutputLayout, get_shard_index
from segcore.store.migrations import format1
from segcore.store.records import IndexEntry, RunMetadata
from segcore.store.serialization import (
    JsonObject,
    decode_index_entry,
    decode_run,
    encode_index_entry,
    encode_run,
)


class StoredRun:
    """The last run, finished or partial, in an output directory. Reading takes no lock.

    Args:
        output: The output directory, of any released format.
    """

    def __init__(self, output: str | Path) -> None:
        self.layout = layout = OutputLayout(Path(output).expanduser().resolve())
        self._index_shards: dict[str, JsonObject] = {}
        if layout.partial_run.is_file():
            data = read_json(layout.partial_run)
        elif layout.run.is_file():
            data = read_json(layout.run)
        elif format1.has_run(layout):
            data, self._index_shards = format1.read_run(layout)
        else:
            raise UsageError(f"{layout.root} holds no finished run. Name a run's output directory.")
        metadata = decode_run(data)
        if metadata is None:
            raise UsageError(f"{layout.root} was written by a newer segcore. Upgrade to open it.")
        self.metadata: RunMetadata = metadata

    def iter_image_entries(self) -> Iterator[tuple[str, IndexEntry]]:
        """Yield the name and files of every image, with one index shard in memory at a time."""
        for name in self.metadata.index_shards:
            for image, data in self._read_index_shard(name).items():
                yield image, decode_index_entry(data)

    def get_image_entry(self, image: str) -> IndexEntry | None:
        """Look up an image in the index.

        Args:
            image: The image name.

        Returns:
            Its files, or None if the run has no such image.
        """
        names = self.metadata.index_shards
        name = names[get_shard_index(image, len(names))]
        shard = self._index_shards[name] = self._read_index_shard(name)
        return decode_index_entry(shard[image]) if image in shard else None

    def _read_index_shard(self, name: str) -> JsonObject:
        if name in self._index_shards:
            return self._index_shards[name]
        return read_json(self.layout.indexes / f"{name}.json")


def write_index_shard(layout: OutputLayout, name: str, entries: dict[str, IndexEntry]) -> None:
    """Write one shard of a run's index.

    Args:
        layout: The output directory.
        name: The file stem, which `RunMetadata.index_shards` lists.
        entries: The files of each image, by image name.
    """
    data = {image: encode_index_entry(entry) for image, entry in entries.items()}
    write_json(layout.indexes / f"{name}.json", data)


def write_partial_run(layout: OutputLayout, metadata: RunMetadata) -> None:
    """Record a run that ended at a stage. It is the last run until `write_run` is called.

    Args:
        layout: The output directory.
        metadata: The run, whose index shards must already exist.
    """
    write_json(layout.partial_run, encode_run(metadata))


def write_run(layout: OutputLayout, metadata: RunMetadata) -> None:
    """Write run.json, and delete the index shards of other runs.

    Args:
        layout: The output directory.
        metadata: The run, whose index shards must already exist.
    """
    write_json(layout.run, encode_run(metadata))
    delete_path(layout.partial_run)
    for path in layout.indexes.iterdir():
        if path.stem not in metadata.index_shards:
            delete_path(path)
