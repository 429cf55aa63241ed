import pytest

from segcore.core.units import parse_length, to_micrometres, to_seconds


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        *[("Å", 1e-4), ("\\u00B5m", 1), ("Microns", 1), ("millimetres", 1000), ("thou", 25.4)],
        *[("in", 25_400), ("inches", 25_400), ("ft", 12 * 25_400), ("mi", 63_360 * 25_400)],
        *[("pixel", None), ("reference frame", None), ("ms", None), (None, None)],
    ],
)
def test_length_units(unit, expected):
    assert to_micrometres("1", unit) == expected


@pytest.mark.parametrize(
    ("unit", "expected"), [("ns", 2e-9), ("ms", 2e-3), ("hrs", 7200), ("d", 172_800), ("m", None)]
)
def test_time_units(unit, expected):
    assert to_seconds(2, unit) == expected


@pytest.mark.parametrize("text", ["0.5", "um", "0 um", "-1 um", "1e999 um", "1 s"])
def test_parse_length_rejects_invalid_text(text):
    with pytest.raises(ValueError, match="length with its unit"):
        parse_length(text)
