"""Evaluation of a model during fitting, to choose its object size and cut and report its scores."""

import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from segcore.config.pipelines import build_segmentation_steps
from segcore.core.image import Image
from segcore.core.raster import Raster
from segcore.io.annotations.ground_truth import GroundTruth
from segcore.methods.model_based.settings import ModelBasedSettings
from segcore.metrics.dataset import (
    Accumulator,
    compute_level_curves,
    create_accumulator,
    sum_accumulators,
    summarise_scores,
)
from segcore.metrics.image import score_plane
from segcore.models.model import Model
from segcore.models.model_file import write_model
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import compute_step

_MISSED_OBJECTS_ERROR = 1.5  # the log error charged for whole-image mode on an image of objects
_MIN_SCORE_GAIN = 0.005  # smaller gains do not change the default cut


@dataclass(frozen=True)
class ValidationSample:
    """An unprocessed image and its ground truth, in a temporary file."""

    path: Path

    def store(self, raster: Raster, ground_truth: GroundTruth) -> None:
        """Pickle the image `raster` and its `ground_truth` to `path`."""
        self.path.write_bytes(pickle.dumps((raster, ground_truth)))

    def load(self) -> tuple[Raster, GroundTruth]:
        return pickle.loads(self.path.read_bytes())


@dataclass(frozen=True)
class Evaluator:
    """Segments validation samples exactly as a run would, and scores them."""

    image_settings: ImageSettings
    method: ModelBasedSettings
    metric: Literal["f1", "covering"]
    temporary_directory: Path

    def compute_scores(self, model: Model, samples: Sequence[ValidationSample]) -> dict[str, float]:
        """Score a model at its default cut.

        Args:
            model: The model to evaluate.
            samples: The images and their ground truth.

        Returns:
            The dataset-level scores by name.
        """
        return summarise_scores(self._accumulate_scores(model, samples))

    def calibrate_cut(self, model: Model, samples: Sequence[ValidationSample]) -> Model:
        """Shift a model's cut so that the default `detail` gives the best-scoring level.

        Args:
            model: The model to calibrate.
            samples: The images and their ground truth.

        Returns:
            The calibrated model, or `model` if the gain is below `_MIN_SCORE_GAIN`.
        """
        curves = compute_level_curves(self._accumulate_scores(model, samples))
        scores, levels = np.nan_to_num(curves[self.metric]), curves["level"]
        smoothed = np.convolve(np.pad(scores, 2, "edge"), np.full(5, 0.2), "valid")
        if smoothed.max() < smoothed[len(levels) // 2] + _MIN_SCORE_GAIN:
            return model
        level = levels[smoothed.argmax()]
        return replace(model, cut=model.cut + math.log(level / (1 - level)))

    def _accumulate_scores(self, model: Model, samples: Sequence[ValidationSample]) -> Accumulator:
        path = (
            self.temporary_directory / f"model{len(list(self.temporary_directory.iterdir()))}.npz"
        )
        # A held-out image is scored even if no training image has its bands.
        write_model(path, replace(model, band_sets=()))
        steps = build_segmentation_steps(
            self.image_settings, self.method.model_copy(update={"model": path})
        )
        accumulators = []
        for sample in samples:
            raster, ground_truth = sample.load()
            results = {steps.image: Image.from_raster(raster)}
            plane = compute_step(steps.segmentation, results).get_plane(0)
            candidates = compute_step(steps.candidates, results)
            scores = score_plane(plane, candidates, ground_truth, boundaries="none")
            accumulators.append(create_accumulator(scores))
        return sum_accumulators(accumulators)


def choose_region_size(
    true_diameters: Sequence[float | None], estimated_diameters: Sequence[float | None]
) -> float | Literal["auto"] | None:
    """Choose the value that `region_size: auto` takes with a fitted model.

    Per-image estimation follows changes of magnification, so it is kept unless one fixed
    diameter is clearly more accurate.

    Args:
        true_diameters: Each image's ground-truth diameter in pixels; None for whole-image mode.
        estimated_diameters: The size network's estimates, likewise.

    Returns:
        A diameter in pixels, "auto" for per-image estimation, or None for whole-image mode.
    """
    pairs = [
        (diameter, estimate)
        for diameter, estimate in zip(true_diameters, estimated_diameters, strict=True)
        if diameter
    ]
    if len(pairs) < 0.8 * len(true_diameters):
        return "auto" if len(pairs) > 0.2 * len(true_diameters) else None
    log_diameters = np.log([diameter for diameter, _ in pairs])
    errors = [
        abs(math.log(estimate / diameter)) if estimate else _MISSED_OBJECTS_ERROR
        for diameter, estimate in pairs
    ]
    log_median = float(np.median(log_diameters))
    return (
        math.exp(log_median)
        if np.abs(log_diameters - log_median).mean() + 0.2 < np.mean(errors)
        else "auto"
    )
