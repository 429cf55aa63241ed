import numpy as np
from scipy import ndimage

DIAMETER = 16


def render_balls(anisotropy=2, shape=(60, 64, 96), seed=0):
    """Return a noisy uint16 stack of 12 balls in two touching layers, and their labels."""
    rng = np.random.default_rng(seed)
    positions = np.meshgrid(*map(np.arange, shape), indexing="ij")
    labels = np.zeros(shape, np.int32)
    for label, index in enumerate(np.ndindex(2, 2, 3), start=1):
        centre = np.multiply(index, (20, 29, 29)) + np.array([20, 17, 18]) + rng.uniform(-1, 1, 3)
        distances = sum((axis - value) ** 2 for axis, value in zip(positions, centre, strict=True))
        labels[distances < (DIAMETER / 2) ** 2] = label
    planes = np.s_[anisotropy // 2 :: anisotropy]
    signal = ndimage.gaussian_filter((labels > 0) * 300.0, 1)[planes]
    return (100 + rng.poisson(signal + 10)).astype(np.uint16), labels[planes]
