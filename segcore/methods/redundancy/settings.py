"""Settings and pipeline steps of `redundancy`. docs/redundancy.md lists the paper's values."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from segcore.methods.whole_image_settings import WholeImageSettings
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import Step
from segcore.regions.superpixels.limits import MAX_SUPERPIXELS

if TYPE_CHECKING:
    from segcore.methods.redundancy.merging import (
        build_colour_graph,
        merge_adjacent_regions,
        merge_regions_globally,
    )
    from segcore.methods.redundancy.selection import select_least_redundant
    from segcore.regions.superpixels.limits import check_image_size
    from segcore.regions.superpixels.slic import compute_slic_superpixels
else:
    defer_imports(globals())


def _validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("must be [low, high], with low at most high")
    return bounds


Threshold = Annotated[float, Field(ge=0, le=1000)]
Range = Annotated[tuple[Threshold, Threshold], AfterValidator(_validate_range)]


class RedundancySettings(WholeImageSettings):
    """Merge SLIC superpixels by the least redundant threshold (Murashov, VISAPP 2017)."""

    cut_settings: ClassVar[frozenset[str]] = frozenset({"select", "delta1", "delta2"})

    select: Literal["redundancy"] = "redundancy"
    levels: Annotated[int, Field(ge=2, le=1024)] = 256

    cell_size: Annotated[int, Field(ge=2, le=1000)] = 16
    compactness: Annotated[float, Field(gt=0, le=10_000)] = 20
    iterations: Annotated[int, Field(ge=1, le=100)] = 5
    move_seeds: bool = False

    thresholds: Annotated[int, Field(ge=1, le=200)] = 19
    delta1: Range = (6, 9.6)
    min_region_share: Annotated[float, Field(ge=0, le=1)] = 0.01

    delta2: Range | None = None
    backoff: Annotated[float, Field(ge=0, lt=1)] = 0.75
    connected: bool = True

    def build_candidates_step(self, image: Step, image_settings: ImageSettings) -> Step:
        """Build the SLIC and merging steps, with one candidate per threshold.

        Args:
            image: The step that provides the working image.
            image_settings: The shared settings, which this method does not use.
        """
        if self.delta2:
            image = Step(
                None,
                check_image_size,
                image=image,
                max_megapixels=MAX_SUPERPIXELS * self.cell_size**2 / 1e6,
                method_name="redundancy with delta2",
            )
        slic_settings = self.model_dump(
            include={"cell_size", "compactness", "iterations", "move_seeds"}
        )
        superpixels = Step(
            "superpixels",
            compute_slic_superpixels,
            image=image,
            **slic_settings,
        )
        first_step_arguments = {
            "superpixels": superpixels,
            "graph": Step("rag", build_colour_graph, image=image, superpixels=superpixels),
            "delta1": self._generate_thresholds(self.delta1),
            "min_area_fraction": self.min_region_share,
        }
        if not self.delta2:
            return Step("merge", merge_adjacent_regions, **first_step_arguments)
        return Step(
            "merge",
            merge_regions_globally,
            image=image,
            **first_step_arguments,
            delta2=self._generate_thresholds(self.delta2),
            **self.model_dump(include={"backoff", "connected", "levels"}),
        )

    def build_selection_step(self, image: Step, candidates: Step) -> Step:
        """Build the step that selects the candidate of minimum redundancy.

        Args:
            image: The step that provides the working image.
            candidates: The step that provides the candidates.
        """
        return Step(
            "select", select_least_redundant, image=image, candidates=candidates, levels=self.levels
        )

    def get_settings_for_level(self, level: float) -> dict[str, Any]:
        """Return the setting overrides that select one candidate.

        Args:
            level: The candidate's threshold in Lab units: Δ2 if `delta2` is set, or else Δ1.
        """
        return {"delta2" if self.delta2 else "delta1": [level, level]}

    def _generate_thresholds(self, bounds: tuple[float, float]) -> list[float]:
        """Return `self.thresholds` evenly spaced values from the lower bound to the upper."""
        low, high = bounds
        step = (high - low) / max(self.thresholds - 1, 1)
        return [round(low + i * step, 9) for i in range(self.thresholds)]
