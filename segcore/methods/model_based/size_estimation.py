"""Estimate the diameter of an image's objects, or decide on whole-image mode.

`SurveyNet` runs on each level of an image pyramid. It detects the objects that are resolved at that
level, and predicts their diameters.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import cv2
import numpy as np

from segcore.core.raster import Raster, Shape, Window
from segcore.models.inputs import compute_contrast_channels
from segcore.models.predictor import Predictor, compute_sigmoid
from segcore.models.spec import TARGET_DIAMETER
from segcore.preprocessing.resampling import downsample_by_two
from segcore.preprocessing.working_image import is_outlier
from segcore.tiling.sampling import ImageSample

OUTPUT_STRIDE = 8  # input pixels along one cell of the network's output
MIN_FRAME_SIZE = 96  # pixels; the networks are unreliable on a smaller square
_WINDOW_SIZE, _WINDOW_COUNT = 512, 6  # of the full-resolution samples of a large image
_MIN_LEVEL_SIZE = 24  # pixels along the shorter axis of a pyramid level
_MIN_FOREGROUND_PROBABILITY = 0.2  # cells below this get zero weight
_CERTAIN_PHOTO_LOGIT = 3  # no training image of objects reaches it, and most photos do
_MIN_OBJECTS_PER_IMAGE = 16  # if fewer of that diameter would fit, they are parts of a photo
_LEVELS_PER_OBJECT = 3  # an object is detected at about this many pyramid levels
_MIN_EARLY_EXIT_SCALE = 1 / 4  # coarser levels do not resolve small objects
_CONFIDENCE_EXPONENT = 3  # down-weights cells of low foreground probability
# The photo logit's threshold is linear in the logarithm of the object count.
_PHOTO_THRESHOLD_SLOPE, _PHOTO_THRESHOLD_INTERCEPT = 0.5, -2.2
_MIN_OBJECT_COUNT = 0.1  # keeps that logarithm finite
# The histogram and the Gaussian bandwidths are in natural logarithms of pixels.
_BIN_COUNT, _LOG_DIAMETER_RANGE = 100, (0, 10)
_DENSITY_BANDWIDTH = 0.4  # smooths the histogram before its peak is found
_MEAN_BANDWIDTH = 0.7  # weights the diameters around that peak


class PyramidLevel(NamedTuple):
    """An image, or a window of it, at one scale."""

    channels: np.ndarray  # (3, height, width)
    scale: float  # its pixels per source pixel
    weight: float  # the number of similar windows or planes that it represents


class _LevelPrediction(NamedTuple):
    """The network's output for one level. The arrays have a value for each foreground cell."""

    photo_logit: float  # the mean logit of whole-image mode
    log_diameters: np.ndarray  # of source pixels
    areas: np.ndarray  # in source pixels, weighted by confidence


def estimate_diameter(
    network: Predictor, levels: Iterable[PyramidLevel], shape: Shape, allow_whole_image: bool
) -> float | None:
    """Return the modal object diameter in source pixels, or None for a photo or an empty image.

    Args:
        network: The size network.
        levels: The result of `iter_pyramid_levels`.
        shape: The image's (height, width), in source pixels.
        allow_whole_image: If False, a photo's parts count as objects.
    """
    predictions, photo_logits = [], []
    for scale, group in groupby(sorted(levels, key=attrgetter("scale")), attrgetter("scale")):
        at_scale = [_predict_level(network, level) for level in group]
        predictions += at_scale
        photo_logits.append(np.mean([prediction.photo_logit for prediction in at_scale]))
        # The two finest scales take 90% of the time, and an unambiguous photo needs neither.
        level_area = scale**2 * math.prod(shape)
        is_reliable = scale >= _MIN_EARLY_EXIT_SCALE and level_area >= MIN_FRAME_SIZE**2
        if allow_whole_image and is_reliable and photo_logits[-1] > _CERTAIN_PHOTO_LOGIT:
            return None

    log_diameters = np.concatenate([prediction.log_diameters for prediction in predictions])
    if not len(log_diameters):
        return None
    areas = np.concatenate([prediction.areas for prediction in predictions])
    diameter = round_diameter(math.exp(_estimate_mode(log_diameters, areas)))

    # A high object count outweighs a high photo logit.
    detection_count = float(areas @ np.exp(-2 * log_diameters))
    object_count = max(detection_count / _LEVELS_PER_OBJECT, _MIN_OBJECT_COUNT)
    threshold = _PHOTO_THRESHOLD_SLOPE * math.log(object_count) + _PHOTO_THRESHOLD_INTERCEPT
    is_too_large = _MIN_OBJECTS_PER_IMAGE * diameter**2 > math.prod(shape)
    is_photo = is_too_large or np.mean(photo_logits) > threshold
    return None if allow_whole_image and is_photo else diameter


def round_diameter(diameter: float) -> float:
    """Round to half octaves, so that a small change to an image seldom changes its working scale.

    Args:
        diameter: An estimate in source pixels.
    """
    return TARGET_DIAMETER * 2 ** (round(2 * math.log2(diameter / TARGET_DIAMETER)) / 2)


def iter_pyramid_levels(
    sample: ImageSample,
    overviews: Iterable[np.ndarray],
    convert_raster: Callable[[Raster], np.ndarray],
    *,
    is_lab: bool,
) -> Iterator[PyramidLevel]:
    """Yield an image at every scale. Scales finer than its overview come from a few windows.

    Args:
        sample: The image's sample.
        overviews: The (3, height, width) overview of each of `sample.plane_indices`.
        convert_raster: Converts source pixels to (3, height, width) channels.
        is_lab: Whether the channels are in Lab units. Otherwise they are intensities.
    """
    overview_scale, plane_weight = 1 / sample.reduction, 1 / len(sample.plane_indices)
    for plane, overview in zip(sample.plane_indices, overviews, strict=True):
        for channels, scale in _iter_octaves(overview, is_lab):
            yield PyramidLevel(channels, scale * overview_scale, plane_weight)
        if overview_scale == 1:
            continue
        lightness = overview[0] if is_lab else overview.mean(axis=0)
        windows = _find_textured_windows(lightness, sample.image.shape)
        selected = windows[:: math.ceil(len(windows) / (_WINDOW_COUNT * plane_weight))]
        for window in selected:
            full_resolution = convert_raster(sample.image.read(window, plane=plane))
            for channels, scale in _iter_octaves(full_resolution, is_lab):
                if scale > overview_scale:
                    yield PyramidLevel(channels, scale, plane_weight * len(windows) / len(selected))


def _predict_level(network: Predictor, level: PyramidLevel) -> _LevelPrediction:
    rows, columns = (math.ceil(size / OUTPUT_STRIDE) for size in level.channels.shape[1:])
    (maps,) = network.predict_maps(compute_contrast_channels(level.channels))
    foreground_logits, log_diameters, photo_logits = maps[:, :rows, :columns]
    excess = compute_sigmoid(foreground_logits) - _MIN_FOREGROUND_PROBABILITY
    confidence = (excess / (1 - _MIN_FOREGROUND_PROBABILITY)) ** _CONFIDENCE_EXPONENT
    is_foreground = confidence > 0
    return _LevelPrediction(
        photo_logit=float(photo_logits.mean()),
        log_diameters=log_diameters[is_foreground] - math.log(level.scale),
        areas=confidence[is_foreground] * level.weight * (OUTPUT_STRIDE / level.scale) ** 2,
    )


def _estimate_mode(log_diameters: np.ndarray, areas: np.ndarray) -> float:
    """Return the mean near the histogram's peak, which is robust to debris and clumps."""
    # Weighted by object count. Weighted by area, a few large structures, such as glands, would
    # outweigh the many nuclei inside them.
    weights = areas * np.exp(-2 * log_diameters)
    counts, edges = np.histogram(log_diameters, _BIN_COUNT, _LOG_DIAMETER_RANGE, weights=weights)
    density = np.exp(-0.5 * ((edges[:, None] - edges[:-1]) / _DENSITY_BANDWIDTH) ** 2) @ counts
    kernel = np.exp(-0.5 * ((log_diameters - edges[density.argmax()]) / _MEAN_BANDWIDTH) ** 2)
    return float(np.average(log_diameters, weights=areas * np.exp(-log_diameters) * kernel))


def _iter_octaves(channels: np.ndarray, is_lab: bool) -> Iterator[tuple[np.ndarray, float]]:
    """Yield `channels` and their successive halvings, each with its scale."""
    channels, scale = _replace_outliers(channels) if is_lab else channels, 1.0
    yield channels, scale
    while min(channels.shape[1:]) >= 2 * _MIN_LEVEL_SIZE:
        channels, scale = np.stack([downsample_by_two(channel) for channel in channels]), scale / 2
        yield channels, scale


def _replace_outliers(lab: np.ndarray) -> np.ndarray:
    """Replace a scale bar, debris or a cloud by the median, so that it cannot bias the estimate."""
    outliers = is_outlier(lab[0])
    if not outliers.any() or outliers.mean() > 0.5:
        return lab
    inliers = cv2.dilate(outliers.view(np.uint8), np.ones((3, 3), np.uint8)) == 0
    return np.stack([np.where(inliers, channel, np.median(channel[::3, ::3])) for channel in lab])


def _find_textured_windows(lightness: np.ndarray, shape: Shape) -> list[Window]:
    """Return the source windows with high energy in the overview `lightness`, highest first."""
    rows, columns = (max(1, size // _WINDOW_SIZE) for size in shape)
    power = np.square(lightness - cv2.blur(lightness, (5, 5)))
    energy = np.sqrt(cv2.resize(power, (columns, rows), interpolation=cv2.INTER_AREA)).ravel()
    order = np.argsort(-energy, kind="stable")
    indices = order[energy[order] >= (energy.min() + np.sort(energy)[-2:].mean()) / 2]
    tops, lefts = indices // columns * shape[0] // rows, indices % columns * shape[1] // columns
    return [
        np.s_[top : top + _WINDOW_SIZE, left : left + _WINDOW_SIZE]
        for top, left in zip(tops, lefts, strict=True)
    ]
