import hashlib
from dataclasses import dataclass

import numpy as np
import pytest
from skimage import draw, measure

from layers import create_measured_layer
from segcore.analysis.classification.classifier import classify_regions
from segcore.analysis.classification.features import compute_region_features
from segcore.core.raster import Raster


@dataclass
class LabelledImage:
    """An image, its regions, and each pixel's true class from 1."""

    pixels: np.ndarray
    labels: np.ndarray
    ground_truth: np.ndarray
    valid: np.ndarray | None = None
    objects: bool = False

    @property
    def segmentation(self):
        rgb = self.pixels.shape[2] == 3
        return create_measured_layer(
            Raster(self.pixels, self.valid, rgb), self.labels, self.objects
        )

    @property
    def digest_and_features(self):
        """The item that a step over all images receives for this image."""
        return hashlib.sha256(self.pixels.tobytes()).hexdigest(), compute_region_features(
            self.segmentation
        )

    def predict_classes(self, classifier):
        return classify_regions(self.digest_and_features[1], classifier).lookups[0][self.labels]


@pytest.fixture
def patch_image_factory():
    def create_image(seed, colours=((40, 60, 40), (150, 90, 90), (200, 200, 170)), noise=(5, 5, 5)):
        """Create 48×48 patches of one class each, divided into 12×12 regions."""
        rng = np.random.default_rng(seed)
        classes = rng.permutation(np.arange(12) % len(colours)).reshape(3, 4)
        ground_truth = np.kron(classes, np.ones((48, 48), int))
        pixels = rng.normal(np.array(colours)[ground_truth], np.array(noise)[ground_truth, None])
        labels = np.kron(np.arange(1, 193).reshape(12, 16), np.ones((12, 12), int))
        return LabelledImage(
            pixels.clip(0, 255).astype(np.uint8), labels.astype(np.int32), ground_truth + 1
        )

    return create_image


@pytest.fixture
def object_image_factory():
    def create_image(seed, object_types):
        """Create 25 ellipses. Each object type is a brightness and two radii."""
        rng = np.random.default_rng(seed)
        pixels, ground_truth = rng.normal(10, 2, (200, 200, 1)), np.zeros((200, 200), int)
        for index, type_index in enumerate(rng.permutation(np.arange(25) % len(object_types))):
            level, *radii = object_types[type_index] * rng.normal(1, 0.06, 3)
            centre = 20 + 40 * np.array(divmod(index, 5))
            inside = draw.ellipse(*centre, *radii, ground_truth.shape, rng.uniform(0, 3))
            pixels[inside] += level
            ground_truth[inside] = type_index + 1
        labels = measure.label(ground_truth).astype(np.int32)
        return LabelledImage(pixels.astype(np.float32), labels, ground_truth, objects=True)

    return create_image
