"""Who may be asked to shrink, how far, and what a shrink costs."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.node_index import Mask
from autoscaler.planning.job_state import JobState
from autoscaler.planning.replicas import PlannedReplica


class Shrink(NamedTuple):
    """One job's share of a shrink."""

    donor: JobState
    size: int
    order: Sequence[PlannedReplica] | None = None


ShrinkCost = tuple[float, ...]
T = TypeVar("T")
Column = NDArray[np.float64]


class Constraints(NamedTuple):
    """The limits on one search for a shrink."""

    priority: float
    """The receiver's. No job of a higher one shrinks."""
    min_donor_score: float = -math.inf
    """The score that a donor of the same priority keeps."""
    restarts: bool = True
    """If false, only what restarts no further job: planned growth, and workers of jobs that shrink already."""
    receiver: JobState | None = None
    evenly: bool = False
    """Take from the best off even if that restarts more jobs, or the next plan would have to even it out."""

    def floor(self, donor: JobState) -> int:
        """The least size that a job may be left with."""
        job = donor.job
        if donor.donor_priority > self.priority or donor is self.receiver:
            return donor.target
        floor = job.minimum
        if donor.donor_priority == self.priority and self.min_donor_score > -math.inf:
            i = bisect_left(job.sizes, self.min_donor_score, key=donor.policy.score)
            floor = job.sizes[i] if i < len(job.sizes) else donor.target
        return floor if self.restarts or donor.shrunk else max(floor, job.size)

    def allows(self, priority: Column, score_after: Column, restarts: Column) -> Mask:
        """`floor`, for many shrinks at once."""
        mask: Mask = (priority < self.priority) | ((priority == self.priority) & (score_after >= self.min_donor_score))
        return mask if self.restarts else mask & (restarts == 0)

    def cost(self, shrinks: Sequence[Shrink]) -> ShrinkCost:
        """Lower is cheaper, and one more donor never makes it cheaper. Asked before the shrinks are made."""
        priority = max(donor.donor_priority for donor, _, _ in shrinks)
        restarts = sum(size < donor.job.size <= donor.target for donor, size, _ in shrinks)
        lost = sum(donor.target - size for donor, size, _ in shrinks)
        score = min(donor.policy.score(size if self.evenly else donor.target) for donor, size, _ in shrinks)
        return tuple(sign * term for term, sign in self.cost_terms(priority, restarts, lost, score, score))

    def cost_terms(self, priority: T, restarts: T, lost: T, score: T, score_after: T) -> list[tuple[T, int]]:
        """The terms of a cost, numbers or columns of them, the weightiest first and each with its sign."""
        if self.evenly:
            return [(priority, 1), (score_after, -1), (restarts, 1), (lost, 1)]
        return [(priority, 1), (restarts, 1), (lost, 1), (score, -1)]
