"""Fine-tuning a model on images in memory or in files."""

import hashlib
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from segcore.api.arguments import (
    Cores,
    ImageArgument,
    PathOrArray,
    convert_labels_argument,
    resolve_core_count,
)
from segcore.config.parsing import parse_settings
from segcore.config.pipelines import split_settings
from segcore.core.errors import UsageError, prefix_errors
from segcore.core.image import Image
from segcore.io.annotations.ground_truth import GroundTruth, read_image_ground_truth
from segcore.io.sources import build_source_from_arguments
from segcore.methods.model_based.settings import ModelBasedSettings
from segcore.models.model_file import write_model
from segcore.pipeline.settings import FitSettings, ImageSettings
from segcore.pipeline.steps import IMAGE, compute_step
from segcore.store.files import hash_file, write_atomically
from segcore.training.steps import run_fitting


def fit_model(
    images: Sequence[ImageArgument],
    ground_truths: Sequence[PathOrArray],
    method: str = "learned",
    *,
    output: str | PathLike[str] | None = None,
    effort: float = 1,
    from_scratch: bool = False,
    axes: str | None = None,
    void: int | None = None,
    classes: bool = False,
    cores: Cores = "all",
    **settings: Any,
) -> Path:
    """Fine-tune a model, as `segcore fit` does. It needs PyTorch.

    Progress and the scores before and after are logged at level INFO to the logger "segcore".

    Args:
        images: Files, PIL images or arrays, as for `segment`.
        ground_truths: For each image, a label map of its height and width, or a file. A stack
            has one for each plane, and is trained on by sections.
        method: "learned", "objects" or "deep".
        output: The model file to write, which must not exist. By default it is written to a new
            temporary directory.
        effort: Multiplies the number of training steps.
        from_scratch: Whether to start from random weights rather than from the setting `model`.
        axes: The axes of the arrays among `images`, such as "CYX".
        void: A ground truth label whose pixels are ignored.
        classes: Whether each connected component of a ground truth label is a separate region.
        cores: The number of threads, or "all". It does not change the model.
        **settings: The method's settings and the general ones, as for `segment`.

    Returns:
        The model file, to pass as the setting `model`.

    Raises:
        DataError: An image or its ground truth cannot be used.
        UsageError: A setting is invalid, or no ground truth has a region.

    Examples:
        >>> model = segcore.fit_model(images, masks, method="objects", output="cells.npz")
        >>> labels = segcore.segment(image, "objects", model=model)
    """
    image_settings, method_settings = split_settings(method, settings, method)
    fit_settings = parse_settings(FitSettings, {"effort": effort, "from_scratch": from_scratch})
    if not isinstance(method_settings, ModelBasedSettings):
        raise UsageError(f"`{method}` has no model to fit. Choose objects, learned or deep.")
    if isinstance(images, str) or len(images) != len(ground_truths):
        raise UsageError("`images` and `ground_truths` should be lists of the same length.")
    output_path = Path(output).expanduser().resolve() if output else None
    if output_path and output_path.exists():
        raise UsageError(f"output: {output_path} exists. Delete it or choose another name.")

    def iter_examples() -> Iterator[tuple[str, Image, Sequence[GroundTruth]]]:
        for index, (image, ground_truth) in enumerate(zip(images, ground_truths, strict=True)):
            with prefix_errors(f"images[{index}]"):
                yield _read_example(image, ground_truth, image_settings, axes, void, classes)

    with TemporaryDirectory() as checkpoints:
        model = run_fitting(
            examples=iter_examples(),
            method=method_settings.name,
            settings=settings,
            checkpoints=Path(checkpoints),
            start=None if fit_settings.from_scratch else method_settings.model_file,
            effort=fit_settings.effort,
            device=image_settings.device,
            threads=resolve_core_count(cores),
        )
    output_path = output_path or Path(mkdtemp(prefix="segcore-"), f"{method_settings.name}.npz")
    with write_atomically(output_path) as temporary_path:
        write_model(temporary_path, model)
    return output_path


def _read_example(
    image: ImageArgument,
    ground_truth: PathOrArray,
    image_settings: ImageSettings,
    axes: str | None,
    void: int | None,
    classes: bool,
) -> tuple[str, Image, Sequence[GroundTruth]]:
    """Return an image's SHA-256, the opened image, and each plane's ground truth."""
    is_file = isinstance(image, str | PathLike)
    source = build_source_from_arguments(image, None, None if is_file else axes, None, None)
    opened = compute_step(image_settings.build_open_step(), {IMAGE: source})
    planes = read_image_ground_truth(
        opened, source, convert_labels_argument(ground_truth), void=void, classes=classes
    )
    if source.path:
        return hash_file(source.path), opened, planes
    digest = hashlib.sha256()
    for plane in range(opened.plane_count):
        digest.update(opened.read(plane=plane).pixels.tobytes())
    return digest.hexdigest(), opened, planes
