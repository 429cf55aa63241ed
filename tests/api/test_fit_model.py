import numpy as np
import pytest
from skimage import draw

import segcore
from segcore.models.model_file import read_training_hashes


def make_example():
    labels = np.zeros((96, 96), np.int32)
    for label, centre in enumerate([(24, 24), (24, 70), (70, 24), (70, 70)], start=1):
        labels[draw.disk(centre, 12)] = label
    noise = np.random.default_rng(0).normal(0, 4, labels.shape)
    return (40 + 120 * (labels > 0) + noise).astype(np.uint8), labels


def test_the_fitted_model_segments_its_training_image(tmp_path):
    pytest.importorskip("torch")
    image, labels = make_example()
    model = segcore.fit_model([image], [labels], "objects", output=tmp_path / "a.npz", effort=0.01)
    assert model == tmp_path / "a.npz"
    assert len(read_training_hashes(model)) == 1 + len(
        read_training_hashes(segcore.ObjectsSettings().model_file)
    )
    assert segcore.evaluate(segcore.segment(image, "objects", model=model), labels)["f1"] == 1


def test_invalid_arguments_are_rejected_before_training(tmp_path):
    image, labels = make_example()
    (existing := tmp_path / "a.npz").write_text("earlier")
    with pytest.raises(segcore.UsageError, match="exists"):
        segcore.fit_model([image], [labels], output=existing)
    with pytest.raises(segcore.UsageError, match="same length"):
        segcore.fit_model([image], [])
    with pytest.raises(segcore.UsageError, match="no model to fit"):
        segcore.fit_model([image], [labels], "gest")


def test_a_shape_mismatch_names_the_image():
    pytest.importorskip("torch")
    image, labels = make_example()
    with pytest.raises(segcore.DataError, match=r"images\[1\].*96×96"):
        segcore.fit_model([image, image], [labels, labels[:50]], "objects")
