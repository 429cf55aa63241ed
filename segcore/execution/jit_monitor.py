"""Logging Numba's compilation, and excluding it from the measured time."""

import logging
import mmap
import threading
import time
from functools import cache

log = logging.getLogger(__name__)
_compile_seconds = [0.0]  # CPU seconds
_is_logged = mmap.mmap(-1, 1)  # shared with the workers


def get_cpu_seconds() -> float:
    """Return this worker's CPU seconds, excluding those spent loading and compiling kernels."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    return (time.process_time() if is_main_thread else time.thread_time()) - _compile_seconds[0]


@cache
def register_compile_listener() -> None:
    """Subscribe to Numba's compilation events, once for each process."""
    from numba.core import event

    class CompileListener(event.Listener):
        depth = 0

        def on_start(self, numba_event: event.Event) -> None:
            if numba_event.kind == "numba:compile" and not _is_logged[0]:
                _is_logged[0] = 1
                log.info("Compiling kernels, which only a first run does")
            _compile_seconds[0] -= 0 if self.depth else time.process_time()
            self.depth += 1

        def on_end(self, numba_event: event.Event) -> None:
            self.depth -= 1
            _compile_seconds[0] += 0 if self.depth else time.process_time()

    listener = CompileListener()
    for kind in ("numba:compiler_lock", "numba:compile"):
        event.register(kind, listener)
