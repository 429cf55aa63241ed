"""The part of a cache key that all images share: settings, code, libraries, device and parents.

`StepCache.compute_key` adds the image's files and the readers of their formats.
"""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from segcore.core.errors import UsageError
from segcore.models.devices import has_gpu_driver
from segcore.pipeline.code_digests import (
    READER_MODULES,
    get_library_versions,
    hash_code,
    list_dependencies,
)
from segcore.pipeline.steps import Dependencies, Device, Editable, Step, Unkeyed
from segcore.store.files import hash_file, hash_json

CPU_INFO_FILE = Path("/proc/cpuinfo")


@cache
def compute_signature(step: Step, include_unkeyed: bool = False) -> str:
    """Compute a digest that changes whenever a step could give another result for the same files.

    Args:
        step: The step.
        include_unkeyed: Whether it also changes whenever the step could fail differently.

    Raises:
        UsageError: A file among the arguments does not exist.
    """
    if isinstance(step, Editable) and not include_unkeyed:
        return compute_signature(step.template)
    arguments = {
        name: _get_key_value(value, include_unkeyed) for name, value in step.arguments.items()
    }
    if isinstance(step, Editable):
        arguments["source"] = step.name
    code = hash_code(step.function.module) if step.function else type(step).__name__
    return hash_json([step.stage, str(step.function), code, arguments])


def hash_readers() -> dict[str, str]:
    """Return the digest of each file format's reader and its libraries, by format name."""
    return {file_format: hash_code(module) for file_format, module in READER_MODULES.items()}


def list_library_versions(steps: list[Step]) -> dict[str, str]:
    """Return the version of each library that `steps` or any reader can use, in name order."""
    modules = {step.function.module for step in steps if step.function}
    versions: dict[str, str] = {}
    for module in modules.union(READER_MODULES.values()):
        versions |= list_dependencies(module)
    for step in steps:
        for library in step.dependencies.libraries:
            versions |= get_library_versions(library)
    return {name: versions[name] for name in sorted(versions) if not name.startswith("segcore")}


def identify_hardware(device: Device) -> str:
    """Name the hardware that `device` selects, without importing PyTorch, which takes seconds.

    Returns:
        "cuda"; "cpu bfloat16" for a processor on which PyTorch computes in bfloat16; or "cpu".
    """
    has_local_gpu = (
        has_gpu_driver() and os.environ.get("CUDA_VISIBLE_DEVICES") != "" and find_spec("torch")
    )
    has_gpu = has_local_gpu or device.has_cluster_gpu
    if device.value == "cuda" or (device.value == "auto" and has_gpu):
        return "cuda"
    has_bfloat16 = CPU_INFO_FILE.exists() and b"avx512_bf16" in CPU_INFO_FILE.read_bytes()
    return "cpu bfloat16" if device.uses_bfloat16 and has_bfloat16 else "cpu"


def _get_key_value(value: Any, include_unkeyed: bool) -> Any:
    """Return the JSON value that represents an argument in the signature."""
    match value:
        case Step():
            return compute_signature(value, include_unkeyed)
        case Unkeyed():
            return value.value if include_unkeyed else None
        case Device():
            return [identify_hardware(value), value.value if include_unkeyed else None]
        case Dependencies():
            return [
                sorted([path.name, _get_key_value(path, include_unkeyed)] for path in value.files),
                [hash_code(function.module) for function in value.functions],
                [get_library_versions(library) for library in value.libraries],
            ]
        case Path():
            if not value.is_file():
                raise UsageError(
                    f"The file {value} does not exist. Check the setting that names it."
                )
            return hash_file(value)
    return value
