"""Settings and pipeline steps of block voting with priority multi-class flooding."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from segcore.methods.whole_image_settings import WholeImageSettings
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import Step

if TYPE_CHECKING:
    from segcore.methods.pmcfa.blocks import divide_into_blocks
    from segcore.methods.pmcfa.channels import extract_channels
    from segcore.methods.pmcfa.sweep import select_by_likelihood, sweep_region_counts
    from segcore.methods.pmcfa.voting import run_block_voting
else:
    defer_imports(globals())

RegionCount = Annotated[int, Field(ge=1, le=100)]


class PmcfaSettings(WholeImageSettings):
    """After Panagiotakis, Grinias and Tziritas. Equal region bounds fix the number of regions."""

    cut_settings: ClassVar[frozenset[str]] = frozenset(
        {"select", "boundary_weight", "min_regions", "max_regions"}
    )

    block_size: Annotated[int, Field(ge=8, le=100_000)] | None = None
    min_regions: RegionCount = 2
    max_regions: RegionCount = 15
    graph: Literal["tree", "grid"] = "tree"
    wavelet_levels: Annotated[int, Field(ge=0, le=6)] = 3
    select: Literal["likelihood", "redundancy"] = "likelihood"
    boundary_weight: Annotated[float, Field(ge=0, le=100)] = 0.005

    @model_validator(mode="after")
    def _validate_region_bounds(self) -> Self:
        if self.min_regions > self.max_regions:
            raise ValueError(
                f"min_regions ({self.min_regions}) must not exceed max_regions ({self.max_regions})"
            )
        return self

    def build_candidates_step(self, image: Step, image_settings: ImageSettings) -> Step:
        """Build the steps from features to flooding, with one candidate per region count.

        Args:
            image: The step that provides the working image.
            image_settings: The shared settings, which this method does not use.
        """
        channels = Step(
            None,
            extract_channels,
            image=image,
            wavelet_levels=self.wavelet_levels,
        )
        blocks = Step(
            None,
            divide_into_blocks,
            image=image,
            channels=channels,
            block_size=self.block_size,
        )
        return Step(
            "pmcfa",
            sweep_region_counts,
            image=image,
            channels=channels,
            blocks=blocks,
            election=Step("voting", run_block_voting, blocks=blocks, graph=self.graph),
            min_regions=self.min_regions,
            max_regions=self.max_regions,
        )

    def build_selection_step(self, image: Step, candidates: Step) -> Step:
        """Build the step that selects a candidate by penalised likelihood or by redundancy.

        Args:
            image: The step that provides the working image.
            candidates: The step that provides the candidates.
        """
        if self.select != "likelihood":
            return super().build_selection_step(image, candidates)
        return Step(
            "select",
            select_by_likelihood,
            candidates=candidates,
            boundary_weight=self.boundary_weight,
        )

    def get_settings_for_level(self, level: float) -> dict[str, Any]:
        """Return the setting overrides that select one candidate.

        Args:
            level: The candidate's number of regions.
        """
        return {"min_regions": int(level), "max_regions": int(level)}
