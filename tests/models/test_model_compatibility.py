"""Model files of formats 1 and 2 give the results that their releases computed.

`format_1_model.npz` and `format_1_answers.npz` come from version 0.1.0. `release_labels.npz` holds
the labels that commit 6f31ab6 computed for each entry of `CASES`.
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from skimage import data

import segcore
from segcore.methods.model_based.settings import WEIGHTS_DIRECTORY
from segcore.models.model_file import read_model, write_model

FIXTURES = Path(__file__).parent
FORMAT_1 = FIXTURES / "format_1_model.npz"
FORMAT_1_OUTPUTS = np.load(FIXTURES / "format_1_answers.npz")
RELEASE_LABELS = np.load(FIXTURES / "release_labels.npz")
# Format 2 files. Move one to FIXTURES before replacing the shipped model.
LEARNED, OBJECTS = WEIGHTS_DIRECTORY / "learned.npz", WEIGHTS_DIRECTORY / "watershed.npz"
DEEP, DINOV2 = WEIGHTS_DIRECTORY / "deep.npz", WEIGHTS_DIRECTORY / "deep-dinov2.npz"

COINS, COFFEE, GRAVEL = data.coins()[100:240, :200], data.coffee()[::3, ::3], data.gravel()
CASES = {
    "format_1": (COFFEE, "learned", FORMAT_1, {}),
    "learned_whole_image": (COFFEE, "learned", LEARNED, {"region_size": None}),
    "learned_objects": (COINS, "learned", LEARNED, {"region_size": 44}),
    "objects": (COINS, "objects", OBJECTS, {"region_size": 44}),
    "objects_tiled": (
        GRAVEL[:200, :200],
        "objects",
        OBJECTS,
        {"region_size": 24, "tile_size": 128},
    ),
    "deep": (COFFEE, "deep", DEEP, {"region_size": None}),
    "deep_dinov2": (COFFEE, "deep", DINOV2, {"region_size": None}),
}


@pytest.mark.parametrize("case", CASES)
def test_old_model_gives_the_release_labels_before_and_after_conversion(case, tmp_path):
    image, method, path, settings = CASES[case]
    if method == "deep" and not find_spec("transformers"):
        pytest.skip("the deep extra is not installed")
    assert np.load(path)["format"] in (1, 2)
    labels = segcore.segment(image, method, model=path, device="cpu", **settings)
    # Processors round differently, and the encoder runs in bfloat16 on some.
    scores = segcore.evaluate(labels + 1, [RELEASE_LABELS[case] + 1], boundaries=False)
    assert scores["covering"] > (0.9 if method == "deep" else 0.995)

    if path != FORMAT_1:  # writing would round its weights to float16
        write_model(converted := tmp_path / "converted.npz", read_model(path))
        result = segcore.segment(image, method, model=converted, device="cpu", **settings)
        assert np.array_equal(result, labels)


def test_format_1_networks_compute_their_original_outputs():
    model = read_model(FORMAT_1, "learned")
    boundaries, embedding = model.get_network().predict_maps(FORMAT_1_OUTPUTS["planes"])
    logits = model.scorer.predict_logits(FORMAT_1_OUTPUTS["features"])
    assert np.allclose(boundaries, FORMAT_1_OUTPUTS["boundaries"], atol=1e-4)
    assert np.allclose(embedding, FORMAT_1_OUTPUTS["embedding"], atol=1e-4)
    assert np.allclose(logits, FORMAT_1_OUTPUTS["logits"], atol=1e-4)
    assert len(model.hashes) == 200


def test_format_1_model_gives_its_original_regions_and_defaults_to_whole_image_mode():
    labels = segcore.segment(data.coffee()[::2, ::2], model=FORMAT_1)
    scores = segcore.evaluate(labels, [FORMAT_1_OUTPUTS["coffee"]], boundaries=False)
    assert scores["covering"] > 0.9
    results = [segcore.segment(COINS, model=FORMAT_1, region_size=s) for s in ("auto", None)]
    assert np.array_equal(*results)


def test_format_1_model_for_deep_loads(tmp_path):
    arrays = dict(np.load(FORMAT_1)) | {
        "scorer/layer0": np.ones((64, 100)),
        "scorer/centre": np.ones(100),
        "scorer/spread": np.ones(100),
        "projection/signature": np.arange(3.0),
        "projection/affinity": np.ones((32, 12)),
    }
    np.savez(tmp_path / "model.npz", **arrays)
    model = read_model(tmp_path / "model.npz", "deep")
    assert (model.spec.architecture, model.signature) == ("vit_projection", (0, 1, 2))
