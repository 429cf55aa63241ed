"""Compartments that depend on labels alone: rings, and differences."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from segcore.analysis.compartments.blocks import (
    Block,
    build_compartment_layer,
    convert_to_pixels,
    get_relative_spacing,
    map_blocks,
)
from segcore.core.labels import LabelLayer


def expand_objects(
    objects: LabelLayer, name: str, distance: float | str, *, include_object: bool = False
) -> LabelLayer:
    """Give each background pixel within a distance of an object the nearest object's label.

    Args:
        objects: The objects.
        name: The compartment's name.
        distance: The Euclidean distance, in pixels or as a length with its unit.
        include_object: Whether the result contains the objects. Otherwise it is a ring.
    """
    radius = convert_to_pixels(distance, objects, f"compartments.{name}.expand")
    spacing = get_relative_spacing(objects)

    def expand_block(block: Block) -> np.ndarray:
        labels = block.read_labels(objects)
        if not labels.any():
            return labels
        nearest = distance_transform_edt(
            labels == 0, spacing, return_distances=False, return_indices=True
        )
        expanded = block.read_valid_mask(objects).astype(np.int32)
        rows, columns = np.ogrid[: labels.shape[1], : labels.shape[2]]
        for depth, (z, y, x) in enumerate(nearest.swapaxes(0, 1)):
            offsets = zip((z - depth, y - rows, x - columns), spacing, strict=True)
            squared_distances = sum((offset * step) ** 2 for offset, step in offsets)
            expanded[depth] *= labels[z, y, x] * (squared_distances <= radius**2 + 1e-6)
        return np.where(labels == 0, expanded, labels if include_object else 0)

    return build_compartment_layer(
        objects, name, lambda frame: map_blocks(frame, radius, expand_block)
    )


def subtract_objects(objects: LabelLayer, name: str, compartment: LabelLayer) -> LabelLayer:
    """Remove the objects from a compartment.

    Args:
        objects: The objects.
        name: The new compartment's name.
        compartment: Another compartment of the objects.
    """

    def subtract_block(block: Block) -> np.ndarray:
        return block.read_labels(compartment) * (block.read_labels(objects) == 0)

    return build_compartment_layer(
        objects, name, lambda frame: map_blocks(frame, 0, subtract_block)
    )
