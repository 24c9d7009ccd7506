"""Durations and timestamps as Kubernetes writes them. Inside, both are seconds."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

Clock = Callable[[], float]
"""Gives the time. The controller takes one, so that tests can set it."""

_FIRST, _LAST = -62_135_596_800, 253_402_300_799
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h)"


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `2m` or `1h30m`. Only 0 may go without a unit."""
    text = text.strip()
    if text != "0" and not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{text!r} is not a duration (write it like 90s, 2m or 1h30m)")
    return sum((float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)), 0.0)


def parse_age(text: str) -> float:
    """A duration that may also have weeks and days, as in `7d` or `1w12h`."""
    hours = re.sub(
        r"([0-9]{1,5}(?:\.[0-9]+)?)([wd])", lambda n: f"{float(n[1]) * (168 if n[2] == 'w' else 24):f}h", text
    )
    try:
        return parse_duration(hours)
    except ValueError:
        raise ValueError(f"{text!r} is not a duration (write it like 30d, 12h or 1h30m)") from None


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if n) or "0s"


def parse_time(text: str) -> float:
    try:
        # Go has a year 0, and Python has not.
        moment = datetime.fromisoformat(re.sub("^0000-", "0004-", text.strip().upper()))
    except ValueError:
        raise ValueError(f"{text!r} is not a time (write it like 2026-01-31T12:00:00Z)") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def time_or_none(text: str) -> float | None:
    """For a timestamp that may be absent or wrong, and then says nothing."""
    try:
        return parse_time(text) if text else None
    except ValueError:
        return None


def format_time(seconds: float) -> str:
    """A time before year 1 or after year 9999 is written as the first or last that there is."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=math.floor(min(max(seconds, _FIRST), _LAST)))
    return moment.isoformat().replace("+00:00", "Z")
