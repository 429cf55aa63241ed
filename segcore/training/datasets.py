"""Training examples, stored on disk so that memory does not grow with their number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from segcore.preprocessing.resampling import resize_nearest

VOID, BACKGROUND = 0, 1  # labels in an example's ground truths; higher labels are regions
_LAB_OFFSET, _LAB_GAIN = np.array([[0, 128, 128], [2.55, 1, 1]], np.float32)  # into uint8


@dataclass(frozen=True)
class Example:
    """One image and its ground truths, in memory-mapped files that are read crop by crop."""

    directory: Path
    diameter: float | None  # of a typical object, in stored pixels; None in whole-image mode
    weight: float = 1  # relative sampling frequency

    def store_image(self, lab: np.ndarray, ground_truths: np.ndarray) -> None:
        """Quantise and store the image and its ground truths.

        Args:
            lab: (3, height, width) float32 channels.
            ground_truths: (annotators, any height, any width) labels, resized to match `lab`.
        """
        self.directory.mkdir(parents=True, exist_ok=True)
        pixels = (cv2.merge(list(lab)) + _LAB_OFFSET) * _LAB_GAIN
        self.write_array("lab", np.rint(pixels).clip(0, 255).astype(np.uint8))
        ground_truths = resize_nearest(ground_truths, lab.shape[1:])
        # Labels may collide in uint16, since crops distinguish regions by connected component.
        self.write_array(
            "ground_truths",
            np.where(ground_truths < 2**16, ground_truths, ground_truths | 2**15).astype(np.uint16),
        )

    def write_array(self, name: str, array: np.ndarray) -> None:
        """Store an array.

        Args:
            name: The file stem.
            array: The values.
        """
        np.save(self.directory / f"{name}.npy", array)

    def read_array(self, name: str) -> np.ndarray:
        """Open a stored array.

        Args:
            name: The file stem.

        Returns:
            A read-only memory map.
        """
        return np.load(self.directory / f"{name}.npy", mmap_mode="r")

    def read_lab(self, window: tuple[slice, ...] = ()) -> np.ndarray:
        """Read the image.

        Args:
            window: Row and column slices, or () for the full image.

        Returns:
            (3, height, width) float32 channels.
        """
        return decode_lab(self.read_array("lab")[window])

    @cached_property
    def annotated_positions(self) -> np.ndarray | None:
        """(points, 2) sample of non-void (x, y) positions if over 70% is void; otherwise None."""
        ground_truths = self.read_array("ground_truths")
        stride = max(1, round(ground_truths[0].size ** 0.5 / 400))
        known = (ground_truths[:, ::stride, ::stride] != VOID).any(axis=0)
        positions = stride * np.argwhere(known)[:, ::-1]
        return positions[:: len(positions) // 500 + 1].copy() if 0 < known.mean() < 0.3 else None

    @cached_property
    def areas(self) -> np.ndarray:
        """The pixel count of each label of the first ground truth."""
        return np.bincount(self.read_array("ground_truths")[0].ravel())

    def has_array(self, name: str) -> bool:
        """Test whether an array is stored.

        Args:
            name: The file stem.

        Returns:
            Whether its file exists.
        """
        return (self.directory / f"{name}.npy").exists()


@dataclass(frozen=True)
class Dataset:
    """Examples that are sampled in proportion to their weights."""

    examples: Sequence[Example]

    @classmethod
    def from_mixture(cls, *groups: tuple[Sequence[Example], float]) -> Self:
        """Combine groups of examples, preserving the relative weights within each.

        Args:
            *groups: Pairs of examples and their total weight.

        Returns:
            The reweighted examples.
        """
        examples = []
        for group, fraction in groups:
            total = sum(example.weight for example in group)
            examples += [
                replace(example, weight=fraction * example.weight / total) for example in group
            ]
        return cls(examples)

    def select_mode(self, *, object_mode: bool) -> Self:
        """Select the examples of one mode.

        Args:
            object_mode: True for examples with an object diameter, False for whole images.

        Returns:
            A dataset of those examples.
        """
        return type(self)(
            [example for example in self.examples if bool(example.diameter) == object_mode]
        )

    @property
    def weight(self) -> float:
        return sum(example.weight for example in self.examples)

    def sample_example(self, rng: np.random.Generator) -> Example:
        """Draw one example by weight.

        Args:
            rng: The random generator.

        Returns:
            The example.
        """
        return self.examples[
            int(
                np.searchsorted(
                    self._cumulative_weights, rng.random() * self._cumulative_weights[-1]
                )
            )
        ]

    @cached_property
    def _cumulative_weights(self) -> np.ndarray:
        return np.cumsum([example.weight for example in self.examples])


def decode_lab(pixels: np.ndarray) -> np.ndarray:
    """Invert the quantisation of `Example.store_image`.

    Args:
        pixels: (height, width, 3) uint8.

    Returns:
        (3, height, width) float32 channels.
    """
    channels = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    return channels / _LAB_GAIN[:, None, None] - _LAB_OFFSET[:, None, None]
