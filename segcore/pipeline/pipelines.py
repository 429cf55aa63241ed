"""The steps of one method or variant: segmentation, analyses, then exports and evaluation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Self

from segcore.pipeline.stages import STAGES
from segcore.pipeline.steps import AllTiles, Step

REGIONS = "regions"  # the name of the method's own label layer, and of its table


@dataclass(frozen=True)
class TiledSteps:
    """The intermediate steps of a method that segments tile by tile.

    Attributes:
        grid: Gives the `TileGrid`.
        fragments: Gives each tile with its `TileFragments`.
        model_path: The model file.
        has_embedding: Whether the fragments include the network's embedding.
        region_size: The object diameter in source pixels, if the settings fix it.
    """

    grid: Step
    fragments: AllTiles
    model_path: Path
    has_embedding: bool
    region_size: float | None


@dataclass(frozen=True, kw_only=True)
class SegmentationSteps:
    """The steps from an image file to its labels.

    Attributes:
        image: Gives the opened `Image`.
        working_image: Gives the `WorkingImage`. None for another tool's labels.
        candidates: Gives the `Candidates`.
        selection: Gives the `Selection` among them.
        labels: Gives each plane's labels at full resolution. None for another tool's labels.
        segmentation: Gives those labels as a `LabelLayer`.
        tiled: The intermediate steps, if the method segments tile by tile.
        import_directories: The directory of each source that a `from` setting adds, by name.
    """

    image: Step
    working_image: Step | None = None
    candidates: Step
    selection: Step
    labels: Step | None = None
    segmentation: Step
    tiled: TiledSteps | None = None
    import_directories: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class AnalysisSteps:
    """What an analysis takes and returns.

    Attributes:
        layers: By name, steps that give a label layer. Label images are exported from these, so
            that a new column rewrites none of them.
        tables: By the same names, steps that give that layer with its table of regions.
        results: By name, any other steps that exports, jobs or `open_run` use.
    """

    layers: Mapping[str, Step]
    tables: Mapping[str, Step]
    results: Mapping[str, Step] = field(default_factory=dict)

    def with_steps(
        self,
        *,
        layers: Mapping[str, Step] = {},
        tables: Mapping[str, Step] = {},
        results: Mapping[str, Step] = {},
    ) -> AnalysisSteps:
        """Return a copy with the given `layers`, `tables` and `results` added or replaced."""
        return AnalysisSteps(
            {**self.layers, **layers}, {**self.tables, **tables}, {**self.results, **results}
        )


@dataclass(frozen=True)
class EvaluationSteps:
    """The steps that compare a segmentation with the ground truth.

    Attributes:
        scores: Gives the scores of the labels and of every candidate.
        confusion: Gives the confusion matrix of the classes, if there are any.
        agreement: Compares the choice by minimum redundancy with the annotators', if it is used.
        training_hashes: Gives the SHA-256 of each image that the method's model was fitted on.
    """

    scores: Step
    confusion: Step | None = None
    agreement: Step | None = None
    training_hashes: Step | None = None


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """The steps of one method or variant.

    Attributes:
        segmentation: The method's steps.
        evaluation: None if the run has no ground truth.
        analysis: The output of the last analysis.
        exports: By directory, the step that writes an image's file. Its job adds `path`.
        summary_step: Gives an image's rows in the run's tables.
        repeat_of: The name that it shares with pipelines that differ only in `seed`.
        display_settings: Its `bands` and `intensity_range`.
        origin: The variant and settings that it came from; see store/runs.py.
    """

    segmentation: SegmentationSteps
    evaluation: EvaluationSteps | None
    analysis: AnalysisSteps
    exports: Mapping[str, Step]
    summary_step: Step
    repeat_of: str | None = None
    display_settings: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict)

    @property
    def steps(self) -> dict[str, Step]:
        """Its outputs by the role names that run.json stores."""
        steps = _get_step_fields(self.segmentation) | dict(self.analysis.results)
        if self.evaluation:
            steps |= _get_step_fields(self.evaluation)
        steps |= {f"export {directory}": step for directory, step in self.exports.items()}
        return steps | {"summary": self.summary_step}

    @property
    def steps_by_stage(self) -> dict[str, Step]:
        """The last step of each stage that leads to the labels, also under the stage's alias."""
        ancestors = self.segmentation.segmentation.iter_ancestors()
        steps = {step.stage: step for step in ancestors if step.stage}
        aliases = {STAGES[stage].alias or stage: step for stage, step in steps.items()}
        return steps | aliases

    def map_steps(self, transform: Callable[[Step], Step]) -> Self:
        """Return a copy in which each step that a field holds is replaced by `transform(step)`."""
        return _map_steps(self, transform)


def _get_step_fields(group: Any) -> dict[str, Step]:
    return {name: value for name, value in vars(group).items() if isinstance(value, Step)}


def _map_steps(value: Any, transform: Callable[[Step], Step]) -> Any:
    if isinstance(value, Step):
        return transform(value)
    if isinstance(value, Mapping):
        return {key: _map_steps(item, transform) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        names = (member.name for member in fields(value))
        changes = {name: _map_steps(getattr(value, name), transform) for name in names}
        return replace(value, **changes)
    return value
