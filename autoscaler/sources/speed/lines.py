"""Reads numbers from the end of one pod's log. No text of the log leaves this module."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from autoscaler.model.times import parse_time
from autoscaler.sources.speed.formats import LineFormat

MOST_LINES = 64
_MOST_UPDATES = 3
_LONGEST_LINE = 800
_CLOCK_SPAN = 10
"""Seconds of a bar's clock, which shows whole ones, from which a rate is worked out."""
_NESTED = "\x1b[A"
"""Moves the cursor back up after a bar that is drawn below another, as an evaluation's is below the training's."""
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[-+][\d:]{5})) ")
_DECORATION = re.compile(r"\x1b\[[\d;?]{0,20}[A-Za-z]|^\[(?:rank|default)\d{1,6}\]: ?")


class LineSample(NamedTuple):
    """What one line gives."""

    format: LineFormat
    age: float
    """Seconds since it was written."""
    speed: float | None
    progress: float | None


class _Mark(NamedTuple):
    """A running total, and when it had that value."""

    at: float
    amount: float


class LogReader:
    """What was last read from one pod's log, so that a line counts once and totals can be subtracted."""

    def __init__(self, formats: Sequence[LineFormat], known: str = "") -> None:
        """`known` names the format that the job has been seen to print."""
        self._formats = formats
        self._seen = {line_format.after for line_format in formats if line_format.name == known}
        self._read: set[int] = set()
        """The hashes of the last read's lines."""
        self._marks: dict[str, _Mark] = {}
        self._totals: dict[str, float] = {}
        self._timed: set[str] = set()
        """The formats of which a rate has been worked out."""

    def read(self, text: str, now: float) -> list[LineSample]:
        """From the lines that are new, oldest first. `now` is by the clock of the log's timestamps."""
        lines, before = list(_lines(text)), self._read
        self._read = set(map(hash, lines))
        found = [
            (at, line_format, match)
            for at, line in dict.fromkeys(lines)
            if hash((at, line)) not in before
            for line_format in self._formats
            if (match := line_format.pattern.search(line))
        ]
        self._seen.update(line_format.name for _, line_format, _ in found)
        samples = []
        numbers = [(at, line_format, _numbers(match)) for at, line_format, match in found]
        for _, line_format, values in numbers:
            self._totals[line_format.name] = max(self._totals.get(line_format.name, 0), values.get("total", 0))
        for at, line_format, values in numbers:
            # An evaluation before or after the training draws the same bar, mostly with fewer steps.
            if values.get("total", math.inf) < self._totals[line_format.name]:
                continue
            if line_format.after and line_format.after not in self._seen:
                continue
            speed = self._speed(line_format.name, values, now if at is None else at)
            progress = values["step"] / values["total"] if "step" in values and values.get("total") else None
            if speed is not None or progress is not None:
                samples.append(LineSample(line_format, 0 if at is None else max(now - at, 0), speed, progress))
        return samples

    def forget_totals(self) -> None:
        """A job that trains for so many epochs has fewer steps in all once it has restarted with more workers."""
        self._totals.clear()

    def _speed(self, name: str, values: dict[str, float], at: float) -> float | None:
        if "speed" in values:
            return values["speed"]
        if seconds := values.get("seconds") or values.get("milliseconds", 0) / 1000:
            return values["batch"] / seconds if "batch" in values else None
        if "work" in values:
            return self._rate(name, _Mark(at, values["work"]), 1)
        if "count" in values and "clock" in values:
            # A bar's own rate may be that of a whole epoch, and counts the steps that a resume skipped.
            return self._rate(name, _Mark(values["clock"], values["count"]), _CLOCK_SPAN) or (
                values.get("rate") if name not in self._timed else None
            )
        return None

    def _rate(self, name: str, mark: _Mark, least: float) -> float | None:
        last = self._marks.setdefault(name, mark)
        if mark.at < last.at or mark.amount < last.amount:
            self._marks[name] = mark
        elif mark.at - last.at >= least and mark.amount > last.amount:
            self._marks[name] = mark
            self._timed.add(name)
            return (mark.amount - last.amount) / (mark.at - last.at)
        return None


def _lines(text: str) -> Iterator[tuple[float | None, str]]:
    """A bar redraws itself with a carriage return, so one line of the log holds many updates."""
    for line in text.split("\n")[-MOST_LINES - 1 :]:
        at = None
        if stamp := _STAMP.match(line):
            with suppress(ValueError):
                at = parse_time(stamp[1])
            line = line[stamp.end() :]
        for update in line.rsplit("\r", _MOST_UPDATES + 1)[-_MOST_UPDATES - 1 :]:
            if update.rstrip().endswith(_NESTED):
                continue
            if update := _DECORATION.sub("", update[:_LONGEST_LINE]).rstrip():
                yield at, update


def _numbers(match: re.Match[str]) -> dict[str, float]:
    """The groups that hold one. A rate is in steps a second."""
    values, groups = {}, match.groupdict()
    for name, text in groups.items():
        with suppress(ValueError):
            parts = (text or "").replace(",", "").split(":")[:3]
            if 0 <= (value := sum(float(part) * 60**i for i, part in enumerate(reversed(parts)))) < 1e29:
                values[name] = value
    if groups.get("unit") == "s/it" and values.get("rate"):
        values["rate"] = 1 / values["rate"]
    return values
