"""Reads and writes `autoscale/history` and `autoscale/submitted-replicas`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from autoscaler.model.history import History, PastResize
from autoscaler.model.kube.meta import Workload
from autoscaler.model.plan import JobPlan
from autoscaler.model.status import JobStatus
from autoscaler.model.times import format_time
from autoscaler.workloads.annotations.options import HISTORY, LARGEST, SUBMITTED_REPLICAS, complaint
from autoscaler.workloads.kind import MOST_PARTS

MOST_RESIZES, MOST_BYTES = 10, 4096
_LONGEST_MESSAGE = 200
_LONGEST_READ = 65536
T = TypeVar("T")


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
