"""Reads and writes the annotations that hold a job's status, its measured speeds and its finish time."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from autoscaler.model.reasons import NO_LIMIT
from autoscaler.model.status import NO_STATUS, BackOff, Curve, JobStatus, Size, Stored, Time, Times
from autoscaler.model.times import format_time, parse_time
from autoscaler.workloads.annotations.history import decode_json, past_resizes, with_measured_cost
from autoscaler.workloads.annotations.options import (
    FINISHES_AT,
    HISTORY,
    LAST_CHECKPOINT,
    OBSERVED_THROUGHPUT,
    RECORD,
    complaint,
    parse_curve,
    parse_moment,
)

T = TypeVar("T")
_MOST_SIZES = 64


class Recorded(NamedTuple):
    """What these annotations say of one part. One that is damaged is only a warning, so the job still gives way."""

    status: JobStatus = NO_STATUS
    observed_throughput: Curve = ()
    finishes_at: float | None = None
    last_checkpoint: float | None = None
    warnings: tuple[str, ...] = ()


def read_recorded(annotations: Mapping[str, str], part: str) -> Recorded:
    warnings: list[str] = []

    def read(name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(annotations[name]) if name in annotations else None
        except ValueError as error:
            warnings.append(complaint(f"{name} is ignored", error))
            return None

    status = next((status for status in read(RECORD, _statuses) or () if status.part == part), JobStatus(part))
    if status.after is None and (resizes := past_resizes(annotations, part)):
        with suppress(ValueError):
            status = replace(status, before=resizes[-1].after, after=resizes[-1].after)
            status = replace(status, since=min(max(parse_time(resizes[-1].time), 0), 2**32))
    speeds = read(OBSERVED_THROUGHPUT, _curve) or ()
    finishes_at, saved_at = read(FINISHES_AT, parse_moment), read(LAST_CHECKPOINT, parse_moment)
    return Recorded(status, speeds, finishes_at, saved_at, tuple(warnings))


def stored_as(present: Mapping[str, str], stored: Stored) -> dict[str, str | None]:
    """The annotations to set, beside those that are `present`. None removes one. A damaged status is begun again."""
    status, old = stored.status, read_recorded(present, stored.status.part)
    statuses = [] if status == JobStatus(status.part) else [status]
    with suppress(KeyError, ValueError):
        statuses += (other for other in _statuses(present[RECORD]) if other.part != status.part)
    changes = {RECORD: msgspec.json.encode(sorted(statuses, key=lambda kept: kept.part)).decode() if statuses else None}
    if stored.observed_throughput != old.observed_throughput:
        changes[OBSERVED_THROUGHPUT] = curve_text(stored.observed_throughput) or None
    if stored.finishes_at not in (None, old.finishes_at):
        changes[FINISHES_AT] = format_time(stored.finishes_at or 0)
    if stored.last_checkpoint not in (None, old.last_checkpoint):
        changes[LAST_CHECKPOINT] = format_time(stored.last_checkpoint or 0)
    if history := with_measured_cost(present, status):
        changes[HISTORY] = history
    return changes


def curve_text(curve: Curve) -> str:
    return " ".join(f"{size}={speed:g}" for size, speed in curve)


def _statuses(text: str) -> list[JobStatus]:
    return list(map(_upgraded, decode_json(text, list[JobStatus]), decode_json(text, list[_OldStatus])))


class _OldGrowth(msgspec.Struct):
    """A growth that was on probation, or had been rolled back, as release 0.1 stored it."""

    before: Size = msgspec.field(name="from")
    after: Size = msgspec.field(name="to")
    at: Time = 0
    until: Time = 0
    times: Times = 1
    slower: bool = False


class _OldStatus(msgspec.Struct):
    """The fields of release 0.1 that the phase and the back-offs have replaced."""

    growth: _OldGrowth | None = None
    regressed: _OldGrowth | None = None


def _upgraded(status: JobStatus, old: _OldStatus) -> JobStatus:
    if growth := old.growth:
        added = max(growth.after - growth.before, 0)
        status = replace(status, before=growth.before, after=growth.after, since=growth.at)
        status = replace(status, phase="Binding", unbound=added)
    if undone := old.regressed:
        message = (
            f"it was {'slower' if undone.slower else 'unhealthy'} after growing from {undone.before} to {undone.after}"
        )
        refuses = undone.after if undone.slower else min(undone.before + 1, NO_LIMIT), NO_LIMIT
        back_off = BackOff("regressed", message, undone.before, undone.after, refuses, undone.until, undone.times)
        status = replace(status, back_offs=(back_off,))
    return status


def _curve(text: str) -> Curve:
    if text.count("=") > _MOST_SIZES:
        raise ValueError(f"it has more than {_MOST_SIZES} sizes")
    curve = parse_curve(text)
    if not all(1e-30 < speed < 1e30 for _, speed in curve):
        raise ValueError("its speeds are not between 1e-30 and 1e30")
    return curve
