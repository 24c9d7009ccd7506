"""Plans again with one thing changed, and searches for the smallest such changes that gain a job a worker."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from autoscaler.cluster import Cluster
from autoscaler.dryrun import plan_jobs
from autoscaler.explain.result import ChangeKind, Loss, Suggestion
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.meta import Workload
from autoscaler.model.kube.node import Node
from autoscaler.model.kube.objects import Object
from autoscaler.model.kube.pod import Pod
from autoscaler.model.plan import Gpus
from autoscaler.model.settings import MaxLoad, Settings
from autoscaler.planning.job_reasons import Receiver
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import PlanResult
from autoscaler.speed.curve import estimate, expected_speed
from autoscaler.workloads.jobs import find_jobs

_FEWEST_PLANS, _MOST_PLANS = 8, 60
_NODES_PLANNED = 40_000
"""Summed over the plans, so that a large cluster gets fewer. A clock would make the answer vary from run to run."""


@dataclass(frozen=True)
class Change:
    """One edit to try: to objects, to the job, or to the settings."""

    kind: ChangeKind
    message: str
    objects: Sequence[Object] = ()
    """Each takes the place of the one with its name."""
    edit: Callable[[Job], Job] | None = None
    settings: Settings | None = None
    max_load: MaxLoad | None = None
    """Apart from `settings`, since other settings have every workload read again."""
    replaces_workers: bool = False


def with_room(planned: JobState) -> int:
    """Its target, less the workers that would stay Pending. They are no gain."""
    replicas = planned.replicas[: planned.target] if planned.has_pending else ()
    return planned.target - sum(bool(replica.unplaced) for replica in replicas)


def speedup(planned: JobState, size: int, new_size: int) -> float | None:
    """The share by which it would run faster at the new size."""
    if not size:
        return None
    job, curve = planned.job, planned.job.throughput
    # The plan's estimates end at the job's maximum, which a change may raise.
    if job.observed_throughput and job.sizes and new_size > max(job.maximum, job.size):
        curve = estimate(job.observed_throughput, planned.declared_throughput, new_size)
    return round(expected_speed(curve, new_size) / expected_speed(curve, size) - 1, 4)


class PlannedSizes:
    """How many workers each job has room for in one plan, and how many of each owner's waiting pods."""

    def __init__(self, result: PlanResult) -> None:
        self.workers = {planned.job.key: with_room(planned) for planned in result.state.all_jobs}
        self._gpus = {planned.job.key: planned.gpus for planned in result.state.all_jobs}
        resizable = {planned.job.key for planned in result.state.jobs}
        self.waiting = Counter[Receiver]()
        for key, _, row, _ in result.pending:
            if row.status != "unplaceable" and key not in resizable:
                self.waiting[key] += row.count

    def lost_in(self, other: "PlannedSizes", winner: JobKey) -> list[Loss]:
        sizes = ((key, n, other.workers.get(key, n), self._gpus[key]) for key, n in self.workers.items())
        losses = [Loss(str(key), a, b, Gpus(a * each, b * each)) for key, a, b, each in sizes if key != winner]
        losses += [Loss(str(key), n, other.waiting[key]) for key, n in self.waiting.items()]
        return sorted((x for x in losses if x.after < x.before), key=lambda x: (x.after - x.before, x.name))


class WhatIf:
    """The plan that changes are compared with, and how many have been tried."""

    def __init__(self, cluster: Cluster, settings: Settings, now: float, planned: JobState, base: PlannedSizes) -> None:
        self._planned, job = planned, planned.job
        self._source, self._settings, self._job = cluster, settings, job
        self.now, self.base = now, base
        self.workers = base.workers.get(job.key, job.size)
        """What a gain is counted from."""
        self.count = 0

    def judge(self, change: Change) -> Suggestion | None:
        """None if the job gains nothing."""
        return self.gain(change, PlannedSizes(self.plan(change)))

    def gain(self, change: Change, sizes_after: PlannedSizes) -> Suggestion | None:
        workers = sizes_after.workers.get(self._job.key, 0)
        if workers <= self.workers:
            return None
        running = sum(any(pod.node for pod in replica.pods) for replica in self._job.replicas)
        return Suggestion(
            change.kind,
            change.message,
            gain=workers - self.workers,
            workers=workers,
            speedup=speedup(self._planned, self.workers, workers),
            replaces=running if change.replaces_workers else 0,
            takes_from=self.base.lost_in(sizes_after, self._job.key),
        )

    def plan(self, change: Change) -> PlanResult:
        """After a change to objects, the result's state is good only for its jobs' sizes."""
        self.count += 1
        cluster = self._copy if change.objects else self._source
        settings = change.settings or self._settings
        for obj in change.objects:
            cluster.add(obj)
        jobs = find_jobs(cluster, settings)[0]
        if change.edit:
            jobs = [change.edit(job) if job.key == self._job.key else job for job in jobs]
        if change.max_load:
            settings = replace(settings, max_load_desired=change.max_load)
        planned = plan_jobs(cluster, jobs, settings, self.now)
        for obj in change.objects:
            cluster.add(self._original(obj))
        return planned

    @cached_property
    def _copy(self) -> Cluster:
        return self._source.copy()

    def _original(self, obj: Object) -> Object:
        source = self._source
        if isinstance(obj, Pod):
            return source.pods[obj.namespace][obj.name]
        if isinstance(obj, Node):
            return source.nodes[obj.name]
        if isinstance(obj, Workload):
            return source.workloads[obj.key]
        return source.all(type(obj))[obj.metadata.namespace, obj.metadata.name]


@dataclass
class Bisection:
    """The search for the smallest change of one sort that gains a worker. Its candidates are ever larger."""

    candidates: Sequence[Any]
    change: Callable[[Any], Change]
    guess: int = 0
    """The candidate to try first."""
    likely: bool = True
    """Whether the room that is idle says that it will gain. The others could only by moving workers."""

    def __post_init__(self) -> None:
        self.best: Suggestion | None = None
        self._failed, self._gained = -1, len(self.candidates)
        self._tries = 0

    @property
    def open(self) -> bool:
        return self._failed + 1 < self._gained

    def try_next(self, what_if: WhatIf) -> None:
        """The guess; then the one below a good one, or the top after a bad one; then by halves."""
        if self._tries == 0:
            number = max(0, min(self.guess, len(self.candidates) - 1))
        else:
            number = self._gained - 1 if self._tries == 1 else (self._failed + self._gained) // 2
        self._tries += 1
        if found := what_if.judge(self.change(self.candidates[number])):
            self.best, self._gained = found, number
        else:
            self._failed = number


def single(change: Change, likely: bool = True) -> Bisection:
    """A search with one candidate."""
    return Bisection([change], lambda same: same, likely=likely)


def plans_allowed(nodes: int) -> int:
    return max(_FEWEST_PLANS, min(_MOST_PLANS, _NODES_PLANNED // max(nodes, 1)))


def search(bisections: Iterable[Bisection], what_if: WhatIf, most_plans: int) -> tuple[list[Suggestion], bool]:
    """The changes that gain, the least costly first, and whether the search ran to its end."""
    bisections = sorted(bisections, key=lambda bisection: not bisection.likely)
    # In rounds, so that every sort is tried before any is refined.
    while (waiting := [bisection for bisection in bisections if bisection.open]) and what_if.count < most_plans:
        for bisection in waiting[: most_plans - what_if.count]:
            bisection.try_next(what_if)
    found = {bisection.best.message: bisection.best for bisection in bisections if bisection.best}
    # A bound that is raised further is worth a second line only if it gains more.
    kept: list[Suggestion] = []
    for new in found.values():
        if new.kind not in ("max", "ceiling", "quota") or all(new.gain > s.gain for s in kept if s.kind == new.kind):
            kept.append(new)
    return sorted(kept, key=lambda s: (bool(s.takes_from), bool(s.replaces))), not waiting
