"""Data augmentation: random cropping, scaling, rotation, colour jitter, blur and noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from segcore.preprocessing.colour import lab_to_rgb, rgb_to_lab
from segcore.preprocessing.exposure import apply_gamma, estimate_gamma
from segcore.regions.labels import label_components
from segcore.training.datasets import BACKGROUND, VOID, Example, decode_lab


@dataclass(frozen=True)
class AugmentedCrop:
    """A randomly transformed window of an `Example`."""

    lab: np.ndarray  # (3, height, width)
    ground_truths: np.ndarray  # (annotators, height, width), with the labels of an `Example`
    transform: np.ndarray  # (2, 3) affine map from the crop's (x, y) to the example's

    @property
    def objects(self) -> np.ndarray:
        """The first ground truth's objects labelled 1..N, with 0 for background and void."""
        return label_components(self.ground_truths[0] * (self.ground_truths[0] > BACKGROUND))

    @property
    def valid(self) -> np.ndarray:
        """(height, width) mask of the pixels that are not void in the first ground truth."""
        return self.ground_truths[0] != VOID


def sample_crop(
    example: Example, rng: Generator, *, zoom: float, shape: tuple[int, int]
) -> AugmentedCrop:
    """Extract a random augmented crop. The image is reflected beyond its borders.

    Args:
        example: The source.
        rng: The random generator.
        zoom: Crop pixels per example pixel.
        shape: The crop's (height, width).

    Returns:
        The crop.
    """
    pixels = example.read_array("lab")
    transform = _sample_transform(rng, example, shape, zoom)
    # Supersampling and then averaging prevents aliasing.
    supersampling = min(4, max(1, round(0.9 / zoom)))
    supersampled_transform = transform @ [
        [1 / supersampling, 0, 0.5 / supersampling - 0.5],
        [0, 1 / supersampling, 0.5 / supersampling - 0.5],
        [0, 0, 1],
    ]
    window = warp_image(
        pixels,
        supersampled_transform,
        (supersampling * shape[0], supersampling * shape[1]),
        cv2.INTER_LINEAR if example.diameter else cv2.INTER_CUBIC,
    )
    lab = decode_lab(cv2.resize(window, shape[::-1], interpolation=cv2.INTER_AREA))
    ground_truths = [
        warp_image(labels, transform, shape, cv2.INTER_NEAREST)
        for labels in example.read_array("ground_truths")
    ]
    if not example.has_array(
        "teacher_maps"
    ):  # distillation examples stay as the teacher received them
        if example.diameter is None and rng.random() < 0.25:
            lab = _simulate_underexposure(rng, lab)
        else:
            lab = _degrade_image(
                rng, _jitter_colours(rng, lab, whole_image_mode=example.diameter is None)
            )
    return AugmentedCrop(lab, np.array(ground_truths, np.int32), transform)


def _sample_transform(
    rng: Generator, example: Example, shape: tuple[int, int], zoom: float
) -> np.ndarray:
    image_shape, upright = example.read_array("lab").shape[:2], example.diameter is None
    angle = float(rng.choice([rng.uniform(0, 2 * np.pi), rng.integers(4) * np.pi / 2]))
    if upright:  # orientation is informative in a photo
        angle = rng.normal(0, 0.3) if rng.random() < 0.3 else 0
    aspect = 1 if upright and not angle else rng.lognormal(0, rng.choice([0.05, 0.05, 0.25]))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation * (rng.choice([-1, 1]) * aspect, 1 / aspect) / zoom
    crop_centre, image_centre = (
        (np.array(shape[::-1]) - 1) / 2,
        (np.array(image_shape[::-1]) - 1) / 2,
    )
    max_offset = np.maximum(image_centre - (1 if upright else 0.75) * crop_centre / zoom, 0)
    centre = image_centre + max_offset * rng.uniform(-1, 1, 2)
    if example.annotated_positions is not None:
        centre = (
            rng.choice(example.annotated_positions) + crop_centre / zoom * rng.uniform(-0.7, 0.7, 2)
        ).clip(image_centre - max_offset, image_centre + max_offset)
    shift = centre - linear @ crop_centre
    return np.column_stack([linear, np.rint(shift) if upright else shift])


def warp_image(
    image: np.ndarray, transform: np.ndarray, shape: Sequence[int], interpolation: int
) -> np.ndarray:
    """Apply an affine transform, reflecting the image beyond its borders.

    Args:
        image: (height, width) or (height, width, channels) values.
        transform: (2, 3) map from output (x, y) to input (x, y).
        shape: The output (height, width).
        interpolation: An OpenCV interpolation flag.

    Returns:
        The warped image.
    """
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, transform, shape[::-1], flags=flags, borderMode=cv2.BORDER_REFLECT)


def _jitter_colours(rng: Generator, lab: np.ndarray, *, whole_image_mode: bool) -> np.ndarray:
    """Simulate another exposure, stain or band selection; more mildly in whole-image mode."""
    lightness, chroma = lab[0], lab[1:]
    if not whole_image_mode and rng.random() < 0.25:  # normalise the crop's own range
        low, high = np.quantile(lightness[::4, ::4], [0.002, 0.998]).tolist()
        lightness = ((lightness - low) * min(90 / (high - low + 1e-3), 8) + 5).clip(0, 100)
    if rng.random() < 0.4:
        lightness = 100 * cv2.pow(lightness.clip(0) / 100, rng.lognormal(0.1, 0.4))
    if rng.random() < (0.05 if whole_image_mode else 0.2):
        lightness = 100 - lightness
    contrast = rng.uniform(0.25, 0.7) if rng.random() < 0.15 else rng.uniform(0.75, 1.15)
    lightness = lightness * contrast + (100 - 100 * contrast) * rng.random() + rng.normal(0, 3)

    hue_shift = rng.uniform(-np.pi, np.pi) if rng.random() < 0.25 else rng.normal(0, 0.2)
    saturation = 0 if rng.random() < 0.15 else rng.lognormal(0, 0.25 if whole_image_mode else 0.4)
    cos, sin = saturation * np.cos(hue_shift), saturation * np.sin(hue_shift)
    chroma = np.tensordot(np.array([[cos, -sin], [sin, cos]], np.float32), chroma, 1)
    if chroma[:, ::8, ::8].any():
        chroma += rng.normal(0, 3, (2, 1, 1))
        if rng.random() < 0.15:  # principal components are centred
            chroma -= chroma.mean(axis=(1, 2), keepdims=True)
    elif not whole_image_mode and rng.random() < 0.15:  # grey, saved in a stain's colour
        chroma += rng.normal(0, 0.45, (2, 1, 1)) * lightness
    return np.stack([lightness, *chroma], dtype=np.float32)


def _simulate_underexposure(rng: Generator, lab: np.ndarray) -> np.ndarray:
    """Darken, quantise to 8 bits and brighten again, which posterises the shadows."""
    rgb = lab_to_rgb(lab).transpose(2, 0, 1)
    dark = rgb_to_lab(np.rint(255 * rgb ** rng.uniform(1.5, 2.8)).astype(np.uint8, order="C"))
    return apply_gamma(dark, estimate_gamma(dark[0], np.ones(dark.shape[1:], bool)))


def _degrade_image(rng: Generator, lab: np.ndarray) -> np.ndarray:
    """Randomly add shading, blur and sensor noise."""
    shape = lab.shape[:0:-1]
    if rng.random() < 0.2:
        shading = rng.normal(0, rng.uniform(2, 9), (3, 3)).astype(np.float32)
        lab[0] += cv2.resize(shading, shape, interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.15:
        sigma = rng.uniform(0.5, 1.5)
        lab = np.stack([cv2.GaussianBlur(channel, (0, 0), sigma) for channel in lab])
    if rng.random() < 0.2:
        noise_std, noise_spacing = rng.uniform(0.7, 3.6) ** 2, rng.choice([1, 1, 1.5, 2.2])
        for channel in lab[: 3 if lab[1, ::8, ::8].std() > 0.01 else 1]:
            noise = rng.standard_normal(
                [int(size / noise_spacing) + 1 for size in channel.shape], np.float32
            )
            channel += noise_std * cv2.resize(noise, shape)
    return lab
