"""The steps that compare a run with the ground truth."""

from typing import TYPE_CHECKING

from segcore.analysis.classification.settings import CLASSIFICATION, CLASSIFIER
from segcore.config.schema import Settings
from segcore.pipeline.analyses import AnalysisContext
from segcore.pipeline.pipelines import REGIONS, AnalysisSteps, EvaluationSteps
from segcore.pipeline.references import defer_imports
from segcore.pipeline.steps import GROUND_TRUTH, IMAGE, Step

if TYPE_CHECKING:
    from segcore.analysis.classification.confusion import compute_confusion
    from segcore.io.annotations.ground_truth import get_first_plane_maps, read_image_ground_truth
    from segcore.methods.redundancy.agreement import compute_agreement
    from segcore.methods.redundancy.selection import select_least_redundant
    from segcore.metrics.image import score_planes
    from segcore.models.model_file import read_training_hashes
else:
    defer_imports(globals())


def build_ground_truth_step(settings: Settings, image: Step) -> Step:
    """Build the step that reads an image's ground truth.

    Args:
        settings: The settings of the run.
        image: The step that provides the opened image.
    """
    return Step(
        None,
        read_image_ground_truth,
        image=image,
        image_source=IMAGE,
        source=GROUND_TRUTH,
        void=settings.evaluation.void,
        classes=settings.evaluation.classes,
    )


def build_evaluation_steps(
    settings: Settings, context: AnalysisContext, analysis: AnalysisSteps
) -> EvaluationSteps:
    """Build the steps that score the method's own labels, whatever the analyses do to them.

    Args:
        settings: The settings of the run.
        context: The run's method and segmentation steps.
        analysis: The output of the last analysis, which may include classes.
    """
    steps = context.steps
    ground_truths = build_ground_truth_step(settings, steps.image)
    scores = Step(
        "evaluate",
        score_planes,
        segmentation=steps.segmentation,
        candidates=steps.candidates,
        ground_truths=ground_truths,
        boundaries=settings.evaluation.boundaries,
        **context.image_settings.display_settings,
    )
    confusion = agreement = training_hashes = None
    # The ground truth of objects mostly numbers the instances, and not their classes.
    has_background = context.method is not None and context.method.has_background
    if CLASSIFIER in analysis.results and (settings.evaluation.classes or not has_background):
        confusion = Step(
            "evaluate",
            compute_confusion,
            source=GROUND_TRUTH,
            image=IMAGE,
            void=settings.evaluation.void,
            segmentation=analysis.layers[REGIONS],
            classified=analysis.results[CLASSIFICATION],
        )
    if any(step.function == select_least_redundant for step in steps.selection.iter_ancestors()):
        agreement = Step(
            "evaluate",
            compute_agreement,
            truths=Step(None, get_first_plane_maps, ground_truths=ground_truths),
            image=steps.working_image,
            candidates=steps.candidates,
            selection=steps.selection,
        )
    if steps.tiled:
        training_hashes = Step(None, read_training_hashes, path=steps.tiled.model_path)
    return EvaluationSteps(scores, confusion, agreement, training_hashes)
