"""One round of the controller: see what became of earlier waves, plan, and make the next wave."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from autoscaler.control.backoff import BackOffs
from autoscaler.control.decisions import DecisionLog
from autoscaler.control.expectations.growth import GrowthExpectations
from autoscaler.control.expectations.pending_pods import PendingPodExpectations
from autoscaler.control.timing import Timing
from autoscaler.control.waves import leaving, next_wave
from autoscaler.control.writer import Writer
from autoscaler.dryrun import plan_jobs, replan_times
from autoscaler.model.job import Job, JobKey
from autoscaler.model.plan import JobPlan, Plan, Waiting
from autoscaler.model.reasons import Reason, listed
from autoscaler.model.settings import Settings
from autoscaler.planning.steps.growth import ROOM_IS_COMING
from autoscaler.sources.kube.client import Api
from autoscaler.sources.kube.informer import Informer
from autoscaler.workloads import find_jobs, resize_patch
from autoscaler.workloads.other_controllers import HPA, KUEUE_WORKLOAD

_BINDING = Reason("workers-pending", "the workers that were last added have yet to bind")
_DOUBT = 2.0
"""Seconds for which a withdrawal must stay in the plan. A quota may count a new pod before its watch shows the pod."""
_WRITING_TIME = 1.0
"""Seconds after which a long wave stops for a fresh plan, so that a waiting pod is not kept behind it."""


class Reconciler:
    def __init__(self, api: Api, informer: Informer, settings: Settings, timing: Timing) -> None:
        self.plan: Plan | None = None
        self.plans = 0
        self.planning_seconds = 0.0
        self.resizes: Counter[tuple[str, str]] = Counter()
        """By action and reason."""
        self.growths = GrowthExpectations(timing.bind_timeout)
        self.holds: dict[JobKey, Reason] = {}
        """Jobs that the caller wants grown no further."""
        self.awaited = ""
        """What the last round left to wait for, in words. Empty when all is done."""
        self.wake_at = math.inf
        """When to decide again even if nothing changes. It may be past."""
        self._informer, self._settings, self._timing = informer, settings, timing
        self._decisions = DecisionLog()
        self._back_offs = BackOffs(timing.back_off)
        self.writer = Writer(api, informer, settings, self._back_offs)
        self._pending_pods = PendingPodExpectations(timing, self._back_offs.memory)
        self._helped: set[tuple[str, str]] = set()
        self._turns: dict[JobKey, float] = {}
        self._withdrawing: dict[JobKey, float] = {}
        self._timers: list[float] = []

    def reconcile(self, may_write: Callable[[], bool] | None) -> list[JobPlan]:
        """Returns the resizes that were made. `may_write` is asked before each; without it this is a dry run."""
        cluster, now, started = self._informer.cluster, time.time(), time.monotonic()
        self._timers = [self.writer.resume_at, *(pod.stuck_at for pod in cluster.terminating.values())]
        jobs = {job.key: job for job in find_jobs(cluster, self._settings)[0]}
        holds = self._hold_back(jobs, now) if may_write else {}
        self.plan = plan = plan_jobs(cluster, list(jobs.values()), self._settings, now, holds)
        self.plans += 1
        self.planning_seconds += time.monotonic() - started
        self._decisions.planned(plan, dry_run=not may_write)

        wave = self._choose(jobs, plan, now) if may_write else []
        # Compared with the time that the plan was made for, so that a timer which ran out since then still fires.
        timers = (*self._timers, *replan_times(jobs.values(), self._settings))
        self.wake_at = min((timer for timer in timers if timer > now), default=math.inf)
        if not may_write or not wave or now < self.writer.resume_at:
            return []
        self.wake_at = now
        return list(self._write(wave, may_write, now, max(_WRITING_TIME, time.monotonic() - started)))

    def _hold_back(self, jobs: dict[JobKey, Job], now: float) -> dict[JobKey, Reason]:
        """Freezes jobs in `jobs`, and returns those that may only shrink."""
        self.writer.notice_reverts(jobs, now)
        self._back_offs.keep({key: self.writer.uid(key) for key in jobs})
        self.growths.follow(jobs, now)
        self._pending_pods.mark(self._informer.cluster, now)
        holds = self.holds | dict.fromkeys(self.growths.open, _BINDING)
        frozen = dict(self._unguarded(jobs))
        for key, reason, end in self._back_offs.active(now):
            (holds if reason.code == "taken-back" else frozen)[key] = reason
            self._timers.append(end)
        for key, reason in frozen.items():
            jobs[key] = replace(jobs[key], skip=jobs[key].skip or reason)
        return holds

    def _unguarded(self, jobs: Mapping[JobKey, Job]) -> Iterator[tuple[JobKey, Reason]]:
        """The jobs that something we may not see could be in charge of."""
        for resource, owner in ((HPA, "an HPA"), (KUEUE_WORKLOAD, "Kueue")):
            if cause := self._informer.cluster.unread.get(resource.kind):
                reason = Reason("unread", f"{cause}, so there is no telling whether {owner} sets its size")
                # An HPA needs a scale subresource, which a Job does not have.
                yield from ((key, reason) for key in jobs if resource != HPA or key.group != "batch")

    def _choose(self, jobs: Mapping[JobKey, Job], plan: Plan, now: float) -> list[JobPlan]:
        cluster, timing = self._informer.cluster, self._timing
        overdue = list(self.growths.overdue(jobs, plan, now))
        awaited = self._pending_pods.expected(cluster, jobs, plan, now)
        expected = [waiting for waiting, _ in awaited]
        ends = {key: job.last_resize + timing.leave_timeout for key, job in jobs.items() if job.last_resize is not None}
        going = list(leaving(cluster, [jobs[key] for key, end in ends.items() if now < end], now))
        self._turns = {key: at for key, at in self._turns.items() if now < at + timing.bind_timeout}
        self._timers += (
            *self.growths.deadlines(),
            *(end for _, end in awaited),
            *self._pending_pods.passed_over.values(),
        )
        if going:
            self._timers += (*ends.values(), *(at + timing.bind_timeout for at in self._turns.values()))
        self._note_awaited(plan, expected, len(going))
        if not self.awaited:
            self._turns.clear()

        wave = overdue or next_wave(cluster, jobs, plan, expected, going, self._turns, now)
        self._withdrawing = {j.key: self._withdrawing.get(j.key, now + _DOUBT) for j in wave if j.reason == "withdrawn"}
        self._timers += self._withdrawing.values()
        return [job for job in wave if self._withdrawing.get(job.key, now) <= now]

    def _note_awaited(self, plan: Plan, expected: list[Waiting], going: int) -> None:
        self._helped &= {(waiting.namespace, waiting.name) for waiting in expected}
        self._helped |= {(waiting.namespace, waiting.name) for waiting in expected if waiting.helped_by}
        if self.growths.open:
            self.awaited = f"the new workers of {listed(sorted(map(str, self.growths.open)))} to bind"
        elif going and (self._turns or any(job.reason == ROOM_IS_COMING.code for job in plan.jobs)):
            self.awaited = "the pods that were removed to end"
        elif self._helped:
            self.awaited = f"{listed(sorted(map('/'.join, self._helped)))} to bind"
        elif any(job.current != job.target for job in plan.jobs):
            names = sorted({f"{waiting.namespace}/{waiting.name}" for waiting in expected})
            self.awaited = f"{listed(names)} to bind" if names else "the next wave"
        else:
            self.awaited = ""

    def _write(
        self, wave: list[JobPlan], may_write: Callable[[], bool], now: float, budget: float
    ) -> Iterator[JobPlan]:
        informer, until = self._informer, time.monotonic() + budget
        # All are drawn up before any event is taken in, so that each is guarded by what the plan saw.
        patches = [resize_patch(informer.cluster, self._settings, j.key, j.target, j.removes, now) for j in wave]
        written = set()
        for job, patch in zip(wave, patches, strict=True):
            informer.process_events()
            if not informer.has_synced or not may_write() or time.monotonic() > until:
                return
            # A write outdates the patches for the object's other parts.
            if patch.path in written or job.key.workload not in informer.cluster.workloads:
                continue
            written.add(patch.path)
            # Planning would add a withdrawn worker again, if its pod turns out to differ from its template.
            taking_back = job.key in self.growths.open and job.reason in ("taken-back", "withdrawn")
            if not self.writer.resize(job, patch, taking_back=taking_back):
                return
            self._decisions.resized(job)
            self.resizes[job.action, job.reason] += 1
            self._turns[job.key] = now
            self.growths.resized(job, now)
            yield job
