"""The settings and steps of `objects`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from segcore.methods.model_based.settings import (
    SURVEY_MODEL,
    ModelBasedSettings,
    RegionSize,
    TileContext,
)
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import AllTiles, Device, EachTile, Step

if TYPE_CHECKING:
    from segcore.methods.objects.dispatch import (
        build_object_labels,
        plan_object_grid,
        predict_objects,
        read_object_input,
        segment_objects,
    )
    from segcore.methods.objects.volume.statistics import compute_volume_statistics
    from segcore.tiling.stitching import stitch_instances
else:
    defer_imports(globals())


class ObjectsSettings(ModelBasedSettings):
    """Find cells, particles, grains or fields, and leave the rest as background."""

    name: ClassVar[str] = "objects"
    has_background: ClassVar[bool] = True
    spatial_axes: ClassVar[str] = "ZYX"

    region_size: RegionSize = "auto"

    @property
    def size_models(self) -> tuple[Path | None, Path | None]:
        # The size network runs only for a volume, or for a model of the architecture `object_unet`.
        return SURVEY_MODEL, self.model_file

    def build_statistics_step(self, image_settings: ImageSettings, **arguments: Any) -> Step:
        step = super().build_statistics_step(image_settings, **arguments)
        if image_settings.planes != "auto":
            return step
        return Step(step.stage, compute_volume_statistics, **step.arguments)

    def build_tile_context(
        self, image: Step, statistics: Step, grid: Step, image_settings: ImageSettings
    ) -> TileContext:
        inputs = {"image": image, "statistics": statistics}
        grid = Step(None, plan_object_grid, grid=grid, tile_size=image_settings.tile_size, **inputs)
        tile = EachTile(grid)
        tile_input = Step(None, read_object_input, grid=grid, tile=tile, **inputs)
        return TileContext(statistics, grid, tile, tile_input)

    def build_labels_step(self, **arguments: Step) -> Step:
        return Step(None, build_object_labels, **arguments)

    def build_fragments_step(
        self, context: TileContext, image_settings: ImageSettings, *, with_embedding: bool
    ) -> Step:
        prediction = Step(
            None,
            predict_objects,
            tile_input=context.tile_input,
            model_path=self.model_file,
            # The network is so small that `auto` means the CPU: PyTorch takes longer to start.
            device=Device("cuda") if image_settings.device == "cuda" else "cpu",
        )
        return Step(
            "objects",
            segment_objects,
            prediction=prediction,
            tile_input=context.tile_input,
            tile=context.tile,
            model_path=self.model_file,
        )

    def build_stitch_step(self, grid: Step, fragments: AllTiles) -> Step:
        return Step("stitch", stitch_instances, grid=grid, tiles=fragments)
