"""One method's stored result for one image."""

from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import tifffile

from segcore.core.candidates import Candidates, Selection
from segcore.core.errors import DataError, UsageError
from segcore.core.image import Image
from segcore.core.labels import LabelLayer, create_label_layer
from segcore.core.raster import Raster, Window
from segcore.core.tracks import Tracks
from segcore.io.annotations.ground_truth import Canvas, GroundTruth, read_ground_truth
from segcore.io.formats import VECTOR_SUFFIXES
from segcore.io.images import open_image
from segcore.io.label_stacks import open_label_file
from segcore.io.sources import build_source_from_record
from segcore.metrics.scores import Scores
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import GROUND_TRUTH, IMAGE, compute_step
from segcore.regions.upsampling.labels import upsample_labels
from segcore.store import artifacts
from segcore.store.edited_files import list_edited_images
from segcore.store.files import is_file, write_atomically
from segcore.store.records import IndexEntry
from segcore.store.runs import StoredRun

if TYPE_CHECKING:
    import networkx

    from segcore.analysis.classification.class_maps import ClassMap
    from segcore.methods.redundancy.agreement import Agreement


class Result:
    """One method's result for one image. Each attribute is loaded on first access."""

    def __init__(
        self,
        run: StoredRun,
        image: str,
        method: str,
        entry: IndexEntry,
        opened_images: dict[str, Image],
    ) -> None:
        self._run, self._image, self._name = run, image, method
        self._entry, self._opened_images = entry, opened_images
        self._method = run.metadata.methods[method]
        self._image_settings = ImageSettings.model_construct(
            **run.metadata.settings | self._method.image_settings
        )

    @property
    def opened(self) -> Image:
        """The image's header, from which any window of any plane can be read."""
        open_step = self._image_settings.build_open_step()
        if (key := repr(open_step.settings)) not in self._opened_images:
            self._opened_images[key] = compute_step(
                open_step, {IMAGE: self._get_source(IMAGE.name)}
            )
        return self._opened_images[key]

    @property
    def picture(self) -> Raster:
        """The upright image, or a stack's first plane, in the file's own units."""
        return self.opened.read()

    @property
    def display(self) -> dict[str, Any]:
        """The `bands` and `intensity_range` that this method read the image with."""
        return {
            "bands": self._image_settings.bands,
            "intensity_range": self._image_settings.intensity_range,
        }

    @cached_property
    def labels(self) -> np.ndarray:
        """The selected segmentation at full size: the exported file, with any edits."""
        if not self._method.labels_directory:  # version 0.1.0 kept none unless they were exported
            return upsample_labels(
                self.selection.lookup[self.candidates.base], self.picture, **self.display
            )
        return tifffile.imread(self.labels_path).astype(np.int32)

    @property
    def is_edited(self) -> bool:
        """Whether the file `labels_path` differs from the one that the run wrote."""
        export = self._method.labels_directory or "labels", self._name
        return bool(list_edited_images(self._run.layout, export, self._image))

    def save_labels(self, labels: np.ndarray) -> None:
        """Replace the label file atomically by a correction, which the next run measures.

        Args:
            labels: Non-negative whole numbers, in the shape of `labels`. They may have gaps.

        Raises:
            DataError: `labels` has another shape, or other values. The file is then unchanged.
        """
        from segcore.io.label_files import read_label_layer  # loads Numba
        from segcore.io.writers.labels import write_labels

        labels, image = np.asarray(labels), self.opened
        if labels.shape != image.axes.shape:
            raise DataError(
                f"`labels` has the shape {labels.shape}, but the image has {image.axes.shape}"
            )
        layer = read_label_layer(labels, create_label_layer([], image, has_background=True))
        with write_atomically(self.labels_path) as temporary_path:
            write_labels(temporary_path, layer)
        for cached_name in ("labels", "segmentation"):
            vars(self).pop(cached_name, None)

    @cached_property
    def tracks(self) -> pd.DataFrame | None:
        """With `tracking`: the rows of `track_objects`, with ([`z`,] `y`, `x`) in pixels."""
        if "tracks" not in self._method.step_ids_by_role:
            return None
        return self._read_artifact("tracks", Tracks).to_frame()

    def labels_in(self, window: Window, plane: int = 0) -> np.ndarray:
        """Read part of `labels` without loading the rest.

        Args:
            window: Row and column slices in source pixels, such as `np.s_[:512, :512]`.
            plane: The index of a stack's plane.

        Returns:
            int32 labels, shape (window height, window width).
        """
        if not self._method.labels_directory:
            return self.labels[window]
        label_image = open_image(self.labels_path)
        if label_image.band_count > 1:  # only then is the image needed, which may have moved
            label_image = open_label_file(self.labels_path, self.opened.axes)
        return label_image.read(window, plane=plane).pixels[..., 0].astype(np.int32)

    @cached_property
    def segmentation(self) -> LabelLayer:
        """The labels with their image, their background and their table of `regions`."""
        # These imports load Numba.
        from segcore.analysis.measurement.region_table import measure_layer
        from segcore.io.imported_labels import read_segmentation
        from segcore.io.label_files import read_label_layer

        if not self._method.labels_directory:
            return measure_layer(create_label_layer(self.labels, self.opened))
        if self.opened.plane_count == 1:
            return measure_layer(read_segmentation(self.labels_path, self.opened))
        # `origin` is empty for imported labels, which are objects too.
        is_objects = self._method.origin.get("method", "objects") == "objects"
        template = create_label_layer(
            [], self.opened, has_background=is_objects, spatial_axes=self._method.spatial_axes
        )
        return measure_layer(read_label_layer(self.labels_path, template))

    @cached_property
    def candidates(self) -> Candidates:
        """Every candidate at the working size, from fine to coarse: `candidates[i]` is a map.

        Past 16 megapixels the maps are previews, and for a stack they show the first plane.
        """
        return self._read_artifact("candidates", Candidates)

    @cached_property
    def selection(self) -> Selection:
        """The chosen candidate's `index`, and the `curve` that it was chosen on."""
        return self._read_artifact("selection", Selection)

    @cached_property
    def ground_truth(self) -> GroundTruth | None:
        """The ground truth and which of its regions are background, or None.

        For a stack it is that of the first plane.
        """
        if GROUND_TRUTH.name not in self._entry.sources:
            return None
        options = {
            name: self._run.metadata.settings["evaluation"][name] for name in ("void", "classes")
        }
        source, canvas = self._get_source(GROUND_TRUTH.name), None
        if source.suffix.lower() in VECTOR_SUFFIXES:
            image, path = self.opened, self._get_source(IMAGE.name).path
            canvas = Canvas(image.shape, image.georeference, path, image.axes.stack_sizes)
        return read_ground_truth(source, canvas=canvas, **options)

    @property
    def true_classes(self) -> ClassMap:
        """The ground truth, or that of a stack's first plane, as a map of named classes."""
        from segcore.analysis.classification.class_maps import read_class_maps  # loads Numba

        return read_class_maps(
            self._get_source(GROUND_TRUTH.name), self.opened, self._get_source(IMAGE.name)
        )[0]

    @property
    def truths(self) -> np.ndarray | None:
        """The ground truth labels, shape (annotators, height, width), or None."""
        return self.ground_truth.maps if self.ground_truth else None

    @cached_property
    def scores(self) -> Scores | None:
        """The selected result's scores and each candidate's, if there is ground truth."""
        return self._read_artifact("scores", Scores) if self._get_artifact_path("scores") else None

    @cached_property
    def agreement(self) -> Agreement | None:
        """The redundancy paper's curves, with ground truth and `select: redundancy`."""
        if not self._get_artifact_path("agreement"):
            return None
        from segcore.methods.redundancy.agreement import Agreement

        return self._read_artifact("agreement", Agreement)

    @property
    def artifacts(self) -> dict[str, Path]:
        """The HDF5 file of each computed stage that leads to the labels."""
        stages = self._method.step_ids_by_stage.items()
        return {stage: path for stage, name in stages if (path := self._find_artifact(name))}

    def load_graph(self) -> networkx.Graph:
        """Load the region adjacency graph of the superpixels of `gest` or `redundancy`.

        Returns:
            A graph whose nodes are the labels of the map `graph.graph["superpixels"]`, at the
            working resolution. Nodes have `area_px`, `centroid_row`, `centroid_col`,
            `colour_mean`, `colour_std` and, once it is computed, `embedding`. Edges have
            `colour_distance` and, for `gest`, `weight` and `is_4_adjacent`.

        Raises:
            UsageError: The method has no `rag` stage.
            DataError: Its artifact has not been computed, or is damaged.
        """
        from segcore.regions.networkx_graph import build_networkx_graph  # loads Numba

        if "rag" not in self._method.step_ids_by_stage:
            raise UsageError(
                f"{self._name} has no `rag` stage. The export `graph` writes any method's regions."
            )
        paths, arrays = self.artifacts, {}
        for stage in ("rag", "superpixels", "embeddings"):
            if stage in paths and (artifact := artifacts.read_artifact(paths[stage])):
                arrays[stage] = artifact.fields
            elif stage != "embeddings":
                raise self._create_missing_error(stage)
        vectors = arrays.get("embeddings", {}).get("vectors")
        return build_networkx_graph(arrays["rag"], arrays["superpixels"]["labels"], vectors)

    @property
    def labels_path(self) -> Path:
        """The label file, which may be edited to correct the result."""
        directory = self._method.labels_directory or "labels"
        path = self._run.layout.get_export_path(directory, self._name, self._image)
        # Before a partial run's export, the file is that of an earlier run.
        is_outdated = self._run.metadata.last_stage and not self._method.export_directories
        if is_outdated or not is_file(path):
            raise self._create_missing_error("labels")
        return path

    def _get_source(self, name: str) -> Any:
        directory, source = (
            Path(self._run.metadata.source_directories[name]),
            self._entry.sources.get(name),
        )
        if source is None:
            raise self._create_missing_error(name)
        source.check_unchanged(directory)
        if name == IMAGE.name:  # without the digest, which would keep the file open
            return replace(build_source_from_record(directory, source), digest=None)
        return directory / source.primary_file

    def _get_artifact_path(self, role: str) -> Path | None:
        return self._find_artifact(self._method.step_ids_by_role.get(role, ""))

    def _find_artifact(self, step_id: str) -> Path | None:
        """A partial run's index also lists the artifacts that are not computed yet."""
        if (name := self._entry.artifact_paths.get(step_id)) is None:
            return None
        path = self._run.layout.root / name
        return None if self._run.metadata.last_stage and not is_file(path) else path

    def _read_artifact[Stored](self, role: str, result_type: type[Stored]) -> Stored:
        """The stored type name is ignored; only the field names are part of the format."""
        if (path := self._get_artifact_path(role)) and (artifact := artifacts.read_artifact(path)):
            names = {field.name for field in fields(result_type)}  # type: ignore[arg-type]
            return result_type(
                **{name: value for name, value in artifact.fields.items() if name in names}
            )
        raise self._create_missing_error(role)

    def _create_missing_error(self, description: str) -> DataError:
        message = f"The run has no {description} for {self._image} by {self._name}. "
        if stage := self._run.metadata.last_stage:
            return DataError(f"{message}It ended at {stage}; run a later stage, or all of them.")
        return DataError(
            f"{message}Unless failures.csv says why, the file was deleted or damaged, and "
            "running again with --verify restores it."
        )
