"""Selecting the settings that affect each export, for this run and for an earlier release's."""

from pathlib import PurePath
from typing import Any

from segcore.config.schema import Settings
from segcore.execution.plan import Plan
from segcore.pipeline.code_digests import LIBRARY_ROOT
from segcore.pipeline.settings import ImageSettings
from segcore.store.export_formats import EXPORTS
from segcore.store.export_settings import ExportSettings, compute_settings_id, write_export_settings
from segcore.store.files import hash_file, write_json
from segcore.store.layout import INTERNAL_EXPORTS, OutputLayout
from segcore.store.migrations import format1
from segcore.store.records import ExportId
from segcore.store.runs import StoredRun

# A size limit and the hardware do not change a result; `grid` and `seeds` are in the method name.
_IGNORED_SETTINGS = {"max_megapixels", "device", "grid", "seeds"}
_ANALYSIS_SETTINGS = ("compartments", "columns", "filter", "tracking", "frame_interval")
# Only the last component of these paths is compared, so that a project can be moved.
_PATH_SETTINGS = {"model", "from", "classes.model", "classes.examples"}


def build_export_settings(settings: Settings, plan: Plan) -> dict[ExportId, ExportSettings]:
    """Select the settings of each export of a run.

    Args:
        settings: The run's settings.
        plan: The run's plan.

    Returns:
        The settings by export directory and method name.
    """
    all_values = settings.model_dump(mode="json")
    overrides = settings.model_dump(mode="json", exclude_defaults=True)
    hashes = {
        path: hash_file(path)
        for path in {path for step in plan.step_ids for path in step.files}
        if not path.is_relative_to(LIBRARY_ROOT / "segcore")  # a shipped model counts as code
    }
    result = {}
    for export, export_step in plan.exports.items():
        origin = plan.pipelines[export[1]].origin
        values = _select_values(all_values, export, origin)
        default_names = values.keys() - _select_values(overrides, export, origin).keys()
        if values.get("classes") is False:  # the usual cut, even if classes are enabled
            default_names.add("classes")
        paths = {path for step in plan.ancestors[export_step] for path in step.files}
        model_hashes = sorted(hashes[path] for path in paths & hashes.keys())
        result[export] = ExportSettings(values, sorted(default_names), model_hashes)
    return result


def migrate_export_settings(layout: OutputLayout) -> None:
    """Derive the export settings of an earlier release from its run.json, before it is replaced.

    Args:
        layout: The output directory.
    """
    marker = layout.export_settings / "migrated"
    if marker.exists():
        return
    if layout.run.exists():
        metadata = StoredRun(layout.root).metadata
        is_format1 = metadata.run_id is None
        for method, method_metadata in metadata.methods.items():
            for directory in (*EXPORTS, *INTERNAL_EXPORTS.values()):
                export = directory, method
                values = _select_values(metadata.settings, export, method_metadata.origin)
                defaults = format1.FORMER_DEFAULTS.get(values["method"], {}) if is_format1 else {}
                defaults = defaults | {"planes": "each"}  # the default of every earlier release
                default_names = [name for name in defaults if values.get(name) == defaults[name]]
                if is_format1:  # it did not record whether classes changed the cut
                    default_names.append("classes")
                settings = ExportSettings(values, default_names, model_hashes=None)
                write_export_settings(layout, compute_settings_id(export, None), settings)
    write_json(marker, None)


def _select_values(
    settings: dict[str, Any], export: ExportId, origin: dict[str, Any]
) -> dict[str, Any]:
    """Flatten the sections of a settings dump that apply to one export.

    An edited label file is an input of the analyses, so their settings and the calibration are
    omitted for labels, even though they can change the unedited file.
    """
    directory, run_name = export
    export_format = directory.removeprefix("cache/")
    variants = settings.get("variants", {})
    # A run of a sweep is named "<variant>-<setting>=<value>".
    names = [
        name
        for name in variants
        if run_name == name or ("=" in run_name and run_name.startswith(f"{name}-"))
    ]
    variant = variants[max(names, key=len)] if names else {"method": run_name}
    method = str(variant.get("method")).lower()

    values = {name: settings[name] for name in ImageSettings.model_fields if name in settings}
    values |= settings.get(method, {}) | variant | {"method": method}
    classes = settings.get("classes", {})
    if export_format != "labels":
        values |= {f"classes.{name}": value for name, value in classes.items()}
        values |= {name: settings[name] for name in _ANALYSIS_SETTINGS if name in settings}
    else:
        if classes:  # enabling them may select a finer cut; format 1 has no `origin`
            is_enabled = any(classes.get(name) for name in ("count", "examples", "model"))
            values["classes"] = origin.get("fine", is_enabled)
        values.pop("pixel_size", None)
        if not values.get("bands"):  # only `bands` can make a derived band a method's input
            values.pop("derived_bands", None)
            values.pop("stains", None)
    if export_format in ("polygons", "geopackage") and "simplify" in settings:
        values["simplify"] = settings["simplify"]
    return {
        name: PurePath(value).name if value and name in _PATH_SETTINGS else value
        for name, value in values.items()
        if name not in _IGNORED_SETTINGS
    }
