"""The pipeline step of `fit`, which depends on all images."""

from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from segcore.config.evaluation import build_ground_truth_step
from segcore.config.schema import Settings
from segcore.core.errors import UsageError
from segcore.methods.model_based.settings import SURVEY_MODEL, ModelBasedSettings
from segcore.pipeline.references import defer_imports
from segcore.pipeline.steps import AllImages, Device, Step

if TYPE_CHECKING:
    from segcore.models.model_file import write_model
else:
    defer_imports(globals())


def build_fit_step(settings: Settings) -> Step:
    """Build the step that writes the fitted model.

    Args:
        settings: The settings of the run.

    Returns:
        A step whose job adds `path`, and adds `checkpoints` and `threads` to its parent `model`.
    """
    method: ModelBasedSettings = getattr(settings, settings.fit.method)
    image = settings.build_open_step()
    examples = AllImages(image=image, ground_truths=build_ground_truth_step(settings, image))
    image_settings = settings.model_dump(
        include={"seed", "bands", "intensity_range", "working_megapixels"}
    )
    # Validation segments images with the method's own steps, whose code no import leads to.
    validation_steps = method.build_steps(settings).segmentation.iter_ancestors()
    dependencies = replace(
        method.encoder_dependencies,
        functions=tuple(sorted({step.function for step in validation_steps if step.function})),
        libraries=("torch", *method.encoder_dependencies.libraries),
    )
    model = Step(
        None,
        run_fitting,
        examples=examples,
        method=method.name,
        settings=image_settings | method.model_dump(include={"region_size", "encoder"}),
        start=None if settings.fit.from_scratch else method.model_file,
        effort=settings.fit.effort,
        device=Device(settings.device),
        dependencies=replace(dependencies, files=(SURVEY_MODEL, *dependencies.files)),
    )
    return Step(None, write_model, model=model)


def run_fitting(examples: Iterable[Any], **arguments: Any) -> Any:
    """Call `fitting.fit_examples`, after checking that PyTorch is installed.

    Args:
        examples: Each image's SHA-256, the opened image, and the ground truth of each plane.
        **arguments: Its other arguments.
    """
    if not find_spec("torch"):
        raise UsageError("`fit` needs PyTorch. Install it with `make install EXTRAS=fit`.")
    from segcore.training import fitting, sections

    return fitting.fit_examples(sections.iter_training_examples(examples), **arguments)
