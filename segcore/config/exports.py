"""The steps that write an image's files and rows from the output of the last analysis."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from segcore.analysis.classification.settings import CLASS_FRACTIONS, CLASSIFICATION
from segcore.analysis.tracking.settings import TRACKS, build_track_writers
from segcore.config.schema import Settings
from segcore.pipeline.analyses import AnalysisContext
from segcore.pipeline.pipelines import REGIONS, AnalysisSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.steps import IMAGE, Step
from segcore.store.export_formats import COMPARTMENTS

if TYPE_CHECKING:
    from segcore.analysis.classification.outputs import write_class_map, write_class_overlay
    from segcore.analysis.frames import add_stack_tables
    from segcore.analysis.measurement.region_table import measure_layer
    from segcore.analysis.summary import summarise_regions
    from segcore.analysis.tracking.outputs import build_track_tables
    from segcore.io.writers.geojson import write_polygons
    from segcore.io.writers.geopackage import write_geopackage
    from segcore.io.writers.labels import write_labels
    from segcore.io.writers.ome_zarr import write_zarr_labels
    from segcore.io.writers.overlays import write_overlay
    from segcore.io.writers.tables import write_graph, write_measurements
else:
    defer_imports(globals())


def build_export_steps(
    settings: Settings, context: AnalysisContext, analysis: AnalysisSteps
) -> dict[str, Step]:
    """Build the writers of the requested exports.

    Args:
        settings: The settings of the run.
        context: The run's method and image settings.
        analysis: The output of the last analysis.

    Returns:
        A step for each name in `settings.exports`, for "classes" and "tracks" if the run has them,
        and for each "compartments/<name>".
    """
    layer, table = analysis.layers[REGIONS], analysis.tables[REGIONS]
    compartments = {
        name: step for name, step in analysis.layers.items() if name.startswith(f"{COMPARTMENTS}/")
    }
    display = context.image_settings.display_settings
    display["bands"] = _list_overlay_bands(settings, context)
    display |= {f"compartment_{i:02}": step for i, step in enumerate(compartments.values())}

    def build_writer(function: Callable[..., None], layer_step: Step, **options: Any) -> Step:
        return Step(None, function, segmentation=layer_step, **options)

    writers = {
        "labels": build_writer(write_labels, layer),
        "zarr": build_writer(write_zarr_labels, layer, source=IMAGE),
        "overlays": build_writer(write_overlay, layer, **display),
        "measurements": build_writer(write_measurements, table),
        "polygons": build_writer(write_polygons, table, simplify=settings.simplify),
        "geopackage": build_writer(write_geopackage, table, simplify=settings.simplify),
        "graph": build_writer(write_graph, table),
    }
    names = list(settings.exports)
    if classified := analysis.results.get(CLASSIFICATION):
        writers["overlays"] = build_writer(
            write_class_overlay, layer, classified=classified, **display
        )
        writers["classes"] = build_writer(write_class_map, layer, classified=classified)
        names.append("classes")
    if TRACKS in analysis.results:
        writers |= build_track_writers(analysis, settings.frame_interval)
        names.append(TRACKS)
    steps = {name: writers[name] for name in names}
    return steps | {name: build_writer(write_labels, step) for name, step in compartments.items()}


def _list_overlay_bands(settings: Settings, context: AnalysisContext) -> list[int | str] | None:
    """Return the segmented bands, then those of the file in which compartments are found."""
    image_settings = context.image_settings
    if not image_settings.bands:
        return None
    bands = [each.band for each in settings.compartments.values() if each.band]
    stored = [band for band in bands if not image_settings.list_required_bands([band])]
    return image_settings.bands + [
        band for band in dict.fromkeys(stored) if band not in image_settings.bands
    ]


def build_summary_step(
    settings: Settings, context: AnalysisContext, analysis: AnalysisSteps
) -> Step:
    """Build the step that gives an image's rows of the run's tables, except regions.csv.

    Args:
        settings: The settings of the run.
        context: The run's segmentation steps.
        analysis: The output of the last analysis.
    """
    layer, interval = analysis.layers[REGIONS], settings.frame_interval
    track_tables = None
    if tracks := analysis.results.get(TRACKS):
        track_tables = Step(
            None, build_track_tables, layer=layer, tracks=tracks, frame_interval=interval
        )
    measured = Step(None, measure_layer, layer=layer)
    row = Step(
        None,
        summarise_regions,
        segmentation=measured,
        candidates=context.steps.candidates,
        classes=analysis.results.get(CLASS_FRACTIONS),
    )
    return Step(
        None,
        add_stack_tables,
        row=row,
        segmentation=measured,
        frame_interval=interval,
        track_tables=track_tables,
    )
