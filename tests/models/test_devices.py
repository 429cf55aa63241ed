import sys

import pytest

from segcore.core.errors import UsageError
from segcore.methods.model_based.settings import WEIGHTS_DIRECTORY
from segcore.models import devices, model
from segcore.models.model_file import read_model
from segcore.models.onnx_runtime import OnnxBackend

resolve_uncached = devices.resolve_device.__wrapped__


def test_auto_does_not_import_torch_without_a_gpu_driver(monkeypatch):
    monkeypatch.setattr(devices, "has_gpu_driver", lambda: False)
    monkeypatch.setattr(devices, "_import_torch", pytest.fail)
    assert resolve_uncached("auto") == "cpu"


def test_gpu_is_unusable_without_torch(monkeypatch):
    monkeypatch.setattr(devices, "has_gpu_driver", lambda: True)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert resolve_uncached("auto") == "cpu"
    with pytest.raises(UsageError, match="PyTorch is not installed"):
        resolve_uncached("cuda")


def test_gpu_that_fails_its_first_operation_is_not_used(monkeypatch):
    torch = pytest.importorskip("torch")

    def raise_cuda_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(devices, "has_gpu_driver", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    assert resolve_uncached("auto") == "cpu"
    with pytest.raises(UsageError, match="no GPU works: CUDA error: no kernel image"):
        resolve_uncached("cuda")


def test_small_network_uses_a_gpu_only_on_request(monkeypatch):
    requests = []
    monkeypatch.setattr(model, "resolve_device", lambda device: requests.append(device) or "cpu")
    learned = read_model(WEIGHTS_DIRECTORY / "learned.npz")
    assert isinstance(learned.get_network("auto").backend, OnnxBackend)
    learned.get_network("cuda")
    assert requests == ["cpu", "cuda"]
