"""Network inputs: three Lab-like channels from an image with any number of bands."""

import cv2
import numpy as np

from segcore.core.blas import limit_blas_threads
from segcore.preprocessing.working_image import WorkingImage

STRIDE = 32  # of the coarsest level of `FlowNet`, `ObjectNet` and `SurveyNet`

_MAX_SAMPLE_VALUES = 2**19  # over all bands, for the principal components
_MAX_COMPONENTS = 24
_CONTRAST_WINDOW = (41, 41)  # pixels over which local contrast is measured
_MIN_CONTRAST = 1.5  # in units of L; lower local contrast is not amplified further


def convert_to_three_channels(image: WorkingImage, mixing: np.ndarray | None = None) -> np.ndarray:
    """Return L, a and b, or their equivalents for a greyscale or multiband image.

    Args:
        image: A working image, or a tile of one.
        mixing: The whole image's result of `estimate_band_mixing`. By default, that of `image`.

    Returns:
        (3, height, width) float32 channels in Lab units.
    """
    if image.is_lab:
        return image.channels
    lab = np.zeros((3, *image.shape), np.float32)
    if len(image.channels) == 1:
        lab[0] = image.channels[0]
        return lab
    mixing = estimate_band_mixing(image) if mixing is None else mixing
    with limit_blas_threads():
        np.dot(mixing[:, :-1], image.channels.reshape(len(image.channels), -1), lab.reshape(3, -1))
    lab += mixing[:, -1, None, None]
    return lab


def estimate_band_mixing(image: WorkingImage) -> np.ndarray:
    """Fit an affine map from the bands to three channels, by principal component analysis.

    Args:
        image: The working image.

    Returns:
        (3, bands + 1) float32: each channel's band weights, then its offset. It is zero for
        greyscale and colour images, which need no mixing.
    """
    if image.is_lab or len(image.channels) == 1 or not image.valid.any():
        return np.zeros((3, len(image.channels) + 1), np.float32)
    with limit_blas_threads():
        mean, axes = _find_signal_axes(image)
    # Components past the third are added to a and b, so that no band's boundaries are lost.
    weights = np.array([axes[0], axes[1::2].sum(axis=0), axes[2::2].sum(axis=0)])
    weights[0] /= max(1.0, np.abs(weights[0].sum()))
    return np.column_stack([weights, (50, 0, 0) - weights @ mean]).astype(np.float32)


def compute_contrast_channels(lab: np.ndarray) -> np.ndarray:
    """Compute the input of `ObjectNet` and `SurveyNet`.

    Args:
        lab: (3, height, width) channels in Lab units.

    Returns:
        (4, height, width) float32, padded by reflection to a multiple of `STRIDE`: scaled L, a and
        b, then locally standardised L, in which dim and bright objects are alike.
    """
    bottom_padding, right_padding = (-size % STRIDE for size in lab.shape[1:])
    lightness, green_red, blue_yellow = (
        cv2.copyMakeBorder(c, 0, bottom_padding, 0, right_padding, cv2.BORDER_REFLECT) for c in lab
    )
    relative = lightness - cv2.blur(lightness, _CONTRAST_WINDOW)
    relative /= cv2.blur(np.abs(relative), _CONTRAST_WINDOW) + _MIN_CONTRAST
    chroma = (channel / (np.abs(channel) / 2 + 15) for channel in (green_red, blue_yellow))
    return np.stack([(lightness - 40) / 25, *chroma, relative])


def compute_principal_axes(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute principal components, in a time linear in the larger dimension of `samples`.

    Args:
        samples: (bands, sample count) values.

    Returns:
        The variances in descending order, and the unit axes as (components, bands).
    """
    band_count, sample_count = samples.shape
    if band_count <= max(sample_count, _MAX_COMPONENTS):
        variances, axes = np.linalg.eigh(np.cov(samples, bias=True))
        return variances[::-1], axes.T[::-1]
    deviations = samples - samples.mean(axis=1, keepdims=True, dtype=np.float64)
    axes, singular_values, _ = np.linalg.svd(deviations, full_matrices=False)
    return singular_values**2 / sample_count, axes.T


def _find_signal_axes(image: WorkingImage) -> tuple[np.ndarray, np.ndarray]:
    """Return the band means, and the principal axes whose smoothed variance exceeds the noise's."""
    step = max(
        1, round(np.sqrt(image.valid.sum() * max(8, len(image.channels)) / _MAX_SAMPLE_VALUES))
    )
    sampled = (image.valid & ~image.outliers)[::step, ::step]
    if not sampled.any():  # with thousands of bands, every pixel may be an outlier in some band
        sampled = image.valid[::step, ::step]
    if not sampled.any():
        step, sampled = 1, image.valid
    raw = image.channels[:, ::step, ::step][:, sampled]
    smooth = np.stack([cv2.blur(band, (5, 5))[::step, ::step][sampled] for band in image.channels])
    variances, axes = (values[:_MAX_COMPONENTS] for values in compute_principal_axes(smooth))
    # White noise keeps 1/25 of its variance in a 5×5 mean, and leaves 24/25 in the residual.
    has_signal = variances > 1.5 * (axes @ (raw - smooth)).var(axis=1) / 24
    has_signal[:3] = True
    axes = axes[has_signal]
    return smooth.mean(axis=1), axes * np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)
