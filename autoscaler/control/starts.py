"""Starts the jobs that we have stopped for a restart. No pause, skip or wave holds that up."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from msgspec.structs import replace

from autoscaler.control.backend import Backend, Resize
from autoscaler.lifecycle.back_offs import write_failed
from autoscaler.lifecycle.phases import after_start
from autoscaler.model.job import JobKey
from autoscaler.model.plan import JobPlan
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.times import format_duration
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import PlanResult, job_plan

_TRIES, _BETWEEN_TRIES = 3, 2.0
"""After so many failures, so many seconds apart, a job is started at its old size."""


class Starts:
    """The stopped jobs of the last plan, the starts that have failed, and the jobs that wait for room."""

    def __init__(self, backend: Backend) -> None:
        self.stopped: set[JobKey] = set()
        self.retry_at: dict[JobKey, float] = {}
        self._backend = backend
        self._failures: Counter[JobKey] = Counter()
        self._told: set[JobKey] = set()

    def next(self, result: PlanResult) -> list[Resize]:
        stopped = [planned for planned in result.state.all_jobs if planned.job.stopped]
        self.stopped = {planned.job.key for planned in stopped}
        for key in self.retry_at.keys() - self.stopped:
            del self.retry_at[key], self._failures[key]
        self._tell_of_waits(result)
        return [start for planned in stopped for start in self._start(planned)]

    def failed(self, key: JobKey) -> None:
        self._failures[key] += 1
        self.retry_at[key] = self._backend.now() + _BETWEEN_TRIES

    def _start(self, planned: JobState) -> Iterator[Resize]:
        """At the size that the plan has room for, once no old pod could meet the new ones."""
        job, at = planned.observed, planned.capacity.moment
        overdue = 0 if job.pods_stuck_at is None else max(job.pods_stuck_at, job.status.until or 0)
        if at.now < max(overdue, self.retry_at.get(job.key, 0), self._backend.retry_at.get(job.key, 0)):
            return
        plan, fault = job_plan(planned), ""
        if planned.job.skip and (before := job.status.before) and before < job.size:
            plan = replace(plan, target=before, action="shrink")  # No plan would take back what does not bind.
        if job.surplus:
            fault = f"its controller did not stop its pods within {format_duration(at.timing.leave_timeout)}"
            job = job.with_status(write_failed(job, None, fault, at.timing, at.now))
        elif self._failures[job.key] >= _TRIES:
            fault = f"it could not be started at {job.size}"
        if fault and (before := job.status.before):
            job = job.with_status(replace(job.status, node_selector={}))
            plan = replace(plan, target=before, reason="write-failed", message=fault)
            plan = replace(plan, action="grow" if plan.target > plan.current else "shrink")
        yield Resize(plan, after_start(job, plan.target, Reason(cast(Code, plan.reason), plan.message), at))

    def _tell_of_waits(self, result: PlanResult) -> None:
        restarted = {planned.job.key for planned in result.state.jobs if planned.job.was_restarted}
        waiting = {
            pods.key: pods.row.message
            for pods in result.pending
            if pods.key in restarted and pods.row.status == "unplaceable" and not pods.row.above_minimum
        }
        for key in restarted & waiting.keys() - self._told:
            message = f"it lost its room while it restarted, and is the first to get more: {waiting[key]}"
            self._backend.event(key, "WaitingToStart", message, warning=True)
        self._told = restarted & waiting.keys()


def in_line(result: PlanResult, wave: Sequence[JobPlan] = ()) -> set[JobKey]:
    """The jobs whose restart waits for another's. Pods that are not like that one's could take its nodes.

    A growth goes ahead of others only by its place in a wave, or the two orders could each wait for the other.
    """
    jobs, now = [planned for planned in result.state.jobs if planned.job.restarts], result.state.capacity.now
    ahead = [p for p in jobs if p.job.status.phase in ("Stopping", "Binding") and now < (p.job.status.until or 0)]
    ahead = [planned for planned in ahead if any(replica.due for replica in planned.job.replicas)]
    places = {job.key: place for place, job in enumerate(wave)}

    def order(planned: JobState) -> tuple[bool, bool, int]:
        return planned.job.status.phase != "Requested", not planned.shrunk, places.get(planned.job.key, len(wave))

    waiting = set()
    for planned in sorted((p for p in jobs if p.target != p.job.size and not p.job.stopped), key=order):
        if any(other is not planned and _could_displace(planned, other) for other in ahead):
            waiting.add(planned.job.key)
        elif planned.job.status.phase == "Requested" or planned.shrunk or planned.job.key in places:
            ahead.append(planned)
    return waiting


def _could_displace(one: JobState, other: JobState) -> bool:
    ours, theirs = (planned.pod_sets[0].fit.eligible.nodes for planned in (one, other))
    alike = (one.priority, one.worker_size) == (other.priority, other.worker_size) and np.array_equal(ours, theirs)
    return not alike and bool(np.isin(ours, theirs).any())
