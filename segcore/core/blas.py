"""Limiting BLAS to one thread, since the rounding of a matrix product depends on the thread count.

OpenCV's filters give the same result on any number of threads, so its setting is not changed.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

import scipy.linalg  # noqa: F401  SciPy bundles its own BLAS, which must be loaded to be found
from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds
_lock, _active_limit = Lock(), ExitStack()
_caller_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the block.

    The limit is process-wide, so it is reference-counted: the first caller to enter sets it, and
    the last to exit restores the previous value.
    """
    global _caller_count
    with _lock:
        if _caller_count == 0:
            _active_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _caller_count += 1
    try:
        yield
    finally:
        with _lock:
            _caller_count -= 1
            if _caller_count == 0:
                _active_limit.close()
