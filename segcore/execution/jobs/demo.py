"""The `demo` job: generating sample images for a run that names none."""

from segcore.execution.job import Job
from segcore.store.files import wrap_write_errors
from segcore.training.synthetic.demo import write_demo


def run_demo_job(job: Job) -> None:
    """Write the sample images and their ground truth into the output directory of `job`."""
    with wrap_write_errors(job.plan.layout.demo):
        write_demo(job.plan.layout.demo)
    job.write_manifest()
