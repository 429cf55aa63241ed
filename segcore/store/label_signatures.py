"""The stat signatures of a shard's label files, which reveal an edit without reading them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from segcore.store.files import UNREADABLE, get_stat_signature, read_json, write_json
from segcore.store.layout import OutputLayout, get_export_suffix
from segcore.store.records import ExportId

_SUFFIX = ".labels"


@dataclass(frozen=True)
class LabelSignatures:
    """The label files of one method that a shard's results are based on.

    Attributes:
        unedited: The stat signatures of the files as they were written, by image name.
        edited: Those of the edited files that were measured.
        settings_id: The ID of the export's settings, under which those edits are valid.
        directory: The export directory that holds the files.
    """

    unedited: dict[str, str] = field(default_factory=dict)
    edited: dict[str, str] = field(default_factory=dict)
    settings_id: str | None = None
    directory: str | None = None

    def match_files(self, layout: OutputLayout, export: ExportId, images: Iterable[str]) -> bool:
        """Check that no file has changed. An unedited file may be missing; it is written again.

        Args:
            layout: The output directory.
            export: The directory of the labels, and the method name.
            images: The names of the shard's images.
        """
        # Paths are joined as strings, which is much faster than pathlib for 100,000 images.
        affixes = f"{layout.root}/{export[0]}/{export[1]}/", get_export_suffix(export[0])
        for image in images:
            signature = get_stat_signature(image.join(affixes))
            if image in self.edited:
                if signature != self.edited[image]:
                    return False
            elif signature not in (self.unedited.get(image), UNREADABLE):
                return False
        return True


def write_signatures(manifest: Path, signatures: Mapping[str, LabelSignatures]) -> None:
    """Store `signatures`, by method name, beside the `manifest` of a shard's `index` job."""
    content = {method: vars(item) for method, item in signatures.items()}
    write_json(manifest.with_suffix(_SUFFIX), content)


def read_signatures(manifest: Path) -> dict[str, LabelSignatures]:
    """Return what `write_signatures` stored beside `manifest`, if anything."""
    path = manifest.with_suffix(_SUFFIX)
    content = read_json(path) if path.exists() else {}
    return {method: LabelSignatures(**item) for method, item in content.items()}
