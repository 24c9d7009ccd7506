"""Who may be asked to shrink, how far, and what a shrink costs."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.planning.job_state import JobState
from autoscaler.planning.policies.policy import Policy
from autoscaler.planning.replicas import PlannedReplica


class Shrink(NamedTuple):
    """One job's share of a shrink."""

    planned: JobState
    size: int
    order: Sequence[PlannedReplica] | None = None


ShrinkCost = tuple[float, ...]


class Constraints(NamedTuple):
    priority: float
    """The taker's. Nobody of a higher one gives."""
    min_donor_score: float = -math.inf
    """The standing that a donor of the same priority keeps."""
    restarts: bool = True
    """If false, only what restarts no further job: planned growth, and workers of jobs that shrink already."""
    receiver: JobState | None = None
    evenly: bool = False
    """Take from the best off even if that restarts more jobs, or the next plan would have to even it out."""

    def floor(self, planned: JobState, policy: Policy) -> int:
        """The least size that a job may be left with."""
        job = planned.job
        if planned.priority > self.priority or planned is self.receiver:
            return planned.target
        floor = job.minimum
        if planned.priority == self.priority and self.min_donor_score > -math.inf:
            i = bisect_left(job.sizes, self.min_donor_score, key=lambda size: policy.score(job, size))
            floor = job.sizes[i] if i < len(job.sizes) else planned.target
        return floor if self.restarts or planned.shrunk else max(floor, job.size)

    def cost(self, shrinks: Sequence[Shrink], policy: Policy) -> ShrinkCost:
        """Lower is cheaper, and one more cut never makes it cheaper. Asked before the cuts are made."""
        priority = max(shrink.planned.priority for shrink in shrinks)
        restarted = sum(size < planned.job.size <= planned.target for planned, size, _ in shrinks)
        lost = sum(planned.target - size for planned, size, _ in shrinks)
        if self.evenly:
            return priority, -min(policy.score(planned.job, size) for planned, size, _ in shrinks), restarted, lost
        return priority, restarted, lost, -min(policy.score(planned.job, planned.target) for planned, _, _ in shrinks)
