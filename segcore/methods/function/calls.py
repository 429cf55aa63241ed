"""Importing a user's function, calling it, and validating the labels that it returns."""

import copy
import pkgutil
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import skimage.measure

from segcore.core.bands import Band, resolve_bands
from segcore.core.errors import DataError, UsageError, UserFunctionError
from segcore.core.raster import Raster
from segcore.pipeline.user_code import scan_user_code


@dataclass(frozen=True)
class UserFunction:
    """A user's function with its keyword arguments. Messages refer to it by `name`.

    It is called in `directory`, since the jobs of `segcore run` start in the output directory.
    """

    name: str
    function: Callable[..., Any]
    parameters: dict[str, Any]
    directory: str = "."

    def compute_labels(self, pixels: np.ndarray) -> np.ndarray:
        """Call the function on copies of its arguments, which it may modify.

        Args:
            pixels: (height, width, bands). A single band is passed as (height, width).

        Returns:
            (height, width) int32 labels in the order of the returned values. Only 0 becomes 0.
            The connected components of a boolean mask are labelled.

        Raises:
            UserFunctionError: The function raised an exception.
            DataError: Its result is not an array of non-negative integers of that shape.
        """
        image = np.array(pixels[..., 0] if pixels.shape[2] == 1 else pixels, order="C")
        try:
            with chdir(self.directory):
                result = self.function(image, **copy.deepcopy(self.parameters))
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise UserFunctionError(f"{self.name} raised {self._describe(error)}") from error
        if not hasattr(result, "shape"):
            found = "None" if result is None else f"a {type(result).__name__}"
            raise DataError(f"{self.name} returned {found}; expected an array of labels")
        labels = np.asarray(result)
        if labels.shape != pixels.shape[:2]:
            raise DataError(
                f"{self.name} returned shape {labels.shape}; expected the image's (height, width), "
                f"{pixels.shape[:2]}"
            )
        if labels.dtype == bool:
            return skimage.measure.label(labels).astype(np.int32)
        if labels.dtype.kind not in "iuf":
            raise DataError(f"{self.name} returned dtype {labels.dtype}; expected integers")
        values = np.unique(labels)
        if len(invalid := values[~np.isfinite(values) | (values < 0) | (values != values.round())]):
            raise DataError(
                f"{self.name} returned the label {invalid[0]:g}; expected non-negative integers"
            )
        return np.searchsorted(values, labels).astype(np.int32) + np.int32(values[0] != 0)

    def _describe(self, error: BaseException) -> str:
        """Format an exception, with the last line that it passed in the function's own file."""
        frames = traceback.extract_tb(error.__traceback__)[1:]
        locations = [
            f" ({Path(frame.filename).name}, line {frame.lineno})"
            for frame in frames
            if frame.filename == frames[0].filename
        ]
        return f"{type(error).__name__}: {error}{''.join(locations[-1:])}"


def load_user_function(
    function: str | Callable[..., Any], parameters: dict[str, Any], directory: str, digest: str
) -> UserFunction:
    """Import a function and bind its parameters.

    Args:
        function: "module:name", or the function itself.
        parameters: Its keyword arguments.
        directory: The user's working directory, which is searched before `sys.path`.
        digest: The `UserCode.digest` in the cache key, which the imported code must still have.

    Raises:
        UsageError: The import fails, or the code has been edited since the run began.
    """
    if callable(function):
        return UserFunction(getattr(function, "__name__", repr(function)), function, parameters)
    imported = _import_function(function, directory, digest)
    return UserFunction(function, imported, parameters, directory)


def select_bands(raster: Raster, bands: Sequence[Band] | None) -> np.ndarray:
    """Return the pixels that the setting `bands` selects.

    Args:
        raster: The image.
        bands: Band numbers from 1 or names, or None for all.

    Returns:
        (height, width, bands) in the file's dtype.
    """
    if not bands:
        return raster.pixels
    return raster.pixels[..., np.subtract(resolve_bands(raster, bands), 1)]


@cache
def _import_function(name: str, directory: str, digest: str) -> Callable[..., Any]:
    if scan_user_code(name, directory).digest != digest:
        raise UsageError(f"The code of {name} has changed since the run began. Run again.")
    if directory not in sys.path:
        sys.path.insert(0, directory)
    try:
        with chdir(directory):
            function = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"function: importing {name} raised {cause}") from error
    if not callable(function):
        raise UsageError(f"function: {name} is a {type(function).__name__}, and not a function.")
    return function
