"""The settings of a whole run, as config.yaml lists them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from segcore.analysis.classification.settings import ClassesSettings
from segcore.analysis.compartments.settings import Compartments
from segcore.analysis.expression_steps import Columns
from segcore.analysis.tracking.settings import TRACK_EXPORTS, Duration, TrackingSettings
from segcore.config.metadata import MetadataSettings
from segcore.core.errors import format_unknown_name
from segcore.methods.felzenszwalb.settings import FelzenszwalbSettings
from segcore.methods.function.settings import FUNCTION_METHOD, FunctionSettings
from segcore.methods.gest.settings import GestSettings
from segcore.methods.learned.settings import DeepSettings, LearnedSettings
from segcore.methods.model_based.settings import ModelBasedSettings
from segcore.methods.objects.settings import ObjectsSettings
from segcore.methods.pmcfa.settings import PmcfaSettings
from segcore.methods.redundancy.settings import RedundancySettings
from segcore.pipeline.settings import (
    BandTokens,
    CommaList,
    ExpressionText,
    FitSettings,
    ImageSettings,
    MethodSettings,
    OptionalSection,
    SettingsSection,
    UserPath,
    get_section_types,
)
from segcore.store.export_formats import EXPORTS

DEFAULT_METHODS = ["gest", "redundancy", "pmcfa", "learned", "objects"]

type ExportName = Literal[*EXPORTS]  # type: ignore[valid-type]
Count = Annotated[int, Field(ge=1, le=10**9)]
GpuRequest = Annotated[str, Field(pattern=r"^([\w.-]+:)?[1-9]\d?$", coerce_numbers_to_str=True)]
RunName = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]


class EvaluationSettings(SettingsSection):
    """How results are compared with ground truth."""

    void: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    classes: bool = False
    boundaries: Literal["none", "selected", "sweep"] = "selected"


class Settings(ImageSettings):
    """Everything in config.yaml."""

    images: UserPath | None = None
    ground_truth: UserPath | None = None
    mask: UserPath | None = None
    band_files: BandTokens = None
    mosaic: bool = False
    output: UserPath = Field(Path("results"), validate_default=True)
    methods: CommaList[str] = Field(DEFAULT_METHODS, min_length=1)
    exports: CommaList[ExportName] = ["labels", "overlays", "measurements"]
    simplify: float = Field(0, ge=0, le=1000)
    limit: Count | None = None
    shard_size: Count = 1000
    gpu: GpuRequest | None = None

    compartments: OptionalSection[Compartments] = {}
    columns: OptionalSection[Columns] = {}
    filter: ExpressionText | None = None
    metadata: OptionalSection[MetadataSettings] = Field(default_factory=MetadataSettings)
    classes: OptionalSection[ClassesSettings] = Field(default_factory=ClassesSettings)
    frame_interval: Duration | None = None
    tracking: OptionalSection[TrackingSettings] = TrackingSettings(enabled=False)
    evaluation: OptionalSection[EvaluationSettings] = Field(default_factory=EvaluationSettings)
    fit: OptionalSection[FitSettings] = Field(default_factory=FitSettings)
    variants: OptionalSection[dict[RunName, dict[str, Any]]] = {}

    objects: OptionalSection[ObjectsSettings] = Field(default_factory=ObjectsSettings)
    learned: OptionalSection[LearnedSettings] = Field(default_factory=LearnedSettings)
    deep: OptionalSection[DeepSettings] = Field(default_factory=DeepSettings)
    gest: OptionalSection[GestSettings] = Field(default_factory=GestSettings)
    redundancy: OptionalSection[RedundancySettings] = Field(default_factory=RedundancySettings)
    pmcfa: OptionalSection[PmcfaSettings] = Field(default_factory=PmcfaSettings)
    felzenszwalb: OptionalSection[FelzenszwalbSettings] = Field(
        default_factory=FelzenszwalbSettings
    )

    @field_validator("images", "ground_truth", "mask", "output", mode="before")
    @classmethod
    def _reject_numeric_path(cls, value: Any) -> Any:
        # 2024_01_15 arrives as 20240115, and the name cannot be recovered.
        if not isinstance(value, str | Path | None):
            raise ValueError("it was not read as a path; write ./ before the directory's name")
        return value

    @field_validator("tracking", mode="before")
    @classmethod
    def _expand_switch(cls, value: Any) -> Any:
        return value if isinstance(value, dict | TrackingSettings) else {"enabled": value or False}

    @model_validator(mode="after")
    def _validate_method_names(self) -> Self:
        # A variant's name is the user's own, and keeps its letter case.
        self.methods[:] = (name if name in self.variants else name.lower() for name in self.methods)
        if "classes" in self.exports and not self.classes.has_classes:
            raise ValueError("the export `classes` needs classes.count, examples, model or rules")
        if not self.tracking.enabled and (names := set(self.exports).intersection(TRACK_EXPORTS)):
            raise ValueError(f"the export `{min(names)}` needs `tracking: true`")
        fittable = [
            name for name, method in METHODS.items() if issubclass(method, ModelBasedSettings)
        ]
        if self.fit.method not in fittable:
            raise ValueError(format_unknown_name("fit.method", self.fit.method, fittable))
        return self


METHODS: dict[str, type[MethodSettings]] = {
    name: section
    for name, section in get_section_types(Settings).items()
    if issubclass(section, MethodSettings)
}
# By `Pipeline.origin["method"]`. A user's function has no section of its own in config.yaml.
METHOD_TYPES = METHODS | {FUNCTION_METHOD: FunctionSettings}


def has_detail(origin: dict[str, Any]) -> bool:
    """Return whether a run's candidates are selected by the setting `detail`.

    Args:
        origin: The run's `Pipeline.origin`, which is empty for another tool's results.

    Returns:
        True if the candidate at a level is the result of `detail` = 1 - level.
    """
    return bool(origin) and issubclass(METHOD_TYPES[origin["method"]], ModelBasedSettings)
