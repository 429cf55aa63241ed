"""A writable directory for compiled kernels, without which `njit(cache=True)` raises on import."""

import atexit
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path


def ensure_kernel_cache() -> None:
    """Give Numba a temporary cache directory if none of its usual ones is writable."""
    if os.access(Path(__file__).parent, os.W_OK):
        return
    home_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    for directory in filter(None, (os.environ.get("NUMBA_CACHE_DIR"), f"{home_cache}/numba")):
        with suppress(OSError):
            Path(directory).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return
    os.environ["NUMBA_CACHE_DIR"] = temporary = tempfile.mkdtemp(prefix="segcore-kernels-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    if "numba" in sys.modules:
        sys.modules["numba"].config.reload_config()
