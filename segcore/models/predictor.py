"""One interface to every network, on ONNX Runtime or on PyTorch."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol, Self

import numpy as np

from segcore.models.devices import resolve_device
from segcore.models.onnx_runtime import OnnxBackend, Weights
from segcore.models.spec import NETWORKS


class Backend(Protocol):
    """A network with its weights, on a device. Several threads may call it at once."""

    def run_batch(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Return the float32 outputs for `inputs`. All have the batch as their first axis."""

    def run_item(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Return the float32 outputs for `inputs`. None has a batch axis."""


@dataclass(frozen=True)
class Predictor:
    """Runs a network on NumPy arrays. Its outputs do not depend on the number of cores."""

    backend: Backend

    @classmethod
    def from_weights(cls, graph: str, weights: Weights, device: str = "cpu") -> Self:
        """Create a predictor that uses ONNX Runtime on the CPU, and PyTorch on a GPU.

        Args:
            graph: A key of `spec.NETWORKS`.
            weights: The float32 arrays of the network's state dict.
            device: "cpu", "cuda", or "auto" for a GPU if one works.
        """
        network = NETWORKS[graph]
        if resolve_device(device) == "cpu" and network.example_shape:
            return cls(OnnxBackend(graph, weights))
        return cls.from_module(_import_torch_backend().build_module(network, weights), device)

    @classmethod
    def from_module(cls, module: Any, device: str) -> Self:
        """Create a predictor for a network that has no ONNX graph, such as a pretrained encoder.

        Args:
            module: A `torch.nn.Module` that maps batched tensors to one tensor or a tuple.
            device: "cpu", "cuda", or "auto" for a GPU if one works.
        """
        return cls(_import_torch_backend().TorchBackend(module, resolve_device(device)))

    def predict_maps(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Run a convolutional network on one image. On a GPU, concurrent calls share a batch.

        Args:
            inputs: A (channels, height, width) float32 array for each input of the network.

        Returns:
            A float32 array for each output, without a batch axis.
        """
        return self.backend.run_item(*inputs)

    def predict_logits(self, features: np.ndarray) -> np.ndarray:
        """Run a scorer.

        Args:
            features: (rows, features) array.

        Returns:
            (rows,) float32 logits.
        """
        return self.backend.run_batch(np.asarray(features, np.float32))[0]


def compute_sigmoid(logits: np.ndarray, max_logit: float = 15) -> np.ndarray:
    """Convert logits to probabilities.

    `scipy.special.expit` takes twice as long, adds 60 ms to start-up, and rounds a sixth of all
    float32 values differently, which would move borders for existing models.

    Args:
        logits: An array of any shape.
        max_logit: The magnitude at which the logits are clipped.
    """
    return 1 / (1 + np.exp(-logits.clip(-max_logit, max_logit)))


def _import_torch_backend() -> ModuleType:
    # An import statement would put PyTorch's version in the cache key of every model-based stage.
    return import_module("segcore.models.torch_backend")
