"""Conversion of lengths to micrometres and of durations to seconds."""

import math
import re
from typing import Any


def _index_by_unit_name(names_by_factor: dict[float, str]) -> dict[str, float]:
    return {name: factor for factor, names in names_by_factor.items() for name in names.split()}


# ImageJ writes non-ASCII characters as literal \uXXXX escapes.
_MICROMETRES_PER_UNIT = _index_by_unit_name(
    {
        1e-9: "fm femtometer",
        1e-6: "pm picometer",
        1e-4: "å a angstrom ångström \\u00c5",
        1e-3: "nm nanometer",
        1: "um µm μm \\u00b5m micron micrometer",
        25.4: "thou",
        1e3: "mm millimeter",
        1e4: "cm centimeter",
        25_400: "in inch inches",
        1e5: "dm decimeter",
        304_800: "ft foot feet",
        914_400: "yd yard",
        1e6: "m meter",
        1e7: "dam decameter",
        1e8: "hm hectometer",
        1e9: "km kilometer",
        1_609_344_000: "mi mile",
    }
)
_SECONDS_PER_UNIT = _index_by_unit_name(
    {
        1e-15: "fs femtosecond",
        1e-12: "ps picosecond",
        1e-9: "ns nanosecond",
        1e-6: "us µs μs \\u00b5s microsecond",
        1e-3: "ms msec millisecond",
        1e-2: "cs centisecond",
        1e-1: "ds decisecond",
        1: "s sec second",
        60: "min minute",
        3600: "h hr hour",
        86_400: "d day",
    }
)
_QUANTITY_PATTERN = re.compile(r"\s*([\d.]+(?:e[-+]?\d+)?)\s*(\S+)\s*", re.IGNORECASE)


def to_micrometres(length: Any, unit: Any) -> float | None:
    """Convert a length to µm.

    Args:
        length: A number or a numeric string.
        unit: The unit's symbol or name, in any letter case.

    Returns:
        The length in µm, or None unless it is positive and finite and `unit` is a length unit.
    """
    return _convert_quantity(length, unit, _MICROMETRES_PER_UNIT)


def to_seconds(duration: Any, unit: Any) -> float | None:
    """Convert a duration to seconds.

    Args:
        duration: A number or a numeric string.
        unit: The unit's symbol or name, in any letter case.

    Returns:
        The duration in seconds, or None unless it is positive and finite and `unit` is a time unit.
    """
    return _convert_quantity(duration, unit, _SECONDS_PER_UNIT)


def parse_pixel_size(height: Any, width: Any, unit: Any) -> tuple[float, float] | None:
    """Convert a pixel's height and width to µm.

    Args:
        height: The pixel height in `unit`. If it is missing or invalid, pixels are square.
        width: The pixel width in `unit`.
        unit: The unit's symbol or name.

    Returns:
        (height, width) in µm, or None if `width` or `unit` is invalid.
    """
    width_um = to_micrometres(width, unit)
    return (to_micrometres(height, unit) or width_um, width_um) if width_um else None


def parse_length(text: str) -> float:
    """Parse a length with its unit.

    Args:
        text: A string such as "0.65 um".

    Returns:
        The length in µm.

    Raises:
        ValueError: `text` is not a positive number followed by a length unit.
    """
    if (match := _QUANTITY_PATTERN.fullmatch(text)) and (length := to_micrometres(*match.groups())):
        return length
    raise ValueError('it should be a length with its unit, such as "0.65 um", "12 nm" or "0.3 m"')


def parse_duration(text: str) -> tuple[float, str]:
    """Parse a duration with its unit.

    Args:
        text: A string such as "5 minutes".

    Returns:
        The value and its unit, which is "min", "h" or "d" if that was typed, and otherwise "s".

    Raises:
        ValueError: `text` is not a positive number followed by a time unit.
    """
    if (match := _QUANTITY_PATTERN.fullmatch(text)) and (seconds := to_seconds(*match.groups())):
        for unit in ("min", "h", "d"):
            if to_seconds(1, match[2]) == _SECONDS_PER_UNIT[unit]:
                return float(match[1]), unit
        return seconds, "s"
    raise ValueError('it should be a duration with its unit, such as "5 min", "30 s" or "2 h"')


def _convert_quantity(value: Any, unit: Any, factors: dict[str, float]) -> float | None:
    name = str(unit).strip().lower().replace("metre", "meter")
    if name not in factors and len(name) > 2:  # "ms" is not the plural of "m"
        name = name.removesuffix("s")
    try:
        converted = float(value) * factors.get(name, 0)
    except TypeError, ValueError:
        return None
    return float(f"{converted:.12g}") if 0 < converted < math.inf else None
