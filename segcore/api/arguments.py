"""The types of the API's arguments."""

from collections.abc import Callable
from os import PathLike, process_cpu_count
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from segcore.core.errors import UsageError

if TYPE_CHECKING:
    import PIL.Image
    import xarray

type PathOrArray = str | PathLike[str] | np.ndarray
type ImageArgument = PathOrArray | PIL.Image.Image | xarray.DataArray
type Cores = int | Literal["all"]
type ProgressCallback = Callable[[int, int], object]  # called with (completed, total)


def convert_labels_argument(labels: PathOrArray) -> Path | np.ndarray:
    """Return `labels`, a file name or anything array-like, as a `Path` or an array."""
    if isinstance(labels, str | PathLike):
        return Path(labels).expanduser()
    return np.asanyarray(labels)


def resolve_core_count(cores: Cores) -> int:
    """Return the number of threads for `cores`, a positive integer or "all"."""
    if cores == "all":
        return process_cpu_count() or 1
    if isinstance(cores, bool) or not isinstance(cores, int | np.integer) or cores < 1:
        raise UsageError(f'cores cannot be {cores!r}: it should be a positive integer or "all".')
    return int(cores)
