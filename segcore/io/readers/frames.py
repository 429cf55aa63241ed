"""Decoded samples of one window, with the metadata that is needed to interpret them."""

from dataclasses import dataclass, replace

import numpy as np

from segcore.core.raster import Georeference, list_row_strips

OPAQUE_VALUES = (1, 255, 32_767, 65_535)  # the maximum alpha at common bit depths
# The EXIF orientations that need each operation. The operations are applied in this order.
TRANSPOSED, MIRRORED, FLIPPED = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)


@dataclass(frozen=True)
class DecodedFrame:
    """Samples in their stored orientation and dtype, and what the file declares about them."""

    samples: np.ndarray  # (height, width, bands)
    rgb: bool = False  # whether the first three bands are red, green and blue
    opaque: np.ndarray | None = None  # (height, width) bool: True where alpha is above zero
    palette: np.ndarray | None = None  # (colours, 3) uint8, indexed by the only band
    orientation: int = 1  # EXIF orientation, 1 to 8
    nodata: float | None = None
    mask: np.ndarray | None = None  # (height, width) bool: the file's mask, False for nodata
    georeference: Georeference | None = None
    alpha_band: int | None = None  # index of the candidate alpha band, until `split_alpha`
    is_alpha_certain: bool = False  # rasterio and tifffile tag any fourth band as alpha
    is_rgb_without_alpha: bool = False  # whether three bands left by `split_alpha` are RGB

    def find_alpha_band(self, setting: bool | str) -> int | None:
        """Decide which band, if any, is transparency.

        Args:
            setting: The `alpha` setting: True, False, or "auto" to test the candidate band's
                values.

        Returns:
            The band's index, which may be negative, or None.
        """
        if setting is True and self.alpha_band is None and self.samples.shape[2] in (2, 4):
            return -1
        if self.alpha_band is None or setting is False:
            return None
        is_certain = setting is True or self.is_alpha_certain
        return (
            self.alpha_band
            if is_certain or _looks_like_alpha(self.samples, self.alpha_band)
            else None
        )

    def split_alpha(self, band: int | None) -> DecodedFrame:
        """Move the alpha band from `samples` to `opaque`.

        Args:
            band: The result of `find_alpha_band`.

        Returns:
            A frame without that band, or this frame if `band` is None.
        """
        if band is None:
            return self
        samples, opaque = np.delete(self.samples, band, axis=2), self.samples[..., band] > 0
        rgb = self.rgb or (self.is_rgb_without_alpha and samples.shape[2] == 3)
        return replace(self, samples=samples, rgb=rgb, opaque=opaque, alpha_band=None)

    def apply_orientation(self, array: np.ndarray) -> np.ndarray:
        """Transpose and flip an array from the stored orientation to the displayed one.

        Args:
            array: (height, width, ...), aligned with `samples`.

        Returns:
            A view of `array`.
        """
        if self.orientation in TRANSPOSED:
            array = array.swapaxes(0, 1)
        if self.orientation in MIRRORED:
            array = array[:, ::-1]
        if self.orientation in FLIPPED:
            array = array[::-1]
        return array

    def compute_valid_mask(self, nodata: float | None = None) -> np.ndarray | None:
        """Find the pixels that are not masked, equal to the nodata value, NaN or infinite.

        Args:
            nodata: Overrides the file's nodata value.

        Returns:
            (height, width) bool, or None if no pixel can be invalid.
        """
        nodata = self.nodata if nodata is None else nodata
        if nodata is None and self.samples.dtype.kind != "f":
            return self.mask
        # Pure red has a green of 0, so 0 or an 8-bit value is nodata only if all bands equal it.
        combine = np.any if nodata == 0 or self.samples.dtype == np.uint8 else np.all
        valid = np.empty(self.samples.shape[:2], bool)
        for rows in list_row_strips(valid.shape):
            bands = np.moveaxis(self.samples[rows], 2, 0).copy()
            valid[rows] = np.isfinite(bands).all(axis=0)
            if nodata is not None:
                with np.errstate(over="ignore"):
                    valid[rows] &= combine(bands != nodata, axis=0)
        return intersect_masks(valid, self.mask)


def intersect_masks(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """Intersect two optional masks, where None means all True.

    Args:
        first: (height, width) bool, or None.
        second: A mask of the same shape, or None.

    Returns:
        Their logical AND, or None if both are None.
    """
    if first is None or second is None:
        return second if first is None else first
    return first & second


def _looks_like_alpha(samples: np.ndarray, band: int) -> bool:
    """Return whether a band is a synthetic mask, and not a stain or near-infrared measurement."""
    values = samples[..., band]
    max_value = float(values.max())
    if max_value not in OPAQUE_VALUES:
        return not samples.any()  # an empty tile of a mosaic
    if 2 * np.count_nonzero(values == max_value) >= np.count_nonzero(values):
        return True
    # A wide feathered edge is a noise-free ramp down to 0.
    rows = values[:: values.size // 2**16 | 1].astype(np.float32) * (255 / max_value)
    is_translucent = (rows[:, 1:-1] > 0) & (rows[:, 1:-1] < 255)
    has_gradient = rows[:, 2:] != rows[:, :-2]
    curvatures = np.abs(np.diff(rows, 2))[is_translucent & has_gradient]
    is_smooth = (
        4 * len(curvatures) > np.count_nonzero(is_translucent) and np.mean(curvatures < 2.5) > 0.95
    )
    return bool(is_smooth and values.min() == 0)
