"""Listing the exports that differ from those that segcore wrote, without a run or a lock."""

from segcore.store import journal
from segcore.store.files import get_stat_signature
from segcore.store.layout import OutputLayout, get_shard_index
from segcore.store.ownership import is_edited
from segcore.store.records import ExportId


def list_edited_images(
    layout: OutputLayout, export: ExportId, image: str | None = None
) -> list[str]:
    """List the images whose file of one export is edited.

    Args:
        layout: The output directory.
        export: The export directory and method name.
        image: The only image to check, or None to check all.

    Returns:
        The image names in ascending order.
    """
    names = []
    for journal_path in layout.list_journals():
        shard_index, shard_count = int(journal_path.stem), int(journal_path.parent.name)
        if image is not None and get_shard_index(image, shard_count) != shard_index:
            continue
        for name, records in journal.read_records(journal_path).items():
            if image in (None, name) and (record := records.exports.get(export)):
                path = layout.get_export_path(*export, name)
                has_changed = get_stat_signature(path) != record.stat_signature
                if has_changed and path.exists() and is_edited(path, record.sha256):
                    names.append(name)
    return sorted(names)
