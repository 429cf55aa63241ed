import numpy as np

from segcore.io.annotations.ground_truth import read_ground_truth_planes
from segcore.io.images import open_image
from segcore.io.sources import build_source_from_arguments
from segcore.training.sections import iter_training_examples
from tests.helpers.volumes import DIAMETER, render_balls


def test_a_volume_gives_aligned_sections_with_square_pixels():
    volume, labels = render_balls(2)
    source = build_source_from_arguments(volume, None, "ZYX", None, None)
    image = open_image(source, pixel_size="1 um", z_step="2 um")
    examples = list(iter_training_examples([("hash", image, read_ground_truth_planes(labels))]))
    assert {raster.shape for _, raster, _ in examples} == {(64, 96), (60, 96), (60, 64)}
    assert len({key for key, *_ in examples}) == len(examples)
    for _, raster, ground_truth in examples:
        objects = ground_truth.extract_objects().labels[:, :]
        assert np.bincount(objects.ravel())[1:].max() < DIAMETER**2
        assert raster.pixels[objects > 0].mean() > 200 > raster.pixels[objects == 0].mean()
