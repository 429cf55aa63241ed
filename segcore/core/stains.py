"""Colour deconvolution of bright-field images.

Ruifrok and Johnston, "Quantification of histochemical staining by color deconvolution", Analytical
and Quantitative Cytology and Histology 23 (2001).
"""

import numpy as np

# The bands that each value of the setting `stains` adds.
STAIN_BANDS = {"H-DAB": ("hematoxylin", "dab"), "H-E": ("hematoxylin", "eosin")}
# The paper's relative optical densities in red, green and blue.
_STAIN_VECTORS = {
    "hematoxylin": (0.65, 0.70, 0.29),
    "eosin": (0.07, 0.99, 0.11),
    "dab": (0.27, 0.57, 0.78),
}


def separate_stains(pixels: np.ndarray, stains: str) -> dict[str, np.ndarray]:
    """Compute the optical density of each stain, relative to a white of 255.

    Args:
        pixels: (height, width, 3) uint8 RGB.
        stains: A key of `STAIN_BANDS`.

    Returns:
        (height, width) float32 decadic optical densities by band name. Noise and other colours
        can give negative values, which are kept so that means are unbiased.
    """
    vectors = np.array([_STAIN_VECTORS[name] for name in STAIN_BANDS[stains]])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    # The pseudo-inverse discards the component that is orthogonal to both stains.
    unmixing = np.linalg.pinv(vectors).T
    densities = np.log10(255 / np.maximum(np.arange(256), 1))
    lookups = (unmixing[:, :, None] * densities).astype(np.float32)  # (stains, channels, 256)
    return {
        name: red[pixels[..., 0]] + green[pixels[..., 1]] + blue[pixels[..., 2]]
        for name, (red, green, blue) in zip(STAIN_BANDS[stains], lookups, strict=True)
    }
