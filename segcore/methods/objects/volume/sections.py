"""Run a 2D network on the XY, XZ and YZ sections of a volume, and average its predictions.

Each section contributes the two components of a 3D flow that lie in it (Stringer et al., Nature
Methods 2021). A voxel's flow points towards the centre of its object.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from segcore.core.raster import Raster
from segcore.methods.model_based.image_statistics import ImageStatistics
from segcore.methods.objects.fragments import predict_object_maps
from segcore.models import flows
from segcore.models.inputs import convert_to_three_channels
from segcore.models.model import Model
from segcore.models.predictor import Predictor, compute_sigmoid
from segcore.models.spec import TARGET_DIAMETER
from segcore.preprocessing.inpainting import fade_nodata
from segcore.preprocessing.intensity import Normalisation
from segcore.preprocessing.intensity_channels import convert_raster_to_intensities
from segcore.preprocessing.working_image import normalise_raster

_SECTIONS_PER_DIAMETER = (12, 6, 6)  # along Z, Y and X
# Time grows with the square of the zoom, so it is limited unless objects would be too small.
_MAX_ZOOM, _MIN_DIAMETER = 1.5, 16


class SectionAlgorithm(NamedTuple):
    """How one architecture is applied to a volume.

    Attributes:
        convert_plane: Returns the (3, height, width) network input for the pixels of a plane,
            brightened by a gain.
        grey_weights: The factors that restore that input from its first channel, for one band.
        predict_section: Maps such an input to (4, height, width): the foreground and boundary
            probabilities, and the flow along rows and along columns.
    """

    convert_plane: Callable[[Raster, ImageStatistics, float], np.ndarray]
    grey_weights: tuple[int, int, int]
    predict_section: Callable[[np.ndarray, Predictor], np.ndarray]


def _convert_to_intensities(raster: Raster, statistics: ImageStatistics, gain: float) -> np.ndarray:
    normalisation = _amplify(Normalisation.from_fields(statistics.normalisation), gain)
    # Unlike a 2D image, a volume gets no gamma, which would brighten out-of-focus light.
    weights = statistics.band_weights
    return convert_raster_to_intensities(raster, normalisation, weights, raster.shape)


def _predict_flows(intensities: np.ndarray, network: Predictor) -> np.ndarray:
    outputs = flows.predict_flows(network, intensities)
    probabilities = compute_sigmoid(outputs[[flows.FOREGROUND, flows.BOUNDARY]])
    return np.concatenate([probabilities, outputs[[flows.DY, flows.DX]]])


def _convert_to_lab(raster: Raster, statistics: ImageStatistics, gain: float) -> np.ndarray:
    normalisation = _amplify(Normalisation.from_fields(statistics.normalisation), gain)
    image = normalise_raster(replace(raster), normalisation)  # a copy, which caches no result
    return fade_nodata(convert_to_three_channels(image, statistics.band_mixing), image.valid)


def _predict_depth_gradient(lab: np.ndarray, network: Predictor) -> np.ndarray:
    """Use the gradient of `ObjectNet`'s distance to the outline as the flow."""
    foreground, depth, outline, log_diameter = predict_object_maps(lab, network)
    depth = cv2.GaussianBlur(depth, (5, 5), 0)
    gain = TARGET_DIAMETER / 2 * np.exp(log_diameter.clip(-2, 2))  # the depth is 1 at one radius
    gradients = [gain * cv2.Sobel(depth, -1, 1 - dy, dy, scale=1 / 8) for dy in (1, 0)]
    return np.stack([foreground, outline, *gradients])


def _amplify(normalisation: Normalisation, gain: float) -> Normalisation:
    """Narrow each band's range by `gain`, so that no levels are lost to quantisation."""
    curves = (
        replace(curve, high=curve.low + (curve.high - curve.low) / gain)
        for curve in normalisation.curves
    )
    return replace(normalisation, curves=tuple(curves))


# By the name in `models.spec.ARCHITECTURES`.
SECTION_ALGORITHMS = {
    "flow_unet": SectionAlgorithm(_convert_to_intensities, (1, 1, 1), _predict_flows),
    "object_unet": SectionAlgorithm(_convert_to_lab, (1, 0, 0), _predict_depth_gradient),
}


def predict_sections(
    volume: np.ndarray, axis: int, diameters: np.ndarray, model: Model, device: str = "cpu"
) -> np.ndarray:
    """Run the network on the sections that are normal to one axis.

    Args:
        volume: (3, depth, height, width) network input, or only its first channel if it is grey.
        axis: 0, 1 or 2 for Z, Y or X.
        diameters: The typical object's extent along Z, Y and X, in voxels of `volume`.
        model: A model for `objects`.
        device: The setting `device`.

    Returns:
        (4, sections, rows, columns) outputs of `predict_section`. The sections are evenly
        spaced along `axis`, and each has the shape of `volume` along the other two axes.
    """
    algorithm, network = SECTION_ALGORITHMS[model.spec.architecture], model.get_network(device)
    size = volume.shape[1 + axis]
    count = min(size, max(1, round(size / diameters[axis] * _SECTIONS_PER_DIAMETER[axis])))
    sections = np.stack(
        [resize_first_axis(np.moveaxis(band, axis, 0), count) for band in volume], 1
    )
    shape = sections.shape[2:]
    target = min(model.spec.target_diameter, max(_MAX_ZOOM * diameters[2], _MIN_DIAMETER))
    lengths = np.divide(shape, np.delete(diameters, axis)) * target
    # Stretching a section to a multiple of the stride is cheaper than padding it.
    stride = model.spec.stride
    working_shape = [
        stride * round(length / stride) if length > 3 * stride else max(2, round(length))
        for length in lengths
    ]
    outputs = np.empty((4, count, *shape), np.float32)
    for index, section in enumerate(sections):
        channels = np.stack([resize_section(band, working_shape) for band in section])
        if len(channels) == 1:
            channels = channels * np.array(algorithm.grey_weights, np.float32)[:, None, None]
        predicted = algorithm.predict_section(channels, network)
        outputs[:, index] = [resize_section(output, shape) for output in predicted]
    return outputs


def resize_section(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resize a 2D array: by averaging along an axis that shrinks, and linearly otherwise.

    Args:
        values: (height, width) float32.
        shape: The new (height, width).
    """
    reduced_shape = min(shape[0], values.shape[0]), min(shape[1], values.shape[1])
    if reduced_shape != values.shape:
        values = cv2.resize(values, reduced_shape[::-1], interpolation=cv2.INTER_AREA)
    return values if values.shape == tuple(shape) else cv2.resize(values, (shape[1], shape[0]))


def resize_first_axis(values: np.ndarray, size: int) -> np.ndarray:
    """Resize an array along its first axis, as `resize_section` does.

    Args:
        values: A float32 array of any shape.
        size: The new length of that axis.
    """
    rows = values.reshape(len(values), -1)
    return resize_section(rows, (size, rows.shape[1])).reshape(size, *values.shape[1:])
