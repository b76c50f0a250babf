import pytest

from benchlib.frames import numbers as n

CASES = [
    (n.number, 6380, "6,380"),
    (n.number, 1234.5678, "1,235"),
    (n.number, 0.74812, "0.748"),
    (n.number, -2.5, "−2.5"),
    (n.number, 0.0, "0"),
    (n.fixed, -0.001, "0.00"),
    (n.percent, 0.4607, "46.1%"),
    (n.percent, 0.0002, "<0.1%"),
    (n.percent, 0.9998, ">99.9%"),
    (n.percent, 1.0, "100%"),
    (n.seconds, 0.0843, "84 ms"),
    (n.seconds, 52.4, "52 s"),
    (n.seconds, 750, "12.5 min"),
    (n.dollars, 12.4, "$12.40"),
    (n.dollars, 0.00421, "$0.0042"),
    (n.size, 170_400_000, "170 MB"),
    (n.ratio, 0.748, "0.75×"),
    (n.change, 0.739, "−26%"),
    (n.change, 0.00001, "−100%"),
    (n.change, 1.074, "+7.4%"),
    (n.points, 0.042, "+4.2 pts"),
    (n.p_value, 0.0821, "0.082"),
]


@pytest.mark.parametrize(("shown_as", "value", "expected"), CASES)
def test_a_number_has_its_unit_and_no_false_digits(shown_as, value, expected):
    assert shown_as(value) == expected


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_missing_number_is_never_zero(missing):
    assert {shown_as(missing) for shown_as, _, _ in CASES} == {"—"}


def test_both_ends_of_an_interval_have_one_unit():
    assert n.span(1.64, 4.2, n.change) == "1.6× to 4.2×"
    assert n.span(0.5, 1.64, n.change) == "−50% to +64%"
