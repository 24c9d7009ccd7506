import pytest

from autoscaler.model.schedule import ALWAYS, parse_schedule
from autoscaler.model.times import format_time, parse_time

OFFICE = "Mon-Fri 08:00-19:00 Europe/Berlin"


@pytest.mark.parametrize(
    ("text", "now", "start", "end"),
    [
        (OFFICE, "2026-03-27T07:00", "2026-03-27T07:00", "2026-03-27T18:00"),
        # The clocks go forward over this weekend, and back over the next one here.
        (OFFICE, "2026-03-27T18:00", "2026-03-30T06:00", "2026-03-30T17:00"),
        (OFFICE, "2026-10-24T12:00", "2026-10-26T07:00", "2026-10-26T18:00"),
        ("Sat 22:00-06:00 Europe/Berlin", "2026-03-29T03:00", "2026-03-28T21:00", "2026-03-29T04:00"),
        ("Sat 22:00-06:00 Europe/Berlin", "2026-10-25T04:30", "2026-10-24T20:00", "2026-10-25T05:00"),
        ("02:30-03:15 Europe/Berlin", "2026-03-29T00:00", "2026-03-30T00:30", "2026-03-30T01:15"),
        ("Fri-Mon", "2026-03-29T12:00", "2026-03-27T00:00", "2026-03-31T00:00"),
        ("Mon 00:00-24:00 Pacific/Auckland", "2026-01-04T12:00", "2026-01-04T11:00", "2026-01-05T11:00"),
    ],
)
def test_hours_follow_their_zone_and_may_cross_midnight(text, now, start, end):
    assert [format_time(time)[:16] for time in parse_schedule(text).period(parse_time(now))] == [start, end]


def test_the_whole_week_has_no_start():
    assert parse_schedule("Mon-Sun").period(0) == ALWAYS


@pytest.mark.parametrize(
    "text", ["monday – FRIDAY  8:00 - 19:00 europe/berlin", "Mon, Tues, Wed-Fri\u00a008:00-19:00 Europe/Berlin"]
)
def test_it_is_read_as_people_type_it(text):
    assert parse_schedule(text) == parse_schedule(OFFICE)
