from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.times import format_duration, format_time, parse_duration, parse_time


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("2026-01-31t13:00:00.123456789+01:00", "2026-01-31T12:00:00Z"),
        ("2026-01-31T12:00:00z", "2026-01-31T12:00:00Z"),
        ("0001-01-01T00:00:00+10:00", "0001-01-01T00:00:00Z"),
        ("9999-12-31T23:59:59-10:00", "9999-12-31T23:59:59Z"),
    ],
)
def test_a_time_is_written_in_utc_within_the_years_that_there_are(text, written):
    assert format_time(parse_time(text)) == written


def test_year_zero_is_long_ago():
    assert parse_time("0000-02-29T00:00:00Z") < parse_time("0100-01-01T00:00:00Z")


@given(st.floats(allow_nan=False))
def test_any_time_can_be_written_and_read_back(seconds):
    assert format_time(parse_time(format_time(seconds))) == format_time(seconds)


@given(
    st.text("0123456789-:TZ+.hms ", max_size=30) | st.from_regex(r"\d{4}-0\d-1\dT1\d:00:00[+-]\d\d:00", fullmatch=True)
)
def test_any_text_is_refused_or_can_be_written(text):
    with suppress(ValueError):
        parse_duration(text)
        assert format_duration(parse_duration(text))[-1] in "hms"
    try:
        seconds = parse_time(text)
    except ValueError as error:
        assert "is not a time" in str(error)
    else:
        assert len(format_time(seconds)) == 20
