"""Reads and writes the annotations in which we keep a job's status, speeds, finish time and past resizes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from autoscaler.model.history import History, PastResize
from autoscaler.model.kube.meta import Workload
from autoscaler.model.plan import JobPlan
from autoscaler.model.reasons import NO_LIMIT
from autoscaler.model.status import NO_STATUS, BackOff, Curve, JobStatus, Size, Stored, Time, Times
from autoscaler.model.times import format_time, parse_time
from autoscaler.workloads.kind import MOST_PARTS
from autoscaler.workloads.options import (
    FINISHES_AT,
    HISTORY,
    LARGEST,
    LAST_CHECKPOINT,
    OBSERVED_THROUGHPUT,
    RECORD,
    SUBMITTED_REPLICAS,
    complaint,
    parse_curve,
    parse_moment,
)

T = TypeVar("T")
_MOST_SIZES = 64
MOST_RESIZES, MOST_BYTES = 10, 4096
_LONGEST_MESSAGE = 200
_LONGEST_READ = 65536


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


def decode_json(text: str, into: type[T]) -> T:
    """An annotation, in which whoever can edit a job can put anything. Raises ValueError, whatever is wrong with it."""
    if len(text) > _LONGEST_READ:
        raise ValueError(f"it is longer than {_LONGEST_READ} characters")
    try:
        return msgspec.json.decode(text, type=into)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def history_annotations(present: Mapping[str, str], resizes: Sequence[JobPlan], now: float) -> dict[str, str]:
    """The history and the submitted sizes, after these resizes of one object. A damaged one is begun again."""
    entries: list[PastResize] = []
    with suppress(ValueError):
        entries = _resizes(present.get(HISTORY, "[]"))
    for job in resizes:
        gpus = job.gpus if job.gpus.current or job.gpus.target else None
        entries.append(
            PastResize(format_time(now), job.current, job.target, job.reason, job.message, job.key.part, gpus)
        )
    entries = [replace(entry, message=shortened(entry.message)) for entry in entries[-MOST_RESIZES:]]
    first = {job.key.part: job.current for job in resizes}
    sizes = first | dict(list(submitted_replicas(present).items())[:MOST_PARTS])
    return {
        HISTORY: _encoded(entries),
        SUBMITTED_REPLICAS: " ".join(f"{part}={size}" if part else str(size) for part, size in sorted(sizes.items())),
    }


def with_measured_cost(present: Mapping[str, str], status: JobStatus) -> str | None:
    """The history, with the stall and the lost work of the status's resize in that one's entry. None if it has them."""
    with suppress(KeyError, ValueError):
        entries = _resizes(present[HISTORY])
        last = max(number for number, entry in enumerate(entries) if entry.part == status.part)
        measured = replace(entries[last], stall_s=status.stall, lost_s=status.lost)
        if measured != entries[last] and measured.after == status.after and (status.stall, status.lost) != (None, None):
            return _encoded([*entries[:last], measured, *entries[last + 1 :]])
    return None


def _encoded(entries: list[PastResize]) -> str:
    while len(text := b"[" + b",\n".join(map(msgspec.json.encode, entries)) + b"]") > MOST_BYTES:
        del entries[0]
    return text.decode()


def shortened(message: str) -> str:
    return message if len(message) <= _LONGEST_MESSAGE else message[: _LONGEST_MESSAGE - 1] + "…"


def submitted_replicas(annotations: Mapping[str, str]) -> dict[str, int]:
    """Each part's size before we first resized it. Empty if it was never resized, or the annotation is damaged."""
    try:
        return _sizes(annotations.get(SUBMITTED_REPLICAS, ""))
    except ValueError:
        return {}


def past_resizes(annotations: Mapping[str, str], part: str) -> list[PastResize]:
    """One part's resizes, oldest first. Empty if the annotation is damaged."""
    try:
        return [entry for entry in _resizes(annotations.get(HISTORY, "[]")) if entry.part == part]
    except ValueError:
        return []


def read_history(workload: Workload, annotations: Mapping[str, str], part: str = "") -> History:
    """What `autoscale history` shows of an object: every part, unless one is named."""
    resizes: list[PastResize] = []
    sizes: dict[str, int] = {}
    warnings = []
    try:
        resizes = _resizes(annotations.get(HISTORY, "[]"))
    except ValueError as error:
        warnings.append(complaint(f"{HISTORY} cannot be read, and the next resize will begin it again", error))
    try:
        sizes = _sizes(annotations.get(SUBMITTED_REPLICAS, ""))
    except ValueError as error:
        warnings.append(complaint(f"{SUBMITTED_REPLICAS} is ignored", error))
    return History(
        kind=workload.resource.kind,
        namespace=workload.namespace,
        name=workload.name,
        submitted_replicas={name: size for name, size in sizes.items() if part.lower() in ("", name.lower())},
        resizes=[entry for entry in resizes if part.lower() in ("", entry.part.lower())][-MOST_RESIZES:],
        warnings=warnings,
    )


def _resizes(text: str) -> list[PastResize]:
    return decode_json(text, list[PastResize])


def _sizes(text: str) -> dict[str, int]:
    if len(text) > _LONGEST_READ:
        raise ValueError(f"it is longer than {_LONGEST_READ} characters")
    sizes = {}
    for word in text.replace(",", " ").split():
        part, _, size = word.rpartition("=")
        if not (size.isascii() and size.isdecimal() and len(size) <= 10 and int(size) <= LARGEST):
            raise ValueError(f"{word!r} is neither a size nor PART=SIZE")
        sizes[part] = int(size)
    return sizes
