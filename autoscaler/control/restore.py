"""`autoscale restore`, which returns borrowed workers, and `autoscale resume JOB`, which lets a job grow again.

A restored job gets the mark of one whose size was set by hand, which `watch` obeys. Every job is marked before any
shrinks, or `watch` would grow the others into the room. The shrinks are the reconciler's, so its rules hold for them.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.control.loop import Loop
from autoscaler.dryrun import plan_jobs
from autoscaler.lifecycle.phases import Moment, advance
from autoscaler.model.errors import ClusterError
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.admission import Namespace
from autoscaler.model.kube.meta import Workload, WorkloadKey
from autoscaler.model.plan import Gpus
from autoscaler.model.plan_context import PlanContext
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.model.settings import Settings
from autoscaler.model.status import JobStatus, Stored
from autoscaler.model.timing import Timing
from autoscaler.planning.job_state import JobState
from autoscaler.sources.kube.client import Api, describe
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.options import RECORDED, SUBMITTED_REPLICAS, options_of
from autoscaler.workloads.patch import annotation_patch
from autoscaler.workloads.recorded import read_recorded, stored_as, submitted_replicas
from autoscaler.workloads.restart import is_stopped

_RESTORED = Reason("set-by-hand", "`autoscale restore` returned its borrowed workers")
_LEFT_ALONE = Reason("not-planned", "`autoscale restore` does not make this resize")
_ENDED = ("finished", "deleting")
_MARKING_TIME = 5
"""Seconds for which the shrinks wait on a job that has not taken its mark."""


class Scope(NamedTuple):
    """The jobs that a command covers: one, those of some namespaces, or else all."""

    namespaces: Sequence[str] = ()
    named: bool = False
    """The user typed the namespaces or the job, and did not just give settings that list some."""
    workload: WorkloadKey | None = None
    part: str = ""

    def covers(self, key: JobKey) -> bool:
        if self.workload:
            return key.workload == self.workload and self.part.lower() in ("", key.part.lower())
        return not self.namespaces or key.namespace in self.namespaces


class RestoredJob(msgspec.Struct, frozen=True):
    """One job of `restore -o json`, field for field."""

    namespace: str
    name: str
    kind: str
    group: str
    part: str
    submitted: int
    current: int
    target: int
    gpus: Gpus
    problem: str = ""
    """Why it keeps borrowed workers, or may grow again. Empty if it does not."""

    @property
    def key(self) -> JobKey:
        return JobKey(self.namespace, self.name, self.kind, self.group, self.part)


class SizedPart(NamedTuple):
    """One resizable part of a workload, whether it has opted in or not."""

    key: JobKey
    size: int
    running: bool
    holder: Workload
    """The object that has its size and our annotations."""
    stopped: bool

    @property
    def annotations(self) -> Mapping[str, str]:
        annotations: Mapping[str, str] = self.holder.body["metadata"].get("annotations", {})
        return annotations

    @property
    def submitted(self) -> int:
        return submitted_replicas(self.annotations).get(self.key.part, self.size)

    @property
    def borrows(self) -> bool:
        return self.running and (self.size > self.submitted or self.stopped)


def sized_parts(cluster: Cluster, settings: Settings, scope: Scope) -> Iterator[SizedPart]:
    """Of the workloads in the scope that we have written to. A child that holds its parent's size is the parent's."""
    catalog, found = Catalog(settings.kinds), dict[tuple[WorkloadKey, str], SizedPart]()
    for key, workload in sorted(cluster.workloads.items()):
        kind = catalog.kind(key.group, key.kind)
        holder = cluster.workloads.get(kind.resized_object(workload)) if kind else None
        names = holder.body["metadata"].get("annotations", {}) if holder else {}
        if not (kind and holder and any(name in names for name in RECORDED)):
            continue
        for part in kind.parts_in(cluster, workload, options_of(workload, settings).parts):
            job = JobKey(key.namespace, key.name, key.kind, key.group, kind.listed_as(part))
            if holder is not workload or (holder.key, job.part) not in found:
                running = not (part.skip and part.skip.code in _ENDED)
                found[holder.key, job.part] = SizedPart(job, part.size, running, holder, is_stopped(kind, holder))
    return (part for part in found.values() if scope.covers(part.key))


def plan_restore(cluster: Cluster, settings: Settings, scope: Scope, now: float) -> list[RestoredJob]:
    """What `restore` would do to each unfinished job. It takes out of `cluster` the pauses that it does not obey."""
    _drop_pauses(cluster, scope)
    return _planned(cluster, find_jobs(cluster, settings)[0], settings, scope, now)


def restore(api: Api, settings: Settings, timing: Timing, scope: Scope) -> list[RestoredJob]:
    """Marks and shrinks the jobs, and returns what became of each. Raises ClusterError if the cluster goes unread."""
    loop = Loop(api, settings, timing, apply=True, measure=False)
    restoring = _Restoring(loop, settings, timing, scope)
    progressed = time.monotonic()
    with closing(loop.rounds()) as rounds:
        for made in rounds:
            now = time.monotonic()
            progressed = now if made else progressed
            if loop.timed_out:
                raise ClusterError(loop.fault)
            if loop.state != "active":
                continue
            if restoring.prepare():
                loop.informer.wake()
            elif (made == [] and not restoring.unfinished) or now - progressed > timing.leave_timeout:
                break
    return restoring.outcome()


class _Restoring:
    """The loop that makes the shrinks, the jobs as they were first seen, and the marks that are not written yet."""

    def __init__(self, loop: Loop, settings: Settings, timing: Timing, scope: Scope) -> None:
        self._loop, self._cluster, self._scope = loop, loop.informer.cluster, scope
        self._settings, self._timing = settings, timing
        self._first: dict[JobKey, tuple[int, int]] = {}
        """Each job's size and GPUs."""
        self._first_try: dict[JobKey, float] = {}
        self._marked = False
        loop.reconciler.context = loop.reconciler.context._replace(
            refusals=lambda job: _refusals(job, scope) if self._marked else _keep(job.size)
        )

    @property
    def unfinished(self) -> bool:
        plan = self._loop.reconciler.plan
        if self._loop.reconciler.starts.stopped or ((observer := self._loop.reconciler.observer) and observer.unread):
            return True
        return not (self._marked and plan) or any(job.action == "shrink" for job in plan.jobs)

    def prepare(self) -> bool:
        """Marks the jobs that lack it, new ones too. Returns whether the last plan is outdated."""
        backend, plan, was_marked = self._loop.backend, self._loop.reconciler.plan, self._marked
        for listed in plan.jobs if plan else ():
            self._first.setdefault(listed.key, (listed.current, listed.gpus.current))
        moment, self._marked = Moment(backend.now(), self._settings, self._timing), True
        for job in self._unmarked():
            first_try = self._first_try.setdefault(job.key, time.monotonic())
            stored = advance(job, moment).stored
            if not backend.store(job.key, stored._replace(status=_marked(stored.status, job.size, moment.now))):
                self._marked &= time.monotonic() > first_try + _MARKING_TIME
        return _drop_pauses(self._cluster, self._scope) or (self._marked and not was_marked)

    def outcome(self) -> list[RestoredJob]:
        reconciler, now = self._loop.reconciler, self._loop.backend.now()
        reconciler.statuses.read()
        problems = {job.key: "its status could not be written, so `watch` may grow it" for job in self._unmarked()}
        problems |= reconciler.failures
        jobs = []
        for job in _planned(self._cluster, list(reconciler.statuses), self._settings, self._scope, now):
            size, gpus = self._first.get(job.key, (job.current, job.gpus.current))
            late = "it was not shrunk in time; run this again" * (job.target < job.current)
            problem = problems.get(job.key) or job.problem or late
            jobs.append(
                replace(job, current=size, target=job.current, gpus=Gpus(gpus, job.gpus.current), problem=problem)
            )
        return jobs

    def _unmarked(self) -> list[Job]:
        return [job for job in _unfinished(self._loop.backend.jobs(), self._scope) if job.status.by_hand is None]


def _marked(status: JobStatus, size: int, now: float) -> JobStatus:
    if status.after is None:
        status = replace(status, before=size, after=size, since=int(now))
    return replace(status, by_hand=status.by_hand or int(now))


def _unfinished(jobs: Sequence[Job], scope: Scope) -> Iterator[Job]:
    return (job for job in jobs if scope.covers(job.key) and not (job.skip and job.skip.code in _ENDED))


def _drop_pauses(cluster: Cluster, scope: Scope) -> bool:
    """An incident begins with a pause of the cluster. A namespace's own pause holds, unless the user names it."""
    changed = False
    for (_, name), namespace in list(cluster.all(Namespace).items()):
        if pauses := namespace.metadata.annotations:
            kept = None if scope.named and name in scope.namespaces else replace(pauses, cluster_pause="")
            changed |= cluster.add(replace(namespace, metadata=replace(namespace.metadata, annotations=kept)))
    return changed


def _owner_chose(status: JobStatus, size: int) -> bool:
    """Whether somebody else set its present size. A restore has the same cause, and two sizes."""
    return status.after not in (None, size) or (status.cause == "set-by-hand" and status.before == status.after)


def _keep(size: int) -> list[Refusal]:
    return [Refusal.above(size, _LEFT_ALONE), Refusal.below(size, _LEFT_ALONE)]


def _refusals(job: Job, scope: Scope) -> list[Refusal]:
    if (
        not scope.covers(job.key)
        or job.size <= job.submitted
        or (_owner_chose(job.status, job.size) and not scope.workload)
    ):
        return _keep(job.size)
    return [Refusal.above(job.submitted, _RESTORED), Refusal.below(job.submitted, _LEFT_ALONE)]


def _planned(cluster: Cluster, jobs: Sequence[Job], settings: Settings, scope: Scope, now: float) -> list[RestoredJob]:
    plan, _, state = plan_jobs(cluster, jobs, settings, now, PlanContext(refusals=lambda job: _refusals(job, scope)))
    states, wanted = (
        {planned.job.key: planned for planned in state.all_jobs},
        {job.key for job in _unfinished(jobs, scope)},
    )
    found = []
    for job in (job for job in plan.jobs if job.key in wanted):
        submitted = (planned := states[job.key]).job.submitted
        problem = _obstacle(planned, scope) if job.target > submitted else ""
        found.append(RestoredJob(*job.key, submitted, job.current, job.target, job.gpus, problem))
    for part in sized_parts(cluster, settings, scope):
        if part.borrows and part.key not in states:
            problem = "it has not opted in under these settings; give the controller's, with --config or --config-map"
            found.append(RestoredJob(*part.key, part.submitted, part.size, part.size, Gpus(0, 0), problem))
    return found


def _obstacle(planned: JobState, scope: Scope) -> str:
    """Why a job stays above its submitted size."""
    job = planned.job
    if job.skip:
        by_namespace = job.skip.code == "paused" and not planned.observed.skip
        advice = f"; `autoscale restore -n {job.key.namespace}` overrides that" * by_namespace
        return f"{job.skip.message} ({job.skip.code}){advice}"
    if _owner_chose(job.status, job.size) and not scope.workload:
        return (
            f"{job.size_writer or 'somebody else'} set its size by hand; `autoscale restore {job.key}` shrinks it "
            f"anyway, and `autoscale resume {job.key}` makes this its submitted size"
        )
    floors = [r for r in planned.refusals if job.submitted in r.sizes and r.reason != _LEFT_ALONE]
    if floor := max(floors, key=lambda refusal: refusal.sizes.stop, default=None):
        return f"{floor.reason.message} ({floor.reason.code})"
    return f"its bounds, from {job.bounds_from}, allow no size from {job.submitted} to {planned.target - 1}"


def resume(api: Api, cluster: Cluster, settings: Settings, scope: Scope, now: float) -> dict[JobKey, int]:
    """Lifts the mark from one workload's parts, and returns the submitted size of each that had it. Raises ApiError.

    A size that its owner chose becomes its submitted size, so no later shrink or restore takes that for borrowed.
    """
    resumed, changes = dict[JobKey, int](), dict[str, str | None]()
    for part in sized_parts(cluster, settings, scope):
        present = {name: text for name, text in {**part.annotations, **changes}.items() if text is not None}
        old, speeds, finishes_at, *_ = read_recorded(present, part.key.part)
        back_offs = tuple(back_off for back_off in old.back_offs if back_off.cause != "reverted")
        if part.stopped:
            raise ClusterError(f"{part.key} is restarting; run this again once `watch` or `restore` has started it")
        if old.by_hand is None and old.after in (None, part.size) and not (old.log and old.log.fault):
            continue
        status = replace(old, by_hand=None, back_offs=back_offs, phase="Steady", until=None, unbound=0)
        status = replace(status, before=part.size, after=part.size, cause="resumed", since=int(now))
        status = replace(status, request=None, log=old.log and replace(old.log, fault=""))
        changes |= stored_as(present, Stored(status, speeds, finishes_at))
        resumed[part.key] = part.size if _owner_chose(old, part.size) else part.submitted
        if resumed[part.key] != part.submitted:
            sizes = sorted((submitted_replicas(present) | {part.key.part: part.size}).items())
            changes[SUBMITTED_REPLICAS] = " ".join(f"{name}={size}" if name else str(size) for name, size in sizes)
    if resumed:
        patch, what = annotation_patch(cluster, settings, part.key, changes), describe("patch", part.holder.resource)
        api.request(f"{what} {part.key}", "PATCH", patch.path, None, patch.body, patch.content_type)
    return resumed
