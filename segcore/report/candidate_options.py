"""The command-line option that makes a rerun select a given candidate segmentation."""

import json
from functools import cached_property
from typing import Any

from segcore.config.schema import METHOD_TYPES, has_detail
from segcore.pipeline.settings import MethodSettings
from segcore.report.method_results import MethodResults


class CandidateOptions:
    """Maps the candidate levels of one method or variant to settings and `--config` options.

    Args:
        method: The results of the method or variant.
        variants: The run's `variants` setting.
    """

    def __init__(self, method: MethodResults, variants: dict[str, Any]) -> None:
        self._origin = method.metadata.origin
        self._name = self._origin.get("name", method.name)
        self._variant = variants.get(self._name)
        self.registered_options: dict[str, str] = {}  # by the key that `register_option` returns

    @property
    def is_selectable(self) -> bool:
        """False for the oversegmentation that classes use: it is no candidate, and is fixed."""
        return not self._origin.get("fine")

    def get_candidate_level(self, table_level: float) -> float:
        """Convert a level of levels.csv, which may be a `detail`, to that of the candidates.

        Args:
            table_level: A value of the column `level`.

        Returns:
            The corresponding value of `Candidates.levels`.
        """
        return 1 - table_level if has_detail(self._origin) else table_level

    def get_overrides(self, level: float) -> dict[str, Any]:
        """Return the settings that select a candidate, starting with the one that `level` sets.

        Args:
            level: A value of `Candidates.levels`.
        """
        level = int(level) if level == int(level) else round(level, 9)
        return self._settings.get_settings_for_level(level) if self._origin else {"level": level}

    def register_option(self, level: float) -> str:
        """Add a candidate's option to `registered_options`, which all cards share.

        Args:
            level: A value of `Candidates.levels`.

        Returns:
            The option's key in `registered_options`.
        """
        key = f"{level:.9g}"
        if key not in self.registered_options:
            self.registered_options[key] = self.format_option(level)
        return key

    def format_option(self, level: float) -> str:
        """Format the option as it is typed after `segcore run` or `snakemake`.

        Args:
            level: A value of `Candidates.levels`.

        Returns:
            The option, or an empty string if no setting selects the candidate.
        """
        overrides = self.get_overrides(level)
        if not overrides:
            return ""
        if self._variant is None:
            return f'--config "{self._name}={_format_flow_yaml(overrides)}"'
        # The values of a grid take precedence over the variant's settings, so replace those.
        grid_keys = [key for key in self._variant.get("grid") or () if key in overrides]
        if grid_keys:
            overrides["grid"] = {key: [overrides.pop(key)] for key in grid_keys}
        return f'--config "variants={_format_flow_yaml({self._name: overrides})}"'

    @cached_property
    def _settings(self) -> MethodSettings:
        return METHOD_TYPES[self._origin["method"]].model_construct(**self._origin["settings"])


def _format_flow_yaml(values: dict[str, Any]) -> str:
    """Format `values` as one line of YAML. Keys and values must need no quoting."""
    return json.dumps(values, ensure_ascii=False).replace('"', "")
