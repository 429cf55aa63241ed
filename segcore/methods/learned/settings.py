"""The settings and steps of `learned` and `deep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo

from segcore.methods.model_based.settings import WEIGHTS_DIRECTORY, ModelBasedSettings, TileContext
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import AllTiles, Dependencies, Device, Step

if TYPE_CHECKING:
    from segcore.methods.learned.encoder import encode_tile
    from segcore.methods.learned.tile import predict_tile_boundaries, segment_tile_regions
    from segcore.methods.redundancy.selection import select_least_redundant
    from segcore.tiling.cuts import select_region_count
    from segcore.tiling.stitching import stitch_regions
else:
    defer_imports(globals())

MIN_SUPERPIXELS = 256
_NATIVE_REGION_SIZE = 24  # the `region_size` at which an image is not resampled
_ALL_REGIONS = 10**9  # more than any image has superpixels


def _resolve_encoder_directory(encoder: str, info: ValidationInfo) -> str:
    """Return an absolute path if `encoder` names a directory, or else the hub name unchanged."""
    directory = (info.context or Path.cwd()) / Path(encoder).expanduser()
    return str(directory.resolve()) if directory.is_dir() else encoder


class LearnedSettings(ModelBasedSettings):
    """Merge superpixels by a fitted model of where people draw boundaries."""

    name: ClassVar[str] = "learned"
    has_embedding: ClassVar[bool] = True
    has_nested_candidates: ClassVar[bool] = True
    cut_settings: ClassVar[frozenset[str]] = frozenset({"select", "regions", "detail"})

    regions: Literal["auto"] | Annotated[PositiveInt, Field(le=100_000)] = "auto"
    select: Literal["probability", "redundancy"] = "probability"

    def build_fragments_step(
        self, context: TileContext, image_settings: ImageSettings, *, with_embedding: bool
    ) -> Step:
        prediction = Step(
            None,
            predict_tile_boundaries,
            tile_input=context.tile_input,
            encoder_features=self._build_encoder_step(context, image_settings),
            grid=context.grid,
            model_path=self.model_file,
        )
        return Step(
            "agglomerate",
            segment_tile_regions,
            prediction=prediction,
            tile_input=context.tile_input,
            statistics=context.statistics,
            grid=context.grid,
            tile=context.tile,
            model_path=self.model_file,
            min_superpixels=max(MIN_SUPERPIXELS, 0 if self.regions == "auto" else self.regions),
            with_embedding=with_embedding,
        )

    def build_stitch_step(self, grid: Step, fragments: AllTiles) -> Step:
        return Step("stitch", stitch_regions, grid=grid, tiles=fragments)

    def build_cut_step(self, stage: str | None, image: Step, candidates: Step, fine: bool) -> Step:
        regions = _ALL_REGIONS if fine else self.regions
        if regions != "auto":
            return Step(stage, select_region_count, candidates=candidates, regions=regions)
        if self.select == "redundancy":
            return Step(stage, select_least_redundant, image=image, candidates=candidates)
        return super().build_cut_step(stage, image, candidates, fine)

    def get_fine_settings(self) -> Self:
        """Return settings that give every image the same scale, whatever it shows."""
        if self.region_size != "auto":
            return self
        return self.model_copy(update={"region_size": _NATIVE_REGION_SIZE})

    def get_settings_for_level(self, level: float) -> dict[str, Any]:
        if self.regions != "auto" and self.regions > MIN_SUPERPIXELS:
            return {}  # resetting `regions` would change the superpixels, and so the candidates
        defaults = self._get_overridden_defaults("regions", "select")
        return super().get_settings_for_level(level) | defaults

    def _build_encoder_step(
        self, context: TileContext, image_settings: ImageSettings
    ) -> Step | None:
        return None


class DeepSettings(LearnedSettings):
    """`learned`, with the features of a pretrained encoder."""

    name: ClassVar[str] = "deep"

    encoder: Annotated[str, Field(min_length=1), AfterValidator(_resolve_encoder_directory)] = (
        "auto"
    )

    @property
    def model_file(self) -> Path:
        """The user's model, or else the shipped one for SAM 2 or for DINOv2."""
        config_path = Path(self.encoder) / "config.json"
        description = config_path.read_bytes() if config_path.is_file() else self.encoder.encode()
        is_sam = self.encoder == "auto" or b"sam2" in description.lower()
        return self.model or WEIGHTS_DIRECTORY / ("deep.npz" if is_sam else "deep-dinov2.npz")

    @property
    def encoder_dependencies(self) -> Dependencies:
        directory = Path(self.encoder)
        paths = sorted(directory.glob("[!.]*")) if directory.is_absolute() else []
        files = tuple(path for path in paths if path.is_file())
        return Dependencies(files=files, libraries=("torch", "transformers"))

    def _build_encoder_step(self, context: TileContext, image_settings: ImageSettings) -> Step:
        return Step(
            "features",
            encode_tile,
            tile_input=context.tile_input,
            grid=context.grid,
            model_path=self.model_file,
            device=Device(image_settings.device),
            encoder=self.encoder,
            dependencies=self.encoder_dependencies,
        )
