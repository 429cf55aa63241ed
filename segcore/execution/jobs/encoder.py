"""The `encoder` and `features` jobs: downloading and running the encoder of `deep`."""

from segcore.execution.job import Job
from segcore.execution.jobs import stage
from segcore.methods.learned import encoder
from segcore.models import devices
from segcore.models.model_file import read_model
from segcore.pipeline.steps import Step


def run_download_job(job: Job) -> None:
    """Download the encoders that the steps of `job` use, since compute nodes are often offline."""
    for name in map(_get_encoder_name, job.steps):
        if not encoder.is_downloaded(name):
            encoder.load_encoder(name, "cpu")
    job.write_manifest()


def run_encoder_job(job: Job) -> None:
    """Compute the missing features of `job`.

    On a GPU, threads of one process fill the batches. On the CPU, the workers are processes.
    """
    if not (missing := stage.list_uncached_tasks(job)):
        return job.write_manifest()
    for step in job.steps:
        encoder.load_encoder(
            _get_encoder_name(step), step.settings["device"]
        )  # once, for all workers
    device_names = {devices.resolve_device(step.settings["device"]) for step in job.steps}
    job.map_tasks(
        stage.compute_steps,
        missing,
        gpu_queue_size=0 if device_names == {"cpu"} else devices.MAX_BATCH_SIZE,
    )
    job.write_manifest(
        notes=[
            f"The encoder ran on {devices.describe_device(name)}." for name in sorted(device_names)
        ]
    )


def _get_encoder_name(step: Step) -> str:
    return encoder.resolve_encoder_name(
        step.settings["encoder"], read_model(step.arguments["model_path"])
    )
