"""What a recording adds up to: the structs of `report -o json`, field for field, and the series for its charts."""

import sqlite3
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from autoscaler.model.errors import InputError
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.model.times import format_time
from autoscaler.recording.samples import JobFacts, Ledger, Totals, parse_curve
from autoscaler.speed.curve import change


class Gains(msgspec.Struct, frozen=True, kw_only=True):
    """The figures of a team, a job or the whole cluster."""

    name: str
    gpu_hours: float
    """All that the workers held."""
    extra_gpu_hours: float
    """Of those, above the submitted size."""
    yielded_gpu_hours: float
    """Given up below the submitted size."""
    planned_gpu_hours: float
    """What the plans of a dry run would have added, less what they would have taken."""
    resizes: int
    lost_gpu_hours: float
    speedup: float | None
    """The share by which it was measured to run faster than at its submitted size, as a mean over time."""
    waited_pods: int
    mean_wait_s: float | None
    longest_wait_s: float | None
    planned_resizes: int
    """How often the plans of a dry run changed a job's size. Each would have restarted it."""
    net_gpu_hours: float
    """Extra, less yielded and lost."""
    planned_lost_gpu_hours: float
    """What the restarts of a dry run would likely have cost, at each job's submitted size."""


class JobGains(Gains, frozen=True, kw_only=True):
    """One job's figures, and what it is."""

    namespace: str
    kind: str
    part: str
    team: str
    created: str
    submitted: int
    smallest: int
    largest: int
    main_reason: str
    """The plan's reason that it had for longest."""
    warnings: list[str]
    """Those that it last had, the dangers first."""


class Gap(msgspec.Struct, frozen=True):
    """A time in which nothing was recorded, and of which nothing is counted."""

    since: str
    until: str
    seconds: float


class GainReport(msgspec.Struct, frozen=True, kw_only=True):
    """What was gained and lost in a period, by team and by job, the largest gain first."""

    schema_version: int = 1
    since: str
    until: str
    recorded_s: float
    dry_run_s: float
    gaps: list[Gap]
    total: Gains
    teams: list[Gains]
    jobs: list[JobGains]


class Period(NamedTuple):
    """The part of a recording that is looked at, and its sessions, each as since, until and whether it applied."""

    since: float
    until: float
    sessions: list[tuple[float, float, int]]

    @property
    def bounds(self) -> dict[str, float]:
        """For OVERLAP and WITHIN."""
        return {"since": self.since, "until": self.until}

    def gaps(self) -> list[tuple[float, float]]:
        ends = pairwise([(self.since, self.since, 0), *self.sessions])
        return [(earlier[1], later[0]) for earlier, later in ends if later[0] > earlier[1]]


OVERLAP = "max(min(coalesce(until, :until), :until) - max(since, :since), 0)"
WITHIN = "coalesce(until, :until) >= :since"


def period_of(db: sqlite3.Connection, path: str, since: float | None = None, last: float | None = None) -> Period:
    """From the time `since`, or for the `last` seconds of the recording, or else all of it."""
    rows = db.execute("SELECT since, until, applied FROM sessions ORDER BY since").fetchall()
    if not (sessions := msgspec.convert(rows, list[tuple[float, float, int]])):
        raise InputError(f"{path}: has nothing in it yet; `watch` begins to record once it has read the cluster")
    first, until = sessions[0][0], max(end for _, end, _ in sessions)
    start = max(first, since or first, until - last if last else first)
    if start > until:
        raise InputError(f"{path}: ends at {format_time(until)}, which is before {format_time(start)}")
    return Period(start, until, [(max(a, start), b, applied) for a, b, applied in sessions if b >= start])


def read_jobs(db: sqlite3.Connection) -> dict[int, JobFacts]:
    rows = db.execute(f"SELECT id, {', '.join(JobFacts._fields)} FROM jobs")
    return msgspec.convert({number: facts for number, *facts in rows}, dict[int, JobFacts])


def _figures(of: Totals) -> dict[str, Any]:
    pods = of.waited_pods
    return {f"{name}_hours": round(getattr(of, f"{name}_seconds") / 3600, 6) for name in _GPU_TIMES} | {
        "net_gpu_hours": round((of.extra_gpu_seconds - of.yielded_gpu_seconds - of.lost_gpu_seconds) / 3600, 6),
        "resizes": of.resizes,
        "planned_resizes": of.planned_resizes,
        "speedup": round(of.speedup_seconds / of.measured_seconds, 4) if of.measured_seconds else None,
        "waited_pods": pods,
        "mean_wait_s": round(of.wait_seconds / pods, 1) if pods else None,
        "longest_wait_s": round(of.longest_wait, 1) if pods else None,
    }


_GPU_TIMES = ("gpu", "extra_gpu", "yielded_gpu", "planned_gpu", "lost_gpu", "planned_lost_gpu")
# A job at a time, since many small sorts are quicker than one large one.
_ROWS = f"sizes WHERE job = :job AND {WITHIN}"
# The OFFSET keeps SQLite from flattening the subquery, and so from working `t` out five times.
_BY_REASON = f"""
SELECT reason, min(size), max(size), total(t * gpus), total(t * extra_gpus), total(t * yielded_gpus),
    total(t * planned_gpus)
FROM (SELECT reason, size, gpus, extra_gpus, yielded_gpus, planned_gpus, {OVERLAP} AS t FROM {_ROWS} LIMIT -1 OFFSET 0)
GROUP BY reason ORDER BY total(t) DESC, reason"""
_BY_SIZE = f"SELECT size, total({OVERLAP}) FROM {_ROWS} AND workers = size GROUP BY size"
# A job that is resized by somebody else, while the plan only follows, does not count.
_PLANNED_RESIZES = f"""
SELECT count(*) FROM (SELECT since, size, target, lag(target, 1, size) OVER rows AS last_target,
    lag(size, 1, size) OVER rows AS last_size FROM {_ROWS} WINDOW rows AS (ORDER BY since)) AS row
WHERE target != last_target AND (target != size OR size = last_size)
    AND EXISTS (SELECT 1 FROM sessions WHERE NOT applied AND row.since BETWEEN since AND until)"""
_RESIZES = "SELECT job, count(*), total(lost_gpu_seconds) FROM resizes WHERE time >= :since GROUP BY job"
# A pod that waited across a gap has several rows.
_WAITS = f"""
SELECT team, job, count(*), total(t), max(t)
FROM (SELECT team, job, total({OVERLAP}) AS t FROM waits WHERE {WITHIN} GROUP BY pod) GROUP BY team, job"""


@no_garbage_collection()
def summarize_recording(db: sqlite3.Connection, period: Period) -> tuple[GainReport, list[int]]:
    """Also gives the id of each of the report's jobs."""
    facts, ledger = read_jobs(db), Ledger[str]()
    sizes, reasons = dict[int, tuple[int, int]](), dict[int, str]()
    for job, known in facts.items():
        bounds = period.bounds | {"job": job}
        if not (by_reason := db.execute(_BY_REASON, bounds).fetchall()):
            continue
        codes, smallest, largest, *times = zip(*by_reason, strict=True)
        sizes[job], reasons[job] = (int(min(smallest)), int(max(largest))), str(codes[0])
        curve = parse_curve(known.measured)
        by_size = db.execute(_BY_SIZE, bounds) if len(curve) > 1 else ()
        gains = [(gain, t) for size, t in by_size if (gain := change(curve, known.submitted, size)) is not None]
        amounts = {f"{name}_seconds": sum(column) for name, column in zip(_GPU_TIMES, times, strict=False)}
        if not all(applied for _, _, applied in period.sessions):
            amounts["planned_resizes"] = count = db.execute(_PLANNED_RESIZES, bounds).fetchone()[0]
            amounts["planned_lost_gpu_seconds"] = count * known.resize_seconds * known.submitted * known.gpus
        amounts |= {"speedup_seconds": sum(g * t for g, t in gains), "measured_seconds": sum(t for _, t in gains)}
        ledger.add(job, known.team, **amounts)
    for job, count, lost in db.execute(_RESIZES, period.bounds):
        if job in facts:
            ledger.add(job, facts[job].team, resizes=count, lost_gpu_seconds=lost)
    for team, job, count, waited, longest in db.execute(_WAITS, period.bounds):
        ledger.add(job, facts[job].team if job in facts else str(team), longest, waited_pods=count, wait_seconds=waited)

    rows = [(_job(facts[job], ledger.jobs[job], sizes[job], reasons[job]), job) for job in sizes]
    rows.sort(key=lambda row: (_order(row[0]), row[0].namespace, row[0].part, row[0].created))
    report = GainReport(
        since=format_time(period.since),
        until=format_time(period.until),
        recorded_s=round(sum(until - since for since, until, _ in period.sessions), 1),
        dry_run_s=round(sum((until - since) * (not applied) for since, until, applied in period.sessions), 1),
        gaps=[Gap(format_time(since), format_time(until), round(until - since, 1)) for since, until in period.gaps()],
        total=Gains(name="total", **_figures(ledger.all)),
        teams=sorted((Gains(name=name, **_figures(sums)) for name, sums in ledger.teams.items()), key=_order),
        jobs=[job for job, _ in rows],
    )
    return report, [number for _, number in rows]


def _job(facts: JobFacts, sums: Totals, sizes: tuple[int, int], reason: str) -> JobGains:
    return JobGains(
        **{field: getattr(facts, field) for field in ("name", "namespace", "kind", "part", "team", "submitted")},
        **_figures(sums),
        created=format_time(facts.created),
        smallest=min(sizes),
        largest=max(sizes),
        main_reason=reason,
        warnings=facts.warnings.splitlines(),
    )


def _order(gains: Gains) -> tuple[float, float, str]:
    return -gains.extra_gpu_hours - gains.planned_gpu_hours, -gains.gpu_hours, gains.name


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
