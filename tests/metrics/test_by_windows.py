import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter
from skimage.measure import label

import segcore
from segcore.core import label_maps
from segcore.io.annotations import label_images
from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.metrics.dataset import create_accumulator, sum_accumulators, summarise_scores
from segcore.metrics.image import score_files
from segcore.regions import run_length_maps

NOISE = gaussian_filter(np.random.default_rng(0).random((2, 3, 70, 90)), (0.8, 0, 2, 2))
CLASSES = NOISE.argmax(axis=1).astype(np.int32)
LABELS_BY_TYPE = {
    "objects": np.stack([7 * label(c) for c in CLASSES]),
    "masks": CLASSES == 1,
    "classes": CLASSES,
}


@pytest.mark.parametrize("void", [None, 0])
@pytest.mark.parametrize("label_type", LABELS_BY_TYPE)
def test_windowed_scores_equal_dense_scores(tmp_path, monkeypatch, label_type, void):
    paths = tmp_path / "predicted.tif", tmp_path / "true.tif"
    for path, labels in zip(paths, LABELS_BY_TYPE[label_type], strict=True):
        tifffile.imwrite(path, labels.astype(np.uint16), tile=(16, 16), compression="zlib")
    settings = {"void": void, "classes": label_type == "classes"}
    dense = score_files(*paths, **settings)[1]
    monkeypatch.setattr(label_maps, "WINDOW_SIZE", 16)
    monkeypatch.setattr(run_length_maps, "MAX_DENSE_PIXELS", 256)
    monkeypatch.setattr(label_images, "MAX_DENSE_PIXELS", 256)
    assert isinstance(
        read_ground_truth(paths[1], **settings).regions[0], run_length_maps.RunLengthMap
    )
    windowed = score_files(*paths, **settings)[1]
    assert windowed.to_row() == pytest.approx(dense.to_row())
    assert windowed.object_truth == dense.object_truth


def test_boundary_scores_are_omitted_for_regions_narrower_than_the_tolerance():
    cells = np.arange(5000)[None].repeat(4, axis=0) // 10 + 1
    assert "boundary_f" not in segcore.evaluate(cells, cells)
    accumulators = [
        create_accumulator(score_files(labels, labels)[1]) for labels in (cells // 200 + 1, cells)
    ]
    assert summarise_scores(sum_accumulators(accumulators))["boundary_f"] == 1
