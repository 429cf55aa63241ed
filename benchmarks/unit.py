"""The time unit F: the CPU time of scikit-image's Felzenszwalb on the same images."""

import time

import numpy as np
from skimage.segmentation import felzenszwalb


def felzenszwalb_seconds(pixels: np.ndarray) -> float:
    """Return the CPU seconds of one segmentation.

    Args:
        pixels: An image of shape (height, width, 3).
    """
    # Raise glibc's mmap threshold, as segcore's workers do. Otherwise the baseline is 20% slower
    # in a new process.
    bytes(30 * 2**20)
    start = time.process_time()
    felzenszwalb(pixels, scale=400, sigma=0.8, min_size=1000)
    return time.process_time() - start
