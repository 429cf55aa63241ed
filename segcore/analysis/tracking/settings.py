"""The settings of `tracking`, and the analysis that links a run's regions through time."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, model_serializer

from segcore.core.units import parse_duration, parse_length
from segcore.pipeline.analyses import AnalysisContext
from segcore.pipeline.pipelines import REGIONS, AnalysisSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import SettingsSection
from segcore.pipeline.steps import Dependencies, Step

if TYPE_CHECKING:
    from segcore.analysis.tracking.layers import link_layer
    from segcore.analysis.tracking.outputs import (
        add_track_columns,
        write_layer_ctc,
        write_layer_geff,
        write_track_labels,
    )
else:
    defer_imports(globals())

WEIGHTS_FILE = Path(__file__).with_name("weights.npz")
TRACKS = "tracks"  # the key in `AnalysisSteps.results`, and the export of labels by track ID
TRACK_EXPORTS = (TRACKS, "ctc", "geff")


def _validate_duration(text: str) -> str:
    parse_duration(text)
    return text


def _validate_distance(text: str) -> str:
    parse_length(text)
    return text


Duration = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_validate_duration)]
Distance = Annotated[float, Field(gt=0)] | Annotated[str, AfterValidator(_validate_distance)]


class TrackingSettings(SettingsSection):
    """Link each image's regions through time. `Settings` converts `true` and `false` to it."""

    enabled: bool = True
    max_distance: Literal["auto"] | Distance = "auto"
    max_gap: Annotated[int, Field(ge=0, le=1000)] = 2
    divisions: bool = True

    @model_serializer(mode="wrap")
    def _serialize(self, serialize: SerializerFunctionWrapHandler) -> Any:
        return self.enabled and serialize(self)

    def add_tracks(self, inputs: AnalysisSteps, context: AnalysisContext) -> AnalysisSteps:
        """Add the columns `track_id` and `parent_track_id`, and the links to the results.

        Args:
            inputs: The output of the previous analysis.
            context: The run, which is not used.
        """
        if not self.enabled:
            return inputs
        tracks = Step(
            "track",
            link_layer,
            layer=inputs.layers[REGIONS],
            max_distance=self.max_distance,
            max_gap=self.max_gap,
            divisions=self.divisions,
            dependencies=Dependencies(files=(WEIGHTS_FILE,)),
        )
        table = Step(None, add_track_columns, layer=inputs.tables[REGIONS], tracks=tracks)
        return inputs.with_steps(tables={REGIONS: table}, results={TRACKS: tracks})


def build_track_writers(analysis: AnalysisSteps, frame_interval: str | None) -> dict[str, Step]:
    """Build the steps that write `TRACK_EXPORTS`.

    Args:
        analysis: The output of the last analysis, with tracks.
        frame_interval: The setting.
    """
    inputs = {"layer": analysis.layers[REGIONS], "tracks": analysis.results[TRACKS]}
    return {
        TRACKS: Step(None, write_track_labels, **inputs),
        "ctc": Step(None, write_layer_ctc, **inputs),
        "geff": Step(None, write_layer_geff, frame_interval=frame_interval, **inputs),
    }
