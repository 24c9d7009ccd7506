"""Load and sizes over time, as means over equal parts of a period, for charts."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoscaler.recording.report import WITHIN, Period

POINTS = 500
Values = list[float | None]
"""None where nothing was recorded."""


class LoadSeries(NamedTuple):
    """The columns of `load`."""

    gpus: Values
    allocatable_gpus: Values
    cpu_share: Values
    memory_share: Values
    extra_gpus: Values
    planned_gpus: Values


class SizeSeries(NamedTuple):
    """A job's workers that had a node, and the size that the plan gave it."""

    workers: Values
    target: Values


def load_series(db: sqlite3.Connection, period: Period) -> LoadSeries:
    return LoadSeries(*_means(db, period, "load WHERE", LoadSeries._fields))


def size_series(db: sqlite3.Connection, period: Period, job: int) -> SizeSeries:
    return SizeSeries(*_means(db, period, f"sizes WHERE job = {job:d} AND", SizeSeries._fields))


def in_dry_runs(values: Values, period: Period) -> Values:
    """Without the parts of the period in which no dry run was recorded."""
    edges, dry = np.linspace(0, period.until - period.since, POINTS + 1), np.zeros(POINTS, dtype=bool)
    for since, until, applied in period.sessions:
        if not applied:
            dry |= np.diff(np.clip(edges, since - period.since, until - period.since)) > 1e-6
    return [value if kept else None for value, kept in zip(values, dry, strict=True)]


def _means(db: sqlite3.Connection, period: Period, source: str, columns: Sequence[str]) -> list[Values]:
    query = f"SELECT since, coalesce(until, :until), 1, {', '.join(columns)} FROM {source} {WITHIN} ORDER BY since"
    rows = np.array(db.execute(query, period.bounds).fetchall(), dtype=float).reshape(-1, len(columns) + 3)
    if not len(rows):
        return [[None] * POINTS for _ in columns]
    times, edges = rows[:, :2].ravel() - period.since, np.linspace(0, period.until - period.since, POINTS + 1)
    lengths = rows[:, 1] - rows[:, 0]
    # Each column's integral over time is linear within a row, and flat between rows.
    seconds, *integrals = (
        np.diff(np.interp(edges, times, np.repeat(np.concatenate(([0], np.cumsum(column * lengths))), 2)[1:-1]))
        for column in rows[:, 2:].T
    )
    return [[float(a / t) if t > 1e-6 else None for a, t in zip(each, seconds, strict=True)] for each in integrals]
