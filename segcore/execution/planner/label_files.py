"""Deciding whether a shard's label files must be checked for edits. See execution/edits.py."""

from collections.abc import Collection
from pathlib import Path

from segcore.execution.plan import Plan
from segcore.store.label_signatures import LabelSignatures, read_signatures
from segcore.store.layout import get_other_label_directory


def has_same_labels(plan: Plan, manifest: Path, images: Collection[str]) -> bool:
    """Check that a shard's label files are those that its last jobs wrote or read.

    Args:
        plan: The run's plan.
        manifest: The manifest of the shard's finished `index` job.
        images: The names of the shard's images.

    Returns:
        False if that job must run again.
    """
    stored = read_signatures(manifest)
    for export in plan.label_exports:
        directory, method = export
        signatures = stored.get(method, LabelSignatures())
        other_directory = plan.layout.root / get_other_label_directory(directory) / method
        if signatures.directory != directory and other_directory.exists():
            return False  # `exports` has changed, and edits must be copied from there
        if signatures.edited and signatures.settings_id != plan.export_settings_ids[export]:
            return False
        if not signatures.match_files(plan.layout, export, images):
            return False
    return True
