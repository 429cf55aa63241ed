"""The first analysis: a label file that the user has edited replaces the method's labels."""

from typing import TYPE_CHECKING

from segcore.pipeline.analyses import AnalysisContext
from segcore.pipeline.pipelines import REGIONS, AnalysisSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.steps import Editable, Step

if TYPE_CHECKING:
    from segcore.analysis.measurement.region_table import measure_layer
    from segcore.io.label_files import read_label_layer
else:
    defer_imports(globals())


def build_editable_step(run_name: str, layer: Step) -> Step:
    """Build the step that gives a run's labels with the user's edits.

    Args:
        run_name: The name of the run, whose label files may be edited.
        layer: The step that gives its own label layer.
    """
    return Editable(read_label_layer, run_name, layer)


def apply_corrections(inputs: AnalysisSteps, context: AnalysisContext) -> AnalysisSteps:
    """Replace the regions and their table, for each image whose label file is edited.

    Args:
        inputs: The method's own labels.
        context: The run.
    """
    layer = build_editable_step(context.name, inputs.layers[REGIONS])
    table = Step(None, measure_layer, layer=layer)
    return inputs.with_steps(layers={REGIONS: layer}, tables={REGIONS: table})
