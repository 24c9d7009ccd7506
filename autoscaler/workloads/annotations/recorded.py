"""Reads and writes the annotations in which `watch` keeps what it has learnt of a job."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec

from autoscaler.model.observed.record import NO_RECORD, Curve, Record
from autoscaler.workloads.annotations.json_values import decode_json
from autoscaler.workloads.annotations.options import ANNOTATIONS, FINISHES_AT, OBSERVED_THROUGHPUT, RECORD, complaint

T = TypeVar("T")
_LONGEST = 65536
_MOST_SIZES = 64


class Recorded(NamedTuple):
    """What these annotations say of one part. One that is damaged is only a warning, so the job still gives way."""

    record: Record = NO_RECORD
    observed_throughput: Curve = ()
    finishes_at: float | None = None
    warnings: tuple[str, ...] = ()


def read_recorded(annotations: Mapping[str, str], part: str) -> Recorded:
    warnings: list[str] = []

    def read(name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(annotations[name]) if name in annotations else None
        except ValueError as error:
            warnings.append(complaint(f"{name} is ignored", error))
            return None

    return Recorded(
        next((record for record in read(RECORD, _records) or () if record.part == part), Record(part)),
        read(OBSERVED_THROUGHPUT, _curve) or (),
        read(FINISHES_AT, ANNOTATIONS["last-resize"]),
        tuple(warnings),
    )


def record_text(annotations: Mapping[str, str], record: Record) -> str | None:
    """The annotation with this record in it, beside those of the object's other parts. None if nothing is left."""
    records = [] if record == Record(record.part) else [record]
    with suppress(KeyError, ValueError):
        records += (other for other in _records(annotations[RECORD]) if other.part != record.part)
    return msgspec.json.encode(sorted(records, key=lambda kept: kept.part)).decode() if records else None


def curve_text(curve: Curve) -> str:
    return " ".join(f"{size}={speed:g}" for size, speed in curve)


def _records(text: str) -> list[Record]:
    return decode_json(text, list[Record], _LONGEST)


def _curve(text: str) -> Curve:
    if text.count("=") > _MOST_SIZES:
        raise ValueError(f"it has more than {_MOST_SIZES} sizes")
    curve: Curve = ANNOTATIONS["throughput"](text)
    if not all(1e-30 < speed < 1e30 for _, speed in curve):
        raise ValueError("its speeds are not between 1e-30 and 1e30")
    return curve
