import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from skimage import data

import segcore
from segcore.config.parsing import parse_settings
from segcore.config.pipelines import build_segmentation_steps
from segcore.config.schema import Settings
from segcore.core.errors import UsageError
from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.io.images import read_raster
from segcore.methods.learned import encoder
from segcore.methods.learned.encoder import (
    DINO,
    SAM,
    extract_patch_features,
    is_downloaded,
    load_encoder,
)
from segcore.methods.learned.settings import DeepSettings
from segcore.methods.model_based.settings import WEIGHTS_DIRECTORY
from segcore.models.model_file import read_model, write_model
from segcore.models.predictor import Predictor
from segcore.pipeline.cache_keys import compute_signature
from segcore.training.steps import build_fit_step
from segcore.training.synthetic.nuclei import generate_nuclei

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="the deep extra is not installed")

ROWS, COLUMNS = np.indices((96, 128))
DISC = np.hypot(ROWS - 50, COLUMNS - 60) < 28
NOISY_DISC = 90 + 70 * DISC + np.random.default_rng(0).normal(0, 10, DISC.shape)


@pytest.fixture
def tiny_encoder(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=24, num_hidden_layers=4, num_attention_heads=2)
    Dinov2Model(config).save_pretrained(tmp_path / "encoder")
    return str(tmp_path / "encoder")


def test_missing_extra_raises_install_instructions(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match="make install EXTRAS=deep"):
        segcore.segment(NOISY_DISC, "deep")


def test_encoder_directory_is_resolved_from_base_and_keyed_by_content(tmp_path):
    (tmp_path / "mine").mkdir()

    def compute_keys(weights):
        (tmp_path / "mine/model.safetensors").write_text(weights)
        values = {"deep": {"encoder": "mine"}, "fit": {"method": "deep"}}
        settings = parse_settings(Settings, values, base=tmp_path)
        assert settings.deep.encoder == str(tmp_path / "mine")
        return {
            compute_signature(build_segmentation_steps(settings, settings.deep).candidates),
            compute_signature(build_fit_step(settings)),
        }

    assert not compute_keys("one") & compute_keys("another")


@needs_torch
def test_deep_separates_eyes_from_an_unsplit_face():
    labels = segcore.segment(data.chelsea(), "deep")
    forehead, cheek, left_eye, right_eye = labels[[50, 190, 125, 145], [240, 150, 155, 325]]
    assert forehead == cheek
    assert len({forehead, left_eye, right_eye}) == 3


@needs_torch
def test_is_downloaded_is_true_only_for_cached_encoders(tmp_path):
    load_encoder(SAM, "cpu")
    assert is_downloaded(SAM)
    assert not is_downloaded("nobody/nothing")
    assert not is_downloaded(str(tmp_path))


@needs_torch
def test_deep_handles_simple_and_tiny_images():
    labels = segcore.segment(NOISY_DISC, "deep")
    assert segcore.evaluate(labels, [DISC], boundaries=False)["covering"] > 0.99
    for shape in [(1, 1), (5, 5, 6), (1, 900), (80, 90, 3)]:
        assert (segcore.segment(np.ones(shape), "deep") == 1).all()


@needs_torch
@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"num_hidden_layers": 5}, "missing"),
        ({"mlp_ratio": 2}, "of the wrong shape"),
        ({"num_hidden_layers": 3}, "unexpected"),
    ],
)
def test_checkpoint_must_match_its_config(tiny_encoder, change, problem):
    from transformers import Dinov2Config

    config = {"hidden_size": 24, "num_hidden_layers": 4, "num_attention_heads": 2}
    Dinov2Config(**config | change).save_pretrained(tiny_encoder)
    with pytest.raises(UsageError, match=f"Weights that are {problem}: .* such as encoder.layer"):
        load_encoder(tiny_encoder, "cpu")


@needs_torch
def test_sam_checkpoint_requires_only_the_complete_backbone(tmp_path):
    from transformers import Sam2Config, Sam2Model

    network = Sam2Model(Sam2Config())
    weights = {k: v for k, v in network.state_dict().items() if ".backbone." in k}
    network.save_pretrained(tmp_path / "backbone", state_dict=dict(weights))
    assert load_encoder(str(tmp_path / "backbone"), "cpu").architecture == "sam2_decoder"
    weights.popitem()
    network.save_pretrained(tmp_path / "truncated", state_dict=weights)
    with pytest.raises(UsageError, match=r"missing: 1, such as vision_encoder\.backbone"):
        load_encoder(str(tmp_path / "truncated"), "cpu")


@needs_torch
def test_patch_features_cover_an_image_of_several_windows(tiny_encoder):
    lab = np.random.default_rng(0).uniform(0, 50, (3, 500, 1700)).astype(np.float32)
    features = extract_patch_features(lab, load_encoder(tiny_encoder, "cpu"), "cpu", lab[0].size)
    assert features.shape == (25, 85, 4, 24)
    assert np.allclose(features.std(axis=3), 1, atol=0.02)


@needs_torch
@pytest.mark.parametrize("grid", [(2, 2), (9, 10), (11, 37)])
def test_windowed_prediction_matches_whole_prediction(grid):
    import torch

    class Blur(torch.nn.Module):
        def forward(self, channels):
            return (torch.nn.functional.avg_pool2d(channels, 9, 2, 4),)

    channels = np.random.default_rng(0).random((2, 4 * grid[0], 4 * grid[1]), np.float32)
    (result,) = encoder._predict_in_windows(
        Predictor.from_module(Blur(), "cpu"), [channels], grid, max_size=9, halo=1
    )
    assert np.allclose(result, Blur()(torch.tensor(channels))[0])


@needs_torch
def test_tiled_deep_matches_untiled_deep():
    image, ground_truth = generate_nuclei(30, size=384, seed=1)
    untiled, tiled = (segcore.segment(image, "deep", tile_size=size) for size in ("auto", 128))
    assert segcore.evaluate(untiled, ground_truth, boundaries=False)["recall"] > 0.95
    assert segcore.evaluate(tiled, untiled, boundaries=False)["f1"] > 0.95


@needs_torch
def test_dinov2_model_and_encoder_select_each_other():
    by_model = segcore.segment(NOISY_DISC, "deep", model=WEIGHTS_DIRECTORY / "deep-dinov2.npz")
    assert np.array_equal(by_model, segcore.segment(NOISY_DISC, "deep", encoder=DINO))
    assert segcore.evaluate(by_model, [DISC], boundaries=False)["covering"] > 0.99
    with pytest.raises(UsageError, match="another encoder"):
        segcore.segment(
            NOISY_DISC, "deep", model=WEIGHTS_DIRECTORY / "deep-dinov2.npz", encoder=SAM
        )


def test_encoder_directory_selects_the_matching_shipped_model(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "sam2_video"}')
    assert DeepSettings(encoder=str(tmp_path)).model_file.name == "deep.npz"
    (tmp_path / "config.json").write_text('{"model_type": "dinov2"}')
    assert DeepSettings(encoder=str(tmp_path)).model_file.name == "deep-dinov2.npz"


@needs_torch
def test_fit_updates_only_the_decoder_of_the_trained_mode(tmp_path):
    from segcore.training.fitting import fit_examples

    examples = [("0" * 64, read_raster(NOISY_DISC), read_ground_truth(1 + DISC))]
    options = {"settings": {}, "checkpoints": tmp_path, "effort": 0.005}
    write_model(
        tmp_path / "m.npz",
        fit_examples(examples, method="deep", start=DeepSettings().model_file, **options),
    )
    before, after = (
        read_model(path).submodules for path in (DeepSettings().model_file, tmp_path / "m.npz")
    )
    max_change = {p: max(abs(after[p][k] - before[p][k]).max() for k in before[p]) for p in before}
    assert 0 < max_change["decoder"] < 0.02
    assert max_change["things_decoder"] == max_change["things_scorer"] == 0


@needs_torch
def test_other_vision_transformer_is_rejected_by_segment_and_fit(tiny_encoder, tmp_path):
    with pytest.raises(UsageError, match="another encoder"):
        segcore.segment(NOISY_DISC, "deep", encoder=tiny_encoder)

    from segcore.training.fitting import fit_examples

    examples = [("0" * 64, read_raster(NOISY_DISC), read_ground_truth(1 + DISC))]
    options = {"settings": {"encoder": tiny_encoder}, "checkpoints": tmp_path}
    with pytest.raises(UsageError, match="only on SAM 2"):
        fit_examples(examples, method="deep", **options)


@needs_torch
def test_directory_without_an_encoder_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="Cannot load the encoder"):
        load_encoder(str(tmp_path), "cpu")


@needs_torch
def test_truncated_checkpoint_is_rejected(tiny_encoder):
    Path(tiny_encoder, "model.safetensors").write_text("version 1\nsize 88249960\n")
    with pytest.raises(UsageError, match="its complete model"):
        load_encoder(tiny_encoder, "cpu")
