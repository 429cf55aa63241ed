"""The settings of `compartments`, and the analysis that adds their layers and columns."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from segcore.analysis.expression_steps import append_band_columns
from segcore.core.errors import format_unknown_name
from segcore.core.units import parse_length
from segcore.pipeline.analyses import AnalysisContext
from segcore.pipeline.pipelines import REGIONS, AnalysisSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import BandReference, Identifier, SettingsSection
from segcore.pipeline.steps import Step
from segcore.store.export_formats import COMPARTMENTS

if TYPE_CHECKING:
    from segcore.analysis.compartments.columns import join_compartment_columns
    from segcore.analysis.compartments.growth import grow_objects
    from segcore.analysis.compartments.morphology import expand_objects, subtract_objects
    from segcore.analysis.compartments.spots import detect_spots, get_spot_layer
    from segcore.analysis.measurement.region_table import measure_layer
else:
    defer_imports(globals())

MAX_COMPARTMENTS = 32
# The keys that define a compartment, each with the options that it accepts.
_OPERATIONS = {
    "grow": ("max_distance", "threshold"),
    "expand": ("include_object",),
    "subtract_from": (),
    "spots": ("within",),
}


def _parse_distance(value: Any) -> float | str:
    try:
        pixels = float(str(value).removesuffix("px"))
    except ValueError:
        parse_length(str(value))
        return value
    if not 1 <= pixels < 1e6:
        raise ValueError("a distance should be at least 1 pixel, or a length such as 3 um")
    return pixels


Distance = Annotated[float | str, PlainValidator(_parse_distance)]


class CompartmentSettings(SettingsSection):
    """How one compartment is derived from each object."""

    grow: BandReference | None = None
    max_distance: Distance | None = None
    threshold: float | None = None
    expand: Distance | None = None
    include_object: bool = False
    subtract_from: str | None = None
    spots: BandReference | None = None
    within: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            raise ValueError("a compartment is written like `cell: {grow: Actin}`")
        if unknown := sorted(values.keys() - cls.model_fields.keys()):
            raise ValueError(format_unknown_name("setting", unknown[0], cls.model_fields))
        return values

    @model_validator(mode="after")
    def _validate_single_operation(self) -> Self:
        fields = type(self).model_fields
        keys = {key for key, field in fields.items() if getattr(self, key) != field.default}
        if len(operations := keys & _OPERATIONS.keys()) != 1:
            raise ValueError(f"a compartment needs exactly one of {', '.join(_OPERATIONS)}")
        (operation,) = operations
        if unused := keys - {operation, *_OPERATIONS[operation]}:
            raise ValueError(f"{min(unused)} does not apply to {operation}")
        return self

    @property
    def band(self) -> int | str | None:
        """The band that it is found in, if any."""
        return self.grow or self.spots

    @property
    def source_name(self) -> str | None:
        """The name of the compartment that it is derived from, if any."""
        return self.subtract_from or self.within


def _validate_compartments(
    compartments: dict[str, CompartmentSettings],
) -> dict[str, CompartmentSettings]:
    names = list(compartments)
    if len({name.casefold() for name in names}) < len(names):
        raise ValueError("the names become directories, and must differ in more than letter case")
    for index, (name, compartment) in enumerate(compartments.items()):
        if compartment.source_name not in (None, *names[:index]):
            raise ValueError(
                f"{name} refers to '{compartment.source_name}', but the compartments listed "
                f"before it are: {', '.join(names[:index]) or 'none'}"
            )
    return compartments


Compartments = Annotated[
    dict[Identifier, CompartmentSettings],
    Field(max_length=MAX_COMPARTMENTS),
    AfterValidator(_validate_compartments),
]


def add_compartments(
    compartments: Mapping[str, CompartmentSettings], inputs: AnalysisSteps, context: AnalysisContext
) -> AnalysisSteps:
    """Add a layer "compartments/<name>" for each compartment, and its columns to the regions.

    Args:
        compartments: The setting `compartments`.
        inputs: The output of the previous analysis.
        context: The run's image settings.
    """
    # Without the columns of derived bands, so that changing one recomputes no compartment.
    objects = Step(None, measure_layer, layer=inputs.layers[REGIONS])
    table, layers = inputs.tables[REGIONS], dict[str, Step]()
    for name, settings in compartments.items():
        source, spots = layers.get(f"{COMPARTMENTS}/{settings.source_name}"), None
        arguments: dict[str, Any] = {"objects": objects, "name": name}
        if settings.band:
            image = context.image_settings.build_open_step([settings.band])
            arguments |= {"image": image, "band": settings.band}
        if settings.grow:
            options = settings.model_dump(include=set(_OPERATIONS["grow"]))
            layer = Step(None, grow_objects, **arguments, **options)
        elif settings.expand:
            options = {"distance": settings.expand, "include_object": settings.include_object}
            layer = Step(None, expand_objects, **arguments, **options)
        elif settings.spots:
            spots = Step(None, detect_spots, **arguments, within=source)
            layer = Step(None, get_spot_layer, spots=spots)
        else:
            layer = Step(None, subtract_objects, **arguments, compartment=source)
        layers[f"{COMPARTMENTS}/{name}"] = layer
        measured = append_band_columns(
            Step(None, measure_layer, layer=layer), context.image_settings
        )
        table = Step(
            None, join_compartment_columns, objects=table, compartment=measured, spots=spots
        )
    return inputs.with_steps(layers=layers, tables={REGIONS: table})
