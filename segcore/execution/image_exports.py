"""One image's exports and table rows: which are current, and what happens to the others."""

import os
import shutil
from pathlib import Path
from typing import Any

from segcore.core.errors import DataError
from segcore.execution.step_cache import StepCache
from segcore.pipeline.steps import IMAGE, Step, format_edit_name
from segcore.store import journal
from segcore.store.export_settings import compute_settings_id, read_export_settings
from segcore.store.files import delete_path, get_stat_signature, hash_path, write_atomically
from segcore.store.layout import (
    INTERNAL_EXPORTS,
    SET_ASIDE,
    get_export_suffix,
    get_other_label_directory,
    is_directory_export,
)
from segcore.store.ownership import find_sidecars, is_edited, remove_empty_directories, set_aside
from segcore.store.records import ExportId, ExportRecord, ImageRecords, RowRecord


class ImageExports:
    """The exports and table rows of one image.

    Args:
        cache: The image's step cache.
        records: The image's journal records, which are updated with the journal.
    """

    def __init__(self, cache: StepCache, records: ImageRecords) -> None:
        self.cache, self.plan, self.records = cache, cache.plan, records

    def get_path(self, export: ExportId) -> Path:
        """Return the file of `export`."""
        return self.plan.layout.get_export_path(*export, self.cache.image)

    def needs_writing(self, export: ExportId, *, verify: bool) -> bool:
        """Check whether an export of this run must be written.

        Args:
            export: The export directory and method name.
            verify: Whether a file that differs from the one written counts as corrupt.

        Returns:
            True if the file is missing or outdated.
        """
        if not (self._is_current(export) and self._exists(export)):
            return True
        return verify and self._is_edited(export)

    def is_row_current(self, method: str) -> bool:
        """Return whether the journal holds the current row of `method`."""
        record = self.records.rows.get(method)
        step = self.plan.pipelines[method].summary_step
        return record is not None and record.cache_key == self.cache.compute_key(step)

    def has_valid_edit(self, export: ExportId) -> bool:
        """Check whether the user has edited an export, and the edit still applies.

        An edit applies until the image or a setting changes. A change of code or libraries alone
        changes the cache key, but does not invalidate the edit.

        Args:
            export: The export directory and method name, such as ("labels", "learned").

        Returns:
            True if the file differs from the one written, and its inputs are unchanged.
        """
        return (
            (self._is_current(export) or self._has_same_settings(export))
            and self._exists(export)
            and self._is_edited(export)
            and not self._has_become_volume(export)
        )

    def is_correction(self, export: ExportId) -> bool:
        """Return whether `export` is an edited label file that the analyses read."""
        is_source = format_edit_name(export[1]) in self.cache.sources
        return is_source and export in self.plan.label_exports

    def keep_valid_edits(self) -> None:
        """Update the outdated cache keys of valid edits, as after an upgrade, to keep them."""
        for export, record in list(self.records.exports.items()):
            if self._has_same_settings(export) and self.has_valid_edit(export):
                # The original labels are outdated, so restoring them must count as an edit too.
                sha256 = "" if export in self.plan.label_exports else record.sha256
                self._record_as_current(export, sha256)

    def copy_label_edit(self, export: ExportId) -> None:
        """Keep a valid edit in use when "labels" is added to `exports`, or removed from it.

        Args:
            export: One of `Plan.label_exports`. If its file is missing, an edited file is copied
                from the other label directory. The `export` job sets the original aside.
        """
        previous = get_other_label_directory(export[0]), export[1]
        if not (record := self.records.exports.get(previous)):
            return
        path = self.get_path(export)
        is_valid = self._is_current(export, record) or self._has_same_settings(export, record)
        if not is_valid or os.path.lexists(path) or self._is_protected(previous):
            return
        if self._exists(previous) and self._is_edited(previous):
            self.set_record(export, record)
            with write_atomically(path, self.plan.layout.cache) as temporary_path:
                shutil.copyfile(self.get_path(previous), temporary_path)

    def list_rows(self) -> list[dict[str, Any]]:
        """Return the image's row of per_image.csv for each method that did not fail."""
        return [
            self.records.rows[method].values
            for method, pipeline in self.plan.pipelines.items()
            if self.cache.is_computable(pipeline.summary_step)
        ]

    def write_row(self, method: str, step: Step) -> None:
        """Compute a row of per_image.csv, and append it to the journal.

        Args:
            method: The method name.
            step: The method's summary step.
        """
        summary = self.cache.get_result(step)
        seconds = sum(self.cache.seconds[step.parents["segmentation"]].values())
        row: dict[str, object] = {"image": self.cache.image, "method": method}
        row |= {name: summary[name] for name in ("regions", "working_scale")}  # before `seconds`
        row |= {"seconds": round(seconds, 4)} | summary
        row["edited"] = format_edit_name(method) in self.cache.sources
        record = RowRecord(self.cache.compute_key(step), row)
        journal.append_record(self.cache.job.journal_path, self.cache.image, method, record)

    def write_export(self, export: ExportId, step: Step) -> None:
        """Write an export. An edited file at its path is set aside.

        Args:
            export: The export directory and method name.
            step: The step that writes it.
        """
        directory, _ = export
        path = self.get_path(export)
        # Outside `write_atomically`, which would report a read error as a write error.
        for parent in step.parents.values():
            self.cache.get_result(parent)
        # A directory that blocks a file is reported by `write_atomically`.
        is_blocked = path.is_dir() and not is_directory_export(directory)
        if export not in self.records.exports and os.path.lexists(path) and not is_blocked:
            raise OSError(f"{path} was not written by segcore; move it to make way for the result")
        temporary_directory = self.plan.layout.root / directory.partition("/")[0]
        with write_atomically(path, temporary_directory, named_by_user=True) as temporary_path:
            self.cache.compute_result(step, path=temporary_path)
            has_sidecars = bool(find_sidecars(path))
            if self._exists(export) and (has_sidecars or self._is_edited(export)):
                self._set_aside(export)
            elif has_sidecars and not path.is_dir():  # of an export that was deleted
                set_aside(self.plan.layout, path, self.plan.run_id)
            # Recorded as generated, but not as current until the rename has succeeded.
            sha256 = hash_path(temporary_path)
            self.set_record(export, ExportRecord(sha256))
        signature = get_stat_signature(path) if export in self.plan.label_exports else None
        self._record_as_current(export, sha256, signature)
        self.cache.counts["export"] += 1

    def set_aside_stale(self) -> int:
        """Set aside the exports that are neither current nor another method's valid result.

        An image that is beyond `limit`, or temporarily unreadable, counts as unchanged since it
        was last indexed.

        Returns:
            The number of current exports.
        """
        cache = self.cache
        cache.sources = self.records.sources | cache.sources
        is_present = cache.image in cache.job.images or self._is_beyond_limit()
        if is_present:
            self.keep_valid_edits()
        current_count = 0
        for export, record in list(self.records.exports.items()):
            _, method = export
            is_other_result = method not in self.plan.pipelines and record.cache_key
            if is_present and self._is_current(export):
                current_count += 1
            elif not ((is_present and is_other_result) or self._is_protected(export)):
                self._remove_export(export)
        cache.job.counts += cache.counts
        return current_count

    def _exists(self, export: ExportId) -> bool:
        return self.plan.layout.has_export(*export, self.cache.image)

    def _is_current(self, export: ExportId, record: ExportRecord | None = None) -> bool:
        step, record = self.plan.exports.get(export), record or self.records.exports.get(export)
        if not (step and record and self.cache.has_sources(step)):
            return False
        return record.cache_key == self.cache.compute_key(step)

    def _has_same_settings(self, export: ExportId, record: ExportRecord | None = None) -> bool:
        """Whether the export's step has a new signature, but the same image and settings."""
        step, record = self.plan.exports.get(export), record or self.records.exports.get(export)
        # The `index` job clears the cache key when the image changes.
        if not (step and record and record.cache_key and self.cache.has_sources(step)):
            return False
        if record.settings_id == self.plan.export_settings_ids[export]:
            return False
        settings_id = record.settings_id or compute_settings_id(export, None)
        previous = read_export_settings(self.plan.layout, settings_id)
        # Earlier releases recorded the settings of their last run's methods only.
        return previous is None or self.plan.export_settings[export].is_equivalent(previous)

    def _has_become_volume(self, export: ExportId) -> bool:
        """Whether an earlier release numbered each plane of what is now labelled as a volume."""
        steps = self.plan.pipelines[export[1]].segmentation
        is_earlier_release = self.records.exports[export].settings_id is None
        if not is_earlier_release or steps.segmentation.settings.get("spatial_axes") != "ZYX":
            return False
        try:
            return "Z" in self.cache.get_result(steps.image).axes.names
        except DataError, OSError:  # a later job reports it
            return False

    def _is_edited(self, export: ExportId) -> bool:
        return is_edited(self.get_path(export), self.records.exports[export].sha256)

    def _is_protected(self, export: ExportId) -> bool:
        """Whether the export is already set aside, or is an input of this run."""
        directory, method = export
        name = f"{directory}/{method}/{self.cache.image}{get_export_suffix(directory)}"
        # A directory export may itself contain the input.
        is_input = not self.plan.protected_directories.isdisjoint([name, name.rpartition("/")[0]])
        return directory.startswith(SET_ASIDE) or is_input

    def _is_beyond_limit(self) -> bool:
        """Whether the image is unchanged, and only `limit` excludes it from this run."""
        source = self.cache.sources.get(IMAGE.name)
        if not (self.plan.settings.limit and source):
            return False
        try:
            return source.is_unchanged(Path(self.plan.source_directories[IMAGE.name]))
        except OSError:
            return False

    def _remove_export(self, export: ExportId) -> None:
        directory, _ = export
        path = self.get_path(export)
        if self._exists(export):
            if directory in INTERNAL_EXPORTS.values() and not self._is_edited(export):
                delete_path(path)
            else:
                self._set_aside(export)
            remove_empty_directories(self.plan.layout, path)
        self.set_record(export, None)

    def _set_aside(self, export: ExportId) -> None:
        """The journal keeps the hash that was written, so `prune` can recognise an edited file."""
        directory, method = export
        run_id, edited = self.plan.run_id, self._is_edited(export)
        record = ExportRecord(self.records.exports[export].sha256)
        self.set_record((f"{SET_ASIDE}/{run_id}/{directory}", method), record)
        set_aside(self.plan.layout, self.get_path(export), run_id, edited=edited)
        self.cache.counts["edited" if edited else "stale"] += 1

    def _record_as_current(
        self, export: ExportId, sha256: str, stat_signature: str | None = None
    ) -> None:
        cache_key = self.cache.compute_key(self.plan.exports[export])
        record = ExportRecord(
            sha256, cache_key, self.plan.export_settings_ids[export], stat_signature
        )
        self.set_record(export, record)

    def set_record(self, export: ExportId, record: ExportRecord | None) -> None:
        """Replace the record of `export` in memory and in the journal. None removes it."""
        journal.append_record(self.cache.job.journal_path, self.cache.image, export, record)
        if record is None:
            del self.records.exports[export]
        else:
            self.records.exports[export] = record
