"""Finding the label files that the user has edited, which are inputs of the analyses.

The `index` job hashes the label files whose stat signature has changed, and adds the edited ones
to their image's sources. A shard's expected signatures are stored beside that job's manifest, so
the planner needs only to stat the label files to know whether the job must run again.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from segcore.core.errors import DataError, describe_error
from segcore.execution.image_exports import ImageExports
from segcore.execution.job import Job
from segcore.execution.manifests import Failure
from segcore.execution.plan import JobId
from segcore.execution.step_cache import StepCache
from segcore.pipeline.steps import format_edit_name
from segcore.store import journal
from segcore.store.files import get_stat_signature, hash_file
from segcore.store.label_signatures import LabelSignatures, read_signatures, write_signatures
from segcore.store.records import ExportId, SourceRecord


def register_edits(job: Job, records: journal.Records) -> None:
    """Add each valid edit to its image's sources, and record a failure for an unusable one.

    Args:
        job: The `index` job of one shard, which has listed its images and holds the journal's lock.
        records: The journal's records.
    """
    for cache in job.iter_caches():
        exports = ImageExports(cache, records[cache.image])
        for export in job.plan.label_exports:
            if "fit" not in job.plan.scheduled_rules:  # a fit leaves the last run intact
                exports.copy_label_edit(export)
            if export in exports.records.exports:
                _register_edit(exports, export)
    write_label_signatures(job, records)


def write_label_signatures(job: Job, records: journal.Records) -> None:
    """Store the stat signatures of the label files that a shard's results are based on.

    Args:
        job: A job of one shard.
        records: The journal's current records.
    """
    plan = job.plan
    manifest = plan.get_manifest_path(JobId("index", job.id.shard))
    by_method = read_signatures(manifest)  # the manifest may list the edits of other methods
    images = list(filter(job.owns_task, job.images))
    for export in plan.label_exports:
        signatures = {
            image: signature
            for image in images
            if (record := records[image].exports.get(export))
            and (signature := record.stat_signature)
        }
        directory, method = export
        edited = _get_edit_signatures(job, images, method)
        settings_id = plan.export_settings_ids[export]
        by_method[method] = LabelSignatures(signatures, edited, settings_id, directory)
    write_signatures(manifest, by_method)


def _get_edit_signatures(job: Job, images: Iterable[str], method: str) -> dict[str, str]:
    name = format_edit_name(method)
    return {
        image: source.stat_signatures[source.primary_file]
        for image in images
        if (source := job.images[image].get(name))
    }


def _register_edit(exports: ImageExports, export: ExportId) -> None:
    cache, record = exports.cache, exports.records.exports[export]
    path = exports.get_path(export)
    signature = get_stat_signature(path)
    if signature == record.stat_signature or not path.is_file():
        return
    if (sha256 := hash_file(path)) == record.sha256:
        exports.set_record(export, replace(record, stat_signature=signature))
    elif exports.has_valid_edit(export):
        name = str(path.relative_to(cache.plan.layout.root))
        try:
            _check_labels(cache, export[1], path)
        except (DataError, OSError) as error:
            reason = (
                f"the edited file {name} was left in place, but not measured: "
                f"{describe_error(error)}. Correct it, or delete it to restore the method's labels"
            )
            cache.job.record_failures([Failure(cache.image, "edited", reason, (), False)])
        else:
            cache.sources[format_edit_name(export[1])] = SourceRecord({name: signature}, sha256)


def _check_labels(cache: StepCache, method: str, path: Path) -> None:
    from segcore.io.label_files import check_label_file  # most runs have no edit

    check_label_file(path, cache.get_result(cache.plan.pipelines[method].segmentation.image))
