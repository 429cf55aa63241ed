"""Device selection. PyTorch is imported only when a function needs it."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from segcore.core.errors import UsageError

MAX_BATCH_SIZE = 8  # items in a GPU batch
# The device files of NVIDIA's driver, of WSL 2, of Jetson boards and of AMD's ROCm.
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap", "/dev/kfd")


@cache
def resolve_device(requested: str) -> str:
    """Convert the setting `device` to a device that works.

    Args:
        requested: "cpu", "cuda", or "auto" for a GPU if one works.

    Returns:
        "cpu" or "cuda".

    Raises:
        UsageError: If `requested` is "cuda" and no GPU works.
    """
    if requested == "cpu" or (requested == "auto" and not has_gpu_driver()):
        return "cpu"
    error = _probe_gpu()
    if error is None:
        return "cuda"
    if requested == "auto":
        return "cpu"
    raise UsageError(f"device is cuda, but no GPU works: {error}. Set it to auto.")


def has_gpu_driver() -> bool:
    """Return whether the machine exposes a GPU driver. This takes microseconds."""
    if sys.platform == "win32":
        return shutil.which("nvidia-smi") is not None
    return any(Path(path).exists() for path in _GPU_DEVICE_FILES)


def describe_device(device: str) -> str:
    """Return a device's name for use in a message, such as "the GPU (NVIDIA H100)".

    Args:
        device: A result of `resolve_device`.
    """
    return "the CPU" if device == "cpu" else f"the GPU ({_import_torch().cuda.get_device_name()})"


def has_bfloat16(device: str) -> bool:
    """Return whether a device has bfloat16 instructions, which at least double its speed.

    Args:
        device: A result of `resolve_device`.
    """
    torch = _import_torch()
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Run PyTorch on one thread, so that its outputs do not depend on the core count.

    It also prevents a deadlock in forked workers, which inherit OpenMP's thread pool but not its
    threads.
    """
    torch = _import_torch()
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _probe_gpu() -> str | None:
    """Return why the GPU is unusable, or None if it works."""
    if not find_spec("torch"):
        return "PyTorch is not installed"
    torch = _import_torch()
    try:
        # PyTorch also lists GPUs that its build has no kernels for, so run an operation.
        ones = torch.ones((1, 1, 4, 4), device="cuda")
        torch.nn.functional.conv2d(ones, ones).item()
    except (AssertionError, RuntimeError) as error:
        return str(error).partition("\n")[0].rstrip(".")
    return None


def _import_torch() -> ModuleType:
    # An import statement would put PyTorch's version in the cache key of every model-based stage.
    return import_module("torch")
