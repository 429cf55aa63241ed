"""The `metadata` section of the settings."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from segcore.pipeline.settings import CommaList, Name, SettingsSection, UserPath


def _validate_pattern(pattern: str) -> str:
    try:
        if not re.compile(pattern).groupindex:
            raise ValueError("it needs a named group, such as (?P<well>[A-P]\\d\\d)")
    except re.PatternError as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    return pattern


class MetadataSettings(SettingsSection):
    """The columns that describe each image, and the groups that they form."""

    pattern: Annotated[str, Field(max_length=2000), AfterValidator(_validate_pattern)] | None = None
    table: UserPath | None = None
    group_by: CommaList[Name] | None = None

    @model_validator(mode="after")
    def _require_pattern(self) -> Self:
        if not self.pattern and (self.table or self.group_by):
            raise ValueError("table and group_by need a pattern, which reads the file names")
        return self
