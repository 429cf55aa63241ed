import numpy as np
import pytest

from segcore.core.errors import DataError
from segcore.core.expressions import parse_expression

COLUMNS = {
    "area": np.array([10, 30, 200], np.uint8),
    "edge": np.array([0, 1, 0]),
    "mean_Alexa 488": np.array([2.0, 0.0, np.nan]),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("area > 20 and not edge", [False, False, True]),
        ("20 < area <= 30 or AREA == 10", [True, True, False]),
        ("-area * area", [-100, -900, -40_000]),
        ("area / `mean_Alexa 488`", [5, np.nan, np.nan]),
        ("(area > 5) + (area > 20) - edge", [1, 1, 2]),
        ("max(log10(area), 2) ** 2", [4, 4, np.log10(200) ** 2]),
        ("area / `mean_Alexa 488` > 1", [True, False, False]),
        ("area and `mean_Alexa 488`", [True, False, False]),
        ("not `mean_Alexa 488`", [False, True, True]),
        ("9 ** 9 ** 9 ** 9", np.nan),
    ],
)
def test_expression_is_evaluated_element_wise(text, expected):
    np.testing.assert_allclose(parse_expression(text).evaluate(COLUMNS, "column"), expected)


@pytest.mark.parametrize(
    "text",
    [
        *("area.sum()", "open('file')", "area[0]", "lambda: 1", "'a' * 9", "a = 1", "", "a in b"),
        *("area > 1 & edge", "area ^ 2", "max(area)", "-" * 900 + "1", "1+" * 999 + "1", "a\0"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_other_syntax_is_rejected_when_parsed(text):
    with pytest.raises(ValueError, match="expression"):
        parse_expression(text)


def test_nested_chained_comparisons_count_each_evaluation_of_an_operand():
    with pytest.raises(ValueError, match="too many terms"):
        parse_expression("0 < (" * 40 + "area" + ") < 1" * 40)


def test_unknown_name_lists_the_valid_ones():
    with pytest.raises(DataError, match="'aera'; the columns are area, edge, mean_Alexa 488"):
        parse_expression("aera > 1").evaluate(COLUMNS, "column")
