"""`fit`: fine-tuning a model on the user's images and their ground truth."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from math import ceil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from segcore.config.pipelines import split_settings
from segcore.core.blas import limit_blas_threads
from segcore.core.errors import UsageError
from segcore.core.image import Image
from segcore.core.metadata import ImageMetadata, match_pixel_sizes, read_metadata
from segcore.core.raster import Raster
from segcore.io.annotations.ground_truth import GroundTruth
from segcore.methods.learned.encoder import load_encoder, resolve_encoder_name
from segcore.methods.learned.settings import DeepSettings
from segcore.methods.model_based.image_statistics import compute_image_statistics
from segcore.methods.model_based.scale import convert_to_pixels
from segcore.methods.model_based.settings import OBJECTS_MODEL, SURVEY_MODEL, ModelBasedSettings
from segcore.models.devices import resolve_device
from segcore.models.model import Model
from segcore.models.model_file import read_model
from segcore.pipeline.settings import ImageSettings
from segcore.training.datasets import BACKGROUND, Dataset, Example
from segcore.training.example_sources import (
    MAX_STORED_DIAMETER,
    ImageGenerator,
    generate_examples,
    store_example,
)
from segcore.training.flows.fine_tuning import fit_flow_network
from segcore.training.flows.generated import generate_image
from segcore.training.recipes import fit_objects, fit_regions
from segcore.training.sections import SECTION_SEPARATOR
from segcore.training.synthetic.farmland import generate_farmland
from segcore.training.synthetic.micrographs import generate_micrograph
from segcore.training.synthetic.scenes import generate_scene
from segcore.training.targets import measure_true_diameter
from segcore.training.trainer import Trainer
from segcore.training.validation import Evaluator, ValidationSample, choose_region_size

log = logging.getLogger(__name__)

_FULL_SCHEDULE_IMAGE_COUNT = 180  # the step count grows up to this many images
_PIXELS_PER_IMAGE = 500_000  # annotated working pixels; larger images count as several
_MIN_IMAGES_FOR_HOLDOUT = 10
_MAX_VALIDATION_SAMPLES = 20  # each for the held-out and the training images
_SYNTHETIC_FRACTION = 0.1
# For training from scratch, by method.
_ARCHITECTURES = {"objects": "flow_unet", "learned": "boundary_unet", "deep": "sam2_decoder"}


@dataclass
class _TrainingImages:
    """The user's images by SHA-256. Every fifth is held out, if there turn out to be enough."""

    examples: dict[str, Example] = field(default_factory=dict)
    holdout_samples: dict[str, ValidationSample] = field(default_factory=dict)
    # A bounded sample: the images with the lowest hashes.
    training_samples: dict[str, ValidationSample] = field(default_factory=dict)
    metadata: dict[str, ImageMetadata] = field(default_factory=dict)
    # The true and the estimated object diameter, for each image whose ground truth has a region.
    diameters: dict[str, tuple[float | None, float | None]] = field(default_factory=dict)


def fit_examples(
    examples: Iterable[tuple[str, Raster, GroundTruth]],
    *,
    method: str,
    settings: dict[str, Any],
    checkpoints: Path,
    start: Path | None = None,
    effort: float = 1,
    device: str = "auto",
    threads: int = 1,
) -> Model:
    """Train a model for `objects`, `learned` or `deep`.

    Args:
        examples: The result of `iter_training_examples`. They are read once and stored in a
            temporary directory, so memory does not grow with their number.
        method: The method's name.
        settings: The method's and the general settings, as keywords of `segcore.segment`.
        checkpoints: The directory from which an interrupted fit of the same examples resumes.
        start: The model file to fine-tune, or None to train from scratch.
        effort: Multiplies the number of training steps.
        device: "cpu", "cuda", or "auto" for a GPU if one is usable.
        threads: The number of threads, which does not affect the model.

    Returns:
        The trained and calibrated model.

    Raises:
        UsageError: No training image has an annotated region, or the encoder cannot be trained on.
    """
    image_settings, method_settings = split_settings(method, settings | {"device": device}, method)
    assert isinstance(method_settings, ModelBasedSettings)
    base_model = (
        read_model(start, method) if start else Model.from_architecture(_ARCHITECTURES[method], {})
    )
    trainer = Trainer(checkpoints, image_settings.seed, threads, resolve_device(device))
    encoder = None
    if isinstance(method_settings, DeepSettings):
        encoder = load_encoder(resolve_encoder_name(method_settings.encoder, base_model), device)
        if encoder.architecture != _ARCHITECTURES[method]:
            raise UsageError(
                "`fit` trains `deep` only on SAM 2, and this encoder is a vision transformer. Set "
                "`deep.encoder` to auto and `deep.model` to null. Existing models still segment."
            )
    with TemporaryDirectory() as temporary_directory, limit_blas_threads():
        directory = Path(temporary_directory)
        objects_model = (start or OBJECTS_MODEL) if method == "objects" else None
        images = _collect_images(
            examples, image_settings, method_settings, base_model, objects_model, directory
        )
        held_out = images.holdout_samples if len(images.examples) >= _MIN_IMAGES_FOR_HOLDOUT else {}
        training_examples = {
            digest: example for digest, example in images.examples.items() if digest not in held_out
        }
        diameters = [
            images.diameters[digest] for digest in training_examples if digest in images.diameters
        ]
        if not diameters:
            raise UsageError(
                "There is nothing to fit on: no training image has ground truth with a region."
            )
        log.info(
            "Fitting on %d images, on the %s.",
            len(training_examples),
            "GPU" if trainer.device == "cuda" else "CPU",
        )

        image_count = sum(example.weight for example in training_examples.values())
        step_multiplier = effort * min(1, 0.12 + 0.88 * image_count / _FULL_SCHEDULE_IMAGE_COUNT)
        region_size = choose_region_size(*zip(*diameters, strict=True))
        synthetic_count = 3 + ceil(300 * min(step_multiplier, 4))
        # Synthetic images prevent the model from forgetting what the user's images lack.
        with_flows = base_model.spec.architecture == "flow_unet"
        generators: list[ImageGenerator] = [generate_farmland, *[generate_micrograph] * 4]
        if with_flows:
            generators = [generate_image]
        elif region_size is None:
            generators = [generate_scene]
        synthetic_examples = generate_examples(
            directory,
            trainer,
            method,
            synthetic_count,
            *generators,
            object_mode=region_size is not None,
            with_flows=with_flows,
        )
        dataset = Dataset.from_mixture(
            (list(training_examples.values()), 1 - _SYNTHETIC_FRACTION),
            (synthetic_examples, _SYNTHETIC_FRACTION),
        )
        if with_flows:
            model = fit_flow_network(trainer, dataset, base_model, step_multiplier)
        elif method == "objects":
            model = fit_objects(trainer, dataset, base_model, step_multiplier)
        else:
            model = fit_regions(trainer, dataset, base_model, step_multiplier, encoder)

        evaluator = Evaluator(
            image_settings, method_settings, "covering" if region_size is None else "f1", directory
        )
        metadata = [images.metadata[digest] for digest in training_examples]
        model = _record_metadata(model, base_model, metadata)
        if isinstance(method_settings.region_size, str) and method_settings.region_size != "auto":
            # A length is stored in pixels, with the pixel size at which that holds.
            region_size = convert_to_pixels(method_settings.region_size, metadata[0])
            model = replace(model, pixel_size=metadata[0].pixel_sizes[0])
        elif not isinstance(method_settings.region_size, str):
            region_size = method_settings.region_size
        hashes = {key.partition(SECTION_SEPARATOR)[0] for key in training_examples}
        model = replace(model, hashes=base_model.hashes | hashes, region_size=region_size)
        training_samples = list(images.training_samples.values())
        if not held_out:
            training_samples += images.holdout_samples.values()
        model = evaluator.calibrate_cut(model, training_samples)
        _log_scores(evaluator, base_model, model, list(held_out.values()), training_samples)
    return model


def _record_metadata(model: Model, base_model: Model, images: list[ImageMetadata]) -> Model:
    """Record the bands of the training `images` and of `base_model`, and any common pixel size."""
    band_sets = {
        metadata.get_band_key(): replace(metadata, pixel_sizes=[])
        for metadata in (*base_model.band_sets, *images)
    }
    sizes = sorted(size for image in images for size in image.pixel_sizes)
    has_common_size = sizes and match_pixel_sizes(sizes[:1], sizes[-1:])
    return replace(
        model,
        band_sets=tuple(band_sets[key] for key in sorted(band_sets)),
        pixel_size=median(sizes) if has_common_size else 0,
    )


def _collect_images(
    examples: Iterable[tuple[str, Raster, GroundTruth]],
    image_settings: ImageSettings,
    method_settings: ModelBasedSettings,
    base_model: Model,
    objects_model: Path | None,
    directory: Path,
) -> _TrainingImages:
    """Store each distinct annotated image as an example, and some as validation samples.

    `objects_model` is passed to `compute_image_statistics`.
    """
    images, paths = _TrainingImages(), (directory / f"image{index}" for index in count())
    for digest, raster, ground_truth in examples:
        valid_labels = (
            ground_truth.maps if raster.valid is None else ground_truth.maps * raster.valid
        )
        if digest in images.examples or not valid_labels.any():
            continue
        diameter = measure_true_diameter(ground_truth, method_settings.name)
        if not ground_truth.extract_objects().max_label:
            diameter = MAX_STORED_DIAMETER  # an empty image is in object mode, but has no diameter
        else:
            statistics = compute_image_statistics(
                Image.from_raster(raster),
                SURVEY_MODEL,
                objects_model=objects_model,
                allow_whole_image=not method_settings.has_background,
                bands=image_settings.bands,
                intensity_range=image_settings.intensity_range,
            )
            images.diameters[digest] = diameter, statistics.diameter
        images.metadata[digest] = read_metadata(Image.from_raster(raster), image_settings.bands)
        if method_settings.region_size != "auto":
            diameter = convert_to_pixels(method_settings.region_size, images.metadata[digest])
        example = store_example(
            next(paths),
            raster,
            ground_truth,
            diameter,
            method_settings.name,
            image_settings,
            with_flows=base_model.spec.architecture == "flow_unet",
        )
        weight = max(1, int(example.areas[BACKGROUND:].sum()) / _PIXELS_PER_IMAGE)
        images.examples[digest] = replace(example, weight=weight)

        sample = ValidationSample(next(paths))
        sample.store(raster, ground_truth)
        # A section is no independent test, since its neighbours are trained on.
        is_new = digest not in base_model.hashes and SECTION_SEPARATOR not in digest
        if (
            is_new
            and len(images.examples) % 5 == 0
            and len(images.holdout_samples) < _MAX_VALIDATION_SAMPLES
        ):
            images.holdout_samples[digest] = sample
            continue
        images.training_samples[digest] = sample
        if len(images.training_samples) > _MAX_VALIDATION_SAMPLES:
            images.training_samples.pop(max(images.training_samples)).path.unlink()
    return images


def _log_scores(
    evaluator: Evaluator,
    base_model: Model,
    model: Model,
    held_out: list[ValidationSample],
    training_samples: list[ValidationSample],
) -> None:
    """Log the scores before and after fitting, on the held-out images if there are any."""
    if held_out:
        log.info("Scores on %d held-out images:", len(held_out))
    else:
        log.info(
            "Scores on the training images, which are optimistic (a holdout needs %d 2D images):",
            _MIN_IMAGES_FOR_HOLDOUT,
        )
    names = ("f1", "precision", "recall") if evaluator.metric == "f1" else ("pri", "vi", "covering")
    results = {}
    for stage, candidate in (("before", base_model), ("after", model)):
        if candidate.submodules and candidate.signature == model.signature:
            scores = evaluator.compute_scores(candidate, held_out or training_samples)
            results[stage] = scores[evaluator.metric]
            log.info("  %-6s  %s", stage, "  ".join(f"{name} {scores[name]:.3f}" for name in names))
    if results["after"] < results.get("before", 0):
        log.info("Fitting lowered the score. Keep the earlier model, or add images or effort.")
    if isinstance(model.region_size, float):
        log.info("With this model, `region_size: auto` means %.0f pixels.", model.region_size)
