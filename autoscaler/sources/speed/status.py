"""Finds a job's status lines in its log, and the signs of a framework whose jobs do not survive a resize."""

import re
from contextlib import suppress
from typing import Annotated, NamedTuple

import msgspec

from autoscaler.model.observed.record import Count, Size
from autoscaler.model.times import parse_time
from autoscaler.sources.speed.formats import TRAINER_EPOCH
from autoscaler.sources.speed.lines import STAMP

_PREFIX = "autoscale: {"
_MOST_LINES, _LONGEST_LINE = 100, 16384
_FRAMEWORKS = {
    "Trainer": re.compile(rf"{TRAINER_EPOCH.pattern.pattern}|\*{{5}} Running training \*{{5}}"),
    "Lightning": re.compile(r"Epoch \d{1,9}: +\d{1,3}%\|[^\r\n]{0,400}?v_num=|TPU available: (?:False|True), using: "),
}


class StatusLine(msgspec.Struct, frozen=True):
    """What a job says of its training. Every field is optional, and others are ignored."""

    step: Count | None = None
    total_steps: Count | None = None
    samples: Annotated[float, msgspec.Meta(ge=0, lt=1e29)] | None = None
    workers: Size | None = None
    saved_step: Count | None = None
    sizes: tuple[Size, ...] | None = None
    takes_requests: bool | None = None
    live: bool | None = None
    ready: str | int | None = None


class Status(NamedTuple):
    """A status line, and the seconds since it was written."""

    age: float
    line: StatusLine


class StatusReader:
    """The status lines of the last read of one pod's log, so that each counts once."""

    def __init__(self) -> None:
        self._read: set[tuple[str, StatusLine]] = set()

    def read(self, text: str, now: float) -> list[Status]:
        """Those that are new, oldest first. One that is not valid is passed over, as any other output is."""
        found: dict[tuple[str, StatusLine], float] = {}
        for line in [line for line in text.split("\n") if _PREFIX in line][-_MOST_LINES:]:
            stamp, fields = STAMP.match(line), line[line.rindex(_PREFIX) + len(_PREFIX) - 1 :][:_LONGEST_LINE]
            with suppress(ValueError, RecursionError):
                status = msgspec.json.decode(fields, type=StatusLine, strict=False)
                found[stamp[1] if stamp else "", status] = max(now - parse_time(stamp[1]), 0) if stamp else 0
        before, self._read = self._read, set(found)
        return [Status(age, key[1]) for key, age in found.items() if key not in before]


def framework_in(text: str) -> str:
    return next((name for name, pattern in _FRAMEWORKS.items() if pattern.search(text)), "")
