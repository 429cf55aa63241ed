"""Image readers. Each opens one file format, through its library, as a `StoredImage`."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_instruments_extra(format_name: str) -> Iterator[None]:
    """Add installation instructions to an `ImportError` for an optional reader library.

    The error is not converted to a `DataError`, so that a later run retries the file.

    Args:
        format_name: The format that needs the library, for the message.
    """
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{format_name} files need the `instruments` extra. In segcore's clone, run "
            "`make install EXTRAS=instruments` or `pip install '.[instruments]'`."
        ) from error
