"""Who may be asked to shrink, how far, and what a shrink costs."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.planning.job_state import Draft
from autoscaler.planning.policies.policy import Policy
from autoscaler.planning.replicas import Slot


class Cut(NamedTuple):
    """One job's share of a shrink."""

    draft: Draft
    size: int
    order: Sequence[Slot] | None = None


Cost = tuple[float, ...]


class Terms(NamedTuple):
    priority: float
    """The taker's. Nobody of a higher one gives."""
    bar: float = -math.inf
    """The standing that a donor of the same priority keeps."""
    restarts: bool = True
    """If false, only what restarts no further job: planned growth, and workers of jobs that shrink already."""
    taker: Draft | None = None
    evenly: bool = False
    """Take from the best off even if that restarts more jobs, or the next plan would have to even it out."""

    def floor(self, draft: Draft, policy: Policy) -> int:
        """The least size that a job may be left with."""
        job = draft.job
        if draft.priority > self.priority or draft is self.taker:
            return draft.target
        floor = job.minimum
        if draft.priority == self.priority and self.bar > -math.inf:
            i = bisect_left(job.sizes, self.bar, key=lambda size: policy.standing(job, size))
            floor = job.sizes[i] if i < len(job.sizes) else draft.target
        return floor if self.restarts or draft.shrunk else max(floor, job.size)

    def cost(self, cuts: Sequence[Cut], policy: Policy) -> Cost:
        """Lower is cheaper, and one more cut never makes it cheaper. Asked before the cuts are made."""
        priority = max(cut.draft.priority for cut in cuts)
        restarted = sum(size < draft.job.size <= draft.target for draft, size, _ in cuts)
        lost = sum(draft.target - size for draft, size, _ in cuts)
        if self.evenly:
            return priority, -min(policy.standing(draft.job, size) for draft, size, _ in cuts), restarted, lost
        return priority, restarted, lost, -min(policy.standing(draft.job, draft.target) for draft, _, _ in cuts)
