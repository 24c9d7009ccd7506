"""What happens to each job of a trace, and what a simulation found. The structs are `-o json`, field for field."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

import msgspec

from autoscaler.planning.teams import NO_TEAM
from autoscaler.simulation.trace import TraceJob
from autoscaler.speed.curve import expected_speed


@dataclass
class Run:
    """What became of one job."""

    job: TraceJob
    sizes: list[tuple[float, int]] = field(default_factory=list)
    """When it started and was resized, and to what."""
    finish: float = math.inf
    """Until it comes, when it would come at the present size."""
    lost: float = 0
    """Seconds for which resizes paused it."""
    lost_gpu_seconds: float = 0
    """Of work that had to be done again."""
    interval: float = 0
    """Seconds of training between its saves. With 0, a resize loses no work."""
    misfit: str | None = None
    """Why it can never start."""
    _left: float = 0
    resumes: float = 0
    """When its last restart is over."""
    next_save: float = math.inf

    def restart(self, now: float, size: int, cost: float) -> None:
        curve, cost = self.job.throughput, 0 if self.job.running and not self.sizes else cost
        if self.sizes:
            trained = max(now - self.resumes, 0)
            unsaved = round(trained, 6) % self.interval if self.interval else 0
            self._left -= (trained - unsaved) * expected_speed(curve, self.sizes[-1][1])
            self.lost_gpu_seconds += unsaved * self.sizes[-1][1] * self.job.gpu
            # A restart that cuts another short adds only the time since that one began.
            self.lost += max(now + cost - max(self.resumes, now), 0)
        else:
            self._left = self.job.work
        self.resumes = max(self.resumes, now + cost)
        self.next_save = self.resumes + self.interval if self.interval else math.inf
        self.sizes.append((now, size))
        # Rounded, so that float error does not put a finish a hair after an arrival that it coincides with.
        self.finish = max(round(self.resumes + self._left / expected_speed(curve, size), 6), now)

    @property
    def speed(self) -> float:
        return expected_speed(self.job.throughput, self.sizes[-1][1])

    def done(self, now: float) -> float:
        """The share of its work."""
        return 1 - (self._left - max(now - self.resumes, 0) * self.speed) / self.job.work


class JobResult(msgspec.Struct, frozen=True):
    """How one job fared under one policy."""

    name: str
    submit_s: float
    start_s: float
    finish_s: float
    gpu: int
    """Of one worker."""
    sizes: list[tuple[float, int]]
    """The second of its start and of each resize, and its size from then on."""
    resize_lost_s: float
    slowdown: float | None
    """Its completion time over that under `static`. Null if it never fits there."""
    team: str = ""

    @property
    def completion(self) -> float:
        return self.finish_s - self.submit_s

    def spans(self) -> list[tuple[float, float, int]]:
        """From when to when it had each size."""
        steps = pairwise([*self.sizes, (self.finish_s, 0)])
        return [(start, end, size) for (start, size), (end, _) in steps if end > start]


class NeverFits(msgspec.Struct, frozen=True):
    """A job that could not start even on the idle cluster, and why."""

    name: str
    message: str


class TeamResult(msgspec.Struct, frozen=True):
    """How the jobs of one team of the trace fared under one policy."""

    name: str
    jobs: int
    mean_completion_s: float
    completion_vs_static: float | None
    gpu_hours: float
    resizes_per_job: float


class PolicyResult(msgspec.Struct, frozen=True, kw_only=True):
    """The figures are of the jobs that ran, and null if there are none to go by."""

    mean_completion_s: float | None = None
    p99_completion_s: float | None = None
    completion_vs_static: float | None = None
    """The ratio of mean completion times, over the jobs that ran under both."""
    mean_wait_s: float | None = None
    gpu_load: float | None = None
    gpu_hours: float = 0
    resizes_per_job: float | None = None
    resize_lost_s: float = 0
    lost_gpu_hours: float = 0
    """Of work that resizes made jobs do again."""
    worst_slowdown: float | None = None
    never_fit: list[NeverFits]
    jobs: list[JobResult]
    teams: list[TeamResult] = []
    """Empty unless the trace names teams."""


class Simulation(msgspec.Struct, frozen=True, kw_only=True):
    """The cluster and settings of a comparison, and the result of each policy."""

    schema_version: int = 1
    jobs: int
    nodes: int
    gpus: int
    background_gpus: int
    """Those that the snapshot's own pods hold."""
    restart_cost_s: float
    cooldown_s: float
    policies: dict[str, PolicyResult]
    warnings: list[str]
    checkpoint_interval_s: float = 0
    signals: str = "declared"
    """What the planner was told of speed and progress: `declared`, `observed` or `none`."""


def summarize(runs: Sequence[Run], static: Sequence[Run], gpus: int, background_gpus: int) -> PolicyResult:
    never_fit = [NeverFits(run.job.name, run.misfit) for run in runs if run.misfit]
    pairs = [(run, fixed) for run, fixed in zip(runs, static, strict=True) if run.sizes]
    if not pairs:
        return PolicyResult(never_fit=never_fit, jobs=[])
    jobs = [_job(run, fixed) for run, fixed in pairs]
    completions = sorted(job.completion for job in jobs)
    gpu_seconds = _gpu_seconds(jobs)
    span = max(job.finish_s for job in jobs) - min(job.submit_s for job in jobs)
    return PolicyResult(
        mean_completion_s=fmean(completions),
        p99_completion_s=completions[math.ceil(len(jobs) * 99 / 100) - 1],
        completion_vs_static=_against_static(pairs),
        mean_wait_s=fmean(job.start_s - job.submit_s for job in jobs),
        gpu_load=_ratio(gpu_seconds + background_gpus * span, gpus * span),
        gpu_hours=gpu_seconds / 3600,
        resizes_per_job=fmean(len(job.sizes) - 1 for job in jobs),
        resize_lost_s=sum(job.resize_lost_s for job in jobs),
        lost_gpu_hours=sum(run.lost_gpu_seconds for run, _ in pairs) / 3600,
        worst_slowdown=max((job.slowdown for job in jobs if job.slowdown is not None), default=None),
        never_fit=never_fit,
        jobs=jobs,
        teams=list(_teams(pairs)) if any(run.job.team for run in runs) else [],
    )


def _teams(pairs: Sequence[tuple[Run, Run]]) -> Iterator[TeamResult]:
    by_team: dict[str, list[tuple[Run, Run]]] = {}
    for pair in pairs:
        by_team.setdefault(pair[0].job.team or NO_TEAM, []).append(pair)
    for name, own in sorted(by_team.items()):
        jobs = [_job(*pair) for pair in own]
        completion, resizes = fmean(job.completion for job in jobs), fmean(len(job.sizes) - 1 for job in jobs)
        yield TeamResult(name, len(jobs), completion, _against_static(own), _gpu_seconds(jobs) / 3600, resizes)


def _against_static(pairs: Sequence[tuple[Run, Run]]) -> float | None:
    both = [(_completion(run), _completion(fixed)) for run, fixed in pairs if fixed.sizes]
    return _ratio(sum(own for own, _ in both), sum(fixed for _, fixed in both))


def _gpu_seconds(jobs: Sequence[JobResult]) -> float:
    return sum((end - start) * size * job.gpu for job in jobs for start, end, size in job.spans())


def _job(run: Run, fixed: Run) -> JobResult:
    slowdown = _ratio(_completion(run), _completion(fixed)) if fixed.sizes else None
    job = run.job
    return JobResult(
        job.name, job.submit, run.sizes[0][0], run.finish, job.gpu, run.sizes, run.lost, slowdown, job.team
    )


def _completion(run: Run) -> float:
    return run.finish - run.job.submit


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
