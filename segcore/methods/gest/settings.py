"""Settings and pipeline steps of GeST. docs/gest.md lists which defaults are the paper's."""

from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from segcore.methods.function.settings import FunctionCall, ImportedSuperpixels
from segcore.methods.whole_image_settings import WholeImageSettings
from segcore.pipeline.pipelines import SegmentationSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import CommaList, ImageSettings
from segcore.pipeline.steps import Dependencies, Step
from segcore.regions.superpixels.limits import MAX_SUPERPIXELS

if TYPE_CHECKING:
    from segcore.core.candidates import select_nearest_level
    from segcore.methods.gest.appearance import build_appearance_graph
    from segcore.methods.gest.clusters import cluster_superpixels
    from segcore.methods.gest.embeddings import factorise_pmi, train_skip_gram
    from segcore.methods.gest.merge import build_candidates
    from segcore.methods.gest.rag import build_weighted_graph
    from segcore.methods.gest.walks import sample_random_walks
    from segcore.regions.superpixels.limits import check_image_size
    from segcore.regions.superpixels.meanshift import compute_mean_shift_superpixels
    from segcore.regions.superpixels.slic import compute_slic_superpixels
else:
    defer_imports(globals())

MAX_MEGAPIXELS = 4
DEFAULT_SWEEP = [*range(2, 25), 32, 64, 128, 256]

ClusterCount = Annotated[int, Field(ge=1, le=MAX_SUPERPIXELS)]
LabDistance = Annotated[float, Field(ge=0.01, le=1000)]
WalkBias = Annotated[float, Field(ge=1e-3, le=1e3)]


class GestSettings(WholeImageSettings):
    """Cluster graph embeddings of superpixels (Perez, VISAPP 2021)."""

    cut_settings: ClassVar[frozenset[str]] = frozenset({"select", "k", "min_contrast"})

    k: Literal["auto"] | ClusterCount = "auto"
    sweep: Annotated[CommaList[ClusterCount], Field(min_length=1, max_length=200)] = Field(
        default=DEFAULT_SWEEP
    )
    select: Literal[
        "mean_index", "mean_k", "silhouette", "calinski_harabasz", "davies_bouldin", "redundancy"
    ] = "davies_bouldin"

    superpixels: Literal["meanshift", "slic"] | FunctionCall | ImportedSuperpixels = "meanshift"
    spatial_radius: Annotated[int, Field(ge=1, le=50)] = 7
    range_radius: LabDistance = 4.5
    min_superpixel_size: Annotated[int, Field(ge=1, le=100_000)] = 50
    stride: Annotated[int, Field(ge=1, le=8)] = 2
    cell_size: Annotated[int, Field(ge=2, le=1000)] = 16
    compactness: Annotated[float, Field(gt=0, le=10_000)] = 10

    sigma: LabDistance = 7.9
    embedding: Literal["factorised", "gensim"] = "factorised"
    p: WalkBias = 2
    q: WalkBias = 0.5
    walks: Annotated[int, Field(ge=1, le=200)] = 20
    walk_length: Annotated[int, Field(ge=2, le=200)] = 20
    dimensions: Annotated[int, Field(ge=1, le=512)] = 16
    window: Annotated[int, Field(ge=1, le=200)] = 5
    epochs: Annotated[int, Field(ge=1, le=100)] = 1

    features: Literal["both", "embedding", "colour"] = "both"

    connected: bool = True
    merge: bool = True
    min_contrast: Annotated[float, Field(ge=0, le=1000)] = 4.25
    similarity: Annotated[float, Field(ge=-1, le=1)] = 0.999
    anchor: Annotated[float, Field(ge=0, le=1000)] = 30
    min_region_share: Annotated[float, Field(ge=0, le=1)] = 0.005

    @field_validator("embedding")
    @classmethod
    def _require_gensim(cls, embedding: str) -> str:
        if embedding == "gensim" and not find_spec("gensim"):
            raise ValueError(
                "gensim is not installed; install segcore in the conda environment of "
                "envs/segcore.yaml (see Installing in README.md)"
            )
        return embedding

    @field_validator("superpixels", mode="before")
    @classmethod
    def _select_superpixel_type(cls, value: Any, info: ValidationInfo) -> Any:
        """Validate a mapping as one type, so that an error does not list the others' too."""
        if isinstance(value, dict) and "function" in value:
            return FunctionCall.model_validate(value, context=info.context)
        if isinstance(value, dict) and "from" in value:
            return ImportedSuperpixels.model_validate(value, context=info.context)
        if isinstance(value, dict):
            raise ValueError(
                'it should be meanshift, slic, {function: "module:name"} or {from: directory}'
            )
        return value

    def build_steps(
        self, image_settings: ImageSettings, *, fine: bool = False, with_embedding: bool = False
    ) -> SegmentationSteps:
        steps = super().build_steps(image_settings, fine=fine, with_embedding=with_embedding)
        if not isinstance(imported := self.superpixels, ImportedSuperpixels):
            return steps
        return replace(steps, import_directories={imported.source_name: str(imported.directory)})

    def build_candidates_step(self, image: Step, image_settings: ImageSettings) -> Step:
        """Build the steps from superpixels to merged clusters, with one candidate per K.

        Args:
            image: The step that provides the working image.
            image_settings: The shared settings, which provide the random seed.
        """
        superpixels = self._build_superpixel_step(image, image_settings)
        graph = Step(
            "rag",
            build_weighted_graph,
            image=image,
            superpixels=superpixels,
            sigma=self.sigma,
        )
        clusters = Step(
            "clusters",
            cluster_superpixels,
            graph=graph,
            embeddings=None
            if self.features == "colour"
            else self._build_embedding_step(graph, image_settings.seed),
            use_colour=self.features != "embedding",
            cluster_counts=sorted({*self.sweep} if self.k == "auto" else {*self.sweep, self.k}),
        )
        return Step(
            "merge",
            build_candidates,
            superpixels=superpixels,
            graph=graph,
            clusters=clusters,
            connected=self.connected,
            **(self._build_merge_arguments(image, superpixels) if self.merge else {}),
        )

    def build_selection_step(self, image: Step, candidates: Step) -> Step:
        """Build the step that selects the fixed `k`, or else the best candidate by `select`.

        Args:
            image: The step that provides the working image.
            candidates: The step that provides the candidates.
        """
        if self.k == "auto":
            return super().build_selection_step(image, candidates)
        return Step("select", select_nearest_level, candidates=candidates, level=self.k)

    def get_settings_for_level(self, level: float) -> dict[str, Any]:
        """Return the setting overrides that select one candidate.

        Args:
            level: The candidate's number of clusters, K.
        """
        return {"k": int(level)}

    def _build_merge_arguments(self, image: Step, superpixels: Step) -> dict[str, Any]:
        arguments = self.model_dump(include={"similarity", "anchor"})
        arguments["min_area_fraction"] = self.min_region_share
        if self.min_contrast:
            appearance = Step(None, build_appearance_graph, image=image, superpixels=superpixels)
            arguments |= {"appearance": appearance, "min_contrast": self.min_contrast}
        return arguments

    def _build_superpixel_step(self, image: Step, image_settings: ImageSettings) -> Step:
        image = Step(
            None,
            check_image_size,
            image=image,
            max_megapixels=MAX_MEGAPIXELS,
            method_name="gest",
        )
        if not isinstance(self.superpixels, str):
            return self.superpixels.build_superpixel_step(image, image_settings)
        if self.superpixels == "slic":
            slic_settings = self.model_dump(include={"cell_size", "compactness"})
            return Step(
                "superpixels",
                compute_slic_superpixels,
                image=image,
                **slic_settings,
            )
        return Step(
            "superpixels",
            compute_mean_shift_superpixels,
            image=image,
            min_size=self.min_superpixel_size,
            **self.model_dump(include={"spatial_radius", "range_radius", "stride"}),
        )

    def _build_embedding_step(self, graph: Step, seed: int) -> Step:
        walks = Step(
            None,
            sample_random_walks,
            graph=graph,
            seed=seed,
            walks_per_node=self.walks,
            **self.model_dump(include={"p", "q", "walk_length"}),
        )
        arguments = {"graph": graph, "walks": walks, "seed": seed}
        arguments |= self.model_dump(include={"dimensions", "window"})
        if self.embedding == "factorised":
            return Step("embeddings", factorise_pmi, **arguments)
        return Step(
            "embeddings",
            train_skip_gram,
            epochs=self.epochs,
            dependencies=Dependencies(libraries=("gensim",)),
            **arguments,
        )
