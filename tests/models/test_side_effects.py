"""Importing and running segcore leaves the host process's global state unchanged."""

import os
import subprocess
import sys

import pytest


def run_script(script, home):
    excluded = ("ORT_", "XDG_", "CI")  # each can disable or relocate ONNX Runtime's telemetry
    environment = {k: v for k, v in os.environ.items() if not k.startswith(excluded)}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


def test_segmenting_changes_no_global_state_and_imports_no_heavy_library(tmp_path):
    script = """
import os, sys, warnings
import cv2, numba, numpy  # these have side effects of their own
environment = dict(os.environ)

import segcore
from segcore.models import onnx_runtime
assert onnx_runtime._register_shared_arena.cache_info().misses == 0
for method in ("learned", "objects"):
    segcore.segment(numpy.eye(9), method, device="auto")
assert not {"torch", "transformers", "sklearn", "skimage"} & sys.modules.keys()
assert dict(os.environ) == environment

import skimage.color, skimage.segmentation
skimage.segmentation.felzenszwalb, skimage.color.lab2rgb  # these load lazily
warnings.simplefilter("error")
filters = list(warnings.filters)
segcore.segment(numpy.random.default_rng(0).random((40, 40, 6)), "felzenszwalb")
assert warnings.filters == filters
"""
    run_script(script, tmp_path)
    assert not list(tmp_path.rglob("*onnxruntime*"))  # telemetry stores a device ID there


def test_loading_an_encoder_leaves_transformers_settings_unchanged(tmp_path):
    transformers = pytest.importorskip("transformers")
    from segcore.models.architectures.encoders import load_pretrained_encoder
    from segcore.models.devices import has_bfloat16

    def get_state():
        logging = transformers.logging
        return logging.get_verbosity(), logging.is_progress_bar_enabled()

    config = transformers.Dinov2Config(hidden_size=24, num_hidden_layers=4, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    load_pretrained_encoder(str(tmp_path), "main", "cpu")
    assert get_state() == (transformers.logging.WARNING, True)
    assert transformers.logging.set_tqdm_hook(None) is None
    # The attention function is registered only where it is used.
    assert ("segcore_matmul" in transformers.AttentionInterface()) == has_bfloat16("cpu")
