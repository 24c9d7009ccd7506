"""`report` as a web page, with charts of load and sizes on one axis of time."""

import math
import sqlite3
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from autoscaler.model.times import format_time
from autoscaler.recording.report import (
    POINTS,
    GainReport,
    LoadSeries,
    Period,
    SizeSeries,
    Values,
    in_dry_runs,
    load_series,
    size_series,
)
from autoscaler.reports import gains as words
from autoscaler.reports.page import render, tick_step

_MOST_JOBS, _MOST_ROWS = 24, 1000


class Charts(NamedTuple):
    """The cluster's load, and the sizes of the report's first jobs."""

    period: Period
    load: LoadSeries
    sizes: list[SizeSeries]


def read_charts(db: sqlite3.Connection, period: Period, jobs: Sequence[int]) -> Charts:
    return Charts(period, load_series(db, period), [size_series(db, period, job) for job in jobs[:_MOST_JOBS]])


def gains_page(report: GainReport, charts: Charts, everything: bool = False) -> str:
    load, period = charts.load, charts.period
    sizes = [series._replace(target=in_dry_runs(series.target, period)) for series in charts.sizes]
    return render(
        "gains.html",
        report=report,
        words=words,
        tables=words.tables(report, most=None if everything else _MOST_ROWS),
        axes=_Axes(period),
        load=load,
        without_extra=_combined(load.gpus, load.extra_gpus, -1),
        with_planned=in_dry_runs(_combined(load.gpus, load.planned_gpus, 1), period),
        jobs=list(zip(report.jobs, sizes, strict=False)),
    )


def _combined(values: Values, others: Values, sign: int) -> Values:
    return [None if a is None or b is None else max(a + sign * b, 0) for a, b in zip(values, others, strict=True)]


class _Axes:
    """The period that every chart spans. A drawing is `width` by 100 of its own units, and is stretched."""

    width = POINTS

    def __init__(self, period: Period) -> None:
        self._period, self._length = period, max(period.until - period.since, 1e-3)

    def x(self, time: float) -> float:
        return round((time - self._period.since) / self._length * self.width, 2)

    def gaps(self) -> list[tuple[float, float]]:
        """Where each begins, and its width. The shortest is still wide enough to see."""
        spans = ((math.floor(self.x(since)), math.ceil(self.x(until))) for since, until in self._period.gaps())
        return list(dict.fromkeys((left, max(right - left, 1)) for left, right in spans))

    def ticks(self) -> list[tuple[float, str]]:
        step = tick_step(self._length)
        times = range(math.ceil(self._period.since / step) * step, math.ceil(self._period.until), step)
        label = slice(11, 19) if step < 60 else slice(11, 16)
        return [
            (self.x(time), format_time(time)[label if time % 86400 else slice(10)])
            for time in times
            if 0.02 < self.x(time) / self.width < 0.97
        ]

    @staticmethod
    def top(*series: Values) -> int:
        return max(math.ceil(round(max((v for values in series for v in values if v), default=1), 3)), 1)

    @staticmethod
    def path(values: Values, top: float, *, filled: bool = False, most: float = math.inf) -> str:
        """Steps, broken where there is no value."""
        heights = [None if value is None else round(100 - 100 * min(value, top, most) / top, 1) for value in values]
        path, x, drawing = "", 0, False
        for y, alike in groupby([*heights, None]):
            if y is None:
                path += "V100z" * (drawing and filled)
            else:
                path += f"V{y:g}" if drawing else f"M{x} 100V{y:g}" if filled else f"M{x} {y:g}"
            x, drawing = x + len(list(alike)), y is not None
            path += f"H{x}" * drawing
        return path
