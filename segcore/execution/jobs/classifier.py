"""The `classifier` job: fitting each method's classifier on the whole image set."""

from segcore.analysis.classification.classifier_file import write_classifier
from segcore.execution.job import Job
from segcore.execution.jobs import stage
from segcore.store.files import write_atomically


def run_classifier_job(job: Job) -> None:
    """Fit and publish the classifiers, and put their accuracy in the manifest of `job`."""
    plan, cache = job.plan, stage.compute_set_steps(job)
    accuracy_rows, notes = [], []
    for method, pipeline in plan.pipelines.items():
        classifier = cache.get_result(pipeline.analysis.results["classifier"])
        accuracy_rows += [{"method": method} | row for row in classifier.get_accuracy_rows()]
        notes += classifier.notes
        if not plan.settings.classifier_path:
            path = plan.get_manifest_path(job.id, "") / f"classes-{method}.npz"
            with write_atomically(path) as temporary_path:
                write_classifier(temporary_path, classifier)
            job.publish_file(path, plan.layout.models)
    job.write_manifest(table_data={"class_accuracy": accuracy_rows}, notes=notes)
