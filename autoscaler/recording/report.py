"""What a recording adds up to. These structs are `report -o json`, field for field."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from autoscaler.model.errors import InputError
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.model.times import format_time
from autoscaler.recording.samples import JobFacts, parse_curve
from autoscaler.speed.scaling import change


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


class _Sums:
    """The figures of one row of the report, while they are added up."""

    def __init__(self) -> None:
        self.of: dict[str, float] = defaultdict(float)
        self.longest_wait = 0.0

    def add(self, longest_wait: float = 0, **amounts: float) -> None:
        self.longest_wait = max(self.longest_wait, longest_wait)
        for name, amount in amounts.items():
            self.of[name] += amount

    def figures(self) -> dict[str, Any]:
        of, pods = self.of, int(self.of["pods"])
        hours = {f"{name}_hours": round(of[name] / 3600, 6) for name in _GPU_TIMES}
        return hours | {
            "resizes": int(of["resizes"]),
            "speedup": round(of["gain"] / of["measured"], 4) if of["measured"] else None,
            "waited_pods": pods,
            "mean_wait_s": round(of["waited"] / pods, 1) if pods else None,
            "longest_wait_s": round(self.longest_wait, 1) if pods else None,
        }


_GPU_TIMES = ("gpu", "extra_gpu", "yielded_gpu", "planned_gpu", "lost_gpu")
# A job at a time, since many small sorts are quicker than one large one.
_ROWS = f"sizes WHERE job = :job AND {WITHIN}"
# The OFFSET keeps SQLite from flattening the subquery, and so from working `t` out five times.
_BY_REASON = f"""
SELECT reason, min(size), max(size), total(t * gpus), total(t * extra_gpus), total(t * yielded_gpus),
    total(t * planned_gpus)
FROM (SELECT reason, size, gpus, extra_gpus, yielded_gpus, planned_gpus, {OVERLAP} AS t FROM {_ROWS} LIMIT -1 OFFSET 0)
GROUP BY reason ORDER BY total(t) DESC, reason"""
_BY_SIZE = f"SELECT size, total({OVERLAP}) FROM {_ROWS} AND workers = size GROUP BY size"
_RESIZES = "SELECT job, count(*), total(lost_gpu_seconds) FROM resizes WHERE time >= :since GROUP BY job"
# A pod that waited across a gap has several rows.
_WAITS = f"""
SELECT team, job, count(*), total(t), max(t)
FROM (SELECT team, job, total({OVERLAP}) AS t FROM waits WHERE {WITHIN} GROUP BY pod) GROUP BY team, job"""


@no_garbage_collection()
def summarize_recording(db: sqlite3.Connection, period: Period) -> tuple[GainReport, list[int]]:
    """Also gives the id of each of the report's jobs."""
    facts, total = read_jobs(db), _Sums()
    jobs, teams = defaultdict[int, _Sums](_Sums), defaultdict[str, _Sums](_Sums)
    sizes, reasons = dict[int, tuple[int, int]](), dict[int, str]()

    def add(job: int | None, team: str, **amounts: float) -> None:
        for sums in (total, teams[team], *([] if job is None else [jobs[job]])):
            sums.add(**amounts)

    for job, known in facts.items():
        bounds = period.bounds | {"job": job}
        if not (by_reason := db.execute(_BY_REASON, bounds).fetchall()):
            continue
        codes, smallest, largest, *times = zip(*by_reason, strict=True)
        sizes[job], reasons[job] = (int(min(smallest)), int(max(largest))), str(codes[0])
        curve = parse_curve(known.measured)
        by_size = db.execute(_BY_SIZE, bounds) if len(curve) > 1 else ()
        gains = [(gain, t) for size, t in by_size if (gain := change(curve, known.submitted, size)) is not None]
        amounts = dict(zip(_GPU_TIMES, map(sum, times), strict=False))
        add(job, known.team, **amounts, gain=sum(gain * t for gain, t in gains), measured=sum(t for _, t in gains))
    for job, count, lost in _of_known(db.execute(_RESIZES, period.bounds), facts):
        add(job, facts[job].team, resizes=count, lost_gpu=lost)
    for team, job, count, waited, longest in db.execute(_WAITS, period.bounds):
        add(job, facts[job].team if job in facts else str(team), pods=count, waited=waited, longest_wait=longest)

    rows = [(_job(facts[job], jobs[job], sizes[job], reasons[job]), job) for job in sizes]
    rows.sort(key=lambda row: (_order(row[0]), row[0].namespace, row[0].part, row[0].created))
    report = GainReport(
        since=format_time(period.since),
        until=format_time(period.until),
        recorded_s=round(sum(until - since for since, until, _ in period.sessions), 1),
        dry_run_s=round(sum((until - since) * (not applied) for since, until, applied in period.sessions), 1),
        gaps=[Gap(format_time(since), format_time(until), round(until - since, 1)) for since, until in period.gaps()],
        total=Gains(name="total", **total.figures()),
        teams=sorted((Gains(name=name, **sums.figures()) for name, sums in teams.items()), key=_order),
        jobs=[job for job, _ in rows],
    )
    return report, [number for _, number in rows]


def _of_known(rows: sqlite3.Cursor, facts: dict[int, JobFacts]) -> Iterator[Sequence[Any]]:
    return (row for row in rows if row[0] in facts)


def _job(facts: JobFacts, sums: _Sums, sizes: tuple[int, int], reason: str) -> JobGains:
    return JobGains(
        **{field: getattr(facts, field) for field in ("name", "namespace", "kind", "part", "team", "submitted")},
        **sums.figures(),
        created=format_time(facts.created),
        smallest=min(sizes),
        largest=max(sizes),
        main_reason=reason,
    )


def _order(gains: Gains) -> tuple[float, float, str]:
    return -gains.extra_gpu_hours - gains.planned_gpu_hours, -gains.gpu_hours, gains.name
