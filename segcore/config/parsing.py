"""Validating settings as users type them, with a short message for the first error."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from segcore.core.errors import UsageError, format_unknown_name
from segcore.pipeline.settings import SettingsSection, get_section_types

_NULL_STRINGS = ("null", "Null", "NULL", "None", "")


def parse_settings[Section: SettingsSection](
    section_type: type[Section],
    values: dict[str, Any],
    section_name: str = "",
    base: Path | None = None,
) -> Section:
    """Validate settings.

    Args:
        section_type: The class that declares them.
        values: The settings as typed.
        section_name: What error messages call them; empty at the top level.
        base: The directory against which relative paths are resolved. The default is the
            working directory.

    Raises:
        UsageError: A key is unknown, or a value is invalid.
    """
    try:
        return section_type.model_validate(_parse_nulls(values), context=base)
    except ValidationError as error:
        raise UsageError(_format_error(section_type, error, section_name)) from None


def _parse_nulls(value: Any) -> Any:
    """Snakemake's --config passes `null` as a string."""
    if isinstance(value, dict):
        return {str(key): _parse_nulls(item) for key, item in value.items()}
    return None if isinstance(value, str) and value in _NULL_STRINGS else value


def _format_error(section: type[SettingsSection], error: ValidationError, section_name: str) -> str:
    """Describe the first unknown key, or else the first invalid value."""
    errors = error.errors()
    first = min(errors, key=lambda entry: entry["type"] != "extra_forbidden")
    keys: list[str] = []
    prefix = [section_name] if section_name else []
    for key in map(str, first["loc"]):
        if key not in section.model_fields:
            if first["type"] == "extra_forbidden":
                return _format_unknown_key(section, ".".join(prefix + keys), key, first["input"])
            break
        keys.append(key)
        subsections = get_section_types(section)
        if key not in subsections:
            break
        section = subsections[key]
    path = ".".join(prefix + keys)
    if first["type"] == "missing" and isinstance(first["input"], dict):
        return f"{path} is missing."
    # A value that matches no member of a union has one error per member.
    location = first["loc"][: len(keys)]
    reasons = dict.fromkeys(
        entry["msg"]
        .removeprefix("Value error, ")
        .replace("Input should", "it should")
        .replace("Field required", "it has too few values")
        for entry in errors
        if entry["loc"][: len(keys)] == location
    )
    reason = ", or ".join(reasons).rstrip(".")
    if isinstance(first["input"], dict):
        return f"Wrong settings under {path}: {reason}." if path else f"Wrong settings: {reason}."
    return f"{path} cannot be {first['input']!r}: {reason}."


def _format_unknown_key(section: type[SettingsSection], path: str, key: str, value: Any) -> str:
    subsections = get_section_types(section).items()
    owners = [name for name, subsection in subsections if key in subsection.model_fields]
    if owners:
        example = f"{owners[0]}: {{{key}: {value}}}"
        return f"'{key}' belongs under {' or '.join(owners)}, as in `{example}`."
    return format_unknown_name(f"{path} setting".strip(), key, section.model_fields)
