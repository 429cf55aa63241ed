"""The settings and steps that the methods with a fitted model share."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, PositiveInt

from segcore.core.units import parse_length
from segcore.pipeline.pipelines import SegmentationSteps, TiledSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import ImageSettings, MethodSettings, UserPath
from segcore.pipeline.steps import AllTiles, Dependencies, EachTile, Step

if TYPE_CHECKING:
    from segcore.core.candidates import select_nearest_level
    from segcore.methods.model_based.image_statistics import compute_image_statistics
    from segcore.methods.model_based.scale import plan_tile_grid
    from segcore.methods.model_based.tile_input import read_preview_image, read_tile_input
    from segcore.tiling.cuts import remove_small_regions
    from segcore.tiling.lazy_labels import build_tiled_labels
else:
    defer_imports(globals())

WEIGHTS_DIRECTORY = Path(__file__).parents[2] / "models/weights"
SURVEY_MODEL = WEIGHTS_DIRECTORY / "survey.npz"
OBJECTS_MODEL = WEIGHTS_DIRECTORY / "objects.npz"


def _validate_region_size(value: Any) -> float | str:
    """Return "auto", a length with its unit, or a number of pixels."""
    try:
        pixels = float(value)
    except TypeError, ValueError:
        if value != "auto" and not _is_length(str(value)):
            raise ValueError(
                'it should be auto, a number of pixels, or a length such as "12 um"'
            ) from None
        return value
    if not 2 <= pixels <= 10**6:
        raise ValueError("it should be from 2 to 1000000 pixels")
    return pixels


def _is_length(text: str) -> bool:
    try:
        return bool(parse_length(text))
    except ValueError:
        return False


type RegionSize = Annotated[float | str, BeforeValidator(_validate_region_size)]


@dataclass(frozen=True)
class TileContext:
    """The steps from which one tile is segmented.

    Attributes:
        statistics: Gives the `ImageStatistics` that all tiles share.
        grid: Gives the `TileGrid`.
        tile: Gives the `Tile`.
        tile_input: Gives its pixels, as a `TileInput`.
    """

    statistics: Step
    grid: Step
    tile: EachTile
    tile_input: Step


class ModelBasedSettings(MethodSettings):
    """A method that rescales objects to its network's diameter, and thresholds a probability."""

    name: ClassVar[str]  # of the method, and of its shipped model file
    has_embedding: ClassVar[bool] = False  # whether its tiles can keep the network's embedding
    cut_settings: ClassVar[frozenset[str]] = frozenset({"detail"})

    region_size: RegionSize | None = "auto"
    detail: Annotated[float, Field(ge=0, le=1)] = 0.5
    model: UserPath | None = None
    min_size: PositiveInt | None = None

    @property
    def model_file(self) -> Path:
        """The user's model, or else the shipped one."""
        return self.model or WEIGHTS_DIRECTORY / f"{self.name}.npz"

    @property
    def size_models(self) -> tuple[Path | None, Path | None]:
        """The `size_model_path` and the `objects_model` of `compute_image_statistics`.

        A user's model keeps the estimate of the size network, against which it was fitted.
        """
        return SURVEY_MODEL, None if self.model else OBJECTS_MODEL

    @property
    def encoder_dependencies(self) -> Dependencies:
        """The files and libraries of its pretrained encoder, if it has one."""
        return Dependencies()

    @abstractmethod
    def build_fragments_step(
        self, context: TileContext, image_settings: ImageSettings, *, with_embedding: bool
    ) -> Step:
        """Build the step that gives one tile's `TileFragments`.

        Args:
            context: The steps that provide the tile.
            image_settings: The settings that all methods share.
            with_embedding: Whether the fragments keep the network's embedding.
        """

    @abstractmethod
    def build_stitch_step(self, grid: Step, fragments: AllTiles) -> Step:
        """Build the step that gives the image's `TiledCandidates`.

        Args:
            grid: The step that provides the tile grid.
            fragments: The step that provides the fragments of all tiles.
        """

    def build_statistics_step(self, image_settings: ImageSettings, **arguments: Any) -> Step:
        """Build the step that gives the `ImageStatistics`.

        Args:
            image_settings: The settings that all methods share.
            **arguments: The image and the models of `compute_image_statistics`.
        """
        return Step(
            "survey",
            compute_image_statistics,
            allow_whole_image=not self.has_background,
            **arguments,
            **image_settings.display_settings,
        )

    def build_tile_context(
        self, image: Step, statistics: Step, grid: Step, image_settings: ImageSettings
    ) -> TileContext:
        """Build the steps that provide one tile.

        Args:
            image: The step that provides the opened image.
            statistics: The step that provides its statistics.
            grid: The step that provides the `TileGrid` of its planes.
            image_settings: The settings that all methods share.
        """
        tile = EachTile(grid)
        tile_input = Step(
            None, read_tile_input, image=image, statistics=statistics, grid=grid, tile=tile
        )
        return TileContext(statistics, grid, tile, tile_input)

    def build_labels_step(self, **arguments: Step) -> Step:
        """Build the step that gives each plane's labels, from those of `build_tiled_labels`."""
        return Step(None, build_tiled_labels, **arguments)

    def build_cut_step(self, stage: str | None, image: Step, candidates: Step, fine: bool) -> Step:
        """Build the step that gives the `Selection` before `min_size` applies.

        Args:
            stage: The stage of that step.
            image: The step that provides the working image.
            candidates: The step that provides the candidates.
            fine: Whether to select the smallest regions.
        """
        return Step(stage, select_nearest_level, candidates=candidates, level=1 - self.detail)

    def build_selection_step(self, image: Step, candidates: Step, *, fine: bool = False) -> Step:
        """Build the step that gives the `Selection`, with `min_size` applied.

        Args:
            image: The step that provides the working image.
            candidates: The step that provides the candidates.
            fine: Whether to select the smallest regions.
        """
        if not self.min_size:
            return self.build_cut_step("select", image, candidates, fine)
        return Step(
            "select",
            remove_small_regions,
            candidates=candidates,
            selection=self.build_cut_step(None, image, candidates, fine),
            min_size=self.min_size,
        )

    def build_steps(
        self, image_settings: ImageSettings, *, fine: bool = False, with_embedding: bool = False
    ) -> SegmentationSteps:
        image = image_settings.build_open_step()
        size_model_path, objects_model = (
            self.size_models if self.region_size == "auto" else (None, None)
        )
        statistics = self.build_statistics_step(
            image_settings,
            image=image,
            size_model_path=size_model_path,
            objects_model=objects_model,
        )
        grid = Step(
            None,
            plan_tile_grid,
            statistics=statistics,
            model_path=self.model_file,
            region_size=self.region_size,
            megapixels=image_settings.working_megapixels,
            tile_size=image_settings.tile_size,
        )
        context = self.build_tile_context(image, statistics, grid, image_settings)
        has_embedding = with_embedding and self.has_embedding
        fragments = AllTiles(
            self.build_fragments_step(context, image_settings, with_embedding=has_embedding)
        )
        candidates = self.build_stitch_step(context.grid, fragments)
        # Only some selectors compute the preview.
        preview = Step(None, read_preview_image, image=image, statistics=statistics, grid=grid)
        selection = self.build_selection_step(preview, candidates, fine=fine)
        labels = self.build_labels_step(
            image=image,
            candidates=candidates,
            selection=selection,
            grid=context.grid,
            tiles=fragments,
        )
        region_size = self.region_size if isinstance(self.region_size, int | float) else None
        return SegmentationSteps(
            image=image,
            working_image=preview,
            candidates=candidates,
            selection=selection,
            labels=labels,
            segmentation=self.build_layer_step(image, labels, image_settings.planes),
            tiled=TiledSteps(context.grid, fragments, self.model_file, has_embedding, region_size),
        )

    def get_settings_for_level(self, level: float) -> dict[str, Any]:
        return {"detail": round(1 - level, 6)} | self._get_overridden_defaults("min_size")

    def _get_overridden_defaults(self, *names: str) -> dict[str, Any]:
        """Return the default of each of these settings that has another value."""
        defaults = {name: type(self).model_fields[name].default for name in names}
        return {name: value for name, value in defaults.items() if getattr(self, name) != value}
