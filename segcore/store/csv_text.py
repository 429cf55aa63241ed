"""Conventions for text in CSV files, so that spreadsheets display it unchanged."""

import re

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel decodes UTF-8 with the system's code page
FORMULA_START = r"^(?=[-=+@\t\r])"
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]+)?")  # 007 is text
# Text that already resembles an escaped formula is escaped too, so the escape is reversible.
_NEEDS_ESCAPE = re.compile(r"'*[-=+@\t\r]")


def escape_formula(text: str) -> str:
    """Prevent a spreadsheet from evaluating a cell.

    Args:
        text: The cell's text.

    Returns:
        The text, after an apostrophe if it starts like a formula.
    """
    return "'" + text if _NEEDS_ESCAPE.match(text) else text


def escape_metadata(text: str) -> str:
    """Return `escape_formula(text)`, unless `text` is a number such as -5."""
    return text if NUMBER.fullmatch(text) else escape_formula(text)


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`.

    Args:
        cell: The text as stored in the file.

    Returns:
        The original text. An apostrophe that is not an escape is kept.
    """
    return cell.removeprefix("'") if _NEEDS_ESCAPE.match(cell) else cell
