"""The `evaluate` job: scoring a shard."""

from collections.abc import Iterable

from segcore.execution.job import Job
from segcore.execution.jobs.stage import list_tasks
from segcore.execution.step_cache import StepCache
from segcore.metrics.dataset import PartialScores, build_image_scores, combine_partial_scores
from segcore.pipeline.steps import IMAGE, Step, compute_step


def run_evaluate_job(job: Job) -> None:
    """Score the images of `job`, and sum the scores so that `tables` opens no artifact."""
    evaluations = {
        name: pipeline.evaluation
        for name, pipeline in job.plan.pipelines.items()
        if pipeline.evaluation
    }
    training_hashes = {
        name: compute_step(evaluation.training_hashes, {})
        for name, evaluation in evaluations.items()
        if evaluation.training_hashes
    }

    def score_image(cache: StepCache, steps: Iterable[Step]) -> PartialScores:
        get_result = cache.compute_result if job.rule in job.plan.forced_rules else cache.get_result
        results = {step: cache.run_and_record_failure(get_result, step) for step in steps}
        parts = []
        for name, evaluation in evaluations.items():
            if scores := results.get(evaluation.scores):
                is_training_image = cache.sources[IMAGE.name].digest in training_hashes.get(
                    name, ()
                )
                parts.append(
                    build_image_scores(cache.image, name, scores, fitted_on=is_training_image)
                )
            row_key = {"image": cache.image, "method": name}
            if confusion := evaluation.confusion and results.get(evaluation.confusion):
                parts.append({"confusions": [row_key | cell for cell in confusion.cells]})
            if agreement := evaluation.agreement and results.get(evaluation.agreement):
                deltas = enumerate(agreement.delta_k.tolist(), 1)
                parts.append(
                    {
                        "deltas": [
                            row_key | {"truth": truth_number, "delta_k": delta_k}
                            for truth_number, delta_k in deltas
                        ]
                    }
                )
        cache.counts["scored"] = sum(result is not None for result in results.values())
        return combine_partial_scores(parts)

    # In name order, so that the sums do not depend on which worker finished first.
    shard = combine_partial_scores(
        part for _, part in sorted(job.map_tasks(score_image, list_tasks(job, job.steps)).items())
    )
    job.reused_count = job.counts.pop("scored", 0) - job.counts[job.rule]
    job.write_manifest(table_data=shard)
