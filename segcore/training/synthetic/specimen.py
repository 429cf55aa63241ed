"""The geometry that renderers derive from a label image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from segcore.regions.shape import compute_border_distance, compute_normalised_distance
from segcore.training.synthetic.fields import blur, draw_amount, draw_fibers, draw_gains, draw_noise


@dataclass
class Specimen:
    """Instances to render. Every map is (size, size) float32.

    Attributes:
        rng: The source of randomness.
        labels: Square int32 labels, with 0 for background.
        diameter: The typical equivalent diameter in pixels.
    """

    rng: Generator
    labels: np.ndarray
    diameter: float

    @property
    def size(self) -> int:
        """The edge length in pixels."""
        return len(self.labels)

    @cached_property
    def foreground(self) -> np.ndarray:
        """1 on instances and 0 elsewhere."""
        return (self.labels > 0).astype(np.float32)

    @cached_property
    def boundary_distance(self) -> np.ndarray:
        """Pixels to the nearest boundary, on either side of it."""
        return compute_border_distance(self.labels)

    @cached_property
    def depth(self) -> np.ndarray:
        """From 0 at an instance's boundary to 1 at its deepest pixel."""
        return compute_normalised_distance(self.labels)

    @cached_property
    def orientations(self) -> np.ndarray:
        """The angle of each label's major axis, in radians."""
        return np.angle(self._moments[1]) / 2

    @cached_property
    def nuclear_distance(self) -> np.ndarray:
        """The elliptical distance from a nucleus's centre; 1 is the nuclear envelope."""
        rng, labels = self.rng, self.labels
        count = labels.max() + 1
        max_depth = np.zeros(count, np.float32)
        np.maximum.at(max_depth, labels.ravel(), self.boundary_distance.ravel())
        areas = np.bincount(labels.ravel())
        fraction = rng.uniform(0.3, 0.72) * rng.lognormal(0, 0.1, count)
        radii = np.minimum(
            fraction * (areas / np.pi * (self.diameter / 2) ** 2) ** 0.25, 0.95 * max_depth
        )
        shift = rng.normal(0, draw_amount(rng, 0.6), (count, 2)) @ [1, 1j] * (max_depth - radii)
        centers, anisotropy = self._moments
        stretch = (1 + 0.45 * np.abs(anisotropy)) * rng.lognormal(0.05, 0.08, count)
        rotation = (np.exp(-1j * self.orientations) / (radii + 0.1)).astype(np.complex64)
        local = (self._positions - (centers + shift).astype(np.complex64)[labels]) * rotation[
            labels
        ]
        stretch = stretch.astype(np.float32)[labels]
        distance = np.hypot(local.real / stretch, local.imag * stretch**0.5)
        return np.where(labels > 0, distance, np.float32(9))

    @cached_property
    def nuclei(self) -> np.ndarray:
        """1 on nuclei, with a soft edge."""
        inside = (self.nuclear_distance < 1) & (self.boundary_distance > 1)
        return blur(inside, self.rng.uniform(0.4, 0.6 + self.diameter / 35))

    def draw_gains(self, max_sigma: float) -> np.ndarray:
        """Return a log-normal factor for each instance, of deviation up to `max_sigma`."""
        return draw_gains(self.rng, self.labels, self.rng.uniform(0, max_sigma))

    def draw_noise(self, relative_wavelength: float) -> np.ndarray:
        """Return fractal noise up to `relative_wavelength` diameters."""
        return draw_noise(self.rng, self.size, relative_wavelength * self.diameter)

    def draw_fibers(self) -> np.ndarray:
        """Return streaks along each instance's major axis."""
        return draw_fibers(self.rng, self.size, self.orientations, self.labels)

    def draw_dome(self) -> np.ndarray:
        """Return a thickness from 0 to 1, between that of a slab and that of a ball."""
        return (1 - (1 - self.depth) ** 2) ** self.rng.uniform(0.08, 0.7)

    def draw_membranes(self, max_width: float = 0.09) -> np.ndarray:
        """Return uneven lines along the boundaries, up to `max_width` diameters to each side."""
        width = self.rng.uniform(0.7, 0.8 + max_width * self.diameter)
        lines = np.exp(-(np.minimum(self.boundary_distance / width, 6) ** 2))
        return lines * np.exp(draw_amount(self.rng, 0.6) * self.draw_noise(0.8))

    @cached_property
    def _positions(self) -> np.ndarray:
        y, x = np.indices(self.labels.shape, np.float32)
        return np.asarray(x + 1j * y)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each label's deep centre, and its normalised complex second moment."""
        labels = self.labels.ravel()

        def accumulate(values: np.ndarray) -> np.ndarray:
            return np.bincount(labels, values.real.ravel()) + 1j * np.bincount(
                labels, values.imag.ravel()
            )

        weights = np.square(np.square(np.square(self.depth)))
        centers = accumulate(weights * self._positions) / (
            np.bincount(labels, weights.ravel()) + 1e-9
        )
        offsets = self._positions - centers.astype(np.complex64)[self.labels]
        return centers, accumulate(offsets**2) / (
            np.bincount(labels, np.abs(offsets.ravel()) ** 2) + 1e-9
        )
