"""The settings that all methods share, and the base class of a method's own."""

import keyword
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from segcore.core.expressions import parse_expression
from segcore.core.stains import STAIN_BANDS
from segcore.core.units import parse_length
from segcore.pipeline.pipelines import SegmentationSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.steps import IMAGE, Step, Unkeyed

if TYPE_CHECKING:
    from segcore.core.labels import create_label_layer
    from segcore.io.images import open_image
else:
    defer_imports(globals())


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or Path.cwd()) / path.expanduser()).resolve()


def _convert_to_list(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [value] if isinstance(value, int | float) else value


def _replace_null_section(value: Any) -> Any:
    return {} if value is None else value


def _convert_to_lowercase(value: Any) -> Any:
    if isinstance(value, list):
        return [_convert_to_lowercase(item) for item in value]
    # The word `None` has been parsed as null by now.
    return str(value).lower() if isinstance(value, str | None) else value


def _count_booleans(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(_count_booleans(item) for item in value)
    return int(isinstance(value, bool))


def _validate_band_tokens(tokens: list[str]) -> list[str]:
    has_duplicates = len({token.lower() for token in tokens}) < len(tokens)
    if has_duplicates or any("/" in token for token in tokens):
        raise ValueError("it should list different parts of the files' names, without directories")
    return tokens


def _validate_length(value: Any) -> str:
    parse_length(str(value))
    return value


def _parse_band(value: Any) -> int | str:
    if isinstance(value, str) and value.strip().removeprefix("-").isdecimal():
        value = int(value)
    if isinstance(value, str) and 0 < len(value) <= 200:
        return value
    if isinstance(value, bool):
        raise ValueError("it should be a band's name or number, and not true or false")
    if isinstance(value, Real) and value in range(1, 65_536):
        return int(value)  # type: ignore[call-overload]
    raise ValueError("it should be a band's name, or its number from 1")


def _validate_expression(text: str) -> str:
    parse_expression(text)
    return text


def _validate_identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII) or keyword.iskeyword(name):
        raise ValueError(
            "a name should start with a letter, contain only letters, digits and _, "
            "and not be a reserved word such as `and` or `class`"
        )
    return name


def _convert_to_uppercase(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


# A list, which may be typed as one value or as comma-separated values.
type CommaList[Item] = Annotated[list[Item], BeforeValidator(_convert_to_list)]
# A section of settings. A heading with nothing under it is null in YAML.
type OptionalSection[Section] = Annotated[Section, BeforeValidator(_replace_null_section)]
# A path as typed: `~` is the home directory, and a relative path starts at the working directory.
UserPath = Annotated[Path, AfterValidator(_resolve_path)]
LowercaseString = Annotated[str, AfterValidator(str.lower)]
Name = Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)]
BandTokens = (
    Annotated[CommaList[Name], Field(min_length=2), AfterValidator(_validate_band_tokens)] | None
)
BandReference = Annotated[int | str, PlainValidator(_parse_band)]  # a number from 1, or a name
Identifier = Annotated[str, AfterValidator(_validate_identifier)]  # usable in an expression
ExpressionText = Annotated[
    str, Field(coerce_numbers_to_str=True), AfterValidator(_validate_expression)
]
NamedExpressions = Annotated[dict[Identifier, ExpressionText], Field(max_length=100)]


def get_section_types(parent: type[SettingsSection]) -> dict[str, type[SettingsSection]]:
    """Return the type of each `OptionalSection` field of `parent` that is a `SettingsSection`."""
    sections = {}
    for name, field in parent.model_fields.items():
        if get_origin(field.annotation) is OptionalSection:
            (section,) = get_args(field.annotation)
            if isinstance(section, type) and issubclass(section, SettingsSection):
                sections[name] = section
    return sections


class SettingsSection(BaseModel):
    """A group of settings that rejects unknown keys."""

    # Defaults are validated so that 2 and an explicit 2.0 give the same cache key.
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False, validate_default=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _validate_leniently(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Accept words in any letter case, and reject `true` for a number."""
        try:
            parsed = validate(value)
        except ValidationError as error:
            try:
                parsed = validate(_convert_to_lowercase(value))
            except ValidationError:
                raise error from None
        if _count_booleans(value) > _count_booleans(parsed):
            raise ValueError("it should be a number, and not true or false")
        return parsed


class ImageSettings(SettingsSection):
    """How an image is read and prepared, whatever the method."""

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    working_megapixels: Annotated[float, Field(ge=1e-4, le=1e6)] | None = 0.3
    tile_size: Literal["auto"] | Annotated[int, Field(ge=64, le=10**9)] = "auto"
    max_megapixels: Annotated[float, Field(gt=0, le=1e6)] | Literal["auto"] = "auto"
    bands: Annotated[CommaList[BandReference], Field(min_length=1, max_length=10_000)] | None = None
    nodata: Annotated[float, Field(allow_inf_nan=True)] | None = None
    alpha: bool | Literal["auto"] = "auto"
    planes: Literal["auto", "each", "max", "mean", "bands"] = "auto"
    band_names: CommaList[Name] | None = None
    derived_bands: OptionalSection[NamedExpressions] = {}
    stains: Annotated[Literal["H-DAB", "H-E"] | None, BeforeValidator(_convert_to_uppercase)] = None
    pixel_size: Annotated[str, BeforeValidator(_validate_length)] | None = None
    z_step: Annotated[str, BeforeValidator(_validate_length)] | None = None
    intensity_range: Annotated[tuple[float, float], BeforeValidator(_convert_to_list)] | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"

    @model_validator(mode="after")
    def _validate_intensity_range(self) -> Self:
        if self.intensity_range and self.intensity_range[0] >= self.intensity_range[1]:
            raise ValueError("intensity_range must be [low, high], with low below high")
        return self

    @property
    def derived_band_names(self) -> list[str]:
        """The names of the bands that `stains` and `derived_bands` add, in that order."""
        return [*(STAIN_BANDS[self.stains] if self.stains else ()), *self.derived_bands]

    def list_required_bands(self, bands: Sequence[int | str] | None) -> list[str]:
        """List the derived bands that are among `bands`, or that those are computed from.

        Args:
            bands: Band numbers or names. None stands for the file's own bands.

        Returns:
            Items of `derived_band_names`, in that order. The stains are required together.
        """
        required = {str(band).casefold() for band in bands or ()}
        for name, text in reversed(self.derived_bands.items()):
            if name.casefold() in required:
                required |= {each.casefold() for each in parse_expression(text).names}
        if self.stains and required.intersection(STAIN_BANDS[self.stains]):
            required.update(STAIN_BANDS[self.stains])
        return [name for name in self.derived_band_names if name.casefold() in required]

    def build_open_step(self, bands: Sequence[int | str] | None = None) -> Step:
        """Build the step that opens the `Image`.

        Args:
            bands: The bands that will be read; by default the setting `bands`. The image has only
                the derived bands that these require, so that no other enters a cache key.
        """
        required = self.list_required_bands(bands or self.bands)
        expressions = {name: text for name, text in self.derived_bands.items() if name in required}
        return Step(
            None,
            open_image,
            source=IMAGE,
            nodata=self.nodata,
            alpha=self.alpha,
            planes="each" if self.planes == "auto" else self.planes,
            band_names=self.band_names,
            derived_bands=expressions,
            stains=self.stains if len(required) > len(expressions) else None,
            pixel_size=self.pixel_size,
            z_step=self.z_step,
            max_megapixels=Unkeyed(self.max_megapixels),
        )

    @property
    def display_settings(self) -> dict[str, Any]:
        """The settings that select an image's bands and intensity range."""
        return {"bands": self.bands, "intensity_range": self.intensity_range}


class FileSettings(SettingsSection):
    """The keyword of `segcore.segment` that selects the files of one image."""

    band_files: BandTokens = None


class FitSettings(SettingsSection):
    """The settings of the `fit` target."""

    method: LowercaseString = "learned"
    from_scratch: bool = False
    effort: Annotated[float, Field(gt=0, le=1000)] = 1


class MethodSettings(SettingsSection, ABC):
    """A method's settings, and the steps that they declare.

    Attributes:
        has_background: Whether it finds objects, and labels all other pixels 0.
        spatial_axes: The axes that it segments jointly. The others are batch axes.
        has_nested_candidates: Whether each candidate's regions lie inside the next coarser one's.
        cut_settings: The fields that select a candidate. With `classes`, setting one disables the
            fine cut, even if it is set to its default.
    """

    has_background: ClassVar[bool] = False
    spatial_axes: ClassVar[str] = "YX"
    has_nested_candidates: ClassVar[bool] = False
    cut_settings: ClassVar[frozenset[str]] = frozenset({"select"})

    @abstractmethod
    def build_steps(
        self, image_settings: ImageSettings, *, fine: bool = False, with_embedding: bool = False
    ) -> SegmentationSteps:
        """Build the steps from an image file to its labels.

        Args:
            image_settings: The settings that all methods share.
            fine: Whether to select the smallest regions that the method has computed.
            with_embedding: Whether tiles keep the network's embedding, if the method has one.
        """

    def build_layer_step(self, image: Step, labels: Step, planes: str = "each") -> Step:
        """Build the step that gives the label layer.

        Args:
            image: The step that provides the opened image.
            labels: The step that provides each plane's labels at full resolution.
            planes: The setting `planes`. Only "auto" lets regions extend along Z.
        """
        return Step(
            None,
            create_label_layer,
            image=image,
            labels=labels,
            has_background=self.has_background,
            spatial_axes=self.spatial_axes if planes == "auto" else "YX",
        )

    def get_fine_settings(self) -> Self:
        """Return the settings with which its smallest regions seldom span two classes."""
        return self

    def get_settings_for_level(self, level: float) -> dict[str, Any]:
        """Return the setting overrides that select the candidate at `level`."""
        return {}
