"""The named axes that an image and its label layers share.

An image is a stack of YX planes, each of which holds all bands. The stack axes are T (time), Z
(depth) and Q (pages whose meaning the file does not declare). Planes are indexed from 0 in C order,
so the last stack axis varies fastest.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from segcore.core.raster import Shape

_UNITS = {"T": "s", "Z": "um", "Y": "um", "X": "um", "Q": None}


@dataclass(frozen=True)
class Axis:
    """One named axis.

    Attributes:
        name: "T", "Z", "Q", "Y" or "X".
        size: The number of samples.
        spacing: The interval between samples in `unit`, or None if it is unknown.
    """

    name: str
    size: int
    spacing: float | None = None

    @property
    def unit(self) -> str | None:
        """The unit of `spacing`: "s" for T, "um" for Z, Y and X, and None for Q."""
        return _UNITS[self.name]


@dataclass(frozen=True)
class Axes:
    """All axes of an image or label layer. Bands are not an axis.

    Attributes:
        stack: The axes along which planes are stacked, outermost first. Empty for a 2D image.
        y: The rows of a plane.
        x: The columns of a plane.
    """

    stack: tuple[Axis, ...]
    y: Axis
    x: Axis

    @classmethod
    def from_plane_shape(
        cls,
        shape: Sequence[int],
        pixel_size: tuple[float, float] | None = None,
        stack: Sequence[Axis] = (),
    ) -> Self:
        """Build the axes of a plane, or of a stack of planes.

        Args:
            shape: (height, width) of a plane, in pixels.
            pixel_size: A pixel's (height, width) in µm, if known.
            stack: The stack axes, outermost first.
        """
        y_spacing, x_spacing = pixel_size or (None, None)
        return cls(tuple(stack), Axis("Y", shape[0], y_spacing), Axis("X", shape[1], x_spacing))

    def __iter__(self) -> Iterator[Axis]:
        return iter((*self.stack, self.y, self.x))

    @property
    def names(self) -> str:
        """The axis names in order, such as "TZYX"."""
        return "".join(axis.name for axis in self)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis, in the order of `names`."""
        return tuple(axis.size for axis in self)

    @property
    def spacing(self) -> dict[str, float]:
        """The spacing by axis name, for the axes whose spacing is known."""
        return {axis.name: axis.spacing for axis in self if axis.spacing}

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """A pixel's (height, width) in µm, or None if it is unknown."""
        return (self.y.spacing, self.x.spacing) if self.y.spacing and self.x.spacing else None

    @property
    def voxel_size(self) -> tuple[float, float, float] | None:
        """A voxel's (depth, height, width) in µm, or None unless all three are known."""
        depth = self.spacing.get("Z")
        return (depth, *self.pixel_size) if depth and self.pixel_size else None

    @property
    def plane_shape(self) -> Shape:
        """(height, width) of a plane, in pixels."""
        return self.y.size, self.x.size

    @property
    def plane_count(self) -> int:
        """The number of planes; 1 for a 2D image."""
        return math.prod(axis.size for axis in self.stack)

    @property
    def stack_sizes(self) -> dict[str, int]:
        """The size of each stack axis by name, outermost first."""
        return {axis.name: axis.size for axis in self.stack}

    @property
    def stack_spacing(self) -> dict[str, float]:
        """As `spacing`, for the stack axes only."""
        return {axis.name: axis.spacing for axis in self.stack if axis.spacing}

    def locate_plane(self, plane_index: int) -> dict[str, int]:
        """Return a plane's index on each stack axis, by axis name.

        Args:
            plane_index: An index in `range(plane_count)`.
        """
        sizes = self.stack_sizes
        indices = np.unravel_index(plane_index, tuple(sizes.values()))
        return dict(zip(sizes, map(int, indices), strict=True))

    def group_planes(self, inner_axes: str) -> np.ndarray:
        """Group the planes that differ only in their index on `inner_axes`.

        Args:
            inner_axes: Axis names, such as "Z". Names that are not stack axes are ignored.

        Returns:
            (groups, planes per group) plane indices. Groups are in C order of the other axes.
        """
        inner = [index for index, axis in enumerate(self.stack) if axis.name in inner_axes]
        outer = [index for index in range(len(self.stack)) if index not in inner]
        group_count = math.prod(self.stack[index].size for index in outer)
        indices = np.arange(self.plane_count).reshape(self.shape[:-2])
        return indices.transpose(outer + inner).reshape(group_count, -1)


def set_z_spacing(stack: Sequence[Axis], spacing: float) -> tuple[Axis, ...]:
    """Return stack axes with another Z spacing. Without a Z axis, Q becomes Z.

    Args:
        stack: The stack axes, outermost first.
        spacing: The distance between planes, in µm.
    """
    name = "Z" if any(axis.name == "Z" for axis in stack) else "Q"
    return tuple(Axis("Z", axis.size, spacing) if axis.name == name else axis for axis in stack)
