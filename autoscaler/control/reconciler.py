"""One round of the controller: advance each job's status, plan, and make the next wave of resizes.

It knows a cluster only as a `Backend`, so `watch`, `plan --apply` and `simulate` all run this.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import cast

from msgspec.structs import replace

from autoscaler.control.backend import Backend, Failure, Resize
from autoscaler.control.decisions import tell_of_resize
from autoscaler.control.observation.observer import Observer
from autoscaler.control.pending_pods import PendingPodExpectations
from autoscaler.control.starts import Starts, in_line
from autoscaler.control.statuses import Statuses
from autoscaler.control.waves import Waves
from autoscaler.dryrun import next_change, plan_jobs
from autoscaler.lifecycle.back_offs import write_failed
from autoscaler.lifecycle.phases import after_resize, unanswered
from autoscaler.lifecycle.saves import asked, awaited_request, must_ask, stops_workers, withdrawn
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.model.job import JobKey
from autoscaler.model.plan import JobPlan, Plan
from autoscaler.model.plan_context import PlanContext
from autoscaler.model.reasons import Code, Reason, listed
from autoscaler.model.settings import Settings
from autoscaler.model.timing import Timing
from autoscaler.planning.refusals.rented_nodes import seen_releasable
from autoscaler.planning.result import PlanResult


class Reconciler:
    """The latest plan, the jobs' statuses, and what the next wave waits for."""

    def __init__(
        self, backend: Backend, settings: Settings, timing: Timing, *, apply: bool, observer: Observer | None = None
    ) -> None:
        self.plan: Plan | None = None
        self.plans, self.planning_seconds = 0, 0.0
        self.resizes: Counter[tuple[str, str]] = Counter()
        """By action and reason."""
        self.failures: dict[JobKey, str] = {}
        """The jobs whose last resize was given up."""
        self.context = PlanContext(timing, applied=apply)
        self.on_plan: Callable[[PlanResult], None] = lambda result: None
        self.statuses, self.waves, self.observer = Statuses(backend, timing), Waves(timing), observer
        self.pending_pods = PendingPodExpectations(backend, self.statuses, timing)
        self.starts = Starts(backend)
        self._backend, self._settings, self._apply = backend, settings, apply
        self._plan_at = -math.inf
        self.writing = False
        """Whether statuses or annotations were left for the next round to write."""

    @property
    def wake_at(self) -> float:
        """When to reconcile again even if nothing changes. It may be past."""
        return -math.inf if self.writing else min(self._plan_at, self.observer.wake_at if self.observer else math.inf)

    @property
    def awaited(self) -> str:
        """What the next wave waits for, in words. Empty when all is done."""
        stopped = sorted(map(str, self.starts.stopped))
        return f"the pods of {listed(stopped)} to stop" if stopped else self.waves.awaited

    def reconcile(self, *, changed: bool) -> list[JobPlan] | None:
        """Returns the resizes that were made, or None if there was no cause to plan."""
        now = self._backend.now()
        if changed := changed or now >= self._plan_at:
            self.statuses.read()
        if self.observer and self.observer.observe(self.statuses, now) and not changed:
            self.statuses.read()
            changed = True
        made = self._plan_and_resize(now) if changed else None
        self.writing = self._apply and not made and not (self.statuses.write() and self.pending_pods.write())
        if self.statuses.outdated:
            self._plan_at = -math.inf  # Our own write brings no event.
        return made

    def renew_deadlines(self) -> None:
        """After an outage. While we could not reach the API server, the scheduler may not have either."""
        until = self._backend.now() + self.context.timing.bind_timeout
        for job in list(self.statuses):
            if job.status.phase == "Binding":
                self.statuses.set(job.with_status(replace(job.status, until=until)))

    @no_garbage_collection()
    def _plan_and_resize(self, now: float) -> list[JobPlan]:
        cluster, started = self._backend.cluster, time.monotonic()
        self.context = self.context._replace(ignored_pods=self.pending_pods.ignored(now))
        result = plan_jobs(cluster, list(self.statuses), self._settings, now, self.context)
        self.plan = result.plan
        self.plans += 1
        self.planning_seconds += time.monotonic() - started
        with closing(result.state):
            self._note_statuses(result)
            self.on_plan(result)
            wave = (self.starts.next(result) or self._next_wave(result, now)) if self._apply else []
            # Compared with the time that the plan was made for, so that a timer which ran out since then still fires.
            times = (*self.waves.deadlines(), *self.pending_pods.deadlines(), self._backend.resume_at)
            times += (*self.starts.retry_at.values(), *self._backend.retry_at.values())
            self._plan_at = min([next_change(result.state), *(at for at in times if at > now)])
            if any(self.statuses[p.job.key] is not p.observed for p in result.state.jobs):
                self._plan_at = now  # A request has been made or withdrawn.
            if self.pending_pods.ignored(now) != self.context.ignored_pods:
                return self._plan_and_resize(now)  # Their room has just come free.
        if not wave or now < self._backend.resume_at:
            return []
        self._plan_at = now
        return list(self._resize(wave, now))

    def _note_statuses(self, result: PlanResult) -> None:
        """As the plan has advanced them, and with the rented nodes that it found in a job's way."""
        held = {job.key for job in result.plan.jobs if job.reason == "rented-node"}
        for planned in result.state.all_jobs:
            job = planned.observed
            if job.key in held or job.status.releasable:
                nodes = seen_releasable(planned, stops_growth=job.key in held)
                planned.observed = job = job.with_status(replace(job.status, releasable=nodes))
            self.statuses.set(job)

    def _next_wave(self, result: PlanResult, now: float) -> list[Resize]:
        expected = self.pending_pods.expected(result.pending, now)
        jobs, moment = {planned.job.key: planned.job for planned in result.state.jobs}, result.state.capacity.moment
        unread = set[JobKey]()
        if self.observer:
            unread = self.observer.defer(result.plan.jobs, now) | self.statuses.with_unstored_log()
            self.observer.awaiting_save = {job.key for job in result.plan.jobs if job.reason == "checkpoint"}
        # A job that has saved stands still, so it is asked for a growth only once that has its place in a wave.
        asks = {job.key for job in result.plan.jobs if job.target < job.current or job.phase == "Requested"}
        asks -= unread | (behind := in_line(result))
        saving = {job.key for job in result.plan.jobs if self._ask(job, now, may=job.key in asks)}
        changing = {key for key, at in self._backend.retry_at.items() if now < at}
        chosen = self.waves.choose(result, expected, unread, saving, self.starts.stopped | behind | changing)
        behind = in_line(result, chosen)
        wave = [self._unanswered(job) for job in chosen if job.key not in behind and not self._ask(job, now, may=True)]
        causes = [Reason(cast(Code, job.reason), job.message) for job in wave]
        return [
            Resize(job, after_resize(jobs[job.key], job.target, cause, moment))
            for job, cause in zip(wave, causes, strict=True)
        ]

    def _ask(self, plan: JobPlan, now: float, *, may: bool) -> bool:
        """Returns whether its resize waits for an answer. A request lasts only while each plan still needs it."""
        job = self.statuses[plan.key]
        if waits := may and must_ask(job, plan.target, now):
            self.statuses.set(job.with_status(asked(job, plan.target, now)))
        elif not stops_workers(job, plan.target):
            self.statuses.set(job.with_status(withdrawn(job)))
        return waits

    def _unanswered(self, plan: JobPlan) -> JobPlan:
        job = self.statuses[plan.key]
        if (request := awaited_request(job)) and not request.ready:
            return replace(plan, message=f"{unanswered(job)}; {plan.message}")
        return plan

    def _resize(self, wave: list[Resize], now: float) -> Iterator[JobPlan]:
        for outcome in self._backend.resize(wave, now):
            job, plan = self.statuses[outcome.plan.key], outcome.plan
            if isinstance(outcome, Failure):
                self.failures[job.key] = outcome.message
                refused = plan.target if outcome.size_refused else None
                status = write_failed(job, refused, outcome.message, self.context.timing, self._backend.now())
                self.statuses.set(job.with_status(status))
                if job.stopped:
                    self.starts.failed(job.key)
                continue
            self.failures.pop(job.key, None)
            tell_of_resize(self._backend, job, outcome)
            self.statuses.written(job.key, outcome.stored)
            if plan.target != plan.current:  # A start may only finish one.
                self.resizes[plan.action, plan.reason] += 1
                yield plan
