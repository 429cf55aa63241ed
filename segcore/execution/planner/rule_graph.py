"""The rules that a run uses, their job functions and their dependencies."""

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

from segcore.execution.plan import Plan, Rule
from segcore.pipeline.code_digests import LIBRARY_ROOT
from segcore.pipeline.references import defer_imports
from segcore.pipeline.stages import STAGES, Scope
from segcore.pipeline.steps import Source, Step, requires_gpu
from segcore.store.files import hash_file

if TYPE_CHECKING:
    from segcore.execution.jobs.classifier import run_classifier_job
    from segcore.execution.jobs.demo import run_demo_job
    from segcore.execution.jobs.encoder import run_download_job, run_encoder_job
    from segcore.execution.jobs.evaluate import run_evaluate_job
    from segcore.execution.jobs.export import run_export_job
    from segcore.execution.jobs.fit import run_fit_job
    from segcore.execution.jobs.index import run_index_job
    from segcore.execution.jobs.stage import run_stage_job
    from segcore.execution.jobs.stage_target import run_stage_target_job
    from segcore.execution.jobs.summary import run_summary_job
    from segcore.execution.jobs.tables import run_tables_job
    from segcore.execution.jobs.verify import run_check_job, run_verify_job
else:
    defer_imports(globals())

# By sharded stage, the rule that covers all its shards. Snakemake knows that by the stage's name.
STAGE_TARGETS = {
    name: f"{name}_target"
    for name in (*(name for name, stage in STAGES.items() if stage.scope < Scope.SET), "export")
}

# The stages whose jobs do more than compute their steps.
_JOB_FUNCTIONS = {
    "features": run_encoder_job,
    "classifier": run_classifier_job,
    "evaluate": run_evaluate_job,
}


def build_rules(plan: Plan, fit_steps: list[Step], excluded_images_digest: str) -> dict[str, Rule]:
    """Build a rule for each stage among the plan's steps, and the rules that every run has.

    Args:
        plan: The plan, without its rules.
        fit_steps: The step that fits a model, or none if there is no ground truth.
        excluded_images_digest: A hash that covers the images beyond `limit`, which still
            determine the exports to keep.

    Returns:
        The rules by name, in topological order.
    """
    stages = _build_stage_rules(plan)
    rules = {} if plan.settings.images else {"demo": Rule(run_demo_job, [], sharded=False)}
    rules |= {"index": Rule(run_index_job, input_rules=list(rules))} | stages
    if features := stages.get("features"):
        rules["encoder"] = Rule(run_download_job, [], features.steps, sharded=False)
        features.input_rules.append("encoder")

    export_steps = [
        *plan.exports.values(),
        *(pipeline.summary_step for pipeline in plan.pipelines.values()),
    ]
    # Exporting also writes the index, which names the artifacts of the set.
    export_inputs = {
        *_iter_input_stages(export_steps),
        *(name for name, stage in stages.items() if not stage.sharded),
    }
    templates = sorted(map(hash_file, LIBRARY_ROOT.glob("segcore/report/templates/*")))
    result_rules, report_inputs = (
        ["index", *stages, "export"],
        [plan.settings.values, plan.notes, templates, plan.metadata],
    )
    rules |= {
        "export": Rule(run_export_job, sorted(export_inputs), export_steps),
        "tables": Rule(run_tables_job, result_rules, sharded=False, extra_key_inputs=report_inputs),
        "finish": Rule(run_summary_job, ["tables"], sharded=False),
        "check": Rule(run_check_job, result_rules, extra_key_inputs=[plan.run_id]),
        "verify": Rule(run_verify_job, ["check", "tables"], sharded=False),
        "fit": Rule(run_fit_job, ["index"], fit_steps, sharded=False),
    }
    rules |= {
        target: Rule(run_stage_target_job, [stage], sharded=False, extra_key_inputs=report_inputs)
        for stage, target in STAGE_TARGETS.items()
        if stage in rules
    }
    # A changed reader reruns every job, and these recompute only the images of its formats.
    rules["index"].extra_key_inputs.append(plan.reader_digests)
    rules["export"].extra_key_inputs.append(excluded_images_digest)
    roles = {
        method: {role: plan.step_ids[step] for role, step in pipeline.steps.items()}
        for method, pipeline in plan.pipelines.items()
    }
    for name in {"classifier", "evaluate", "export"} & rules.keys():  # they write methods' names
        rules[name].extra_key_inputs.append(roles)
    order = TopologicalSorter(
        {name: rule.input_rules for name, rule in rules.items()}
    ).static_order()
    return {name: rules[name] for name in order}


def _build_stage_rules(plan: Plan) -> dict[str, Rule]:
    stages = {}
    for stage in dict.fromkeys(str(step.stage) for step in plan.cached_steps):
        steps = [step for step in plan.cached_steps if step.stage == stage]
        function = _JOB_FUNCTIONS.get(stage, run_stage_job)
        input_rules = sorted(set(_iter_input_stages(steps)) - {stage})
        uses_torch = STAGES[stage].uses_torch or any(map(requires_gpu, steps))
        stages[stage] = Rule(
            function,
            input_rules,
            steps,
            sharded=STAGES[stage].scope < Scope.SET,
            uses_gpu=uses_torch and bool(plan.settings.gpu),
        )
    return stages


def _iter_input_stages(steps: Iterable[Step]) -> Iterator[str]:
    """The rules whose results these steps read, directly or through steps without a stage."""
    for parent in (parent for step in steps for parent in step.parents.values()):
        if parent.stage or isinstance(parent, Source):
            yield parent.stage or "index"
        else:
            yield from _iter_input_stages([parent])
