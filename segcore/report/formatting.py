"""Format numbers for display. A missing or non-finite value becomes a dash."""

import json
from typing import Any

import numpy as np

UNIT_SYMBOLS = {"um": "µm", "m": "m", "px": "px"}  # by column suffix, physical units first
MISSING_VALUE = "–"


def is_finite_number(value: Any) -> bool:
    """Check for a finite number.

    Args:
        value: Any table cell, including None and NaN.
    """
    return isinstance(value, int | float | np.number) and bool(np.isfinite(value))


def format_fixed(value: Any, decimals: int = 3) -> str:
    """Format a number in fixed-point notation, with thousands separators.

    Args:
        value: The number.
        decimals: The number of decimal places.
    """
    if not is_finite_number(value):
        return MISSING_VALUE
    return f"{value:z,.{decimals}f}".replace("-", "−")


def format_significant(value: Any) -> str:
    """Format a number with three significant digits, or with all of its integer digits.

    Args:
        value: The number.
    """
    if not is_finite_number(value) or abs(value) >= 999.5:
        return format_fixed(value, 0)
    return f"{value:z.3g}".replace("-", "−")


def format_percent(fraction: Any) -> str:
    """Format a fraction as a percentage, with one decimal below 10%.

    Args:
        fraction: The value, where 1 is 100%.
    """
    if not is_finite_number(fraction):
        return MISSING_VALUE
    decimals = 1 if 0 < fraction < 0.0995 else 0
    return f"{format_fixed(100 * fraction, decimals)}%"


def format_duration(seconds: float) -> str:
    """Format a duration, in milliseconds below one second.

    Args:
        seconds: The duration in seconds.
    """
    if not is_finite_number(seconds):
        return MISSING_VALUE
    return f"{1000 * seconds:.0f} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"


def format_count(count: float, noun: str) -> str:
    """Format a count with its noun, such as "1 class" or "2 classes".

    Args:
        count: The number of items.
        noun: A singular noun with a regular plural.
    """
    if count != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{format_significant(count)} {noun}"


def format_setting(value: Any) -> str:
    """Format a setting as JSON, or unquoted if it is a string.

    Args:
        value: A JSON-serialisable value.
    """
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
