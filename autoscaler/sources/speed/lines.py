"""The progress lines that are known, and the numbers that they give in a pod's log. No text of the log leaves here."""

import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from autoscaler.model.settings import SpeedSettings
from autoscaler.model.times import parse_time


class LineFormat(NamedTuple):
    """A kind of line. Its groups are those of a `LogPattern`, or for a bar: count, length, clock, rate and unit."""

    name: str
    pattern: re.Pattern[str]
    per: str = "job"
    """A bar that is not `per` GPU gives the percent of its length that is done in an hour."""


_NUMBER = r"\d[\d,]{0,30}(?:\.\d{1,30})?(?:[eE][-+]?\d{1,2})?"
_BAR = r"\d{1,3}%\|[^|]{0,300}\| *"
_RATE = r" \[(?P<clock>[\d:]{4,12})<[^,]{1,15}, *(?P<rate>\d{1,9}\.\d+)(?P<unit>it/s|s/it)"
_SHARE = r"(?P<step>\d{1,15})/(?P<total>\d{1,15})"
_LIGHTNING_BAR = re.compile(rf"Epoch (?P<epoch>\d{{1,9}}): +{_BAR}(?P<count>\d{{1,15}})/(?P<length>\d{{1,15}}){_RATE}")
_TRAINER_BAR = re.compile(rf"^ *{_BAR}(?P<count>(?P<step>\d{{1,15}}))/(?P<length>(?P<total>\d{{1,15}})){_RATE}")

LIGHTNING_BATCHES = LineFormat("lightning", _LIGHTNING_BAR, "gpu")
"""Only for a job whose stored speeds are in this unit."""
TRAINER_TOKENS = LineFormat(
    "hugging-face-tokens", re.compile(rf"\{{'loss': .{{0,400}}?'num_input_tokens_seen': '?(?P<work>{_NUMBER})")
)
TRAINER_RUN = LineFormat("hugging-face-run", _TRAINER_BAR)
TRAINER_STEPS = LineFormat("hugging-face", _TRAINER_BAR, "gpu")
"""For a run whose `epoch` is its share done. Its dataset may be a stream, of which more GPUs read more in a step."""
TRAINER_EPOCH = LineFormat("hugging-face-log", re.compile(rf"\{{'loss': .{{0,400}}?'epoch': '?(?P<work>{_NUMBER})"))

KNOWN = (
    LineFormat(
        "megatron",
        re.compile(
            rf"iteration +(?P<step>\d+)/ *(?P<total>\d+) \|.{{0,120}}?elapsed time per iteration \(ms\): "
            rf"(?P<milliseconds>{_NUMBER})(?:.{{0,300}}?global batch size: +(?P<batch>\d+))?"
        ),
    ),
    LineFormat(
        "deepspeed", re.compile(rf"RunningAvgSamplesPerSec=[^,]{{1,40}}, CurrSamplesPerSec=(?P<speed>{_NUMBER})")
    ),
    LineFormat(
        "torchtitan", re.compile(rf"(?<!validate )step: +\d+ +loss: .{{0,150}}?\btps: (?P<speed>{_NUMBER})"), "gpu"
    ),
    LineFormat("lightning-epoch", _LIGHTNING_BAR),
    LIGHTNING_BATCHES,
    TRAINER_TOKENS,
    TRAINER_RUN,
    TRAINER_STEPS,
    TRAINER_EPOCH,
    # Nothing shows what its step is, so it gives no speed. Bars with these names are of some part of the work.
    LineFormat(
        "tqdm",
        re.compile(
            rf"^(?!(?i:.{{0,40}}?(?:epoch|eval|valid|test|sanity|predict|load|fetch|map|filter|sav|writ|generat|token)"
            rf"[^|]{{0,60}}%\|)).{{0,80}}?{_BAR}{_SHARE} \[(?P<clock>[\d:]{{4,12}})?"
        ),
    ),
)


MOST_LINES = 64
_LAST_UPDATES, _EARLIER_UPDATES = 4, 32
"""How many of a line's redrawings are read. The earlier ones count only where a bar's clock dates them."""
_LONGEST_LINE = 800
_CLOCK_SPAN = 10
"""Seconds of a bar's clock, which shows whole ones, from which a rate is worked out."""
_NESTED = "\x1b[A"
"""Moves the cursor back up after a bar that is drawn below another, as an evaluation's is below the training's."""
STAMP = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[-+][\d:]{5})) ")
_DECORATION = re.compile(r"\x1b\[[\d;?]{0,20}[A-Za-z]|^\[(?:rank|default)\d{1,6}\]: ?")


def line_formats(settings: SpeedSettings) -> tuple[LineFormat, ...]:
    """In the order in which they are tried. A pattern that is changed gets a new name, for its unit may be new."""
    own = (
        LineFormat(f"pattern-{zlib.crc32(repr(given).encode()):08x}", re.compile(given.pattern), given.per)
        for given in settings.patterns
    )
    return (*own, *KNOWN) if settings.logs else ()


class LineSample(NamedTuple):
    """What one line gives."""

    format: LineFormat
    age: float
    """Seconds since it was written."""
    speed: float | None
    progress: float | None
    length: float = 0
    """Of a bar whose rate is per GPU. If it is the same at another size, nothing shows that a step there is more work,
    and the speed must not be used."""


class _Update(NamedTuple):
    """The numbers in a line, or in one redrawing of a bar, and when it was written."""

    at: float
    format: LineFormat
    values: dict[str, float]


class _Mark(NamedTuple):
    """A running total, and when it had that value."""

    at: float
    amount: float


class LogReader:
    """What was last read from one pod's log, so that a line counts once and totals can be subtracted."""

    def __init__(self, formats: Sequence[LineFormat], known: str = "") -> None:
        """`known` names the format that the job has been seen to print."""
        self._formats, self._known = formats, known
        self._epoch: _Mark | None = None
        """From the last line of Hugging Face's Trainer."""
        self._read: set[int] = set()
        """The hashes of the last read's lines."""
        self._marks: dict[str, _Mark] = {}
        self._totals: dict[str, float] = {}
        self._timed: set[str] = set()
        """The formats of which a rate has been worked out."""

    def read(self, text: str, now: float) -> list[LineSample]:
        """From the lines that are new, oldest first. `now` is by the clock of the log's timestamps."""
        lines, before = dict.fromkeys(_lines(text)), self._read
        self._read = set(map(hash, lines))
        updates = [
            update
            for stamp, texts in lines
            if hash((stamp, texts)) not in before
            for line_format in self._formats
            if line_format is not LIGHTNING_BATCHES or line_format.name == self._known
            for update in _updates(line_format, texts, now if stamp is None else stamp)
        ]
        for at, line_format, values in updates:
            self._totals[line_format.name] = max(self._totals.get(line_format.name, 0), values.get("total", 0))
            if line_format is TRAINER_EPOCH and "work" in values:
                self._epoch = _Mark(at, values["work"])
            elif line_format is TRAINER_TOKENS and values.get("work") and not self._known:
                self._known = line_format.name
        samples = []
        for update in updates:
            at, line_format, values = update
            # An evaluation before or after the training draws the same bar, mostly with fewer steps.
            if values.get("total", math.inf) < self._totals[line_format.name] or not self._counts_work(update):
                continue
            speed, length = self._speed(line_format.name, values, at), values.get("length", 0)
            if speed and "length" in values and line_format.per == "job":
                speed, length = speed * 3600 * 100 / length if length else None, 0
            progress = values["step"] / values["total"] if "step" in values and values.get("total") else None
            if speed is not None or progress is not None:
                samples.append(LineSample(line_format, max(now - at, 0), speed, progress, length))
        return samples

    def forget_totals(self) -> None:
        """A job that trains for so many epochs has fewer steps in all once it has restarted with more workers."""
        self._totals.clear()

    def _counts_work(self, update: _Update) -> bool:
        """Which of the Trainer's figures is a measure of work. Every other format is one by itself."""
        if update.format is TRAINER_EPOCH:
            # Of a dataset with no length, `epoch` is the share of `max_steps` that is done.
            return update.values.get("work", 0) > 1
        if update.format is not TRAINER_RUN and update.format is not TRAINER_STEPS:
            return True
        # Until a line of the Trainer's has been seen, the bar could be anybody's.
        if not self._known and self._epoch and (chosen := _trainer_bar(update, self._epoch)):
            self._known = chosen.name
        return update.format.name == self._known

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


def _trainer_bar(bar: _Update, epoch: _Mark) -> LineFormat | None:
    """By whether `epoch` was the bar's share done when it was printed. None if the bar does not tell."""
    step = bar.values.get("step", 0) + bar.values.get("rate", 0) * (epoch.at - bar.at)
    if step <= 0 or not bar.values.get("total"):
        return None
    share = step / bar.values["total"]
    rounding = 0.005 if round(epoch.amount, 2) == epoch.amount else 0
    # Wide, because the end of a bar may still be in the runtime's buffer. A second epoch doubles the ratio.
    same = epoch.amount > 0 and share / 1.5 - rounding <= epoch.amount <= share * 1.5 + rounding
    return TRAINER_STEPS if same else TRAINER_RUN


def _lines(text: str) -> Iterator[tuple[float | None, tuple[str, ...]]]:
    """Each line's time and updates. A bar redraws itself with a carriage return, and writes no newline.

    A container runtime holds such output back until it has 16 KiB, so one line may cover many minutes.
    """
    for line in text.split("\n")[-MOST_LINES - 1 :]:
        at = None
        if stamp := STAMP.match(line):
            with suppress(ValueError):
                at = parse_time(stamp[1])
            line = line[stamp.end() :]
        parts = line.split("\r")
        # The first may have lost its start to the piece before.
        earlier = [part for part in parts[1:-_LAST_UPDATES] if "%|" in part]
        parts = earlier[:: len(earlier) // _EARLIER_UPDATES + 1] + parts[-_LAST_UPDATES:]
        own = (part[:_LONGEST_LINE] for part in parts if not part.rstrip().endswith(_NESTED))
        yield at, tuple(dict.fromkeys(filter(None, (_DECORATION.sub("", part).rstrip() for part in own))))


def _updates(line_format: LineFormat, texts: Sequence[str], at: float) -> list[_Update]:
    """Those of one format in one line, oldest first. The last was written at `at`."""
    if "clock" not in line_format.pattern.groupindex:
        texts = texts[-_LAST_UPDATES:]
    found: list[_Update] = []
    for match in filter(None, map(line_format.pattern.search, reversed(texts))):
        values = _numbers(match)
        later = found[-1].values if found else values
        passed = later.get("clock", 0) - values.get("clock", 0)
        # Before a restart, which may have been a resize, there is no telling when an update was written.
        restarted = passed < 0 and later.get("epoch", 0) <= values.get("epoch", 0)
        if restarted or later.get("length") != values.get("length"):
            break
        at -= max(passed, 0)
        found.append(_Update(at, line_format, values))
    return found[::-1]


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
