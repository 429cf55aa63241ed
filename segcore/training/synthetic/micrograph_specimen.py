"""The physical features of a synthetic specimen, which imaging modalities render."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from segcore.regions.shape import compute_border_distance
from segcore.training.synthetic.layouts import (
    Layout,
)
from segcore.training.synthetic.noise_fields import (
    blur_image,
    generate_fractal_noise,
    generate_smooth_noise,
    warp_randomly,
)


@dataclass
class Specimen:
    """A layout and its random physical features, each a (size, size) array of about 0 to 1."""

    rng: Generator
    layout: Layout
    diameter: float

    @property
    def size(self) -> int:
        return len(self.layout.labels)

    @cached_property
    def inside(self) -> np.ndarray:
        return (self.layout.labels > 0).astype(np.float32)

    @cached_property
    def nuclei(self) -> np.ndarray:
        core = blur_image(self.layout.depth, self.diameter / 10) + 0.05 * self.generate_texture(0.4)
        return blur_image(core > self.rng.uniform(0.42, 0.62), 0.8)

    def sample_amplitude(self, maximum: float, probability: float = 1) -> float:
        """Return a uniform value up to `maximum` with the given `probability`, otherwise 0."""
        return self.rng.uniform(0, maximum) * (self.rng.random() < probability)

    def sample_object_factors(self, sigma: float) -> np.ndarray:
        """Return a map with one log-normal factor per object; `sigma` is the std of its log."""
        labels = self.layout.labels
        return self.rng.lognormal(0, sigma, labels.max() + 1).astype(np.float32)[labels]

    def generate_texture(self, relative_spacing: float) -> np.ndarray:
        """Return (size, size) fractal noise at a scale of about `relative_spacing` diameters."""
        return generate_fractal_noise(
            self.rng,
            self.size,
            max(1.5, relative_spacing * self.diameter * self.rng.uniform(0.5, 1.5)),
        )

    def generate_thickness(self) -> np.ndarray:
        """Return a thickness profile between a flat slab and a sphere."""
        return (1 - (1 - self.layout.depth) ** 2) ** self.rng.uniform(0.08, 0.7)

    def generate_borders(self) -> np.ndarray:
        """Return lines of varying intensity along the object borders."""
        lines = np.exp(
            -((compute_border_distance(self.layout.labels) / self.rng.uniform(0.8, 2.8)) ** 2)
        )
        return lines * np.exp(self.sample_amplitude(0.6) * self.generate_texture(0.8))

    def generate_granules(self) -> np.ndarray:
        specks = generate_smooth_noise(
            self.rng, self.size, self.rng.uniform(1.5, 3.5)
        ) + 0.5 * self.generate_texture(1)
        return (specks - self.rng.uniform(0.8, 2)).clip(0, 1)

    def generate_fibres(self) -> np.ndarray:
        knots = self.rng.standard_normal((self.size // self.rng.integers(2, 6), 10), np.float32)
        stripes = cv2.resize(knots, (self.size, self.size), interpolation=cv2.INTER_CUBIC)
        return blur_image(warp_randomly(self.rng, stripes, self.rng.uniform(3, 20), 60), 0.6)

    def generate_optical_path(self) -> np.ndarray:
        """Return the phase delay of unstained cells, their organelles and walls, and debris."""
        body = self.generate_thickness() * self.sample_object_factors(self.sample_amplitude(0.5))
        detail = (
            self.sample_amplitude(0.25) * self.generate_texture(0.25)
            + self.sample_amplitude(0.9, 0.6) * self.generate_granules()
        )
        detail += self.rng.normal(0, 0.3) * self.nuclei * (self.rng.random() < 0.4)
        debris = (
            self.sample_amplitude(0.5, 0.5)
            * self.generate_granules()
            * (self.generate_texture(1) > 0.8)
        )
        return (
            body
            + self.inside * detail
            - self.sample_amplitude(0.5, 0.6) * self.generate_borders() * self.inside
            + debris
        )
