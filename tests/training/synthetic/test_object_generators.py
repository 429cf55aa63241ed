import numpy as np
import pytest
from scipy import ndimage

from segcore.regions.shape import compute_normalised_distance, compute_typical_diameter
from segcore.training.synthetic.farmland import generate_farmland
from segcore.training.synthetic.micrographs import generate_micrograph


@pytest.mark.parametrize("generate", [generate_micrograph, generate_farmland])
def test_generators_are_reproducible_and_give_objects_of_the_working_diameter(generate):
    examples = [generate(np.random.default_rng(seed)) for seed in range(12)]
    assert np.array_equal(examples[0][0], generate(np.random.default_rng(0))[0])
    assert all(
        pixels.shape[:2] == ground_truth.shape and pixels.std() > 0
        for pixels, ground_truth in examples
    )
    diameters = [
        compute_typical_diameter(np.bincount(ground_truth.ravel())[1:])
        for _, ground_truth in examples
        if ground_truth.any()
    ]
    assert 18 < np.median(diameters) < 40


def test_normalised_distance_matches_scipy():
    labels = np.zeros((50, 70), np.int32)
    labels[5:45, 5:30], labels[10:30, 30:60] = 1, 2
    for label in (1, 2):
        inside = labels == label
        distance = ndimage.distance_transform_edt(inside)[inside] - 0.5
        assert np.allclose(
            compute_normalised_distance(labels)[inside], distance / distance.max(), atol=0.03
        )
