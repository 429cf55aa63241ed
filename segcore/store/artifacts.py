"""One HDF5 file per artifact: the fields of a step's result, and their provenance.

A photo's artifacts are so small that h5py's high-level interface would take a quarter of the run
time, so this module uses the low-level one. Corruption is detected by the checksums of HDF5's
object headers, which contain the small arrays, and by those of the deflate streams.
"""

import json
import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from h5py import h5a, h5d, h5f, h5g, h5p, h5s, h5t, h5z
from imagecodecs import deflate_decode, deflate_encode

from segcore.store.files import write_atomically

FORMAT = 1
_MAX_COMPACT_BYTES = 4095  # a larger array is deflated

type Fields = dict[str, Any]  # arrays, JSON values, and nested dictionaries of those


@dataclass(frozen=True)
class Artifact:
    """A step's result, as plain data."""

    fields: Fields
    origin: dict[str, Any]  # its type, and the function, settings, parents and seconds that made it


def write_artifact(path: Path, temporary_directory: Path, artifact: Artifact) -> None:
    """Write an artifact atomically.

    Args:
        path: The HDF5 file.
        temporary_directory: An existing directory on the same file system.
        artifact: The content.
    """
    # Built in memory: HDF5 handles a full disk badly, and its locks fail on NFS and Lustre.
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fapl_core(backing_store=False)
    access.set_libver_bounds(h5f.LIBVER_V110, h5f.LIBVER_LATEST)  # whose headers have checksums
    with closing(h5f.create(os.urandom(8).hex().encode(), fapl=access)) as file:
        _write_attribute(file, b"format", np.array(FORMAT))
        _write_attribute(file, b"origin", np.array(json.dumps(artifact.origin), "S"))
        _write_group(file, "data", artifact.fields)
        h5f.flush(file)
        content = file.get_file_image()
    with write_atomically(path, temporary_directory) as temporary_path:
        temporary_path.write_bytes(content)


def read_artifact(path: Path) -> Artifact | None:
    """Read an artifact. HDF5 skips the user block that earlier releases wrote.

    Args:
        path: The HDF5 file.

    Returns:
        The artifact, or None if the file is missing, corrupt or in another format.
    """
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fapl_core(backing_store=False)  # takes no file lock
    try:
        access.set_file_image(path.read_bytes())
        with closing(h5f.open(os.urandom(8).hex().encode(), h5f.ACC_RDONLY, access)) as file:
            version = np.empty((), np.int64)
            h5a.open(file, b"format").read(version, h5t.NATIVE_INT64)
            if version != FORMAT:
                return None
            return Artifact(_read_group(file, "data"), _read_json_attribute(file, b"origin"))
    except OSError, KeyError, ValueError, RuntimeError:
        return None


def _write_group(parent: h5g.GroupID, group_name: str, fields: Fields) -> None:
    group = h5g.create(parent, group_name.encode())
    values, dtypes = {}, {}
    for name, value in fields.items():
        if isinstance(value, dict):
            _write_group(group, name, value)
        elif isinstance(value, np.ndarray):
            _write_array(group, name, value)
            dtypes[name] = value.dtype.str
        else:
            values[name] = value.item() if isinstance(value, np.generic) else value
    index = {"order": list(fields), "values": values, "types": dtypes}
    _write_attribute(group, b"index", np.array(json.dumps(index), "S"))


def _write_attribute(owner: h5g.GroupID, name: bytes, value: np.ndarray) -> None:
    h5a.create(owner, name, h5t.py_create(value.dtype), h5s.create(h5s.SCALAR)).write(value)


def _write_array(group: h5g.GroupID, name: str, array: np.ndarray) -> None:
    """Non-negative integers are stored in the smallest dtype that holds them."""
    is_unsigned = array.dtype.kind == "i" and array.size and array.min() >= 0
    array = np.asarray(array, np.min_scalar_type(array.max()) if is_unsigned else None, order="C")
    file_type, space = h5t.py_create(array.dtype, logical=True), h5s.create_simple(array.shape)
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)
    if array.nbytes <= _MAX_COMPACT_BYTES:
        properties.set_layout(h5d.COMPACT)
        dataset = h5d.create(group, name.encode(), file_type, space, properties)
        dataset.write(h5s.ALL, h5s.ALL, array)
    else:
        properties.set_chunk(array.shape)
        properties.set_deflate(1)
        dataset = h5d.create(group, name.encode(), file_type, space, properties)
        # libdeflate is several times as fast as HDF5's own filter.
        dataset.write_direct_chunk((0,) * array.ndim, bytes(deflate_encode(array.tobytes(), 1)))


def _read_group(parent: h5g.GroupID, group_name: str) -> Fields:
    group = h5g.open(parent, group_name.encode())
    index = _read_json_attribute(group, b"index")
    fields = index["values"]
    for name, dtype in index["types"].items():
        fields[name] = _read_array(group, name).astype(dtype, copy=False)
    return {
        name: fields[name] if name in fields else _read_group(group, name)
        for name in index["order"]
    }


def _read_json_attribute(owner: h5g.GroupID, name: bytes) -> Any:
    attribute = h5a.open(owner, name)
    file_type = attribute.get_type()
    text = np.empty((), f"S{file_type.get_size()}")
    attribute.read(text, file_type)
    return json.loads(text.item())


def _read_array(group: h5g.GroupID, name: str) -> np.ndarray:
    dataset = h5d.open(group, name.encode())
    file_type = dataset.get_type()
    array = np.empty(dataset.shape, file_type.dtype)
    if array.nbytes > _MAX_COMPACT_BYTES and _is_one_deflated_chunk(dataset, array.shape):
        _, chunk = dataset.read_direct_chunk((0,) * array.ndim)
        deflate_decode(chunk, out=array.reshape(-1).view(np.uint8).data)
    else:
        dataset.read(h5s.ALL, h5s.ALL, array, file_type)
    return array


def _is_one_deflated_chunk(dataset: h5d.DatasetID, shape: tuple[int, ...]) -> bool:
    """Whether the dataset has the layout of `_write_array`, which libdeflate can decode."""
    properties = dataset.get_create_plist()
    filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    return filters == [h5z.FILTER_DEFLATE] and properties.get_chunk() == shape
