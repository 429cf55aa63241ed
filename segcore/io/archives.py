"""Reading `.npz` archives without pickles, the format of model and classifier files."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from segcore.core.errors import UsageError


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read all arrays of an archive, by name.

    Args:
        path: An `.npz` file. Pickled objects raise `ValueError`.
    """
    return dict(np.lib.npyio.NpzFile(BytesIO(path.read_bytes()), allow_pickle=False))


@contextmanager
def wrap_archive_errors(path: Path, file_type: str, corrupt_message: str) -> Iterator[None]:
    """Convert the errors of reading an archive to `UsageError`.

    Args:
        path: The archive.
        file_type: Names it in the message for an `OSError`, such as "model".
        corrupt_message: The message for a corrupt archive, or for missing or invalid arrays.
    """
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read the {file_type} {path}: {error.strerror}.") from None
    except ValueError, LookupError, TypeError, EOFError, BadZipFile, ZlibError:
        raise UsageError(corrupt_message) from None
