"""The ONNX Runtime back end: a shipped graph with weights from a model file, on the CPU."""

import json
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from threading import Lock

import numpy as np

# ONNX Runtime sends telemetry unless this variable is set while it loads. It is read only then.
_has_telemetry_setting = "ORT_DISABLE_TELEMETRY" in os.environ
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    import onnxruntime
finally:
    if not _has_telemetry_setting:
        del os.environ["ORT_DISABLE_TELEMETRY"]

GRAPHS = Path(__file__).parent / "graphs"

type Weights = dict[str, np.ndarray]

# The arena is released after an input with more values than the largest tile of `tile_size: auto`.
_MAX_RETAINED_INPUT_SIZE = 4 * 2048**2
_arena_lock = Lock()


@cache
def read_weight_shapes(graph: str) -> dict[str, tuple[int, ...]]:
    """Return the shape of each array in a network's state dict.

    Args:
        graph: A key of `spec.NETWORKS`.
    """
    shapes = json.loads((GRAPHS / "shapes.json").read_bytes())[graph]
    return {name: tuple(shape) for name, shape in shapes.items()}


@dataclass(frozen=True)
class OnnxBackend:
    """Implements `predictor.Backend`. The session is created on first use."""

    graph: str
    weights: Weights  # float32

    def run_batch(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Return the outputs for `inputs`, which is one float32 array with a batch axis."""
        (batch,) = inputs
        options = onnxruntime.RunOptions()
        if batch.size > _MAX_RETAINED_INPUT_SIZE:
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        return self._session.run(None, {"input": batch}, options)

    def run_item(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Return the outputs for `inputs`, which is one float32 array without a batch axis."""
        return [output[0] for output in self.run_batch(*(array[None] for array in inputs))]

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        with _arena_lock:
            _register_shared_arena()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # rounding would otherwise depend on the core count
        options.enable_mem_pattern = False  # it allocates another block for each input shape
        options.add_session_config_entry("session.use_env_allocators", "1")
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, self.weights.values()))
        options.add_external_initializers(list(self.weights), values)
        path = GRAPHS / f"{self.graph}.onnx"
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@cache
def _register_shared_arena() -> None:
    """Create one arena for all our sessions. Allocating for each tile would add 50% to its time.

    Other sessions in the process use it only if they set `session.use_env_allocators`.
    """
    allocator_type = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", allocator_type, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, None)
