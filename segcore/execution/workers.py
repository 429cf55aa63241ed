"""Worker pools in which a crashed process fails only its own task."""

import atexit
import ctypes
import gc
import logging
import multiprocessing
import os
import platform
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from segcore.core.errors import MEMORY_ADVICE

PROGRESS_INTERVAL = 5  # seconds

log = logging.getLogger(__name__)


def configure_process() -> None:
    """Tune a process that segcore owns. Call this before NumPy is imported."""
    # Workers are the parallelism, and threads within each would multiply it.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["VECLIB_MAXIMUM_THREADS"] = os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
    # The libraries make many long-lived objects, which the collector would scan repeatedly.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Once it has freed a block this large, glibc reuses smaller ones instead of mapping each again.
    bytes(30 * 2**20)


def trim_heap() -> None:
    """Release glibc's free heap pages, which would grow by hundreds of megabytes over tiles."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@dataclass(frozen=True)
class WorkerExit:
    """The outcome of a task whose worker ended."""

    exit_code: int

    def __str__(self) -> str:
        if self.exit_code >= 0:
            return f"its worker stopped with exit code {self.exit_code}"
        hint = f", most likely for lack of memory; {MEMORY_ADVICE}"
        hint = hint if self.exit_code == -signal.SIGKILL else ""
        return f"its worker was ended by {signal.Signals(-self.exit_code).name}{hint}"


def map_in_threads[Task, Outcome](
    function: Callable[[Task], Outcome], tasks: list[Task], threads: int
) -> Iterator[tuple[Task, Outcome | WorkerExit]]:
    """Run tasks that must share this process, such as those that use one GPU.

    Args:
        function: Called with each task.
        tasks: The tasks.
        threads: The number of threads.

    Yields:
        Each task and its outcome, in the order of `tasks`.
    """
    with ThreadPoolExecutor(threads) as pool:
        yield from zip(tasks, pool.map(function, tasks), strict=True)


def map_in_processes[Task, Outcome](
    function: Callable[[Task], Outcome], tasks: Iterable[Task], processes: int
) -> Iterator[tuple[Task, Outcome | WorkerExit]]:
    """Run tasks in forked workers. A worker that dies is replaced.

    Args:
        function: Called with each task. Its exceptions are raised in the caller.
        tasks: The tasks.
        processes: The maximum number of workers.

    Yields:
        Each task and its outcome, or a `WorkerExit`, in order of completion.
    """
    tasks = list(tasks)
    pending = list(reversed(range(len(tasks))))
    workers: dict[Any, Any] = {}  # processes, by connection
    busy: dict[Any, int] = {}  # task indices, by connection

    def serve_tasks(connection: Connection, inherited: list[Connection]) -> None:
        # With the parent's ends closed here, its death ends every worker.
        for end in inherited:
            end.close()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            while True:
                task = tasks[connection.recv()]
                try:
                    outcome: Any = function(task)
                except Exception as error:
                    outcome = error
                connection.send(outcome)
        except EOFError, ConnectionError:
            return

    def start_worker() -> Connection:
        parent_end, child_end = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        workers[parent_end] = fork.Process(
            target=serve_tasks, args=(child_end, [parent_end, *workers])
        )
        workers[parent_end].start()
        child_end.close()
        return parent_end

    try:
        while pending or busy:
            while pending and len(busy) < processes:
                idle = (end for end in workers if end not in busy and workers[end].is_alive())
                connection = next(idle, None) or start_worker()
                busy[connection] = pending.pop()
                connection.send(busy[connection])
            finished: list[Any] = wait(list(busy))
            for ready in finished:
                try:
                    outcome = ready.recv()
                except EOFError, ConnectionError:
                    workers[ready].join()
                    outcome = WorkerExit(workers.pop(ready).exitcode)
                if isinstance(outcome, Exception):
                    raise outcome
                yield tasks[busy.pop(ready)], outcome
    finally:
        for worker in workers.values():
            worker.kill()
            worker.join()


def log_progress[Outcome](
    results: Iterable[Outcome], title: str, total: int, unit: str, workers: int
) -> Iterator[Outcome]:
    """Log the progress of an iteration, with an estimate of the remaining time.

    Args:
        results: The items.
        title: The prefix of each message.
        total: The number of items.
        unit: Text that follows the count, such as " tiles".
        workers: The number of workers. The estimate omits their first tasks, which load kernels.

    Yields:
        The items of `results`.
    """
    start_time = last_log_time = time.monotonic()
    for done_count, result in enumerate(results, 1):
        yield result
        now = time.monotonic()
        if done_count == total:
            log.info("%s: %d of %d%s done", title, done_count, total, unit)
        elif done_count <= workers:
            start_time = last_log_time = now
        elif now - last_log_time > PROGRESS_INTERVAL and done_count >= 2 * workers:
            last_log_time = now
            remaining = (now - start_time) / (done_count - workers) * (total - done_count)
            log.info("%s: %d of %d%s, %.0f s left", title, done_count, total, unit, remaining)
