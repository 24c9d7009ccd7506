"""Growth whose pods have not all bound yet, and taking it back when they do not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile

from autoscaler.model.job import Job, JobKey, Replica
from autoscaler.model.limits import JobLimits
from autoscaler.model.plan import JobPlan
from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_duration, format_time, parse_time

_BINDING = Reason("workers-pending", "the workers that were last added have yet to bind")
_SKEW = 2
"""Seconds by which a pod may seem older than the resize that caused it: two clocks, each rounded to a second."""
_RECENT = 3600
"""Seconds after a resize for which a pod that is missing is put down to it."""


@dataclass
class Growth:
    """One resize upward, and how many of its replicas have no node yet."""

    before: int
    target: int
    unbound: int
    progressed: float
    """When it began, or a pod last bound. An ordered StatefulSet is slow, but not stuck."""

    def added(self, job: Job) -> tuple[Replica, ...]:
        # The last to come are the first to go, and replicas are in that order.
        return job.replicas[: self.target - self.before]


class GrowthExpectations:
    """The growth of each job that is still waiting for pods to bind."""

    def __init__(self, timeout: float) -> None:
        self.open: dict[JobKey, Growth] = {}
        self._timeout = timeout
        self._last_resize: dict[JobKey, float | None] = {}

    def resized(self, job: JobPlan, now: float) -> None:
        """`now` is the time that the patch wrote."""
        self._last_resize[job.key] = parse_time(format_time(now))
        self.open.pop(job.key, None)
        if job.target > job.current:
            self.open[job.key] = Growth(job.current, job.target, job.target - job.current, now)

    def follow(self, jobs: Mapping[JobKey, Job], now: float) -> None:
        """Take up the resizes that we know nothing of, note progress, and drop what is over."""
        for key, job in jobs.items():
            # An earlier process made it, or a write of ours whose answer was lost.
            if job.last_resize != self._last_resize.get(key) and (added := self._added_by_last_resize(job, now)):
                self.open[key] = Growth(job.size - added, job.size, added, now)
        self._last_resize = {key: job.last_resize for key, job in jobs.items()}
        for key, growth in list(self.open.items()):
            same = key in jobs and jobs[key].size == growth.target
            unbound = sum(not _bound(replica) for replica in growth.added(jobs[key])) if same else 0
            if not unbound:
                del self.open[key]
            elif unbound < growth.unbound:
                growth.unbound, growth.progressed = unbound, now

    def restart_clocks(self, now: float) -> None:
        """While we could not reach the API server, the scheduler may not have either."""
        for growth in self.open.values():
            growth.progressed = now

    def deadlines(self) -> list[float]:
        return [growth.progressed + self._timeout for growth in self.open.values()]

    def limits(self, jobs: Mapping[JobKey, Job], now: float) -> Iterator[tuple[JobKey, JobLimits]]:
        """No more growth meanwhile. Once overdue, the largest size that leaves out every added replica with no node."""
        for key, growth in list(self.open.items()):
            job = jobs[key]
            if now < growth.progressed + self._timeout:
                yield key, JobLimits(_BINDING)
                continue
            unbound = {number: r for number, r in enumerate(growth.added(job), 1) if not _bound(r)}
            size = job.size if job.skip else job.size_at_most(job.size - max(unbound)) or job.minimum
            if size >= job.size:
                del self.open[key]
                continue
            pods = [pod for replica in unbound.values() for pod in replica.pods if not pod.node]
            trouble = "its controller did not create the pods (see the job's Events)"
            if pod := max(pods, key=lambda pod: pod.unschedulable, default=None):
                trouble = f"the scheduler {'refused' if pod.unschedulable else 'did not take'} pod {pod.name}"
            cause = Reason("taken-back", f"no added worker bound for {format_duration(self._timeout)}: {trouble}")
            yield key, JobLimits(_BINDING, max_size=(size, cause))

    def _added_by_last_resize(self, job: Job, now: float) -> int:
        """Going by the ages of its pods. One that replaced a failed worker hours later is not ours to take back."""
        resized = job.last_resize
        if resized is None or all(map(_bound, job.replicas)):
            return 0

        def is_new(replica: Replica) -> bool:
            ages = [parse_time(pod.created) - resized for pod in replica.pods if pod.created]
            return all(-_SKEW <= age <= self._timeout + _SKEW for age in ages) if ages else now - resized < _RECENT

        return len(list(takewhile(is_new, job.replicas)))


def _bound(replica: Replica) -> bool:
    return not replica.due and all(pod.node for pod in replica.pods)
