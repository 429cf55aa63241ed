"""The interface of an analysis: a step builder that maps named layers and tables to the same."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from segcore.pipeline.pipelines import AnalysisSteps, SegmentationSteps
from segcore.pipeline.settings import ImageSettings, MethodSettings


@dataclass(frozen=True)
class AnalysisContext:
    """What an analysis may know about the pipeline that it extends.

    Attributes:
        name: The name of its method or variant.
        image_settings: Its settings for reading images.
        method: Its method's settings, or None for another tool's labels.
        steps: Its segmentation steps.
        all_steps: The segmentation steps of every pipeline, by name, in the configured order.
    """

    name: str
    image_settings: ImageSettings
    method: MethodSettings | None
    steps: SegmentationSteps
    all_steps: Mapping[str, SegmentationSteps]


# An analysis that does not apply returns its input.
type Analysis = Callable[[AnalysisSteps, AnalysisContext], AnalysisSteps]
