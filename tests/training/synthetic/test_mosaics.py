import numpy as np
import pytest
from skimage.measure import label

from segcore.core.errors import UsageError
from segcore.training.synthetic.mosaics import generate_mosaic


@pytest.mark.parametrize("region_count", [1, 2, 7, 15])
def test_each_region_is_connected(region_count):
    image, ground_truth = generate_mosaic(region_count, seed=region_count, size=128)
    assert (image.shape, image.dtype, ground_truth.dtype) == ((128, 128, 3), np.uint8, np.int32)
    assert np.unique(ground_truth).tolist() == list(range(1, region_count + 1))
    assert label(ground_truth, connectivity=1).max() == region_count


def test_seed_determines_the_image():
    first, repeated, other = (
        generate_mosaic(3, seed=seed, size=64, colour=False)[0] for seed in (1, 1, 2)
    )
    assert first.shape == (64, 64)
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_more_regions_than_textures_are_rejected():
    with pytest.raises(UsageError, match="1 to 15 regions"):
        generate_mosaic(16, seed=0)
