"""One method's panel on a card: its labels, their measurements, and its candidates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segcore.core.errors import DataError
from segcore.core.raster import check_label_shape
from segcore.image_result import Result
from segcore.io.label_stacks import open_label_file
from segcore.regions.run_lengths import RunLengths
from segcore.report.blobs import BlobStore, PackedLabels
from segcore.report.candidate_options import CandidateOptions
from segcore.report.candidate_slider import (
    CandidateSlider,
    PackedCandidates,
    build_slider,
    pack_candidates,
)
from segcore.report.formatting import UNIT_SYMBOLS, is_finite_number
from segcore.report.method_results import MethodResults, get_area_column
from segcore.report.views import View

MAX_TOOLTIP_BANDS = 4
MAX_OVERVIEW_REGIONS = 2000  # more cannot be distinguished in a downsampled view


@dataclass(frozen=True)
class Panel:
    """The data of a panel that all views of the image share."""

    region_count: int
    scores: dict[str, float]
    is_training_image: bool  # whether the method's model was fitted on this image
    slider: CandidateSlider | None  # None if no view has candidates
    has_preview_candidates: bool  # whether they are stored below the working resolution


@dataclass(frozen=True)
class PanelView:
    """The data of a panel for one view."""

    labels: PackedLabels  # the regions in the view, relabelled consecutively from 1
    region_count: int
    measurements: dict[str, int]  # by title, a blob ID with one value per region
    candidates: PackedCandidates | None


class PanelBuilder:
    """Reads one method's result for one image.

    Args:
        method: The method's results on all images.
        image_index: The image's index in `method.rows`.
        result: The method's result for that image.
        options: The method's candidate options.

    Raises:
        DataError: If the exported labels do not have the image's shape.
    """

    def __init__(
        self, method: MethodResults, image_index: int, result: Result, options: CandidateOptions
    ) -> None:
        self.method, self.image_index, self.result = method, image_index, result
        self._options = options
        self.row = method.rows.loc[image_index].to_dict()
        path = method.get_export_path("labels", self.row["image"])
        self.label_image = open_label_file(path, result.opened.axes)
        check_label_shape(result.opened.shape, self.label_image, "its result")
        if self.label_image.plane_count != result.opened.plane_count:
            raise DataError(f"{path} does not have the image's plane count")
        self._has_distinct_candidates = options.is_selectable and bool(
            np.ptp(result.candidates.lookups, axis=0).any()
        )

    def get_scores(self, score_names: list[str]) -> dict[str, float]:
        """Return the image's finite scores, rounded to three decimals.

        Args:
            score_names: Column names of per_image.csv.
        """
        return {
            name: round(self.row[name], 3)
            for name in score_names
            if is_finite_number(self.row.get(name))
        }

    def build_panel(self, score_names: list[str], views: list[PanelView]) -> Panel:
        """Build the data that all views share.

        Args:
            score_names: The displayed scores.
            views: The result of `build_view` for each of the card's views.
        """
        scores = self.get_scores(score_names)
        has_slider = any(view.candidates for view in views)
        return Panel(
            region_count=self.row["regions"],
            scores=scores,
            is_training_image=self.row.get("fitted_on") == 1,
            slider=build_slider(self.result, list(scores), self._options) if has_slider else None,
            has_preview_candidates=has_slider and self._has_preview_candidates,
        )

    def build_view(self, view: View, blobs: BlobStore) -> PanelView:
        """Pack the labels, measurements and candidates of one view.

        Args:
            view: The plane, window and resolution to sample.
            blobs: Receives the binary data.
        """
        runs = RunLengths(view.read_labels(self.label_image))
        label_ids, consecutive_ids = np.unique(np.append(0, runs.labels), return_inverse=True)
        is_too_dense = view.is_downsampled and len(label_ids) > MAX_OVERVIEW_REGIONS
        columns = self._look_up_measurements(view.plane, label_ids[1:])
        has_candidates = not is_too_dense and self._has_candidates_for(view)
        return PanelView(
            labels=blobs.add_labels(runs.decode(consecutive_ids[1:].astype(np.int32))),
            region_count=len(label_ids) - 1,
            measurements={
                title: blobs.add_floats(values)
                for title, values in columns.items()
                if not is_too_dense or title == "Class"
            },
            candidates=pack_candidates(self.result, view, blobs) if has_candidates else None,
        )

    def _has_candidates_for(self, view: View) -> bool:
        """The cache has candidates for plane 0 only, and for a very large image only a preview."""
        if not self._has_distinct_candidates or view.plane != 0:
            return False
        return view.is_downsampled or not self._has_preview_candidates

    @property
    def _has_preview_candidates(self) -> bool:
        working_size = min(self.row["working_scale"], 1) * max(self.result.opened.shape)
        return max(self.result.candidates.base.shape) < 0.9 * working_size

    def _look_up_measurements(self, plane: int, label_ids: np.ndarray) -> dict[str, np.ndarray]:
        """Return columns by title, aligned with `label_ids`; NaN for a label added by an edit."""
        table = self._measurements
        if "label" not in table:
            return {}
        is_visible = np.isin(table["label"], label_ids)
        # A volume's rows have no `plane`.
        position = {"plane": plane, "t": self.result.opened.axes.locate_plane(plane).get("T")}
        for name in position.keys() & table.keys():
            is_visible &= table[name] == position[name]
        visible_rows = np.flatnonzero(is_visible)
        row_indices = np.full(len(label_ids), -1)  # -1 selects the appended NaN
        row_indices[np.searchsorted(label_ids, table["label"][visible_rows])] = visible_rows
        return {
            _format_column_title(name): np.append(values, np.nan)[row_indices]
            for name, values in table.items()
        }

    @cached_property
    def _measurements(self) -> dict[str, np.ndarray]:
        return self.method.read_measurements(self.row["image"], _select_tooltip_columns)


def _select_tooltip_columns(header: list[str]) -> list[str]:
    """Select the columns of a region's tooltip, with sizes in a physical unit if there is one."""
    unit = next((unit for unit in UNIT_SYMBOLS if f"equivalent_diameter_{unit}" in header), "px")
    sizes = get_area_column(unit), f"equivalent_diameter_{unit}", f"perimeter_{unit}"
    band_means = [name for name in header if name.startswith("mean_")][:MAX_TOOLTIP_BANDS]
    shapes = "eccentricity", "solidity", "sphericity"
    position = "plane" if "plane" in header else "t"
    names = position, "label", "class", "confidence", *sizes, *shapes, *band_means
    return [name for name in names if name in header]


def _format_column_title(column: str) -> str:
    """Format a column name for display, such as "Area, µm²" for "area_um2"."""
    if column.startswith("mean_"):
        return f"Mean of band {column.removeprefix('mean_')}"
    quantity, _, suffix = column.rpartition("_")
    if not quantity:
        return column.capitalize()
    symbol = UNIT_SYMBOLS[suffix.removesuffix("2")]
    exponent = "²" if suffix.endswith("2") else ""
    return f"{quantity.removeprefix('equivalent_').capitalize()}, {symbol}{exponent}"
