"""Settings and pipeline steps of users' functions, and the methods that packages register."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationInfo, field_validator

from segcore.pipeline.pipelines import SegmentationSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import (
    ImageSettings,
    MethodSettings,
    OptionalSection,
    SettingsSection,
    UserPath,
)
from segcore.pipeline.steps import Dependencies, Step, Unkeyed, get_source
from segcore.pipeline.user_code import UserCode, scan_user_code

if TYPE_CHECKING:
    from segcore.core.candidates import select_nearest_level
    from segcore.methods.function.calls import load_user_function
    from segcore.methods.function.segmentation import build_function_layer, segment_planes
    from segcore.methods.function.superpixels import compute_function_superpixels, read_superpixels
else:
    defer_imports(globals())

FUNCTION_METHOD = "function"  # the method of a run that sets `function`
ENTRY_POINT_GROUP = "segcore.methods"
_CONSTANTS = {"true": True, "false": False, "null": None}
_INTEGER_PATTERN = re.compile(r"-?(0|[1-9][0-9]*)")  # "007" is text
_FLOAT_PATTERN = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def list_registered_methods() -> dict[str, str]:
    """Return the "module:name" of each method that a package registers, by lower-case name."""
    return {
        entry.name.lower(): f"{entry.module}:{entry.attr}"
        for entry in entry_points(group=ENTRY_POINT_GROUP)
    }


def _validate_function_name(value: Any) -> Any:
    if callable(value) or re.fullmatch(r"(?!.*\.py:)\w+(\.\w+)*:\w+(\.\w+)*", str(value)):
        return value
    raise ValueError('it should be "module:name", such as "mine:segment" for the file mine.py')


def _parse_scalars(value: Any) -> Any:
    """`--config` passes numbers, booleans and null as strings, and so does YAML for 1e-3."""
    if isinstance(value, dict):
        return {key: _parse_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_parse_scalars(item) for item in value]
    if isinstance(value, int | float | None):
        return value
    text = str(value)  # also a date
    if _FLOAT_PATTERN.fullmatch(text):
        return int(text) if _INTEGER_PATTERN.fullmatch(text) else float(text)
    return _CONSTANTS.get(text.lower(), text)


def _iter_named_files(value: Any, directory: str) -> Iterator[Path]:
    """Yield each existing file that a string in `value` names, relative to `directory`."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_named_files(item, directory)
    elif isinstance(value, str) and (path := Path(directory, value)).is_file():
        yield path


class FunctionCall(SettingsSection):
    """A function `(image, **parameters) -> labels`. Only the Python API can pass a callable."""

    function: Annotated[str | Callable[..., Any], BeforeValidator(_validate_function_name)]
    parameters: OptionalSection[dict[str, Any]] = {}
    _directory: str = PrivateAttr("")

    def model_post_init(self, context: Any) -> None:
        self._directory = str(context or Path.cwd())

    @field_validator("parameters")
    @classmethod
    def _parse_config_values(cls, parameters: Any, info: ValidationInfo) -> Any:
        return _parse_scalars(parameters) if info.context else parameters

    @cached_property
    def _code(self) -> UserCode:
        if callable(self.function):
            return UserCode("", ())
        return scan_user_code(self.function, self._directory)

    def build_function_step(self) -> Step:
        """Build the step that imports the function.

        Its cache key covers the user's code, and the files that `parameters` name.
        """
        files = tuple(_iter_named_files(self.parameters, self._directory))
        return Step(
            None,
            load_user_function,
            function=self.function,
            parameters=self.parameters,
            directory=Unkeyed(self._directory),
            digest=self._code.digest,
            dependencies=Dependencies(files=files, libraries=self._code.libraries),
        )

    def build_superpixel_step(self, working_image: Step, image_settings: ImageSettings) -> Step:
        """Build the step that computes superpixels with the function.

        Args:
            working_image: The step that provides the working image.
            image_settings: The settings that all methods share.
        """
        return Step(
            "superpixels",
            compute_function_superpixels,
            image=image_settings.build_open_step(),
            working_image=working_image,
            function=self.build_function_step(),
            bands=image_settings.display_settings["bands"],
        )


class ImportedSuperpixels(SettingsSection, serialize_by_alias=True):
    """A directory with a label image of superpixels for each image."""

    directory: UserPath = Field(alias="from")

    @property
    def source_name(self) -> str:
        """The name of the files' `Source`, which variants with the same directory share."""
        return f"superpixels from {self.directory}"

    def build_superpixel_step(self, working_image: Step, image_settings: ImageSettings) -> Step:
        """Build the step that reads an image's superpixels.

        Args:
            working_image: The step that provides the working image.
            image_settings: The settings that all methods share.
        """
        return Step(
            "superpixels",
            read_superpixels,
            image=image_settings.build_open_step(),
            working_image=working_image,
            source=get_source(self.source_name),
        )


class FunctionSettings(FunctionCall, MethodSettings):
    """A function as a whole method. With `background` false, its label 0 is a region."""

    cut_settings: ClassVar[frozenset[str]] = frozenset({"function"})  # it has no finer cut

    background: bool = True

    def build_steps(
        self, image_settings: ImageSettings, *, fine: bool = False, with_embedding: bool = False
    ) -> SegmentationSteps:
        image = image_settings.build_open_step()
        candidates = Step(
            "function",
            segment_planes,
            image=image,
            function=self.build_function_step(),
            bands=image_settings.display_settings["bands"],
            background=self.background,
        )
        selection = Step("select", select_nearest_level, candidates=candidates, level=1)
        layer = Step(
            None, build_function_layer, image=image, candidates=candidates, selection=selection
        )
        return SegmentationSteps(
            image=image, candidates=candidates, selection=selection, segmentation=layer
        )
