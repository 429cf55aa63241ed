"""A method with steps of every scope: it thresholds tiles at the mean of the whole set."""

from dataclasses import dataclass

import numpy as np

from segcore.core.candidates import Candidates, select_lowest
from segcore.core.errors import DataError
from segcore.pipeline.pipelines import SegmentationSteps
from segcore.pipeline.stages import Scope, Stage
from segcore.pipeline.steps import AllImages, AllTiles, EachTile, Step
from segcore.tiling.whole_image import build_full_size_labels

TILE_HEIGHT = 20
THRESHOLD_STAGE = Stage("threshold", Scope.SET)


@dataclass
class RowGrid:
    tiles: np.ndarray  # the first row of each tile


@dataclass
class Intensities:
    values: np.ndarray


def plan_rows(image):
    return RowGrid(np.arange(0, image.shape[0], TILE_HEIGHT))


def compute_brightness(image, first_row):
    pixels = image.read(np.s_[first_row : first_row + TILE_HEIGHT, :]).pixels
    if not pixels.any():
        raise DataError("a tile is black")
    return Intensities(pixels.mean(axis=2))


def concatenate_tiles(tiles):
    return Intensities(np.concatenate([brightness.values for _, brightness in tiles]))


def compute_set_mean(images):
    return Intensities(np.mean([image.values.mean() for _, image in images], keepdims=True))


def apply_threshold(brightness, threshold):
    value = threshold.values if threshold else brightness.values.mean()
    return Candidates.from_labels((brightness.values > value).astype(np.int32) + 1)


def select_first_candidate(candidates):
    return select_lowest(candidates, np.zeros(1))


def build_steps(method, image_settings, **_options):
    """Replace `FelzenszwalbSettings.build_steps`. With `sigma` 0, each image has its own mean."""
    image = image_settings.build_open_step()
    first_row = EachTile(Step("survey", plan_rows, image=image))
    tiles = AllTiles(Step("agglomerate", compute_brightness, image=image, first_row=first_row))
    brightness = Step("stitch", concatenate_tiles, tiles=tiles)
    images = AllImages(brightness=brightness, skip_failed=True)
    threshold = Step("threshold", compute_set_mean, images=images) if method.sigma else None
    candidates = Step("merge", apply_threshold, brightness=brightness, threshold=threshold)
    selection = Step("select", select_first_candidate, candidates=candidates)
    steps = {"image": image, "candidates": candidates, "selection": selection}
    labels = Step(None, build_full_size_labels, **steps, **image_settings.display_settings)
    layer = method.build_layer_step(image, labels)
    return SegmentationSteps(**steps, labels=labels, segmentation=layer)
