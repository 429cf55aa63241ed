"""The PyTorch back end: one item at a time on the CPU, or batches on a GPU."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pkgutil import resolve_name
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import nn

from segcore.models.architectures.modules import load_weights
from segcore.models.devices import MAX_BATCH_SIZE, limit_torch_threads
from segcore.models.onnx_runtime import Weights
from segcore.models.spec import NetworkDefinition

_MAX_BATCH_VALUES = 2**23  # in all inputs of a batch, so that large items fit a small GPU


@limit_torch_threads()
def build_module(network: NetworkDefinition, weights: Weights | None = None) -> nn.Module:
    """Instantiate a network for inference, without advancing PyTorch's random generator.

    Args:
        network: The definition of the network.
        weights: Its state dict, or None for a random initialisation.
    """
    module_class = resolve_name(f"segcore.models.architectures.{network.module_class}")
    with torch.random.fork_rng(devices=[]):
        module = module_class(*network.arguments)
    if weights is not None:
        load_weights(module, weights)
    return module.eval()


@dataclass(frozen=True)
class TorchBackend:
    """Implements `predictor.Backend`."""

    module: nn.Module
    device: str  # "cpu" or "cuda"

    def run_batch(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Return the float32 outputs for `inputs`. All have the batch as their first axis."""
        return _run_module(self.module, inputs, self.device)

    def run_item(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Return the float32 outputs for `inputs`. None has a batch axis."""
        if self.device == "cpu":
            return _run_items(self.module, [inputs], self.device)[0]
        return _gpu_batcher.run_item(self.module, inputs)


@dataclass(eq=False)
class _Request:
    module: nn.Module
    inputs: Sequence[np.ndarray]
    outputs: Future[list[np.ndarray]] = field(default_factory=Future)

    @property
    def batch_key(self) -> tuple[Any, ...]:
        """Requests with equal keys can share a batch."""
        return self.module, *((array.shape, array.dtype) for array in self.inputs)


class GpuBatcher:
    """Shares a device among threads. The thread that holds it also runs pending requests.

    A GPU selects its kernels, and so its rounding, by the shape of the batch. The batch size
    therefore depends only on the item's shape, and an incomplete batch is padded with copies.

    Args:
        device: The PyTorch device.
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._device_lock = Lock()
        self._pending: list[_Request] = []

    def run_item(self, module: nn.Module, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Run one item as part of a batch, and wait for its outputs.

        Args:
            module: The network.
            inputs: An array without a batch axis for each input of `module`.

        Returns:
            A float32 array without a batch axis for each output.
        """
        request = _Request(module, inputs)
        self._pending.append(request)
        with self._device_lock:
            if not request.outputs.done():
                self._run_batch_with(request)
        return request.outputs.result()

    def _run_batch_with(self, first: _Request) -> None:
        value_count = sum(array.size for array in first.inputs)
        batch_size = min(max(_MAX_BATCH_VALUES // value_count, 1), MAX_BATCH_SIZE)
        self._pending.remove(first)
        compatible = [request for request in self._pending if request.batch_key == first.batch_key]
        batch = [first, *compatible[: batch_size - 1]]
        items = [request.inputs for request in batch] + [first.inputs] * (batch_size - len(batch))
        # If this raises, the other requests stay pending and their own threads retry them.
        outputs = _run_items(first.module, items, self._device)
        for request in batch[1:]:
            self._pending.remove(request)
        for request, output in zip(batch, outputs, strict=False):
            request.outputs.set_result(output)


_gpu_batcher = GpuBatcher("cuda")


def _run_items(
    module: nn.Module, items: Sequence[Sequence[np.ndarray]], device: str
) -> list[list[np.ndarray]]:
    """Stack the items' inputs, run them as one batch, and return each item's outputs."""
    inputs = [np.stack(arrays) for arrays in zip(*items, strict=True)]
    return [list(arrays) for arrays in zip(*_run_module(module, inputs, device), strict=True)]


@limit_torch_threads()
def _run_module(module: nn.Module, inputs: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
    module.to(device)
    tensors = [torch.from_numpy(array).to(device) for array in inputs]
    with torch.inference_mode():
        outputs = module(*tensors)
        if isinstance(outputs, torch.Tensor):
            outputs = [outputs]
        return [output.float().cpu().numpy() for output in outputs]
