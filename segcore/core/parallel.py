"""Thread parallelism over the windows or tiles of one image."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar

# Pool threads start from the default, so a nested `parallel_map` runs serially.
_thread_count = ContextVar("thread_count", default=1)


def set_thread_count(count: int) -> AbstractContextManager[object]:
    """Set how many threads `parallel_map` uses when it is called from this thread.

    Args:
        count: The number of threads. Values below 1 count as 1.

    Returns:
        A context manager that restores the previous count on exit.
    """
    return _thread_count.set(max(1, count))


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Apply a function to items on threads, with memory bounded by the thread count.

    Args:
        function: A thread-safe function of one item.
        items: The items.

    Yields:
        The results, in the order of `items`.
    """
    items = list(items)
    thread_count = min(_thread_count.get(), len(items))
    if thread_count <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=thread_count + 1)
