import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.quantity import format_amount, thousandths, to_units


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [
        ("1", 1000),
        ("1500m", 1500),
        ("1k", 10**6),
        ("1e3", 10**6),
        ("1E3", 10**6),
        ("1E", 10**21),
        (".5", 500),
        ("5.", 5000),
        (" 1 ", 1000),
        (1.5, 1500),
        (0.1, 100),
        (2, 2000),
        ("0.1m", 1),
        ("1n", 1),
        ("1e102", 10**105),
        ("1e2147483647", 10**153),
        ("1e-2147483648", 1),
        ("0e999", 0),
        ("0" * 50 + "1." + "0" * 300 + "1", 1001),
        ("100u", 1),
        ("0.1Gi", 107374182400),
        ("16Ei", (2**63 - 1) * 1000),
    ],
)
def test_a_quantity_is_read_as_the_api_server_reads_it(quantity, expected):
    assert thousandths(quantity) == expected


@pytest.mark.parametrize(
    "text", ["1K", "1 Gi", "1e3m", "1_000", "NaN", "1ki", "1GB", "1e", "1e1.5", "", "Gi", "-1", "٣"]
)
def test_nonsense_is_an_error_and_never_a_zero(text):
    with pytest.raises(ValueError, match=r"is not a quantity|is negative"):
        thousandths(text)


def test_only_cpu_keeps_its_thousandths():
    assert to_units({"cpu": 1, "memory": 1001}) == {"cpu": 1, "memory": 2}


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [("cpu", 1500, "1.5"), ("cpu", 10_000, "10"), ("memory", 3 * 2**29, "1.5Gi"), ("nvidia.com/gpu", 2048, "2048")],
)
def test_amounts_are_written_for_people(resource, amount, text):
    assert format_amount(resource, amount) == text


@given(st.from_regex(r"[0-9]{1,45}(\.[0-9]{1,45})?e[+-]?[0-9]{1,2}", fullmatch=True))
def test_a_quantity_is_exact(text):
    assert thousandths(text) == math.ceil(Fraction(text) * 1000)


@given(st.text("0123456789.eE+-KMGim", max_size=30) | st.from_regex(r"[0-9]e-?[0-9]{1,30}", fullmatch=True))
def test_any_text_is_refused_or_gives_an_amount_that_can_be_shown(text):
    try:
        amount = thousandths(text)
    except ValueError as error:
        assert str(error).startswith(repr(text))
    else:
        assert float(format_amount("cpu", amount)) >= 0
