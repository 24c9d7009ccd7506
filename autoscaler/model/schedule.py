"""Weekly hours in a time zone, such as `Mon-Fri 08:00-19:00 Europe/Berlin`."""

import math
import re
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from autoscaler.model.spelling import similar

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = 24 * 60
_HOURS = re.compile(r"([0-9]{1,2}):([0-5][0-9])-([0-9]{1,2}):([0-5][0-9])")
_LONGEST = 200


class SchedulePeriod(NamedTuple):
    """One stretch of a schedule's hours, in seconds since 1970."""

    start: float
    end: float


ALWAYS = SchedulePeriod(-math.inf, math.inf)


class Schedule(NamedTuple):
    """The days on which the hours begin, with Monday as 0, and the hours as minutes from that day's midnight."""

    days: frozenset[int]
    start: int
    end: int
    zone: ZoneInfo

    def period(self, now: float) -> SchedulePeriod:
        """The one that `now` is in, or else the next. Those that touch are one."""
        if len(self.days) == len(_DAYS) and self.end - self.start == _DAY:
            return ALWAYS
        # Adding to an aware time moves its wall clock, so the hours keep their place when the clocks change.
        today = datetime.combine(datetime.fromtimestamp(now, self.zone).date(), time(), self.zone)
        periods: list[SchedulePeriod] = []
        for day in (today + timedelta(days=offset) for offset in range(-8, 16)):
            start, end = ((day + timedelta(minutes=minutes)).timestamp() for minutes in (self.start, self.end))
            if day.weekday() in self.days and start < end:
                periods.append(
                    SchedulePeriod(periods.pop().start if periods and periods[-1].end >= start else start, end)
                )
        return next(period for period in periods if now < period.end)


@lru_cache(maxsize=256)
def parse_schedule(text: str) -> Schedule:
    """Days, hours and zone. Without them it is every day, all day and UTC."""
    try:
        return _parse(text)
    except ValueError as error:
        raise ValueError(f"{error} (write it like Mon-Fri 08:00-19:00 Europe/Berlin)") from None


def _parse(text: str) -> Schedule:
    if len(text) > _LONGEST:
        raise ValueError(f"it is longer than {_LONGEST} characters")
    words = re.sub(r"\s*([-,])\s*", r"\1", re.sub("[–—]", "-", text)).split()
    if not words:
        raise ValueError("it is empty")
    days = None if words[0][0].isdigit() else _days(words.pop(0))
    start, end = _hours(words.pop(0)) if words and words[0][0].isdigit() else (0, _DAY)
    if words[1:]:
        raise ValueError(f"{' '.join(words)!r} is not one time zone; for other hours, add another reserve")
    return Schedule(days or frozenset(range(len(_DAYS))), start, end, _zone(words[0] if words else "UTC"))


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for span in text.strip(",").split(","):
        first, dash, last = span.partition("-")
        start, end = _day(first), _day(last if dash else first)
        days.update((start + step) % len(_DAYS) for step in range((end - start) % len(_DAYS) + 1))
    return frozenset(days)


def _day(word: str) -> int:
    for number, day in enumerate(_DAYS):
        if len(word) >= 3 and day.startswith(word.lower()):
            return number
    raise ValueError(f"{word!r} is not a day")


def _hours(text: str) -> tuple[int, int]:
    found = _HOURS.fullmatch(text)
    start, end = (int(found[i]) * 60 + int(found[i + 1]) for i in (1, 3)) if found else (_DAY, _DAY)
    if start >= _DAY or end > _DAY:
        raise ValueError(f"{text!r} is not a span of hours between 00:00 and 24:00")
    if start == end:
        raise ValueError(f"{text!r} begins as it ends; leave the hours out for the whole day")
    return start, end if start < end else end + _DAY


def _zone(name: str) -> ZoneInfo:
    # `localtime` would mean one thing on a laptop and another in the controller.
    zones = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if name.lower() in zones:
        return ZoneInfo(zones[name.lower()])
    zones |= {zone.rpartition("/")[2]: zones[zone] for zone in sorted(zones)}
    near = similar(name.lower(), zones, 1, 0.8)
    raise ValueError(f"{name!r} is not a time zone" + (f"; did you mean {zones[near[0]]}?" if near else ""))
