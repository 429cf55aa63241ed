"""The analyses that the settings `derived_bands`, `stains`, `columns` and `filter` declare."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from segcore.pipeline.analyses import AnalysisContext
from segcore.pipeline.pipelines import REGIONS, AnalysisSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import ImageSettings, NamedExpressions
from segcore.pipeline.steps import Step

if TYPE_CHECKING:
    from segcore.analysis.expression_columns import compute_columns, measure_band
    from segcore.analysis.filtering import evaluate_filter, filter_regions
else:
    defer_imports(globals())

# Columns that later steps add or interpret. `compute_columns` rejects those that a table has.
RESERVED_COLUMNS = {
    *("image", "method", "plane", "t", "z", "volume_px", "class_name", "confidence"),
    *("parent", "parent_method", "track_id", "parent_track_id"),
}


def _validate_column_names(columns: dict[str, str]) -> dict[str, str]:
    for name in columns:
        if name.casefold() in RESERVED_COLUMNS:
            raise ValueError(f"'{name}' is a reserved column of regions.csv; choose another name")
    return columns


Columns = Annotated[NamedExpressions, AfterValidator(_validate_column_names)]


def add_derived_bands(inputs: AnalysisSteps, context: AnalysisContext) -> AnalysisSteps:
    """Add the intensity columns of the derived bands and stains to the table of regions.

    Args:
        inputs: The output of the previous analysis.
        context: The run's image settings.
    """
    table = append_band_columns(inputs.tables[REGIONS], context.image_settings)
    return inputs.with_steps(tables={REGIONS: table})


def append_band_columns(table: Step, image_settings: ImageSettings) -> Step:
    """Build the step that adds the columns of the derived bands that a layer's image lacks.

    Args:
        table: The step that provides a measured layer, whose image is the segmented one.
        image_settings: The run's settings.
    """
    measured = image_settings.list_required_bands(image_settings.bands)
    for name in image_settings.derived_band_names:
        if name not in measured:
            image = image_settings.build_open_step([name])
            table = Step(None, measure_band, layer=table, image=image, band=name)
    return table


def add_columns(
    columns: Mapping[str, str], inputs: AnalysisSteps, context: AnalysisContext
) -> AnalysisSteps:
    """Add a column to the table of regions for each expression.

    Args:
        columns: The setting `columns`.
        inputs: The output of the previous analysis.
        context: Unused.
    """
    if not columns:
        return inputs
    expressions = list(map(list, columns.items()))  # a list, since their order is significant
    table = Step(None, compute_columns, layer=inputs.tables[REGIONS], expressions=expressions)
    return inputs.with_steps(tables={REGIONS: table})


def add_filter(
    condition: str | None, inputs: AnalysisSteps, context: AnalysisContext
) -> AnalysisSteps:
    """Remove the regions that fail a condition from every layer and table.

    Args:
        condition: The setting `filter`.
        inputs: The output of the previous analysis. Its layers share one numbering.
        context: Unused.
    """
    if not condition:
        return inputs
    masks = Step(None, evaluate_filter, layer=inputs.tables[REGIONS], condition=condition)

    def filter_layers(steps: Mapping[str, Step]) -> dict[str, Step]:
        return {
            name: Step(None, filter_regions, layer=step, masks=masks)
            for name, step in steps.items()
        }

    return inputs.with_steps(
        layers=filter_layers(inputs.layers), tables=filter_layers(inputs.tables)
    )
