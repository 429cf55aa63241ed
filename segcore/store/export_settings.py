"""The settings that exports were written with, recorded independently of the code.

A cache key changes with the code. This record tells an upgrade, which keeps a user's edit of an
export, from a change of settings, which makes the edit obsolete.
"""

from dataclasses import asdict, dataclass
from typing import Any

from segcore.store.files import hash_json, read_json, write_json
from segcore.store.layout import OutputLayout
from segcore.store.records import ExportId


@dataclass(frozen=True)
class ExportSettings:
    """The settings that affect one export of one method."""

    values: dict[str, Any]  # by flat name, such as "detail" or "classes.count"
    default_names: list[str]  # the settings in `values` that have their default
    model_hashes: list[str] | None  # of the user's model files; None if unknown

    def is_equivalent(self, previous: ExportSettings) -> bool:
        """Check whether the user has left the settings unchanged.

        A release may add settings, remove them or change their defaults; none of that counts.

        Args:
            previous: The settings that an export was written with.

        Returns:
            True if every setting has its previous value, or has its default and had no other.
        """
        overridden = previous.values.keys() - set(previous.default_names)
        compared = self.values.keys() - (set(self.default_names) - overridden)
        return previous.model_hashes in (None, self.model_hashes) and all(
            name in previous.values and previous.values[name] == self.values[name]
            for name in compared
        )


def compute_settings_id(export: ExportId, signature: str | None) -> str:
    """Compute the name under which an export's settings are stored.

    Args:
        export: The export directory and method name.
        signature: The export step's signature, or None for an export of an earlier release.

    Returns:
        A hex digest.
    """
    return hash_json([*export, signature])[:16]


def write_export_settings(layout: OutputLayout, settings_id: str, settings: ExportSettings) -> None:
    """Store settings, replacing any that differ only in ways that cannot affect the export.

    Args:
        layout: The output directory.
        settings_id: The result of `compute_settings_id`.
        settings: The settings.
    """
    write_json(layout.export_settings / f"{settings_id}.json", asdict(settings))


def read_export_settings(layout: OutputLayout, settings_id: str) -> ExportSettings | None:
    """Read stored settings.

    Args:
        layout: The output directory.
        settings_id: The result of `compute_settings_id`.

    Returns:
        The settings, or None if there is no record of them.
    """
    path = layout.export_settings / f"{settings_id}.json"
    return ExportSettings(**read_json(path)) if path.exists() else None
