"""Settings and pipeline step of the `felzenszwalb` method."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field

from segcore.methods.whole_image_settings import WholeImageSettings
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import Step

if TYPE_CHECKING:
    from segcore.methods.felzenszwalb.baseline import segment_image
else:
    defer_imports(globals())


class FelzenszwalbSettings(WholeImageSettings):
    """scikit-image's parameters. The defaults define the benchmarks' unit of time, F."""

    cut_settings: ClassVar[frozenset[str]] = frozenset({"select", "scale"})

    scale: Annotated[float, Field(gt=0, le=100_000)] = 400
    sigma: Annotated[float, Field(ge=0, le=50)] = 0.8
    min_size: Annotated[int, Field(ge=1, le=10**7)] = 1000
    select: Literal["scale", "redundancy"] = "scale"

    def build_candidates_step(self, image: Step, image_settings: ImageSettings) -> Step:
        """Build the step that computes the only candidate.

        Args:
            image: The step that provides the working image.
            image_settings: The shared settings, which this method does not use.
        """
        parameters = self.model_dump(exclude={"select"})
        return Step("baseline", segment_image, image=image, **parameters)

    def get_fine_settings(self) -> Self:
        """Return a small `scale`, and a small `min_size` unless the user has set one."""
        explicit_size = self.model_dump(include={"min_size"}, exclude_unset=True)
        return self.model_copy(update={"scale": 30, "min_size": 100} | explicit_size)
