"""Durations and timestamps as Kubernetes writes them. Inside, both are seconds."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], float]
"""Gives the time. The controller takes one, so that tests can set it."""

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h)"


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `2m` or `1h30m`. Only 0 may go without a unit."""
    text = text.strip()
    if text != "0" and not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{text!r} is not a duration (write it like 90s, 2m or 1h30m)")
    return sum((float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)), 0.0)


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if n) or "0s"


def parse_time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is not a time (write it like 2026-01-31T12:00:00Z)") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
