"""A trace: a CSV of jobs, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar
from unicodedata import normalize

from autoscaler.model.errors import InputError
from autoscaler.model.kube.pod_spec import PodSpec
from autoscaler.model.quantity import thousandths
from autoscaler.model.spelling import nearest
from autoscaler.sources.files.read_write import StrPath, name_of, read_text
from autoscaler.speed.curve import expected_speed
from autoscaler.workloads.options import ANNOTATIONS

COLUMNS = ("name", "submit_s", "work", "replicas", "min_replicas", "max_replicas", "cpu", "memory", "gpu", "throughput")
_INTERVAL = "checkpoint_interval_s"
_KNOWN = (*COLUMNS, "team", _INTERVAL)

_LATEST, _LONGEST = 1e10, 1e8
"""Seconds: room for a Unix time, and for a job of three years. More than that is a wrong unit."""
_TITLE_ROWS = 20
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,][0-9]{3})+")
_DECIMAL_COMMA = re.compile(r"[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")
_COMMA_SPEED = re.compile(r"(?<==)[0-9]+,[0-9]+(?![0-9=])")
"""A comma may also part two pairs, as in `1=10,2=19`."""

T = TypeVar("T")
_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class TraceJob:
    """One row of a trace."""

    name: str
    submit: float
    work: float
    replicas: int
    minimum: int
    maximum: int
    cpu: str
    memory: str
    gpu: int
    throughput: tuple[tuple[int, float], ...]
    team: str = ""
    spec: PodSpec | None = None
    """From a recording: its workers' selectors and tolerations. Containers here take the place of the requests."""
    checkpoint_interval: float | None = None
    running: bool = False
    """It was training already when the recording began."""


def read_trace(path: StrPath) -> list[TraceJob]:
    return parse_trace(read_text(path), name_of(path))


def parse_trace(text: str, source: str) -> list[TraceJob]:
    """The jobs in order of arrival, and of the file where that is equal."""
    separator = _separator(text)
    (_, header), *rows = _table(text, separator, source)
    if not rows:
        raise InputError(f"{source}: has no jobs under its header")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{source}, line {line}: has {len(cells)} cells under {len(header)} columns; "
                "put quotes around a value that holds the separator"
            )
    records = [(line, dict(zip(header, cells, strict=False))) for line, cells in rows]
    numbers = (record.get(column, "") for _, record in records for column in ("submit_s", "work", "cpu"))
    decimal_mark = _decimal_mark(numbers, separator)

    jobs, lines = [], dict[str, int]()
    for line, record in records:
        job = _job(record, f"{source}, line {line}", decimal_mark)
        if lines.setdefault(job.name, line) != line:
            raise InputError(f"{source}, line {line}, column name: {job.name!r} is on line {lines[job.name]} too")
        jobs.append(job)
    return sorted(jobs, key=lambda job: job.submit)


def _separator(text: str) -> str:
    top = text.lstrip().split("\n", _TITLE_ROWS)[:_TITLE_ROWS]
    return max(",;\t|", key=lambda mark: max(_named(line.split(mark)) for line in top))


def _decimal_mark(numbers: Iterable[str], separator: str) -> str:
    """Empty if nothing shows which it is, as `1.548` does not between semicolons."""
    telling = [number for number in numbers if not _GROUPED.fullmatch(number)]
    if any(map(_DECIMAL_COMMA.fullmatch, telling)):
        return ","
    return "." if separator == "," or any("." in number for number in telling) else ""


def _table(text: str, separator: str, source: str) -> list[_Row]:
    """From the header down, which is the row near the top that names most columns."""
    rows = list(_rows(text, separator, source))
    if not rows:
        raise InputError(f"{source}: is empty")
    start = max(range(min(len(rows), _TITLE_ROWS)), key=lambda i: _named(rows[i][1]))
    line, header = rows[start][0], [_column(cell) for cell in rows[start][1]]
    if not _named(header):
        raise InputError(f"{source}: has no header row; a trace begins with {','.join(COLUMNS)}")
    for column in _KNOWN:
        if header.count(column) > 1:
            raise InputError(f"{source}, line {line}: column {column} is there twice")
        if column not in header and column in COLUMNS:
            near = nearest(column, [name for name in header if name not in _KNOWN])
            raise InputError(f"{source}, line {line}: no column {column}" + (f"; is {near!r} meant?" if near else ""))
    return [(line, header), *rows[start + 1 :]]


def _rows(text: str, separator: str, source: str) -> Iterator[_Row]:
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: is not CSV: {error}") from None


def _column(heading: str) -> str:
    letters = re.sub(r'[\s_"-]', "", heading).lower()
    return next((column for column in _KNOWN if column.replace("_", "") == letters), heading)


def _named(cells: Sequence[str]) -> int:
    return sum(_column(cell) in COLUMNS for cell in cells)


def _job(record: dict[str, str], place: str, decimal_mark: str) -> TraceJob:
    def refuse(column: str, cause: str) -> InputError:
        return InputError(f"{place}, column {column}: {cause}")

    def read(column: str, parse: Callable[[str], T]) -> T:
        if not record.get(column):
            raise refuse(column, "is empty")
        try:
            return parse(record[column])
        except ValueError as error:
            raise refuse(column, str(error)) from None

    number, whole = partial(_number, decimal_mark), partial(_whole, decimal_mark)
    job = TraceJob(
        name=read("name", str),
        submit=read("submit_s", number),
        work=read("work", number),
        replicas=read("replicas", whole),
        minimum=read("min_replicas", whole),
        maximum=read("max_replicas", whole),
        cpu=read("cpu", partial(_quantity, decimal_mark)),
        memory=read("memory", partial(_quantity, decimal_mark)),
        gpu=read("gpu", partial(whole, least=0)),
        throughput=read("throughput", partial(_curve, decimal_mark)),
        team=normalize("NFC", record.get("team", "")),
        checkpoint_interval=read(_INTERVAL, number) if record.get(_INTERVAL) else None,
    )
    if job.submit > _LATEST:
        raise refuse("submit_s", f"{record['submit_s']!r} is over 300 years; give it in seconds")
    if 0 < (job.checkpoint_interval or 0) < 1:
        raise refuse(_INTERVAL, "must be at least 1, or 0 for a job that loses no work")
    if not job.work:
        raise refuse("work", "must be more than 0")
    if job.minimum > job.maximum:
        raise refuse("max_replicas", f"{job.maximum} is below min_replicas, {job.minimum}")
    if not job.minimum <= job.replicas <= job.maximum:
        raise refuse("replicas", f"{job.replicas} is outside the job's bounds, {job.minimum} to {job.maximum}")
    if job.work > _LONGEST * min(expected_speed(job.throughput, job.minimum), *(s for _, s in job.throughput)):
        raise refuse("work", f"{record['work']!r} steps would take years; throughput is in steps a second")
    return job


def _with_point(decimal_mark: str, text: str) -> str:
    """Thousands may be parted by spaces. By points or commas they could be misread a thousandfold."""
    text = re.sub(r"(?<=[0-9])\s(?=[0-9]{3}(?![0-9]))", "", text)
    if _GROUPED.fullmatch(text) and text[-4] != decimal_mark:
        raise ValueError(f"{text!r} could hold a decimal mark or a thousands separator; write it like 1548 or 1.5")
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def _number(decimal_mark: str, text: str) -> float:
    plain = _with_point(decimal_mark, text)
    if not _NUMBER.fullmatch(plain):
        raise ValueError(f"{text!r} is not a number (write it like 1548 or 0.5)")
    if float(plain) < 0:
        raise ValueError(f"{text!r} is negative")
    return float(plain)


def _whole(decimal_mark: str, text: str, least: int = 1) -> int:
    number = _number(decimal_mark, text)
    if not number.is_integer() or not least <= number < 2**31:
        raise ValueError(f"{text!r} is not a whole number from {least} to {2**31 - 1}")
    return int(number)


def _quantity(decimal_mark: str, text: str) -> str:
    plain = _with_point(decimal_mark, text)
    thousandths(plain)
    return plain


def _curve(decimal_mark: str, text: str) -> tuple[tuple[int, float], ...]:
    curve: tuple[tuple[int, float], ...] = ANNOTATIONS["throughput"](
        _COMMA_SPEED.sub(lambda speed: _with_point(decimal_mark, speed[0]), text)
    )
    return curve
