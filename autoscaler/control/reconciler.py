"""One round of the controller: see what became of earlier waves, plan, and make the next wave."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import chain

from autoscaler.control.backoff import BackOffs
from autoscaler.control.decisions import DecisionLog
from autoscaler.control.events import EventRecorder
from autoscaler.control.expectations.growth import GrowthExpectations
from autoscaler.control.expectations.pending_pods import PendingPodExpectations
from autoscaler.control.observation.annotations import resize_annotations
from autoscaler.control.observation.observer import Observer
from autoscaler.control.observation.owners import OwnerChanges
from autoscaler.control.timing import Timing
from autoscaler.control.unjudged_pods import UnjudgedPods
from autoscaler.control.waves.sequence import Waves
from autoscaler.control.writer import Writer
from autoscaler.dryrun import plan_jobs, replan_times
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.model.job import Job, JobKey
from autoscaler.model.limits import JobLimits, Limits
from autoscaler.model.plan import JobPlan, Plan
from autoscaler.model.reasons import Reason
from autoscaler.model.settings import Settings
from autoscaler.model.times import Clock
from autoscaler.planning.job_state import JobState
from autoscaler.planning.pausing.jobs import pauses_in
from autoscaler.planning.result import PlanResult
from autoscaler.planning.unreadable import has_kueue_label
from autoscaler.sources.kube.client import Api
from autoscaler.sources.kube.informer import Informer
from autoscaler.workloads import Patch, find_jobs
from autoscaler.workloads.other_controllers import HPA, KUEUE_WORKLOAD
from autoscaler.workloads.patch import parts_patch, patch_group, stored_annotations

_WRITING_TIME = 1.0
"""Seconds after which a long wave stops for a fresh plan, so that a pending pod is not kept behind it."""


class Reconciler:
    """The latest plan, and the trackers that remember what earlier rounds did."""

    def __init__(
        self, api: Api, informer: Informer, settings: Settings, timing: Timing, clock: Clock, *, measure: bool
    ) -> None:
        self.plan: Plan | None = None
        self.plans, self.planning_seconds = 0, 0.0
        self.limits: dict[JobKey, JobLimits] = {}
        """The caller's own."""
        self.wake_at = math.inf
        """When to reconcile again even if nothing changes. It may be past."""
        self.on_plan: Callable[[PlanResult], None] = lambda result: None
        self.growths, self.waves = GrowthExpectations(timing.bind_timeout), Waves(timing)
        self._informer, self._settings, self._clock = informer, settings, clock
        self._decisions, self._back_offs = DecisionLog(), BackOffs(timing.back_off)
        self._events, self._bind_timeout = EventRecorder(api, settings, clock), timing.bind_timeout
        self._pending_pods = PendingPodExpectations(timing, self._back_offs.memory, self._events.warn_pod)
        self.unjudged = UnjudgedPods(self._events.warn_pod)
        self.writer = Writer(api, informer, settings, self._back_offs, self._events, clock)
        self.observer = Observer(api, informer, self.writer, settings, clock) if measure and settings.speed else None
        self._owners = OwnerChanges(informer, self.writer, settings)
        self._back_off = timing.back_off

    def recall(self) -> None:
        """On taking the lead: take up what earlier processes learnt, from the Events that they left."""
        past = self._events.recall()
        self.writer.recall(past)
        self._owners.forget()
        self.unjudged.recall(past or ())
        self._pending_pods.recall(self._informer.cluster, past or ())

    @no_garbage_collection()
    def reconcile(self, may_write: Callable[[], bool] | None) -> list[JobPlan]:
        """Returns the resizes that were made. `may_write` is asked before each; without it this is a dry run."""
        cluster, now, started = self._informer.cluster, self._clock(), time.monotonic()
        jobs = self._owners.follow(find_jobs(cluster, self._settings)[0], now)
        limits = (
            self._observe({job.key: job for job in jobs}, now) if may_write else Limits(bind_timeout=self._bind_timeout)
        )
        result = plan_jobs(cluster, jobs, self._settings, now, limits)
        self.plan = result.plan
        self.plans += 1
        self.planning_seconds += time.monotonic() - started
        self._decisions.planned(result.plan, dry_run=not may_write)
        with closing(result.state):
            self.on_plan(result)
            return self._act(result, jobs, limits, may_write, started)

    def _act(
        self, result: PlanResult, jobs: list[Job], limits: Limits, may_write: Callable[[], bool] | None, started: float
    ) -> list[JobPlan]:
        cluster, now, wave = self._informer.cluster, result.state.capacity.now, []
        if may_write:
            expected = self._pending_pods.expected(cluster, result.pending, now)
            if self._pending_pods.ignored(cluster, now) != limits.ignored_pods:
                return self.reconcile(may_write)  # Their room has just come free.
            wave = self.waves.choose(result, expected, self.growths.open, partial(self._replan, jobs, limits, now))
            if not self.waves.awaited and any(p.job.key in limits.had_turn for p in result.state.jobs if not p.cooling):
                return self.reconcile(may_write)  # The waves are over, so these may give workers up again.
        # Compared with the time that the plan was made for, so that a timer which ran out since then still fires.
        self.wake_at = min((deadline for deadline in self._deadlines(result) if deadline > now), default=math.inf)
        self.unjudged.planned(result, limits.ignored_pods, dry_run=not may_write)
        if self.unjudged.behind:
            self.wake_at = now
        if not may_write or now < self.writer.resume_at:
            return []
        if not wave:
            if self._owners.write(may_write, now) or (self.observer and self.observer.write(may_write, now)):
                self.wake_at = now
            return []
        self.wake_at = now
        return list(self._write(wave, result, limits, may_write, max(_WRITING_TIME, time.monotonic() - started)))

    def _replan(self, jobs: list[Job], limits: Limits, now: float, more: Mapping[JobKey, JobLimits]) -> list[JobPlan]:
        result = plan_jobs(self._informer.cluster, jobs, self._settings, now, limits.with_jobs(more))
        result.state.close()
        return result.plan.jobs

    def _observe(self, jobs: Mapping[JobKey, Job], now: float) -> Limits:
        self.writer.notice_reverts(jobs, now)
        self._back_offs.keep({key: self.writer.uid(key) for key in jobs})
        self.growths.follow(jobs, now)
        if self.observer:
            self.observer.observe(jobs, now)
        limits: dict[JobKey, JobLimits] = {}
        sources = (
            self._back_offs.limits(now),
            self.growths.limits(jobs, now),
            self._unguarded(jobs),
            self.limits.items(),
            self.observer.limits(now) if self.observer else (),
        )
        for key, more in chain(*sources):
            limits[key] = limits.get(key, JobLimits()) | more
        ignored = self._pending_pods.ignored(self._informer.cluster, now)
        return Limits(limits, ignored, self._bind_timeout, self.waves.had_turn(now))

    def _unguarded(self, jobs: Mapping[JobKey, Job]) -> Iterator[tuple[JobKey, JobLimits]]:
        """The jobs that something we may not see could be in charge of."""
        for resource, owner in ((KUEUE_WORKLOAD, "Kueue"), (HPA, "an HPA")):
            if cause := self._informer.cluster.unread.get(resource.kind):
                limits = JobLimits(
                    frozen=Reason("unread", f"{cause}, so there is no telling whether {owner} sets its size")
                )
                for key, job in jobs.items():
                    # An HPA needs a scale subresource, which a Job does not have.
                    if key.group != "batch" if resource == HPA else has_kueue_label(self._informer.cluster, job):
                        yield key, limits

    def _deadlines(self, result: PlanResult) -> Iterator[float]:
        for tracker in (self.writer, self._back_offs, self.growths, self._pending_pods, self.waves, self._owners):
            yield from tracker.deadlines()
        yield from self.observer.deadlines() if self.observer else ()
        yield from (pod.stuck_at for pod in self._informer.cluster.terminating.values())
        yield from result.state.capacity.replan_times
        yield from replan_times((planned.job for planned in result.state.all_jobs), self._settings)

    def _write(
        self, wave: list[JobPlan], result: PlanResult, limits: Limits, may_write: Callable[[], bool], budget: float
    ) -> Iterator[JobPlan]:
        informer, until, now = self._informer, time.monotonic() + budget, result.state.capacity.now
        # All are drawn up before any event is processed, so that each is guarded by what the plan saw.
        planned = {state.job.key: state for state in result.state.jobs}
        groups: dict[JobKey, list[JobPlan]] = {}
        for job in wave:
            group = job.key if job.key in self.writer.apart else patch_group(informer.cluster, self._settings, job.key)
            groups.setdefault(group, []).append(job)
        patches = [self._patch([(planned[job.key], job) for job in jobs], now) for jobs in groups.values()]
        written = set()
        for jobs, patch in zip(groups.values(), patches, strict=True):
            informer.process_events()
            if not informer.has_synced or not may_write() or time.monotonic() > until:
                return
            if pauses_in(informer.cluster, now).all != result.plan.pauses:
                return
            # A write outdates the patches for the object's other parts.
            if patch.path in written or jobs[0].key.workload not in informer.cluster.workloads:
                continue
            written.add(patch.path)
            if not self.writer.resize(jobs, patch, {job.key for job in jobs if self._takes_back(job, limits)}):
                return
            for job in jobs:
                self._decisions.resized(job)
                self.waves.resized(job.key, now)
                self.growths.resized(job, now)
                self._owners.resized(job.key, job.target, now)
            yield from jobs

    def _takes_back(self, job: JobPlan, limits: Limits) -> bool:
        """Planning would add a withdrawn worker again, if its pod turns out to differ from its template."""
        return job.key in self.growths.open and bool(job.reason == "withdrawn" or limits.jobs[job.key].max_size)

    def _patch(self, resizes: list[tuple[JobState, JobPlan]], now: float) -> Patch:
        cluster, sizes = self._informer.cluster, [(job.key, job.target, job.removes) for _, job in resizes]
        present = stored_annotations(cluster, self._settings, sizes[0][0])
        return parts_patch(cluster, self._settings, sizes, now, resize_annotations(resizes, present, self._back_off))
