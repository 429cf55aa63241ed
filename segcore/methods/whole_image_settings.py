"""The base class of the methods that segment the whole working image at once."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from segcore.pipeline.pipelines import SegmentationSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.settings import ImageSettings, MethodSettings
from segcore.pipeline.steps import Step

if TYPE_CHECKING:
    from segcore.core.candidates import select_base_map, select_by_curve
    from segcore.methods.redundancy.selection import select_least_redundant
    from segcore.tiling.whole_image import build_full_size_labels, read_working_image
else:
    defer_imports(globals())


class WholeImageSettings(MethodSettings):
    """A method that needs only `build_candidates_step`, and a field `select`."""

    @abstractmethod
    def build_candidates_step(self, image: Step, image_settings: ImageSettings) -> Step:
        """Build the step that gives the `Candidates`.

        Args:
            image: The step that provides the working image.
            image_settings: The settings that all methods share.
        """

    def build_selection_step(self, image: Step, candidates: Step) -> Step:
        """Build the step that selects by redundancy, or by the curve that `select` names.

        Args:
            image: The step that provides the working image.
            candidates: The step that provides the candidates.
        """
        select = self.model_dump()["select"]
        if select == "redundancy":
            return Step("select", select_least_redundant, image=image, candidates=candidates)
        return Step("select", select_by_curve, candidates=candidates, curve=select)

    def build_steps(
        self, image_settings: ImageSettings, *, fine: bool = False, with_embedding: bool = False
    ) -> SegmentationSteps:
        image = image_settings.build_open_step()
        working_image = Step(
            None,
            read_working_image,
            image=image,
            megapixels=image_settings.working_megapixels,
            **image_settings.display_settings,
        )
        candidates = self.build_candidates_step(working_image, image_settings)
        if fine:
            selection = Step("select", select_base_map, candidates=candidates)
        else:
            selection = self.build_selection_step(working_image, candidates)
        labels = Step(
            None,
            build_full_size_labels,
            image=image,
            candidates=candidates,
            selection=selection,
            **image_settings.display_settings,
        )
        return SegmentationSteps(
            image=image,
            working_image=working_image,
            candidates=candidates,
            selection=selection,
            labels=labels,
            segmentation=self.build_layer_step(image, labels),
        )
