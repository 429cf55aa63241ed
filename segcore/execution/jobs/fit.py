"""The `fit` job: fitting a model on the whole image set, and writing it to models/."""

from pathlib import Path
from tempfile import gettempdir

from segcore.core.errors import DataError, UsageError
from segcore.execution.job import Job, log
from segcore.execution.step_cache import StepCache
from segcore.pipeline.steps import Step
from segcore.store.files import (
    delete_path,
    hash_file,
    read_json,
    wrap_write_errors,
    write_atomically,
    write_json,
)
from segcore.store.ownership import set_aside


def run_fit_job(job: Job) -> None:
    """Fit the model of `job`, unless the existing one has the same cache key."""
    if not job.steps:
        raise UsageError("Fitting needs ground truth. Set ground_truth to its directory.")
    layout, cache, [step] = job.plan.layout, StepCache(job), job.steps
    method = job.plan.settings.fit_method
    path = layout.get_model_path(method)
    checksum_record = layout.checksum_records / hash_file(path) if path.is_file() else None
    if checksum_record and not checksum_record.exists():
        raise UsageError(
            f"Fitting would replace {path}, which segcore has no record of writing. "
            "Move or delete it, or choose another output directory."
        )
    if (
        checksum_record
        and read_json(checksum_record) == cache.compute_key(step)
        and job.rule not in job.plan.forced_rules
    ):
        log.info("%s is up to date.", path)
    else:
        _fit_and_write(cache, step, path)
        log.info("Wrote %s. To use it, set the model of `%s` to that path.", path, method)
    job.register_output(path, hash_file(path))
    job.write_manifest()


def _fit_and_write(cache: StepCache, write_step: Step, path: Path) -> None:
    """An earlier model is set aside: the fit may have started from it, and it is irreproducible."""
    layout, fit = cache.plan.layout, write_step.parents["model"]
    checkpoints = layout.checkpoints / cache.compute_key(fit)
    with wrap_write_errors(checkpoints):
        checkpoints.mkdir(parents=True, exist_ok=True)
    try:
        with wrap_write_errors(Path(gettempdir())):  # where a fit keeps its examples
            cache.compute_result(fit, checkpoints=checkpoints, threads=cache.job.threads)
    except DataError as error:
        raise UsageError(f"Cannot fit: {error}") from None
    with write_atomically(path) as temporary_path:
        cache.compute_result(write_step, path=temporary_path)
        write_json(
            layout.checksum_records / hash_file(temporary_path), cache.compute_key(write_step)
        )
        if path.is_file():
            log.info("The earlier model is kept as %s.", set_aside(layout, path, cache.plan.run_id))
    delete_path(checkpoints)
