"""Felzenszwalb and Huttenlocher's graph-based segmentation (IJCV 2004)."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from threading import Lock

import numpy as np
from skimage.color import lab2rgb
from skimage.segmentation import felzenszwalb

from segcore.core.candidates import Candidates
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.labels import label_components
from segcore.regions.merging import merge_labels

# `catch_warnings` is not thread-safe: overlapping calls would leak its filter.
_warnings_lock = Lock()


def segment_image(image: WorkingImage, *, scale: float, sigma: float, min_size: int) -> Candidates:
    """Run scikit-image's `felzenszwalb` on the working image, in RGB if it has colour.

    Args:
        image: The working image.
        scale: The observation scale (the paper's k). Higher values give larger regions.
        sigma: The standard deviation of the Gaussian pre-filter, in working pixels.
        min_size: The minimum region area, in working pixels.

    Returns:
        One candidate, with `scale` as its level.
    """
    channels = image.channels.transpose(1, 2, 0)
    with _ignore_warning("Conversion from CIE-LAB"):  # colours rounded to just outside the gamut
        pixels = lab2rgb(channels) if image.is_lab else channels / 100
    is_multiband = pixels.shape[2] > 3
    with _ignore_warning("Got image with third dimension") if is_multiband else nullcontext():
        labels = felzenszwalb(pixels, scale=scale, sigma=sigma, min_size=min_size)
    # scikit-image's regions are 8-connected. Split them into 4-connected components, and merge the
    # small fragments that result.
    components = label_components((labels + 1) * image.valid)
    base = merge_labels(components, image.channels, min_size=min_size)
    return replace(Candidates.from_labels(base, scale), curves={"scale": np.zeros(1)})


@contextmanager
def _ignore_warning(message: str) -> Iterator[None]:
    with _warnings_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message)
        yield
