"""MATLAB file reader. Version 7.3 and later are HDF5."""

from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from segcore.core.errors import DataError
from segcore.io.readers.dispatch import wrap_decoder_errors


def is_matlab(source: object) -> TypeGuard[Path]:
    """Test for a MATLAB file by its suffix.

    Args:
        source: A path or an array.

    Returns:
        Whether `source` is a path that ends in `.mat`.
    """
    return isinstance(source, Path) and source.suffix.lower() == ".mat"


def read_variables(path: Path) -> dict[str, Any]:
    """Read all variables of a MATLAB file.

    Args:
        path: A `.mat` file of any version.

    Returns:
        Variables by name: matrices as arrays, cell arrays as lists and structs as dicts.
    """
    with path.open("rb") as file, wrap_decoder_errors("MATLAB", path):
        if not file.read(128).startswith(b"MATLAB 7.3"):
            from scipy.io import loadmat

            variables = loadmat(file).items()
            return {name: _convert_value(value) for name, value in variables if name[0] != "_"}
        import h5py

        def convert_node(node: Any) -> Any:
            if isinstance(node, h5py.Group):
                return {name: convert_node(node[name]) for name in node if name[0] != "#"}
            if h5py.check_ref_dtype(node.dtype):
                return [convert_node(node.file[reference]) for reference in node[()].ravel()]
            return node[()].T  # MATLAB is column-major

        with h5py.File(file, "r") as root:
            return convert_node(root)


def read_label_maps(path: Path) -> list[np.ndarray]:
    """Read Berkeley's `groundTruth`, HoVer-Net's `inst_map`, or the file's only matrix.

    Args:
        path: A `.mat` file.

    Returns:
        A (height, width) label map for each annotator.

    Raises:
        DataError: If the file has none of these layouts.
    """
    variables = read_variables(path)
    maps: list[Any]
    if isinstance(cells := variables.get("groundTruth"), list):
        maps = [cell.get("Segmentation") if isinstance(cell, dict) else cell for cell in cells]
    elif "inst_map" in variables:
        maps = [variables["inst_map"]]
    else:
        maps = [value for value in variables.values() if is_plane(value) and min(value.shape) > 1]
        maps = maps if len(maps) == 1 and "ucm2" not in variables else []
    if not maps or not all(map(is_plane, maps)):
        raise DataError(
            "the MATLAB file has no `groundTruth` in Berkeley's layout, no `inst_map`, "
            "and is not a single matrix of labels"
        )
    return maps


def is_plane(value: Any) -> bool:
    """Test for a matrix.

    Args:
        value: A variable from `read_variables`.

    Returns:
        Whether `value` is a non-empty, real, two-dimensional array.
    """
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "buif"
    return is_numeric and value.ndim == 2 and value.size > 0


def _convert_value(value: Any) -> Any:
    """Convert SciPy's record and object arrays to dicts and lists, recursively."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.names and value.size == 1:
        return {name: _convert_value(value[name].item()) for name in value.dtype.names}
    return [_convert_value(cell) for cell in value.ravel()] if value.dtype == object else value
