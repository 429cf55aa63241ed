"""Building a pipeline for each run that `methods` and `variants` name."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from segcore.analysis.compartments.settings import add_compartments
from segcore.analysis.corrections import apply_corrections
from segcore.analysis.expression_steps import add_columns, add_derived_bands, add_filter
from segcore.analysis.parent_steps import add_parents
from segcore.config.evaluation import build_evaluation_steps
from segcore.config.exports import build_export_steps, build_summary_step
from segcore.config.parsing import parse_settings
from segcore.config.schema import METHOD_TYPES, METHODS, Settings
from segcore.core.errors import UsageError, format_unknown_name
from segcore.methods.function.settings import (
    FUNCTION_METHOD,
    FunctionSettings,
    list_registered_methods,
)
from segcore.pipeline.analyses import Analysis, AnalysisContext
from segcore.pipeline.pipelines import REGIONS, AnalysisSteps, Pipeline, SegmentationSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import (
    CommaList,
    ImageSettings,
    MethodSettings,
    OptionalSection,
    SettingsSection,
    UserPath,
)
from segcore.pipeline.steps import IMAGE, Step, get_source

if TYPE_CHECKING:
    from segcore.analysis.measurement.region_table import measure_layer
    from segcore.io.imported_labels import (
        read_image_candidates,
        read_image_layer,
        select_imported_candidate,
    )
else:
    defer_imports(globals())


class VariantSweep(SettingsSection):
    """The keys of a variant that are not settings of its method."""

    method: str
    grid: OptionalSection[dict[str, CommaList[Any]]] = {}
    seeds: CommaList[int] = []


class ImportedVariant(SettingsSection):
    """A variant that reads another tool's labels."""

    directory: UserPath = Field(alias="from")
    level: float | None = None


@dataclass(frozen=True)
class _SegmentedRun:
    """A run before its analyses. The fields are those of `AnalysisContext` and `Pipeline`."""

    image_settings: ImageSettings
    method: MethodSettings | None
    steps: SegmentationSteps
    repeat_of: str | None = None
    origin: dict[str, Any] = field(default_factory=dict)


def list_analyses(settings: Settings) -> list[Analysis]:
    """Return the analyses in the order in which they apply, configured by `settings`."""
    return [
        apply_corrections,
        add_derived_bands,
        partial(add_compartments, settings.compartments),
        partial(add_columns, settings.columns),
        partial(add_filter, settings.filter),
        settings.classes.add_classes,
        settings.tracking.add_tracks,
        add_parents,
    ]


def split_settings(
    method_name: str, values: dict[str, Any], section_name: str, base: Path | None = None
) -> tuple[ImageSettings, MethodSettings]:
    """Validate flat settings, and split them into the shared ones and the method's.

    Args:
        method_name: A key of `METHOD_TYPES` or a registered method, in any letter case.
        values: The settings as typed.
        section_name: What error messages call them.
        base: The directory against which relative paths are resolved.

    Raises:
        UsageError: The method or a setting is unknown, or a value is invalid.
    """
    method_name = str(method_name).lower()
    if method_name not in METHOD_TYPES:
        registered = list_registered_methods()
        if method_name not in registered:
            raise UsageError(format_unknown_name("method", method_name, [*METHODS, *registered]))
        values = values | {"function": registered[method_name]}
    method_type = METHOD_TYPES.get(method_name, FunctionSettings)
    valid_keys = [*method_type.model_fields, *ImageSettings.model_fields]
    for key in values:
        if key not in valid_keys:
            raise UsageError(format_unknown_name(f"{section_name} setting", key, valid_keys))
    shared = {key: value for key, value in values.items() if key in ImageSettings.model_fields}
    specific = {key: value for key, value in values.items() if key not in shared}
    return (
        parse_settings(ImageSettings, shared),
        parse_settings(method_type, specific, section_name, base),
    )


def build_segmentation_steps(
    image_settings: ImageSettings,
    method: MethodSettings,
    *,
    fine: bool = False,
    with_embedding: bool = False,
) -> SegmentationSteps:
    """Build the steps from an image file to its labels.

    Args:
        image_settings: The settings that all methods share.
        method: The method's settings.
        fine: Whether to cut so finely that a region seldom spans two classes.
        with_embedding: Whether tiles keep the network's embedding, if the method has one.
    """
    method = method.get_fine_settings() if fine else method
    return method.build_steps(image_settings, fine=fine, with_embedding=with_embedding)


def build_pipelines(settings: Settings, base: Path) -> dict[str, Pipeline]:
    """Build the pipeline of every run. All variants run, unless `methods` names some of them.

    Args:
        settings: The settings of the whole run.
        base: The directory against which relative paths in variants are resolved.

    Returns:
        The pipelines by run name.

    Raises:
        UsageError: A method, a variant or one of its settings is invalid.
    """
    runs = dict(_iter_runs(settings, base))
    _check_background(settings, runs.values())
    all_steps = {name: run.steps for name, run in runs.items()}
    analyses, pipelines = list_analyses(settings), {}
    for name, run in runs.items():
        context = AnalysisContext(name, run.image_settings, run.method, run.steps, all_steps)
        analysis = _apply_analyses(analyses, context)
        # The label file, which is what the user edits, and the scores never depend on an edit.
        unedited = _apply_analyses(
            [each for each in analyses if each is not apply_corrections], context
        )
        exports = build_export_steps(settings, context, analysis)
        if "labels" in exports:
            exports["labels"] = build_export_steps(settings, context, unedited)["labels"]
        pipelines[name] = Pipeline(
            segmentation=run.steps,
            analysis=analysis,
            exports=exports,
            summary_step=build_summary_step(settings, context, analysis),
            evaluation=build_evaluation_steps(settings, context, unedited),
            repeat_of=run.repeat_of,
            display_settings=run.image_settings.display_settings if run.method else {},
            origin=run.origin,
        )
    return pipelines


def _apply_analyses(analyses: list[Analysis], context: AnalysisContext) -> AnalysisSteps:
    layer = context.steps.segmentation
    table = Step(None, measure_layer, layer=layer)
    steps = AnalysisSteps(layers={REGIONS: layer}, tables={REGIONS: table})
    for apply_analysis in analyses:
        steps = apply_analysis(steps, context)
    return steps


def _check_background(settings: Settings, runs: Iterable[_SegmentedRun]) -> None:
    """Reject a compartment that extends into the background if no run has one."""
    partitioning = tuple(method for method in METHODS.values() if not method.has_background)
    if not all(isinstance(run.method, partitioning) for run in runs):
        return
    for name, compartment in settings.compartments.items():
        if compartment.grow or compartment.expand:
            raise UsageError(
                f"compartments.{name} extends objects into the background, and none of "
                f"{', '.join(settings.methods)} leaves one. Use the method `objects`."
            )


def _iter_runs(settings: Settings, base: Path) -> Iterator[tuple[str, _SegmentedRun]]:
    if conflicts := settings.variants.keys() & METHODS:
        raise UsageError(
            f"The variant '{min(conflicts)}' has a method's name. Give it one of its own."
        )
    names = dict.fromkeys(settings.methods)
    if not names.keys() & settings.variants:
        names |= dict.fromkeys(settings.variants)
    for name in names:
        known_names = [*METHODS, *settings.variants]
        if name not in known_names and name not in (registered := list_registered_methods()):
            raise UsageError(format_unknown_name("method", name, [*known_names, *registered]))
        values = settings.variants.get(name, {"method": name})
        if "from" in values:
            variant = parse_settings(ImportedVariant, values, name, base)
            yield name, _build_imported_run(settings, name, variant)
        else:
            yield from _iter_sweep_runs(settings, name, values, base)


def _iter_sweep_runs(
    settings: Settings, name: str, values: dict[str, Any], base: Path
) -> Iterator[tuple[str, _SegmentedRun]]:
    """Yield a run for each grid point and seed of the variant `name`."""
    sweep_values = {key: values[key] for key in VariantSweep.model_fields if key in values}
    if "function" in values:
        sweep_values.setdefault("method", FUNCTION_METHOD)
    sweep = parse_settings(VariantSweep, sweep_values, name)
    method_name = sweep.method.lower()
    inherited = settings.model_dump(include=set(ImageSettings.model_fields))
    if method_name in METHODS:
        inherited |= getattr(settings, method_name).model_dump(exclude_unset=True)
    inherited |= {key: value for key, value in values.items() if key not in sweep_values}
    for key, grid_values in sweep.grid.items():
        if not grid_values:
            raise UsageError(f"{name}.grid.{key} lists no values.")
    seed_overrides = [{"seed": seed} for seed in sweep.seeds] or [{}]
    for combination in product(*sweep.grid.values()):
        point = dict(zip(sweep.grid, combination, strict=True))
        for seed in seed_overrides:
            run_values = inherited | point | seed
            if method_name not in METHODS:
                run_values = _move_to_parameters(run_values, point)
            image_settings, method = split_settings(method_name, run_values, name, base)
            fine = settings.classes.needs_fine_cut(method)
            steps = build_segmentation_steps(
                image_settings, method, fine=fine, with_embedding=settings.classes.is_enabled
            )
            origin = {
                "name": name,
                "method": method_name if method_name in METHODS else FUNCTION_METHOD,
                "fine": fine,
                "settings": method.model_dump(mode="json"),
            }
            repeat_of = _format_run_name(name, point) if seed else None
            run = _SegmentedRun(image_settings, method, steps, repeat_of, origin=origin)
            yield _format_run_name(name, point | seed), run


def _move_to_parameters(values: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    """In a function's `grid`, a key that is not a setting is one of its `parameters`."""
    keys = point.keys() - ImageSettings.model_fields.keys() - FunctionSettings.model_fields.keys()
    parameters = values.get("parameters") or {}
    if isinstance(parameters, dict):  # validation reports anything else
        parameters = parameters | {key: point[key] for key in sorted(keys)}
    return {key: values[key] for key in values if key not in keys} | {"parameters": parameters}


def _format_run_name(name: str, values: dict[str, Any]) -> str:
    # The name becomes one directory, so a path among the values must not add levels.
    return name + "".join(f"-{key}={value}".replace("/", "_") for key, value in values.items())


def _build_imported_run(settings: Settings, name: str, variant: ImportedVariant) -> _SegmentedRun:
    image = settings.build_open_step()
    source = get_source(f"from {name}")
    candidates = Step(
        "imported", read_image_candidates, image=image, image_source=IMAGE, source=source
    )
    selection = Step(
        "select", select_imported_candidate, candidates=candidates, level=variant.level
    )
    layer = Step(
        None,
        read_image_layer,
        image=image,
        source=source,
        candidates=candidates,
        selection=selection,
        spatial_axes="ZYX" if settings.planes == "auto" else "YX",
    )
    steps = SegmentationSteps(
        image=image,
        candidates=candidates,
        selection=selection,
        segmentation=layer,
        import_directories={source.name: str(variant.directory)},
    )
    return _SegmentedRun(settings, None, steps)
