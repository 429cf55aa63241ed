"""The errors that reach users as a message without a traceback."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

MEMORY_ADVICE = (
    "use fewer cores, or lower `tile_size` (for learned, deep and objects; try 512) "
    "or `working_megapixels` (for the other methods)"
)
_MAX_LISTED_CHOICES = 40


class DataError(ValueError):
    """A file or array is invalid. The failure is permanent, so a rerun does not retry it."""


class ReadError(DataError):
    """A file cannot be decoded. It is raised by whichever step first reads the pixels."""


class StackError(DataError):
    """A method that takes one plane was given a stack."""


class UsageError(ValueError):
    """A setting, a directory or the installation is wrong. The message names the remedy."""


class UserFunctionError(Exception):
    """A user's function raised the exception that is its `__cause__`. A rerun retries it."""


class InvalidFilenameError(Exception):
    """The file system rejects the export path that is derived from an image's name."""


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Prefix the message of any `DataError` that the block raises.

    Args:
        prefix: Names the input at fault, such as an image's mask file.
    """
    try:
        yield
    except DataError as error:
        raise DataError(f"{prefix}: {error}") from error


def describe_error(error: Exception) -> str:
    """Format an exception for the `reason` column of failures.csv.

    Args:
        error: The exception that made an image fail.

    Returns:
        One line of text.
    """
    if isinstance(error, DataError | InvalidFilenameError | UserFunctionError):
        text = str(error)
    elif isinstance(error, MemoryError):
        text = f"out of memory; {MEMORY_ADVICE}"
    elif isinstance(error, OSError):
        text = error.strerror or str(error)
    else:
        text = f"unexpected {type(error).__name__}: {error} (the stage's log has the traceback)"
    return " ".join(text.split())


def format_names(names: Sequence[str], max_count: int = 5) -> str:
    """Format a list of names for a message.

    Args:
        names: The names, such as those of files.
        max_count: The number of names to list. The others are counted.

    Returns:
        Text such as "a, b and 3 more".
    """
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def format_unknown_name(category: str, name: object, choices: Iterable[str]) -> str:
    """Format the error message for a name that is not among the valid ones.

    Args:
        category: What the name refers to, such as "method".
        name: The rejected name.
        choices: The valid names.

    Returns:
        A message that suggests the closest choice or, if none is close, lists the choices.
    """
    by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=0.5):
        return f"Unknown {category} '{name}'. Did you mean '{by_lowercase[matches[0]]}'?"
    listed = list(by_lowercase.values())
    if len(listed) > _MAX_LISTED_CHOICES:
        listed[_MAX_LISTED_CHOICES:] = ["…"]
    return f"Unknown {category} '{name}'. Choose from {', '.join(listed)}."
