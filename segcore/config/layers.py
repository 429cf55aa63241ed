"""Merging config layers so that a setting is present only if the user chose it."""

from collections.abc import Iterable, Mapping
from typing import Any

from segcore.config.schema import METHODS


def drop_unchosen_defaults(
    config: Mapping[str, Any],
    files: Iterable[Mapping[str, Any]],
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    """Remove the method settings that only a complete listing of defaults has supplied.

    With `classes`, a setting that selects the cut takes effect by being present, even at its
    default. config.yaml and users' copies of it list all of them. Such a section is recognised by
    holding every one of its method's `cut_settings`, and chooses only the values that it changes.

    Args:
        config: The merged settings, not yet validated.
        files: The content of each config file that was merged into `config`.
        overrides: The settings from `--config`, all of which are chosen.

    Returns:
        A copy of `config` that validates to the same values.
    """
    result, files = dict(config), list(files)
    for name, method in METHODS.items():
        cut_settings = method.cut_settings
        chosen = set(_get_section(overrides, name))
        for section in (_get_section(file, name) for file in files):
            if not cut_settings <= section.keys():
                chosen.update(section)
        unchosen = {*cut_settings, "min_size"} - chosen
        defaults = method().model_dump(mode="json", include=unchosen)
        if section := _get_section(config, name):
            result[name] = {
                key: value
                for key, value in section.items()
                if key not in defaults or value != defaults[key]
            }
    return result


def _get_section(config: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """Return a method's settings, or none if they are malformed, which validation reports."""
    section = config.get(name)
    return section if isinstance(section, Mapping) else {}
