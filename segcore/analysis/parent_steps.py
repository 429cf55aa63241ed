"""The analysis that names each region's parent, for runs that cut the same hierarchy."""

from typing import TYPE_CHECKING, Any

from segcore.analysis.corrections import build_editable_step
from segcore.pipeline.analyses import AnalysisContext
from segcore.pipeline.pipelines import REGIONS, AnalysisSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.steps import Step

if TYPE_CHECKING:
    from segcore.analysis.parents import assign_parents
else:
    defer_imports(globals())


def add_parents(inputs: AnalysisSteps, context: AnalysisContext) -> AnalysisSteps:
    """Add the columns `parent` and `parent_method`, if another run has the same nested candidates.

    Args:
        inputs: The output of the previous analysis.
        context: This run and the others.
    """
    if not (context.method and context.method.has_nested_candidates):
        return inputs
    hierarchy = _describe_step(context.steps.candidates)
    cuts = {
        name: build_editable_step(name, steps.segmentation)
        for name, steps in context.all_steps.items()
        if _describe_step(steps.candidates) == hierarchy
    }
    if len(cuts) < 2:
        return inputs
    table = Step(
        None,
        assign_parents,
        segmentation=inputs.tables[REGIONS],
        run_name=context.name,
        cut_names=list(cuts),
        **{f"cut_{index:06}": cut for index, cut in enumerate(cuts.values())},
    )
    return inputs.with_steps(tables={REGIONS: table})


def _describe_step(step: Step) -> tuple[Any, ...]:
    """Return a value that is equal for steps that make the same calls."""
    arguments = {
        name: _describe_step(value) if isinstance(value, Step) else value
        for name, value in step.arguments.items()
    }
    return step.function, arguments
