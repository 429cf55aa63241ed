import numpy as np
import pytest

from segcore.core.errors import UsageError
from segcore.regions.adjacency import find_borders
from segcore.training.synthetic.nuclei import generate_nuclei


def test_nuclei_have_the_requested_count_diameter_and_noise():
    image, ground_truth = generate_nuclei(30, seed=0, size=400, diameter=20, noise=0.3)
    areas = np.bincount(ground_truth.ravel())[2:]
    assert len(areas) == 30
    assert 2 * np.sqrt(np.median(areas) / np.pi) == pytest.approx(20, rel=0.1)
    contrast = image[ground_truth > 1].mean() - image[ground_truth == 1].mean()
    noise_std = np.diff(image.astype(float))[ground_truth[:, 1:] == 1].std() / np.sqrt(2)
    assert noise_std / contrast == pytest.approx(0.3, rel=0.2)


def test_dark_nuclei_may_touch():
    image, ground_truth = generate_nuclei(20, seed=1, size=300, touching=0.7, dark=True)
    assert image[ground_truth > 1].mean() < image[ground_truth == 1].mean()
    assert (find_borders(ground_truth).edges.min(axis=1) > 1).sum() >= 5


def test_too_many_nuclei_are_rejected():
    with pytest.raises(UsageError, match="do not fit"):
        generate_nuclei(100, seed=0, size=100)
