"""Chart geometry. Positions are in percent of a chart's width or height."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from segcore.report.formatting import format_significant

type Tick = tuple[float, str]  # position and label


@dataclass(frozen=True)
class Axis:
    """A linear or logarithmic mapping from [low, high] to [0, 100]."""

    low: float
    high: float
    is_logarithmic: bool = False

    @classmethod
    def from_values(cls, values: np.ndarray, margin: float = 0.1) -> Self:
        """Create a linear axis that spans the finite values.

        Args:
            values: Data of shape (count,).
            margin: The padding at each end, as a fraction of the data range.
        """
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
        padding = margin * (high - low) or 0.05
        return cls(low - padding, high + padding)

    def get_position(self, values: ArrayLike) -> Any:
        """Convert data values to positions of the same shape, rounded to one decimal.

        Args:
            values: A scalar or an array.
        """
        transform = np.log if self.is_logarithmic else np.asarray
        low, high = transform([self.low, self.high])
        return np.round(100 * (transform(values) - low) / (high - low), 1)

    def compute_ticks(self, max_count: int = 6, integers_only: bool = False) -> list[Tick]:
        """Return the densest series of round values that fits.

        Args:
            max_count: The maximum number of ticks, unless even the sparsest series has more.
            integers_only: Whether the step must be at least 1.
        """
        if self.is_logarithmic and self.high > 8 * self.low:
            powers = 10.0 ** np.arange(math.floor(math.log10(self.low)), math.log10(self.high))
            series = [np.outer(powers, factors).ravel() for factors in ([1, 2, 5], [1, 3], [1])]
        else:
            magnitude = 10.0 ** math.floor(math.log10((self.high - self.low) / max_count))
            steps = magnitude * np.array([1, 2, 5, 10, 20])
            if integers_only:
                steps = np.maximum(steps, 1)
            series = [step * np.arange(self.low // step, self.high // step + 1) for step in steps]
        series = [values[(self.low <= values) & (values <= self.high)] for values in series]
        values = next((values for values in series if len(values) <= max_count), series[-1])
        return [(self.get_position(value), format_significant(value)) for value in values]


@dataclass(frozen=True)
class Histogram:
    """Bins of equal width on `axis`."""

    edges: np.ndarray  # (bin_count + 1,)
    counts: np.ndarray  # (bin_count,)
    axis: Axis
    is_discrete: bool = False  # whether the data are integers, with edges at half-integers

    @classmethod
    def from_sizes(cls, sizes: np.ndarray) -> Self:
        """Create a histogram with logarithmic bins.

        Args:
            sizes: Positive values of shape (count,).
        """
        axis = Axis(sizes.min() / 1.05, sizes.max() * 1.05, is_logarithmic=True)
        edges = np.geomspace(axis.low, axis.high, _choose_bin_count(len(sizes)) + 1)
        return cls(edges, np.histogram(sizes, edges)[0], axis)

    @classmethod
    def from_counts(cls, counts: np.ndarray) -> Self:
        """Create a histogram with bins of integer width, starting at 0.

        Args:
            counts: Non-negative integers of shape (count,).
        """
        bin_count = _choose_bin_count(len(counts))
        edges = np.arange(bin_count + 1) * math.ceil((counts.max() + 1) / bin_count) - 0.5
        axis = Axis(edges[0], edges[-1])
        return cls(edges, np.histogram(counts, edges)[0], axis, is_discrete=True)

    def with_values(self, values: np.ndarray) -> Self:
        """Return a histogram of other data in the same bins.

        Args:
            values: Data of shape (count,).
        """
        return replace(self, counts=np.histogram(values, self.edges)[0])

    @property
    def ticks(self) -> list[Tick]:
        """The ticks of the x axis."""
        return self.axis.compute_ticks(integers_only=self.is_discrete)

    @property
    def bar_heights(self) -> np.ndarray:
        """Heights in percent: at least 2 for a non-empty bin, so that it stays visible."""
        min_heights = np.where(self.counts > 0, 2, 0)
        return np.maximum(100 * self.counts // max(self.counts.max(), 1), min_heights)

    @property
    def bin_labels(self) -> list[str]:
        """The value range of each bin."""
        inset = 0.5 if self.is_discrete else 0
        labels = []
        for left, right in pairwise(self.edges):
            low, high = format_significant(left + inset), format_significant(right - inset)
            labels.append(low if low == high else f"{low} to {high}")
        return labels

    @property
    def svg_path(self) -> str:
        """The outline of all bars, each one unit wide."""
        return "M0 100" + "".join(f"V{100 - height}h1" for height in self.bar_heights) + "V100"


def format_line_path(values: np.ndarray, y_axis: Axis) -> str:
    """Return an SVG path through evenly spaced points.

    Args:
        values: The y values, of shape (count,). A non-finite value leaves a gap.
        y_axis: Maps the values to positions.
    """
    segments, command = [], "M"
    y_positions = y_axis.get_position(values).tolist()
    for x, y in zip(compute_x_positions(len(values)), y_positions, strict=True):
        if math.isfinite(y):
            segments.append(f"{command}{x} {100 - y:.1f}")
            command = "L"
        else:
            command = "M"
    return "".join(segments)


def compute_x_positions(count: int) -> list[float]:
    """Return evenly spaced positions from 0 to 100.

    Args:
        count: The number of points.
    """
    return np.linspace(0, 100, count).round(1).tolist()


def _choose_bin_count(sample_size: int) -> int:
    return int(np.clip(math.sqrt(sample_size), 12, 40))
